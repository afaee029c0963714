"""Secrets in telemetry reach no request, stored file or export, and pseudonyms disclose no name."""

import html
import random
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest

import rcalab
from rcalab.telemetry.redaction import redact_incident
from tests.support.incident_builders import build_bank_incident
from tests.support.made_up_secrets import TEMPLATES, find_disclosed, generate_secret
from tests.support.scripts import create_scripted_model, parse_candidates, submit_answer
from tests.support.small_dataset import get_seed_range
from tests.support.studies import STUDY_DIRECTORY, build_study

SEEDS = get_seed_range(3)
WORDS = ["payment", "refused", "error", "ledger", "at", "12:30:00", "retry", "7f3a", "upstream", "(status", "503)"]
KEY = generate_secret(random.Random(0), "openai")


def write_dataset(rng, secrets):
    """Write a dataset of one incident that has each of `secrets` at a random position in each text column."""

    def embed_secret(secret):
        words = rng.choices(WORDS, k=rng.choice([0, 3, rng.randrange(60)]))
        words.insert(rng.randint(0, len(words)), secret.text)
        return " ".join(words).replace("\n", " ")  # A metric name cannot have a line break.

    rows = [(time, rng.choice(["web", "ledger"]), secret) for secret in secrets for time in (-60, 30, 60)]
    common = {"time": [time for time, _, _ in rows], "service": [service for _, service, _ in rows]}
    ids = [f"{index:x}a" for index in range(len(rows))]
    tables = {
        "logs": ("message", {"level": "ERROR"}),
        "metrics": ("metric", {"value": [rng.random() for _ in rows]}),
        "traces": ("operation", {"duration_ms": 5, "trace_id": ids, "span_id": ids, "parent_id": ""}),
        "changes": ("description", {"kind": "deploy"}),
    }
    directory = Path("data/own/outage")
    directory.mkdir(parents=True)
    for name, (text_column, columns) in tables.items():
        texts = [embed_secret(secret) for _, _, secret in rows]
        pl.DataFrame({**common, text_column: texts, **columns}).write_parquet(directory / f"{name}.parquet")
    Path("data/own/labels.csv").write_text("incident,service\noutage,ledger\n")
    return "data/own"


def call_every_tool(request):
    if len(request.messages) > 1:
        return submit_answer(request, ranking=parse_candidates(request), summary=request.messages[-1].text)
    calls = [(tool.name, {"service": name}) for name in parse_candidates(request) for tool in request.tools[:-1]]
    return rcalab.calling(*calls)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_secrets_stay_on_machine(seed, project_directory, start_server, run_cli):
    rng = random.Random(seed)
    secrets = [generate_secret(rng, kind) for kind in TEMPLATES]
    server = start_server(policy=call_every_tool)
    arms = {"plain": {"design": "single"}, "masked": {"design": "single", "pseudonyms": True}}
    model = {**server.model, "price": {"input": 0.01, "output": 0.01}}
    results = rcalab.run_study(build_study(write_dataset(rng, secrets), arms=arms, model=model, cap_usd=1))
    commands = [
        ("export", "study", STUDY_DIRECTORY, "--to", "study.zip"),
        ("export", "otel", STUDY_DIRECTORY, "--to", "outputs/spans.jsonl"),
        *(("show", run_id) for run_id in results.table["run"]),
    ]
    for command in commands:
        status, _, errors = run_cli(*command)
        assert status == 0, errors
    with ZipFile("study.zip") as archive:
        archive.extractall("outputs/archive")
    requests = str(server.bodies)
    stored = [path.read_bytes().decode(errors="replace") for path in Path("outputs").rglob("*") if path.is_file()]
    assert "<redacted>" in requests
    assert find_disclosed(secrets, "\n".join([requests, *stored])) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_redacted_tables_have_no_secret(seed, project_directory):
    rng = random.Random(seed)
    secrets = [generate_secret(rng, kind) for kind in TEMPLATES]
    incident = redact_incident(rcalab.load(write_dataset(rng, secrets))[0])
    assert find_disclosed(secrets, str([table.rows() for table in incident.tables.values()])) == []


@pytest.mark.slow
def test_notes_count_secrets_once_per_incident(project_directory):
    arms = {"a": {"design": "digest"}, "b": {"design": "baro"}}
    results = rcalab.run_study(build_study(write_dataset(random.Random(0), [KEY]), arms=arms))
    assert any(note.startswith("Redacted 12 secrets") for note in results.notes())


def test_diagnose_prints_count(project_directory, run_cli):
    _, printed, _ = run_cli("diagnose", f"{write_dataset(random.Random(0), [KEY])}/outage")
    assert "Redacted 12 secrets" in printed


def test_design_reads_redacted_incident(project_directory):
    @rcalab.design(model_free=True)
    async def read_messages(context):
        return rcalab.Diagnosis(ranking=context.digest.ranking, summary=" ".join(context.incident.logs["message"]))

    run = rcalab.diagnose(build_bank_incident(f"rejected {KEY.text}"), read_messages)
    assert "rejected <redacted>" in run.output["summary"]


def test_run_has_hash_of_original_incident(project_directory):
    incident = build_bank_incident(KEY.text)
    assert rcalab.diagnose(incident).start["incident"] == incident.fingerprint


@rcalab.design(member_count=(1, 1))
async def review_member(context):
    run = await context.consult(context.members[0])
    await context.ask(
        rcalab.Role("reviewer", prompt="Review.", sees=("header", "output", "run")), output=run.output, run=run
    )
    return rcalab.Diagnosis(ranking=run.ranking)


def run_reviewer(incident, **member):
    """Return the run of `review_member` under pseudonyms, and the first message that its role read."""
    model, requests = create_scripted_model(lambda request: submit_answer(request, ranking=parse_candidates(request)))
    run = rcalab.diagnose(incident, review_member, model=model, pseudonyms=True, of=[{"design": "digest", **member}])
    return run, requests[0].messages[0].text


@pytest.mark.parametrize("pseudonyms", [False, True, "keep_kinds"])
def test_consulted_run_is_masked(project_directory, pseudonyms):
    incident = build_bank_incident()
    _, message = run_reviewer(incident, pseudonyms=pseudonyms)
    assert [service for service in incident.services if f'"{service}"' in message] == []


def test_design_can_return_consulted_ranking(project_directory):
    incident = build_bank_incident()
    run, _ = run_reviewer(incident)
    assert run.ranking == rcalab.digest(incident).ranking


def test_guessed_name_is_masked_in_inputs(project_directory):
    incident = build_bank_incident()
    guess = incident.services[0]

    @rcalab.design
    async def ask_twice(context):
        first = await context.ask(rcalab.Role("first", prompt="Diagnose."))
        return await context.ask(rcalab.Role("second", prompt="Review.", sees=("header", "first")), first=first)

    model, requests = create_scripted_model(
        lambda request: submit_answer(request, ranking=parse_candidates(request), summary=f"I guess {guess}.")
    )
    run = rcalab.diagnose(incident, ask_twice, model=model, pseudonyms=True)
    codes = {name: code for code, name in run.start["names"].items()}
    assert f"I guess {codes[guess]}." in requests[1].messages[0].text


def test_replay_shows_quote_as_model_read_it(project_directory):
    incident = build_bank_incident()
    incident = replace(
        incident,
        logs=incident.logs.with_columns(message=pl.format("GET /{}/check", pl.col("service").str.to_uppercase())),
    )

    def quote_log_line(request):
        if len(request.messages) == 1:
            return rcalab.calling(("search_logs", {}))
        observation_id, *_ = request.messages[-1].text.split()
        service = request.messages[-1].text.split("GET /")[1].split("/")[0]
        claim = {"service": service, "observation": observation_id, "quote": f"GET /{service}/check"}
        return submit_answer(request, ranking=[service], claims=[claim])

    run = rcalab.diagnose(incident, "single", model=create_scripted_model(quote_log_line)[0], pseudonyms=True)
    (claim,) = run.output["claims"]
    assert claim["service"] in incident.services
    assert f"/{claim['service']}/check" not in html.unescape(run._repr_html_())

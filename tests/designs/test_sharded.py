import asyncio
import random

import polars as pl
import pytest

import rcalab
from rcalab.designs.sharded import split
from rcalab.journal.events import CallEvent, NoteEvent
from rcalab.models.standin import generate_reply
from rcalab.models.standin.request_parser import ParsedRequest
from rcalab.telemetry.call_graph import get_call_edges
from tests.support.scripts import create_scripted_model, submit_answer

pytestmark = pytest.mark.usefixtures("project_directory")


def parse_shard(request):
    return ParsedRequest(request).inputs["share"]


def build_record(service, label="healthy", chance=0, low_confidence=False):
    return {"service": service, "label": label, "chance": chance, "low_confidence": low_confidence}


def submit_records(request, assessments=None):
    """Label the shard's services healthy, except those that `assessments` maps to arguments of `build_record`."""
    records = [build_record(service, *(assessments or {}).get(service, ())) for service in parse_shard(request)]
    return submit_answer(request, records=records)


def run_sharded(incident, script=generate_reply, **settings):
    """Return a run and its requests, after checking that the run replays without a request."""
    model, requests = create_scripted_model(script)
    run = rcalab.diagnose(incident, "sharded", model=model, **settings)
    request_count = len(requests)
    assert run.is_equivalent_to(rcalab.diagnose(incident, "sharded", model=model, replay=True, **settings))
    assert len(requests) == request_count
    return run, requests


def get_shards(run):
    return run.get_events(NoteEvent)[0]["data"]["shares"]


def get_merged_records(run):
    return run.get_events(NoteEvent)[-1]["data"]["records"]


def count_cut_edges(shards, edges):
    return sum(not any(caller in shard and callee in shard for shard in shards) for caller, callee in edges)


@pytest.mark.parametrize("seed", range(30))
def test_split_is_a_balanced_partition(seed):
    rng = random.Random(seed)
    keys = [f"key{index}" for index in range(rng.randint(1, 30))]
    worker_count = rng.randint(1, 8)
    edges = [(rng.choice(keys), rng.choice([*keys, "unknown"])) for _ in range(rng.randint(0, 40))]
    shards = [shard.keys for shard in split(keys, worker_count, edges)]
    assert sorted(key for shard in shards for key in shard) == sorted(keys)
    assert len(shards) == min(worker_count, len(keys))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_split_keeps_connected_components_together(seed):
    keys = [f"{chain}{index}" for chain in "abc" for index in range(4)]
    edges = [(f"{chain}{index}", f"{chain}{index + 1}") for chain in "abc" for index in range(3)]
    random.Random(seed).shuffle(keys)
    assert count_cut_edges([shard.keys for shard in split(keys, 3, edges)], edges) == 0


def test_split_without_edges_returns_slices():
    assert [shard.keys for shard in split(list("fbdaec"), 3)] == [["f", "b"], ["d", "a"], ["e", "c"]]


def test_neighbourhoods_cut_fewer_edges_than_slices(shop_incident):
    neighbourhood_run, _ = run_sharded(shop_incident, submit_records, by="neighbourhood")
    slice_run, _ = run_sharded(shop_incident, submit_records, by="slices")
    edges = get_call_edges(shop_incident)
    assert count_cut_edges(get_shards(neighbourhood_run), edges) < count_cut_edges(get_shards(slice_run), edges)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["neighbourhood", "slices"])
def test_result_is_invariant_to_pseudonyms(shop_incident, by):
    plain_run, _ = run_sharded(shop_incident, submit_records, by=by)
    masked_run, _ = run_sharded(shop_incident, submit_records, by=by, pseudonyms=True)
    real_names = masked_run.start["names"]
    assert [real_names[pseudonym] for pseudonym in sorted(real_names)] != list(shop_incident.services)
    assert get_shards(plain_run) == [[real_names[name] for name in shard] for shard in get_shards(masked_run)]
    assert plain_run.ranking == masked_run.ranking


def test_record_sort_order(shop_incident):
    digest_leader, *_, flagged_healthy, victim, flagged_cause, weak_cause, cause = rcalab.digest(shop_incident).ranking
    assessments = {
        cause: ("cause", 0.6),
        weak_cause: ("cause", 0.5),
        flagged_cause: ("cause", 0.5, True),
        victim: ("victim", 0.9),
        flagged_healthy: ("healthy", 0, True),
    }
    run, _ = run_sharded(shop_incident, lambda request: submit_records(request, assessments))
    assert run.ranking == [cause, weak_cause, flagged_cause, victim, digest_leader]
    assert run.end["details"]["flagged"] == [flagged_cause, flagged_healthy]


@pytest.mark.parametrize(("other_chance", "expected_confidence"), [(0, 0.6), (0.9, 0.4)])
def test_confidence_is_normalized_above_total_of_one(shop_incident, other_chance, expected_confidence):
    assessments = {shop_incident.services[0]: ("cause", 0.6), shop_incident.services[1]: ("victim", other_chance)}
    run, _ = run_sharded(shop_incident, lambda request: submit_records(request, assessments))
    assert run.confidence == expected_confidence


def test_identical_records_need_no_repair(shop_incident):
    def submit_duplicates(request):
        return submit_answer(request, records=[build_record(service) for service in parse_shard(request) * 2])

    run, requests = run_sharded(shop_incident, submit_duplicates, workers=4)
    assert run.status == "ok"
    assert len(requests) == 4
    assert run.end["details"]["rejected"] == 0
    assert len(get_merged_records(run)) == len(shop_incident.services)


# A function of the valid records and a service of another shard, the rejected records per submission, and the error.
for_each_record_error = pytest.mark.parametrize(
    ("corrupt_records", "rejected_count", "expected_message"),
    [
        (lambda records, _: records[1:], 0, "no valid record for"),
        (lambda records, other_service: [*records, build_record(other_service)], 1, "is not in your share"),
        (lambda records, _: [*records, build_record("nowhere")], 1, "not a candidate"),
        (lambda records, _: [*records, records[0] | {"label": "cause"}], 1, "records that differ"),
        (lambda records, _: [records[0] | {"label": "odd"}, *records[1:]], 1, "label Input should be"),
        (lambda records, _: [*records, None], 1, "valid dictionary"),
    ],
)


def run_with_invalid_records(incident, corrupt_records, repeats_error):
    """Run two workers, of which one submits invalid records first and, if `repeats_error`, in its repair too."""

    def reply_to_request(request):
        shard = parse_shard(request)
        records = [build_record(service) for service in shard]
        if incident.services[0] in shard and (repeats_error or len(request.messages) == 1):
            records = corrupt_records(records, next(name for name in incident.services if name not in shard))
        return submit_answer(request, records=records)

    return run_sharded(incident, reply_to_request, workers=2)


@for_each_record_error
def test_invalid_records_are_repaired(shop_incident, corrupt_records, rejected_count, expected_message):
    run, requests = run_with_invalid_records(shop_incident, corrupt_records, repeats_error=False)
    assert len(requests) == 3
    assert expected_message in requests[-1].messages[-1].text
    assert run.end["details"]["rejected"] == rejected_count
    assert run.status == "ok"


@for_each_record_error
def test_failed_repair_fails_run(shop_incident, corrupt_records, rejected_count, expected_message):
    run, requests = run_with_invalid_records(shop_incident, corrupt_records, repeats_error=True)
    assert len(requests) == 3
    assert run.end["details"]["rejected"] == 2 * rejected_count
    assert run.status == "malformed"
    assert not run.ranking
    assert expected_message in run.end["why"]


@pytest.mark.parametrize(
    ("script", "expected_status"),
    [(generate_reply, "ok"), (lambda request: submit_answer(request, records=[]), "malformed")],
)
def test_result_is_independent_of_completion_order(shop_incident, script, expected_status):
    def run_with_delays(direction):
        async def reply_after_delay(request):
            await asyncio.sleep(0.013 + direction * 0.001 * shop_incident.services.index(parse_shard(request)[0]))
            return script(request)

        return run_sharded(shop_incident, reply_after_delay)[0]

    forward_run = run_with_delays(1)
    reverse_run = run_with_delays(-1)
    assert forward_run.status == expected_status
    for key in ("status", "why", "output", "details", "totals", "seconds"):
        assert forward_run.end[key] == reverse_run.end[key], key


@pytest.mark.parametrize("repeat_protection", [True, False])
def test_duplicate_tool_calls_are_counted(shop_incident, repeat_protection):
    def reply_to_request(request):
        if len(request.messages) > 1:
            return submit_records(request)
        unique_call = ("metric_anomalies", {"service": parse_shard(request)[0]})
        invalid_call = ("metric_series", {})
        duplicate_calls = [("search_logs", {"text": "Error"}), ("search_logs", {"text": "error"})]
        return rcalab.calling(*duplicate_calls, unique_call, invalid_call)

    run, requests = run_sharded(shop_incident, reply_to_request, workers=2, repeat_protection=repeat_protection)
    assert run.totals["tool_calls"] == 8
    assert run.totals["repeated_tool_calls"] == 2
    assert run.end["details"]["duplicate_tool_calls"] == 3
    assert ("The same call as" in requests[-1].messages[3].text) == repeat_protection


def test_fifty_records_fit_default_output_limit():
    services = [f"ts-admin-basic-information-service-{index}" for index in range(50)]
    rows = [
        (float(time), service, "cpu", 1.0 + index + time % 3)
        for index, service in enumerate(services)
        for time in range(-20, 20)
    ]
    metrics = pl.DataFrame(rows, ["time", "service", "metric", "value"], orient="row")
    run, requests = run_sharded(rcalab.Incident(metrics), workers=1)
    assert run.status == "ok"
    arguments = run.get_events(CallEvent)[-1]["reply"]["calls"][0]["arguments"]
    assert len(arguments) / 2 < requests[-1].max_output_tokens  # Even at two characters per token.


def test_worker_count_is_limited_to_service_count(shop_incident):
    run, requests = run_sharded(shop_incident, submit_records, workers=20)
    assert len(requests) == run.end["details"]["workers"] == len(shop_incident.services)


@pytest.mark.parametrize(("option", "value"), [("workers", 0), ("workers", True), ("workers", 1.5), ("by", "name")])
def test_invalid_option_is_rejected(shop_incident, option, value):
    with pytest.raises(rcalab.InputError, match=option):
        rcalab.diagnose(shop_incident, "sharded", **{option: value})


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"wording": "light"}, {"wording": "heavy"}, {"pseudonyms": True}])
def test_perturbed_run_reports_real_names(shop_incident, settings):
    def submit_with_claims(request):
        shard = parse_shard(request)
        lines = ParsedRequest(request).scored_lines
        claims = [
            {"service": line.service, "observation": "digest", "quote": line.text}
            for line in lines
            if line.service in shard
        ]
        records = [build_record(name, "cause" if name == lines[0].service else "healthy", 0, True) for name in shard]
        return submit_answer(request, records=records, claims=claims)

    run, _ = run_sharded(shop_incident, submit_with_claims, **settings)
    assert run.status == "ok"
    assert set(run.ranking + run.end["details"]["flagged"]) <= set(shop_incident.services)
    assert {claim["service"] for claim in run.output["claims"]} == {run.answer}


@pytest.mark.slow
@pytest.mark.parametrize("tools", ["native", "json"])
@pytest.mark.parametrize("provider", ["gemini", "openai", "compatible"])
def test_run_on_fake_provider(shop_incident, start_server, provider, tools):
    server = start_server(provider)
    run = rcalab.diagnose(shop_incident, "sharded", model=server.model | {"tools": tools}, cap_usd=1, workers=2)
    assert run.status == "ok"
    assert run.totals["calls"] == len(server.billed)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 4])
def test_run_on_real_incidents(nezha_directory, workers):
    dataset = rcalab.load(nezha_directory)
    for incident in (dataset[0], dataset[-1]):
        run, _ = run_sharded(incident, workers=workers)
        assert run.status == "ok"
        assert sorted(record["service"] for record in get_merged_records(run)) == list(incident.services)

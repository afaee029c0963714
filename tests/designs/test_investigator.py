import asyncio
import random
from collections import Counter
from dataclasses import replace
from decimal import Decimal

import pytest

import rcalab
from rcalab.journal.events import AnswerEvent, CallEvent, NoteEvent, ObservationEvent, RoleEvent
from rcalab.models.messages import Message
from rcalab.models.standin import generate_reply
from rcalab.models.standin.request_parser import ParsedRequest
from tests.designs.investigations import (
    CAUSE,
    HIGH_LIMITS,
    create_model,
    get_first_request,
    get_input,
    get_prompt,
    list_roles,
    load_scenario,
)
from tests.support.scripts import create_scripted_model

pytestmark = pytest.mark.usefixtures("project_directory")
UNRELATED_SERVICE = "adservice"
SERVICE_WITHOUT_EVIDENCE = "redis"
CRASH_CHANGES_SPECIALIST = {"crash": 1, "roles": ["changes"]}
MALFORMED = Message("assistant", "I would rather not.")
LIMIT_VALUES = {
    "calls": [1, 2, 3, 5, 8, 12, 17, 24],
    "tokens": [12_000, 20_000, 35_000, 50_000, 70_000],
    "usd": ["0.02", "0.035", "0.05", "0.08"],
    "seconds": [8, 12, 18, 25],
    "tool_calls": [0, 4, 9, 14],
}


def build_task(specialist, service=CAUSE, after=(), question="Why?"):
    return {"specialist": specialist, "service": service, "question": question, "after": list(after)}


def build_agenda(*tasks):
    return {"hypotheses": [{"service": CAUSE, "cause": "A release."}], "tasks": list(tasks)}


def build_assessment(supporting_by_service):
    hypotheses = [
        {"service": service, "cause": "A fault.", "supporting": numbers}
        for service, numbers in supporting_by_service.items()
    ]
    return {"hypotheses": hypotheses}


def run_investigator(incident=None, disruptions=None, **outputs):
    """Run the design on the scenario, with the stand-in's `outputs` replaced as in `create_model`."""
    settings = {"model": create_model(**outputs), "limits": HIGH_LIMITS, "disruptions": disruptions or {}}
    return rcalab.diagnose(incident or load_scenario(), "investigator", **settings)


def test_accepted_case_takes_one_round():
    run = run_investigator()
    assert list_roles(run) == ["planner", "observability", "dependencies", "changes", "reasoner", "critic", "reporter"]
    assert run.end["details"] == {"rounds": 0, "ruling": "accept", "limit": None}
    notes = [(note["title"], note["leader"]) for note in run.get_events(NoteEvent)]
    assert notes == [("Plan", CAUSE), ("Round 1", CAUSE), ("Report", CAUSE)]


def test_report_recommends_grounded_action():
    run = run_investigator()
    assert run.answer == CAUSE
    assert run.output["actions"] == [{"action": "rollback", "service": CAUSE}]
    assert run.output["claims"]
    assert run.totals["claims"] == run.totals["grounded"]


def test_planner_opens_with_topology_and_changes():
    prompt = get_prompt(run_investigator(), "planner")
    assert "checkoutservice -> " in prompt
    assert "minor units" in prompt


def test_planner_sees_specialist_tools():
    assert get_input(run_investigator(), "planner", "specialists") == {
        "observability": ["metric_anomalies", "metric_series", "log_patterns", "search_logs"],
        "dependencies": ["list_services", "span_stats", "example_traces"],
        "changes": ["recent_changes"],
    }


def test_changes_specialist_opens_with_all_changes():
    run = run_investigator(agenda=build_agenda(build_task("changes", UNRELATED_SERVICE)), outcome={"claims": []})
    observation = next(event for event in run.get_events(ObservationEvent) if event["seat"] == "changes")
    assert observation["step"] == 0
    assert observation["arguments"] == {}
    assert set(observation["services"]) == set(load_scenario().changes["service"])


@pytest.mark.parametrize(
    "agenda", [build_agenda(build_task("changes")), build_agenda(), MALFORMED], ids=["one task", "no task", "failed"]
)
def test_every_specialist_runs_concurrently_for_any_agenda(agenda):
    run = run_investigator(agenda=agenda)
    assert sorted(list_roles(run)[1:4]) == ["changes", "dependencies", "observability"]
    assert len({event["at"] for event in run.get_events(RoleEvent)[1:4]}) == 1
    assert run.answer == CAUSE


@pytest.fixture
def run_with_dependencies():
    agenda = build_agenda(
        build_task("changes"),
        build_task("observability", after=[1]),
        build_task("dependencies"),
        build_task("changes", after=[2, 3]),
    )
    return run_investigator(agenda=agenda)


def test_task_waits_for_dependencies(run_with_dependencies):
    start_times = {event["seat"]: event["at"] for event in run_with_dependencies.get_events(RoleEvent)}
    end_times = {event["seat"]: event["at"] for event in run_with_dependencies.get_events(AnswerEvent)}
    assert start_times["changes"] == start_times["dependencies"] < end_times["changes"] <= start_times["observability"]


def test_task_receives_outcomes_of_dependencies(run_with_dependencies):
    run = run_with_dependencies
    outcomes = {event["seat"]: event["output"] for event in run.get_events(AnswerEvent)}
    assert get_input(run, "dependencies", "earlier") == []
    assert get_input(run, "observability", "earlier") == [outcomes["changes"]]
    assert get_input(run, "changes.2", "earlier") == [outcomes["observability"], outcomes["dependencies"]]


def test_evidence_is_numbered_in_task_order(run_with_dependencies):
    evidence = get_input(run_with_dependencies, "reasoner", "evidence")
    agent_names = [claim["observation"].rpartition("-")[0] for claim in evidence.values()]
    assert list(dict.fromkeys(agent_names)) == ["changes", "observability", "dependencies", "changes.2"]


def test_invalid_dependencies_and_excess_tasks_are_ignored():
    cyclic_tasks = [build_task("changes", after=[2]), build_task("observability", after=[1, 2, 99, -1])]
    run = run_investigator(agenda=build_agenda(*cyclic_tasks, *[build_task("dependencies")] * 30))
    assert list_roles(run)[1:6] == ["changes", "dependencies", "dependencies", "observability", "reasoner"]


@pytest.mark.slow
def test_result_is_independent_of_completion_order():
    rng = random.Random()

    async def reply_after_delay(request):
        await asyncio.sleep(rng.random() / 50)
        return generate_reply(request)

    model, _ = create_scripted_model(reply_after_delay)
    settings = {"model": model, "disruptions": {"tool_failure": 0.4, "crash": 0.1}}
    runs = []
    for seed in range(4):
        rng.seed(seed)
        runs.append(rcalab.diagnose(load_scenario(), "investigator", outputs=f"outputs{seed}", **settings))
    completion_orders = {tuple(event["seat"] for event in run.get_events(CallEvent)) for run in runs}
    assert len(completion_orders) > 1
    assert runs[0].output["gaps"]
    assert all(run.is_equivalent_to(runs[0]) for run in runs)


def test_specialist_without_telemetry_is_skipped():
    scenario = load_scenario()
    run = run_investigator(
        replace(scenario, spans=scenario.spans.clear(), changes=scenario.changes.clear()),
        agenda=build_agenda(build_task("changes"), build_task("observability", after=[1])),
        ruling={"decision": "revise", "tasks": [build_task("dependencies")]},
    )
    assert list_roles(run) == ["planner", "observability", "reasoner", "critic", "reporter"]
    assert list(get_input(run, "planner", "specialists")) == ["observability"]


def test_revisions_are_limited():
    tasks = [build_task("changes", question=f"Q{index}") for index in range(5)]
    run = run_investigator(ruling={"decision": "revise", "tasks": tasks})
    expected_counts = {"changes": 1 + 3 * 2, "observability": 1, "critic": 4, "reporter": 1}
    assert Counter(list_roles(run)).items() >= expected_counts.items()
    assert get_input(run, "changes.3", "task") == {"service": CAUSE, "question": "Q1"}
    assert run.end["details"]["rounds"] == 3
    assert get_input(run, "reporter", "ruling")["decision"] == "revise"


def test_critic_does_not_see_reasoning():
    run = run_investigator(outcome={"claims": [], "reasoning": "A hunch."})
    assert "A hunch." in get_prompt(run, "reasoner")
    assert "A hunch." not in str(get_first_request(run, "critic"))


def test_inconclusive_ruling_overrides_report():
    run = run_investigator(ruling={"decision": "inconclusive", "gap": "No logs from the bank."})
    assert run.get_events(AnswerEvent)[-1]["output"]["conclusive"] is True
    assert run.output["conclusive"] is False
    assert run.output["blocking_gap"] == "No logs from the bank."
    assert run.status == "abstained"
    assert run.ranking[0] == CAUSE


@pytest.mark.parametrize("ruling", [{"decision": "inconclusive", "gap": " "}, {"decision": "revise"}, MALFORMED])
def test_invalid_ruling_is_a_gap(ruling):
    run = run_investigator(ruling=ruling)
    assert run.output["gaps"] == ["critic gave no answer (malformed)."]
    assert run.answer == CAUSE


def test_gate_retries_failed_specialist_once():
    run = run_investigator(disruptions=CRASH_CHANGES_SPECIALIST, ruling={"decision": "accept"})
    assert list_roles(run)[3:] == ["changes", "reasoner", "changes", "reasoner", "critic", "reporter"]
    assert run.output["gaps"] == ["changes gave no answer (crashed).", "changes.2 gave no answer (crashed)."]
    assert run.answer == CAUSE


def test_gate_requires_evidence_for_top_two_hypotheses():
    assessment = build_assessment({CAUSE: [1], SERVICE_WITHOUT_EVIDENCE: [], UNRELATED_SERVICE: []})
    run = run_investigator(assessment=assessment)
    assert list_roles(run)[4:] == ["reasoner", "observability", "reasoner", "critic", "reporter"]
    assert get_input(run, "observability.2", "task")["service"] == SERVICE_WITHOUT_EVIDENCE
    assert run.answer == CAUSE


def test_opposing_evidence_satisfies_gate():
    assessment = build_assessment({CAUSE: [1], SERVICE_WITHOUT_EVIDENCE: []})
    assessment["hypotheses"][1]["opposing"] = [2]
    assert run_investigator(assessment=assessment).end["details"]["rounds"] == 0


def test_nonexistent_evidence_is_ignored():
    run = run_investigator(assessment=build_assessment({CAUSE: [0, 99]}), ruling={"decision": "accept"})
    assert run.end["details"]["rounds"] == 1
    assert run.status == "abstained"
    assert run.output["blocking_gap"] == f"No evidence from the telemetry supports {CAUSE}."


def test_digest_quotes_and_ungrounded_claims_are_not_evidence():
    def quote_digest(request):
        quote = next(line for line in ParsedRequest(request).observations["digest"] if line.startswith(f"{CAUSE}: "))
        return {"claims": [{"service": CAUSE, "observation": name, "quote": quote} for name in ("digest", "other-1")]}

    run = run_investigator(outcome=quote_digest)
    assert run.totals["grounded"] > 0
    assert get_input(run, "reporter", "evidence") == {}
    assert run.status == "abstained"


def test_unsupported_report_abstains():
    run = run_investigator(report={"ranking": [SERVICE_WITHOUT_EVIDENCE], "conclusive": True})
    assert run.end["details"]["ruling"] == "accept"
    assert run.status == "abstained"


def test_board_replaces_failed_reporter():
    run = run_investigator(report=MALFORMED)
    assert run.answer == CAUSE
    assert run.confidence is None
    assert run.output["claims"]
    assert run.output["actions"] == []
    assert run.output["gaps"] == ["reporter gave no answer (malformed)."]


def test_reporter_answers_without_reasoner():
    assert run_investigator(assessment=MALFORMED).answer == CAUSE


@pytest.mark.parametrize(
    ("settings", "expected_status"),
    [({"outcome": MALFORMED, "report": MALFORMED}, "malformed"), ({"disruptions": {"crash": 1}}, "crashed")],
)
def test_failure_is_not_an_abstention(settings, expected_status):
    assert run_investigator(**settings).status == expected_status


def test_failed_tool_is_a_gap():
    run = run_investigator(disruptions={"tool_failure": 1, "roles": ["changes"]})
    assert get_input(run, "critic", "gaps") == run.output["gaps"] == ["recent_changes failed for changes."]
    assert run.answer == CAUSE


@pytest.mark.slow
@pytest.mark.parametrize(("name", "limit"), [(name, limit) for name in LIMIT_VALUES for limit in LIMIT_VALUES[name]])
def test_limit_triggers_one_closing_pass(name, limit):
    ruling = {"decision": "revise", "tasks": [build_task("observability"), build_task("dependencies")]}
    model = create_model(ruling=ruling) | {"price": {"input": 1, "output": 2}}
    settings = {"model": model, "limits": {**HIGH_LIMITS, name: limit}}
    run = rcalab.diagnose(load_scenario(), "investigator", cap_usd=10, **settings)
    assert run.status == "ok"
    assert run.end["details"]["limit"] in (name, "time" if name == "seconds" else "budget")
    assert run.output["gaps"][-1].startswith("Closed early by the run's limit")
    assert list_roles(run).count("reporter") == 1
    # Only time cannot be reserved exactly, because the report may take longer than any earlier call.
    assert run.get_events(AnswerEvent)[-1]["status"] in (("ok", "time") if name == "seconds" else ("ok",))
    events = [event for event in run.events if event["event"] in ("role", "call", "halt")]
    limit_index = next(
        index for index, event in enumerate(events) if event["event"] == "halt" or event.get("forced") == name
    )
    closing_roles = [event["role"] for event in events[limit_index:] if event["event"] == "role"]
    assert closing_roles == ["reasoner", "critic", "reporter"][-len(closing_roles) :]
    assert Decimal(str({**run.totals, "seconds": run.seconds}[name])) <= Decimal(limit)
    assert rcalab.diagnose(load_scenario(), "investigator", replay=True, **settings).id == run.id


def test_resumed_run_is_equivalent():
    settings = {"model": "standin", "disruptions": CRASH_CHANGES_SPECIALIST, "limits": {"calls": 14}}
    run = rcalab.diagnose(load_scenario(), "investigator", **settings)
    assert run.end["details"]["limit"] is not None
    assert run.end["details"]["rounds"] > 0
    lines = run.path.read_bytes().splitlines(keepends=True)
    for line_count in (len(lines) // 3, len(lines) - 8, len(lines) - 1):
        run.path.write_bytes(b"".join(lines[:line_count]))
        assert rcalab.diagnose(load_scenario(), "investigator", **settings).is_equivalent_to(run)


@pytest.mark.slow
def test_every_role_is_declared():
    assert list(rcalab.contracts("investigator").index) == list_roles(run_investigator())


def test_role_model_override():
    critic_model = create_model(ruling={"decision": "inconclusive", "gap": "Unsure."})
    run = rcalab.diagnose(load_scenario(), "investigator", model="standin", models={"critic": critic_model})
    assert [event["role"] for event in run.get_events(RoleEvent) if event["model"] != "standin"] == ["critic"]
    assert run.status == "abstained"


@pytest.mark.slow
@pytest.mark.parametrize("pseudonyms", [False, True])
def test_run_on_real_incidents(nezha_directory, pseudonyms):
    dataset = rcalab.load(nezha_directory)
    for incident in (dataset[0], dataset[-1]):
        run = rcalab.diagnose(incident, "investigator", pseudonyms=pseudonyms)
        assert run.status in ("ok", "abstained")
        assert set(run.ranking) <= set(incident.services)
        assert "changes" not in list_roles(run)
        assert run.totals["claims"] == run.totals["grounded"] > 0
        assert rcalab.diagnose(incident, "investigator", pseudonyms=pseudonyms, replay=True).id == run.id


@pytest.mark.slow
@pytest.mark.parametrize(("design", "options"), [("investigator", {}), ("single", {"report": True})])
@pytest.mark.parametrize(
    ("provider", "tools"),
    [("gemini", "native"), ("openai", "native"), ("compatible", "native"), ("compatible", "json")],
)
def test_report_on_fake_provider(start_server, design, options, provider, tools):
    server = start_server(provider)
    settings = {"model": server.model | {"tools": tools}, "cap_usd": 1, **options}
    run = rcalab.diagnose(load_scenario(), design, **settings)
    assert run.ranking[0] == CAUSE
    assert run.output["gaps"] == []
    assert rcalab.diagnose(load_scenario(), design, replay=True, **settings).id == run.id
    assert len(server.billed) == run.totals["calls"]

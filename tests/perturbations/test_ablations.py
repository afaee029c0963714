from dataclasses import replace

import polars as pl
import pytest

import rcalab
from rcalab.journal.events import GapEvent, ObservationEvent, SubmissionEvent
from tests.support.scripts import create_scripted_model, parse_candidates, submit_answer
from tests.support.small_dataset import write_dataset
from tests.support.studies import SINGLE_ARM, build_study, write_parameters

pytestmark = pytest.mark.usefixtures("project_directory")
ARMS = {
    **{design: {"design": design} for design in ("single", "commander", "investigator", "sharded")},
    "vote": {"design": "vote", "of": [SINGLE_ARM, SINGLE_ARM | {"sample": 1}]},
    "cascade": {"design": "cascade", "of": SINGLE_ARM},
}


@pytest.fixture
def incident():
    return rcalab.load(write_dataset(incident_count=2))[1]


def collect_requests(incident, **settings):
    model, requests = create_scripted_model()
    assert rcalab.diagnose(incident, model=model, **settings).ranking
    return requests


def join_texts(requests):
    return "\n".join(
        text for request in requests for text in (request.system, *(turn.text for turn in request.messages))
    )


@pytest.mark.parametrize("arm", ARMS.values(), ids=ARMS)
def test_withheld_digest_reaches_no_model(incident, arm):
    text = join_texts(collect_requests(incident, withhold=["digest"], **arm))
    assert "Candidates: " in text
    assert "digest" not in text.lower()


@pytest.mark.parametrize("pseudonyms", [False, True])
def test_withheld_logs_reach_no_model(incident, pseudonyms):
    requests = collect_requests(incident, design="commander", withhold=["logs"], pseudonyms=pseudonyms)
    assert "pool exhausted" in join_texts(collect_requests(incident, design="commander", pseudonyms=pseudonyms))
    assert "pool exhausted" not in join_texts(requests)


def test_tools_of_withheld_telemetry_are_not_offered(incident):
    (request, *_) = collect_requests(incident, design="single", withhold=["logs"])
    assert not {"log_patterns", "search_logs"} & {tool.name for tool in request.tools}


@pytest.mark.parametrize("pseudonyms", [False, True])
def test_withholding_all_telemetry_keeps_candidates(incident, pseudonyms):
    requests = collect_requests(incident, design="single", withhold=["metrics", "logs"], pseudonyms=pseudonyms)
    assert len(parse_candidates(requests[0])) == 3


def test_baseline_honours_withheld_telemetry(incident):
    assert rcalab.diagnose(incident, "baro").status == "ok"
    assert rcalab.diagnose(incident, "baro", withhold="metrics").status == "refused"


def test_alert_delay_shifts_times(incident):
    @rcalab.design(model_free=True)
    async def first_time(context):
        context.details["time"] = context.incident.metrics["time"].min()
        return rcalab.Diagnosis(ranking=["web"])

    assert rcalab.diagnose(incident, first_time, alert_delay_seconds=60).end["details"] == {"time": -360}


def test_candidate_order_varies_by_sample(incident):
    all_requests = [
        collect_requests(incident, design="single", candidate_order="shuffled", sample=number) for number in range(5)
    ]
    orders = {tuple(parse_candidates(requests[0])) for requests in all_requests}
    assert len(orders) > 1
    assert {tuple(sorted(order)) for order in orders} == {incident.services}


def test_verify_accepts_declared_ablations(run_cli):
    arms = {
        "plain": SINGLE_ARM,
        "blind": SINGLE_ARM | {"withhold": ["digest"]},
        "late": SINGLE_ARM | {"alert_delay_seconds": 60, "candidate_order": "shuffled"},
        "hidden": SINGLE_ARM | {"withhold": ["logs"], "pseudonyms": True},
    }
    path = write_parameters(build_study(write_dataset(incident_count=1), arms=arms))
    rcalab.run_study(path)
    exit_status, output, _ = run_cli("verify", path)
    assert exit_status == 0
    assert "Declared difference in withhold: none for plain, late; digest for blind; logs for hidden." in output


def register_log_filter(level):
    @rcalab.register_perturbation
    def drop_logs(incident):
        return replace(incident, logs=incident.logs.filter(pl.col("level").str.to_lowercase() != level))


def test_user_perturbation_changes_what_models_read(incident):
    register_log_filter("error")
    assert "pool exhausted" not in join_texts(collect_requests(incident, design="single", perturbations=["drop_logs"]))


def test_edited_perturbation_pays_only_for_changed_requests(incident):
    model, requests = create_scripted_model()
    request_counts = []
    for level in ("debug", "trace", "error"):
        register_log_filter(level)
        rcalab.diagnose(incident, "single", model=model, perturbations=["drop_logs"])
        request_counts.append(len(requests))
    assert request_counts[0] == request_counts[1] < request_counts[2]


def test_perturbation_must_return_incident(incident):
    @rcalab.register_perturbation
    def forget_to_return(incident):
        pass

    with pytest.raises(rcalab.InputError, match="'forget_to_return' returned NoneType"):
        rcalab.diagnose(incident, perturbations="forget_to_return")


def call_tool_and_cite_it(request):
    service = parse_candidates(request)[0]
    if len(request.messages) == 1:
        return rcalab.calling(("count_restarts", {"service": service}))
    return submit_answer(
        request, ranking=[service], claims=[{"service": service, "observation": "single-1", "quote": "restarted"}]
    )


def register_restart_tool(count):
    @rcalab.register_tool
    def count_restarts(incident: rcalab.Incident, service: str) -> str:
        """Count the restarts of a service."""
        return f"{service} restarted {6 // count} times"


def diagnose_with_tool(incident, model=None, **settings):
    model = model or create_scripted_model(call_tool_and_cite_it)[0]
    return rcalab.diagnose(incident, "single", model=model, extra_tools=["count_restarts"], **settings)


@pytest.mark.parametrize("pseudonyms", [False, True])
def test_user_tool_grounds_claims(incident, pseudonyms):
    register_restart_tool(2)
    run = diagnose_with_tool(incident, pseudonyms=pseudonyms)
    assert [submission["problems"] for submission in run.get_events(SubmissionEvent)] == [[]]


def test_user_tool_exception_is_gap(incident):
    register_restart_tool(0)
    (gap,) = diagnose_with_tool(incident).get_events(GapEvent)
    assert "ZeroDivisionError" in gap["why"]


def test_edited_tool_pays_only_for_later_requests(incident):
    model, requests = create_scripted_model(call_tool_and_cite_it)
    for count in (2, 3):
        register_restart_tool(count)
        run = diagnose_with_tool(incident, model)
    assert [len(request.messages) for request in requests] == [1, 3, 3]
    assert "restarted 2 times" in run.get_events(ObservationEvent)[0]["text"]


def test_team_specialists_get_extra_tools(incident):
    register_restart_tool(2)
    requests = collect_requests(incident, design="commander", extra_tools=["count_restarts"])
    assert {
        "count_restarts" in {tool.name for tool in request.tools} for request in requests if len(request.tools) > 1
    } == {True}

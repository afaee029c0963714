import asyncio
from dataclasses import replace

import pytest

import rcalab
from rcalab.designs.commander import SPECIALISTS
from rcalab.journal.events import CallEvent, HaltEvent, NoteEvent
from rcalab.models.messages import Message, Reply, Usage
from rcalab.models.standin import generate_reply
from tests.support.scripts import create_scripted_model, submit_answer

pytestmark = pytest.mark.usefixtures("project_directory")
SPECIALIST_NAMES = ("metrics", "logs", "traces")
SHARED_GUIDANCE_RULE_COUNT = 7


def get_role_name(request):
    submit_tool_name = request.tools[-1].name
    if submit_tool_name == "submit_finding":
        return next(name for name in SPECIALIST_NAMES if f"the {name} specialist" in request.system)
    return {"submit_plan": "commander", "submit_objection": "skeptic"}.get(submit_tool_name, "adjudicator")


def is_follow_up(request):
    return "question: {" in request.messages[0].text


def run_team(incident, votes, verdict, follow_up_specialist=None, follow_up_vote=None, **settings):
    """Run the design with scripted answers, and return the run and its requests.

    `votes` (one per specialist), `verdict` and `follow_up_vote` are indices of services, or None for a refusal.
    """

    def reply_to_request(request):
        role_name = get_role_name(request)
        if role_name in ("commander", "skeptic"):
            return generate_reply(request)
        if role_name == "adjudicator":
            index = verdict
        elif is_follow_up(request):
            index = follow_up_vote
        else:
            index = votes[SPECIALIST_NAMES.index(role_name)]
        if index is None:
            return Reply(Message("assistant"), Usage(1, 1), "refused")
        service = incident.services[index]
        question = {"specialist": follow_up_specialist, "service": service, "question": "Sure?"}
        follow_up = [question] if follow_up_specialist else []
        return submit_answer(request, ranking=[service], confidence=0.9, reasoning="MY REASONING", follow_up=follow_up)

    model, requests = create_scripted_model(reply_to_request)
    return rcalab.diagnose(incident, "commander", model=model, **settings), requests


def test_one_specialist_cannot_overturn_leader(shop_incident):
    run, _ = run_team(shop_incident, votes=(0, 0, 1), verdict=1)
    assert run.ranking == list(shop_incident.services[:2])
    assert run.confidence is None
    assert run.output["agreement"] == 2 / 3


def test_repeated_vote_counts_once(shop_incident):
    run, requests = run_team(shop_incident, votes=(0, 0, 1), verdict=1, follow_up_specialist="traces", follow_up_vote=1)
    assert [get_role_name(request) for request in requests].count("traces") == 2
    assert run.answer == shop_incident.services[0]


def test_two_specialists_overturn_leader(shop_incident):
    run, _ = run_team(shop_incident, votes=(0, 0, 1), verdict=1, follow_up_specialist="logs", follow_up_vote=1)
    assert run.answer == shop_incident.services[1]
    assert run.confidence == 0.9
    assert run.output["agreement"] == 1 / 3
    assert run.end["details"]["overturned"] is True
    assert run.end["details"]["overridden"] == shop_incident.services[0]


def test_only_one_follow_up_is_allowed(shop_incident):
    run, requests = run_team(shop_incident, votes=(0, 0, 1), verdict=1, follow_up_specialist="logs", follow_up_vote=1)
    assert "follow_up" not in requests[-1].tools[-1].parameters["properties"]
    titles = [note["title"] for note in run.get_events(NoteEvent)]
    assert titles == ["Specialists' findings", "Follow-up with logs", "Verdict"]


def test_failed_specialists_are_skipped(shop_incident):
    run, _ = run_team(shop_incident, votes=(None, 2, None), verdict=2)
    assert run.answer == shop_incident.services[2]
    assert run.output["agreement"] == 1 / 3


def test_vote_stands_if_adjudicator_fails(shop_incident):
    run, _ = run_team(shop_incident, votes=(3, 1, 1), verdict=None)
    assert run.answer == shop_incident.services[1]


def test_run_fails_if_every_voter_fails(shop_incident):
    run, _ = run_team(shop_incident, votes=(None, None, None), verdict=None)
    assert run.status == "refused"


def test_vote_stands_if_budget_is_exhausted(shop_incident):
    disruptions = {"timeout": 1, "roles": ["adjudicator"]}
    run, _ = run_team(shop_incident, votes=(3, 1, 1), verdict=3, disruptions=disruptions, limits={"calls": 6})
    assert [halt["status"] for halt in run.get_events(HaltEvent)] == ["budget"]
    assert run.answer == shop_incident.services[1]


@pytest.mark.parametrize("call_limit", range(1, 8))
def test_call_is_reserved_for_adjudicator(shop_incident, call_limit):
    model, requests = create_scripted_model()
    assert rcalab.diagnose(shop_incident, "commander", model=model, limits={"calls": call_limit}).status == "ok"
    assert "adjudicator" in map(get_role_name, requests)
    assert len(requests) <= call_limit


def test_specialist_without_telemetry_is_skipped(shop_incident):
    run, requests = run_team(replace(shop_incident, logs=shop_incident.logs.clear()), votes=(0, 1, 0), verdict=0)
    assert "logs" not in map(get_role_name, requests)
    assert run.output["agreement"] == 1


@pytest.mark.parametrize(("skeptic", "sees_reasoning"), [("blind", False), ("informed", True)])
def test_only_informed_skeptic_sees_reasoning(shop_incident, skeptic, sees_reasoning):
    _, requests = run_team(shop_incident, votes=(0, 0, 0), verdict=0, skeptic=skeptic)
    (prompt,) = [request.messages[0].text for request in requests if get_role_name(request) == "skeptic"]
    assert f'theory: "{shop_incident.services[0]}"' in prompt
    assert ("MY REASONING" in prompt) == sees_reasoning


def test_specialists_run_concurrently(shop_incident):
    barrier = asyncio.Barrier(len(SPECIALIST_NAMES))

    async def reply_after_barrier(request):
        if get_role_name(request) in SPECIALIST_NAMES and len(request.messages) == 1 and not is_follow_up(request):
            await asyncio.wait_for(barrier.wait(), 30)
        return generate_reply(request)

    model, _ = create_scripted_model(reply_after_barrier)
    run = rcalab.diagnose(shop_incident, "commander", model=model)
    assert run.seconds < sum(call["seconds"] for call in run.get_events(CallEvent))


def test_specialist_tool_lists():
    assert {name: role.tools for name, role in SPECIALISTS.items()} == {
        "metrics": ("metric_anomalies", "metric_series"),
        "logs": ("log_patterns", "search_logs", "recent_changes"),
        "traces": ("list_services", "span_stats", "example_traces"),
    }


def test_each_tool_is_offered_to_one_role(shop_incident):
    _, requests = run_team(shop_incident, votes=(0, 0, 0), verdict=0)
    tools_by_role = {get_role_name(request): request.tools[:-1] for request in requests}
    offered_names = [tool.name for tools in tools_by_role.values() for tool in tools]
    assert sorted(offered_names) == sorted(rcalab.Tools(shop_incident).names)


def test_roles_get_the_single_agent_briefing(shop_incident):
    model, requests = create_scripted_model()
    rcalab.diagnose(shop_incident, "single", model=model)
    single_request = requests[0]
    rules = [line for line in single_request.system.splitlines() if line.startswith("- ")]
    rcalab.diagnose(shop_incident, "commander", model=model)
    for request in requests:
        assert request.messages[0].text.startswith(single_request.messages[0].text)
        assert all(rule in request.system for rule in rules[:SHARED_GUIDANCE_RULE_COUNT])

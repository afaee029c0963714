import re

import pytest

import rcalab
from rcalab.models.messages import Message, Reply, ToolCall, Usage
from tests.support.scripts import create_scripted_model, parse_candidates, submit_answer

pytestmark = pytest.mark.usefixtures("project_directory")

UNUSUAL_CALLS = (
    ToolCall("unknown tool", "rm", "{}"),
    ToolCall("invalid JSON", "span_stats", "{"),
    ToolCall("not an object", "span_stats", "[1]"),
    ToolCall("unknown service", "span_stats", '{"service": "nope"}'),
    ToolCall("deep nesting", "search_logs", '{"text": ' + "[" * 600 + "]" * 600 + "}"),
    ToolCall("no arguments", "span_stats", ""),
    ToolCall("repeat", "span_stats", "{}"),
)


@pytest.fixture
def run_script(shop_incident):
    """Return a function that runs a design with a scripted model, and returns the run and the model's requests."""

    def run_design(script, design="single", **settings):
        model, requests = create_scripted_model(script)
        return rcalab.diagnose(shop_incident, design, model=model, **settings), requests

    return run_design


def build_digest_claim(request):
    service, quote = re.search(r"^(\S+): (.+) \(score", request.messages[0].text, re.MULTILINE).groups()
    return {"service": service, "observation": "digest", "quote": quote}


def submit_ungrounded_claim(request):
    """Submit one grounded claim, and one that cites an unknown observation."""
    claim = build_digest_claim(request)
    return submit_answer(request, ranking=[claim["service"]], claims=[claim, claim | {"observation": "metrics-1"}])


def build_two_turn_script(first_reply):
    def generate_reply(request):
        if len(request.messages) == 1:
            return first_reply
        return submit_answer(request, ranking=parse_candidates(request)[:1])

    return generate_reply


call_unusual_tools = build_two_turn_script(Message("assistant", calls=UNUSUAL_CALLS))


def test_ungrounded_claim_gets_one_repair(run_script):
    run, (_, repair_request) = run_script(submit_ungrounded_claim)
    assert run.status == "ok"
    assert "no observation with the id 'metrics-1' (yours: digest)" in repair_request.messages[-1].text


def test_ungrounded_claim_is_counted(run_script):
    run, _ = run_script(submit_ungrounded_claim)
    assert run.totals["claims"] == 2
    assert run.totals["grounded"] == 1


@pytest.mark.parametrize("call_limit", [24, 1], ids=["after repair", "repair unaffordable"])
def test_ungrounded_claim_is_removed(run_script, call_limit):
    run, requests = run_script(submit_ungrounded_claim, limits={"calls": call_limit})
    grounded_claim = build_digest_claim(requests[0])
    assert run.answer == grounded_claim["service"]
    assert run.output["claims"] == [grounded_claim]


@pytest.mark.parametrize("fields", [{"ranking": ["nobody"]}, {"ranking": []}, {}, {"ranking": "x", "confidence": 7}])
def test_two_invalid_submissions_are_malformed(run_script, fields):
    run, requests = run_script(lambda request: submit_answer(request, **fields))
    assert run.status == "malformed"
    assert run.ranking == []
    assert len(requests) == 2


def test_ranking_is_normalized(run_script, shop_incident):
    service = shop_incident.services[0]
    run, _ = run_script(lambda request: submit_answer(request, ranking=[service.upper(), service]))
    assert run.ranking == [service]


def test_model_cannot_set_computed_fields(run_script, shop_incident):
    fields = {"ranking": shop_incident.services[:1], "abstained": True, "agreement": 1}
    run, _ = run_script(lambda request: submit_answer(request, **fields))
    assert run.status == "ok"
    assert run.output["agreement"] is None


@pytest.mark.parametrize(
    ("reply", "expected_status", "expected_request_count"),
    [
        (Reply(Message("assistant", "It is the network \ud83d"), Usage(9, 9)), "malformed", 3),
        (Reply(Message("assistant"), Usage(9, 9), "length"), "malformed", 3),
        (Reply(Message("assistant"), Usage(9, 0), "refused"), "refused", 1),
    ],
    ids=["prose with a lone surrogate", "truncated", "refused"],
)
def test_replies_without_tool_call_end_run(run_script, reply, expected_status, expected_request_count):
    run, requests = run_script(lambda _: reply)
    assert run.status == expected_status
    assert len(requests) == expected_request_count


def test_every_tool_call_is_answered(run_script):
    run, (_, second_request) = run_script(call_unusual_tools)
    results = second_request.messages[2:]
    assert run.status == "ok"
    assert tuple(result.answers for result in results) == UNUSUAL_CALLS
    assert "no such tool" in results[0].text


def test_empty_arguments_equal_empty_object(run_script):
    run, _ = run_script(call_unusual_tools)
    assert run.totals["repeated_tool_calls"] == 1


def test_conversation_is_append_only(run_script):
    _, (first_request, second_request) = run_script(call_unusual_tools)
    assert second_request.system == first_request.system
    assert second_request.tools == first_request.tools
    assert second_request.messages[:1] == first_request.messages


def test_tool_outside_role_is_not_executed(run_script):
    @rcalab.design
    async def read_metrics(context):
        return await context.ask(rcalab.Role("reader", "Read the metrics.", tools=["metric_anomalies"]))

    run, requests = run_script(build_two_turn_script(rcalab.calling(("search_logs", {}))), read_metrics)
    assert run.totals["tool_calls"] == 0
    assert "no such tool" in requests[1].messages[-1].text

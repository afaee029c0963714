"""Whole runs stay within their limits. test_budget.py has the exact thresholds."""

import asyncio
import random
from decimal import Decimal

import pytest

import rcalab
from rcalab.journal.events import AnswerEvent
from rcalab.models.scripted import ScriptedModel
from rcalab.models.standin import generate_reply
from rcalab.study.scoring import list_exceeded_limits
from tests.support.scripts import PRICE, call_tools_until_forced, create_scripted_model
from tests.support.studies import MODEL_DESIGNS

pytestmark = pytest.mark.usefixtures("project_directory")

HIGH_LIMITS = {"usd": 100, "calls": 500, "seconds": None}
OUTPUT_ONLY_PRICE = {"input": 0, "output": 10}
FAULTS = ("rate_limit", "timeout", "slow", "malformed", "invalid_evidence", "crash", "tool_failure")


def get_forcing_limits(run):
    return {call["forced"] for call in run.calls} - {None}


def run_until_limit(incident, design, limits):
    """Run a model that keeps calling tools. Repeat protection is off, because it would force an answer first."""
    model, _ = create_scripted_model(call_tools_until_forced, price=PRICE)
    return rcalab.diagnose(
        incident, design, model=model, limits=HIGH_LIMITS | limits, cap_usd=100, repeat_protection=False
    )


def create_repeating_model(service):
    def call_same_tool(request):
        if request.final:
            return generate_reply(request)
        return rcalab.calling(("metric_anomalies", {"service": service}), turn=len(request.messages))

    model, _ = create_scripted_model(call_same_tool)
    return model


class DelayedScript:
    """The stand-in with real latency, so that the calls of concurrent agents overlap."""

    def __init__(self):
        self.in_flight_count = 0
        self.max_in_flight_count = 0

    async def __call__(self, request):
        self.in_flight_count += 1
        self.max_in_flight_count = max(self.max_in_flight_count, self.in_flight_count)
        await asyncio.sleep(0.005)
        self.in_flight_count -= 1
        return generate_reply(request)


@pytest.mark.parametrize("design", ["single", "commander"])
@pytest.mark.parametrize(
    ("limit", "value"), [("calls", 12), ("usd", 0.04), ("tokens", 120_000), ("seconds", 15), ("tool_calls", 4)]
)
def test_limit_forces_answer(shop_incident, design, limit, value):
    run = run_until_limit(shop_incident, design, {limit: value})
    assert run.status == "ok"
    assert get_forcing_limits(run) == {limit}
    assert list_exceeded_limits(run, {limit: value}) == []
    # Only the second use of a role, whose agent is named like "logs.2", may be unaffordable.
    assert {answer["status"] for answer in run.get_events(AnswerEvent) if "." not in answer["seat"]} == {"ok"}


@pytest.mark.parametrize(("service", "expected_call_count"), [("frontend", 5), ("nobody", 4)])
def test_unproductive_turns_force_answer(shop_incident, service, expected_call_count):
    run = rcalab.diagnose(shop_incident, "single", model=create_repeating_model(service))
    assert run.status == "ok"
    assert get_forcing_limits(run) == {"repeats"}
    assert run.totals["calls"] == expected_call_count


@pytest.mark.parametrize("service", ["frontend", "nobody"])
def test_unprotected_repeats_reach_call_limit(shop_incident, service):
    run = rcalab.diagnose(shop_incident, "single", model=create_repeating_model(service), repeat_protection=False)
    assert get_forcing_limits(run) == {"calls"}


@pytest.mark.slow
def test_context_forces_answer(shop_incident, start_server):
    server = start_server(policy=call_tools_until_forced, context=8192, bytes_per_token=2.5)
    model = server.model | {"context": 8192}
    run = rcalab.diagnose(shop_incident, "single", model=model, limits=HIGH_LIMITS, cap_usd=9)
    assert run.status == "ok"
    assert get_forcing_limits(run) == {"context"}
    assert run.totals["tool_calls"] >= 2
    assert max(usage.input + request.max_output_tokens for request, usage in server.billed[1:]) <= 8192


def run_slow_model(incident, deadline):
    model, _ = create_scripted_model(call_tools_until_forced)
    disruptions = {"slow": 1, "slow_seconds": 40}
    return rcalab.diagnose(incident, "single", model=model, disruptions=disruptions, deadline=deadline)


def test_slow_run_answers_with_deadline(shop_incident):
    assert run_slow_model(shop_incident, deadline=True).status == "ok"


def test_slow_run_times_out_without_deadline(shop_incident):
    run = run_slow_model(shop_incident, deadline=False)
    assert run.status == "time"
    assert run.seconds == 300


@pytest.mark.parametrize("design", ["single", "commander"])
@pytest.mark.parametrize("usd", ["0.05", pytest.param("0.33", marks=pytest.mark.slow)])
def test_run_can_spend_most_of_usd_limit(shop_incident, design, usd):
    run = run_until_limit(shop_incident, design, {"usd": usd})
    assert Decimal("0.8") * Decimal(usd) <= run.cost_usd <= Decimal(usd)


def test_usd_limit_reduces_output_limit(shop_incident):
    model, requests = create_scripted_model(price=OUTPUT_ONLY_PRICE)
    assert rcalab.diagnose(shop_incident, "single", model=model, limits={"usd": 0.005}, cap_usd=1).status == "ok"
    assert requests[0].max_output_tokens == 475  # With its margin, 500 tokens.


def test_unaffordable_call_is_not_sent(shop_incident):
    model, requests = create_scripted_model(price=OUTPUT_ONLY_PRICE)
    run = rcalab.diagnose(shop_incident, "single", model=model, limits={"usd": 0.0005}, cap_usd=1)
    assert run.status == "budget"
    assert run.cost_usd == 0
    assert requests == []


def test_calls_in_flight_only_delay_call(shop_incident):
    # Each call reserves $0.04 and costs a fiftieth of that, so three reservations and the answers exceed the limit.
    script = DelayedScript()
    model, requests = create_scripted_model(script, price=OUTPUT_ONLY_PRICE)
    run = rcalab.diagnose(shop_incident, "commander", model=model, limits={"usd": 0.13}, cap_usd=1)
    assert run.status == "ok"
    assert get_forcing_limits(run) == set()
    assert {request.max_output_tokens for request in requests} == {4096}
    assert script.max_in_flight_count < 3


def test_cap_does_not_change_requests(shop_incident):
    def list_requests(cap_usd):
        model, requests = create_scripted_model(DelayedScript(), price=PRICE)
        rcalab.diagnose(shop_incident, "commander", model=model, cap_usd=cap_usd)
        return sorted(map(repr, requests))

    assert list_requests(0.03) == list_requests(9)


def generate_random_settings(seed):
    """Return settings of `diagnose` with a random design, script, limits and faults, and random real latency."""
    rng = random.Random(seed)
    scripted_model = ScriptedModel(rng.choice([call_tools_until_forced, generate_reply]))

    async def reply_after_delay(request):
        await asyncio.sleep(rng.random() / 1000)
        return await scripted_model.send(request)

    model, _ = create_scripted_model(reply_after_delay, price=PRICE)
    return {
        "model": model,
        "limits": {
            "usd": rng.choice([0.004, 0.02, 0.06]),
            "calls": rng.randint(1, 20),
            "seconds": rng.choice([2, 20, 200]),
            "tokens": rng.choice([None, 15_000, 60_000]),
            "tool_calls": rng.choice([None, 0, 3]),
        },
        "design": rng.choice(MODEL_DESIGNS),
        "disruptions": {"seed": seed, **{fault: rng.choice([0, 0, 0.1]) for fault in FAULTS}},
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_run_keeps_limits(shop_incident, seed):
    settings = generate_random_settings(seed)
    run = rcalab.diagnose(shop_incident, **settings, cap_usd=1)
    assert list_exceeded_limits(run, settings["limits"]) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_run_replays(shop_incident, seed):
    settings = generate_random_settings(seed)
    run = rcalab.diagnose(shop_incident, **settings, cap_usd=1)
    assert rcalab.diagnose(shop_incident, **settings, replay=True).id == run.id

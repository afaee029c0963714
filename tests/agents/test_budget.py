"""RunBudget alone. test_limits.py checks the same limits on whole runs.

With the request of `build_request`, these are the worst cases in tokens (input + output):

    a call with n output tokens          2000 + (n + 16 + n // 50)
    the final call, with 200 of output   2512 + 220 = 2732
    the smallest tool turn and the final call after it   (2000 + 220) + (5080 + 220) = 7520, or $0.01148
"""

from decimal import Decimal

import pytest

from rcalab.agents.budget import BudgetRequest, Limits, Reservation, ResourceUsage, RunBudget
from rcalab.agents.conversation import InputSize
from rcalab.agents.role import NoAnswer
from rcalab.models.prices import tariff
from rcalab.models.spec import ModelSpec

MODEL = ModelSpec.model_validate(
    {
        "provider": "scripted",
        "name": "budgeted",
        "price": {"input": 1, "output": 10},
        "max_output_tokens": 1000,
        "timeout": 60,
    }
)
TARIFF = tariff(MODEL)
FINAL_CALL_TOKENS = 2732
MIN_TOOL_TURN_TOKENS = 7520


def build_request(**changes):
    request = BudgetRequest(
        agent_name="first",
        model=MODEL,
        tariff=TARIFF,
        max_tariff=TARIFF,
        clock=0,
        input_size=InputSize(bound=2000, estimate=1000),
        first_input_bound=2000,
        has_tools=True,
        forced_by=None,
        later_call_count=0,
        min_answer_tokens=200,
        max_result_chars=1000,
    )
    return request._replace(**changes)


def create_budget(use_deadline=True, **limits):
    return RunBudget(Limits(**limits), use_deadline)


def build_call(**changes):
    """Return the keys of a call event that RunBudget reads."""
    return {
        "usd": "0.001",
        "tokens": 1000,
        "answerable": 1,
        "waited": 0,
        "seconds": 1,
        "reply": {"finish": "stop"},
        "usage": {"output": 10},
        **changes,
    }


def test_tool_turn_reserves_final_call():
    assert create_budget().reserve_call(build_request()) == Reservation(
        max_output_tokens=1000,
        timeout=60,
        forced_by=None,
        worst_case=ResourceUsage(Decimal("0.01236"), 2000 + 1036, 1),
        final_call=ResourceUsage(Decimal("0.01048"), 8280 + 220, 1),
    )


def test_agent_without_tools_gets_final_turn():
    assert create_budget().reserve_call(build_request(has_tools=False)) == Reservation(
        max_output_tokens=1000,
        timeout=60,
        forced_by=None,
        worst_case=ResourceUsage(Decimal("0.012872"), 2512 + 1036, 1),
        final_call=ResourceUsage(),
    )


@pytest.mark.parametrize(
    ("limit", "sufficient_value", "insufficient_value"),
    [
        ("usd", "0.01148", "0.01147"),
        ("tokens", MIN_TOOL_TURN_TOKENS, MIN_TOOL_TURN_TOKENS - 1),
        ("calls", 2, 1),
        ("tool_calls", 1, 0),
    ],
)
def test_limit_forces_answer_at_threshold(limit, sufficient_value, insufficient_value):
    assert create_budget(**{limit: sufficient_value}).reserve_call(build_request()).forced_by is None
    assert create_budget(**{limit: insufficient_value}).reserve_call(build_request()).forced_by == limit


@pytest.mark.parametrize(("input_estimate", "expected"), [(7373, None), (7374, "context")])
def test_context_forces_answer_at_threshold(input_estimate, expected):
    request = build_request(
        model=MODEL.model_copy(update={"context": 8192}), input_size=InputSize(9000, input_estimate)
    )
    assert create_budget().reserve_call(request).forced_by == expected


def test_forced_agent_stays_forced():
    assert create_budget().reserve_call(build_request(forced_by="turns")).forced_by == "turns"


def test_tool_turn_output_shrinks():
    assert create_budget(tokens=MIN_TOOL_TURN_TOKENS).reserve_call(build_request()).max_output_tokens == 200


@pytest.mark.parametrize(("token_limit", "expected"), [(2512 + 526, 500), (2512 + 146, 128)])
def test_final_turn_output_shrinks(token_limit, expected):
    assert create_budget(tokens=token_limit).reserve_call(build_request()).max_output_tokens == expected


def test_unaffordable_final_turn_raises():
    with pytest.raises(NoAnswer, match="limit on tokens leaves no room for first") as error_info:
        create_budget(tokens=2512 + 145).reserve_call(build_request())
    assert error_info.value.status == "budget"


@pytest.mark.parametrize(
    ("clock", "use_deadline", "expected_forced_by", "expected_timeout"),
    [(250, True, None, 5), (255, True, "seconds", 45), (255, False, None, 45)],
)
def test_deadline_reserves_time_for_answer(clock, use_deadline, expected_forced_by, expected_timeout):
    reservation = create_budget(use_deadline, seconds=300).reserve_call(build_request(clock=clock))
    assert reservation.forced_by == expected_forced_by
    assert reservation.timeout == expected_timeout


def test_elapsed_time_limit_raises():
    with pytest.raises(NoAnswer, match="300 seconds") as error_info:
        create_budget(seconds=300).reserve_call(build_request(clock=300))
    assert error_info.value.status == "time"


@pytest.mark.parametrize(("clock", "expected"), [(179, None), (180, "seconds")])
def test_slow_call_advances_deadline(clock, expected):
    budget = create_budget(seconds=300)
    budget.charge_call(build_call(seconds=50), start_time=0)
    assert budget.reserve_call(build_request(clock=clock)).forced_by == expected


def test_long_reply_enlarges_final_call():
    budget = create_budget()
    budget.charge_call(build_call(usage={"output": 500}), start_time=0)
    assert budget.reserve_call(build_request()).final_call.tokens == 8280 + 628  # For 600 output tokens.


def test_call_is_charged():
    budget = create_budget(usd=1, tokens=5000, calls=3)
    budget.charge_call(build_call(), start_time=0)
    assert budget.remaining == ResourceUsage(Decimal("0.999"), 4000, 2)


def test_tool_calls_are_charged():
    budget = create_budget(tool_calls=5)
    budget.charge_call(build_call(answerable=3), start_time=0)
    assert budget.remaining_tool_calls == 2


@pytest.mark.parametrize(("call_limit", "expected"), [(3, None), (4, "calls")])
def test_repair_call_is_reserved_from_four_calls(call_limit, expected):
    budget = create_budget(calls=call_limit)
    for _ in range(call_limit - 2):
        budget.charge_call(build_call(), start_time=0)
    assert budget.reserve_call(build_request()).forced_by == expected


def test_final_call_is_reserved_while_agent_is_active():
    budget = create_budget(tokens=MIN_TOOL_TURN_TOKENS + FINAL_CALL_TOKENS - 1)
    budget.add_agent(build_request(agent_name="second"))
    assert budget.reserve_call(build_request()).forced_by == "tokens"
    budget.remove_agent("second")
    assert budget.reserve_call(build_request()).forced_by is None


def test_final_turn_reserves_concluding_call():
    concluding_call_tokens = 5000 + 200
    budget = create_budget(tokens=2512 + 526 + concluding_call_tokens)
    assert budget.reserve_call(build_request(has_tools=False, later_call_count=3)).max_output_tokens == 500


@pytest.mark.parametrize(("token_limit", "must_wait"), [(2 * 3548 - 1, True), (2 * 3548, False)])
def test_call_waits_if_calls_in_flight_could_change_it(token_limit, must_wait):
    budget = create_budget(tokens=token_limit)
    reservation = budget.reserve_call(build_request(has_tools=False))
    budget.add_in_flight("first", reservation)
    second_request = build_request(agent_name="second", has_tools=False)
    assert budget.reserve_call(second_request) == (None if must_wait else reservation)
    budget.remove_in_flight(reservation)
    assert budget.reserve_call(second_request) == reservation


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, 5),
        ({"tool_calls": 2}, 2),
        ({"tokens": 100 + FINAL_CALL_TOKENS + 3 * 1384}, 3),
        ({"tokens": 100 + FINAL_CALL_TOKENS + 3 * 1384 - 1}, 2),
        ({"tokens": 100 + FINAL_CALL_TOKENS}, 1),
    ],
)
def test_affordable_result_count(limits, expected):
    budget = create_budget(**limits)
    reservation = budget.reserve_call(build_request())
    budget.add_in_flight("first", reservation)
    charge = ResourceUsage(tokens=100, calls=1)
    assert budget.count_affordable_results(build_request(), reservation, 5, charge) == expected


def test_competing_agents_share_tool_calls():
    assert create_budget(tool_calls=5).reserve_call(build_request(), competing_count=2).tool_calls == 3


def test_call_waits_for_reserved_tool_calls():
    budget = create_budget(tool_calls=5)
    budget.add_in_flight("first", budget.reserve_call(build_request()))
    assert budget.reserve_call(build_request(agent_name="second")) is None


@pytest.mark.parametrize(
    ("limits", "reserve_answers", "expected"),
    [
        ({"tokens": 1000}, False, True),
        ({"tokens": 999}, False, False),
        ({"seconds": 0.9}, False, False),
        ({"tool_calls": 0}, False, False),
        ({"tokens": 1000 + FINAL_CALL_TOKENS}, True, True),
        ({"tokens": 999 + FINAL_CALL_TOKENS}, True, False),
    ],
)
def test_recorded_call_must_fit(limits, reserve_answers, expected):
    budget = create_budget(**limits)
    budget.add_agent(build_request())
    assert budget.can_afford_recorded_call(build_request(), build_call(), reserve_answers) is expected

"""The limits of one run, shared by its agents: what the next call may use, and when an agent must answer."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from pydantic import Field

from rcalab.agents.conversation import BYTES_PER_TOKEN, TURN_MARGIN_TOKENS, InputSize
from rcalab.agents.role import NoAnswer
from rcalab.journal.events import CallEvent, ChargeFields
from rcalab.models.messages import Reply
from rcalab.models.prices import Tariff
from rcalab.models.spec import ModelSpec
from rcalab.validation import StrictModel

MIN_OUTPUT_TOKENS = 128  # No answer fits in fewer.
FINAL_ANSWER_PROMPT_BYTES = 512
FINDINGS_BYTES = 3000  # What a later agent reads in addition to this agent's first request.
MAX_BYTES_PER_OUTPUT_TOKEN = 4
CONTEXT_MARGIN_TOKENS = 64
DEFAULT_TIMEOUT_SECONDS = 180.0
GROWTH_FACTOR = 1.2  # The next call may be this much slower, or longer, than the largest so far.
FINAL_CALL_TIME_SHARE = 0.15  # Of the time limit, per final call: an answer takes longer than a tool call.
MIN_CALLS_FOR_REPAIR = 4  # A smaller limit on calls cannot spare one to repair an invalid submission.


class Limits(StrictModel):
    """The limits of one run, for all of its agents together."""

    usd: Decimal | None = Field(default=Decimal("0.33"), gt=0)
    calls: int = Field(default=24, gt=0)
    seconds: float | None = Field(default=300.0, gt=0)
    tokens: int | None = Field(default=None, gt=0)
    tool_calls: int | None = Field(default=None, ge=0)


@dataclass(slots=True)
class ResourceUsage:
    usd: Decimal = Decimal(0)
    tokens: float = 0
    calls: int = 0

    @staticmethod
    def from_charge(charge: ChargeFields) -> ResourceUsage:
        return ResourceUsage(Decimal(charge["usd"]), charge["tokens"], 1)

    def __add__(self, other: ResourceUsage) -> ResourceUsage:
        return ResourceUsage(self.usd + other.usd, self.tokens + other.tokens, self.calls + other.calls)

    def __sub__(self, other: ResourceUsage) -> ResourceUsage:
        return ResourceUsage(self.usd - other.usd, self.tokens - other.tokens, self.calls - other.calls)

    def __mul__(self, factor: int) -> ResourceUsage:
        return ResourceUsage(factor * self.usd, factor * self.tokens, factor * self.calls)

    def find_exceeded_limit(self, available: ResourceUsage) -> str | None:
        """Return the name of the first resource of which this is more than `available`, or None."""
        if self.usd > available.usd:
            return "usd"
        if self.tokens > available.tokens:
            return "tokens"
        if self.calls > available.calls:
            return "calls"
        return None


class BudgetRequest(NamedTuple):
    """An immutable snapshot of an agent that is about to make a call."""

    agent_name: str
    model: ModelSpec
    tariff: Tariff
    max_tariff: Tariff  # Of the run's most expensive model, which a later agent may use.
    clock: float
    input_size: InputSize
    first_input_bound: int
    has_tools: bool  # Whether it can call any tool other than the one that submits its answer.
    forced_by: str | None  # Set if the agent must answer now, whatever the budget allows.
    later_call_count: int  # The calls that the design needs after this agent.
    min_answer_tokens: int
    max_result_chars: int

    @property
    def free_context_tokens(self) -> float:
        return (self.model.context or math.inf) - self.input_size.estimate - CONTEXT_MARGIN_TOKENS

    @property
    def max_output_tokens(self) -> int:
        return int(min(self.model.max_output_tokens, max(self.free_context_tokens, MIN_OUTPUT_TOKENS)))

    @property
    def timeout(self) -> float:
        return self.model.timeout or DEFAULT_TIMEOUT_SECONDS

    def add_reply(self, reply: Reply, reservation: Reservation) -> BudgetRequest:
        """Return the snapshot after `reply`, whose length is a new estimate of the answer's."""
        reply_tokens = reply.usage.output if reply.usage else 0
        return self._replace(
            input_size=self.input_size.add_reply(reply, reservation.max_output_tokens, None),
            min_answer_tokens=max(self.min_answer_tokens, int(GROWTH_FACTOR * reply_tokens)),
        )

    def compute_worst_case(self, added_input_tokens: int, output_tokens: int) -> ResourceUsage:
        """Return the most that a call can use, with `added_input_tokens` more input than the conversation has now."""
        input_tokens = self.input_size.bound + added_input_tokens
        output_tokens += 16 + output_tokens // 50  # Providers do not document that the output limit is exact.
        return ResourceUsage(self.tariff.ceiling(input_tokens, output_tokens), input_tokens + output_tokens, 1)


class Reservation(NamedTuple):
    """What one call may use."""

    max_output_tokens: int
    timeout: float
    forced_by: str | None  # The limit that makes this the agent's final call.
    worst_case: ResourceUsage
    final_call: ResourceUsage  # What stays reserved for the agent's answer after this call.
    tool_calls: int | None = None  # Its share of the run's limit on tool calls, if there is one.


class RunBudget:
    def __init__(self, limits: Limits, use_deadline: bool) -> None:
        self.limits = limits
        self.max_seconds = limits.seconds or math.inf
        self.remaining = ResourceUsage(limits.usd or Decimal("Infinity"), limits.tokens or math.inf, limits.calls)
        self.remaining_tool_calls = math.inf if limits.tool_calls is None else limits.tool_calls
        self.in_flight = ResourceUsage()
        self.last_completion_time = 0.0
        self.has_had_concurrent_agents = False
        self._reserved_tool_calls = 0
        self._use_deadline = use_deadline
        self._final_calls: dict[str, ResourceUsage] = {}  # Reserved for the answer of each active agent.
        self._max_latency = 0.0
        self._max_output_tokens = 0

    @property
    def unreserved_tool_calls(self) -> float:
        return self.remaining_tool_calls - self._reserved_tool_calls

    def add_agent(self, request: BudgetRequest) -> None:
        """Reserve the final call of a new agent."""
        answer_tokens = self._estimate_answer_tokens(request)
        self._final_calls[request.agent_name] = request.compute_worst_case(FINAL_ANSWER_PROMPT_BYTES, answer_tokens)
        self.has_had_concurrent_agents |= len(self._final_calls) > 1

    def remove_agent(self, agent_name: str) -> None:
        del self._final_calls[agent_name]

    def add_in_flight(self, agent_name: str, reservation: Reservation) -> None:
        self.in_flight += reservation.worst_case
        self._reserved_tool_calls += reservation.tool_calls or 0
        self._final_calls[agent_name] = reservation.final_call

    def remove_in_flight(self, reservation: Reservation) -> None:
        self.in_flight -= reservation.worst_case
        self._reserved_tool_calls -= reservation.tool_calls or 0

    def charge_call(self, call: CallEvent, start_time: float) -> None:
        """Deduct a completed `call`, whose step began at `start_time`, and update the estimates of later calls."""
        self.remaining -= ResourceUsage.from_charge(call)
        self.remaining_tool_calls -= call["answerable"]
        self.last_completion_time = max(self.last_completion_time, start_time + call["waited"] + call["seconds"])
        if call["reply"]:
            self._max_latency = max(self._max_latency, call["seconds"])
        if call["reply"] and call["usage"]:
            self._max_output_tokens = max(self._max_output_tokens, call["usage"]["output"])

    def can_afford_recorded_call(self, request: BudgetRequest, call: CallEvent, reserve_answers: bool) -> bool:
        """Return whether `call` from another journal fits. With `reserve_answers`, the later answers must fit too."""
        available = self.remaining - self.in_flight
        if reserve_answers and call["answerable"]:
            available -= self._compute_reserved_for_others(request) + self._final_calls[request.agent_name]
        return (
            request.clock + call["waited"] + call["seconds"] <= self.max_seconds + 1e-6
            and call["answerable"] <= self.unreserved_tool_calls
            and not ResourceUsage.from_charge(call).find_exceeded_limit(available)
        )

    def reserve_call(self, request: BudgetRequest, competing_count: int = 1) -> Reservation | None:
        """Return what the next call may use, or None if that depends on the outcome of calls in flight.

        `competing_count` agents, including this one, share the remaining tool calls. Raises NoAnswer if the limits
        allow no call, even if the calls in flight cost nothing.
        """
        reservation = self._reserve_from(request, self.remaining - ResourceUsage(calls=self.in_flight.calls))
        try:
            if self.in_flight.calls and reservation != self._reserve_from(request, self.remaining - self.in_flight):
                return None
        except NoAnswer:
            return None
        if self.limits.tool_calls is None or reservation.forced_by or not request.has_tools:
            return reservation
        if self.unreserved_tool_calls <= 0:
            return None
        return reservation._replace(tool_calls=math.ceil(self.unreserved_tool_calls / competing_count))

    def count_affordable_results(
        self, request: BudgetRequest, reservation: Reservation, requested_count: int, charge: ResourceUsage
    ) -> int:
        """Return how many of `requested_count` tool results fit, if the call with `reservation` cost `charge`."""
        requested_count = min(requested_count, reservation.tool_calls or requested_count)
        if requested_count <= 1:
            return requested_count
        other_calls = self.in_flight - reservation.worst_case
        available = self.remaining - charge - other_calls - self._compute_reserved_for_others(request)
        answer_tokens = self._estimate_answer_tokens(request)
        result_bytes = request.max_result_chars + 2 * TURN_MARGIN_TOKENS

        def is_affordable(count: int) -> bool:
            if request.free_context_tokens < count * result_bytes / BYTES_PER_TOKEN + answer_tokens:
                return False
            final_call = request.compute_worst_case(count * result_bytes + FINAL_ANSWER_PROMPT_BYTES, answer_tokens)
            return not final_call.find_exceeded_limit(available)

        # The call's reservation already covers the first result.
        return _find_largest(1, requested_count, is_affordable)

    def _reserve_from(self, request: BudgetRequest, available: ResourceUsage) -> Reservation:
        # An agent that has successors must leave time for its own call and for one of theirs.
        min_seconds = 2 * self._expected_latency / GROWTH_FACTOR if request.later_call_count else 0
        if self.max_seconds - request.clock <= min_seconds:
            raise NoAnswer("time", f"the run's {self.limits.seconds:g} seconds leave none for {request.agent_name}")
        if not request.has_tools:
            return self._reserve_final_turn(request, available, None)
        unreserved = available - self._compute_reserved_for_others(request)
        if forced_by := self._find_forcing_limit(request, unreserved):
            return self._reserve_final_turn(request, available, forced_by)
        return self._reserve_tool_turn(request, unreserved)

    def _find_forcing_limit(self, request: BudgetRequest, unreserved: ResourceUsage) -> str | None:
        """Return the limit that leaves no room for one more tool turn and then the answer, or None."""
        answer_tokens = self._estimate_answer_tokens(request)
        if request.forced_by:
            return request.forced_by
        if self.remaining_tool_calls <= 0:
            return "tool_calls"
        if self._compute_tool_turn_seconds(request) <= self._expected_latency:
            return "seconds"
        if request.free_context_tokens < request.max_result_chars / BYTES_PER_TOKEN + 1.5 * answer_tokens:
            return "context"
        this_call, final_call = self._compute_tool_turn_usage(request, min(answer_tokens, request.max_output_tokens))
        return (this_call + final_call).find_exceeded_limit(unreserved)

    def _reserve_tool_turn(self, request: BudgetRequest, unreserved: ResourceUsage) -> Reservation:
        def is_affordable(output_tokens: int) -> bool:
            this_call, final_call = self._compute_tool_turn_usage(request, output_tokens)
            return not (this_call + final_call).find_exceeded_limit(unreserved)

        output_tokens = _find_largest(self._estimate_answer_tokens(request), request.max_output_tokens, is_affordable)
        timeout = min(request.timeout, self._compute_tool_turn_seconds(request))
        return Reservation(output_tokens, timeout, None, *self._compute_tool_turn_usage(request, output_tokens))

    def _reserve_final_turn(
        self, request: BudgetRequest, available: ResourceUsage, forced_by: str | None
    ) -> Reservation:
        """A final call may use what is reserved for others, except for the one call that concludes the design."""
        concluding_call_count = min(request.later_call_count, 1)
        unreserved = available - self._compute_later_usage(request, concluding_call_count)

        def find_limit(output_tokens: int) -> str | None:
            return request.compute_worst_case(FINAL_ANSWER_PROMPT_BYTES, output_tokens).find_exceeded_limit(unreserved)

        if limit := find_limit(MIN_OUTPUT_TOKENS):
            raise NoAnswer("budget", f"the run's limit on {limit} leaves no room for {request.agent_name}")
        output_tokens = _find_largest(MIN_OUTPUT_TOKENS, request.max_output_tokens, lambda size: not find_limit(size))
        seconds = self.max_seconds - request.clock - concluding_call_count * self._expected_latency
        worst_case = request.compute_worst_case(FINAL_ANSWER_PROMPT_BYTES, output_tokens)
        return Reservation(output_tokens, min(request.timeout, seconds), forced_by, worst_case, ResourceUsage())

    def _compute_tool_turn_usage(
        self, request: BudgetRequest, output_tokens: int
    ) -> tuple[ResourceUsage, ResourceUsage]:
        """Return the worst case of a tool turn, and of the final call that reads its reply and one tool result."""
        added_bytes = MAX_BYTES_PER_OUTPUT_TOKEN * output_tokens + request.max_result_chars
        added_bytes += 4 * TURN_MARGIN_TOKENS + FINAL_ANSWER_PROMPT_BYTES
        final_call = request.compute_worst_case(added_bytes, self._estimate_answer_tokens(request))
        return request.compute_worst_case(0, output_tokens), final_call

    def _compute_tool_turn_seconds(self, request: BudgetRequest) -> float:
        """Return the seconds that are left before the time that is reserved for final calls."""
        remaining_seconds = self.max_seconds - request.clock
        if not self._use_deadline:
            return remaining_seconds
        final_call_seconds = max(self._expected_latency, FINAL_CALL_TIME_SHARE * (self.limits.seconds or 0))
        return remaining_seconds - final_call_seconds * (2 if request.later_call_count else 1)

    def _compute_reserved_for_others(self, request: BudgetRequest) -> ResourceUsage:
        """Return what is reserved for other agents' answers, for the design's later calls and for one repair."""
        reserved = self._compute_later_usage(request, request.later_call_count)
        if self.limits.calls >= MIN_CALLS_FOR_REPAIR:
            reserved += ResourceUsage(calls=1)
        for agent_name, final_call in self._final_calls.items():
            if agent_name != request.agent_name:
                reserved += final_call
        return reserved

    def _compute_later_usage(self, request: BudgetRequest, call_count: int) -> ResourceUsage:
        """Return the usage of `call_count` later calls: the worst case for the last, the minimum for the others."""
        if not call_count:
            return ResourceUsage()

        def compute_usage(input_tokens: int, output_tokens: int) -> ResourceUsage:
            usd = request.max_tariff.ceiling(input_tokens, output_tokens)
            return ResourceUsage(usd, input_tokens + output_tokens, 1)

        last_call = compute_usage(request.first_input_bound + FINDINGS_BYTES, self._estimate_answer_tokens(request))
        return last_call + compute_usage(request.first_input_bound, MIN_OUTPUT_TOKENS) * (call_count - 1)

    def _estimate_answer_tokens(self, request: BudgetRequest) -> int:
        expected_tokens = max(request.min_answer_tokens, int(GROWTH_FACTOR * self._max_output_tokens))
        return min(request.model.max_output_tokens, expected_tokens)

    @property
    def _expected_latency(self) -> float:
        return GROWTH_FACTOR * self._max_latency if self._use_deadline else 0


def _find_largest(minimum: int, maximum: int, is_affordable: Callable[[int], bool]) -> int:
    """Return the largest affordable value up to `maximum`. `minimum` is assumed to be affordable."""
    if maximum <= minimum or is_affordable(maximum):
        return maximum
    return minimum + bisect_left(range(minimum + 1, maximum), True, key=lambda value: not is_affordable(value))

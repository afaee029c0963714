"""The only path from an agent to a model: answer a step from a journal if possible, and otherwise send it.

The agents of a run share a budget, so what one may spend depends on the others' replies. Their steps therefore run in
rounds: all waiting steps are admitted in order, sent concurrently, and charged in order. The order in which replies
arrive, which retries and resumes change, cannot affect the run. Waiting for a round is not on the run's clock.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from rcalab.agents.budget import Reservation
from rcalab.agents.replay_cache import RecordedStep, ReplayCache, ReplayMismatchError
from rcalab.agents.request_sender import RequestSender, StepRequest
from rcalab.agents.role import NoAnswer
from rcalab.agents.scope import RunScope
from rcalab.journal.events import CallEvent, OpeningEvent, StepResult, select_events
from rcalab.models.messages import decode_usage

# Event loop iterations for a design to start its next agents, for example through nested `asyncio.gather` calls.
AGENT_START_ITERATIONS = 8


@dataclass(slots=True)
class _PendingStep:
    request: StepRequest
    future: asyncio.Future[StepResult]
    clock: float | None = None  # When the step can start, on the run's clock. None before its first round.
    reservation: Reservation | None = None
    outcome: StepResult | Exception | None = None


class ModelClient:
    def __init__(self, scope: RunScope, cache: ReplayCache) -> None:
        self._scope = scope
        self._budget = scope.budget
        self._cache = cache
        self._sender = RequestSender(scope)
        self._has_diverged = False  # Whether any step was not copied from another journal.
        self._checked_texts: set[str] = set()
        self._pending_steps: list[_PendingStep] = []
        self._scheduler: asyncio.Task[None] | None = None
        self._resumed_results: dict[str, StepResult] = {
            event["key"]: event
            for event in scope.journal.events
            if event["event"] == "call" or event["event"] == "halt"
        }
        if scope.is_live and any(cache.journals) and scope.session.outputs.ledger.exists():
            self._sender.reconcile_ledger(cache.journals)

    async def complete_step(self, step: StepRequest) -> StepResult:
        """Return the `call` or `halt` event that ends `step`, after writing it to the journal."""
        self._scope.journal.append(step.event)
        pending = _PendingStep(step, asyncio.get_running_loop().create_future())
        self._pending_steps.append(pending)
        if self._scheduler is None or self._scheduler.done():
            self._scheduler = asyncio.create_task(self._run_rounds())
        return await pending.future

    async def wait_until_idle(self) -> None:
        """Wait for any call that is still in flight because a design cancelled its agent."""
        if self._scheduler:
            await self._scheduler

    def reserve_opening_calls(self, agent_name: str, requested_count: int) -> int:
        """Charge and return how many of `requested_count` tool calls may precede an agent's first turn."""
        if not requested_count:
            return 0
        count = int(min(requested_count, self._budget.unreserved_tool_calls))
        recorded_count = self._cache.find_opening_count(agent_name)
        if recorded_count is not None and not self._has_diverged:
            count = min(count, recorded_count)
        event: OpeningEvent = {"event": "opening", "seat": agent_name, "answerable": count}
        resumed_events = select_events(self._scope.journal.events, OpeningEvent)
        event = next((resumed for resumed in resumed_events if resumed["seat"] == agent_name), event)
        self._scope.journal.append(event)
        self._budget.remaining_tool_calls -= event["answerable"]
        return event["answerable"]

    async def _run_rounds(self) -> None:
        while True:
            for _ in range(AGENT_START_ITERATIONS if self._budget.has_had_concurrent_agents else 1):
                await asyncio.sleep(0)
            steps = [step for step in self._pending_steps if not step.future.cancelled()]
            self._pending_steps = []
            if not steps:
                return
            for index, step in enumerate(steps):
                try:
                    self._admit_step(step, competing_count=len(steps) - index)
                except Exception as error:
                    step.outcome = error
            sends = [self._send_step(step) for step in steps if step.reservation and not step.outcome]
            await (sends[0] if len(sends) == 1 else asyncio.gather(*sends))  # A single send needs no task.
            self._finish_round(steps)

    def _admit_step(self, step: _PendingStep, competing_count: int) -> None:
        """Give `step` a recorded outcome or a reservation. With neither, it waits for the next round."""
        request = step.request
        recorded = self._resumed_results.get(request.event["key"])
        if recorded is None and step.clock is None:
            recorded = self._reuse_recorded_step(request)
        if recorded and (recorded["event"] == "halt" or recorded.get("reused")):
            step.outcome = recorded
            self._charge_result(request, recorded)
            return
        if not self._scope.is_live:
            raise ReplayMismatchError(self._cache.describe_mismatch(request.event))
        # A call that this run made before it was resumed is admitted again, so that its peers see the same budget.
        self._has_diverged = True
        self._check_leaks(request.telemetry_texts)
        failure = None
        if step.clock is None:
            step.clock, failure = self._sender.inject_request_faults(request)
        try:
            if not failure:
                step.reservation = self._budget.reserve_call(
                    request.budget_request._replace(clock=step.clock), competing_count
                )
        except NoAnswer as error:
            failure = error
        if failure:
            step.outcome = recorded or self._sender.record_halt(request, step.clock, failure)
            self._charge_result(request, step.outcome)
        elif step.reservation:
            self._budget.add_in_flight(request.event["seat"], step.reservation)
            step.outcome = recorded

    async def _send_step(self, step: _PendingStep) -> None:
        assert step.reservation and step.clock is not None
        try:
            step.outcome = await self._sender.send_step(step.request, step.reservation, step.clock)
        except Exception as error:
            self._scope.session.request_stop(error)  # Immediately, so that the rest of the round stops retrying.
            step.outcome = error

    def _finish_round(self, steps: Sequence[_PendingStep]) -> None:
        """Charge the calls of a round, pass each outcome to its agent, and queue the steps that had to wait."""
        deferred_steps = [step for step in steps if step.outcome is None]
        for step in steps:
            if step.reservation:
                self._budget.remove_in_flight(step.reservation)
            if step.reservation and isinstance(step.outcome, dict):
                self._charge_result(step.request, step.outcome)
            if step.outcome is None or step.future.cancelled():
                continue
            if isinstance(step.outcome, Exception):
                step.future.set_exception(step.outcome)
            else:
                step.future.set_result(step.outcome)
        for step in deferred_steps:
            step.clock = max(step.clock or 0, self._budget.last_completion_time)
        self._pending_steps = deferred_steps + self._pending_steps

    def _charge_result(self, request: StepRequest, result: StepResult) -> None:
        if result["event"] == "call":
            self._budget.charge_call(result, request.budget_request.clock)

    def _reuse_recorded_step(self, step: StepRequest) -> StepResult | None:
        """Copy the first reusable recording of `step` to this journal, and return its result."""
        for recorded in self._cache.find_steps(step.event):
            result = recorded.result.copy()
            result["reused"] = True
            if result["event"] == "call" and not recorded.is_fork_prefix:
                _apply_current_price(result, step)
            if self._can_reuse(step, recorded._replace(result=result)):
                for retry in recorded.retries:
                    self._scope.journal.append({**retry, "reused": True})
                self._scope.journal.append(result)
                return result
        return None

    def _can_reuse(self, step: StepRequest, recorded: RecordedStep) -> bool:
        scope = self._scope
        result = recorded.result
        if result["event"] == "halt":
            # Once this run has diverged from the recording, the same limit may no longer be reached.
            return not self._has_diverged
        # The prompt that forces an answer is not part of the request key.
        if not recorded.is_fork_prefix and result["nudge"] not in (None, scope.arm.prompts["loop"]["answer_now"]):
            return False
        return not scope.is_live or self._budget.can_afford_recorded_call(
            step.budget_request, result, self._has_diverged
        )

    def _check_leaks(self, texts: Sequence[str]) -> None:
        self._scope.view.check_leaks(text for text in texts if text not in self._checked_texts)
        self._checked_texts.update(texts)


def _apply_current_price(call: CallEvent, step: StepRequest) -> None:
    """Price a copied `call` at the model's `price` setting, so that one journal never mixes two such settings."""
    price = step.budget_request.model.price
    if price and call["usage"]:
        call["usd"] = str(price.cost(decode_usage(call["usage"])))
        call["price"] = price.encode_rates()

"""One live step: reserve its cost, send it, retry it, record it and settle it."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from rcalab.agents.budget import BudgetRequest, Reservation, ResourceUsage
from rcalab.agents.retry import MAX_CONSECUTIVE_FAILURES, RetryPolicy, compute_backoff, compute_reply_timeout
from rcalab.agents.role import NoAnswer
from rcalab.agents.scope import RunScope
from rcalab.errors import StudyStopped
from rcalab.journal.events import CallEvent, ChargeFields, Event, HaltEvent, RequestEvent, StepFields, StepResult
from rcalab.models.errors import ProviderError
from rcalab.models.messages import Message, Model, Reply, Request, ToolSchema, decode_reply, encode_reply, encode_usage


class StepRequest(NamedTuple):
    """What an agent asks of the model client."""

    event: RequestEvent
    role_name: str
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSchema, ...]
    budget_request: BudgetRequest
    was_forced: bool  # The conversation already has the prompt that forces an answer.
    telemetry_texts: Sequence[str]  # The strings in `messages` that came from telemetry, for the leak check.

    @property
    def fields(self) -> StepFields:
        return {"seat": self.event["seat"], "step": self.event["step"], "key": self.event["key"]}

    @property
    def position(self) -> tuple[str, int]:
        return self.event["seat"], self.event["step"]


class _Attempt(NamedTuple):
    reply: Reply | None  # None if it came after the run's deadline.
    seconds: float
    charge: ChargeFields
    served_model: str | None


class RequestSender:
    """Failed attempts are charged to the cap alone. They never use a run's limits or its clock."""

    def __init__(self, scope: RunScope) -> None:
        self._scope = scope
        self._session = scope.session
        self._journal = scope.journal

    async def send_step(self, step: StepRequest, reservation: Reservation, clock: float) -> StepResult:
        """Send `step` at the run's time `clock` until it gets a reply, and return the recorded event."""
        spec = step.budget_request.model
        model, rate_limiter = self._session.get_connection(spec)
        retry_policy = RetryPolicy(rate_limiter, spec)
        while True:
            await rate_limiter.wait_for_slot(self._session.raise_if_stopped)
            try:
                attempt = await self._send_attempt(model, step, reservation)
            except ProviderError as error:
                if error.kind == "overflow" and spec.context:
                    failure = NoAnswer("budget", f"the conversation outgrew the context of {spec.label}")
                    return self.record_halt(step, clock, failure)
                self._record_retry(step, clock, error.kind, str(error), retry_policy.schedule_retry(error))
            else:
                rate_limiter.record_reply()
                return self._finalize_call(step, clock, reservation, attempt)

    def inject_request_faults(self, step: StepRequest) -> tuple[float, NoAnswer | None]:
        """Return the run's clock after any injected rate limits, and the injected failure that ends `step`, if any."""
        faults = self._scope.faults
        agent_name = step.event["seat"]
        clock = step.budget_request.clock
        max_seconds = self._scope.budget.max_seconds
        if faults.should_inject("crash", step.role_name, *step.position):
            return clock, NoAnswer("crashed", f"an injected fault crashed {agent_name}")
        count = 1
        while faults.should_inject("rate_limit", step.role_name, *step.position, count):
            delay = compute_backoff(count)
            self._record_retry(step, clock, "throttled", "injected", delay)
            clock = min(clock + delay, max_seconds)
            if count == MAX_CONSECUTIVE_FAILURES["throttled"] or clock == max_seconds:
                return clock, NoAnswer("throttled", f"{agent_name} was rate-limited {count} times in a row")
            count += 1
        return clock, None

    def record_halt(self, step: StepRequest, clock: float, failure: NoAnswer) -> HaltEvent:
        waited = clock - step.budget_request.clock
        halt: HaltEvent = {
            "event": "halt",
            **step.fields,
            "status": failure.status,
            "why": str(failure),
            "waited": waited,
        }
        self._journal.append(halt)
        return halt

    def reconcile_ledger(self, journals: Sequence[Sequence[Event]]) -> None:
        """Record and settle the attempts of this run that were in flight when a process was killed."""
        charges: dict[str | None, ChargeFields] = {}
        for event in itertools.chain.from_iterable(journals):
            if event["event"] == "call" or event["event"] == "lost":
                charges[event["ticket"]] = event
        for request_key, charge in self._session.ledger.list_unsettled_charges(self._scope.ledger_run_id):
            if charge["ticket"] not in charges:
                self._journal.append({"event": "lost", "key": request_key, "why": "its process ended", **charge})  # type: ignore[typeddict-item]
            self._session.ledger.settle_charge(self._scope.ledger_run_id, charges.get(charge["ticket"], charge))

    async def _send_attempt(self, model: Model, step: StepRequest, reservation: Reservation) -> _Attempt:
        """Reserve the worst case in the ledger, and send one request. Raises ProviderError if it fails."""
        charge = await self._reserve_in_ledger(step, reservation.worst_case)
        start_time = time.monotonic()
        try:
            reply = await self._wait_for_reply(model, step, reservation)
        except BaseException as error:
            self._settle_failed_attempt(step, charge, error)
            raise
        measured_seconds = round(time.monotonic() - start_time, 4)
        faults = self._scope.faults
        latency = measured_seconds if reply.seconds is None else reply.seconds
        seconds = faults.inject_latency(latency, step.role_name, *step.position)
        is_simulated_timeout = measured_seconds <= reservation.timeout < seconds  # It stays charged at its reservation.
        if reply.usage and not is_simulated_timeout:
            price = step.budget_request.tariff.price(reply.usage)
            charge["usd"] = str(price.cost(reply.usage) if reply.billed_usd is None else reply.billed_usd)
            charge["tokens"] = reply.usage.input + reply.usage.output
            charge["usage"] = encode_usage(reply.usage)
            charge["price"] = price.encode_rates()
        elif reply.billed_usd is not None:
            charge["usd"] = str(max(reply.billed_usd, Decimal(charge["usd"])))
        if seconds > reservation.timeout:
            return _Attempt(None, reservation.timeout, charge, reply.served_model)
        reply = faults.inject_reply_fault(reply, step.role_name, *step.position)
        return _Attempt(reply, seconds, charge, reply.served_model)

    async def _wait_for_reply(self, model: Model, step: StepRequest, reservation: Reservation) -> Reply:
        """Wait beyond the run's deadline, because only a reply tells a slow model from an outage."""
        timeout = compute_reply_timeout(step.budget_request.model, self._scope.arm.limits.seconds)
        try:
            async with asyncio.timeout(timeout):
                return await model.send(self._build_request(step, reservation))
        except TimeoutError:
            message = f"no reply within {timeout:g} s. If the model is that slow, raise its `timeout`."
            raise ProviderError("timeout", message) from None

    def _build_request(self, step: StepRequest, reservation: Reservation) -> Request:
        messages = step.messages
        if final_answer_prompt := self._get_final_answer_prompt(step, reservation):
            messages += (Message("user", final_answer_prompt),)
        return Request(
            system=step.system,
            messages=messages,
            tools=step.tools,
            final=_is_final_call(step, reservation),
            max_output_tokens=reservation.max_output_tokens,
            temperature=self._scope.arm.perturbations.temperature,
            sample=self._scope.arm.perturbations.sample,
        )

    def _get_final_answer_prompt(self, step: StepRequest, reservation: Reservation) -> str | None:
        if reservation.forced_by and not step.was_forced:
            return self._scope.arm.prompts["loop"]["answer_now"]
        return None

    def _finalize_call(self, step: StepRequest, clock: float, reservation: Reservation, attempt: _Attempt) -> CallEvent:
        """Record and settle a completed attempt."""
        spec = step.budget_request.model
        temperature = self._scope.arm.perturbations.temperature
        call: CallEvent = {
            "event": "call",
            **step.fields,
            "forced": reservation.forced_by,
            "nudge": self._get_final_answer_prompt(step, reservation),
            "max_output_tokens": reservation.max_output_tokens,
            "model": spec.label,
            "temperature": temperature,
            "thinking": spec.thinking,
            **attempt.charge,  # type: ignore[typeddict-item]
            "at": clock,
            "waited": clock - step.budget_request.clock,
            "seconds": attempt.seconds,
            "reply": encode_reply(attempt.reply) if attempt.reply else None,
            "answerable": 0,
        }
        if attempt.served_model:
            call["served_model"] = attempt.served_model
            try:
                self._session.validate_served_model(spec, attempt.served_model, temperature)
            except StudyStopped as error:
                self._settle_failed_attempt(step, attempt.charge, error)  # The reply is paid for, but is not used.
                raise
        if call["reply"] and not _is_final_call(step, reservation):
            # The agent reads the stored reply, in which text that UTF-8 cannot encode has been replaced.
            stored_reply = decode_reply(call["reply"], call["usage"])
            call["answerable"] = self._count_allowed_tool_calls(step, reservation, call, stored_reply)
        self._session.report_result()
        self._journal.append(call)
        self._session.settle_charge(self._scope.ledger_run_id, call)
        if resource := ResourceUsage.from_charge(call).find_exceeded_limit(reservation.worst_case):
            message = (
                f"{spec.label} billed more {resource} for one call than its request allowed, so no cap can be kept. "
                "Check its `price`, and that the server honours the output limit and adds no text of its own."
            )
            self._session.request_stop(StudyStopped(message))
        return call

    def _count_allowed_tool_calls(
        self, step: StepRequest, reservation: Reservation, call: CallEvent, reply: Reply
    ) -> int:
        tool_names = [tool_call.name for tool_call in reply.message.calls]
        if reply.finish != "stop" or step.tools[-1].name in tool_names:
            return 0
        return self._scope.budget.count_affordable_results(
            step.budget_request.add_reply(reply, reservation),
            reservation,
            len(tool_names),
            ResourceUsage.from_charge(call),
        )

    def _record_retry(self, step: StepRequest, clock: float, kind: str, reason: str, delay: float) -> None:
        self._journal.append(
            {"event": "retry", **step.fields, "kind": kind, "why": reason, "delay": delay, "at": clock}
        )

    async def _reserve_in_ledger(self, step: StepRequest, worst_case: ResourceUsage) -> ChargeFields:
        """Return the charge for `worst_case`, which is reserved against the cap if the model is billed."""
        session = self._session
        session.raise_if_stopped()
        charge: ChargeFields = {
            "ticket": None,
            "usd": str(worst_case.usd),
            "tokens": int(worst_case.tokens),
            "usage": None,
        }
        if step.budget_request.model.is_billed:
            charge["account"] = session.cap.account
            charge["ticket"] = await session.ledger.reserve_cost(
                session.cap,
                run_id=self._scope.ledger_run_id,
                request_key=step.event["key"],
                usd=worst_case.usd,
                tokens=charge["tokens"],
                raise_if_stopped=session.raise_if_stopped,
            )
        return charge

    def _settle_failed_attempt(self, step: StepRequest, charge: ChargeFields, error: BaseException) -> None:
        """Release the reservation if `error` proves that nothing was billed, and otherwise charge it to the cap."""
        if isinstance(error, ProviderError) and error.kind not in ("lost", "timeout"):
            if charge["ticket"]:
                self._session.ledger.release_reservation(self._scope.ledger_run_id, charge["ticket"])
            return
        reason = str(error) if isinstance(error, ProviderError | StudyStopped) else "interrupted"
        self._journal.append({"event": "lost", **step.fields, "why": reason, **charge})
        self._session.settle_charge(self._scope.ledger_run_id, charge)


def _is_final_call(step: StepRequest, reservation: Reservation) -> bool:
    return bool(reservation.forced_by) or not step.budget_request.has_tools

"""Seeded faults that a study injects, to measure how each design handles them."""

import random
import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from rcalab.models.messages import Message, Reply
from rcalab.validation import StrictModel

type Fault = Literal["rate_limit", "timeout", "slow", "malformed", "invalid_evidence", "crash", "tool_failure"]
Probability = Annotated[float, Field(ge=0, le=1)]


class Disruptions(StrictModel):
    """The probability of each fault per model call or, for `tool_failure`, per tool call."""

    seed: int = 0
    rate_limit: Probability = 0.0
    timeout: Probability = 0.0
    slow: Probability = 0.0
    slow_seconds: float = Field(default=30.0, ge=0)
    malformed: Probability = 0.0
    invalid_evidence: Probability = 0.0
    crash: Probability = 0.0
    tool_failure: Probability = 0.0
    roles: tuple[str, ...] = ()  # The affected roles. Empty means all.
    only: Literal["standin"] | None = None  # Inject no faults into arms that use a real model.


@dataclass(frozen=True, kw_only=True)
class FaultInjector:
    """Draws the faults of one run. A draw depends on its position alone, so concurrency and resumes do not alter it."""

    disruptions: Disruptions
    incident_hash: str
    sample: int
    attempt: int

    def should_inject(self, fault: Fault, role_name: str, *position: str | int) -> bool:
        """Return whether `fault` occurs at `position`, which identifies a call within the run."""
        disruptions = self.disruptions
        probability: float = getattr(disruptions, fault)
        if not probability or (disruptions.roles and role_name not in disruptions.roles):
            return False
        seed = (disruptions.seed, fault, (self.incident_hash, self.sample, self.attempt, *position))
        return random.Random(repr(seed)).random() < probability

    def inject_latency(self, seconds: float, role_name: str, *position: str | int) -> float:
        """Return the latency of the call at `position` after any injected delay. It is infinite for a timeout."""
        if self.should_inject("timeout", role_name, *position):
            return float("inf")
        if self.should_inject("slow", role_name, *position):
            return seconds + self.disruptions.slow_seconds
        return seconds

    def inject_reply_fault(self, reply: Reply, role_name: str, *position: str | int) -> Reply:
        """Return `reply`, emptied or with invalid citations if such a fault occurs at `position`."""
        if self.should_inject("malformed", role_name, *position):
            return replace(reply, message=Message("assistant"), finish="malformed")
        if self.should_inject("invalid_evidence", role_name, *position):
            calls = tuple(
                replace(call, arguments=re.sub(r'("observation"\s*:\s*")', r"\1unseen-", call.arguments))
                for call in reply.message.calls
            )
            return replace(reply, message=replace(reply.message, calls=calls))
        return reply

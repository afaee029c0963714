"""A typed view of one run's journal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

from rcalab.journal.events import (
    CallEvent,
    ConsultEvent,
    EndEvent,
    Event,
    RequestEvent,
    RunStatus,
    RunTotals,
    StartEvent,
    select_events,
)
from rcalab.models.spec import is_standin

COUNT_KEYS = (
    "calls",
    "tool_calls",
    "repeated_tool_calls",
    "input_tokens",
    "output_tokens",
    "tokens",
    "claims",
    "grounded",
)


def compute_totals(events: Sequence[Event]) -> RunTotals:
    """Sum what the run with these `events` used, including the runs that it consulted."""
    counts: Counter[str] = Counter()
    usd = unconfirmed_usd = Decimal(0)
    submitted_agents = set()
    # Format 1 charged lost attempts to their run. Later formats charge them to the cap alone.
    counts_lost_attempts = cast(StartEvent, events[0])["version"] == 1
    for event in events:
        if event["event"] == "call" or (event["event"] == "lost" and counts_lost_attempts):
            counts.update(calls=1, tokens=event["tokens"])
            usd += Decimal(event["usd"])
            if usage := event["usage"]:
                counts.update(input_tokens=usage["input"], output_tokens=usage["output"])
            else:
                unconfirmed_usd += Decimal(event["usd"])
        elif event["event"] == "observation":
            counts.update(tool_calls=1, repeated_tool_calls=1 if event["repeat_of"] else 0)
        elif event["event"] == "gap":
            counts.update(tool_calls=1)
        elif event["event"] == "submission" and event["valid"] and event["seat"] not in submitted_agents:
            submitted_agents.add(event["seat"])
            counts.update(claims=len(event["claims"]), grounded=sum(not claim["problem"] for claim in event["claims"]))
    for consult in select_latest_consults(events):
        member_totals: dict[str, Any] = dict(consult["totals"])
        counts.update({key: member_totals[key] for key in COUNT_KEYS})
        usd += Decimal(member_totals["usd"])
        unconfirmed_usd += Decimal(member_totals["unconfirmed_usd"])
    amounts = {"usd": f"{usd.normalize():f}", "unconfirmed_usd": f"{unconfirmed_usd.normalize():f}"}
    return cast(RunTotals, {key: counts[key] for key in COUNT_KEYS} | amounts)


def select_latest_consults(events: Sequence[Event]) -> list[ConsultEvent]:
    """Return the last `consult` event of each member, by index. A resumed run consults a retried member again."""
    by_member = {event["member"]: event for event in select_events(events, ConsultEvent)}
    return [by_member[index] for index in sorted(by_member)]


@dataclass(frozen=True, repr=False)
class RunRecord:
    """The events of one run. Everything that describes its outcome requires `is_finished`."""

    events: Sequence[Event]
    path: Path | None = None  # None for a run that was replayed in memory.

    def get_events[E: Event](self, event_type: type[E]) -> list[E]:
        return select_events(self.events, event_type)

    @property
    def is_finished(self) -> bool:
        return self.events[-1]["event"] == "end"

    @property
    def start(self) -> StartEvent:
        return cast(StartEvent, self.events[0])

    @property
    def end(self) -> EndEvent:
        return cast(EndEvent, self.events[-1])

    @property
    def id(self) -> str:
        return self.start["run"]

    @property
    def calls(self) -> list[CallEvent]:
        """The model calls in the order of the run's clock, which does not depend on the order of arrival."""
        return sorted(self.get_events(CallEvent), key=lambda call: (call["at"], call["seat"], call["step"]))

    @property
    def consulted(self) -> dict[int, str]:
        """The ids of the consulted runs, by index in the arm's `of`."""
        return {event["member"]: event["run"] for event in select_latest_consults(self.events)}

    @property
    def models(self) -> list[str]:
        """The labels of the arm's models, and of any other that a role or a fork's parent called."""
        return list(dict.fromkeys([*self.start["models"], *(call["model"] for call in self.get_events(CallEvent))]))

    @property
    def standin(self) -> bool:
        return any(map(is_standin, self.models))

    @property
    def status(self) -> RunStatus:
        return self.end["status"]

    @property
    def output(self) -> dict[str, Any]:
        """What the design returned, with real service names. Empty if it gave no answer."""
        return dict(self.end["output"])

    @property
    def ranking(self) -> list[str]:
        return list(self.end["output"].get("ranking", []))

    @property
    def answer(self) -> str | None:
        return next(iter(self.ranking), None) if self.status == "ok" else None

    @property
    def confidence(self) -> float | None:
        return self.end["output"].get("confidence")

    @property
    def totals(self) -> RunTotals:
        return self.end["totals"].copy()

    @property
    def cost_usd(self) -> Decimal:
        return Decimal(self.end["totals"]["usd"])

    @property
    def seconds(self) -> float:
        return float(self.end["seconds"])

    def is_equivalent_to(self, other: RunRecord) -> bool:
        """Return whether `other` made the same requests, consulted the same runs and had the same outcome."""
        return (
            self._get_request_keys() == other._get_request_keys()
            and self.consulted == other.consulted
            and self.status == other.status
            and self.output == other.output
            and self.end["details"] == other.end["details"]
        )

    def _get_request_keys(self) -> set[str]:
        return {event["key"] for event in self.get_events(RequestEvent)}

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.status}, {', '.join(self.ranking[:5]) or 'no answer'}>"

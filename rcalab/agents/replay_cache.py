"""Recorded steps by request key. Resuming, revising, replaying and forking a run all look steps up here."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from rcalab.errors import StudyStopped
from rcalab.journal.events import (
    CallEvent,
    Event,
    OpeningEvent,
    RequestEvent,
    RetryEvent,
    StepResult,
    select_events,
)

MAX_DIFF_LINES = 12
MAX_DIFF_LINE_CHARS = 300


class ReplayMismatchError(StudyStopped):
    """A replay made a request that no journal has."""


class RecordedStep(NamedTuple):
    retries: Sequence[RetryEvent]
    result: StepResult
    is_fork_prefix: bool = False


class ReplayCache:
    def __init__(self, journals: Sequence[Sequence[Event]] = (), fork_prefix_calls: Sequence[CallEvent] = ()) -> None:
        """`journals` are in order of preference. `fork_prefix_calls` answer their steps whatever the request is."""
        self.journals = journals
        self._fork_prefix_calls = {(call["seat"], call["step"]): call for call in fork_prefix_calls}
        self._steps: defaultdict[str, list[RecordedStep]] = defaultdict(list)
        for events in journals:
            retries: defaultdict[str, list[RetryEvent]] = defaultdict(list)
            for event in events:
                if event["event"] == "retry":
                    retries[event["key"]].append(event)
                elif event["event"] == "call" or event["event"] == "halt":
                    self._steps[event["key"]].append(RecordedStep(retries.pop(event["key"], ()), event))

    def find_steps(self, request: RequestEvent) -> Sequence[RecordedStep]:
        """Return the recorded steps that can answer `request`, in order of preference."""
        if call := self._fork_prefix_calls.get((request["seat"], request["step"])):
            return [RecordedStep((), {**call, "key": request["key"]}, is_fork_prefix=True)]
        return self._steps.get(request["key"], ())

    def find_opening_count(self, agent_name: str) -> int | None:
        """Return how many opening tool calls were recorded for `agent_name`, or None."""
        for events in self.journals:
            for event in select_events(events, OpeningEvent):
                if event["seat"] == agent_name:
                    return event["answerable"]
        return None

    def describe_mismatch(self, request: RequestEvent) -> str:
        """Describe how `request` differs from the one recorded for the same agent and step."""
        position = f"step {request['step']} of {request['seat']}"
        requests = (event for events in self.journals for event in select_events(events, RequestEvent))
        for recorded in requests:
            if (recorded["seat"], recorded["step"]) != (request["seat"], request["step"]):
                continue
            if recorded["key"] == request["key"]:
                return f"{position} was recorded, but without a reply."
            diff = difflib.unified_diff(
                _split_lines(recorded), _split_lines(request), "recorded", "now", n=0, lineterm=""
            )
            excerpt = "\n".join(line[:MAX_DIFF_LINE_CHARS] for line in list(diff)[:MAX_DIFF_LINES])
            return f"{position} differs from the record:\n{excerpt or 'Its model, or the previous turn, has changed.'}"
        return f"{position} was never recorded."


def _split_lines(request: RequestEvent) -> list[str]:
    tools = [orjson.dumps(tool).decode() for tool in request.get("tools", [])]
    texts = [message["text"] for message in request["added"]]
    return "\n".join([request.get("system", ""), *tools, *texts]).splitlines()

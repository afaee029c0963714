"""The file format of a journal: one JSON event per line, append-only."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import orjson
from pydantic import Discriminator, TypeAdapter, ValidationError

from rcalab.errors import InputError
from rcalab.files import check_format_version
from rcalab.journal.events import Event

JOURNAL_FORMAT_VERSION = 2
REMEDY = "Restore it, or move it away to run it again."


class JournalWriter:
    """Appends events to `path`, or keeps them in memory if `path` is None. The caller holds the run's lock."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        content = path.read_bytes() if path and path.exists() else b""
        lines, self.events = _parse_journal(content, path)
        self._lines = dict.fromkeys(lines)
        self._file = path.open("ab") if path else None
        if content and not content.endswith(b"\n"):
            self._write_line(b"")

    def append(self, event: Event) -> None:
        """Write `event`, unless the journal already has an identical one, as it does on resume."""
        line = _encode_event(event)
        if line in self._lines:
            return
        self._lines[line] = None
        if event["event"] == "end":
            line = _encode_event({**event, "checksum": _compute_checksum(self._lines)})
        self._write_line(line)
        self.events.append(event)

    def _write_line(self, line: bytes) -> None:
        if self._file:
            self._file.write(line + b"\n")
            self._file.flush()  # Unlike an unbuffered write, this continues after a partial write, or raises.

    def close(self) -> None:
        if self._file:
            self._file.close()


def read_journal(path: Path) -> list[Event]:
    """Return the events at `path`, without truncated lines. Raises InputError if a finished journal was modified."""
    _, events = _parse_journal(path.read_bytes(), path)
    return events


def has_end_event(path: Path) -> bool:
    """Return whether the journal at `path` is finished, without parsing it: only the end event has a checksum."""
    return path.exists() and b',"checksum":"' in path.read_bytes()[-40:]


def _parse_journal(content: bytes, path: Path | None) -> tuple[list[bytes], list[Event]]:
    """Return the lines of `content` that hold an event, and those events."""
    lines = []
    events: list[Any] = []
    for line in content.splitlines():
        try:
            event = orjson.loads(line)
        except orjson.JSONDecodeError:
            continue
        if isinstance(event, dict) and "event" in event:
            lines.append(line)
            events.append(event)
    if path and events:
        _validate_journal(lines, events, path)
    return lines, events


def _validate_journal(lines: list[bytes], events: list[Any], path: Path) -> None:
    """Raise InputError unless `events` are a journal. Removes the checksum from the end event."""
    if events[0]["event"] != "start" or not isinstance(events[0].get("version"), int):
        raise InputError(f"{path}: not a run's journal, or its start event is missing. {REMEDY}")
    check_format_version(path, events[0]["version"], JOURNAL_FORMAT_VERSION)
    if any(event["event"] == "end" for event in events):
        stored_checksum = events[-1].pop("checksum", None)
        if stored_checksum != _compute_checksum([*lines[:-1], _encode_event(events[-1])]):
            raise InputError(f"{path}: changed after its run ended. {REMEDY}")
        return
    try:  # An unfinished journal has no checksum.
        _get_events_adapter().validate_python(events)
    except ValidationError as error:
        raise InputError(f"{path}: event {int(error.errors()[0]['loc'][0]) + 1} is damaged. {REMEDY}") from None


@cache
def _get_events_adapter() -> TypeAdapter[list[Event]]:
    return TypeAdapter(list[Annotated[Event, Discriminator("event")]])


def _encode_event(event: object) -> bytes:
    return orjson.dumps(event, default=str)


def _compute_checksum(lines: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\n".join(lines)).hexdigest()[:16]

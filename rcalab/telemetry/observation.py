"""The text that a model reads from the digest or a tool, with its provenance."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rcalab.telemetry.formatting import replace_unprintable


class Observation(str):
    """The exact text that a model reads. It starts with its id in square brackets."""

    id: str
    tool: str
    arguments: dict[str, str]
    ok: bool  # False if the arguments were invalid or the telemetry is absent.
    services: frozenset[str]  # The services whose telemetry the text reports.
    repeat_of: str | None  # The id of an earlier observation of the same call.
    quoted: tuple[str, ...]  # The substrings that were copied from the telemetry. The leak check searches these.

    def __new__(
        cls,
        text: str,
        *,
        id: str = "",
        tool: str = "",
        arguments: Mapping[str, str] | None = None,
        ok: bool = True,
        services: Iterable[str] = (),
        repeat_of: str | None = None,
        quoted: Iterable[str] = (),
    ) -> Self:
        self = super().__new__(cls, text)
        self.id = id
        self.tool = tool
        self.arguments = dict(arguments or {})
        self.ok = ok
        self.services = frozenset(services)
        self.repeat_of = repeat_of
        self.quoted = tuple(dict.fromkeys(quoted))
        return self

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


@dataclass(frozen=True)
class Line:
    """One line of an observation."""

    text: str
    services: tuple[str, ...] = ()  # The services whose telemetry `text` reports.
    quoted: tuple[str, ...] = ()  # The other substrings of `text` that were copied from the telemetry.


def build_observation(
    observation_id: str,
    lines: Sequence[Line],
    *,
    max_chars: int,
    tool: str,
    truncation_hint: str = "",
    arguments: Mapping[str, str] | None = None,
    ok: bool = True,
    repeat_of: str | None = None,
) -> Observation:
    """Join as many whole `lines` as fit in `max_chars`. The first line is the title, and is shortened if necessary.

    If lines are omitted, the text ends with their count and `truncation_hint`.
    """
    texts = [replace_unprintable(line.text) for line in lines]
    texts[0] = f"[{replace_unprintable(observation_id)}] {texts[0]}"
    text = "\n".join(texts)
    if len(text) > max_chars:
        available_chars = max_chars - len(_format_truncation_notice(len(lines), truncation_hint))
        # Truncate at the last line break that fits, or inside the title if there is none.
        line_break = text.rfind("\n", 0, available_chars + 1)
        text = text[: line_break if line_break >= 0 else available_chars]
        line_count = text.count("\n") + 1
        text += _format_truncation_notice(len(lines) - line_count, truncation_hint)
        lines = lines[:line_count]
    services = [service for line in lines for service in line.services]
    quoted = [*services, *(substring for line in lines for substring in line.quoted)]
    return Observation(
        text,
        id=observation_id,
        tool=tool,
        arguments=arguments,
        ok=ok,
        services=services,
        repeat_of=repeat_of,
        quoted=[substring for substring in quoted if substring in text],
    )


def _format_truncation_notice(omitted_count: int, hint: str) -> str:
    message = f"Cut: {omitted_count} more lines. {hint}".rstrip()
    return f"\n({message})"

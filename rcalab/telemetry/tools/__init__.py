"""Dispatch, paging and repeat detection for the read-only tools that a model can call."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack

from rcalab.errors import InputError, format_suggestion
from rcalab.telemetry.anomalies.analysis import analyze_incident
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.name_tokens import get_analysis_input
from rcalab.telemetry.observation import Line, Observation, build_observation
from rcalab.telemetry.redaction import redact_incident
from rcalab.telemetry.tools.arguments import PAGE_PARAMETER, validate_arguments
from rcalab.telemetry.tools.catalog import TOOLS
from rcalab.telemetry.tools.definition import Argument, Tool, ToolError, ToolFailure
from rcalab.telemetry.tools.paging import select_page
from rcalab.telemetry.tools.user_tools import get_tool, register_tool

__all__ = ["Tool", "ToolFailure", "Tools", "get_tool", "register_tool"]

MIN_OBSERVATION_CHARS = 200
ID_RESERVED_CHARS = len("[-9999] ")  # Constant, so that page boundaries do not depend on the observation's number.
TABLE_NAMES_BY_SOURCE = {"metrics": "metrics", "logs": "logs", "traces": "spans", "changes": "changes"}


class RangeOptions(TypedDict, total=False):
    start: float | None  # Seconds from the alert, inclusive.
    end: float | None
    page: int | None  # Counted from 1.


class Tools:
    """The tools for one incident. Each method returns exactly the text that a model would read.

    Observations have the ids `<prefix>-1`, `<prefix>-2` and so on, and at most `max_chars` characters. If `repeats` is
    true, a repeated call returns only a reference to the first observation. `extra_tools` are the users' tools to
    offer. No tool reads the telemetry in `withheld_sources`, and the tools for it are not offered.
    """

    def __init__(
        self,
        incident: Incident,
        *,
        prefix: str = "obs",
        max_chars: int = 2000,
        repeats: bool = True,
        extra_tools: Iterable[str | Tool] = (),
        withheld_sources: Iterable[str] = (),
    ) -> None:
        min_chars = MIN_OBSERVATION_CHARS + len(prefix)
        if max_chars < min_chars:
            raise InputError(f"max_chars={max_chars} is too small for an observation. Use {min_chars} or more.")
        if isinstance(extra_tools, str) or isinstance(withheld_sources, str):
            raise InputError("extra_tools and withheld_sources are lists. Write [name] for a single name.")
        withheld_sources = tuple(withheld_sources)
        self.incident = incident = redact_incident(incident)
        self.prefix = prefix
        self.max_chars = max_chars
        self.repeats = repeats
        self._visible_incident = _clear_sources(incident, withheld_sources)
        analysis_input, self._codec = get_analysis_input(incident)
        self._analysis_input = _clear_sources(analysis_input, withheld_sources)
        tools = [*TOOLS.values(), *(tool if isinstance(tool, Tool) else get_tool(tool) for tool in extra_tools)]
        self._tools = {
            tool.name: tool for tool in tools if tool.is_available(incident) and tool.source not in withheld_sources
        }
        self.names = tuple(self._tools)
        self._call_count = 0
        self._observation_ids: dict[Hashable, str] = {}

    def list_services(self, service: str | None = None, *, page: int | None = None) -> Observation:
        """Return the call graph, or the neighbours and available telemetry of `service`."""
        return self.call("list_services", {"service": service, "page": page})

    def metric_anomalies(
        self, service: str | None = None, metric: str | None = None, *, page: int | None = None
    ) -> Observation:
        """Return the metrics that changed, by descending score, or those whose names contain `metric`."""
        return self.call("metric_anomalies", {"service": service, "metric": metric, "page": page})

    def metric_series(
        self, service: str | None = None, metric: str | None = None, **options: Unpack[RangeOptions]
    ) -> Observation:
        """Return the time series whose names contain `metric`, of `service` or of all services."""
        return self.call("metric_series", {"service": service, "metric": metric, **options})

    def log_patterns(self, service: str | None = None, *, page: int | None = None) -> Observation:
        """Return the log patterns that are new, more frequent or missing, followed by the others."""
        return self.call("log_patterns", {"service": service, "page": page})

    def search_logs(
        self,
        service: str | None = None,
        text: str | None = None,
        *,
        level: str | None = None,
        **options: Unpack[RangeOptions],
    ) -> Observation:
        """Return the patterns of the log lines that have `level` and contain `text`, literally and ignoring case."""
        return self.call("search_logs", {"service": service, "text": text, "level": level, **options})

    def span_stats(
        self,
        service: str | None = None,
        *,
        by_operation: bool | None = None,
        min_ms: float | None = None,
        **options: Unpack[RangeOptions],
    ) -> Observation:
        """Return span anomalies, and counts, errors and latency by service and edge, or by operation."""
        return self.call("span_stats", {"service": service, "by_operation": by_operation, "min_ms": min_ms, **options})

    def example_traces(
        self,
        service: str | None = None,
        *,
        operation: str | None = None,
        status: Literal["error", "ok"] | None = None,
        min_ms: float | None = None,
        full: bool | None = None,
        **options: Unpack[RangeOptions],
    ) -> Observation:
        """Return an affected trace that matches the arguments, and a baseline trace of the same operation."""
        return self.call(
            "example_traces",
            {"service": service, "operation": operation, "status": status, "min_ms": min_ms, "full": full, **options},
        )

    def recent_changes(self, service: str | None = None, *, page: int | None = None) -> Observation:
        """Return the recorded changes, nearest to the alert first."""
        return self.call("recent_changes", {"service": service, "page": page})

    def get_definition(self, name: str) -> Tool:
        """Return the offered tool `name`. Raises InputError if there is none."""
        if name not in self._tools:
            raise InputError(f"{name!r} is not a tool of this incident.{format_suggestion(name, self.names)}")
        return self._tools[name]

    def call(self, name: str, arguments: Mapping[str, object] | None = None) -> Observation:
        """Call the tool `name`. An invalid name or invalid `arguments` give an observation with `ok=False`.

        Raises ToolFailure if a user's function raises an exception or does not return text.
        """
        self._call_count += 1
        observation_id = f"{self.prefix}-{self._call_count}"
        valid_arguments: dict[str, Argument] = {}
        repeat_of = None
        ok = True
        try:
            if name not in self.names:
                raise ToolError(f"No such tool. Choose from {', '.join(self.names)}.")
            tool = self._tools[name]
            valid_arguments = validate_arguments(tool, arguments, self.incident.services)
            call_key = _build_call_key(tool, valid_arguments)
            repeat_of = self._observation_ids.get(call_key)
            if repeat_of and self.repeats:
                lines = [Line(f"The same call as {repeat_of}. Read and cite that.")]
            else:
                lines = self._run_tool(tool, valid_arguments)
                self._observation_ids.setdefault(call_key, observation_id)
        except ToolError as error:
            alternatives = " or ".join(name for name in error.alternatives if name in self.names)
            lines = [Line(f"{error} Try {alternatives}." if alternatives else str(error), quoted=error.quoted)]
            ok = False
        observation = build_observation(
            observation_id,
            lines,
            max_chars=self.max_chars,
            tool=str(name),
            arguments={key: str(value) for key, value in valid_arguments.items()},
            ok=ok,
            repeat_of=repeat_of,
        )
        return self._codec.render_tokens(observation)

    def _run_tool(self, tool: Tool, arguments: Mapping[str, Argument]) -> list[Line]:
        """Return the requested page of the result. A user's tool with its own `page` parameter is not paged."""
        values = {name: parameter.default for name, parameter in tool.signature.items()} | dict(arguments)
        page_number = None
        if tool.signature.get("page", PAGE_PARAMETER) is PAGE_PARAMETER:
            page_number = int(values.pop("page", None) or 1)
        if tool.function:
            lines = tool.handler(self._visible_incident, **values)
        else:
            lines = tool.handler(analyze_incident(self._analysis_input), **self._codec.encode_codes(values))
        if page_number is None:
            return lines
        return select_page(lines, page_number, self.max_chars - len(self.prefix) - ID_RESERVED_CHARS)


def _clear_sources(incident: Incident, sources: Iterable[str]) -> Incident:
    """Return `incident` without the rows of `sources`."""
    cleared_tables: dict[str, Any] = {}
    for source in sources:
        if source not in TABLE_NAMES_BY_SOURCE:
            suggestion = format_suggestion(source, TABLE_NAMES_BY_SOURCE)
            raise InputError(f"withheld_sources contains {source!r}, which is not a kind of telemetry.{suggestion}")
        table_name = TABLE_NAMES_BY_SOURCE[source]
        if incident.tables[table_name].height:
            cleared_tables[table_name] = incident.tables[table_name].clear()
    return replace(incident, **cleared_tables) if cleared_tables else incident


def _build_call_key(tool: Tool, arguments: Mapping[str, Argument]) -> Hashable:
    """Return a key that is equal for equivalent calls. Built-in tools ignore case, except in the resolved `service`."""
    values = {"page": 1} | {name: parameter.default for name, parameter in tool.signature.items() if name != "page"}
    for name, value in arguments.items():
        ignores_case = isinstance(value, str) and name != "service" and not tool.function
        values[name] = " ".join(str(value).lower().split()) if ignores_case else value
    return tool.name, repr(sorted(values.items()))

"""The built-in tools. To add one, add a function decorated with `register_builtin_tool`.

A model reads the docstring of each tool, and recorded requests are keyed by it, so editing one invalidates them.
"""

import inspect
import math
from collections import Counter
from collections.abc import Callable
from itertools import batched
from typing import Annotated, Literal

import polars as pl

from rcalab.telemetry.anomalies.analysis import IncidentAnalysis
from rcalab.telemetry.anomalies.scoring import AFTER, MIN_NOTABLE_SCORE, Anomaly
from rcalab.telemetry.formatting import sanitize_text
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.observation import Line
from rcalab.telemetry.tools.arguments import PAGE_PARAMETER
from rcalab.telemetry.tools.definition import Tool, ToolError, ToolHandler, parse_signature
from rcalab.telemetry.tools.filters import TimeRange, build_span_mask
from rcalab.telemetry.tools.log_search import format_log_patterns, select_log_lines
from rcalab.telemetry.tools.metric_samples import format_samples, select_series
from rcalab.telemetry.tools.span_statistics import (
    LEGEND,
    format_span_statistics,
    list_operation_spans,
    list_requests_and_calls,
)
from rcalab.telemetry.tools.trace_examples import format_example_traces

SERVICES_PER_LINE = 6
MAX_SERIES_COUNT = 500
PATTERN_LEGEND = "as line counts before -> after the alert, an example, and the values that vary among the lines."

TOOLS: dict[str, Tool] = {}


def register_builtin_tool[Handler: ToolHandler](
    *, source: str, is_available: Callable[[Incident], bool] = lambda incident: True
) -> Callable[[Handler], Handler]:
    """Return a decorator that adds a function to TOOLS, under its name and with its docstring as the description.

    The function takes an IncidentAnalysis, then typed parameters. It returns a title followed by lines in order of
    importance, because a model may read only the first page, or it raises ToolError.
    """

    def add_tool(handler: Handler) -> Handler:
        TOOLS[handler.__name__] = Tool(
            name=handler.__name__,
            description=inspect.getdoc(handler) or "",
            signature={**parse_signature(handler), "page": PAGE_PARAMETER},
            source=source,
            handler=handler,
            is_available=is_available,
        )
        return handler

    return add_tool


def list_tool_names(*sources: str) -> tuple[str, ...]:
    """Return the names of the built-in tools that read any of `sources`, in catalog order."""
    return tuple(name for name, tool in TOOLS.items() if tool.source in sources)


@register_builtin_tool(source="topology")
def list_services(analysis: IncidentAnalysis, service: str | None = None) -> list[Line]:
    """The call graph, or one service's telemetry."""
    callees_by_caller: dict[str, list[str]] = {}
    for caller, callee in analysis.graph:
        if service in (None, caller, callee):
            callees_by_caller.setdefault(caller, []).append(callee)
    lines = [Line(f"{caller} -> {', '.join(names)}", (caller, *names)) for caller, names in callees_by_caller.items()]
    if service:
        metric_names = tuple(map(sanitize_text, analysis.metric_series.filter(service=service)["metric"].sort()))
        log_count = (analysis.log_lines["service"] == service).sum()
        span_count = (analysis.spans["service"] == service).sum()
        counts = {"log lines": log_count, "spans": span_count, "metrics": len(metric_names)}
        summary = ", ".join(f"{count} {noun}" for noun, count in counts.items() if count) or "no telemetry"
        if metric_names:
            lines.append(Line(f"Metrics: {', '.join(metric_names)}.", (service,), metric_names))
        return [Line(f"{service} has {summary}.", (service,)), *lines]
    isolated_services = [name for name in analysis.services if not any(name in edge for edge in analysis.graph)]
    for names in batched(isolated_services, SERVICES_PER_LINE, strict=False):
        lines.append(Line(f"No known calls to or from {', '.join(names)}", names))
    return [Line(f"{len(analysis.services)} services. Call graph, as caller -> callees."), *lines]


@register_builtin_tool(source="metrics")
def metric_anomalies(analysis: IncidentAnalysis, service: str | None = None, metric: str = "") -> list[Line]:
    """Metrics that changed, by score."""
    _require_rows(analysis.metric_series, service, table_name="metrics", alternatives=("span_stats", "log_patterns"))
    anomalies = _filter_anomalies(analysis, "metrics", service)
    if metric:
        selected = {(series["service"], series["name"]) for series in select_series(analysis, service, metric)}
        anomalies = [anomaly for anomaly in anomalies if (anomaly.service, *anomaly.quoted[:1]) in selected]
    if not anomalies:
        return [Line("No matching metric has samples both before and after the alert.")]
    lines = _format_notable_anomalies(anomalies, service, max_per_service=3)
    if service or metric:
        lines += [
            Line(f"{anomaly.service}, within noise, {anomaly.description}", (anomaly.service,), anomaly.quoted)
            for anomaly in anomalies
            if anomaly.score < MIN_NOTABLE_SCORE
        ]
    if not lines:
        return [Line("No metric changed by more than its noise.")]
    return [Line("Metrics, as baseline -> sustained level after the alert."), *lines]


@register_builtin_tool(source="metrics")
def metric_series(
    analysis: IncidentAnalysis,
    service: str | None = None,
    metric: str = "",
    start: float = -math.inf,
    end: float = math.inf,
) -> list[Line]:
    """Time series of a service, or of one metric across services."""
    if not service and not metric:
        raise ToolError("metric_series requires a service, a metric or both.", alternatives=("metric_anomalies",))
    _require_rows(analysis.metric_series, service, table_name="metrics", alternatives=("span_stats",))
    time_range = TimeRange(start, end)
    selected = select_series(analysis, service, metric)
    lines = [Line("Time series by anomaly score, as time=value. Dense samples are averaged, and | marks the alert.")]
    for series in selected[:MAX_SERIES_COUNT]:
        samples = format_samples(series["times"], series["values"], time_range)
        lines.append(Line(f"{series['service']} {series['name']} {samples}", (series["service"],), (series["name"],)))
        if (anomaly := series["anomaly"]) and anomaly.score >= MIN_NOTABLE_SCORE:
            lines.append(anomaly.line)
    if omitted_count := len(selected[MAX_SERIES_COUNT:]):
        lines.append(Line(f"({omitted_count} more series are omitted. Narrow the query.)"))
    return lines


@register_builtin_tool(source="logs")
def log_patterns(analysis: IncidentAnalysis, service: str | None = None) -> list[Line]:
    """Log patterns that are new, more frequent or missing."""
    _require_logs(analysis, service)
    changes = _format_notable_anomalies(_filter_anomalies(analysis, "logs", service), service, max_per_service=2)
    title = f"Log anomalies.{_explain_missing_changes(analysis.log_lines, changes)}"
    lines = [Line(title), *changes]
    if pattern_lines := format_log_patterns(
        analysis, select_log_lines(analysis, service, level="" if service else "error")
    ):
        lines += [Line(f"{'All' if service else 'Error'} patterns, {PATTERN_LEGEND}"), *pattern_lines]
    return lines


@register_builtin_tool(source="logs")
def search_logs(
    analysis: IncidentAnalysis,
    service: str | None = None,
    text: Annotated[str, "Literal, not regex"] = "",
    level: str = "",
    start: float = -math.inf,
    end: float = math.inf,
) -> list[Line]:
    """Matching log lines, counted by pattern."""
    _require_logs(analysis, service)
    matches = select_log_lines(analysis, service, text, level, TimeRange(start, end))
    if matches.is_empty():
        return [Line("No log line matches. text is a literal substring; try one word, or fewer filters.")]
    title = f"Matching lines: {matches.height}. Their patterns, {PATTERN_LEGEND}"
    return [Line(title), *format_log_patterns(analysis, matches, text)]


@register_builtin_tool(source="traces")
def span_stats(
    analysis: IncidentAnalysis,
    service: str | None = None,
    by_operation: bool = False,
    min_ms: float | None = None,
    start: float = -math.inf,
    end: float = math.inf,
) -> list[Line]:
    """Span anomalies, counts, errors and latency by service and edge."""
    _require_spans(analysis, service)
    rows = list_operation_spans(analysis.spans) if by_operation else list_requests_and_calls(analysis.spans)
    if service:
        rows = rows.filter((pl.col("service") == service) | (pl.col("caller") == service))
    time_range = TimeRange(start, end)
    rows = rows.filter(build_span_mask(time_range, "", min_ms))
    statistics = format_span_statistics(rows, compares_periods=not time_range.is_bounded)
    if not statistics:
        return [Line("No span matches. Try fewer filters.")]
    if time_range.is_bounded:
        return [Line(f"Matching spans in the time range. {LEGEND}"), *statistics]
    if by_operation or min_ms:
        return [Line(f"Matching spans, as before -> after the alert. {LEGEND}"), *statistics]
    changes = _format_notable_anomalies(_filter_anomalies(analysis, "traces", service), service, max_per_service=2)
    title = f"Spans, as before -> after the alert.{_explain_missing_changes(analysis.spans, changes)}"
    return [Line(title), *changes, Line(LEGEND), *statistics]


@register_builtin_tool(source="traces")
def example_traces(
    analysis: IncidentAnalysis,
    service: str | None = None,
    operation: str = "",
    status: Literal["error", "ok"] | None = None,
    min_ms: float | None = None,
    start: float = -math.inf,
    end: float = math.inf,
    full: Annotated[bool, "Every span"] = False,
) -> list[Line]:
    """An affected trace and a baseline trace, as call trees."""
    _require_spans(analysis, service)
    time_range = TimeRange(start, end)
    mask = build_span_mask(time_range if time_range.is_bounded else TimeRange(start=0), operation, min_ms)
    if status:
        mask &= pl.col("error") == (status == "error")
    is_filtered = bool(operation or status or min_ms)
    return format_example_traces(analysis, service, mask, searches_all_spans=is_filtered, shows_all_spans=full)


@register_builtin_tool(source="changes", is_available=lambda incident: not incident.changes.is_empty())
def recent_changes(analysis: IncidentAnalysis, service: str | None = None) -> list[Line]:
    """Deploys, configuration changes and infrastructure events."""
    changes = analysis.changes.filter(service=service) if service else analysis.changes
    if changes.is_empty():
        return [Line(f"No change is recorded for {service or 'any service'}.", (service,) if service else ())]
    lines = [Line("Recorded changes, nearest to the alert first. A change is not necessarily the cause.")]
    lines += _format_notable_anomalies(_filter_anomalies(analysis, "changes", service), service, max_per_service=1)
    for change in changes.sort(pl.col("time").abs(), "time", "description").to_dicts():
        kind = sanitize_text(change["kind"], max_chars=40) or "change"
        description = sanitize_text(change["description"], max_chars=240)
        text = f'{change["service"]}: {kind} at {change["time"]:+.0f}s "{description}"'
        lines.append(Line(text, (change["service"],), (kind, description)))
    return lines


def _require_rows(table: pl.DataFrame, service: str | None, *, table_name: str, alternatives: tuple[str, ...]) -> None:
    """Raise ToolError, suggesting `alternatives`, if `table` is empty or has no rows for `service`."""
    if table.is_empty():
        raise ToolError(f"This incident has no {table_name}, which is not evidence of a fault.", (), alternatives)
    if service and not (table["service"] == service).any():
        raise ToolError(f"That service has no {table_name}.", (), alternatives)


def _require_logs(analysis: IncidentAnalysis, service: str | None) -> None:
    _require_rows(analysis.log_patterns, service, table_name="logs", alternatives=("metric_anomalies", "span_stats"))


def _require_spans(analysis: IncidentAnalysis, service: str | None) -> None:
    """Raise ToolError unless `service` has spans, or is called by a service that has."""
    if not (service and (analysis.spans["callee"] == service).any()):
        _require_rows(analysis.spans, service, table_name="spans", alternatives=("metric_anomalies", "log_patterns"))


def _filter_anomalies(analysis: IncidentAnalysis, source: str, service: str | None) -> list[Anomaly]:
    """Return the anomalies from `source` that involve `service`, or any service if it is None."""
    return [
        anomaly
        for anomaly in analysis.anomalies
        if anomaly.signal.source == source and service in (None, anomaly.service, *anomaly.related_services)
    ]


def _format_notable_anomalies(anomalies: list[Anomaly], service: str | None, max_per_service: int) -> list[Line]:
    """Return a line for each notable anomaly. If `service` is None, each service gets at most `max_per_service`."""
    counts: Counter[str] = Counter()
    lines = []
    for anomaly in anomalies:
        if anomaly.score >= MIN_NOTABLE_SCORE:
            counts[anomaly.service] += 1
            if service or counts[anomaly.service] <= max_per_service:
                lines.append(anomaly.line)
    if omitted_count := counts.total() - len(lines):
        lines.append(Line(f"({omitted_count} lower-scoring anomalies are omitted. Pass service to list them.)"))
    return lines


def _explain_missing_changes(sorted_rows: pl.DataFrame, changes: list[Line]) -> str:
    """Return a sentence for the title if `sorted_rows` lie on one side of the alert, or if `changes` is empty."""
    if sorted_rows["window"][0] == AFTER:
        return " There is no data before the alert, and so no baseline."
    if sorted_rows["window"][-1] != AFTER:
        return " There is no data after the alert."
    return "" if changes else " No anomaly was detected."

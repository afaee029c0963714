"""Selection of example traces, and their rendering as trees of calls between services."""

import re
from collections import defaultdict
from itertools import chain
from typing import Any

import polars as pl

from rcalab.telemetry.anomalies.analysis import IncidentAnalysis
from rcalab.telemetry.anomalies.log_patterns import ERROR_TEXT_PATTERN
from rcalab.telemetry.anomalies.scoring import EARLY, MIN_NOTABLE_SCORE
from rcalab.telemetry.anomalies.span_tree import MAX_OPERATION_CHARS
from rcalab.telemetry.formatting import format_duration, sanitize_text
from rcalab.telemetry.observation import Line

MAX_CALLS_PER_TREE = 11  # Two trees must fit in one observation.
MAX_SPANS_PER_TRACE = 2000
MAX_INDENT = 10
MAX_FULL_TRACE_INDENT = 40
MIN_GAP_SECONDS = 0.01
SLOW_QUANTILE = 0.9  # The maximum is often an outlier.
CALL_TREE_TITLE = "Call trees, as service, operation and duration. xN marks N such calls, and shows the slowest."
FULL_TRACE_TITLE = "Whole traces, indented by parent, as service, operation, duration and start offset."

type Span = dict[str, Any]  # A row from link_spans.
type CallPath = tuple[tuple[str, str], ...]  # The (service, operation) of each call from the root.


def format_example_traces(
    analysis: IncidentAnalysis, service: str | None, mask: pl.Expr, *, searches_all_spans: bool, shows_all_spans: bool
) -> list[Line]:
    """Render an affected request to `service` that matches `mask`, and a typical one from before the alert.

    If `service` is None, it is the service with the highest-scoring anomaly among those with a match. With
    `searches_all_spans`, `mask` also applies to the spans inside a request. `shows_all_spans` renders whole traces.
    """
    requests = _list_requests(analysis.spans, includes_inner_spans=searches_all_spans)
    service = service or _choose_default_service(analysis, requests.filter(mask), requests)
    requests = requests.filter((pl.col("service") == service) | (pl.col("callee") == service))
    if not searches_all_spans:
        requests = requests.filter(pl.coalesce("callee", "service") == service)
    affected_request = _select_affected_request(requests.filter(mask), analysis, service)
    if not affected_request and (searches_all_spans or requests.is_empty()):
        return [Line("No trace matches. Try fewer filters.")]
    baseline_requests = requests.filter(pl.col("time") < 0)
    if affected_request:
        baseline_requests = baseline_requests.filter(pl.col("trace") != affected_request["trace"])
    baseline_request = _select_baseline_request(baseline_requests, affected_request)
    return [
        Line(FULL_TRACE_TITLE if shows_all_spans else CALL_TREE_TITLE),
        *_format_request("Selected trace", affected_request, analysis.spans, shows_all_spans),
        *_format_request("Baseline trace", baseline_request, analysis.spans, shows_all_spans),
    ]


def _choose_default_service(analysis: IncidentAnalysis, matches: pl.DataFrame, requests: pl.DataFrame) -> str:
    candidates = matches if matches.height else requests
    services = candidates.select(pl.coalesce("callee", "service").unique(maintain_order=True)).to_series().to_list()
    anomalous_services = (anomaly.service for anomaly in analysis.anomalies if anomaly.service in services)
    return next(chain(anomalous_services, services), "")


def _list_requests(spans: pl.DataFrame, *, includes_inner_spans: bool) -> pl.DataFrame:
    """Return one span for each request, with the `latency` that its caller observed."""
    is_untraced_call = pl.col("is_leaf") & pl.col("callee").is_not_null()
    has_client_span = pl.col("is_entry") & pl.col("callee").gather("parent").is_not_null()
    latency = pl.when(has_client_span).then(pl.col("duration").gather("parent")).otherwise("duration")
    requests = spans.with_columns(latency=latency).filter(pl.col("trace").is_not_null())
    return requests if includes_inner_spans else requests.filter(pl.col("is_entry") | is_untraced_call)


def _select_affected_request(requests: pl.DataFrame, analysis: IncidentAnalysis, service: str) -> Span | None:
    """Return a request that shows the strongest anomaly of `service`, or else a failed one, or else a slow one."""
    causes = (anomaly for anomaly in analysis.anomalies if anomaly.service == service and anomaly.signal.can_be_cause)
    cause = next(causes, None)
    traces = list(cause.traces) if cause and cause.score >= MIN_NOTABLE_SCORE else []
    affected_requests = requests.filter(pl.col("trace").is_in(pl.Series(traces, dtype=pl.UInt64).implode()))
    return (
        _select_by_latency(affected_requests)
        or _select_by_latency(requests.filter("error"))
        or _select_by_latency(requests, SLOW_QUANTILE)
    )


def _select_baseline_request(requests: pl.DataFrame, affected_request: Span | None) -> Span | None:
    """Return a request of median latency, preferably an early, successful one of the same operation."""
    comparable_requests = requests
    if affected_request:
        comparable_requests = requests.filter(operation=affected_request["operation"], error=False)
    return (
        _select_by_latency(comparable_requests.filter(window=EARLY))
        or _select_by_latency(comparable_requests)
        or _select_by_latency(requests)
    )


def _select_by_latency(requests: pl.DataFrame, quantile: float = 0.5) -> Span | None:
    if requests.is_empty():
        return None
    latency = pl.col("latency")
    return requests.filter(latency == latency.quantile(quantile, "higher")).row(0, named=True)


def _format_request(title: str, request: Span | None, spans: pl.DataFrame, shows_all_spans: bool) -> list[Line]:
    if request is None:
        return [Line(f"{title}: none was recorded.")]
    trace = spans.filter(trace=request["trace"])
    spans_by_row = {span["row"]: span for span in trace.head(MAX_SPANS_PER_TRACE).to_dicts()}
    lines = [Line(f"{title} at {request['time']:+.0f}s")]
    if shows_all_spans:
        lines += _format_whole_trace(spans_by_row)
        if trace.height > MAX_SPANS_PER_TRACE:
            lines.append(Line(f"({trace.height - MAX_SPANS_PER_TRACE} later spans are omitted.)"))
        return lines
    calls = _group_calls(_find_root_span(spans_by_row, request["row"]), spans_by_row, request["row"])
    lines += [_format_call(path, calls[path], spans_by_row) for path in _sort_depth_first(calls)[:MAX_CALLS_PER_TREE]]
    if len(calls) > MAX_CALLS_PER_TREE:
        lines.append(Line(f"({len(calls) - MAX_CALLS_PER_TREE} more calls are omitted. Pass full=true for all.)"))
    return lines


def _format_whole_trace(spans_by_row: dict[int, Span]) -> list[Line]:
    """Return a line for each span, in depth-first order. A span whose parent is missing starts another tree."""
    children = _group_by_parent(spans_by_row)
    start_time = min(span["time"] for span in spans_by_row.values())
    # Spans with a recorded parent come last, and are reached as roots only if their parent ids form a cycle.
    roots = sorted(spans_by_row.values(), key=lambda span: span["parent"] in spans_by_row)
    stack = [(root, 1) for root in reversed(roots)]
    lines_by_row: dict[int, Line] = {}
    while stack:
        span, depth = stack.pop()
        if span["row"] in lines_by_row:
            continue
        operation = sanitize_text(span["operation"], MAX_OPERATION_CHARS)
        services = tuple(name for name in (span["service"], span["callee"]) if name)
        timing = f"{format_duration(span['duration'])} +{format_duration(span['time'] - start_time)}"
        text = f'{" " * min(depth, MAX_FULL_TRACE_INDENT)}{" calls ".join(services)} "{operation}" {timing}'
        lines_by_row[span["row"]] = Line(f"{text} ERROR" if span["error"] else text, services, (operation,))
        stack += [(child, depth + 1) for child in reversed(children[span["row"]])]
    return list(lines_by_row.values())


def _group_by_parent(spans_by_row: dict[int, Span]) -> dict[int | None, list[Span]]:
    children: dict[int | None, list[Span]] = defaultdict(list)
    for span in spans_by_row.values():
        children[span["parent"]].append(span)
    return children


def _find_root_span(spans_by_row: dict[int, Span], request_row: int) -> Span:
    """Return the entry span of the caller of `request_row`, or else its topmost recorded ancestor."""
    span = spans_by_row.get(request_row) or next(iter(spans_by_row.values()))
    for _ in spans_by_row:  # Bounded, because invalid parent ids can form a cycle.
        if span["parent"] not in spans_by_row or (span["is_entry"] and span["row"] != request_row):
            break
        span = spans_by_row[span["parent"]]
    return span


def _group_calls(root: Span, spans_by_row: dict[int, Span], request_row: int) -> dict[CallPath, list[Span]]:
    """Return `root` and the calls below it, grouped by path. Internal spans other than `request_row` are omitted."""
    children = _group_by_parent(spans_by_row)
    calls: dict[CallPath, list[Span]] = {}
    visited_rows = set()
    stack: list[tuple[Span, CallPath]] = [(root, ())]
    while stack:
        span, path = stack.pop()
        if span["row"] in visited_rows:
            continue
        visited_rows.add(span["row"])
        if span is root or span["row"] == request_row or _should_show_span(span):
            path = (*path, (span["callee"] or span["service"], span["operation"]))
            calls.setdefault(path, []).append(span)
        stack += [(child, path) for child in reversed(children[span["row"]])]
    return calls


def _should_show_span(span: Span) -> bool:
    """Return whether `span` is an entry, or a leaf that calls an untraced service or indicates an error."""
    if span["is_entry"]:
        return True
    if not span["is_leaf"]:
        return False
    return bool(span["callee"] or span["is_error_origin"] or re.search(ERROR_TEXT_PATTERN, span["operation"]))


def _sort_depth_first(calls: dict[CallPath, list[Span]]) -> list[CallPath]:
    """Return the paths of `calls` with each one directly below its parent, and siblings in their original order."""
    indices = {path: index for index, path in enumerate(calls)}
    return sorted(calls, key=lambda path: [indices[path[: depth + 1]] for depth in range(len(path))])


def _format_call(path: CallPath, spans: list[Span], spans_by_row: dict[int, Span]) -> Line:
    """Format the slowest of `spans`, which are the repetitions of the call at `path`."""
    slowest = max(spans, key=lambda span: span["duration"])
    service, _ = path[-1]
    operation = sanitize_text(slowest["operation"], MAX_OPERATION_CHARS)
    indent = " " * min(len(path), MAX_INDENT)
    text = f'{indent}{service} "{operation}" {format_duration(slowest["duration"])}'
    if len(spans) > 1:
        text += f" x{len(spans)}"
    parent = spans_by_row.get(slowest["parent"])
    gap = parent["self_time"] if parent and parent["callee"] else 0
    if gap > max(slowest["duration"] / 2, MIN_GAP_SECONDS):
        text += f", network time {format_duration(gap)}"
    if any(span["error"] for span in spans):
        text += " ERROR"
    return Line(text, (service,), (operation,))

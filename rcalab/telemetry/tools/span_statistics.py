"""Counts, errors and latency percentiles by service, edge and operation, for the `span_stats` tool."""

from typing import Any

import numpy as np
import polars as pl

from rcalab.telemetry.anomalies.scoring import AFTER
from rcalab.telemetry.anomalies.span_tree import JITTER_SECONDS, MAX_OPERATION_CHARS
from rcalab.telemetry.formatting import format_duration, sanitize_text
from rcalab.telemetry.observation import Line

MAX_ROW_COUNT = 1000
TAIL_QUANTILE = 0.9
MIN_TAIL_SPAN_COUNT = 10  # With fewer spans, the p90 is too noisy to order the rows by.
LEGEND = "Self time excludes child spans, and network time is the client span minus the server span. Both are p50."
_KEY_COLUMNS = ("caller", "service", "operation")


def list_requests_and_calls(spans: pl.DataFrame) -> pl.LazyFrame:
    """Return a row for each request to a service, with a null `caller`, and for each call between two services.

    A call is timed at its client span if it has one, and its `self_time` is the network time.
    """
    service = pl.col("service")
    callee = pl.col("callee")
    requests = spans.lazy().with_columns(self_time=_sum_self_time_by_entry(spans), caller=None).filter("is_entry")
    client_spans = (
        spans.lazy()
        .filter(callee.is_not_null())
        .with_columns(caller=service, service=callee, self_time=pl.when(~pl.col("is_leaf")).then("self_time"))
    )
    server_spans = (
        spans.lazy().filter(pl.col("caller") != service, callee.gather("parent").is_null()).with_columns(self_time=None)
    )
    table = pl.concat([requests, client_spans, server_spans], how="vertical_relaxed")
    return table.with_columns(operation=pl.lit(None, pl.String))


def list_operation_spans(spans: pl.DataFrame) -> pl.LazyFrame:
    """Return `spans` in the form of `list_requests_and_calls`. A client span belongs to the edge that it calls."""
    is_client_span = pl.col("callee").is_not_null()
    return spans.lazy().with_columns(
        caller=pl.when(is_client_span).then("service"),
        service=pl.coalesce("callee", "service"),
        self_time=pl.when(~(is_client_span & pl.col("is_leaf"))).then("self_time"),
    )


def format_span_statistics(rows: pl.LazyFrame, *, compares_periods: bool) -> list[Line]:
    """Return a line for each caller, service and operation in `rows`: failing ones first, then by slowdown.

    Unless `compares_periods` is true, all rows count as one period, and the slowest come first.
    """
    is_after = pl.col("window") == AFTER if compares_periods else pl.col("window").is_not_null()
    aggregations = []
    for period, mask in (("before", ~is_after), ("after", is_after)):
        duration = pl.col("duration").filter(mask)
        aggregations += [
            mask.sum().cast(pl.Int64).alias(f"count_{period}"),
            (mask & pl.col("error")).sum().cast(pl.Int64).alias(f"errors_{period}"),
            duration.median().alias(f"p50_{period}"),
            duration.quantile(TAIL_QUANTILE, "higher").alias(f"p90_{period}"),
            pl.col("self_time").filter(mask).median().alias(f"self_time_{period}"),
        ]
    is_failing = 2 * (pl.col("errors_after") - pl.col("errors_before")) > pl.col("count_after")
    tail_slowdown = pl.when(pl.col("count_after") >= MIN_TAIL_SPAN_COUNT).then(_compute_slowdown("p90"))
    slowdown = pl.max_horizontal(_compute_slowdown("p50"), tail_slowdown)
    table = (
        rows.group_by(_KEY_COLUMNS)
        .agg(*aggregations, first_row=pl.min("row"))
        .cast(dict.fromkeys(_KEY_COLUMNS, pl.String))
        .sort(
            is_failing, slowdown, "p90_after", "first_row", pl.col("caller").is_null(), descending=True, nulls_last=True
        )
        .collect()
    )
    periods = ("before", "after") if compares_periods else ("after",)
    lines = [_format_row(row, periods) for row in table.head(MAX_ROW_COUNT).iter_rows(named=True)]
    if omitted_count := table.height - len(lines):
        lines.append(Line(f"({omitted_count} more rows are omitted. Narrow the query.)"))
    return lines


def _compute_slowdown(column: str) -> pl.Expr:
    return (pl.col(f"{column}_after") + JITTER_SECONDS) / (pl.col(f"{column}_before") + JITTER_SECONDS)


def _sum_self_time_by_entry(spans: pl.DataFrame) -> pl.Series:
    """Return, at each entry span, the self time of the request's spans in that service, excluding client spans."""
    next_row = pl.when(~pl.col("is_entry")).then("parent").fill_null(pl.col("row"))
    entry_rows = spans.select(next_row).to_series().to_numpy()
    for _ in range(spans.height.bit_length()):  # Each round doubles the depth that is resolved.
        entry_rows, previous_rows = entry_rows[entry_rows], entry_rows
        if np.array_equal(entry_rows, previous_rows):
            break
    self_times = (spans["self_time"] * spans["callee"].is_null()).to_numpy()
    return pl.Series(np.bincount(entry_rows, self_times, spans.height).astype(float))


def _format_row(row: dict[str, Any], periods: tuple[str, ...]) -> Line:
    def get_values(column: str) -> list[Any]:
        return [row[f"{column}_{period}"] for period in periods]

    def format_durations(column: str) -> str:
        return " -> ".join("none" if value is None else format_duration(value) for value in get_values(column))

    services = tuple(name for name in (row["caller"], row["service"]) if name)
    subject = " calls ".join(services)
    operation = sanitize_text(row["operation"] or "", MAX_OPERATION_CHARS)
    parts = [
        f'{subject} "{operation}"' if operation else subject,
        f"count {' -> '.join(map(str, get_values('count')))}",
    ]
    if any(get_values("errors")):
        parts.append(f"errors {' -> '.join(map(str, get_values('errors')))}")
    parts += [f"p50 {format_durations('p50')}", f"p90 {format_durations('p90')}"]
    if any(value is not None for value in get_values("self_time")):
        parts.append(f"{'network' if row['caller'] else 'self'} time {format_durations('self_time')}")
    return Line(", ".join(parts), services, (operation,) if operation else ())

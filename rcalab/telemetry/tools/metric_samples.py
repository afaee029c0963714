"""Selection and formatting of the time series that the `metric_series` tool shows."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rcalab.telemetry.anomalies.analysis import IncidentAnalysis
from rcalab.telemetry.anomalies.metric_kinds import classify_metric
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.formatting import PADDING_PATTERN, format_number, sanitize_text
from rcalab.telemetry.tools.definition import ToolError
from rcalab.telemetry.tools.filters import TimeRange

BUCKET_COUNT = 8  # On each side of the alert.
MAX_SUGGESTION_COUNT = 40


def select_series(analysis: IncidentAnalysis, service: str | None, query: str) -> list[dict[str, Any]]:
    """Return the rows of `metric_series` that match, by descending score, with their quoted `name` and `anomaly`.

    Raises ToolError if none matches `query`.
    """
    table = analysis.metric_series.filter(service=service) if service else analysis.metric_series
    signals_by_name = dict(table.select("metric", "signal").iter_rows())
    matching_names = _match_metric_names(query, service or "", signals_by_name)
    if not matching_names:
        names = tuple(sorted({sanitize_text(_remove_labels(name)) for name in signals_by_name}))[:MAX_SUGGESTION_COUNT]
        raise ToolError(f"No such metric. Try one of {', '.join(names)}.", names)
    anomalies = {
        (anomaly.service, *anomaly.quoted[:1]): anomaly
        for anomaly in reversed(analysis.anomalies)
        if anomaly.signal.source == "metrics"
    }
    # Equal scores are ordered by level before name, because pseudonyms change names.
    level = pl.col("values").list.mean().round_sig_figs(9)
    rows = table.filter(pl.col("metric").is_in(matching_names)).sort(-level, "metric", "service").to_dicts()
    for row in rows:
        row["name"] = sanitize_text(row["metric"])
        row["anomaly"] = anomalies.get((row["service"], row["name"]))
    return sorted(rows, key=lambda row: -row["anomaly"].score if row["anomaly"] else 0)


def _remove_labels(name: str) -> str:
    return name.partition("{")[0]


def _match_metric_names(query: str, service: str, signals_by_name: Mapping[str, str]) -> list[str]:
    """Return the metric names equal to `query`, or else those that overlap it, or else those with the same signal.

    The comparison ignores case, punctuation and a `service` prefix.
    """
    query_key = _normalize_metric_name(query.removeprefix(service))
    keys = {name: _normalize_metric_name(name) for name in signals_by_name}
    if exact_matches := [
        name for name, key in keys.items() if query_key in (key, _normalize_metric_name(_remove_labels(name)))
    ]:
        return exact_matches
    if partial_matches := [name for name, key in keys.items() if query_key in key or (key and key in query_key)]:
        return partial_matches
    query_signal = classify_metric(query)
    if query_signal not in (Signal.LATENCY, Signal.ERRORS, Signal.LOAD):
        return []
    return [name for name, signal in signals_by_name.items() if signal == query_signal]


def _normalize_metric_name(name: str) -> str:
    return re.sub(rf"[^\w%]|_|{PADDING_PATTERN}", "", name.lower())


def format_samples(times: Sequence[float], values: Sequence[float], time_range: TimeRange) -> str:
    """Format the part of a series in `time_range` as `time=mean` pairs, with a bar at the alert."""
    time_array = np.array(times)
    value_array = np.array(values)
    is_in_range = (time_array >= time_range.start) & (time_array <= time_range.end)
    masks = (is_in_range & (time_array < 0), is_in_range & (time_array >= 0))
    parts = [_format_buckets(time_array[mask], value_array[mask]) for mask in masks if mask.any()]
    return " | ".join(parts) or "has no samples in the time range"


def _format_buckets(times: NDArray[np.float64], values: NDArray[np.float64]) -> str:
    bucket_count = BUCKET_COUNT if times.size > 2 * BUCKET_COUNT else times.size
    buckets = np.array_split(np.arange(times.size), bucket_count)
    return " ".join(f"{times[indices[0]]:+.0f}={format_number(values[indices].mean())}" for indices in buckets)

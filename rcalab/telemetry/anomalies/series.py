"""Splitting of the metrics table into time series, with counters converted to rates and placeholder zeros removed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from rcalab.telemetry.anomalies.grouping import FloatArray
from rcalab.telemetry.anomalies.metric_kinds import MetricKind, infer_metric_kind
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.formatting import redact_timestamps
from rcalab.telemetry.schema import SERIES_COLUMNS

REPLICA_LABEL_PATTERN = re.compile(r"[^=]*(pod|instance|replica|host|node|version|revision|image|id)(.?name)?=", re.I)
MIN_UNNAMED_COUNTER_SAMPLES = 8
MIN_UNNAMED_COUNTER_INCREASES = 0.9  # As a fraction of the samples. A gauge rarely rises this consistently.
SERIES_SCHEMA = pl.Schema(
    [
        *((name, pl.String()) for name in ("service", "metric", "signal")),
        *((name, pl.List(pl.Float64)) for name in ("times", "values")),
    ]
)


@dataclass(kw_only=True, slots=True, eq=False)
class Series:
    """The samples of one service, metric and set of labels, sorted by time."""

    service: str
    metric: str  # Ends in "/s" if it was converted from a counter.
    labels: str  # Only those that distinguish it from the service's other series of this metric.
    dimensions: str  # The labels that do not identify a replica. Replicas with equal dimensions are comparable.
    kind: MetricKind
    times: FloatArray
    values: FloatArray

    @property
    def name(self) -> str:
        return f"{self.metric}{{{self.labels}}}" if self.labels else self.metric


def split_series(metrics: pl.DataFrame) -> list[Series]:
    """Return the series of `metrics` that have finite samples, in order of first occurrence."""
    if metrics.is_empty():
        return []
    groups = (
        metrics.lazy()
        .filter(pl.col("value").is_finite(), pl.col("metric").is_not_null())
        .group_by(SERIES_COLUMNS, maintain_order=True)
        .agg("time", "value", sample_count=pl.len())
        .collect(engine="in-memory")
    )
    all_times = groups["time"].explode().to_numpy()
    all_values = groups["value"].explode().to_numpy()
    keys = groups.select(
        "service",
        redact_timestamps(pl.col("metric")),
        pl.col("labels").fill_null(""),
        end=pl.col("sample_count").cum_sum(),
    )
    samples_by_metric: dict[tuple[str, str], list[tuple[str, FloatArray, FloatArray]]] = defaultdict(list)
    start = 0
    for service, metric, labels, end in keys.iter_rows():
        times = all_times[start:end]
        values = all_values[start:end]
        if not (times[1:] > times[:-1]).all():
            order = np.lexsort((values, times))
            times, values = times[order], values[order]
        samples_by_metric[service, metric].append((labels, times, values))
        start = end
    all_series = [series for key, samples in samples_by_metric.items() for series in _build_series(*key, samples)]
    return [series for series in all_series if series.times.size]


def _build_series(service: str, metric: str, samples: Sequence[tuple[str, FloatArray, FloatArray]]) -> Iterator[Series]:
    """Yield a series for each (labels, times, values) in `samples`. They are all counters or all gauges."""
    label_lists = [labels.split(",") for labels, _, _ in samples]
    common_labels = set(label_lists[0]).intersection(*label_lists[1:])
    metric_kind = infer_metric_kind(metric)
    is_counter = any(_is_counter(metric_kind, values) for _, _, values in samples)
    if is_counter and not metric_kind.has_counter_suffix:
        is_counter = all(_is_monotonic(values) for _, _, values in samples)
    for label_list, (_, times, values) in zip(label_lists, samples, strict=True):
        dimensions = ",".join(label for label in label_list if not REPLICA_LABEL_PATTERN.match(label))
        if is_counter:
            times, values = _compute_rates(times, values)
        yield Series(
            service=service,
            metric=f"{metric}/s" if is_counter else metric,
            labels=",".join(label for label in label_list if label not in common_labels),
            dimensions=dimensions,
            kind=infer_metric_kind(metric, dimensions),
            times=times,
            values=values,
        )


def _is_counter(kind: MetricKind, values: FloatArray) -> bool:
    """Return whether `values` are cumulative. A counter that rarely increases, such as restarts, is kept as a level."""
    if kind.has_counter_suffix:
        min_increases = 0.5
    elif kind.is_occupancy or kind.is_ratio or values.size < MIN_UNNAMED_COUNTER_SAMPLES:
        return False
    else:
        min_increases = MIN_UNNAMED_COUNTER_INCREASES
    increase_count = int(np.count_nonzero(values[1:] > values[:-1]))
    return increase_count > min_increases * (values.size - 1) and _is_monotonic(values)


def _is_monotonic(values: FloatArray) -> bool:
    """Return whether `values` decrease only by resetting, as a counter does when its process restarts."""
    is_decrease = values[1:] < values[:-1]
    is_reset = values[1:] < values[:-1] / 2
    return int((is_decrease & ~is_reset).sum()) <= 1 and int(is_decrease.sum()) <= 1 + values.size / 10


def _compute_rates(times: FloatArray, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the increase per second in each interval. An interval with a reset has no known rate, and is omitted."""
    increments = np.diff(values)
    intervals = np.diff(times)
    is_valid = (increments >= 0) & (intervals > 0)
    return times[1:][is_valid], increments[is_valid] / intervals[is_valid]


def select_measured_samples(series: Series, request_rate: Series | None) -> tuple[FloatArray, FloatArray]:
    """Return the times and values of `series`, without the zeros that exporters write if there is nothing to measure.

    Those are a latency of zero, a success rate of zero without requests, and zero memory in the baseline.
    """
    kind = series.kind
    if series.values.all():
        return series.times, series.values
    is_placeholder = series.values == 0
    if kind.signal is Signal.ERRORS and kind.is_higher_better and request_rate:
        is_placeholder &= np.interp(series.times, request_rate.times, request_rate.values) == 0
    elif kind.resource == "mem":
        is_placeholder &= series.times < 0
    elif kind.signal not in (Signal.LATENCY, Signal.OUTBOUND):
        return series.times, series.values
    return series.times[~is_placeholder], series.values[~is_placeholder]


def sum_request_rates(all_series: Sequence[Series]) -> dict[str, Series]:
    """Return the request rate of each service that reports one, summed over the series of its first such metric."""
    parts_by_service: dict[str, list[Series]] = defaultdict(list)
    for series in all_series:
        if series.kind.is_request_rate:
            parts = parts_by_service[series.service]
            if not parts or parts[0].metric == series.metric:
                parts.append(series)
    return {service: _sum_series(parts) for service, parts in parts_by_service.items()}


def _sum_series(parts: Sequence[Series]) -> Series:
    first = parts[0]
    if len(parts) == 1:
        return first
    times = max((part.times for part in parts), key=len)
    interval = (times[-1] - times[0]) / max(times.size - 1, 1)
    total = np.zeros_like(times)
    for part in parts:
        is_running = (times >= part.times[0] - interval) & (times <= part.times[-1] + interval)
        total += np.interp(times, part.times, part.values) * is_running
    return Series(
        service=first.service, metric=first.metric, labels="", dimensions="", kind=first.kind, times=times, values=total
    )


def tabulate_series(all_series: Sequence[Series]) -> pl.DataFrame:
    """Return one row of SERIES_SCHEMA for each series. `metric` includes the distinguishing labels."""
    rows = [
        (series.service, series.name, str(series.kind.signal), series.times.tolist(), series.values.tolist())
        for series in all_series
    ]
    return pl.DataFrame(rows, SERIES_SCHEMA, orient="row")

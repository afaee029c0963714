"""Derivation of quantile series from histogram buckets."""

from collections.abc import Sequence

import polars as pl

from rcalab.telemetry.ingest.labels import format_labels, parse_labels
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.schema import SERIES_COLUMNS

QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
_BUCKET_LABEL_PATTERN = r"(?i)(^|,)le=([-+]?inf|[-+.\de]+)(,|$)"
_MIN_INCREASES_PER_RESET = 4


def convert_bucket_series(metrics: pl.DataFrame, report: IngestReport) -> pl.DataFrame:
    """Replace the series of Prometheus's classic histograms, which have the label `le`, with quantile series."""
    bound = pl.col("labels").str.extract(_BUCKET_LABEL_PATTERN, 2).cast(pl.Float64, strict=False)
    buckets = metrics.with_columns(upper=bound).drop_nulls("upper")
    if buckets.is_empty():
        return metrics
    other_labels = {text: format_labels(parse_labels(text) | {"le": ""}) for text in buckets["labels"].unique()}
    buckets = buckets.with_columns(series_labels=pl.col("labels").replace_strict(other_labels, return_dtype=pl.String))
    series = ("service", "metric", "series_labels")
    # Without the bucket of all observations, the rank of a quantile is unknown.
    buckets = buckets.filter((pl.col("upper").is_infinite().any() & (pl.col("upper").n_unique() > 1)).over(series))
    other_metrics = metrics.join(buckets, on=SERIES_COLUMNS, how="anti", nulls_equal=True, maintain_order="left")
    is_complete = pl.len().over(*series, "time") == pl.col("upper").n_unique().over(series)
    complete = buckets.filter(is_complete).sort("upper")
    report.dropped["metrics: incomplete histogram"] += buckets.height - complete.height
    own_counts = complete.select(
        "service",
        "time",
        "upper",
        metric=pl.col("metric").str.strip_suffix("_bucket"),
        labels="series_labels",
        lower=pl.col("upper").shift().over(*series, "time"),
        count=(pl.col("value") - pl.col("value").shift(fill_value=0).over(*series, "time")).clip(0),
        is_cumulative=pl.lit(None, pl.Boolean),
    )
    if buckets.height:
        report.notes.append(f"Histogram buckets were converted to the quantiles {', '.join(QUANTILES)}.")
    return pl.concat([other_metrics, compute_quantiles(own_counts, SERIES_COLUMNS).select(metrics.columns)])


def compute_quantiles(buckets: pl.DataFrame, series_columns: Sequence[str]) -> pl.DataFrame:
    """Return `series_columns`, `time` and `value` for the QUANTILES of each interval that has observations.

    A row of `buckets` has the `count` of values between `lower` and `upper`; `lower` is null for the first bucket.
    `is_cumulative` says whether counts accumulate over time. If it is null, that is inferred from the totals.
    """
    point = (*series_columns, "time")
    count, lower, upper = map(pl.col, ("count", "lower", "upper"))
    increases = _compute_increases(buckets, series_columns).filter(count > 0).sort("upper")
    increases = increases.with_columns(rank=count.cum_sum().over(point), total=count.sum().over(point))
    tables = []
    for name, quantile in QUANTILES.items():
        target = quantile * pl.col("total")
        start = lower.fill_null(upper.clip(upper_bound=0))
        interpolated = upper - (upper - start) * (pl.col("rank") - target) / count
        table = increases.filter(pl.col("rank") >= target).unique(point, keep="first", maintain_order=True)
        table = table.select(*point, value=pl.when(upper.is_finite()).then(interpolated).otherwise(lower))
        tables.append(table.with_columns(metric=pl.col("metric") + f"_{name}"))
    return pl.concat(tables).drop_nulls("value")


def _compute_increases(buckets: pl.DataFrame, series_columns: Sequence[str]) -> pl.DataFrame:
    """Return `buckets` with the count of each interval. The first point of a cumulative series has none."""
    point = (*series_columns, "time")
    count, total, growth = map(pl.col, ("count", "total", "growth"))
    reset_count = (growth < 0).sum()
    # The result of rate() fluctuates, or is a constant fraction.
    is_counter = ((reset_count <= 1) | ((growth > 0).sum() >= _MIN_INCREASES_PER_RESET * reset_count)) & (
        (total == total.round()).all() | ((growth > 0).mean() > 0.8)
    )
    points = (
        buckets.group_by(point)
        .agg(pl.col("is_cumulative").first(), total=count.sum())
        .sort("time")
        .with_columns(growth=total.diff().over(series_columns), previous=pl.col("time").shift().over(series_columns))
        .with_columns(pl.col("is_cumulative").fill_null(is_counter.over(series_columns)))
    )
    previous_counts = buckets.select(*series_columns, "lower", "upper", previous="time", previous_count="count")
    difference = count - pl.col("previous_count").fill_null(0)
    # The sum differs from the growth if an exponential histogram changed its bucket bounds.
    is_consistent = difference.sum().over(point).is_close(growth, rel_tol=1e-6, abs_tol=1e-6)
    is_reset = (growth < 0) | ((difference < -1e-6).any().over(point) & is_consistent)
    return (
        buckets.drop("is_cumulative")
        .join(points, on=point, nulls_equal=True)
        .join(previous_counts, on=(*series_columns, "lower", "upper", "previous"), how="left", nulls_equal=True)
        .with_columns(
            count=pl.when(~pl.col("is_cumulative") | is_reset).then(count).when(is_consistent).then(difference)
        )
    )

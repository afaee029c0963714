"""Removal of repeated rows, as in overlapping exports."""

from collections.abc import Sequence

import polars as pl

from rcalab.errors import InputError
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.schema import SERIES_COLUMNS

_SAMPLE_KEY = (*SERIES_COLUMNS, "time")
# Above this fraction of conflicting samples, a series is really several series that lack a label.
_MAX_CONFLICT_FRACTION = 0.1


def merge_tables(tables: Sequence[pl.DataFrame], table_name: str, report: IngestReport) -> pl.DataFrame:
    """Concatenate `tables` without the rows that an earlier table has. Rows that repeat within a table are kept."""
    if len(tables) == 1:
        return tables[0]
    occurrence = pl.int_range(pl.len()).over(tables[0].columns)
    rows = pl.concat([table.with_columns(occurrence=occurrence) for table in tables])
    distinct_rows = rows.unique(keep="first", maintain_order=True)
    report.dropped[f"{table_name}: also in another file"] += rows.height - distinct_rows.height
    return distinct_rows.drop("occurrence")


def drop_repeated_rows(table: pl.DataFrame, table_name: str, report: IngestReport) -> pl.DataFrame:
    if not table.hash_rows().is_duplicated().any():  # Much faster than comparing strings.
        return table
    distinct_rows = table.unique(keep="first", maintain_order=True)
    report.dropped[f"{table_name}: repeated row"] += table.height - distinct_rows.height
    return distinct_rows


def drop_conflicting_samples(metrics: pl.DataFrame, report: IngestReport, *, can_raise: bool) -> pl.DataFrame:
    """Keep the first value of each series and time. With `can_raise`, frequent conflicts raise InputError."""
    metrics = drop_repeated_rows(metrics, "metrics", report)
    is_conflict = ~pl.struct(_SAMPLE_KEY).is_first_distinct()
    metrics = metrics.with_columns(is_conflict=is_conflict)
    conflict_count = pl.col("is_conflict").sum().over(SERIES_COLUMNS)
    is_frequent = (conflict_count > 1) & (conflict_count > _MAX_CONFLICT_FRACTION * pl.len().over(SERIES_COLUMNS))
    if can_raise and (conflicts := metrics.filter("is_conflict", is_frequent)).height:
        service, metric, time = conflicts.select("service", "metric", "time").row(0)
        raise InputError(
            f"the metric {metric!r} of {service!r} has several values for one time, such as {time:+g} s from the "
            "alert. Add a column that tells the series apart, such as `pod`, give each metric its own name, or "
            "write the times with their seconds."
        )
    report.dropped["metrics: second value for one series and time"] += int(metrics["is_conflict"].sum())
    return metrics.remove("is_conflict").drop("is_conflict")

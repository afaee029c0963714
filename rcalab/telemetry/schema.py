"""The schemas of an incident's four tables. `time` is in seconds from the alert, and `duration` is in seconds."""

from dataclasses import dataclass

import polars as pl

METRICS_SCHEMA = pl.Schema({"time": pl.Float64, "service": pl.String, "metric": pl.String, "value": pl.Float64})

# `Incident.metrics` has this schema, and adds `labels` to a table of METRICS_SCHEMA. The labels are `key=value` pairs,
# sorted by key and joined by commas, or null if there are none. A series is one combination of SERIES_COLUMNS.
LABELED_METRICS_SCHEMA = pl.Schema([*METRICS_SCHEMA.items(), ("labels", pl.String())])
SERIES_COLUMNS = ("service", "metric", "labels")

LOGS_SCHEMA = pl.Schema(
    {"time": pl.Float64, "service": pl.String, "level": pl.String, "message": pl.String, "trace_id": pl.String}
)

SPANS_SCHEMA = pl.Schema(
    {
        "time": pl.Float64,
        "service": pl.String,
        "operation": pl.String,
        "duration": pl.Float64,
        "error": pl.Boolean,
        "trace_id": pl.String,
        "span_id": pl.String,
        "parent_id": pl.String,
    }
)

CHANGES_SCHEMA = pl.Schema({"time": pl.Float64, "service": pl.String, "kind": pl.String, "description": pl.String})


@dataclass(frozen=True)
class Alert:
    """What triggered the alert: a symptom, which need not be in the root cause."""

    service: str
    metric: str | None = None

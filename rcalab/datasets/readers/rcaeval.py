"""Reads the files of one RCAEval case into an incident, without using the directory name or any answer file."""

import csv
import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from rcalab.datasets.readers.rcaeval_columns import read_columns
from rcalab.datasets.readers.service_aliases import get_application_names, get_service_aliases
from rcalab.errors import InputError
from rcalab.files import read_versioned_json
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.ingest.values import TimestampParser
from rcalab.telemetry.schema import LOGS_SCHEMA, METRICS_SCHEMA, SPANS_SCHEMA

ALERT_FILE_NAME = "inject_time.txt"
MARKER_FILE_NAME = "simulated.json"  # The simulator adds it to the cases that it writes.
MARKER_FORMAT_VERSION = 1
# In order of preference: if a `simple_` file exists, data.csv and metrics.csv are raw exports.
FILE_NAMES_BY_KIND = {
    "alert": [ALERT_FILE_NAME],
    "metrics": ["metrics.parquet", "simple_metrics.csv", "simple_data.csv", "metrics.json", "data.csv", "metrics.csv"],
    "logs": ["logs.parquet", "logs.csv"],
    "spans": ["traces.parquet", "traces.csv"],
    "marker": [MARKER_FILE_NAME],
}
CASE_FILE_NAMES = {name for names in FILE_NAMES_BY_KIND.values() for name in names}
METRIC_KINDS = {"cpu", "mem", "diskio", "socket", "workload", "load", "error", "latency", "latency-50", "latency-90"}
NOT_SERVICES = frozenset(
    {"frontend-external", "PassthroughCluster", "main", "istio-init", "loadgenerator", "traceservice", "health"}
)
# If the start of a row is lost, the rest of its timestamp can still parse as a number.
MAX_SECONDS_FROM_ALERT = 7 * 86_400
MIN_NANOSECOND_TIMESTAMP = 1e17  # Zenodo's logs count nanoseconds, and those of the other sources count seconds.
MAX_GRPC_STATUS_CODE = 16
MIN_HTTP_SERVER_ERROR = 500


def find_case_files(directory: Path) -> dict[str, Path]:
    """Return the preferred file of each kind in FILE_NAMES_BY_KIND that `directory` contains."""
    paths = {}
    for kind, names in FILE_NAMES_BY_KIND.items():
        if existing_names := [name for name in names if (directory / name).is_file()]:
            paths[kind] = directory / existing_names[0]
    return paths


def read_incident(directory: Path, at: str | None = None) -> Incident:
    """Read the case in `directory`. `at` overrides the alert time in inject_time.txt."""
    paths = find_case_files(directory)
    alert_source = directory / ALERT_FILE_NAME if at is None else directory
    alert_time = _read_alert_time(alert_source) if at is None else _parse_alert_time(at)
    dropped: Counter[str] = Counter()
    tables = {}
    for name, read_file, schema in (
        ("metrics", _read_metrics, METRICS_SCHEMA),
        ("logs", _read_logs, LOGS_SCHEMA),
        ("spans", _read_spans, SPANS_SCHEMA),
    ):
        if name in paths and paths[name].stat().st_size:
            with _translate_read_errors(paths[name]):
                tables[name] = read_file(paths[name], alert_time, dropped).select(schema.names()).cast(schema)
    _check_alert_time(tables, alert_time, alert_source)
    tables = {name: _drop_unusable_rows(table, name, paths[name], dropped) for name, table in tables.items()}
    services = {service for table in tables.values() for service in table["service"].unique()}
    if "marker" in paths:
        marker = read_versioned_json(paths["marker"], MARKER_FORMAT_VERSION)
        aliases = {service: tuple(names) for service, names in marker.get("aliases", {}).items() if service in services}
        application = tuple(marker.get("application", ()))
    else:
        aliases = get_service_aliases(services)
        application = get_application_names(services)
    return Incident(
        metrics=tables.get("metrics", METRICS_SCHEMA.to_frame()),
        logs=tables.get("logs", LOGS_SCHEMA.to_frame()),
        spans=tables.get("spans", SPANS_SCHEMA.to_frame()),
        aliases=aliases,
        application=application,
        not_services=NOT_SERVICES,
        dropped={reason: count for reason, count in dropped.items() if count},
        simulated="marker" in paths,
    )


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Convert an I/O or parsing error in the block to an InputError that names `path`."""
    try:
        yield
    except (OSError, ValueError, TypeError, csv.Error, pl.exceptions.PolarsError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition("\n")[0].rstrip(".")
        raise InputError(f"{path}: cannot be read: {cause}. Repair it, or remove the case directory.") from None


def _read_alert_time(path: Path) -> float:
    with _translate_read_errors(path):
        alert_time = float(path.read_text(encoding="utf-8-sig"))
        if not math.isfinite(alert_time):
            raise ValueError(f"{alert_time} is not a time in Unix seconds")
    return alert_time


def _parse_alert_time(at: str) -> float:
    """Return the date and time `at` in Unix seconds."""
    microseconds: int | None = TimestampParser().read(pl.Series("at", [str(at).strip()]), ".").microseconds[0]
    if microseconds is None:
        raise InputError(f"at={at!r} is not a time. Use Unix seconds, or a time such as 2024-03-01T14:05:00Z.")
    return microseconds / 1e6


def _check_alert_time(tables: dict[str, pl.DataFrame], alert_time: float, alert_source: Path) -> None:
    """Raise InputError unless the first non-empty table has rows both before and after the alert."""
    time_columns = (table["time"].drop_nulls().to_numpy() for table in tables.values())
    times = next((column for column in time_columns if len(column)), None)
    if times is None:
        raise InputError(f"{alert_source}: the case has no metrics, logs or traces. Add them, or remove its directory.")
    if not times.min() < 0 <= times.max():
        empty_side = "after" if times.max() < 0 else "before"
        raise InputError(
            f"{alert_source}: the alert is at {alert_time:.0f}, but the telemetry runs from "
            f"{alert_time + times.min():.0f} to {alert_time + times.max():.0f}, so there is nothing {empty_side} it. "
            "Correct the time, or remove the case directory."
        )


def _drop_unusable_rows(table: pl.DataFrame, table_name: str, path: Path, dropped: Counter[str]) -> pl.DataFrame:
    has_usable_time = (pl.col("time").abs() <= MAX_SECONDS_FROM_ALERT).fill_null(False)
    if len(table) and not table.select(has_usable_time.any()).item():
        raise InputError(f"{path}: none of its rows has a time near the alert. Repair it, or remove it.")
    table = _filter_rows(table, has_usable_time, f"{table_name}: no usable time", dropped)
    if table_name == "metrics":  # The BARO baseline also ranks the metrics of NOT_SERVICES.
        return table
    table = _filter_rows(table, pl.col("service").is_not_null(), f"{table_name}: no service", dropped)
    return _filter_rows(table, ~pl.col("service").is_in(NOT_SERVICES), f"{table_name}: not a service", dropped)


def _filter_rows(table: pl.DataFrame, predicate: pl.Expr, reason: str, dropped: Counter[str]) -> pl.DataFrame:
    """Return the rows that satisfy `predicate`, and count the others in `dropped[reason]`."""
    filtered = table.filter(predicate)
    dropped[reason] += len(table) - len(filtered)
    return filtered


def _cast_to_number(column: str) -> pl.Expr:
    """Cast `column` to floats, with null for any value that is not a finite number."""
    number = pl.col(column).cast(pl.Float64, strict=False)
    return pl.when(number.is_finite()).then(number).alias(column)


def _cast_to_text(column: str) -> pl.Expr:
    """Cast `column` to strings, with null for an empty string."""
    text = pl.col(column).cast(pl.String)
    return pl.when(text != "").then(text)


def _read_metric_series(path: Path, dropped: Counter[str]) -> dict[str, pl.DataFrame]:
    """Return a frame with the columns `time` and `value` for each series in the file, by name."""
    if path.suffix == ".json":
        pairs_by_name = dict(json.loads(path.read_bytes()))  # Unlike orjson, json accepts NaN and Infinity.
        schema = {"time": pl.Float64, "value": pl.Float64}
        return {
            name: pl.DataFrame(list(zip(*pairs, strict=True)) or None, schema, orient="col", strict=False)
            for name, pairs in pairs_by_name.items()
        }
    table, dropped["metrics: torn row"] = read_columns(path, required=["time"], optional=None)
    table = table.select(map(_cast_to_number, table.columns))
    return {name: pl.DataFrame({"time": table["time"], "value": table[name]}) for name in table.columns}


def _read_metrics(path: Path, alert_time: float, dropped: Counter[str]) -> pl.DataFrame:
    series = {}
    for name, frame in _read_metric_series(path, dropped).items():
        service, _, metric = name.partition("_")
        if service and metric:
            series[service, metric] = frame
    if not any(metric in METRIC_KINDS for _, metric in series):
        raise ValueError("it has no column such as <service>_cpu, so it is a raw export and not the table of metrics")
    labels = pl.DataFrame(list(series), ["service", "metric"], orient="row")
    labels = labels.gather(np.arange(len(labels)).repeat([len(frame) for frame in series.values()]))
    table = pl.concat(series.values()).with_columns(_cast_to_number("time") - alert_time, _cast_to_number("value"))
    table = table.hstack(labels)
    # A row of the file has a cell in every series, so the maximum over the series is the number of rows.
    null_time_counts = table.filter(pl.col("time").is_null()).group_by("service", "metric").len()["len"]
    dropped["metrics: no usable time"] += max(null_time_counts, default=0)
    return table.drop_nulls("time")


def _read_logs(path: Path, alert_time: float, dropped: Counter[str]) -> pl.DataFrame:
    required = ["timestamp", "container_name", "message"]
    table, dropped["logs: torn row"] = read_columns(path, required, optional=["level"])
    timestamp = pl.col("timestamp")
    return table.with_columns(_cast_to_number("timestamp")).select(
        time=pl.when(timestamp > MIN_NANOSECOND_TIMESTAMP).then(timestamp / 1e9).otherwise(timestamp) - alert_time,
        service=_cast_to_text("container_name"),
        level=_cast_to_text("level").str.to_lowercase(),
        message=pl.col("message").cast(pl.String).fill_null(""),
        trace_id=None,
    )


def _read_spans(path: Path, alert_time: float, dropped: Counter[str]) -> pl.DataFrame:
    required = ["traceID", "spanID", "serviceName", "operationName", "startTime", "duration", "parentSpanID"]
    table, dropped["spans: torn row"] = read_columns(path, required, optional=["methodName", "statusCode"])
    status = pl.col("statusCode")
    service = _cast_to_text("serviceName")
    spans = table.with_columns(map(_cast_to_number, ["startTime", "duration", "statusCode"])).select(
        time=(pl.col("startTime") - alert_time * 1e6) / 1e6,
        service=pl.when(service == "frontendservice").then(pl.lit("frontend")).otherwise(service),
        operation=pl.coalesce(_cast_to_text("operationName"), _cast_to_text("methodName"), pl.lit("")),
        duration=pl.col("duration") / 1e6,
        error=(status.is_between(1, MAX_GRPC_STATUS_CODE) | (status >= MIN_HTTP_SERVER_ERROR)).fill_null(False),
        trace_id=_cast_to_text("traceID"),
        span_id=_cast_to_text("spanID"),
        parent_id=_cast_to_text("parentSpanID"),
    )
    is_complete = pl.all_horizontal(pl.col("duration", "trace_id", "span_id").is_not_null())
    return _filter_rows(spans, is_complete, "spans: no id or duration", dropped)

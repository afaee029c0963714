"""The parsers for the columns of spans, and the separation of spans that share an id."""

import re

import polars as pl

from rcalab.errors import InputError
from rcalab.telemetry.ingest import values
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.ingest.source import SourceTable, normalize_header

_NANOSECONDS_PER_UNIT = {"duration_s": 1e9, "duration_ms": 1e6, "duration_us": 1e3, "duration_ns": 1}
_DURATION_COLUMNS = (*_NANOSECONDS_PER_UNIT, "duration")
_FAILURE_PATTERN = r"^(true|yes|failed|failure|(status_code_)?error|5\d\d)$"
_SUCCESS_PATTERN = r"^(false|no|0|success|(status_code_)?(ok|unset)|[1-4]\d\d)$"
# Status 1 is ambiguous: OK in OpenTelemetry and CANCELLED in gRPC. Statuses 2 to 16 are failures in both.
_FAILURE_STATUS_PATTERN = r"^([2-9]|1[0-6])$"
_STATUS_HEADER_PATTERN = r"(status|statuscode|responsecode|resultcode|error|outcome|result)$"
_NO_PARENT_PATTERN = r"(?i)^(0+|-1|root)$"
_SPAN_KEY = ("trace_id", "span_id")


def parse_span_columns(source: SourceTable, times: pl.Series, end_times: pl.Series | None) -> dict[str, pl.Series]:
    """Parse the span columns of `source`. `times` and `end_times` are in seconds from the alert."""
    trace_ids = values.parse_ids(source.require_column("trace_id"))
    span_ids = values.parse_ids(source.require_column("span_id"))
    parent_ids = values.parse_ids(source.require_column("parent_id"))
    is_root = parent_ids.str.contains(_NO_PARENT_PATTERN).fill_null(False)
    if is_root.any():
        parent_ids = parent_ids.set(is_root & ~parent_ids.is_in(span_ids.implode()).fill_null(False), None)
    if end_times is None:
        durations = _parse_durations(source, times)
    else:
        durations = (end_times - times).round(6)
        values.reject_cells(source.require_column("end_time"), durations < 0, "is before the start. Correct the row.")
    return {
        "trace_id": trace_ids,
        "span_id": span_ids,
        "parent_id": parent_ids,
        "operation": source.read_optional_text("operation").fill_null(""),
        "duration": durations,
        "error": _parse_error_columns(source),
        "is_server": source.read_optional_text("span_kind").str.contains("(?i)server|consumer").fill_null(False),
    }


def find_duration_column(source: SourceTable) -> str | None:
    """Return the key of HEADER_SYNONYMS under which `source` has durations."""
    explicit_names = [name for name in _DURATION_COLUMNS if source.find_explicit_header(name)]
    return next(filter(source.has_column, explicit_names or _DURATION_COLUMNS), None)


def _parse_durations(source: SourceTable, times: pl.Series) -> pl.Series:
    """Return durations in seconds, converted from the unit of the column's type, cells or header."""
    name = find_duration_column(source) or "duration_ms"
    column = source.require_column(name)
    if column.dtype == pl.Duration:
        durations = column.dt.total_nanoseconds().cast(pl.Float64)
        name = "duration_ns"
    else:
        durations = values.parse_numbers(column, source.get_decimal_mark(column))
        if column.dtype == pl.String and column.str.contains(r"\d ?(\pL?s|sec|min)$").any():
            name = "duration_s"
    values.reject_cells(column, durations < 0, "is a negative duration. Correct it or remove the row.")
    if name == "duration":
        # Tracers also write milliseconds or microseconds under this header, and few healthy spans last a second.
        baseline = durations.filter(times < 0)
        p90_duration = (baseline if baseline.count() else durations).quantile(0.9) or 0
        if p90_duration >= 1:
            raise InputError(
                f"column {column.name!r}: values such as {p90_duration:g} may not be seconds. State the unit in the "
                "header (duration_s, duration_ms, duration_us or duration_ns), or in incident.yaml: "
                f'`columns: {{duration_ms: "{column.name}"}}`.'
            )
    nanoseconds = (durations * _NANOSECONDS_PER_UNIT.get(name, 1e9)).round()
    return values.divide_exactly(nanoseconds, 1e9)


def _parse_error_columns(source: SourceTable) -> pl.Series:
    """Return whether each span failed, according to its error flag, or else to any column of statuses."""
    column = source.read_optional_text("error")
    failed = _parse_error_flags(column)
    message = "does not indicate whether the span failed. Use true and false in a column named `error`."
    values.reject_cells(column, failed.is_null(), message)
    if source.find_explicit_header("error") or (source.has_column("error") and "error" in column.name):
        return failed
    for header in source.list_unused_headers():
        if re.search(_STATUS_HEADER_PATTERN, normalize_header(header)):
            flags = _parse_error_flags(values.parse_text(source.table[header]))
            if not flags.has_nulls():
                source.use_column(header)
                failed |= flags
    return failed


def _parse_error_flags(column: pl.Series) -> pl.Series:
    """Return whether each boolean or HTTP, gRPC or OpenTelemetry status is a failure, or null if it is neither."""
    cells = column.unique()
    status = pl.lit(values.parse_ids(cells).str.to_lowercase().fill_null("0"))
    failed = status.str.contains(_FAILURE_PATTERN)
    succeeded = status.str.contains(_SUCCESS_PATTERN)
    if re.search("error|fail|grpc", column.name):
        failed |= status == "1"
    elif "otel" in column.name:
        succeeded |= status == "1"
    if "status" in column.name:
        failed |= status.str.contains(_FAILURE_STATUS_PATTERN)
    flags = pl.select(pl.when(failed).then(True).when(succeeded).then(False)).to_series()
    return column.replace_strict(cells, flags, return_dtype=pl.Boolean)


def split_shared_spans(spans: pl.DataFrame, report: IngestReport) -> pl.DataFrame:
    """Give each span its own id. In Zipkin's convention, a server span has the id of its client span.

    Such a server span becomes the child of the client span, and the parent of the spans of its own service.
    """
    is_repeated = spans.select(pl.struct(_SPAN_KEY).hash().is_duplicated()).to_series()
    if not is_repeated.any():
        return spans
    spans = spans.with_row_index()
    parents = spans.select("trace_id", "service", parent_id="span_id", is_local_child=True).unique()
    rank = pl.int_range(pl.len()).over(_SPAN_KEY)
    is_callee = pl.col("is_server") | (pl.col("service") != pl.col("service").first().over(_SPAN_KEY))
    renamed = (
        spans.filter(is_repeated)
        .join(parents, on=("trace_id", "service", "parent_id"), how="left")
        # The client span sorts first: it is in its parent's service, and it starts earlier.
        .sort("is_server", pl.col("is_local_child").is_null(), "time", -pl.col("duration"), "index")
        .with_columns(new_id=pl.format("{}-{}", "span_id", rank), is_callee=is_callee)
        .filter(rank > 0)
    )
    report.notes.append(f"{renamed.height:,} spans had the id of another span, and were given their own.")
    new_parents = renamed.filter("is_callee").select("trace_id", "service", parent_id="span_id", new_parent_id="new_id")
    parent_key = ("trace_id", "service", "parent_id")
    return (
        spans.join(renamed.select("index", "new_id", "is_callee"), on="index", how="left", maintain_order="left")
        .join(new_parents.unique(parent_key, keep="first"), on=parent_key, how="left", maintain_order="left")
        .with_columns(
            span_id=pl.coalesce("new_id", "span_id"),
            parent_id=pl.when("is_callee").then("span_id").otherwise(pl.coalesce("new_parent_id", "parent_id")),
        )
    )

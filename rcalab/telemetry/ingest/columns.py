"""The parsers for the columns of logs and changes."""

import polars as pl

from rcalab.telemetry.ingest import values
from rcalab.telemetry.ingest.levels import parse_levels
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.ingest.source import SourceTable

_LEVEL_WORD_PATTERN = "(?i)^(trace|debug|info|notice|warn|err|crit|fatal|alert|emerg)"


def parse_log_columns(source: SourceTable, report: IngestReport) -> dict[str, pl.Series]:
    return {
        "message": values.parse_text(source.require_column("message")).fill_null(""),
        "level": _parse_level_column(source, report),
        "trace_id": values.parse_ids(source.read_optional_text("trace_id")),
    }


def parse_change_columns(source: SourceTable) -> dict[str, pl.Series]:
    return {
        "kind": values.parse_names(source.read_optional_text("kind")).str.to_lowercase().fill_null("change"),
        "description": values.parse_text(source.require_column("description")).fill_null(""),
    }


def _parse_level_column(source: SourceTable, report: IngestReport) -> pl.Series:
    column = source.read_optional_text("level")
    # `status` is the level in Datadog's exports, and an HTTP status in access logs.
    if column.name == "status" and not column.str.contains(_LEVEL_WORD_PATTERN).any():
        source.used_headers.discard(column.name)
        return column.clear(len(column))
    levels, scale = parse_levels(column)
    if scale:
        report.notes.append(f"The numbers in the column {column.name!r} were read as the log levels of {scale}.")
    return levels

"""Selection of log lines, and their summary by pattern, for the `search_logs` and `log_patterns` tools."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from rcalab.telemetry.anomalies.analysis import IncidentAnalysis
from rcalab.telemetry.anomalies.log_patterns import summarize_stack_trace
from rcalab.telemetry.anomalies.logs import MAX_ERROR_CHARS, format_time_range
from rcalab.telemetry.formatting import sanitize_text
from rcalab.telemetry.observation import Line
from rcalab.telemetry.tools.filters import TimeRange, build_search_regex
from rcalab.telemetry.tools.log_values import MAX_CANDIDATE_COUNT, PatternValue, count_pattern_values

MAX_PATTERN_COUNT = 500  # About 50 pages of the default size.
MAX_LEVEL_CHARS = 12
MAX_MESSAGE_CHARS = 160
MAX_ERROR_VALUE_COUNT = 6
MAX_VALUE_COUNT = 3
VISIBLE_MATCH_CHARS = 140  # A match within this prefix of a message is visible without an excerpt.


def select_log_lines(
    analysis: IncidentAnalysis,
    service: str | None,
    text: str = "",
    level: str = "",
    time_range: TimeRange | None = None,
) -> pl.DataFrame:
    """Return the lines that contain `text` or have it as their level, and that match the other arguments."""
    line_level = pl.col("level").str.to_lowercase()
    lines = analysis.log_lines.lazy()
    if service:
        lines = lines.filter(service=service)
    if time_range:
        lines = lines.filter(time_range.mask)
    if level.lower() == "error":  # Includes fatal lines, and exceptions without a level.
        lines = lines.filter("error")
    elif level:
        lines = lines.filter(line_level.str.starts_with(level.lower().replace("warning", "warn")))
    if text:
        lines = lines.filter(pl.col("message").str.contains(build_search_regex(text)) | (line_level == text.lower()))
    return lines.collect()


def format_log_patterns(analysis: IncidentAnalysis, lines: pl.DataFrame, text: str = "") -> list[Line]:
    """Return a line for each pattern in `lines`, errors first and then by count, showing any match of `text`."""
    lines = lines.with_columns(is_after=pl.col("time") >= 0)
    all_patterns = lines.group_by("pattern").agg(
        pl.first("service", "level", "error"),
        lines_before=(~pl.col("is_after")).sum(),
        lines_after=pl.sum("is_after"),
        latest_row=pl.max("row"),
        first_time=pl.min("time"),
        last_time=pl.max("time"),
    )
    patterns = all_patterns.sort("error", "lines_after", "lines_before", "latest_row", descending=True)
    patterns = patterns.head(MAX_PATTERN_COUNT)
    values_by_pattern = count_pattern_values(lines.join(patterns, on="pattern", how="semi"), analysis.services)
    # The example contains the first value, because the latest line can have a rare one.
    example_rows = [
        values_by_pattern[pattern][0].latest_row if pattern in values_by_pattern else latest_row
        for pattern, latest_row in patterns.select("pattern", "latest_row").iter_rows()
    ]
    patterns = patterns.with_columns(
        example=analysis.log_lines["message"].gather(pl.Series(example_rows, dtype=pl.UInt32))
    )
    rows = patterns.with_columns(excerpt=_extract_late_match(text)).iter_rows(named=True)
    formatted = [_format_pattern(row, values_by_pattern.get(row["pattern"], ())) for row in rows]
    if omitted_count := all_patterns.height - patterns.height:
        formatted.append(Line(f"({omitted_count} more patterns are omitted. Narrow the query.)"))
    return formatted


def _extract_late_match(text: str) -> pl.Expr:
    """Return `example` from a word boundary up to 50 characters before `text`, if truncation would hide `text`."""
    if not text:
        return pl.lit(None, pl.String)
    example = pl.col("example")
    regex = build_search_regex(text)
    is_visible = example.str.head(VISIBLE_MATCH_CHARS).str.contains(regex)
    return pl.when(~is_visible).then(example.str.extract(rf"(?s)^.{{60,}}?\b(.{{0,50}}{regex}.*)"))


def _format_pattern(pattern: dict[str, Any], values: Sequence[PatternValue]) -> Line:
    level = sanitize_text(pattern["level"], MAX_LEVEL_CHARS)
    max_chars = MAX_ERROR_CHARS if pattern["error"] else MAX_MESSAGE_CHARS
    message = sanitize_text(pattern["excerpt"] or summarize_stack_trace(pattern["example"]), max_chars)
    shown_values = values[: MAX_ERROR_VALUE_COUNT if pattern["error"] else MAX_VALUE_COUNT]
    parts = [
        f"{pattern['lines_before']} -> {pattern['lines_after']}",
        pattern["service"],
        level,
        format_time_range(pattern) if pattern["error"] else "",
        f'"...{message}"' if pattern["excerpt"] else f'"{message}"',
        _format_values(shown_values, len(values)),
    ]
    quoted = (level, message, *(value.word for value in shown_values))
    return Line(" ".join(filter(None, parts)), (pattern["service"],), quoted)


def _format_values(values: Sequence[PatternValue], total_count: int) -> str:
    items = [f'"{value.word}" {value.lines_before} -> {value.lines_after}' for value in values]
    if omitted_count := total_count - len(values):
        items.append(f"{omitted_count}{'+' if total_count == MAX_CANDIDATE_COUNT else ''} more")
    return f"(values: {', '.join(items)})" if items else ""

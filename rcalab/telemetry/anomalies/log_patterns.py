"""Grouping of log lines into patterns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from rcalab.telemetry.anomalies.grouping import (
    FloatArray,
    Groups,
    HashArray,
    IndexArray,
    combine_hashes,
    group_rows,
    hash_ids,
    to_nullable_series,
)
from rcalab.telemetry.anomalies.scoring import Counts, assign_time_windows, count_by_period
from rcalab.telemetry.formatting import redact_timestamps, to_ascii_pattern

PREFIX_CHARS = 200  # Patterns use only this prefix, because a message's constant text precedes its data.
MAX_PATTERN_WORDS = 20
MAX_PATTERN_WORDS_WITH_LOCATION = 3  # A source location almost identifies the log statement.
MIN_VARIANT_COUNT = 3  # This many patterns that differ only in the same word are merged.
SOURCE_LOCATION_PATTERN = (
    r"(?:(?:\.\[?[A-Za-z]|[a-z][A-Z])[A-Za-z0-9]+\]?#|\.(?:go|py|java|js|ts|cs|rb|rs|cc|cpp):)\d{1,5}\b"
)
VARIABLE_PATTERN = r"[0-9A-Za-z_-]*\d[0-9A-Za-z_.-]*"
ERROR_LEVEL_PATTERN = r"(?i)^(err|fatal|crit|severe|panic|emerg|alert)"
ERROR_TEXT_PATTERN = r"(?i)\berror\b|exception|\bfatal\b|\bpanic\b|\bfail(ed|ure)\b|traceback"
STACK_FRAME_PATTERN = re.compile(r"\s+(at \S|File \"|\.\.\. \d+ (more|common))")
MAX_HEADLINE_CHARS = 120
STREAMING_ROW_COUNT = 20_000  # The streaming engine splits the lines among all cores, but is slower to start.


@dataclass(frozen=True, kw_only=True, slots=True)
class LogPattern:
    service: str
    level: str
    is_error: bool
    counts: Counts
    first_time: float
    last_time: float
    example: str  # The latest line, with timestamps redacted.


@dataclass(frozen=True, kw_only=True)
class PatternedLogs:
    """The patterns of a log table, and columns with a row for each line, sorted by time."""

    patterns: Sequence[LogPattern]
    source: pl.DataFrame
    source_row: IndexArray
    time: FloatArray
    window: IndexArray
    trace: HashArray
    pattern: IndexArray  # An index into `patterns`.


def assign_log_patterns(logs: pl.DataFrame) -> PatternedLogs:
    message = pl.col("message").fill_null("")
    prefix = message.str.head(PREFIX_CHARS)
    location = message.str.head(PREFIX_CHARS * 2 // 3).str.extract(to_ascii_pattern(SOURCE_LOCATION_PATTERN), 0)
    columns = (
        logs.lazy()
        .select(
            "time",
            hash_ids("trace_id"),
            service=pl.col("service").hash(),
            level=pl.col("level").fill_null("").hash(),
            location=location.fill_null("").hash(),
            template=prefix.str.replace_all(to_ascii_pattern(VARIABLE_PATTERN), "0").hash(),
        )
        .collect(engine="streaming" if logs.height > STREAMING_ROW_COUNT else "in-memory")
    )
    order = np.argsort(columns["time"].to_numpy(), kind="stable")
    time, trace, *origin_columns, template = (column.to_numpy()[order] for column in columns)
    origins = combine_hashes(*origin_columns)
    templates = group_rows(origins, template)
    first_lines = logs.select("service", "level", "message")[order[templates.first_rows]]
    is_error, pattern_hashes = _hash_templates(first_lines, origins[templates.first_rows], location)
    merged = group_rows(pattern_hashes)
    groups = Groups(merged.ids[templates.ids], templates.first_rows[merged.first_rows])

    window = assign_time_windows(time)
    last_rows = np.zeros(groups.size, np.intp)
    np.maximum.at(last_rows, groups.ids, np.arange(len(time)))
    last_lines = logs.select("service", "level", "message")[order[last_rows]]
    last_lines = last_lines.select("service", pl.col("level").fill_null(""), redact_timestamps(message))
    counts = count_by_period(groups.ids, window, groups.size)
    patterns = [
        LogPattern(
            service=service,
            level=level,
            is_error=bool(is_error[merged.first_rows[index]]),
            counts=counts[index],
            first_time=float(time[groups.first_rows[index]]),
            last_time=float(time[last_rows[index]]),
            example=example,
        )
        for index, (service, level, example) in enumerate(last_lines.iter_rows())
    ]
    return PatternedLogs(
        patterns=patterns, source=logs, source_row=order, time=time, window=window, trace=trace, pattern=groups.ids
    )


def _hash_templates(lines: pl.DataFrame, origins: HashArray, location: pl.Expr) -> tuple[np.ndarray, HashArray]:
    """Return the error flag and the pattern hash of each of `lines`, which has one line of each template.

    A template is a message prefix with its variables masked. `origins` hashes the service, level and source location.
    """
    level = pl.col("level")
    prefix = pl.col("prefix")
    has_error_text = prefix.str.contains(to_ascii_pattern(ERROR_TEXT_PATTERN))
    is_informational = level.str.contains("(?i)^(info|debug|trace)")
    table = lines.select(
        level.fill_null(""),
        has_location=location.is_not_null(),
        prefix=redact_timestamps(pl.col("message").fill_null("").str.head(PREFIX_CHARS)),
    ).select(
        is_error=level.str.contains(ERROR_LEVEL_PATTERN) | (~is_informational & has_error_text),
        has_location="has_location",
        # Repeated words are dropped, so that the length of a list in the message does not affect the pattern.
        words=prefix.str.replace_all(to_ascii_pattern(VARIABLE_PATTERN), "0")
        .str.extract_all(r"[\p{L}_][\p{L}_.-]+")
        .list.unique(maintain_order=True)
        .list.head(MAX_PATTERN_WORDS),
    )
    is_error = table["is_error"].to_numpy()
    uses_location = table["has_location"].to_numpy() & ~is_error
    positions = np.arange(MAX_PATTERN_WORDS)
    word_hashes = np.zeros((table.height, MAX_PATTERN_WORDS), np.uint64)
    word_hashes[positions < table["words"].list.len().to_numpy()[:, None]] = (
        table["words"].explode().drop_nulls().hash().to_numpy()
    )
    word_hashes[uses_location, MAX_PATTERN_WORDS_WITH_LOCATION:] = 0
    word_hashes *= combine_hashes(positions + 1, positions) | np.uint64(1)  # Makes each hash depend on its position.
    return is_error, _merge_variants(word_hashes, combine_hashes(origins, is_error))


def _merge_variants(word_hashes: HashArray, origin_hashes: HashArray) -> HashArray:
    """Return the XOR of each row's hashes, omitting any word after the first that has MIN_VARIANT_COUNT variants."""
    all_hashes = np.bitwise_xor.reduce(word_hashes, axis=1) ^ origin_hashes
    distinct = group_rows(all_hashes)
    hashes = all_hashes[distinct.first_rows]
    is_distinct = np.ones(distinct.size, bool)
    for position_hashes in word_hashes[distinct.first_rows].T[1:]:
        hashes_without_word = hashes ^ position_hashes
        ordered = np.sort(hashes_without_word[is_distinct])
        offset = MIN_VARIANT_COUNT - 1
        merged_hashes = ordered[offset:][ordered[offset:] == ordered[:-offset]]
        if merged_hashes.size:
            hashes = np.where(np.isin(hashes_without_word, merged_hashes), hashes_without_word, hashes)
            is_distinct = np.bincount(group_rows(hashes).first_rows, minlength=distinct.size) > 0
    return np.asarray(hashes[distinct.ids])


def summarize_stack_trace(message: str) -> str:
    """Return the first line of a stack trace and its innermost cause. Any other `message` is returned unchanged."""
    headline, *lines = message.splitlines() or [""]
    if not any(map(STACK_FRAME_PATTERN.match, lines)):
        return message
    # Frames and source lines are indented. Java and Python both print the innermost cause last.
    causes = [line for line in lines if line[:1].strip() or line.lstrip().startswith(("Caused by", "---> "))]
    if not causes:
        return message
    if len(headline) > MAX_HEADLINE_CHARS:
        headline = headline[:MAX_HEADLINE_CHARS].rpartition(" ")[0]
    return f"{headline} ... {causes[-1]}"


def tabulate_log_lines(logs: PatternedLogs) -> pl.DataFrame:
    """Return the lines sorted by time, with timestamps redacted and with their `pattern` and its `error` flag."""
    is_error = np.array([pattern.is_error for pattern in logs.patterns], bool)
    message = redact_timestamps(pl.col("message").fill_null(""))
    lines = logs.source.lazy().select("time", "service", pl.col("level").fill_null(""), message)
    return (
        lines.collect(engine="streaming")[logs.source_row]
        .with_columns(
            trace=to_nullable_series(logs.trace),
            error=is_error[logs.pattern],
            pattern=logs.pattern,
            window=logs.window,
        )
        .with_row_index("row")
    )


def tabulate_log_patterns(logs: PatternedLogs) -> pl.DataFrame:
    """Return one row for each pattern, with its index as `pattern`."""
    schema = {
        "pattern": pl.Int64,
        **dict.fromkeys(("service", "level", "example"), pl.String),
        "error": pl.Boolean,
        **dict.fromkeys(("first_time", "last_time"), pl.Float64),
        **dict.fromkeys(("lines_early", "lines_before", "lines_after"), pl.Int64),
    }
    rows = [
        (
            index,
            pattern.service,
            pattern.level,
            pattern.example,
            pattern.is_error,
            pattern.first_time,
            pattern.last_time,
            *pattern.counts,
        )
        for index, pattern in enumerate(logs.patterns)
    ]
    return pl.DataFrame(rows, schema, orient="row")

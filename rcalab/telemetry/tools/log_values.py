"""The values that vary among the lines of a log pattern, which one example line would hide."""

from collections import defaultdict
from typing import NamedTuple

import polars as pl

from rcalab.telemetry.formatting import TIMESTAMP_PLACEHOLDER
from rcalab.telemetry.service_mentions import list_named_services

MAX_SCANNED_ERROR_CHARS = 4000  # The cause of an exception comes last.
MAX_SCANNED_CHARS = 200
MAX_CANDIDATE_COUNT = 50  # For each pattern.
MIN_NUMBER_SHARE = 0.1  # A rarer word with a digit is an id or a measurement, and not a status code or an address.
WORD_PATTERN = r"\w(?:[\w.-]{0,78}\w)?"
HEXADECIMAL_ID_PATTERN = r"[0-9a-fA-F-]{16}"
STACK_FRAME_PATTERN = r"(?m)^[ \t]+(?:at |File \"|\.\.\. ).*$"


class PatternValue(NamedTuple):
    word: str
    lines_before: int
    lines_after: int
    latest_row: int


def count_pattern_values(lines: pl.DataFrame, services: tuple[str, ...]) -> dict[int, list[PatternValue]]:
    """Return, by pattern, the words that occur in only some of its `lines`: service names first, then by count."""
    error_text = _truncate_message(MAX_SCANNED_ERROR_CHARS).str.replace_all(STACK_FRAME_PATTERN, "")
    text = pl.when("error").then(error_text).otherwise(_truncate_message(MAX_SCANNED_CHARS))
    lines_after = pl.col("lines_after")
    line_count = pl.col("line_count")
    word = pl.col("word")
    is_rare_number = word.str.contains("[0-9]") & (line_count < (MIN_NUMBER_SHARE * pl.col("total")).clip(2))
    is_identifier = is_rare_number | word.str.contains(HEXADECIMAL_ID_PATTERN)
    may_name_service = word.str.contains_any(list(services), ascii_case_insensitive=True)
    table = (
        lines.lazy()
        .group_by("pattern", text=text.str.replace_all(TIMESTAMP_PLACEHOLDER, " ", literal=True))
        .agg(line_count=pl.len(), lines_after=pl.col("is_after").sum(), latest_row=pl.max("row"))
        .with_columns(total=line_count.sum().over("pattern"))
        .filter(line_count < pl.col("total"))
        .sort("latest_row", descending=True)
        .with_columns(word=pl.col("text").str.extract_all(WORD_PATTERN).list.unique(maintain_order=True))
        .drop("text")
        .explode("word")
        # The order of occurrence breaks ties, because pseudonyms do not change it.
        .group_by("pattern", "word", maintain_order=True)
        .agg(pl.sum("line_count", "lines_after"), pl.max("latest_row", "total"))
        .filter(word.is_not_null(), line_count < pl.col("total"), may_name_service | ~is_identifier)
        .sort(may_name_service, lines_after, line_count, descending=True, maintain_order=True)
        .group_by("pattern", maintain_order=True)
        .head(MAX_CANDIDATE_COUNT)
        .select("pattern", "word", line_count - lines_after, lines_after, "latest_row")
        .collect()
    )
    values_by_pattern = defaultdict(list)
    for pattern, *fields in table.iter_rows():
        values_by_pattern[pattern].append(PatternValue(*fields))
    for values in values_by_pattern.values():
        values.sort(key=lambda value: not list_named_services(value.word, services))
    return values_by_pattern


def _truncate_message(max_chars: int) -> pl.Expr:
    """Return `message` with at most `max_chars` characters, and without a word that the limit would split."""
    message = pl.col("message")
    prefix = message.str.head(max_chars).str.replace(r"[\w.-]+$", "")
    return pl.when(message.str.len_chars() > max_chars).then(prefix).otherwise(message)

"""Log levels that are written as numbers or abbreviations."""

from bisect import bisect_right

import polars as pl

from rcalab.telemetry.ingest.source import normalize_header
from rcalab.telemetry.ingest.values import normalize_unicode

COLOR_CODE_PATTERN = r"\x1b\[[\d;]*m"
# The lowest number of each level, by scale.
LEVEL_SCALES = {
    "OpenTelemetry": {1: "trace", 5: "debug", 9: "info", 13: "warn", 17: "error", 21: "fatal"},
    "pino and Bunyan": {10: "trace", 20: "debug", 30: "info", 40: "warn", 50: "error", 60: "fatal"},
    "Python": {10: "debug", 20: "info", 30: "warn", 40: "error", 50: "fatal"},
    "syslog": {0: "fatal", 3: "error", 4: "warn", 5: "info", 7: "debug"},
    "Monolog": {100: "debug", 200: "info", 300: "warn", 400: "error", 500: "fatal"},
    "Logback": {5000: "trace", 10000: "debug", 20000: "info", 30000: "warn", 40000: "error"},
}
_SCALES_BY_HEADER = {"severitynumber": "OpenTelemetry", "levelno": "Python", "priority": "syslog"}
_ABBREVIATIONS = {
    **{"d": "debug", "dbg": "debug", "i": "info", "inf": "info", "w": "warn", "wrn": "warn"},
    **{"e": "error", "eror": "error", "f": "fatal", "ftl": "fatal"},
}
_NUMBER_PATTERN = r"^([0-9]{1,5})(?:\.0)?$"


def parse_levels(column: pl.Series) -> tuple[pl.Series, str | None]:
    """Return the lower-case level names for the strings in `column`, and the scale of its numbers, if it has any."""
    cells = normalize_unicode(column, "NFKC").str.replace_all(rf"{COLOR_CODE_PATTERN}|\.$", "")
    levels = cells.str.to_lowercase().replace(_ABBREVIATIONS)
    numbers = levels.str.extract(_NUMBER_PATTERN).cast(pl.Int64)
    if not numbers.count():
        return levels, None
    scale = _SCALES_BY_HEADER.get(normalize_header(column.name)) or _infer_scale(numbers.drop_nulls())
    names = {number: get_level_name(number, scale) for number in numbers.drop_nulls().unique()}
    return numbers.replace_strict(names, return_dtype=pl.String).zip_with(numbers.is_not_null(), levels), scale


def get_level_name(number: int, scale: str) -> str | None:
    """Return the level that `number` has on `scale`, or None if it is below the lowest."""
    levels = LEVEL_SCALES[scale]
    return [None, *levels.values()][bisect_right(list(levels), number)]


def _infer_scale(numbers: pl.Series) -> str:
    highest = numbers.sort()[-1]
    if highest >= 100:
        return "Logback" if highest >= 5000 else "Monolog"
    if highest <= 7:
        return "syslog"
    if highest <= 24 and (numbers % 10 != 0).any():
        return "OpenTelemetry"
    # Most lines are informational, which is 20 in Python and 30 in pino.
    return "Python" if highest <= 50 and numbers.mode().sort()[-1] <= 20 else "pino and Bunyan"

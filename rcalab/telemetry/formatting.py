"""Timestamp redaction, sanitizing, and number formats for the text that a model reads."""

import re

import polars as pl

TIMESTAMP_PLACEHOLDER = "<time>"
# The characters of name tokens are Tangut ideographs: letters to every regex engine, and absent from telemetry.
TOKEN_PADDING = "\U00017000"
VARIANT_PADDING = "\U00017001"
FIRST_TOKEN_INITIAL = "\U00017002"
PADDING_PATTERN = f"[ _./-]?[{TOKEN_PADDING}{VARIANT_PADDING}]"  # One position, with any separator before it.
TOKEN_CHARACTER_RANGE = "\U00017000-\U000187f7"

_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    "|(?:Nov|Dec)(?:ember)?)"
)
_WEEKDAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_YEAR = r"(?:19|20)\d\d"
_TIME_OF_DAY = r"[0-2]?\d:[0-5]\d(?::[0-6]\d(?:[.,]\d+)?|\b)(?: ?[AP]M)?(?:Z| ?[+-]\d\d:?\d\d)?"
_DATE = "|".join(
    [
        rf"{_YEAR}[-/.][01]?\d[-/.][0-3]?\d",  # 2023-01-29
        rf"\b[0-3]?\d[-/.][0-3]?\d[-/.]{_YEAR}",  # 29.01.2023
        r"\b[0-3]?\d/[0-3]?\d/\d\d\b",  # 1/29/23
        rf"\b{_WEEKDAY}[0-3]?\d[-/ ]{_MONTH}[-/ ]{_YEAR}",  # 29/Jan/2023
        rf"\b{_WEEKDAY}{_MONTH} +[0-3]?\d\b(?:,? {_YEAR})?",  # Sun Jan 29
    ]
)
_TIMESTAMP_PATTERN = "|".join(
    [
        rf"(?:{_DATE})(?:[T:, _]+{_TIME_OF_DAY}(?:(?: [A-Z]{{3,4}})? {_YEAR}\b)?)?",
        rf"\b(?:[IWEF][01]\d[0-3]\d +)?{_TIME_OF_DAY}",  # glog prefixes the level, month and day: I0129
        r"\b20[0-3]\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])(?:[T_-]?\d{6}Z?)?\b",  # 20230129T100421Z
        r"\b(?i:y|year)[:=] ?20\d\d(?:\W{1,3}(?i:m|d|month|day)[:=] ?\d\d?){0,2}",  # y=2023, m=1, d=29
        r"\b1[2-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?\b",  # Epoch time in s, ms, µs or ns
        r"\b1\.[2-9]\d{4,}[eE]\+?(?:0?9|12|15|18)\b",  # Epoch time in scientific notation
    ]
)
_QUANTITY_WORDS = "id|no|num|number|seq|code|count|size|length|bytes|limit|max|used|total|amount|offset"
# Numbers that look like timestamps, in a context that shows that they are not.
_OTHER_NUMBER_PATTERN = "|".join(
    [
        rf"(?:(?:\b|_)(?i:{_QUANTITY_WORDS})|[a-z](?:{_QUANTITY_WORDS.title()}))[\"']?[ :=#]{{1,3}}[\"']?1\d{{9}}\b",
        r"\b1\d{9,12} ?(?i:bytes|[kmg]i?b|b|rows|items|records)\b",  # 1610612736 bytes
        r"\b\d{1,3}(?:\.\d{1,3}){3}:\d+\b",  # 10.4.2.7:53
        r"\.(?:go|py|java|kt|[jt]sx?|[cm]js|cs|rb|rs|cc?|cpp|php):\d+:\d+\b",  # server.js:12:34
    ]
)
_MATCH_START = "\ufdd1"  # Noncharacters, which are reserved for a program's internal use.
_MATCH_END = "\ufdd2"
_ROUNDS_TO_ONE = 0.9995  # The smallest value that prints as 1 with three significant digits.


def to_ascii_pattern(pattern: str) -> str:
    """Restrict the digits and word boundaries in `pattern` to ASCII, which polars matches several times faster.

    The range `a-z` is extended to name tokens, so that a token matches where the name would.
    """
    return pattern.replace(r"\b", r"(?-u:\b)").replace(r"\d", "[0-9]").replace("a-z", f"a-z{TOKEN_CHARACTER_RANGE}")


def redact_timestamps(text: pl.Expr) -> pl.Expr:
    """Replace dates and times in `text`. Benchmarks inject faults in batches, so a timestamp can reveal the label."""
    # The regex engine has no lookbehind. Other numbers are therefore matched too, and copied by the capture group,
    # which is empty for a timestamp.
    pattern = to_ascii_pattern(f"({_OTHER_NUMBER_PATTERN})|{_TIMESTAMP_PATTERN}")
    marked_text = text.str.replace_all(pattern, f"{_MATCH_START}${{1}}{_MATCH_END}")
    replacements = {_MATCH_START + _MATCH_END: TIMESTAMP_PLACEHOLDER, _MATCH_START: "", _MATCH_END: ""}
    return marked_text.str.replace_many(replacements, leftmost=True)


def replace_unprintable(text: str) -> str:
    """Replace each line break, control character and invisible character in `text` with a space."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " for char in text)


def sanitize_text(text: str, max_chars: int = 80) -> str:
    """Return `text` as one printable line of at most `max_chars` characters.

    The result cannot close a double-quoted string, or imitate a score or an observation id.
    """
    scanned_chars = max_chars * 4  # Leaves a margin for the whitespace that is collapsed.
    line = " ".join(replace_unprintable(text[:scanned_chars]).replace('"', "'").split())
    line = re.sub(r"\((?=score)|\[(?=(?:digest|[\w.-]*obs-\d+)\])", "{", line)
    if len(line) <= max_chars and len(text) <= scanned_chars:
        return line
    # Drop the last word, because a truncated word can spell a service name and fail the leak check.
    return re.sub(r"(?<=\W)\w{1,30}$", "", line[: max_chars - len("...")]) + "..."


def format_number(value: float) -> str:
    """Format `value` with three significant digits and a k, M or G suffix."""
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= scale * _ROUNDS_TO_ONE:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:.3g}"


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds >= _ROUNDS_TO_ONE:
        return f"{format_number(seconds)}s"
    return f"{round(seconds * 1000, 1):.3g}ms"

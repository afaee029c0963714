"""Row filters that several tools share."""

import math
import re
from dataclasses import dataclass

import polars as pl

from rcalab.telemetry.formatting import PADDING_PATTERN, TOKEN_PADDING
from rcalab.telemetry.tools.definition import ToolError

# A model searches for the text that it was shown, so these characters match whatever sanitize_text replaced.
_SANITIZED_CHAR_PATTERNS = {
    " ": r"\s+",
    "{": r"[{(\[]",
    "'": "['\"]",
    '"': "['\"]",
    TOKEN_PADDING: f"(?:{PADDING_PATTERN})*",
}


@dataclass(frozen=True)
class TimeRange:
    """The times from `start` to `end`, inclusive, in seconds from the alert."""

    start: float = -math.inf
    end: float = math.inf

    def __post_init__(self) -> None:
        if self.start > self.end:
            raise ToolError("start must not be greater than end. Both are seconds from the alert.")

    @property
    def is_bounded(self) -> bool:
        return self != TimeRange()

    @property
    def mask(self) -> pl.Expr:
        return pl.col("time").is_between(self.start, self.end)


def build_search_regex(text: str) -> str:
    """Return a case-insensitive regex that matches `text` literally."""
    text = re.sub(r"\s+", " ", text)
    text = re.sub(f"(?:{PADDING_PATTERN})+", TOKEN_PADDING, text)  # A name token matches any spelling of the name.
    return "(?i)" + "".join(_SANITIZED_CHAR_PATTERNS.get(char) or pl.escape_regex(char) for char in text)


def build_span_mask(time_range: TimeRange, operation: str, min_ms: float | None) -> pl.Expr:
    """Select the spans in `time_range` whose operation contains `operation` and that last at least `min_ms`."""
    mask = time_range.mask
    if operation:
        mask &= pl.col("operation").cast(pl.String).str.contains(build_search_regex(operation.removesuffix("...")))
    if min_ms:
        mask &= pl.col("duration") >= min_ms / 1000
    return mask

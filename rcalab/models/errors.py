"""Classification of provider errors, which decides whether a request is retried and whether it may be billed."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Literal

from rcalab.models.json_values import JsonObject
from rcalab.models.messages import FinishReason

type FailureKind = Literal[
    "throttled",  # Rejected temporarily (429, 503). Not billed.
    "unreachable",  # Never reached the server. Not billed.
    "overflow",  # Rejected as too long for the context window. Not billed.
    "fatal",  # Rejected permanently: an invalid key or request, a daily quota, no credit. Not billed.
    "timeout",  # No reply in time. May have been billed.
    "lost",  # Sent, without a usable reply: a connection reset, a server error, an invalid body. May have been billed.
]

# Gemini's per-minute rate limit also mentions "quota" and "billing", so those words alone are not enough.
NO_CREDIT_PATTERN = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|(spend|usage)_limit_exceeded"
    r"|credits are depleted|spending cap|insufficient (balance|credits)",
    re.IGNORECASE,
)
DAILY_QUOTA_PATTERN = re.compile(r"per[ _-]?day", re.IGNORECASE)
CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context[ _](length|size|window)|input token count.*exceeds|prompt is too long|maximum model length",
    re.IGNORECASE,
)
RETRY_DELAY_PATTERN = re.compile(r'"retryDelay":\s*"([\d.]+)s"')
DURATION_PATTERN = re.compile(r"\d{1,9}(\.\d+)?")
REFUSAL_CODES = (
    "invalid_prompt",
    "content_filter",
    "content_policy_violation",
    "bio_policy",
    "cyber_policy",
    "misalignment_policy_violation",
)
MALFORMED_OUTPUT_CODES = ("tool_use_failed", "json_validate_failed")
OPENROUTER_REFUSAL_TYPES = ("content_policy_violation", "refusal")


class ProviderError(Exception):
    """One attempt produced no reply. The message never contains an API key."""

    def __init__(self, kind: FailureKind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after  # Seconds.


def classify_model_error(error: JsonObject) -> FinishReason | None:
    """Return the finish reason if one conversation's content caused `error`, so that it must not stop the study."""
    if error.get("code") in MALFORMED_OUTPUT_CODES:
        return "malformed"
    metadata = error.get("metadata")
    is_moderated = isinstance(metadata, dict) and (
        "flagged_input" in metadata or "reasons" in metadata or metadata.get("error_type") in OPENROUTER_REFUSAL_TYPES
    )
    return "refused" if is_moderated or error.get("code") in REFUSAL_CODES else None


def classify_http_error(status: int, body: str) -> tuple[FailureKind, str]:
    """Return the kind of failure that an HTTP response reports, and a description of its cause."""
    if 200 <= status < 300:
        return "lost", "the reply is unusable"
    if status == 402 and "in_flight_budget_exhausted" in body:
        return "throttled", "the requests in flight have reserved the account's credit"
    if status == 402 or (status == 429 and NO_CREDIT_PATTERN.search(body)):
        return "fatal", "the account has no credit left"
    if status == 429 and DAILY_QUOTA_PATTERN.search(body):
        return "fatal", "the daily quota is used up"
    if status in (413, 429) and "Request too large" in body:
        return "fatal", "one request is larger than the account's rate limit"
    if status in (429, 503, 529):
        return "throttled", "the server is rate limiting or overloaded"
    if status in (408, 504):
        return "timeout", "the server timed out"
    if status >= 499:
        return "lost", "the server failed"
    if status in (401, 403) or "API_KEY_INVALID" in body:
        return "fatal", "the API key was refused"
    if CONTEXT_OVERFLOW_PATTERN.search(body):
        return "overflow", "the request is too long for the model's context"
    if status == 404 and "max price" in body:
        return "fatal", "every provider of this model charges more than its `price`, so raise that"
    if "role 'user' after role 'tool'" in body:
        return "fatal", "the server is Mistral's, so put `mistral` in the model's name, or set `tools: json`"
    if status == 404 or status < 400:
        return "fatal", "check the model's name and base_url"
    return "fatal", "the request was rejected"


def parse_retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """Return the seconds to wait, from `retry-after-ms`, `retry-after` (seconds or a date) or Gemini's `retryDelay`."""
    milliseconds = headers.get("retry-after-ms", "")
    if DURATION_PATTERN.fullmatch(milliseconds):
        return float(milliseconds) / 1000
    retry_after = headers.get("retry-after", "")
    if DURATION_PATTERN.fullmatch(retry_after):
        return float(retry_after)
    retry_delay = RETRY_DELAY_PATTERN.search(body)
    if retry_delay and DURATION_PATTERN.fullmatch(retry_delay[1]):
        return float(retry_delay[1])
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None

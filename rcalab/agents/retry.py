"""When to retry a failed request, and when to give up."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable

from rcalab.agents.budget import DEFAULT_TIMEOUT_SECONDS
from rcalab.errors import StudyStopped
from rcalab.models.errors import ProviderError
from rcalab.models.spec import ModelSpec

# The failures, with no reply to any run in between, that stop a study. A lost attempt may be billed, so it gets few.
MAX_CONSECUTIVE_FAILURES = {"throttled": 10, "unreachable": 5, "lost": 3, "timeout": 3}
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30.0
MAX_RETRY_AFTER_SECONDS = 900  # A longer Retry-After means that a quota is exhausted.
MAX_REQUEST_INTERVAL_SECONDS = 4.0  # Fifteen requests per minute, the rate of a free tier.
MIN_REQUEST_INTERVAL_SECONDS = 0.002
STOP_POLL_SECONDS = 0.1


def compute_backoff(failure_count: int) -> float:
    return min(INITIAL_BACKOFF_SECONDS * 2.0 ** (failure_count - 1), MAX_BACKOFF_SECONDS)


def compute_reply_timeout(model: ModelSpec, run_seconds: float | None) -> float:
    """Return how long to wait for a reply. A run with a short time limit needs less to recognise an outage."""
    return model.timeout or min(DEFAULT_TIMEOUT_SECONDS, 20 + 5 * (run_seconds or DEFAULT_TIMEOUT_SECONDS))


class AdaptiveRateLimiter:
    """Shared by all runs on one model. A failure pauses them and spaces out their requests, and replies undo that."""

    def __init__(self) -> None:
        self.reply_count = 0
        self.timeout_count = 0  # Of all runs, since the last reply.
        self._paused_until = 0.0
        self._interval = 0.0
        self._last_request_time = 0.0

    async def wait_for_slot(self, raise_if_stopped: Callable[[], None]) -> None:
        while (delay := max(self._paused_until, self._last_request_time + self._interval) - time.monotonic()) > 0:
            raise_if_stopped()
            await asyncio.sleep(min(delay, STOP_POLL_SECONDS))
        self._last_request_time = time.monotonic()

    def pause_requests(self, delay: float) -> None:
        now = time.monotonic()
        if now >= self._paused_until:  # Requests that were sent together fail together, and count once.
            self._interval = min(max(1.5 * self._interval, INITIAL_BACKOFF_SECONDS / 10), MAX_REQUEST_INTERVAL_SECONDS)
        self._paused_until = max(self._paused_until, now + delay)

    def record_reply(self) -> None:
        self.reply_count += 1
        self.timeout_count = 0
        self._interval = 0.7 * self._interval if self._interval > MIN_REQUEST_INTERVAL_SECONDS else 0


class RetryPolicy:
    """Tracks the failed attempts of one request."""

    def __init__(self, rate_limiter: AdaptiveRateLimiter, model: ModelSpec) -> None:
        self._rate_limiter = rate_limiter
        self._model = model
        self._last_reply_count = rate_limiter.reply_count
        self._failure_counts: Counter[str] = Counter()
        self._consecutive_count = 0  # Failures since the model last replied to any run.

    def schedule_retry(self, error: ProviderError) -> float:
        """Pause the model after `error`, and return the delay. Raises StudyStopped to give up: no run is scored."""
        label = self._model.label
        if error.kind == "overflow":
            raise StudyStopped(f"{label}: {error} Set the model's `context`, so that runs answer before it is full.")
        if error.kind == "fatal" or (error.retry_after or 0) > MAX_RETRY_AFTER_SECONDS:
            raise StudyStopped(f"{label}: {error}")
        self._count_failure(error.kind)
        limit = MAX_CONSECUTIVE_FAILURES[error.kind]
        failure_count = self._failure_counts[error.kind]
        if min(self._consecutive_count, failure_count) >= limit or failure_count >= 2 * limit:
            raise StudyStopped(f"{label} failed {self._failure_counts.total()} times in a row: {error}")
        # A timeout takes long, so those of concurrent runs count together.
        if error.kind == "timeout" and self._rate_limiter.timeout_count >= limit:
            raise StudyStopped(f"{label} timed out {self._rate_limiter.timeout_count} times in a row: {error}")
        if error.retry_after is None:
            delay = compute_backoff(self._consecutive_count) * random.uniform(0.5, 1)
        else:
            delay = error.retry_after * random.uniform(1, 1.1)
        self._rate_limiter.pause_requests(delay)
        return delay

    def _count_failure(self, kind: str) -> None:
        if self._rate_limiter.reply_count > self._last_reply_count:
            self._consecutive_count = 0
        self._last_reply_count = self._rate_limiter.reply_count
        self._consecutive_count += 1
        self._failure_counts[kind] += 1
        if kind == "timeout":
            self._rate_limiter.timeout_count += 1

import asyncio
import time

import pytest

from rcalab.agents.retry import AdaptiveRateLimiter, RetryPolicy
from rcalab.errors import StudyStopped
from rcalab.models.errors import ProviderError
from rcalab.models.spec import ModelSpec

MODEL = ModelSpec.model_validate("standin")
THROTTLED = ProviderError("throttled", "rate limited")


@pytest.fixture
def rate_limiter():
    return AdaptiveRateLimiter()


@pytest.fixture
def policy(rate_limiter):
    return RetryPolicy(rate_limiter, MODEL)


def fail_between_replies(policy, rate_limiter, error, count):
    """Report `error` `count` times, while the model replies to other requests."""
    for _ in range(count):
        policy.schedule_retry(error)
        rate_limiter.record_reply()


@pytest.mark.parametrize(
    ("choose_jitter", "expected"),
    [(max, [0.5, 1, 2, 4, 8, 16, 30, 30]), (min, [0.25, 0.5, 1, 2, 4, 8, 15, 15])],
)
def test_backoff_doubles_up_to_maximum(policy, monkeypatch, choose_jitter, expected):
    monkeypatch.setattr("random.uniform", choose_jitter)
    assert [policy.schedule_retry(THROTTLED) for _ in expected] == expected


def test_reply_resets_backoff(policy, rate_limiter, monkeypatch):
    monkeypatch.setattr("random.uniform", max)
    policy.schedule_retry(THROTTLED)
    rate_limiter.record_reply()
    assert policy.schedule_retry(THROTTLED) == 0.5


@pytest.mark.parametrize(("choose_jitter", "expected"), [(min, 900), (max, 990)])
def test_retry_after_replaces_backoff(policy, monkeypatch, choose_jitter, expected):
    monkeypatch.setattr("random.uniform", choose_jitter)
    assert policy.schedule_retry(ProviderError("throttled", "wait", retry_after=900)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ProviderError("fatal", "invalid key"), "invalid key"),
        (ProviderError("throttled", "quota", retry_after=901), "quota"),
        (ProviderError("overflow", "too long"), "Set the model's `context`"),
    ],
)
def test_permanent_error_stops_study(policy, error, message):
    with pytest.raises(StudyStopped, match=message):
        policy.schedule_retry(error)


@pytest.mark.parametrize(("kind", "limit"), [("throttled", 10), ("unreachable", 5), ("lost", 3), ("timeout", 3)])
def test_consecutive_failures_stop_study(policy, kind, limit):
    error = ProviderError(kind, "unavailable")
    for _ in range(limit - 1):
        policy.schedule_retry(error)
    with pytest.raises(StudyStopped, match=f"failed {limit} times in a row: unavailable"):
        policy.schedule_retry(error)


@pytest.mark.parametrize(("kind", "limit"), [("throttled", 20), ("lost", 6)])
def test_failures_of_one_request_stop_study(policy, rate_limiter, kind, limit):
    error = ProviderError(kind, "unavailable")
    fail_between_replies(policy, rate_limiter, error, limit - 1)
    with pytest.raises(StudyStopped, match=f"failed {limit} times"):
        policy.schedule_retry(error)


def test_timeouts_of_concurrent_requests_stop_study(rate_limiter):
    error = ProviderError("timeout", "no reply")
    for _ in range(2):
        RetryPolicy(rate_limiter, MODEL).schedule_retry(error)
    with pytest.raises(StudyStopped, match="timed out 3 times in a row"):
        RetryPolicy(rate_limiter, MODEL).schedule_retry(error)


def test_failure_pauses_rate_limiter(policy, rate_limiter):
    start_time = time.monotonic()
    delay = policy.schedule_retry(ProviderError("throttled", "wait", retry_after=0.05))
    asyncio.run(rate_limiter.wait_for_slot(lambda: None))
    assert time.monotonic() - start_time >= delay

"""The anomaly record, and the time windows and scores that all detectors share.

A score is log2(1 + change / noise), so each point is about a doubling of the change.

The split time, normally the alert time, divides a table into three windows. Statistics are computed for three periods:
`after` (the AFTER window) and two baselines, `early` (the EARLY window) and `before` (EARLY and RECENT together).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rcalab.telemetry.anomalies.grouping import NO_HASH, FloatArray, HashArray, IndexArray
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.observation import Line

MIN_RELATIVE_NOISE = 0.2  # Load alone can move a stable level by this fraction.
ZERO_BASELINE_NOISE_RATIO = 0.05  # A baseline of zero has no noise, so this fraction of the new level is used.
MAX_EFFECTIVE_TRIALS = 100  # Requests arrive in correlated bursts, so more of them add no certainty.
MAX_ALERT_DELAY_SECONDS = 120  # The time by which a fault can precede its alert.
MIN_AFTER_WINDOW_SECONDS = 60
CHI_SQUARE_CRITICAL_VALUE = 3.84  # For one degree of freedom, at p = 0.05.
MIN_FINDING_SCORE = 3.0  # A lower score is often noise.
MIN_NOTABLE_SCORE = 1.0  # A lower score is within the noise.
MIN_RECORDED_SCORE = 0.5  # The log and span detectors discard scores up to this one.

EARLY, RECENT, AFTER = range(3)


@dataclass(frozen=True, kw_only=True)
class Anomaly:
    """One change in the telemetry of one service."""

    service: str
    signal: Signal
    score: float
    description: str
    quoted: tuple[str, ...] = ()  # The substrings of `description` that were copied from the telemetry.
    related_services: tuple[str, ...] = ()  # The other services that `description` reports on.
    traces: frozenset[int] = frozenset()  # Hashes of the ids of the affected traces, if they are known.
    onset: float | None = None  # When it started, if that is known.
    is_degradation: bool = True  # False for lower usage, which a harmless restart also causes.
    has_weak_baseline: bool = False  # Whether most of its baseline is missing.
    metric: str | None = None
    increase: float = 0  # Of a latency or error metric, in its own unit.
    impact: float | None = None  # The increase summed over the service's requests, if their rate is known.

    @property
    def line(self) -> Line:
        text = f"{self.service}: {self.description} (score {self.score:.1f})"
        return Line(text, (self.service, *self.related_services), self.quoted)


class TimeWindows(NamedTuple):
    """The start times of the RECENT and AFTER windows."""

    recent: float
    split: float


class Counts(NamedTuple):
    """A number of rows in each period."""

    early: int
    before: int
    after: int

    def add_counts(self, other: Counts) -> Counts:
        return Counts(self.early + other.early, self.before + other.before, self.after + other.after)

    def subtract_counts(self, other: Counts) -> Counts:
        return Counts(self.early - other.early, self.before - other.before, self.after - other.after)


def compute_time_windows(first_time: float, last_time: float) -> TimeWindows:
    """Return the windows of a table. The split is at 0, or earlier if the table ends close to the alert."""
    split_time = 0.0
    if last_time > -MAX_ALERT_DELAY_SECONDS:
        split_time = min(max(last_time - MIN_AFTER_WINDOW_SECONDS, (first_time + last_time) / 2), 0)
    recent_seconds = min(max((split_time - first_time) / 2, 0), MAX_ALERT_DELAY_SECONDS)
    return TimeWindows(recent=split_time - recent_seconds, split=split_time)


def assign_time_windows(sorted_times: FloatArray) -> IndexArray:
    """Return EARLY, RECENT or AFTER for each of `sorted_times`."""
    windows = compute_time_windows(sorted_times[0], sorted_times[-1]) if sorted_times.size else TimeWindows(0, 0)
    return (sorted_times >= windows.recent).astype(np.intp) + (sorted_times >= windows.split)


def count_by_period(group_ids: IndexArray, windows: IndexArray, group_count: int) -> list[Counts]:
    counts = np.bincount(group_ids * 3 + windows, minlength=3 * group_count).reshape(-1, 3)
    return [Counts(early, early + recent, after) for early, recent, after in counts.tolist()]


def count_windows(windows: IndexArray) -> Counts:
    early, recent, after = np.bincount(windows, minlength=3).tolist()
    return Counts(early, early + recent, after)


def collect_traces(trace_hashes: HashArray) -> frozenset[int]:
    return frozenset(trace_hashes.tolist()) - {NO_HASH}


def combine_baseline_scores(*, early: float, before: float) -> float:
    """Return a weighted mean of the score against the `before` baseline and the higher of both scores.

    The early baseline is included because a fault that precedes its alert contaminates the RECENT window.
    """
    return (before + 3 * max(before, early)) / 4


def compute_anomaly_score(change: float, noise: float) -> float:
    return math.log2(1 + change / noise) if change > 0 and noise > 0 else 0.0


def score_rate_increase(hits: Counts, trials: Counts) -> float:
    """Score the increase of the rate `hits / trials`."""
    return combine_baseline_scores(
        early=_score_rate_difference(hits.early, trials.early, hits.after, trials.after),
        before=_score_rate_difference(hits.before, trials.before, hits.after, trials.after),
    )


def score_rate_decrease(hits: Counts, trials: Counts) -> float:
    return combine_baseline_scores(
        early=_score_rate_difference(hits.after, trials.after, hits.early, trials.early),
        before=_score_rate_difference(hits.after, trials.after, hits.before, trials.before),
    )


def _score_rate_difference(low_hits: int, low_trials: int, high_hits: int, high_trials: int) -> float:
    """Score the likelihood-ratio statistic, scaled by the fraction of the high rate that the low one lacks."""
    if high_hits * low_trials <= low_hits * high_trials:
        return 0.0
    low_rate = low_hits / low_trials
    high_rate = high_hits / high_trials
    low_trials = min(low_trials, MAX_EFFECTIVE_TRIALS)
    high_trials = min(high_trials, MAX_EFFECTIVE_TRIALS)
    pooled_entropy = _compute_entropy((low_rate * low_trials + high_rate * high_trials) / (low_trials + high_trials))
    statistic = 2 * (
        low_trials * (pooled_entropy - _compute_entropy(low_rate))
        + high_trials * (pooled_entropy - _compute_entropy(high_rate))
    )
    return compute_anomaly_score(statistic - CHI_SQUARE_CRITICAL_VALUE, 1) * (1 - low_rate / high_rate) ** 2


def _compute_entropy(rate: float) -> float:
    return -rate * math.log(rate) - (1 - rate) * math.log(1 - rate) if 0 < rate < 1 else 0.0


def format_rate_change(hits: Counts, trials: Counts) -> str:
    """Format `hits / trials` before and after the alert, splitting the baseline if the increase began within it."""
    baseline = f"{hits.before}/{trials.before}"
    if hits.early * trials.before < hits.before * trials.early / 2:
        recent_rate = f"{hits.before - hits.early}/{trials.before - trials.early}"
        baseline = f"{hits.early}/{trials.early} early, {recent_rate} just before the alert"
    return f"{baseline} -> {hits.after}/{trials.after}"

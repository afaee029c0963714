"""Scoring of an increase in span latency: at the median, at the 90th percentile, or in a few slow outliers."""

from typing import NamedTuple

import numpy as np

from rcalab.telemetry.anomalies.grouping import FloatArray, IndexArray
from rcalab.telemetry.anomalies.scoring import (
    AFTER,
    MIN_RECORDED_SCORE,
    MIN_RELATIVE_NOISE,
    RECENT,
    combine_baseline_scores,
    compute_anomaly_score,
)
from rcalab.telemetry.anomalies.span_tree import JITTER_SECONDS
from rcalab.telemetry.formatting import format_duration

TAIL_QUANTILE = 0.9  # Packet loss delays only some calls, so it can leave the median unchanged.
# A slowdown with this many spans gets half of its score. The tail needs more, because it depends on a tenth of the
# spans, and one stall delays several of them.
MEDIAN_HALF_WEIGHT_COUNT = 2
TAIL_HALF_WEIGHT_COUNT = 200
# An outlier takes OUTLIER_RATIO times this quantile of the early baseline. Outliers within STALL_SECONDS count once.
OUTLIER_QUANTILE = 0.99
OUTLIER_RATIO = 3
STALL_SECONDS = 10
OUTLIER_HALF_WEIGHT_COUNT = 4


class Slowdown(NamedTuple):
    score: float
    description: str


NO_SLOWDOWN = Slowdown(0, "")


class LatencySample:
    """The sorted latencies in each period. The arguments are sorted by time."""

    def __init__(self, times: FloatArray, windows: IndexArray, latencies: FloatArray) -> None:
        early_count, before_count = windows.searchsorted((RECENT, AFTER)).tolist()
        self.after_times = times[before_count:]
        self.after_latencies = latencies[before_count:]
        self.early = np.sort(latencies[:early_count])
        self.before = np.sort(latencies[:before_count])
        self.after = np.sort(self.after_latencies)

    @property
    def after_median(self) -> float:
        return _get_quantile(self.after, 0.5)


def _get_quantile(sorted_values: FloatArray, quantile: float) -> float:
    """Return the quantile, rounded down to a sample, or infinity if there are none."""
    return float(sorted_values[int(quantile * (sorted_values.size - 1))]) if sorted_values.size else np.inf


def measure_slowdown(sample: LatencySample, min_total_seconds: float, peer_median: float | None = None) -> Slowdown:
    """Return the highest-scoring slowdown. Added time up to `min_total_seconds` over all calls is noise.

    `peer_median` replaces the median of the early baseline, if it is lower.
    """
    call_count = sample.after.size
    if not call_count:
        return NO_SLOWDOWN
    noise_floor = JITTER_SECONDS + min_total_seconds / call_count

    def compare_quantiles(quantile: float, label: str, weight: float, peer_level: float | None = None) -> Slowdown:
        own_early, before, after = (
            _get_quantile(part, quantile) for part in (sample.early, sample.before, sample.after)
        )
        early = own_early if peer_level is None else min(own_early, peer_level)
        score = weight * combine_baseline_scores(
            early=compute_anomaly_score(after - early, MIN_RELATIVE_NOISE * early + noise_floor),
            before=compute_anomaly_score(after - before, MIN_RELATIVE_NOISE * before + noise_floor),
        )
        if score <= MIN_RECORDED_SCORE:
            return Slowdown(score, "")
        baseline = format_duration(min(early, before))
        if before == np.inf or baseline != format_duration(before):
            baseline += " (on other edges)" if early < own_early else " (early)"
        return Slowdown(score, f"{label} {baseline} -> {format_duration(after)} over {call_count} calls")

    tail_count = min(sample.before.size, call_count)
    return max(
        compare_quantiles(0.5, "p50", call_count / (call_count + MEDIAN_HALF_WEIGHT_COUNT), peer_median),
        compare_quantiles(TAIL_QUANTILE, "p90", tail_count / (tail_count + TAIL_HALF_WEIGHT_COUNT)),
        _measure_outliers(sample, min_total_seconds),
        key=lambda slowdown: slowdown.score,
    )


def _measure_outliers(sample: LatencySample, min_total_seconds: float) -> Slowdown:
    """Score recurring calls that are far slower than any in the baseline, however few they are."""
    usual_latency = _get_quantile(sample.early, OUTLIER_QUANTILE)
    threshold = OUTLIER_RATIO * usual_latency + JITTER_SECONDS
    if sample.after[-1] <= threshold:
        return NO_SLOWDOWN
    outliers = sample.after[sample.after > threshold]
    stall_count = len(set((sample.after_times[sample.after_latencies > threshold] // STALL_SECONDS).tolist()))
    # One is added, because a small baseline can lack outliers by chance.
    expected_count = (np.count_nonzero(sample.early > threshold) + 1) * sample.after.size / sample.early.size
    novelty = max(1 - expected_count / outliers.size, 0) ** 2
    latency = _get_quantile(outliers, 0.5)
    score = compute_anomaly_score(latency - usual_latency, threshold + min_total_seconds / outliers.size)
    return Slowdown(
        float(score * novelty * stall_count / (stall_count + OUTLIER_HALF_WEIGHT_COUNT)),
        f"p99 {format_duration(usual_latency)} (early) -> {format_duration(latency)} "
        f"for the slowest {outliers.size} of {sample.after.size} calls",
    )

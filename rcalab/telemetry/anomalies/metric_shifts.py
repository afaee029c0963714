"""The size of a metric's shift relative to its noise, which depends on the kind of metric and on other services."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

from rcalab.telemetry.anomalies.levels import Baseline, Levels
from rcalab.telemetry.anomalies.metric_kinds import MetricKind
from rcalab.telemetry.anomalies.scoring import MIN_RELATIVE_NOISE, ZERO_BASELINE_NOISE_RATIO, compute_anomaly_score
from rcalab.telemetry.anomalies.series import Series
from rcalab.telemetry.anomalies.signals import Signal

RESOURCE_DECREASE_WEIGHT = 0.7  # Lower usage can mean a crash, or only lower load.
MIN_UTILIZATION_NOISE_PERCENT = 2
MIN_FAILURE_NOISE = 0.003  # As a fraction of requests.
ERROR_COUNT_NOISE = 0.15  # Times the square root of the count, as for a Poisson process.
RATE_WINDOW_SECONDS = 60  # The usual interval over which a rate is averaged.
# Repeated calls multiply a delay, but one below this fraction of the incident's largest is unlikely to have caused it.
MIN_ADDED_TIME_FRACTION = 1 / 30
MIN_SLOWDOWN_RATIO = 3
MAX_OVERSHOOT = 1.1  # A ratio of two estimated rates can exceed its maximum.
MAX_LOAD_RATIO = 3  # The largest factor by which a change in load is assumed to change resource usage.


class Peers(NamedTuple):
    """Statistics of one metric over all services."""

    typical_level: float  # The median of the baselines that are not zero.
    max_level: float  # Before or after the alert.
    max_sample: float
    max_increase: float  # Of those that multiply their baseline by MIN_SLOWDOWN_RATIO.
    is_sparse: bool  # Whether it is usually zero in most services, as throttling and retransmissions are.
    is_utilization: bool  # Whether it is a percentage of a limit.


class MetricContext(NamedTuple):
    peers: Peers
    request_rate: float | None  # The service's, before or after the alert, whichever is higher.
    load_ratio: float  # The factor by which that rate changed, or the whole system's if the service reports none.
    has_utilization: bool  # Whether the service also reports this resource as a percentage of its limit.


class Shift(NamedTuple):
    baseline: Baseline
    after: float
    score: float  # Unweighted.
    weight: float
    signal: Signal
    is_worse: bool
    impact: float | None  # The increase in latency or failure rate, times the request rate.


def summarize_peers(levels_by_series: Mapping[Series, Levels]) -> dict[str, Peers]:
    """Return the statistics of each metric, by name."""
    series_by_metric: dict[str, list[Series]] = defaultdict(list)
    for series in levels_by_series:
        series_by_metric[series.metric].append(series)
    peers = {}
    for metric, group in series_by_metric.items():
        kind = group[0].kind
        all_levels = [levels_by_series[series] for series in group]
        pairs = [(levels.baselines[0].level, levels.high) for levels in all_levels if levels.baselines]
        nonzero_levels = [abs(before) for before, _ in pairs if before]
        max_level = max((max(abs(before), abs(after)) for before, after in pairs), default=0)
        is_percentage = kind.is_percentage and max_level > 1  # Some exporters write fractions instead.
        peers[metric] = Peers(
            typical_level=median(nonzero_levels) if nonzero_levels else 0,
            max_level=max_level,
            max_sample=max(float(abs(levels.values).max()) for levels in all_levels),
            max_increase=max((high - level for level, high in pairs if high > MIN_SLOWDOWN_RATIO * level), default=0),
            is_sparse=len(nonzero_levels) < 0.75 * len(pairs),
            is_utilization=kind.signal is Signal.RESOURCE and is_percentage and not kind.is_higher_better,
        )
    return peers


def measure_shift(kind: MetricKind, levels: Levels, context: MetricContext) -> Shift:
    """Return the strongest shift from any of the baselines in `levels`. Only the first can show an improvement."""
    default, *alternatives = (_compare_levels(kind, baseline, levels, context) for baseline in levels.baselines)
    for shift in alternatives:
        if shift.is_worse and shift.score * shift.weight > default.score * default.weight + 0.5:
            default = shift
    return default


def _compare_levels(kind: MetricKind, baseline: Baseline, levels: Levels, context: MetricContext) -> Shift:
    before = baseline.level
    signal = kind.signal
    request_rate = context.request_rate
    if (
        signal is Signal.ERRORS
        and kind.is_higher_better
        and kind.is_ratio
        and context.peers.max_level <= 100 * MAX_OVERSHOOT
    ):
        return _compare_success_rates(baseline, levels, context.peers, request_rate)

    # Usage that follows the load is no anomaly. Memory does not follow it.
    load_ratio = 1.0
    if signal is Signal.RESOURCE and not (kind.is_occupancy or kind.is_higher_better):
        load_ratio = min(max(context.load_ratio, 1 / MAX_LOAD_RATIO), MAX_LOAD_RATIO)
    floor = max(baseline.spread, _compute_noise_floor(kind, before, context.peers, request_rate))
    increase_noise = max(floor, MIN_RELATIVE_NOISE * abs(before))
    increase_score = compute_anomaly_score(levels.high - before * max(load_ratio, 1), increase_noise)
    min_added_time = MIN_ADDED_TIME_FRACTION * context.peers.max_increase
    if signal is Signal.LATENCY and 0 < levels.high - before < min_added_time:
        increase_score = compute_anomaly_score((levels.high - before) ** 1.5 / min_added_time**0.5, increase_noise)
    decrease_noise = max(floor, MIN_RELATIVE_NOISE * abs(max(levels.low, before * MIN_RELATIVE_NOISE)))
    decrease_score = compute_anomaly_score(before * min(load_ratio, 1) - levels.low, decrease_noise)
    after = levels.high if increase_score >= decrease_score else levels.low
    is_worse = (after > before) != kind.is_higher_better or signal is Signal.OTHER_METRIC

    if signal.is_symptom and not is_worse:
        signal = Signal.LOAD  # An improvement is harmless, and usually results from lower load.
    elif context.has_utilization and not context.peers.is_utilization:
        signal = Signal.LOAD  # Absolute usage adds little to the percentage of the limit.
    impact = None
    if kind.signal.is_symptom and request_rate:
        is_per_request = kind.signal is Signal.LATENCY or kind.is_ratio
        impact = max(levels.high - before, 0) * (request_rate if is_per_request else 1)
    return Shift(
        baseline=baseline,
        after=after,
        score=max(increase_score, decrease_score),
        weight=RESOURCE_DECREASE_WEIGHT if signal is Signal.RESOURCE and not is_worse else signal.weight,
        signal=signal,
        is_worse=is_worse,
        impact=impact,
    )


def _compare_success_rates(baseline: Baseline, levels: Levels, peers: Peers, request_rate: float | None) -> Shift:
    """Score a success rate by its complement, the failure rate, which changes by a far larger ratio."""
    full_scale = 100 if peers.max_level > MAX_OVERSHOOT else 1
    decrease = max(baseline.level - levels.low, 0)
    failure_rate = min(max(1 - baseline.level / full_scale, 0), 1)
    failure_noise = max(MIN_RELATIVE_NOISE * failure_rate, MIN_FAILURE_NOISE)
    if request_rate:
        # Whole numbers are counts per sample, and others are rates per second.
        request_count = request_rate if (2 * request_rate).is_integer() else request_rate * RATE_WINDOW_SECONDS
        failure_noise = max(failure_noise, math.sqrt(1 + failure_rate * request_count) / request_count)
    noise = max(baseline.spread, failure_noise * full_scale)
    return Shift(
        baseline=baseline,
        after=levels.low,
        score=compute_anomaly_score(decrease, noise),
        weight=Signal.ERRORS.weight,
        signal=Signal.ERRORS,
        is_worse=decrease > 0,
        impact=decrease * request_rate if request_rate else None,
    )


def _compute_noise_floor(kind: MetricKind, before: float, peers: Peers, request_rate: float | None) -> float:
    """Return the smallest change that matters, so that an idle service's tiny change does not score by its ratio."""
    if kind.signal is Signal.ERRORS and not kind.is_higher_better:
        if kind.is_ratio and peers.max_level <= 1:
            return MIN_FAILURE_NOISE
        failure_noise = 0 if kind.is_ratio else MIN_FAILURE_NOISE * (request_rate or 0)
        return max(ERROR_COUNT_NOISE * math.sqrt(peers.max_level), failure_noise)
    peer_ratio = MIN_RELATIVE_NOISE if kind.signal is Signal.RESOURCE else ZERO_BASELINE_NOISE_RATIO
    return max(
        peer_ratio * peers.typical_level,
        MIN_UTILIZATION_NOISE_PERCENT if peers.is_utilization else 0,
        ZERO_BASELINE_NOISE_RATIO * peers.max_sample
        if not before or (peers.is_sparse and kind.signal is not Signal.DISK_TRAFFIC)
        else 0,
    )

"""Detection of level shifts in metrics."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from rcalab.telemetry.anomalies.levels import Baseline, Levels, estimate_baseline, find_episode, measure_levels
from rcalab.telemetry.anomalies.metric_shifts import MetricContext, Shift, measure_shift, summarize_peers
from rcalab.telemetry.anomalies.scoring import (
    MAX_ALERT_DELAY_SECONDS,
    MIN_NOTABLE_SCORE,
    MIN_RECORDED_SCORE,
    Anomaly,
    TimeWindows,
    compute_time_windows,
)
from rcalab.telemetry.anomalies.series import Series, select_measured_samples
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.formatting import format_number, sanitize_text

HALF_WEIGHT_SAMPLE_COUNT = 1  # A change with this many samples gets half of its score.
# Queues grow steeply between these utilizations. A busy service cannot increase its utilization by a large ratio, so
# crossing this range adds SATURATION_SCORE.
BUSY_PERCENT = 70
SATURATED_PERCENT = 85
SATURATION_SCORE = 4.0
STOPPED_REPORTING_SCORE = 8.0
STOPPED_SERVING_SCORE = 3.0  # For the busiest service. It is low, because callers determine the load.
EARLY_RECOVERY_WEIGHT = 0.3  # For usage that fell well before the alert, which is the end of an earlier fault.
TAIL_ONLY_WEIGHT = 0.7  # A fault in a service usually slows all of its requests, and one in a neighbour only some.
UNKNOWN_BASELINE_SPREAD = 2  # Relative to the level of the other services, which only suggests its order of magnitude.
OTHER_REPLICAS_NOTE = "baseline from older replicas"
OTHER_SERVICES_NOTE = "baseline from other services"


def detect_metric_anomalies(
    all_series: Sequence[Series], request_rates: Mapping[str, Series], change_times: Mapping[str, float]
) -> list[Anomaly]:
    """Return an anomaly, however small, for each service and metric with a baseline and samples after the alert.

    `change_times` has the time of each service's last recorded change before the alert.
    """
    if not all_series:
        return []
    first_time = min(series.times[0] for series in all_series)
    windows = compute_time_windows(first_time, max(series.times[-1] for series in all_series))
    levels_by_series = {}
    for series in all_series:
        times, values = select_measured_samples(series, request_rates.get(series.service))
        if levels := measure_levels(times, values, windows, change_times.get(series.service, -math.inf)):
            levels_by_series[series] = levels
    _add_missing_baselines(all_series, levels_by_series, windows)
    peers = summarize_peers(levels_by_series)
    load_levels = {
        service: levels
        for service, series in request_rates.items()
        if (levels := measure_levels(series.times, series.values, windows, -math.inf)) and levels.baselines
    }
    loads = {
        service: (levels.baselines[0].level, (levels.high + levels.low) / 2) for service, levels in load_levels.items()
    }
    load_ratios = {service: after / before for service, (before, after) in loads.items() if before > 0}
    typical_load_ratio = median(load_ratios.values()) if load_ratios else 1
    utilized_resources = {
        (series.service, series.kind.resource) for series in levels_by_series if peers[series.metric].is_utilization
    }

    candidates: dict[tuple[str, str], list[_Candidate]] = defaultdict(list)
    for series, levels in levels_by_series.items():
        if levels.baselines:
            context = MetricContext(
                peers=peers[series.metric],
                request_rate=max(loads.get(series.service, [0])) or None,
                load_ratio=load_ratios.get(series.service, typical_load_ratio),
                has_utilization=bool(series.kind.resource)
                and (series.service, series.kind.resource) in utilized_resources,
            )
            change_time = change_times.get(series.service, -math.inf)
            candidates[series.service, series.metric].append(
                _score_series(series, levels, context, windows, change_time)
            )
    strongest = _discount_tail_latencies([_select_strongest(group) for group in candidates.values()])
    return [
        *map(_build_anomaly, strongest),
        *_detect_stopped_reporting(all_series),
        *_detect_stopped_serving(load_levels),
    ]


@dataclass(frozen=True, kw_only=True, slots=True)
class _Candidate:
    series: Series
    shift: Shift
    score: float
    onset: float | None
    notes: list[str]
    has_weak_baseline: bool


def _add_missing_baselines(
    all_series: Sequence[Series], levels_by_series: Mapping[Series, Levels], windows: TimeWindows
) -> None:
    """Append a baseline from elsewhere to each series that starts late, such as that of a new replica."""
    replicas: dict[tuple[str, str, str], list[Series]] = defaultdict(list)
    for series in all_series:
        if series.labels:
            replicas[series.service, series.metric, series.dimensions].append(series)
    for group in replicas.values():
        first_time = min(series.times[0] for series in group)
        latest_start = min(first_time + MAX_ALERT_DELAY_SECONDS / 2, windows.split)
        older_values = [
            series.values[series.times < windows.split] for series in group if series.times[0] < latest_start
        ]
        new_replicas = [series for series in group if series.times[0] >= latest_start and series in levels_by_series]
        if older_values and new_replicas:
            baseline = estimate_baseline(np.concatenate(older_values), OTHER_REPLICAS_NOTE)
            for series in new_replicas:
                levels_by_series[series].baselines[:] = [baseline]

    levels_by_metric = defaultdict(list)
    for series, levels in levels_by_series.items():
        if levels.baselines:
            levels_by_metric[series.metric].append(levels.baselines[0].level)
    typical_levels = {metric: median(levels) for metric, levels in levels_by_metric.items()}
    reporting_services = {series.service for series in all_series if series.times[0] < windows.split}
    for series, levels in levels_by_series.items():
        if levels.baselines or series.service not in reporting_services or series.kind.is_higher_better:
            continue
        if series.kind.signal in (Signal.ERRORS, Signal.DISK_TRAFFIC):
            levels.baselines.append(Baseline(0, 0))  # These are exported only after their first event.
        elif series.kind.signal is Signal.LATENCY and series.metric in typical_levels:
            level = typical_levels[series.metric]
            levels.baselines.append(Baseline(level, UNKNOWN_BASELINE_SPREAD * level, OTHER_SERVICES_NOTE))


def _score_series(
    series: Series, levels: Levels, context: MetricContext, windows: TimeWindows, change_time: float
) -> _Candidate:
    """Weight the shift of `series` by its novelty, its onset and its number of samples."""
    shift = measure_shift(series.kind, levels, context)
    before = shift.baseline.level
    notes = [shift.baseline.note] if shift.baseline.note else []
    saturation = 0.0
    if context.peers.is_utilization:
        increase = max(0, min(shift.after, SATURATED_PERCENT) - max(before, BUSY_PERCENT))
        saturation = increase / (SATURATED_PERCENT - BUSY_PERCENT)
    if saturation > 0.5:
        notes.append("near its limit")
    if shift.signal is Signal.OUTBOUND:
        notes.append("measures its callees")
    weight = shift.weight * levels.after_count / (levels.after_count + HALF_WEIGHT_SAMPLE_COUNT)
    score = (shift.score + SATURATION_SCORE * saturation) * weight
    onset = None
    if score > MIN_RECORDED_SCORE and shift.after != before:
        onset, novelty = find_episode(levels, before, shift.after, windows, change_time)
        if shift.baseline.note == OTHER_REPLICAS_NOTE:
            novelty = 1.0
        score = (shift.score * novelty + SATURATION_SCORE * saturation) * novelty * weight
        if not shift.is_worse and onset < windows.split - MAX_ALERT_DELAY_SECONDS:
            score *= EARLY_RECOVERY_WEIGHT
        if novelty < 0.9:
            notes.append("also seen in the baseline")
    has_weak_baseline = shift.baseline.note == OTHER_SERVICES_NOTE
    if levels.times.size < series.times.size:
        has_weak_baseline |= 2 * levels.before_count < int(series.times.searchsorted(windows.split))
    return _Candidate(
        series=series, shift=shift, score=score, onset=onset, notes=notes, has_weak_baseline=has_weak_baseline
    )


def _select_strongest(group: Sequence[_Candidate]) -> _Candidate:
    """Return the strongest of the series of one service and metric, noting how many of them changed."""
    strongest = max(group, key=lambda candidate: candidate.score)
    if len(group) > 1 and strongest.score >= MIN_NOTABLE_SCORE:
        changed_count = sum(candidate.score >= strongest.score / 2 for candidate in group)
        strongest.notes.append(f"{changed_count} of {len(group)} series changed")
    return strongest


def _discount_tail_latencies(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Reduce the score of a latency percentile to the extent that the service's median or mean did not increase."""
    central_scores: dict[str, float] = {}
    for candidate in candidates:
        series = candidate.series
        if series.kind.signal is Signal.LATENCY and not series.kind.is_tail:
            score = candidate.score if candidate.shift.is_worse else 0
            central_scores[series.service] = max(score, central_scores.get(series.service, 0))

    def discount_candidate(candidate: _Candidate) -> _Candidate:
        central_score = central_scores.get(candidate.series.service, math.inf)
        if candidate.shift.signal is not Signal.LATENCY or candidate.score <= central_score:
            return candidate
        return replace(candidate, score=central_score + TAIL_ONLY_WEIGHT * (candidate.score - central_score))

    return list(map(discount_candidate, candidates))


def _build_anomaly(candidate: _Candidate) -> Anomaly:
    shift = candidate.shift
    name = sanitize_text(candidate.series.name)
    summary = f"{name} {format_number(shift.baseline.level)} -> {format_number(shift.after)}"
    increase = abs(shift.after - shift.baseline.level) if shift.signal.is_symptom else 0
    return Anomaly(
        service=candidate.series.service,
        signal=shift.signal,
        score=candidate.score,
        description=", ".join([summary, *candidate.notes]),
        quoted=(name,),
        onset=candidate.onset,
        is_degradation=shift.is_worse,
        has_weak_baseline=candidate.has_weak_baseline,
        metric=candidate.series.metric,
        increase=increase,
        impact=0 if shift.baseline.note == OTHER_SERVICES_NOTE else shift.impact,
    )


def _detect_stopped_reporting(all_series: Sequence[Series]) -> list[Anomaly]:
    """Detect services whose resource metrics end early. Unlike latency, those metrics do not depend on traffic."""
    end_times: dict[str, float] = {}
    for series in all_series:
        if series.kind.signal is Signal.RESOURCE:
            end_times[series.service] = max(float(series.times[-1]), end_times.get(series.service, -math.inf))
    median_end_time = median(end_times.values()) if end_times else 0
    if median_end_time <= MAX_ALERT_DELAY_SECONDS:
        return []
    return [
        Anomaly(
            service=service,
            signal=Signal.RESOURCE,
            score=STOPPED_REPORTING_SCORE * Signal.RESOURCE.weight,
            description=f"stopped reporting resource metrics at {end_time:+.0f}s",
            onset=end_time,
        )
        for service, end_time in end_times.items()
        if -MAX_ALERT_DELAY_SECONDS <= end_time <= median_end_time / 3
    ]


def _detect_stopped_serving(load_levels: Mapping[str, Levels]) -> list[Anomaly]:
    """Detect services whose steady request rate falls to zero. Their callees' rates do too, but are usually lower."""
    baselines = {service: levels.baselines[0] for service, levels in load_levels.items()}
    max_rate = max((baseline.level for baseline in baselines.values()), default=0)
    return [
        Anomaly(
            service=service,
            signal=Signal.OTHER_METRIC,
            score=STOPPED_SERVING_SCORE * baseline.level / max_rate,
            description=f"stopped completing requests, rate {format_number(baseline.level)} -> 0",
        )
        for service, baseline in baselines.items()
        if load_levels[service].low == 0 and baseline.level > 4 * baseline.spread
    ]

"""Detection of log patterns that became more frequent, and of log statements that are no longer executed."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from rcalab.telemetry.anomalies.callees import NO_SERVICE, ServiceNameIndex
from rcalab.telemetry.anomalies.grouping import IndexArray, iterate_groups
from rcalab.telemetry.anomalies.log_patterns import LogPattern, PatternedLogs, summarize_stack_trace
from rcalab.telemetry.anomalies.request_counts import Exposure, StatementCoverage
from rcalab.telemetry.anomalies.scoring import (
    CHI_SQUARE_CRITICAL_VALUE,
    MAX_EFFECTIVE_TRIALS,
    MIN_RECORDED_SCORE,
    ZERO_BASELINE_NOISE_RATIO,
    Anomaly,
    Counts,
    collect_traces,
    combine_baseline_scores,
    compute_anomaly_score,
    count_windows,
    format_rate_change,
)
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.formatting import sanitize_text

MAX_ERROR_CHARS = 300  # Error lines are shown at greater length, because the cause of an exception comes last.
MAX_EXAMPLE_CHARS = 120
NON_ERROR_WEIGHT = 0.4  # Replaces the signal's weight, because non-error patterns vary with the mix of requests.
REQUEST_MIX_WEIGHT = 0.15
BASELINE_SEGMENT_COUNT = 6  # A statement is regular if it occurs in most of this many parts of the baseline.
MIN_LINES_FOR_EXPOSURE = 20
MAX_SAMPLED_LINES = 50
CONNECTION_ERROR_PATTERN = re.compile(
    r"refused|unavailable|unreachable|no (instances|healthy|route|such host)|(not|to|n't) (reach|connect|resolve)", re.I
)


def quote_example(pattern: LogPattern, max_chars: int = MAX_EXAMPLE_CHARS) -> str:
    return sanitize_text(summarize_stack_trace(pattern.example), MAX_ERROR_CHARS if pattern.is_error else max_chars)


def format_time_range(pattern: Mapping[str, Any]) -> str:
    """Format when `pattern` occurred, which distinguishes a new error from a chronic one."""
    return f"from {pattern['first_time']:+.0f}s to {pattern['last_time']:+.0f}s"


def detect_log_anomalies(
    logs: PatternedLogs,
    exposures: Mapping[str, Exposure],
    coverages: Mapping[int, StatementCoverage],
    name_index: ServiceNameIndex,
) -> list[Anomaly]:
    """Detect the patterns that became more frequent, and the non-error ones that became less frequent.

    `exposures` has the request counts by service, and `coverages` has the traced statements by pattern.
    """
    all_counts = count_windows(logs.window)
    service_counts: dict[str, Counts] = defaultdict(lambda: Counts(0, 0, 0))
    for pattern in logs.patterns:
        if not pattern.is_error:
            service_counts[pattern.service] = service_counts[pattern.service].add_counts(pattern.counts)
    anomalies = []
    for index, rows in enumerate(iterate_groups(logs.pattern)):
        pattern = logs.patterns[index]
        exposure = exposures.get(pattern.service)
        increase = _detect_increase(pattern, logs, rows, all_counts, exposure)
        candidates = [increase]
        if increase and pattern.is_error and CONNECTION_ERROR_PATTERN.search(pattern.example):
            candidates += _detect_unreachable_services(increase, logs, rows[pattern.counts.before :], name_index)
        if index in coverages:
            candidates.append(_build_missing_statement(pattern, coverages[index]))
        elif not pattern.is_error and _is_regular(rows[: pattern.counts.before], all_counts.before):
            candidates.append(_detect_decrease(pattern, service_counts[pattern.service], all_counts, exposure))
        anomalies += [anomaly for anomaly in candidates if anomaly]
    return anomalies


def _compute_ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def _detect_increase(
    pattern: LogPattern, logs: PatternedLogs, rows: IndexArray, all_counts: Counts, exposure: Exposure | None
) -> Anomaly | None:
    counts = pattern.counts
    # Periods are compared by their line counts, because recordings have gaps.
    early_ratio = _compute_ratio(all_counts.after, all_counts.early)
    before_ratio = _compute_ratio(all_counts.after, all_counts.before)
    if exposure and not pattern.is_error and exposure.max_ratio > before_ratio:
        early_ratio *= _compute_ratio(exposure.max_ratio, before_ratio)
        before_ratio = exposure.max_ratio

    def score_increase(baseline_count: int, ratio: float) -> float:
        expected = baseline_count * ratio
        noise = expected + math.sqrt(expected + 1) + ratio + ZERO_BASELINE_NOISE_RATIO * counts.after
        return compute_anomaly_score(counts.after - expected, noise)

    early_score = score_increase(counts.early, early_ratio)
    before_score = score_increase(counts.before, before_ratio)
    score = combine_baseline_scores(early=early_score, before=before_score)
    score *= Signal.LOG_PATTERNS.weight if pattern.is_error else NON_ERROR_WEIGHT
    if score <= MIN_RECORDED_SCORE:
        return None
    noun = "error log" if pattern.is_error else "log message"
    if counts.early:
        expected = counts.early * early_ratio if early_score > before_score else counts.before * before_ratio
        summary = f"more frequent {noun}, {counts.after} lines after the alert instead of the usual {expected:.0f},"
    else:
        summary = f"new {noun}, {counts.before + counts.after} lines"
    example = quote_example(pattern)
    time_range = format_time_range({"first_time": pattern.first_time, "last_time": pattern.last_time})
    return Anomaly(
        service=pattern.service,
        signal=Signal.LOG_PATTERNS,
        score=score,
        description=f'{summary} {time_range}: "{example}"',
        quoted=(example,),
        traces=collect_traces(logs.trace[rows[counts.before :]]) if pattern.is_error else frozenset(),
        onset=None if counts.early else pattern.first_time,
        is_degradation=pattern.is_error,
    )


def _detect_unreachable_services(
    increase: Anomaly, logs: PatternedLogs, after_rows: IndexArray, name_index: ServiceNameIndex
) -> list[Anomaly]:
    """Divide the score of a connection error's `increase` among the other services that its lines name."""
    sample = after_rows[:: math.ceil(len(after_rows) / MAX_SAMPLED_LINES)]
    # The service is named near the cause, which in a long message is not at the start.
    excerpts = [
        message[max(match.start() - MAX_EXAMPLE_CHARS, 0) :]
        if (match := CONNECTION_ERROR_PATTERN.search(message))
        else ""
        for message in logs.source["message"].gather(logs.source_row[sample]).fill_null("")
    ]
    is_other_service = np.array([service != increase.service for service in name_index.service_names])
    named_services = name_index.find_named_services(excerpts, np.arange(len(sample)), is_other_service)
    return [
        Anomaly(
            service=name_index.service_names[service],
            signal=Signal.UNREACHABLE,
            score=increase.score * count / len(sample) * Signal.UNREACHABLE.weight,
            description=f"named in about {round(len(after_rows) * count / len(sample))} connection errors that "
            f"{increase.service} logged after the alert",
            related_services=(increase.service,),
            traces=increase.traces,
            onset=increase.onset,
        )
        for service, count in Counter(named_services.tolist()).items()
        if service != NO_SERVICE
    ]


def _is_regular(baseline_rows: IndexArray, baseline_line_count: int) -> bool:
    """Return whether `baseline_rows` are spread over the baseline, unlike startup messages or those of a batch job."""
    if len(baseline_rows) < BASELINE_SEGMENT_COUNT:
        return False
    segments = np.bincount(baseline_rows * BASELINE_SEGMENT_COUNT // baseline_line_count)
    return bool(np.count_nonzero(segments) > BASELINE_SEGMENT_COUNT / 2)


def _detect_decrease(
    pattern: LogPattern, service_counts: Counts, all_counts: Counts, exposure: Exposure | None
) -> Anomaly | None:
    """Compare the count of `pattern` with its service's request count, or else with the other log lines."""
    counts = pattern.counts
    sibling_counts = service_counts.subtract_counts(counts)
    other_counts = all_counts.subtract_counts(service_counts)
    if exposure:
        ratio = exposure.min_ratio
        weight = Signal.LOG_PATTERNS.weight
        if other_counts.before >= MIN_LINES_FOR_EXPOSURE:  # All logs decrease if their collector fails.
            ratio = min(ratio, 2 * other_counts.after / other_counts.before)
    elif sibling_counts.before:
        # The lower estimate allows for less traffic to this service, and for a flood of lines from another one.
        ratio = min(sibling_counts.after / sibling_counts.before, all_counts.after / all_counts.before)
        weight = NON_ERROR_WEIGHT
    else:
        return None
    expected = counts.before * ratio
    if counts.after >= expected:
        return None
    # If other statements make up for the lines, the service is only receiving different requests.
    gained_count = sibling_counts.after - sibling_counts.before * ratio
    if gained_count > (expected - counts.after) / 2 and not (exposure and exposure.is_per_operation):
        weight = REQUEST_MIX_WEIGHT
    score = weight * _score_count_decrease(counts.before, counts.after, ratio)
    if score <= MIN_RECORDED_SCORE:
        return None
    example = quote_example(pattern)
    basis = "its request count predicts" if exposure else "its other log lines predict"
    return Anomaly(
        service=pattern.service,
        signal=Signal.LOG_PATTERNS,
        score=score,
        description=f"missing log statement, {counts.before} -> {counts.after} lines, although {basis} "
        f'{expected:.0f}: "{example}"',
        quoted=(example,),
    )


def _score_count_decrease(before_count: int, after_count: int, exposure_ratio: float) -> float:
    """Score the likelihood-ratio statistic of two Poisson counts, scaled by the fraction of lines that is missing."""
    total = before_count + after_count
    expected_before = total / (1 + exposure_ratio)
    statistic = 2 * before_count * math.log(before_count / expected_before)
    if after_count:
        statistic += 2 * after_count * math.log(after_count / (total - expected_before))
    statistic *= min(MAX_EFFECTIVE_TRIALS / total, 1)
    missing_fraction = 1 - after_count / (before_count * exposure_ratio)
    return compute_anomaly_score(statistic - CHI_SQUARE_CRITICAL_VALUE, 1) * missing_fraction**2


def _build_missing_statement(pattern: LogPattern, coverage: StatementCoverage) -> Anomaly | None:
    if coverage.score <= MIN_RECORDED_SCORE:
        return None
    example = quote_example(pattern)
    rates = format_rate_change(coverage.missing_counts, coverage.request_counts)
    return Anomaly(
        service=pattern.service,
        signal=Signal.SKIPPED_LOGS,
        score=coverage.score * Signal.SKIPPED_LOGS.weight,
        description=f'missing log statement "{example}" in "{coverage.operation}", absent from {rates} requests',
        quoted=(example, coverage.operation),
        traces=coverage.missing_traces,
    )

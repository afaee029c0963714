"""The requests that each service received, against which its log statements are counted."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rcalab.telemetry.anomalies.callees import NO_SERVICE
from rcalab.telemetry.anomalies.grouping import (
    NO_HASH,
    IndexArray,
    combine_hashes,
    find_rows,
    group_rows,
    iterate_groups,
    sort_rows_by_id,
)
from rcalab.telemetry.anomalies.log_patterns import PatternedLogs
from rcalab.telemetry.anomalies.scoring import (
    AFTER,
    MIN_RECORDED_SCORE,
    Counts,
    collect_traces,
    compute_time_windows,
    count_by_period,
    score_rate_decrease,
    score_rate_increase,
)
from rcalab.telemetry.anomalies.series import Series
from rcalab.telemetry.anomalies.span_tree import SpanTree

MIN_OPERATION_SHARE = 0.1  # Of a service's requests. A rarer operation cannot explain a regular log statement.
MIN_BASELINE_REQUESTS = 5
MIN_UNCONDITIONAL_RATE = 0.9  # A statement that this fraction of an operation's requests log is not in a branch.
CONDITIONAL_WEIGHT = 0.6  # Whether a branch is taken also depends on the content of the requests.
MAX_LOG_GAP_SECONDS = 15  # A request is assumed to be recorded in the logs if they have lines this close to it.


class Exposure(NamedTuple):
    """A service's requests after the alert, as a multiple of those before it."""

    min_ratio: float  # Over its operations.
    max_ratio: float
    is_per_operation: bool  # If false, a change in the mix of requests is not visible.


class StatementCoverage(NamedTuple):
    """How many requests to the operation that contains a log statement did not log it."""

    operation: str
    request_counts: Counts
    missing_counts: Counts
    score: float
    missing_traces: frozenset[int]


def measure_exposures(logs: PatternedLogs, tree: SpanTree, request_rates: Mapping[str, Series]) -> dict[str, Exposure]:
    """Return the exposure of each service over the time range of `logs`, from its spans or else from its metrics."""
    first_time, last_time = logs.time[0], logs.time[-1]
    split_time = compute_time_windows(first_time, last_time).split
    if not first_time < split_time < last_time:
        return {}
    exposures = {}
    for service, series in request_rates.items():
        start, split, end = series.times.searchsorted((first_time, split_time, last_time)).tolist()
        if (before_total := series.values[start:split].sum()) > 0 and split < len(series.times):
            rate_ratio = series.values[split : max(end, split + 1)].mean() * (split - start) / before_total
            ratio = float(rate_ratio * (last_time - split_time) / (split_time - first_time))
            exposures[service] = Exposure(ratio, ratio, is_per_operation=False)

    is_untraced_call = (tree.callee != NO_SERVICE) & ~tree.has_remote_child & ~tree.is_unanswered
    rows = np.flatnonzero((tree.is_entry | is_untraced_call) & (tree.time >= first_time) & (tree.time <= last_time))
    services = np.where(tree.is_entry[rows], tree.service[rows], tree.callee[rows])
    operations = group_rows(services, tree.operation[rows])
    all_counts = count_by_period(operations.ids, AFTER * (tree.time[rows] >= split_time), operations.size)
    counts_by_service = defaultdict(list)
    for service_index, counts in zip(services[operations.first_rows].tolist(), all_counts, strict=True):
        counts_by_service[tree.service_names[service_index]].append(counts)
    for service, operation_counts in counts_by_service.items():
        min_count = max(MIN_OPERATION_SHARE * sum(counts.before for counts in operation_counts), MIN_BASELINE_REQUESTS)
        if ratios := [counts.after / counts.before for counts in operation_counts if counts.before >= min_count]:
            all_ratios = [counts.after / counts.before for counts in operation_counts if counts.before]
            exposures[service] = Exposure(min(ratios), max(all_ratios), is_per_operation=True)
    return exposures


def measure_coverages(logs: PatternedLogs, tree: SpanTree) -> dict[int, StatementCoverage]:
    """Return the coverage of each non-error pattern by joining on trace ids."""
    request_rows = _list_logged_requests(logs, tree)
    if not request_rows.size:
        return {}
    line_rows, request_indices = _join_lines(logs, tree, request_rows)
    operations = tree.operation[request_rows]
    windows = tree.window[request_rows]
    request_counts = count_by_period(operations, windows, len(tree.operation_names))
    pairs = group_rows(logs.pattern[line_rows], operations[request_indices])
    logged_counts = count_by_period(pairs.ids, windows[request_indices], pairs.size)

    # A trace can call several operations of a service. The statement belongs to the one that logs it most often.
    candidates_by_pattern = defaultdict(list)
    for pair, (first_row, logged) in enumerate(zip(pairs.first_rows.tolist(), logged_counts, strict=True)):
        requests = request_counts[operations[request_indices[first_row]]]
        pattern = int(logs.pattern[line_rows[first_row]])
        if not logs.patterns[pattern].is_error:
            candidates_by_pattern[pattern].append((-logged.before, _score_coverage(logged, requests), pair))

    pair_rows = list(iterate_groups(pairs.ids))
    operation_requests = list(iterate_groups(operations))
    coverages = {}
    for pattern, candidates in candidates_by_pattern.items():
        _, score, pair = min(candidates)
        logged_requests = request_indices[pair_rows[pair]]
        operation = operations[logged_requests[0]]
        missing_rows = request_rows[:0]
        if score > MIN_RECORDED_SCORE:
            missing_rows = request_rows[np.setdiff1d(operation_requests[operation], logged_requests)]
        coverages[pattern] = StatementCoverage(
            operation=tree.quote_operation(request_rows[logged_requests[0]]),
            request_counts=request_counts[operation],
            missing_counts=request_counts[operation].subtract_counts(logged_counts[pair]),
            score=score,
            missing_traces=collect_traces(tree.trace[missing_rows[tree.window[missing_rows] == AFTER]]),
        )
    return coverages


def _score_coverage(logged: Counts, requests: Counts) -> float:
    """Score the decrease in the fraction of `requests` that log a statement."""
    if logged.before < MIN_BASELINE_REQUESTS:
        return 0
    is_unconditional = logged.before >= MIN_UNCONDITIONAL_RATE * requests.before
    if is_unconditional or logged.early >= max(MIN_UNCONDITIONAL_RATE * requests.early, MIN_BASELINE_REQUESTS):
        return score_rate_increase(requests.subtract_counts(logged), requests)
    return CONDITIONAL_WEIGHT * score_rate_decrease(logged, requests)


def _list_logged_requests(logs: PatternedLogs, tree: SpanTree) -> IndexArray:
    """Return one entry span for each trace and operation, except where the logs have a gap."""
    if not logs.trace.any():
        return np.empty(0, np.intp)
    rows = np.flatnonzero(tree.is_entry & (tree.trace != NO_HASH))
    rows = rows[group_rows(tree.trace[rows], tree.operation[rows]).first_rows]
    # The bounds exclude a request that was still running when the logs ended.
    start_times = tree.time[rows]
    end_times = start_times + tree.duration[rows]
    padded_times = np.concatenate(([-np.inf], logs.time, [np.inf]))
    previous_times = padded_times[logs.time.searchsorted(start_times, "right")]
    next_times = padded_times[logs.time.searchsorted(end_times) + 1]
    return rows.compress(
        (start_times - previous_times < MAX_LOG_GAP_SECONDS) & (next_times - end_times < MAX_LOG_GAP_SECONDS)
    )


def _join_lines(logs: PatternedLogs, tree: SpanTree, request_rows: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Pair one line of each trace and pattern with each request of that trace to its service.

    Returns the rows of the lines, and the indices into `request_rows`.
    """
    service_indices = {service: index for index, service in enumerate(tree.service_names)}
    pattern_services = np.array([service_indices[pattern.service] for pattern in logs.patterns])
    line_rows = group_rows(logs.trace, logs.pattern).first_rows
    request_keys = combine_hashes(tree.trace[request_rows], tree.service[request_rows])
    visits = group_rows(request_keys)
    line_keys = combine_hashes(logs.trace[line_rows], pattern_services[logs.pattern[line_rows]])
    line_visits = find_rows(line_keys, request_keys[visits.first_rows])
    line_rows, line_visits = line_rows[line_visits >= 0], line_visits[line_visits >= 0]

    visit_sizes = np.bincount(visits.ids)
    match_counts = visit_sizes[line_visits]
    visit_starts = (visit_sizes.cumsum() - visit_sizes)[line_visits]
    offsets = np.arange(match_counts.sum()) - np.repeat(match_counts.cumsum() - match_counts, match_counts)
    request_indices = sort_rows_by_id(visits.ids)[np.repeat(visit_starts, match_counts) + offsets]
    return np.repeat(line_rows, match_counts), request_indices

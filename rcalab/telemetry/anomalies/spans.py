"""Detection of added latency, within a service or between two services, and of new errors in spans."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from rcalab.telemetry.anomalies.callees import NO_SERVICE
from rcalab.telemetry.anomalies.grouping import group_rows, iterate_groups
from rcalab.telemetry.anomalies.scoring import (
    AFTER,
    MAX_ALERT_DELAY_SECONDS,
    MIN_RECORDED_SCORE,
    Anomaly,
    collect_traces,
    count_by_period,
    count_windows,
    format_rate_change,
    score_rate_increase,
)
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.anomalies.slowdowns import LatencySample, Slowdown, measure_slowdown
from rcalab.telemetry.anomalies.span_tree import NO_PARENT, SpanTree

MIN_LEAF_FRACTION = 0.9  # An operation is a leaf operation if more than this fraction of its spans are leaves.
# Added time below this fraction of the time of all requests is noise, so that a rare operation needs a larger delay.
MIN_REQUEST_TIME_FRACTION = 0.003


def detect_span_anomalies(tree: SpanTree) -> list[Anomaly]:
    is_root = (tree.parent == NO_PARENT) & (tree.window < AFTER)
    request_count = np.count_nonzero((tree.parent == NO_PARENT) & (tree.window == AFTER))
    request_seconds = float(np.median(tree.duration[is_root])) * request_count if is_root.any() else 0
    min_total_seconds = MIN_REQUEST_TIME_FRACTION * request_seconds
    return [
        *_detect_slow_operations(tree, min_total_seconds),
        *_detect_slow_edges(tree, min_total_seconds),
        *_detect_errors(tree),
        *_detect_unanswered_calls(tree),
    ]


def _detect_slow_operations(tree: SpanTree, min_total_seconds: float) -> list[Anomaly]:
    # A leaf span of a non-leaf operation may have lost its children, which would inflate its self time.
    is_leaf_operation = np.bincount(tree.operation, tree.is_leaf) > MIN_LEAF_FRACTION * np.bincount(tree.operation)
    is_complete = ~tree.is_leaf | is_leaf_operation[tree.operation]
    # A leaf that no other service called may be an untraced call, and a span with a remote child includes network time.
    is_local_leaf = tree.is_leaf & ((tree.caller == tree.service) | (tree.caller == NO_SERVICE))
    may_be_call = is_local_leaf | tree.has_remote_child
    included_rows = np.flatnonzero((tree.callee == NO_SERVICE) & is_complete)
    anomalies = []
    for group in iterate_groups(group_rows(tree.operation[included_rows], may_be_call[included_rows]).ids):
        rows = included_rows[group]
        sample = LatencySample(tree.time[rows], tree.window[rows], tree.self_time[rows])
        slowdown = measure_slowdown(sample, min_total_seconds)
        if slowdown.score <= MIN_RECORDED_SCORE:
            continue
        signal = Signal.CALL_TIME if may_be_call[rows[0]] else Signal.SELF_TIME
        quantity = "duration" if may_be_call[rows[0]] else "self time"
        operation = tree.quote_operation(rows[0])
        anomalies.append(
            Anomaly(
                service=tree.get_service(rows[0]),
                signal=signal,
                score=slowdown.score * signal.weight,
                description=f'{quantity} of "{operation}" {slowdown.description}',
                quoted=(operation,),
            )
        )
    return anomalies


@dataclass(frozen=True, kw_only=True)
class _Edge:
    caller: str
    callee: str
    is_untraced: bool
    slowdown: Slowdown


def _detect_slow_edges(tree: SpanTree, min_total_seconds: float) -> list[Anomaly]:
    calls = tree.calls
    delays = np.where(calls.is_untraced, tree.duration[calls.row], calls.gap)
    timed_calls = np.flatnonzero(~np.isnan(delays) & ~tree.is_unanswered[calls.row])
    groups = group_rows(calls.caller[timed_calls], calls.callee[timed_calls], calls.is_untraced[timed_calls])
    samples = {}  # By the index of the edge's first call.
    for group in iterate_groups(groups.ids):
        indices = timed_calls[group]
        rows = calls.row[indices]
        sample = LatencySample(tree.time[rows], tree.window[rows], delays[indices])
        if sample.after.size:
            samples[indices[0]] = sample
    if not samples:
        return []

    # Edges have similar delays, so the median over edges substitutes for a baseline that is missing or too short.
    medians = [sample.after_median for index, sample in samples.items() if not calls.is_untraced[index]]
    peer_median = median_low(medians) if medians else None
    has_short_baseline = tree.time[calls.row[timed_calls[0]]] >= -MAX_ALERT_DELAY_SECONDS
    edges = []
    for index, sample in samples.items():
        is_untraced = bool(calls.is_untraced[index])
        uses_peer_baseline = not is_untraced and (has_short_baseline or not sample.before.size)
        edges.append(
            _Edge(
                caller=tree.service_names[calls.caller[index]],
                callee=tree.service_names[calls.callee[index]],
                is_untraced=is_untraced,
                slowdown=measure_slowdown(sample, min_total_seconds, peer_median if uses_peer_baseline else None),
            )
        )
    return _build_edge_anomalies(edges)


def _build_edge_anomalies(edges: Sequence[_Edge]) -> list[Anomaly]:
    """Attribute the delay on each slow edge to its callee, unless more of its caller's edges are slow too."""
    incoming_scores = defaultdict(list)
    all_scores = defaultdict(list)
    for edge in edges:
        incoming_scores[edge.callee].append(edge.slowdown.score)
        all_scores[edge.callee].append(edge.slowdown.score)
        all_scores[edge.caller].append(edge.slowdown.score)
    for scores in (*incoming_scores.values(), *all_scores.values()):
        scores.sort()

    anomalies = []
    for edge in edges:
        if edge.slowdown.score <= MIN_RECORDED_SCORE:
            continue
        callee_scores = incoming_scores[edge.callee]
        caller_scores = all_scores[edge.caller]
        callee_slow_count = len(callee_scores) - bisect(callee_scores, edge.slowdown.score / 2)
        caller_slow_count = len(caller_scores) - bisect(caller_scores, edge.slowdown.score / 2)
        is_caller_at_fault = (
            caller_slow_count > callee_slow_count
            and caller_slow_count / len(caller_scores) > callee_slow_count / len(callee_scores) / 2
        )
        if is_caller_at_fault:
            location = (
                f"network latency rose on {caller_slow_count} of its {len(caller_scores)} edges; to {edge.callee}"
            )
        elif edge.is_untraced:
            location = f"latency of calls from {edge.caller}"
        else:
            location = f"network latency from its caller {edge.caller}"
        anomalies.append(
            Anomaly(
                service=edge.caller if is_caller_at_fault else edge.callee,
                signal=Signal.NETWORK,
                score=edge.slowdown.score * Signal.NETWORK.weight,
                description=f"{location} {edge.slowdown.description}",
                related_services=(edge.callee if is_caller_at_fault else edge.caller,),
            )
        )
    return anomalies


def _detect_errors(tree: SpanTree) -> list[Anomaly]:
    """Attribute new errors to the service in which they originate, which for a failed client span is the callee."""
    is_origin = tree.is_error_origin & ~tree.is_unanswered
    is_failing_operation = np.bincount(tree.operation[is_origin], minlength=len(tree.operation_names)) > 0
    included_rows = np.flatnonzero(is_failing_operation[tree.operation])
    origin_services = np.where(tree.callee != NO_SERVICE, tree.callee, tree.service)
    anomalies = []
    for group in iterate_groups(group_rows(tree.operation[included_rows], origin_services[included_rows]).ids):
        rows = included_rows[group]
        failed_rows = rows[is_origin[rows]]
        hits = count_windows(tree.window[failed_rows])
        trials = count_windows(tree.window[rows])
        score = score_rate_increase(hits, trials)
        if score > MIN_RECORDED_SCORE:
            operation = tree.quote_operation(rows[0])
            anomalies.append(
                Anomaly(
                    service=tree.service_names[origin_services[rows[0]]],
                    signal=Signal.SPAN_ERRORS,
                    score=score * Signal.SPAN_ERRORS.weight,
                    description=f'errors originate in "{operation}", {format_rate_change(hits, trials)} spans',
                    quoted=(operation,),
                    traces=collect_traces(tree.trace[failed_rows[hits.before :]]),
                    onset=float(tree.time[failed_rows[hits.early]]),
                )
            )
    return anomalies


def _detect_unanswered_calls(tree: SpanTree) -> list[Anomaly]:
    """Detect the services that stopped responding: calls to them fail, and they have no spans for those calls."""
    calls = tree.calls
    failed_calls = np.flatnonzero(tree.is_unanswered[calls.row])
    if not failed_calls.size:
        return []
    call_counts = count_by_period(calls.callee, tree.window[calls.row], len(tree.service_names))
    anomalies = []
    for group in iterate_groups(group_rows(calls.callee[failed_calls]).ids):
        rows = calls.row[failed_calls[group]]
        callee = tree.callee[rows[0]]
        hits = count_windows(tree.window[rows])
        score = score_rate_increase(hits, call_counts[callee])
        if score > MIN_RECORDED_SCORE:
            callers = tuple(tree.service_names[index] for index in dict.fromkeys(tree.service[rows].tolist()))[:2]
            rates = format_rate_change(hits, call_counts[callee])
            anomalies.append(
                Anomaly(
                    service=tree.service_names[callee],
                    signal=Signal.FAILED_CALLS,
                    score=score * Signal.FAILED_CALLS.weight,
                    description=f"not responding, calls from {' and '.join(callers)} failed with no server span, "
                    f"{rates} calls",
                    related_services=callers,
                    traces=collect_traces(tree.trace[rows[hits.before :]]),
                    onset=float(tree.time[rows[hits.early]]),
                )
            )
    return anomalies

"""Detection of code faults from requests that deviate from their usual path, skipping calls or log statements."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from rcalab.telemetry.anomalies.callees import NO_SERVICE
from rcalab.telemetry.anomalies.grouping import NO_HASH, IndexArray, group_rows
from rcalab.telemetry.anomalies.log_patterns import ERROR_TEXT_PATTERN, PatternedLogs, summarize_stack_trace
from rcalab.telemetry.anomalies.logs import quote_example
from rcalab.telemetry.anomalies.request_counts import StatementCoverage
from rcalab.telemetry.anomalies.scoring import AFTER, Anomaly, format_rate_change
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.anomalies.span_tree import NO_PARENT, SpanTree
from rcalab.telemetry.anomalies.transitions import NO_STEP, Deviation, Sequences, find_deviations
from rcalab.telemetry.formatting import sanitize_text

MAX_STEP_CHARS = 80


def detect_skipped_calls(tree: SpanTree) -> list[Anomaly]:
    """Detect deviations in the sequences of child spans."""
    step_callees = _fill_usual_callees(tree)
    steps = group_rows(tree.operation, step_callees)
    has_children = np.bincount(steps.ids, ~tree.is_leaf) > 0
    is_sequence = (step_callees == NO_SERVICE) & has_children[steps.ids] & (tree.trace != NO_HASH)
    rows = np.flatnonzero(is_sequence)
    child_rows = np.flatnonzero((tree.parent != NO_PARENT) & is_sequence[tree.parent])
    sequences = Sequences(tree.time[rows], tree.window[rows], tree.trace[rows], scope=steps.ids[rows])
    child_sequences = (is_sequence.cumsum() - 1)[tree.parent[child_rows]]

    @cache
    def is_error(step: int) -> bool:
        operation = tree.operation_names[tree.operation[steps.first_rows[step]]]
        return step != NO_STEP and bool(re.search(ERROR_TEXT_PATTERN, operation))

    failure_counts = np.bincount(steps.ids, tree.is_error_origin & (tree.window == AFTER))
    witnesses: dict[str, dict[tuple[str, int | None], list[Anomaly]]] = defaultdict(lambda: defaultdict(list))
    anomalies = []
    for deviation in find_deviations(sequences, child_sequences, steps.ids[child_rows], is_error):
        service = tree.get_service(steps.first_rows[deviation.scope])
        operations = {}
        callees = {}
        for step in (deviation.scope, deviation.previous_step, deviation.step, deviation.usual_step):
            if step != NO_STEP:
                row = steps.first_rows[step]
                operations[step] = tree.quote_operation(row)
                callee = tree.service_names[tree.service[row] if step_callees[row] == NO_SERVICE else step_callees[row]]
                if callee != service:
                    callees[step] = callee
        names = {step: f'"{operation}"' for step, operation in operations.items()}
        names |= {step: f"{names[step]} (to {callee})" for step, callee in callees.items()}
        anomalies.append(
            Anomaly(
                service=service,
                signal=Signal.SKIPPED_CALLS,
                score=deviation.score * Signal.SKIPPED_CALLS.weight,
                description=f"in {names[deviation.scope]}, {_describe_deviation(deviation, names, 'call')}",
                quoted=(*operations.values(), *callees.values()),
                traces=deviation.traces,
                onset=_get_onset(deviation),
            )
        )
        if preceding_callee := callees.get(deviation.previous_step):
            # Failures in separate operations are independent evidence. Otherwise only separate callers are.
            has_failed = 2 * failure_counts[deviation.scope] > deviation.hits.after
            witnesses[preceding_callee][service, deviation.scope if has_failed else None].append(anomalies[-1])
    return anomalies + [_build_bad_response(callee, list(groups.values())) for callee, groups in witnesses.items()]


def _fill_usual_callees(tree: SpanTree) -> IndexArray:
    """Return `tree.callee`, filled in for each client span that only lost its server span, if it is unambiguous."""
    rows = np.flatnonzero(tree.callee != NO_SERVICE)
    rows = rows[group_rows(tree.operation[rows], tree.callee[rows]).first_rows]
    usual_callees = np.full(len(tree.operation_names), NO_SERVICE)
    usual_callees[tree.operation[rows]] = tree.callee[rows]
    usual_callees[np.bincount(tree.operation[rows], minlength=len(usual_callees)) > 1] = NO_SERVICE
    is_lost = tree.is_leaf & ~tree.is_entry & (tree.callee == NO_SERVICE)
    return np.where(is_lost, usual_callees[tree.operation], tree.callee)


def _build_bad_response(callee: str, groups: Sequence[Sequence[Anomaly]]) -> Anomaly:
    """Score `callee` by the skipped calls that directly follow its response, which are in independent `groups`.

    One group may result from a fault in the caller, but two rarely do.
    """
    strongest = [max(group, key=lambda anomaly: anomaly.score) for group in groups]
    caller_anomalies = sorted(strongest, key=lambda anomaly: -anomaly.score)
    signal = Signal.BAD_REPLY
    score = caller_anomalies[0].score * signal.weight
    callers = tuple(dict.fromkeys(anomaly.service for anomaly in caller_anomalies[:2]))
    if len(caller_anomalies) > 1:
        geometric_mean = (caller_anomalies[0].score * caller_anomalies[1].score) ** 0.5
        if geometric_mean > score:
            signal = Signal.SKIPPED_CALLS
            score = geometric_mean
    traces = frozenset(trace for anomaly in caller_anomalies for trace in anomaly.traces)
    return Anomaly(
        service=callee,
        signal=signal,
        score=score,
        description=f"may return bad responses: {len(traces)} requests in {' and '.join(callers)} skipped their "
        "usual next call after calling it",
        related_services=callers,
        traces=traces,
        onset=caller_anomalies[0].onset,
    )


def detect_skipped_logs(logs: PatternedLogs, coverages: Mapping[int, StatementCoverage]) -> list[Anomaly]:
    """Detect deviations in the sequences of patterns that each trace logs in each service."""
    rows = np.flatnonzero(logs.trace != NO_HASH)
    if not rows.size:
        return []
    patterns = logs.patterns
    # Lines with equal timestamps have no inherent order, so any deterministic one is used.
    pattern_ranks = np.argsort(sorted(range(len(patterns)), key=lambda index: patterns[index].counts))
    if (np.diff(logs.time[rows]) == 0).any():
        rows = rows[np.lexsort((pattern_ranks[logs.pattern[rows]], logs.time[rows]))]
    services = list(dict.fromkeys(pattern.service for pattern in patterns))
    service_indices = {service: index for index, service in enumerate(services)}
    line_services = np.array([service_indices[pattern.service] for pattern in patterns])[logs.pattern[rows]]
    visits = group_rows(logs.trace[rows], line_services)
    first_rows = rows[visits.first_rows]
    scopes = line_services[visits.first_rows]
    sequences = Sequences(logs.time[first_rows], logs.window[first_rows], logs.trace[first_rows], scope=scopes)

    def is_error(step: int) -> bool:
        return step != NO_STEP and patterns[step].is_error

    anomalies = []
    for deviation in find_deviations(sequences, visits.ids, logs.pattern[rows], is_error):
        if not is_error(deviation.step) and _is_request_mix(deviation, coverages):
            continue
        examples = {
            step: sanitize_text(summarize_stack_trace(patterns[step].example), MAX_STEP_CHARS)
            for step in (deviation.previous_step, deviation.usual_step)
            if step != NO_STEP
        }
        if deviation.step != NO_STEP:
            examples[deviation.step] = quote_example(patterns[deviation.step], MAX_STEP_CHARS)
        names = {step: f'"{example}"' for step, example in examples.items()}
        anomalies.append(
            Anomaly(
                service=services[deviation.scope],
                signal=Signal.SKIPPED_LOGS,
                score=deviation.score * Signal.SKIPPED_LOGS.weight,
                description=_describe_deviation(deviation, names, "log statement"),
                quoted=tuple(examples.values()),
                traces=deviation.traces,
                onset=_get_onset(deviation),
            )
        )
    return anomalies


def _is_request_mix(deviation: Deviation, coverages: Mapping[int, StatementCoverage]) -> bool:
    """Return whether different requests explain `deviation`: it is at the first line, or no request lacks a line."""
    if deviation.previous_step == NO_STEP:
        return True
    coverage = coverages.get(deviation.usual_step)
    return coverage is not None and not coverage.missing_counts.after


def _get_onset(deviation: Deviation) -> float | None:
    return None if deviation.hits.early or deviation.is_pooled else deviation.first_time


def _describe_deviation(deviation: Deviation, names: Mapping[int, str], noun: str) -> str:
    """Describe `deviation`. `names` has the text of each of its steps, and `noun` says what a step is."""
    position = f"after {names[deviation.previous_step]}" if deviation.previous_step != NO_STEP else "at the start"
    if deviation.usual_step == NO_STEP:
        path = f"new {noun} {names[deviation.step]} {position}"
    elif deviation.step == NO_STEP or deviation.is_pooled:
        path = f"missing {noun} {names[deviation.usual_step]}, expected {position}"
    else:
        path = f"{noun} {names[deviation.step]} instead of the expected {names[deviation.usual_step]}"
    description = f"{path}, deviating in {format_rate_change(deviation.hits, deviation.trials)} requests"
    if (onset := _get_onset(deviation)) is not None:
        description += f", first at {onset:+.0f}s"
    if not deviation.is_harmful:
        description += ", possibly a different request mix"
    return description

"""Inference of the service that a client span calls, if that service has no span for the call."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rcalab.telemetry.anomalies.grouping import BoolArray, IndexArray, group_rows, iterate_groups
from rcalab.telemetry.anomalies.scoring import AFTER

if TYPE_CHECKING:
    from rcalab.telemetry.anomalies.span_tree import SpanTree

NO_SERVICE = -1
MAX_NAME_WORDS = 8
MAX_SCANNED_CHARS = 300
MIN_DURATION_RATIO = 3  # A refused connection is much faster than a response, and a timeout is much slower.
MAX_SURVIVING_FRACTION = 0.5  # Of the calls to a failing callee, relative to those to the operation's other callees.


class ServiceNameIndex:
    """Finds the services whose name or alias occurs in a text, ignoring case and separators."""

    def __init__(self, aliases_by_service: Mapping[str, Sequence[str]]) -> None:
        self.service_names = list(aliases_by_service)
        self._service_by_key = {
            re.sub(r"[\W_]+", "", name).lower(): index
            for index, (service, aliases) in enumerate(aliases_by_service.items())
            for name in (*aliases, service)
        }
        self._service_by_key.pop("", None)

    def find_named_services(self, texts: Sequence[str], indices: IndexArray, is_candidate: BoolArray) -> IndexArray:
        """Return the candidate service with the longest name in the text at each of `indices`, or NO_SERVICE."""
        services = np.full(len(texts), NO_SERVICE)
        if is_candidate.any():
            for index in np.flatnonzero(np.bincount(indices)).tolist():
                services[index] = self._find_service(texts[index], is_candidate)
        return np.asarray(services[indices])

    def _find_service(self, text: str, is_candidate: BoolArray) -> int:
        longest_key = ""
        for phrase in re.findall(r"\w+(?:[-. ]\w+)*", text[:MAX_SCANNED_CHARS].lower()):
            words = re.split("[-. ]", phrase.replace("_", ""))
            for start in range(len(words)):
                key = ""
                for word in words[start : start + MAX_NAME_WORDS]:
                    key += word
                    if key in self._service_by_key and is_candidate[self._service_by_key[key]]:
                        longest_key = max(longest_key, key, key=len)
        return self._service_by_key.get(longest_key, NO_SERVICE)


def infer_failed_callees(tree: SpanTree, name_index: ServiceNameIndex) -> tuple[IndexArray, IndexArray]:
    """Return the rows of the failed client spans that have no server span, and the service that each one called.

    The callee is the service that answers the same operation at other times. A client span that succeeded in the
    usual time is not included, because its server span was only lost.
    """
    is_answered = (tree.callee != NO_SERVICE) & tree.has_remote_child
    is_candidate = ~tree.is_entry & ~tree.has_remote_child & (tree.callee == NO_SERVICE)
    has_failed = tree.error | (
        tree.error[tree.parent] & (tree.caller == tree.service) & tree.is_error_origin[tree.parent]
    )
    last_times = np.full(len(tree.service_names), -np.inf)
    np.maximum.at(last_times, tree.service, tree.time)
    callees = np.full(len(tree.time), NO_SERVICE)

    operation_count = len(tree.operation_names)
    is_client_operation = np.bincount(tree.operation[is_answered], minlength=operation_count) > 0
    has_candidate = np.bincount(tree.operation[is_candidate], minlength=operation_count) > 0
    rows = np.flatnonzero((is_client_operation & has_candidate)[tree.operation] & (is_answered | is_candidate))
    for group in iterate_groups(group_rows(tree.operation[rows]).ids):
        answered_rows = rows[group][is_answered[rows[group]]]
        candidate_rows = rows[group][is_candidate[rows[group]]]
        durations = tree.duration[candidate_rows]
        usual_duration = np.sort(tree.duration[answered_rows])[len(answered_rows) // 2]
        is_unusual = (durations > usual_duration * MIN_DURATION_RATIO) | (
            durations < usual_duration / MIN_DURATION_RATIO
        )
        if (has_failed[candidate_rows] | is_unusual).any():
            callee = _choose_callees(tree, answered_rows, candidate_rows)
            # Without a status, only a callee that has no later span shows that the call failed.
            has_vanished = tree.time[candidate_rows] > last_times[callee]
            is_failed = tree.error[candidate_rows] | (has_vanished & (has_failed[candidate_rows] | is_unusual))
            callees[candidate_rows] = np.where(is_failed, callee, NO_SERVICE)

    # A failed call can have an operation of its own, such as a connection attempt, which names the callee.
    rows = np.flatnonzero(is_candidate & tree.error & tree.is_leaf & (callees == NO_SERVICE))
    if rows.size:
        has_vanished = np.isfinite(last_times) & (last_times < np.median(tree.time[rows]))
        named_services = name_index.find_named_services(tree.operation_names, tree.operation[rows], has_vanished)
        callees[rows] = np.where(named_services != tree.service[rows], named_services, NO_SERVICE)
    rows = np.flatnonzero(callees != NO_SERVICE)
    return rows, callees[rows]


def _choose_callees(tree: SpanTree, answered_rows: IndexArray, candidate_rows: IndexArray) -> IndexArray:
    """Return the likely callee of each of `candidate_rows`, which have the same operation as `answered_rows`.

    A generic operation, such as "HTTP GET", has several callees. It is resolved by the parent's operation, and then
    by which callee's calls decreased.
    """
    callees = tree.callee[answered_rows]
    if (callees == callees[0]).all():
        return np.full(len(candidate_rows), callees[0])
    before_counts: dict[int, Counter[int]] = defaultdict(Counter)
    after_counts: dict[int, Counter[int]] = defaultdict(Counter)
    columns = (tree.operation[tree.parent[answered_rows]], callees, tree.window[answered_rows])
    for (context, callee, window), count in Counter(zip(*(column.tolist() for column in columns), strict=True)).items():
        (after_counts if window == AFTER else before_counts)[context][callee] += count

    def choose_callee(context: int) -> int:
        ratios = {callee: after_counts[context][callee] / count for callee, count in before_counts[context].items()}
        # Of equal ratios the first is chosen, because a caller skips the calls that follow a failed one.
        lowest = min(ratios, key=ratios.__getitem__, default=NO_SERVICE)
        if len(ratios) > 1 and ratios[lowest] > MAX_SURVIVING_FRACTION * max(ratios.values()):
            return NO_SERVICE
        return lowest

    contexts = tree.operation[tree.parent[candidate_rows]].tolist()
    callee_by_context = {context: choose_callee(context) for context in set(contexts)}
    return np.array([callee_by_context[context] for context in contexts])

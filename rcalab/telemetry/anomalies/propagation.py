"""Adjusts the scores of anomalies by the call graph and by what the alert was about."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from rcalab.telemetry.anomalies.metric_kinds import classify_metric
from rcalab.telemetry.anomalies.scoring import MAX_ALERT_DELAY_SECONDS, MIN_NOTABLE_SCORE, MIN_RECORDED_SCORE, Anomaly
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.schema import Alert

type Edge = tuple[str, str]  # (caller, callee)

SYMPTOM_DISCOUNT = 0.6  # Above 0.5, so that a cause outranks a caller whose symptom scores somewhat higher.
MAX_CALLS_PER_REQUEST = 10  # A callee's delay can be multiplied by this much in its caller.
# These limits keep the cost linear in the size of the graph. A weaker service explains only its direct callers.
MAX_TRANSITIVE_CAUSES = 20
MAX_CAUSES_PER_SERVICE = 8
UNRELATED_WEIGHT = 0.5  # For a service that the alerted one does not depend on, or a symptom of another kind.
MIN_IMPACT_WEIGHT = 0.25
LATE_ONSET_WEIGHT = 0.6
_SYMPTOM_KINDS = {Signal.LATENCY, Signal.ERRORS}


class CallGraph:
    def __init__(self, edges: Iterable[Edge]) -> None:
        self.callees: dict[str, set[str]] = defaultdict(set)
        self.callers: dict[str, set[str]] = defaultdict(set)
        for caller, callee in edges:
            self.callees[caller].add(callee)
            self.callers[callee].add(caller)

    def has_service(self, service: str) -> bool:
        return bool(self.callees[service] or self.callers[service])

    def find_downstream(self, service: str) -> set[str]:
        return _find_reachable(service, self.callees)

    def find_upstream(self, service: str) -> set[str]:
        return _find_reachable(service, self.callers)


def _find_reachable(start: str, neighbours: Mapping[str, set[str]]) -> set[str]:
    reachable: set[str] = set()
    pending = [start]
    while pending:
        discovered = neighbours[pending.pop()] - reachable
        reachable |= discovered
        pending += discovered
    return reachable


def sort_anomalies(anomalies: Iterable[Anomaly]) -> list[Anomaly]:
    return sorted(anomalies, key=lambda anomaly: (-anomaly.score, anomaly.signal, anomaly.description, anomaly.service))


def apply_alert_weights(anomalies: Sequence[Anomaly], edges: Iterable[Edge], alert: Alert | None) -> list[Anomaly]:
    """Reduce the scores of anomalies that are unlikely to have caused the alert."""
    graph = CallGraph(edges)
    dependencies = graph.find_downstream(alert.service) | {alert.service} if alert else set()
    alert_signal = classify_metric(alert.metric) if alert and alert.metric else None
    impacts = {anomaly.service: anomaly.impact for anomaly in anomalies if alert and anomaly.metric == alert.metric}
    alert_impact = impacts.get(alert.service) if alert else None
    onsets = [
        anomaly.onset for anomaly in anomalies if anomaly.onset is not None and anomaly.score >= MIN_NOTABLE_SCORE
    ]
    latest_cause_time = max(min(onsets, default=0), 0) + MAX_ALERT_DELAY_SECONDS

    def compute_weight(anomaly: Anomaly) -> float:
        weight = 1.0
        if anomaly.onset is not None and anomaly.onset > latest_cause_time:
            weight *= LATE_ONSET_WEIGHT
        if len(dependencies) > 1 and anomaly.service not in dependencies and graph.has_service(anomaly.service):
            weight *= UNRELATED_WEIGHT
        if anomaly.signal in _SYMPTOM_KINDS and alert_signal in _SYMPTOM_KINDS:
            if anomaly.signal is not alert_signal:
                weight *= UNRELATED_WEIGHT
            # A service accounts for at most its own added time or failed requests in the alerted service.
            impact = impacts.get(anomaly.service)
            if alert_impact and impact is not None:
                weight *= min(max(impact / alert_impact, MIN_IMPACT_WEIGHT), 1)
        return weight

    return [_set_score(anomaly, anomaly.score * compute_weight(anomaly)) for anomaly in anomalies]


def discount_symptoms(anomalies: Sequence[Anomaly], edges: Iterable[Edge]) -> list[Anomaly]:
    """Return `anomalies`, with symptoms discounted if a service downstream in the graph has an anomaly too."""
    causes_by_service: dict[str, list[Anomaly]] = defaultdict(list)
    for anomaly in sort_anomalies(anomaly for anomaly in anomalies if anomaly.score > MIN_RECORDED_SCORE):
        if anomaly.signal.can_be_cause and len(causes_by_service[anomaly.service]) < MAX_CAUSES_PER_SERVICE:
            causes_by_service[anomaly.service].append(anomaly)

    graph = CallGraph(edges)
    explanations: dict[str, list[Anomaly]] = defaultdict(list)
    strongest_services = set(islice(causes_by_service, MAX_TRANSITIVE_CAUSES))
    for service, causes in causes_by_service.items():
        # Within a cycle, only a direct one-way call counts.
        affected_services = graph.callers[service] - graph.callees[service]
        if service in strongest_services:
            affected_services |= graph.find_upstream(service) - graph.find_downstream(service)
        for affected_service in affected_services:
            explanations[affected_service] += causes
        # A caller's slow network also increases the latency of its callees, if that is measured at the caller.
        # A connection error shows a dependency that the graph may lack.
        for cause in causes:
            if cause.signal in (Signal.NETWORK, Signal.UNREACHABLE):
                for related_service in cause.related_services:
                    explanations[related_service].append(cause)

    def discount_anomaly(anomaly: Anomaly) -> Anomaly:
        if not anomaly.signal.is_symptom:
            return anomaly
        reduction = max((_compute_reduction(cause, anomaly) for cause in explanations[anomaly.service]), default=0)
        return _set_score(anomaly, anomaly.score - reduction)

    return list(map(discount_anomaly, anomalies))


def _compute_reduction(cause: Anomaly, symptom: Anomaly) -> float:
    """Return the part of the score of `symptom` that `cause` explains."""
    common_score = min(cause.score, symptom.score)
    reduction = SYMPTOM_DISCOUNT * common_score
    if cause.traces and symptom.traces:
        if cause.signal in (Signal.FAILED_CALLS, Signal.UNREACHABLE):
            reduction = SYMPTOM_DISCOUNT * symptom.score  # A failed call explains its request, whatever its score.
        return reduction * len(cause.traces & symptom.traces) / len(symptom.traces)
    if cause.signal is symptom.signal is Signal.LATENCY and cause.metric == symptom.metric and symptom.increase:
        # A callee that adds as much time explains all of the symptom, even if its own ratio is lower.
        explained_fraction = min(cause.increase / symptom.increase, 1)
        reduction *= min(explained_fraction * MAX_CALLS_PER_REQUEST, 1)
        reduction += (symptom.score - common_score) * explained_fraction**2
    return reduction


def _set_score(anomaly: Anomaly, score: float) -> Anomaly:
    score = round(score, 6)  # So that the order of parallel floating-point sums cannot break a tie.
    return anomaly if score == anomaly.score else replace(anomaly, score=score)

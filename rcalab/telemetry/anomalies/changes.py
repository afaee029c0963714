"""Scoring of recorded changes, such as releases, by the anomalies that start with them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from rcalab.telemetry.anomalies.propagation import MAX_TRANSITIVE_CAUSES, CallGraph, Edge
from rcalab.telemetry.anomalies.scoring import MAX_ALERT_DELAY_SECONDS, MIN_NOTABLE_SCORE, MIN_RECORDED_SCORE, Anomaly
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.formatting import sanitize_text

ONSET_TOLERANCE_SECONDS = 60  # Changes are often recorded when their rollout ends.
LAG_HALF_LIFE_SECONDS = 300  # A rollout or a leak delays the effect of a change.
MAX_OWN_SCORE = 4.0
OTHER_SERVICE_WEIGHT = 0.35  # A bad release can return wrong results, so that only its callers have symptoms.
MAX_KIND_CHARS = 20
MAX_DESCRIPTION_CHARS = 80


def find_last_change_times(changes: pl.DataFrame) -> dict[str, float]:
    """Return the time of each service's last change before the alert."""
    rows = sorted(zip(changes["time"], changes["service"], strict=True))
    return {service: time for time, service in rows if time < 0}


def detect_change_anomalies(
    changes: pl.DataFrame, anomalies: Sequence[Anomaly], edges: Iterable[Edge]
) -> list[Anomaly]:
    """Return an anomaly for each service with a change that is followed by some of `anomalies`, strongest first.

    Most changes are harmless, so a change scores nothing by itself. Lower usage does not count: a restart causes it.
    """
    evidence = [
        anomaly
        for anomaly in anomalies
        if anomaly.score >= MIN_NOTABLE_SCORE and anomaly.is_degradation and anomaly.signal.can_be_cause
    ]
    evidence_by_service = defaultdict(list)
    for anomaly in evidence:
        evidence_by_service[anomaly.service].append(anomaly)
    graph = CallGraph(edges)
    symptoms = [anomaly for anomaly in evidence if anomaly.signal.is_symptom][:MAX_TRANSITIVE_CAUSES]
    dependencies = {symptom.service: graph.find_downstream(symptom.service) for symptom in symptoms}

    def can_affect(service: str, symptom: Anomaly) -> bool:
        is_known = graph.has_service(service) and graph.has_service(symptom.service)
        return symptom.service != service and (not is_known or service in dependencies[symptom.service])

    strongest: dict[str, Anomaly] = {}
    for change in sorted(changes.to_dicts(), key=lambda change: (-change["time"], change["description"])):
        service = change["service"]
        other_symptoms = [symptom for symptom in symptoms if can_affect(service, symptom)]
        anomaly = _score_change(change, evidence_by_service[service], other_symptoms)
        if anomaly.score > (strongest[service].score if service in strongest else MIN_RECORDED_SCORE):
            strongest[service] = anomaly
    return list(strongest.values())


def _compute_alignment(change_time: float, anomaly: Anomaly) -> float:
    """Return 1 if `anomaly` starts with a change at `change_time`, less if it starts later, and 0 if earlier."""
    lag = (anomaly.onset or 0) - change_time
    if lag < -ONSET_TOLERANCE_SECONDS:
        return 0
    return float(0.5 ** (max(lag - MAX_ALERT_DELAY_SECONDS, 0) / LAG_HALF_LIFE_SECONDS))


def _score_change(change: dict[str, Any], own_evidence: Sequence[Anomaly], symptoms: Sequence[Anomaly]) -> Anomaly:
    time = change["time"]
    own_score = max(
        (min(anomaly.score, MAX_OWN_SCORE) * _compute_alignment(time, anomaly) for anomaly in own_evidence), default=0
    )
    other_score = max((symptom.score * _compute_alignment(time, symptom) for symptom in symptoms), default=0)
    kind = sanitize_text(change["kind"], MAX_KIND_CHARS) or "change"
    description = sanitize_text(change["description"], MAX_DESCRIPTION_CHARS)
    effect = "its anomalies" if own_score else "symptoms in other services"
    return Anomaly(
        service=change["service"],
        signal=Signal.CHANGE,
        score=round(Signal.CHANGE.weight * (own_score + OTHER_SERVICE_WEIGHT * max(other_score - own_score, 0)), 6),
        description=f'{kind} at {time:+.0f}s "{description}", near the onset of {effect}',
        quoted=(kind, description),
        onset=time,
    )

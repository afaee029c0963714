"""The probability that the digest's first service is the root cause, from a logistic model of its evidence."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rcalab.telemetry.anomalies.analysis import IncidentAnalysis
from rcalab.telemetry.anomalies.metric_kinds import classify_metric
from rcalab.telemetry.anomalies.scoring import MIN_FINDING_SCORE, MIN_NOTABLE_SCORE, Anomaly
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.schema import Alert

MIN_CONFIDENCE = 0.92  # The default above which `cascade` answers without a model.
MAX_STRENGTH = 4  # A still higher score is no more likely to be the cause, because symptoms reach it too.
ALERT_MATCH_STRENGTH = 2  # Added for the kind of symptom that raised the alert, traced along the call graph.
MAX_NOISE_CONFIDENCE = 0.5


class Evidence(NamedTuple):
    """The features of a ranking. An instance also holds their coefficients."""

    intercept: float
    margin: float  # The lower of the margins with and without the scores of recorded changes.
    strength: float  # The first service's score, without that of its recorded change.
    is_indirect: float  # Whether its strongest anomaly is of a kind that a healthy service has too.


# docs/evaluation.md lists the incidents that these were fitted to.
COEFFICIENTS = Evidence(intercept=-2.5, margin=5.2, strength=0.9, is_indirect=-2.3)
COMPETING_CHANGE_LOG_ODDS = -2.0  # Not fitted: no real tuning data has recorded changes.


def compute_margin(scores: Mapping[str, float], service: str) -> float:
    """Return the relative lead of `service` over the highest of the other `scores`, from 0 to 1."""
    score = scores[service]
    if score < MIN_NOTABLE_SCORE:
        return 0.0
    runner_up_score = max((other_score for name, other_score in scores.items() if name != service), default=0)
    return max(score - runner_up_score, 0) / (score + MIN_NOTABLE_SCORE)


def extract_evidence(analysis: IncidentAnalysis, scores: Mapping[str, float], alert: Alert | None) -> Evidence:
    """Return the evidence for the first service in `scores`."""
    service = next(iter(scores))
    change_scores = _get_change_scores(analysis.anomalies)
    telemetry_scores = {name: score - change_scores.get(name, 0) for name, score in scores.items()}
    strength = telemetry_scores[service]
    strongest = next(
        (
            anomaly
            for anomaly in analysis.anomalies
            if anomaly.service == service and anomaly.signal is not Signal.CHANGE
        ),
        None,
    )
    if strongest and alert and alert.metric and analysis.graph and strongest.signal is classify_metric(alert.metric):
        strength += ALERT_MATCH_STRENGTH
    if strongest and strongest.has_weak_baseline:
        strength = MIN_NOTABLE_SCORE
    return Evidence(
        intercept=1,
        margin=min(compute_margin(scores, service), compute_margin(telemetry_scores, service)),
        strength=min(strength, MAX_STRENGTH),
        is_indirect=strongest is None or _is_indirect(strongest, analysis),
    )


def _get_change_scores(anomalies: Sequence[Anomaly]) -> dict[str, float]:
    return {anomaly.service: anomaly.score for anomaly in anomalies if anomaly.signal is Signal.CHANGE}


def _is_indirect(anomaly: Anomaly, analysis: IncidentAnalysis) -> bool:
    if not anomaly.is_degradation or anomaly.signal.weight < Signal.LATENCY.weight:
        return True
    if anomaly.signal in (Signal.ERRORS, Signal.LOG_PATTERNS, Signal.OTHER_METRIC):
        return not analysis.graph  # A caller reports the errors of its callees, which only a graph can reveal.
    # Its requests fail right after a response, so the fault can be on either side of that call.
    return anomaly.signal is Signal.SPAN_ERRORS and any(
        other.score >= MIN_NOTABLE_SCORE
        and other.signal.family == "behaviour"
        and anomaly.service in other.related_services
        for other in analysis.anomalies
    )


def estimate_confidence(analysis: IncidentAnalysis, scores: Mapping[str, float], alert: Alert | None) -> float:
    """Return the probability that the first service in `scores` is the root cause, or 0 if nothing stands out."""
    if max(scores.values(), default=0) < MIN_NOTABLE_SCORE:
        return 0.0
    evidence = extract_evidence(analysis, scores, alert)
    log_odds = math.sumprod(evidence, COEFFICIENTS)
    change_scores = _get_change_scores(analysis.anomalies)
    own_change_score = change_scores.pop(next(iter(scores)), 0)
    if any(score > own_change_score / 2 for score in change_scores.values()):
        log_odds += COMPETING_CHANGE_LOG_ODDS
    confidence = 1 / (1 + math.exp(-log_odds))
    return min(confidence, MAX_NOISE_CONFIDENCE) if evidence.strength < MIN_FINDING_SCORE else confidence

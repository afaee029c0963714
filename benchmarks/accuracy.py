"""Measure how often the digest ranks the root cause first, with baselines, ablations and its confidence.

Usage: python -m benchmarks.accuracy DATASET...

Each DATASET is a directory, `simulated`, or `mechanisms` for the simulator's hard cases.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import expit

from rcalab.datasets import Case, load
from rcalab.datasets.simulation import mechanisms
from rcalab.telemetry.anomalies.analysis import analyze_incident, rank_anomalies
from rcalab.telemetry.anomalies.scoring import MIN_FINDING_SCORE
from rcalab.telemetry.baro import rank_with_baro
from rcalab.telemetry.confidence import MIN_CONFIDENCE, Evidence, extract_evidence
from rcalab.telemetry.digest import digest, sum_service_scores
from rcalab.telemetry.incident import Incident

SIGNALS_BY_ABLATION = {
    "resources": {"resource", "other"},
    "latency and error metrics": {"latency", "errors"},
    "load and disk traffic": {"load", "outbound", "disk traffic"},
    "self time": {"self time", "call time"},
    "network latency": {"network"},
    "span errors and failed calls": {"span errors", "failed calls"},
    "skipped calls": {"skipped calls", "bad reply"},
    "missing log statements in traces": {"skipped logs"},
    "log patterns": {"log patterns"},
    "connection errors": {"unreachable"},
}
ALERT_DELAY_SECONDS = 60
RIDGE_PENALTY = 0.025


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The digest's result on one incident."""

    evidence: Evidence
    is_correct: bool
    is_metrics_only_copy: bool  # Copies without logs and spans add the wrong answers that a fit needs.


def shift_alert(incident: Incident, seconds: float) -> Incident:
    tables = {name: table.with_columns(pl.col("time") - seconds) for name, table in incident.tables.items()}
    return replace(incident, **tables)


def is_ranked_first(scores: Mapping[str, float], root_cause: str) -> bool:
    """Return whether `root_cause` has the strictly highest score, so that no ablation is correct by tie-breaking."""
    other_scores = [score for service, score in scores.items() if service != root_cause]
    return scores.get(root_cause, 0) > max(other_scores, default=0)


def iterate_ablation_scores(incident: Incident) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield the name of each ablation, and the services' scores under it."""
    analysis = analyze_incident(incident)
    yield f"Alert {ALERT_DELAY_SECONDS} s late", digest(shift_alert(incident, ALERT_DELAY_SECONDS)).scores
    inputs = {
        "measured": analysis.measured,
        "edges": analysis.graph,
        "alert": incident.alerted,
        "changes": analysis.changes,
    }
    overrides_by_name = {
        "the call graph": {"edges": ()},
        "the alerted service and metric": {"alert": None},
        "recorded changes": {"changes": analysis.changes.clear()},
    }
    for name, signals in SIGNALS_BY_ABLATION.items():
        overrides_by_name[name] = {
            "measured": [anomaly for anomaly in analysis.measured if anomaly.signal not in signals]
        }
    for name, overrides in overrides_by_name.items():
        yield f"Without {name}", sum_service_scores(analysis.services, rank_anomalies(**inputs | overrides))


def build_outcome(incident: Incident, root_cause: str, *, is_metrics_only_copy: bool) -> Outcome:
    result = digest(incident)
    return Outcome(
        evidence=extract_evidence(analyze_incident(incident), result.scores, incident.alerted),
        is_correct=result.ranking[0] == root_cause,
        is_metrics_only_copy=is_metrics_only_copy,
    )


def evaluate_cases(cases: Sequence[Case]) -> tuple[Counter[str], list[Outcome]]:
    """Return the number of correct or answered incidents for each row of the table, and the digest's outcomes."""
    counts = Counter({"Incidents": len(cases), "Constant guess": max(Counter(case.truth for case in cases).values())})
    outcomes = []
    for case in cases:
        incident = case.load()
        result = digest(incident)
        is_correct = result.ranking[0] == case.truth
        counts["BARO"] += rank_with_baro(incident)[:1] == [case.truth]
        counts["Digest"] += is_correct
        counts["Digest, top three"] += case.truth in result.ranking[:3]
        counts["Cascade answers"] += result.confidence >= MIN_CONFIDENCE
        counts["Cascade correct"] += result.confidence >= MIN_CONFIDENCE and is_correct
        for name, scores in iterate_ablation_scores(incident):
            counts[name] += is_ranked_first(scores, case.truth)
        outcomes.append(build_outcome(incident, case.truth, is_metrics_only_copy=False))
        if incident.metrics.height and incident.spans.height:
            outcomes.append(build_outcome(Incident(incident.metrics), case.truth, is_metrics_only_copy=True))
        if not is_correct:
            print(f"Missed {case.name} ({case.fault}): {result.ranking[0]}, confidence {result.confidence:.2f}")
    return counts, outcomes


def fit_coefficients(outcomes: Sequence[Outcome]) -> np.ndarray:
    """Return the coefficients of a ridge logistic regression of correctness on the evidence."""
    features = np.array([outcome.evidence for outcome in outcomes], float)
    signs = np.array([1 if outcome.is_correct else -1 for outcome in outcomes])

    def compute_loss(coefficients: np.ndarray) -> float:
        return np.logaddexp(0, -signs * (features @ coefficients)).sum() + RIDGE_PENALTY * coefficients @ coefficients

    return minimize(compute_loss, np.zeros(features.shape[1])).x


def count_held_out_answers(name: str, outcomes_by_dataset: Mapping[str, list[Outcome]]) -> Counter[str]:
    """Count the cascade's answers on the dataset `name`, with a confidence that is fitted to all the others."""
    training = [outcome for other, outcomes in outcomes_by_dataset.items() if other != name for outcome in outcomes]
    coefficients = fit_coefficients(training)
    is_correct = [
        outcome.is_correct
        for outcome in outcomes_by_dataset[name]
        if not outcome.is_metrics_only_copy
        and outcome.evidence.strength >= MIN_FINDING_SCORE
        and expit(coefficients @ outcome.evidence) >= MIN_CONFIDENCE
    ]
    return Counter({"Held-out cascade answers": len(is_correct), "Held-out cascade correct": sum(is_correct)})


def main(sources: Sequence[str]) -> None:
    counts_by_dataset = {}
    outcomes_by_dataset = {}
    for source in sources:
        cases = mechanisms.list_cases() if source == "mechanisms" else load(source).cases
        name = f"{source} (simulated, not real)" if cases[0].simulated else source
        counts_by_dataset[name], outcomes_by_dataset[name] = evaluate_cases(cases)
    rows = defaultdict(list)
    for name, counts in counts_by_dataset.items():
        if len(sources) > 1:
            counts.update(count_held_out_answers(name, outcomes_by_dataset))
        for label, count in counts.items():
            rows[label].append(str(count))
    print(f"\n| | {' | '.join(counts_by_dataset)} |\n{'| --- ' * (len(sources) + 1)}|")
    for label, cells in rows.items():
        print(f"| {label} | {' | '.join(cells)} |")
    coefficients = fit_coefficients([outcome for outcomes in outcomes_by_dataset.values() for outcome in outcomes])
    print(f"\nFitted to all datasets: {Evidence(*coefficients.round(1).tolist())}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1:])

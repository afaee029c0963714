"""Selective prediction: an arm's accuracy when it answers only where a confidence signal is high."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rcalab.analysis.columns import get_numbers
from rcalab.analysis.hypotheses import Signal
from rcalab.analysis.intervals import ALPHA, Estimate, FloatArray
from rcalab.analysis.power import clean_answers_needed
from rcalab.analysis.run_table import RunTable
from rcalab.analysis.samples import IncidentIndex
from rcalab.analysis.table import Table, format_fractional_count
from rcalab.caveats import format_count, wrap_html

MAX_CURVE_POINTS = 100
SCORE_DECIMALS = 12  # So that 2/3 and 1 - 1/3 tie.
# One error would fail the test of a very small coverage and end the sequence of tests, so it starts no lower than this.
MIN_TESTED_COVERAGE = 0.25
SAMPLE_SCALE_FACTORS = np.geomspace(1, 1000, 1000)  # The multiples of the sample size that `more_incidents` tries.


def get_confidence_scores(runs: pd.DataFrame, signal: str) -> FloatArray:
    """Return the column `signal`, with -inf for runs that have no answer or no value."""
    scores = get_numbers(runs, signal).round(SCORE_DECIMALS)
    return np.where((runs["status"] == "ok") & ~np.isnan(scores), scores, -np.inf)


class ConfidenceRanking:
    """An arm's runs ranked by descending confidence. Statistics are averaged over all orders of tied runs.

    Ranks and counts are in incidents, and a run occupies its share of one.
    """

    def __init__(self, runs: pd.DataFrame, signal: str) -> None:
        self._incidents = IncidentIndex(runs)
        self._correct = get_numbers(runs, "correct")
        levels, level_indices = np.unique(-get_confidence_scores(runs, signal), return_inverse=True)
        level_sizes = np.bincount(level_indices, self._incidents.row_weights)
        self._is_constant = int((levels < np.inf).sum()) <= 1
        self._tie_sizes = level_sizes[level_indices]
        self._first_ranks = (level_sizes.cumsum() - level_sizes)[level_indices]  # Where each run's tie starts.

    def compute_selection_weights(self, selected_count: int) -> FloatArray:
        """Return each run's probability of being among the `selected_count` most confident."""
        weights: FloatArray = np.clip((selected_count - self._first_ranks) / self._tie_sizes, 0, 1)
        return weights

    def estimate_accuracy(self, selected_count: int) -> Estimate:
        return self._incidents.estimate_share(self._correct, self.compute_selection_weights(selected_count))

    def estimate_aurc(self) -> Estimate:
        """Return the area under the risk-coverage curve, as an error rate that weights confident runs most."""
        rank_weights = (1 / np.arange(len(self._incidents), 0, -1)).cumsum()[::-1]
        cumulative_weights = np.append(0, rank_weights.cumsum())
        tie_ranks = [self._first_ranks, self._first_ranks + self._tie_sizes]
        start_weights, end_weights = np.interp(tie_ranks, np.arange(len(cumulative_weights)), cumulative_weights)
        return self._incidents.estimate_share(1 - self._correct, (end_weights - start_weights) / self._tie_sizes)

    def compute_metrics(self) -> dict[str, object]:
        incident_count = len(self._incidents)
        is_error = self._correct == 0
        count_at_70 = math.ceil(7 * incident_count / 10)
        count_at_80 = incident_count - incident_count // 5
        rejection_weights = 1 - self.compute_selection_weights(count_at_80)
        return {
            "incidents": incident_count,
            "errors": self._incidents.count_incidents(is_error),
            "constant": self._is_constant,
            **self.estimate_accuracy(incident_count).named("ac1"),
            **self.estimate_accuracy(count_at_70).named("accuracy_at_70"),
            "errors_caught": float((rejection_weights * self._incidents.row_weights)[is_error].sum()),
            **self._incidents.estimate_share(rejection_weights, is_error).named("caught_in_20"),
            **self.estimate_aurc().named("aurc"),
        }

    def compute_curve(self) -> list[dict[str, float]]:
        incident_count = len(self._incidents)
        point_count = min(incident_count, MAX_CURVE_POINTS)
        selected_counts = np.unique(np.linspace(1, incident_count, point_count).round().astype(int))
        return [
            {"coverage": count / incident_count, **self.estimate_accuracy(count).named("accuracy")}
            for count in selected_counts
        ]


def build_metrics_table(results: RunTable, signals: Sequence[Signal]) -> Table:
    records = [
        {
            "signal": signal.title,
            "arm": signal.arm,
            **ConfidenceRanking(results.runs(signal.arm), signal.signal).compute_metrics(),
        }
        for signal in signals
    ]
    empty_columns = ["arm", *ConfidenceRanking(results.table.head(0), "confidence").compute_metrics()]
    return results.build_table(records, index=["signal"], empty_columns=empty_columns)


def build_curves_table(results: RunTable, signals: Sequence[Signal]) -> Table:
    records = [
        {"curve": index, "signal": signal.title, "arm": signal.arm, **point}
        for index, signal in enumerate(signals)
        for point in ConfidenceRanking(results.runs(signal.arm), signal.signal).compute_curve()
    ]
    return results.build_table(records)


@dataclass(frozen=True, repr=False)
class Certificate:
    """With 95% confidence, answers whose signal is at least `threshold` have an error rate of at most `risk`."""

    title: str
    risk: float
    incidents: int
    groups: int
    caveat: str
    threshold: float | None = None  # None if no threshold could be certified.
    answered: float = 0  # In incidents, like `errors`. A sample counts as its share of one.
    errors: float = 0
    more_incidents: int | None = None  # How many more similar incidents would certify a threshold, if any number would.

    @property
    def sentence(self) -> str:
        sample = f"{format_count(self.incidents, 'incident')} in {format_count(self.groups, 'group')}"
        if self.threshold is not None:
            return (
                f"{self.title}: answering at {self.threshold:.12g} or above is certified for a risk of "
                f"{100 * self.risk:g}%, with 95% confidence. "
                f"That answers {format_fractional_count(self.answered)} of {sample}, "
                f"with {format_fractional_count(self.errors)} error{'' if self.errors == 1 else 's'}."
            )
        refusal = f"{self.title}: {sample} certify no threshold for a risk of {100 * self.risk:g}%."
        if self.more_incidents is None:
            return f"{refusal} Nothing in them suggests that more incidents would."
        return f"{refusal} It would take about {self.more_incidents:,} more like them, in new groups."

    def __repr__(self) -> str:
        return f"{self.sentence} {self.caveat}".strip()

    def _repr_html_(self) -> str:
        return wrap_html(f"<p>{html.escape(self.sentence)}</p>", [self.caveat])


def certify_threshold(runs: pd.DataFrame, signal: Signal, risk: float, caveat: str = "") -> Certificate:
    """Return the lowest threshold on `signal` that is certified for `risk`, or else the shortfall in incidents.

    Thresholds are tested in descending order until one fails. Such a fixed sequence needs no multiplicity adjustment.
    """
    from scipy.special import betainc

    min_sample_size = clean_answers_needed(risk)
    thresholds = _tabulate_thresholds(runs, signal.signal)
    # Repeats may be perfectly correlated, so equal groups count once each, and unequal groups for less.
    effective_sample_sizes = (thresholds["answered"] ** 2 / thresholds["squared_group_sizes"]).to_numpy(float)
    error_rates = (thresholds["errors"] / thresholds["answered"]).to_numpy(float)

    def find_lowest_threshold(scale_factor: float) -> int | None:
        """Return the index of the last threshold that passes on a sample `scale_factor` times as large."""
        sample_sizes = np.floor(effective_sample_sizes * scale_factor + 1e-9)
        testable = np.flatnonzero(sample_sizes >= min_sample_size)  # Independent of which answers are correct.
        error_counts = (error_rates * sample_sizes)[testable]
        p_values = betainc(sample_sizes[testable] - error_counts, error_counts + 1, 1 - risk)
        passed = testable[np.logical_and.accumulate(p_values <= ALPHA)]
        return int(passed[-1]) if len(passed) else None

    incidents = IncidentIndex(runs)
    certificate = Certificate(
        title=signal.title, risk=risk, incidents=len(incidents), groups=runs["group"].nunique(), caveat=caveat
    )
    if (index := find_lowest_threshold(1)) is not None:
        threshold = float(thresholds.index[index])
        is_selected = get_confidence_scores(runs, signal.signal) >= threshold
        return replace(
            certificate,
            threshold=threshold,
            answered=incidents.count_incidents(is_selected),
            errors=incidents.count_incidents(is_selected & ~runs["correct"].to_numpy(bool)),
        )
    if (error_rates < risk).any():
        for incident_count in sorted({math.ceil(count) for count in len(incidents) * SAMPLE_SCALE_FACTORS}):
            if find_lowest_threshold(incident_count / len(incidents)) is not None:
                return replace(certificate, more_incidents=incident_count - len(incidents))
    return certificate


def _tabulate_thresholds(runs: pd.DataFrame, signal: str) -> pd.DataFrame:
    """Return, indexed by descending threshold, totals over the answers at or above that threshold."""
    weights = IncidentIndex(runs).row_weights
    answers = runs[["group"]].assign(
        score=get_confidence_scores(runs, signal), errors=weights * (1 - get_numbers(runs, "correct")), answered=weights
    )
    answers = answers[answers["score"] > -np.inf].sort_values("score", ascending=False)
    group_sizes = answers.groupby("group")["answered"].cumsum()
    answers["squared_group_sizes"] = group_sizes**2 - (group_sizes - answers["answered"]) ** 2  # Each run's increment.
    totals = answers.groupby("score", sort=False)[["answered", "errors", "squared_group_sizes"]].sum().cumsum()
    return totals[totals["answered"].round(9) >= round(MIN_TESTED_COVERAGE * answers["answered"].sum(), 9)]

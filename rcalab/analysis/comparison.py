"""Paired comparisons of two arms, and Holm's adjustment over a study's declared contrasts."""

import html
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import pandas as pd

from rcalab.analysis.columns import (
    MISS_OUTCOMES,
    classify_outcomes,
    find_ranks,
    get_numbers,
    has_labels,
    is_answered,
    score_ranks,
)
from rcalab.analysis.hypotheses import Contrast
from rcalab.analysis.intervals import (
    ALPHA,
    DEFAULT_METHOD,
    Difference,
    Estimate,
    adjust_p_values,
    compute_mean_difference,
    parse_method,
)
from rcalab.analysis.run_table import RunTable
from rcalab.analysis.samples import IncidentIndex, PairedRuns
from rcalab.analysis.table import HEADINGS, Table, format_cell, format_fractional_count
from rcalab.caveats import format_count, wrap_html

INCONCLUSIVE = "too few incidents to tell"
MAX_SYMMETRIC_GROUP_SIZE = 3  # Up to this mean size, the exact test alone has few false positives.
NO_VERDICT = "no verdict"

type HypothesisKey = tuple[frozenset[str], str]  # A pair of arms, in either order, and a metric.


class OutcomeCounts(NamedTuple):
    """The number of incidents by which arms are correct. With samples, each pair of runs counts as a fraction."""

    both: float
    only_arm: float
    only_against: float
    neither: float


@dataclass(frozen=True, repr=False)
class Comparison(Difference):
    """`metric` of `arm` minus that of `against`. `won` and `lost` name the incidents where either scores higher."""

    arm: str
    against: str
    labels: tuple[str, str]
    metric: str
    margin: float | None
    p_holm: float  # Equal to `p` for a pair of arms that the study did not declare.
    declared: bool  # Whether the study declared this pair, margin and method.
    won: tuple[str, ...]
    lost: tuple[str, ...]
    outcome_counts: OutcomeCounts
    cost_ratio: Estimate
    caveat: str
    within_margin: bool  # Whether the incidents show that the difference is smaller than `margin`.
    obstacle: str  # Why no number of such incidents would support a verdict, or "".

    @property
    def verdict(self) -> str:
        if is_significant(self, self.p_holm):
            return "better" if self.estimate > 0 else "worse"
        if self.obstacle:
            return NO_VERDICT
        return "equivalent" if self.within_margin else INCONCLUSIVE

    @property
    def sentence(self) -> str:
        subject = " against ".join(self.labels)
        if not self.incidents:
            return f"{subject}: no incident has a run of both yet."
        verdict = self.verdict
        if self.margin and self.within_margin:
            verdict += f" (within the margin of {100 * self.margin:g} points)"
        effect = (
            f"{HEADINGS[self.metric]} {100 * self.estimate:+.1f} points [{100 * self.low:+.1f}, {100 * self.high:+.1f}]"
        )
        if not math.isnan(self.cost_ratio.estimate):
            effect += f", at {self.cost_ratio.estimate:.2f} times the cost"
        won = format_fractional_count(self.outcome_counts.only_arm)
        lost = format_fractional_count(self.outcome_counts.only_against)
        counts = f"won {won} and lost {lost} of {format_count(self.incidents, 'incident')}"
        if self.groups < self.incidents:
            counts += f" in {format_count(self.groups, 'group')}"
        p_value = format_cell("p", self.p_holm)
        if self.declared:
            significance = f"Holm p {p_value}."
        else:
            significance = f"p {p_value}. Not as the study declared it, so exploratory."
        return f"{subject}: {verdict}. {effect}; {counts}; {significance}{self._explain_verdict()}"

    def _explain_verdict(self) -> str:
        """Return a sentence for a verdict that the interval alone would not suggest, or else ""."""
        if self.verdict == NO_VERDICT:
            return f" {self.obstacle}"
        if self.verdict != INCONCLUSIVE:
            return ""
        if self.p_holm < ALPHA:
            return " The interval includes zero, and with samples or large groups a verdict needs it to exclude zero."
        if self.low > 0 or self.high < 0:
            return (
                f" The interval excludes zero, but the verdict follows the exact test: the arms differ in "
                f"{self.discordant_groups:,} of {format_count(self.groups, 'group')}, "
                f"and the raw p is {format_cell('p', self.p)}."
            )
        if self.margin and -self.margin < self.low and self.high < self.margin:
            return (
                " The interval is within the margin, but equivalence also needs that of the Bonett-Price interval, "
                "with and without the incidents that neither arm answered."
            )
        return ""

    def tabulate_outcomes(self) -> Table:
        """Return the 2×2 table of incidents, with a row per outcome of `arm` and a column per outcome of `against`."""
        label, against_label = self.labels
        counts = self.outcome_counts
        table = Table(
            [[counts.both, counts.only_arm], [counts.only_against, counts.neither]],
            index=pd.Index([f"{label} correct", f"{label} missed"], name="incidents"),
            columns=[f"{against_label} correct", f"{against_label} missed"],
        )
        return table.captioned(self.caveat)

    def to_record(self) -> dict[str, object]:
        return {
            "arm": self.arm,
            "against": self.against,
            "metric": self.metric,
            "verdict": self.verdict,
            **self.to_estimate().named("difference"),
            "margin": self.margin or math.nan,
            "won": self.outcome_counts.only_arm,
            "lost": self.outcome_counts.only_against,
            "both_correct": self.outcome_counts.both,
            "neither_correct": self.outcome_counts.neither,
            "incidents": self.incidents,
            "groups": self.groups,
            "p": self.p,
            "p_holm": self.p_holm,
            **self.cost_ratio.named("cost_ratio"),
        }

    def __repr__(self) -> str:
        return f"{self.sentence} {self.caveat}".strip()

    def _repr_html_(self) -> str:
        return wrap_html(f"<p>{html.escape(self.sentence)}</p>", [self.caveat])


def evaluate_contrasts(results: RunTable, contrasts: Sequence[Contrast], method: str) -> list[Comparison]:
    """Evaluate `contrasts`. One whose arms and metric are declared gets the adjusted p-value and the default margin."""
    adjusted_p_values = _adjust_declared_p_values(results.unfiltered)
    caveat = results.caveat
    comparisons = []
    for contrast in contrasts:
        key = _get_hypothesis_key(contrast)
        declared_margins = [other.margin for other in results.unfiltered.contrasts if _get_hypothesis_key(other) == key]
        margin = contrast.margin or next(iter(declared_margins), None)
        runs, baseline_runs = paired_runs = get_scored_pairs(results, contrast)
        incidents = IncidentIndex(runs)
        difference = compute_difference(runs, baseline_runs, method)
        correct = get_numbers(runs, "correct")
        baseline_correct = get_numbers(baseline_runs, "correct")
        outcome_differences = incidents.compute_means(correct - baseline_correct)
        obstacle = find_obstacle(runs, baseline_runs)
        comparison = Comparison(
            **asdict(difference),
            arm=contrast.arm,
            against=contrast.against,
            labels=(results.get_label(contrast.arm), results.get_label(contrast.against)),
            metric=contrast.metric,
            margin=margin,
            p_holm=adjusted_p_values.get(key, difference.p),
            declared=margin in declared_margins and parse_method(method) == DEFAULT_METHOD,
            won=tuple(incidents.names[outcome_differences > 0]),
            lost=tuple(incidents.names[outcome_differences < 0]),
            outcome_counts=OutcomeCounts(
                both=incidents.count_incidents(correct * baseline_correct),
                only_arm=incidents.count_incidents(correct > baseline_correct),
                only_against=incidents.count_incidents(correct < baseline_correct),
                neither=incidents.count_incidents(correct + baseline_correct == 0),
            ),
            cost_ratio=incidents.estimate_ratio(get_numbers(runs, "cost_usd"), get_numbers(baseline_runs, "cost_usd")),
            caveat=caveat,
            within_margin=not obstacle and _is_within_margin(paired_runs, difference, margin),
            obstacle=obstacle,
        )
        comparisons.append(comparison)
    return comparisons


def _adjust_declared_p_values(results: RunTable) -> dict[HypothesisKey, float]:
    """Return Holm's p-value of each declared hypothesis. Each of several combined studies is a family of its own."""
    families: defaultdict[str, dict[HypothesisKey, float]] = defaultdict(dict)
    for contrast in results.contrasts:
        p_value = compute_difference(*get_scored_pairs(results, contrast)).p
        families[results.get_study_name(contrast.arm)][_get_hypothesis_key(contrast)] = p_value
    adjusted_p_values: dict[HypothesisKey, float] = {}
    for p_values in families.values():
        adjusted_p_values |= zip(p_values, adjust_p_values(list(p_values.values())).tolist(), strict=True)
    return adjusted_p_values


def _get_hypothesis_key(contrast: Contrast) -> HypothesisKey:
    return frozenset((contrast.arm, contrast.against)), contrast.metric


def get_scored_pairs(results: RunTable, contrast: Contrast) -> PairedRuns:
    """Return the aligned runs of `contrast`, with `correct` as its metric defines it."""
    runs, baseline_runs = (
        frame.assign(correct=score_ranks(find_ranks(frame), contrast.metric) == 1)
        for frame in results.paired(contrast.arm, contrast.against)
    )
    return runs, baseline_runs


def is_significant(difference: Difference, p_value: float) -> bool:
    """Return whether `p_value` rejects equality.

    The test assumes symmetric differences. Means of samples, and totals of large groups, are skewed against an arm that
    never varies, so for those the interval must exclude zero too.
    """
    can_be_skewed = difference.is_averaged or difference.incidents > MAX_SYMMETRIC_GROUP_SIZE * difference.groups
    return p_value < ALPHA and not (can_be_skewed and difference.low <= 0 <= difference.high)


def has_same_runs(runs: pd.DataFrame, baseline_runs: pd.DataFrame) -> bool:
    """Return whether two arms' aligned rows are the same stored runs, as they are when their settings are identical."""
    run_ids = runs["run"].tolist()
    return any(run_ids) and run_ids == baseline_runs["run"].tolist()


def find_obstacle(runs: pd.DataFrame, baseline_runs: pd.DataFrame, *, needs_labels: bool = True) -> str:
    """Return why the arms' agreement is no evidence of equivalence, or "" if it is evidence."""
    if runs.empty:
        return ""
    if has_same_runs(runs, baseline_runs):
        return "The arms have identical settings, so they share every run."
    if needs_labels and not has_labels(runs):
        return "The incidents have no labels."
    unanswered_arms = [frame["arm"].iloc[0] for frame in (runs, baseline_runs) if not is_answered(frame).any()]
    return f"No incident was answered by {' or '.join(unanswered_arms)}." if unanswered_arms else ""


def _is_within_margin(paired_runs: PairedRuns, difference: Difference, margin: float | None) -> bool:
    """Return whether `difference` and two stricter intervals all lie within `margin`.

    The bootstrap has no width if no incident is discordant, so the default interval must agree. Two failures on one
    incident are a tie that says nothing about the arms' answers, so it must also agree without those incidents.
    """
    if margin is None:
        return False
    runs, baseline_runs = paired_runs
    has_answer = is_answered(runs) | is_answered(baseline_runs)
    intervals = [
        difference,
        compute_difference(runs, baseline_runs),
        compute_difference(runs[has_answer], baseline_runs[has_answer]),
    ]
    return all(-margin < interval.low and interval.high < margin for interval in intervals)


def compute_difference(runs: pd.DataFrame, baseline_runs: pd.DataFrame, method: str = DEFAULT_METHOD) -> Difference:
    incidents = IncidentIndex(runs)
    accuracies = incidents.compute_means(runs["correct"])
    baseline_accuracies = incidents.compute_means(baseline_runs["correct"])
    return compute_mean_difference(
        accuracies, baseline_accuracies, incidents.groups, method, incidents.sample_counts.tolist()
    )


def split_difference(runs: pd.DataFrame, baseline_runs: pd.DataFrame) -> dict[str, float]:
    """Return the difference in accuracy, split by the losing arm's outcome on each discordant incident."""
    incidents = IncidentIndex(runs)
    outcomes = classify_outcomes(runs)
    baseline_outcomes = classify_outcomes(baseline_runs)

    def compute_net_win_rate(*losing_outcomes: str) -> float:
        won = (outcomes == "correct") & baseline_outcomes.isin(losing_outcomes)
        lost = (baseline_outcomes == "correct") & outcomes.isin(losing_outcomes)
        return (
            (incidents.compute_total(won) - incidents.compute_total(lost)) / len(incidents) if len(runs) else math.nan
        )

    return {
        "incidents": len(incidents),
        "difference": compute_net_win_rate(*MISS_OUTCOMES),
        "from_wrong_answers": compute_net_win_rate("wrong"),
        "from_no_answers": compute_net_win_rate("abstained", "no_answer"),
    }

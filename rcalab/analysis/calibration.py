"""Whether a confidence signal is a probability of being correct, and how well it ranks the answers."""

import math

import numpy as np
import pandas as pd

from rcalab.analysis.columns import get_numbers
from rcalab.analysis.intervals import Estimate, FloatArray, compute_wilson_interval
from rcalab.analysis.samples import IncidentIndex
from rcalab.analysis.selective import SCORE_DECIMALS, get_confidence_scores

BIN_COUNT = 10
CALIBRATION_COLUMNS = ("arm", "incidents", "mean_confidence", "ac1_answered", "brier", "auroc", "calibration_error")


def compute_calibration(runs: pd.DataFrame, signal: str) -> dict[str, float]:
    """Return the measures of `signal` over the `runs` that have an answer and a value of it."""
    all_scores = get_confidence_scores(runs, signal)
    has_score = all_scores > -np.inf
    incidents = IncidentIndex(runs)
    scores = np.where(has_score, all_scores, 0)
    correct = get_numbers(runs, "correct")
    weights = incidents.row_weights * has_score
    is_probability = has_score.any() and bool(((scores >= 0) & (scores <= 1)).all())
    brier = incidents.estimate_share((scores - correct) ** 2, has_score) if is_probability else Estimate()
    return {
        "incidents": int(np.count_nonzero(incidents.compute_means(has_score))),
        "mean_confidence": float(np.average(scores, weights=weights)) if has_score.any() else math.nan,
        **incidents.estimate_share(correct, has_score).named("ac1_answered"),
        **brier.named("brier"),
        **_estimate_auroc(scores, correct, weights, incidents.groups[incidents.codes]).named("auroc"),
        "calibration_error": _compute_calibration_error(scores, correct, weights) if is_probability else math.nan,
    }


def _compute_calibration_error(scores: FloatArray, correct: FloatArray, weights: FloatArray) -> float:
    """Return the weighted mean distance between confidence and accuracy, over bins of equal width."""
    bins = np.minimum((scores * BIN_COUNT).round(SCORE_DECIMALS).astype(int), BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, weights * (scores - correct))).sum() / weights.sum())


def _estimate_auroc(scores: FloatArray, correct: FloatArray, weights: FloatArray, groups: np.ndarray) -> Estimate:
    """Return the probability that a correct answer has a higher score than a wrong one. A tie counts as half.

    Its variance is at most that of a proportion on the rarer outcome, whose effective group count sizes the interval.
    """
    outcome_weights = [weights * correct, weights * (1 - correct)]
    if not all(values.any() for values in outcome_weights):
        return Estimate()
    _, levels = np.unique(scores, return_inverse=True)
    correct_shares, wrong_shares = (np.bincount(levels, values) / values.sum() for values in outcome_weights)
    auroc = float(correct_shares @ (wrong_shares.cumsum() - wrong_shares / 2))
    group_weights = [np.bincount(groups, values) for values in outcome_weights]
    group_count = min(float(values.sum() ** 2 / (values @ values)) for values in group_weights)
    return compute_wilson_interval(min(auroc, 1.0), group_count)

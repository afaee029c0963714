"""How answers change: between two arms, from the digest's first service, and under a perturbation."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rcalab.analysis.columns import get_top_answers
from rcalab.analysis.comparison import INCONCLUSIVE, NO_VERDICT, find_obstacle, is_significant
from rcalab.analysis.intervals import compute_mean_difference
from rcalab.analysis.samples import IncidentIndex, PairedRuns

DIGEST_EFFECTS = ("kept", "fixed", "broken", "replaced")


def find_changed_answers(runs: pd.DataFrame, baseline_runs: pd.DataFrame) -> NDArray[np.bool_]:
    """Return whether each top answer differs from the baseline's. An answer that only one arm gives is a change."""
    answer_pairs = zip(get_top_answers(runs), get_top_answers(baseline_runs), strict=True)
    return np.array([answer != baseline_answer for answer, baseline_answer in answer_pairs], bool)


def count_changed_answers(runs: pd.DataFrame, baseline_runs: pd.DataFrame) -> dict[str, float]:
    incidents = IncidentIndex(runs)
    is_changed = find_changed_answers(runs, baseline_runs)
    is_correct = runs["correct"].to_numpy(bool)
    was_correct = baseline_runs["correct"].to_numpy(bool)
    return {
        "incidents": len(incidents),
        "changed": incidents.count_incidents(is_changed),
        **incidents.estimate_share(is_changed).named("share"),
        "fixed": incidents.count_incidents(is_correct & ~was_correct),
        "broken": incidents.count_incidents(was_correct & ~is_correct),
    }


def count_digest_effects(runs: pd.DataFrame) -> dict[str, float]:
    """Count the incidents by what became of the digest's first service. Runs that recorded none are left out."""
    runs = runs[runs["digest_top"].notna()]
    incidents = IncidentIndex(runs)
    is_kept = np.array(get_top_answers(runs), object) == runs["digest_top"].to_numpy(object)
    is_correct = runs["correct"].to_numpy(bool)
    was_correct = (runs["digest_top"] == runs["truth"]).to_numpy(bool)
    effects = np.select([is_kept, is_correct & ~was_correct, was_correct & ~is_correct], DIGEST_EFFECTS[:3], "replaced")
    return {
        "incidents": len(incidents),
        **{effect: incidents.count_incidents(effects == effect) for effect in DIGEST_EFFECTS},
        **incidents.estimate_share(is_kept).named("share_kept"),
    }


def compare_stability(paired_runs: PairedRuns, baseline_paired_runs: PairedRuns) -> dict[str, object]:
    """Test whether the answer changes on fewer incidents in `paired_runs` than in `baseline_paired_runs`."""
    rates = _tabulate_change_rates(paired_runs).merge(
        _tabulate_change_rates(baseline_paired_runs), on=["incident", "group"]
    )
    difference = compute_mean_difference(
        rates["rate_x"].to_numpy(float),
        rates["rate_y"].to_numpy(float),
        rates["group"],
        denominators=[*rates["sample_count_x"], *rates["sample_count_y"]],
    )
    # An arm that never answers never changes its answer either.
    if any(find_obstacle(*pair, needs_labels=False) for pair in (paired_runs, baseline_paired_runs)):
        verdict = NO_VERDICT
    elif is_significant(difference, difference.p):
        verdict = "more stable" if difference.estimate < 0 else "less stable"
    else:
        verdict = INCONCLUSIVE
    return {
        "verdict": verdict,
        "share_changed": rates["rate_x"].mean() if len(rates) else math.nan,
        "against_share_changed": rates["rate_y"].mean() if len(rates) else math.nan,
        **difference.to_estimate().named("difference"),
        "incidents": difference.incidents,
        "groups": difference.groups,
        "p": difference.p,
    }


def _tabulate_change_rates(paired_runs: PairedRuns) -> pd.DataFrame:
    runs, _ = paired_runs
    incidents = IncidentIndex(runs)
    rates = incidents.compute_means(find_changed_answers(*paired_runs))
    return runs.iloc[incidents.first_rows][["incident", "group"]].assign(
        rate=rates, sample_count=incidents.sample_counts
    )

"""What repeated samples show: pass^k, pass@k, agreement, and sampling's share of the variance."""

import math

import numpy as np
import pandas as pd

from rcalab.analysis.columns import get_numbers, get_top_answers
from rcalab.analysis.intervals import FloatArray, proportion
from rcalab.analysis.power import compute_sample_gain
from rcalab.analysis.run_table import RunTable
from rcalab.analysis.samples import IncidentIndex

CONSISTENCY_COLUMNS = ("incidents", "pass_hat_k", "pass_at_k", "agreement", "sampling_share")
UNKNOWN_SHARE_ADVICE = (
    "A new incident is never worse value than another sample. Run `samples: 2` on dev to measure what samples add."
)


def compute_consistency(runs: pd.DataFrame) -> list[dict[str, float]]:
    """Return a record for each k up to the arm's sample count, over the incidents that have at least k samples."""
    from scipy.special import comb

    incidents = IncidentIndex(runs)
    correct_counts = np.bincount(incidents.codes, get_numbers(runs, "correct"))
    arm_measures = {**_estimate_agreement(runs, incidents), "sampling_share": estimate_sampling_share(runs)}
    records = []
    for k in range(1, incidents.sample_counts.max(initial=0) + 1):
        is_included = incidents.sample_counts >= k
        sample_counts = incidents.sample_counts[is_included]
        groups = incidents.groups[is_included]
        subset_counts = comb(sample_counts, k)
        all_correct = comb(correct_counts[is_included], k) / subset_counts
        none_correct = comb(sample_counts - correct_counts[is_included], k) / subset_counts
        records.append(
            {
                "k": k,
                "incidents": len(groups),
                **proportion(all_correct, groups).named("pass_hat_k"),
                **proportion(1 - none_correct, groups).named("pass_at_k"),
                **arm_measures,
            }
        )
    return records


def _estimate_agreement(runs: pd.DataFrame, incidents: IncidentIndex) -> dict[str, float]:
    """Return the probability that two different samples of an incident have the same top answer, or both none."""
    answers = pd.DataFrame({"incident": incidents.codes, "answer": [answer or "" for answer in get_top_answers(runs)]})
    agreeing_counts = answers.groupby(["incident", "answer"])["answer"].transform("size") - 1
    has_pair = incidents.sample_counts > 1
    rates = incidents.compute_means(agreeing_counts)[has_pair] / (incidents.sample_counts[has_pair] - 1)
    return proportion(rates, incidents.groups[has_pair]).named("agreement")


def _estimate_within_variance(accuracies: FloatArray, sample_counts: np.ndarray) -> float:
    """Return the mean unbiased variance of one run's outcome on its incident, or NaN if no incident has two samples."""
    has_pair = sample_counts > 1
    if not has_pair.any():
        return math.nan
    counts = sample_counts[has_pair]
    return float(np.mean((accuracies * (1 - accuracies))[has_pair] * counts / (counts - 1)))


def estimate_sampling_share(runs: pd.DataFrame) -> float:
    """Return the share of one run's variance that comes from sampling, and not from differences between incidents."""
    incidents = IncidentIndex(runs)
    if len(incidents) < 2:
        return math.nan
    accuracies = incidents.compute_means(runs["correct"])
    within_variance = _estimate_within_variance(accuracies, incidents.sample_counts)
    between_variance = max(0, accuracies.var(ddof=1) - within_variance * np.mean(1 / incidents.sample_counts))
    total_variance = within_variance + between_variance
    return float(within_variance / total_variance) if total_variance else math.nan


def describe_sampling_advice(results: RunTable | None) -> str:
    """Return advice on more samples against more incidents, from the noisiest arm of earlier `results`, if any."""
    if results is None:
        return UNKNOWN_SHARE_ADVICE
    shares = {arm: estimate_sampling_share(results.runs(arm)) for arm in results.arms}
    known_shares = {arm: share for arm, share in shares.items() if not math.isnan(share)}
    if not known_shares:
        return UNKNOWN_SHARE_ADVICE
    arm = max(known_shares, key=known_shares.__getitem__)
    share = known_shares[arm]
    if not share:
        return "No arm's samples differ in correctness, so more samples add nothing. Add incidents instead."
    sample_count = int(IncidentIndex(results.runs(arm)).sample_counts.max())
    gain = compute_sample_gain(sample_count, share)
    return (
        f"Sampling is {share:.0%} of the variance of {results.get_label(arm)}, the noisiest arm, so its {sample_count} "
        f"samples are worth {gain:.2f} times the incidents. Doubling the samples would be worth "
        f"{compute_sample_gain(2 * sample_count, share) / gain - 1:.0%} more incidents; the same spend buys 100% more, "
        "so add incidents in new groups while there are any."
    )

"""Exact power and sample sizes for the paired test. A `gap` is a true difference in accuracy, as a proportion."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from rcalab.analysis.intervals import (
    ALPHA,
    DEFAULT_METHOD,
    METHODS,
    Difference,
    Estimate,
    Z,
    encode_groups,
    paired_difference,
)
from rcalab.analysis.table import Table, build_table
from rcalab.errors import InputError

MAX_INCIDENTS = 100_000
TARGET_POWER = 0.8
MIN_GAP = 1e-9
TAIL_PROBABILITY = 1e-12  # Discordant counts further in either tail are left out of the power.
MIN_OUTCOME_PROBABILITY = 1e-6  # Rarer outcomes are left out of the coverage.


def power(
    n: int,
    gap: float,
    opposed: float = 0.0,
    groups: ArrayLike | None = None,
    contrasts: int = 1,
    *,
    samples: int = 1,
    sampling_share: float = 0.0,
) -> float:
    """Return the probability that the exact test detects `gap` on `n` incidents.

    `opposed` is the share of incidents that only the worse arm gets right; 0 is the best case. `groups` is a count or
    one label per incident, and assumes perfectly correlated repeats. The significance level is divided by `contrasts`,
    as in Holm's strictest step. With `samples`, the result is approximate, and is that of a verdict, which then needs
    the interval to exclude zero too. `sampling_share` is the share of one run's variance that comes from sampling.
    """
    _validate_gap(gap, opposed)
    if not contrasts >= 1:
        raise InputError(f"contrasts={contrasts} must be at least 1.")
    group_count = _count_groups(n, groups)
    gain = compute_sample_gain(samples, sampling_share)
    if gain == 1:
        return _compute_test_power(group_count, gap, opposed, ALPHA / contrasts)
    # However many samples there are, the test's smallest p-value depends on the real number of groups.
    if 2 * 0.5**group_count >= ALPHA / contrasts:
        return 0.0
    test_power = _compute_test_power(math.floor(group_count * gain), gap, opposed, ALPHA / contrasts)
    return min(test_power, _estimate_interval_power(group_count, gap, (gap + 2 * opposed - gap**2) / gain))


def _compute_test_power(group_count: int, gap: float, opposed: float, alpha: float) -> float:
    from scipy.stats import binom

    discordance_rate = gap + 2 * opposed
    min_count, max_count = binom.ppf([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], group_count, discordance_rate)
    discordant_counts = np.arange(max(min_count, 0), max_count + 1)
    max_losses = binom.ppf(alpha / 2, discordant_counts, 0.5) - 1
    rejection_probabilities = binom.cdf(max_losses, discordant_counts, opposed / discordance_rate)
    return float(binom.pmf(discordant_counts, group_count, discordance_rate) @ rejection_probabilities)


def _estimate_interval_power(group_count: int, gap: float, variance: float) -> float:
    """Return the normal probability that the default interval excludes zero, if a group's difference has `variance`."""
    center = group_count * gap / (group_count + 2)
    pseudo_group_squares = (1 - center) ** 2 + (1 + center) ** 2
    min_total = Z * math.sqrt(group_count * (variance + (gap - center) ** 2) + pseudo_group_squares)
    return 1 - NormalDist(group_count * gap, max(math.sqrt(group_count * variance), MIN_GAP)).cdf(min_total)


def incidents_needed(
    gap: float,
    target: float = TARGET_POWER,
    opposed: float = 0.0,
    repeats: int = 1,
    contrasts: int = 1,
    *,
    samples: int = 1,
    sampling_share: float = 0.0,
) -> int:
    """Return the number of incidents that gives `target` power, when each fault is recorded `repeats` times."""
    _validate_proportion("target", target)
    if repeats < 1:
        raise InputError(f"repeats={repeats} must be at least 1. It is the number of recordings of each fault.")

    def is_underpowered(group_count: int) -> bool:
        return (
            power(group_count, gap, opposed, contrasts=contrasts, samples=samples, sampling_share=sampling_share)
            < target
        )

    if is_underpowered(MAX_INCIDENTS):
        raise InputError(f"gap={gap:g} needs more than {MAX_INCIDENTS:,} incidents. Pass a larger gap.")
    descending_counts = range(MAX_INCIDENTS - 1, 0, -1)
    return (MAX_INCIDENTS - bisect_left(descending_counts, True, key=is_underpowered)) * repeats


def smallest_difference(
    n: int,
    groups: ArrayLike | None = None,
    target: float = TARGET_POWER,
    opposed: float = 0.0,
    contrasts: int = 1,
    *,
    samples: int = 1,
    sampling_share: float = 0.0,
) -> float:
    """Return the smallest gap that `n` incidents detect with `target` power, or NaN if there is none."""
    from scipy.optimize import brentq

    _validate_proportion("target", target)

    def compute_excess_power(gap: float) -> float:
        return power(n, gap, opposed, groups, contrasts, samples=samples, sampling_share=sampling_share) - target

    max_gap = 1 - 2 * opposed - MIN_GAP
    return float(brentq(compute_excess_power, MIN_GAP, max_gap)) if compute_excess_power(max_gap) > 0 else math.nan


def narrowest_margin(n: int, groups: ArrayLike | None = None) -> float:
    """Return the smallest equivalence margin that `n` incidents can meet: that of two arms that always agree."""
    if isinstance(groups, int | np.integer):
        return narrowest_margin(_count_groups(n, groups))
    return paired_difference([True] * n, [True] * n, groups).high


def compute_sample_gain(samples: int, sampling_share: float) -> float:
    """Return how many incidents with one sample give the same variance as one incident with `samples`."""
    if not (samples >= 1 and 0 <= sampling_share <= 1):
        raise InputError(f"samples={samples} must be at least 1, and sampling_share={sampling_share} between 0 and 1.")
    return 1 / (1 - sampling_share + sampling_share / samples)


def clean_answers_needed(risk: float) -> int:
    """Return the number of independent answers without an error that certify `risk` with 95% confidence."""
    _validate_proportion("risk", risk)
    return math.ceil(math.log(ALPHA) / math.log1p(-risk))


def exact_interval(right: int, n: int) -> Estimate:
    """Return the Clopper-Pearson interval for `right` correct answers on `n` independent incidents."""
    from scipy.stats import binomtest

    if not 0 <= right <= n or not n:
        raise InputError(f"right={right}, n={n}: n must be positive, and right between 0 and n.")
    low, high = binomtest(right, n).proportion_ci()
    return Estimate(right / n, float(low), float(high))


def compute_difference_from_counts(n: int, won: int, lost: int, method: str = DEFAULT_METHOD) -> Difference:
    """Return the paired difference of an arm that `won` and `lost` these counts of `n` independent incidents."""
    counts = [won, lost, n - won - lost]
    if min(counts) < 0:
        raise InputError(f"won={won} and lost={lost} must not be negative, and their sum must be at most n={n}.")
    return paired_difference(np.repeat([1, 0, 1], counts), np.repeat([0, 1, 1], counts), method=method)


def compute_coverage(n: int, gap: float, opposed: float = 0.0, method: str = DEFAULT_METHOD) -> float:
    """Return the probability that the interval of `method` contains `gap`, by enumerating outcomes on `n` incidents."""
    from scipy.stats import multinomial

    _validate_gap(gap, opposed)
    if n < 0:
        raise InputError(f"n={n} must not be negative.")
    outcomes = np.array([(won, lost, n - won - lost) for won in range(n + 1) for lost in range(n + 1 - won)])
    probabilities = multinomial.pmf(outcomes, n, [gap + opposed, opposed, 1 - gap - 2 * opposed])
    is_likely = probabilities > MIN_OUTCOME_PROBABILITY
    differences = [compute_difference_from_counts(n, won, lost, method) for won, lost, _ in outcomes[is_likely]]
    is_covered = [difference.low <= gap <= difference.high for difference in differences]
    return float(np.average(is_covered, weights=probabilities[is_likely]))


def counts_table(n: int, splits: Mapping[str, tuple[int, int]]) -> Table:
    """Return every method's interval for each named (won, lost) pair in `splits`, on `n` independent incidents."""
    records = []
    for name, (won, lost) in splits.items():
        record: dict[str, object] = {"contrast": name, "won": won, "lost": lost}
        for method in METHODS:
            difference = compute_difference_from_counts(n, won, lost, method)
            record |= difference.to_estimate().named(method)
        record["p"] = difference.p
        records.append(record)
    return build_table(records)


def coverage_table(n: int, gaps: Iterable[float], opposed: float = 0.0) -> Table:
    """Return every method's coverage of each of `gaps`, on `n` independent incidents."""
    records = [
        {"gap": gap, **{f"{method}_covers": compute_coverage(n, gap, opposed, method) for method in METHODS}}
        for gap in gaps
    ]
    return build_table(records)


def power_table(n: int, gaps: Iterable[float], opposed: float = 0.0, repeats: int = 1, contrasts: int = 1) -> Table:
    """Return, for each of `gaps`, the power of `n` incidents and the number of incidents that gives 80% power."""
    records = [
        {
            "gap": gap,
            "incidents": n,
            "power": power(n, gap, opposed, groups=n // max(repeats, 1), contrasts=contrasts),
            "incidents_needed": incidents_needed(gap, opposed=opposed, repeats=repeats, contrasts=contrasts),
        }
        for gap in gaps
    ]
    return build_table(records)


def _count_groups(n: int, groups: ArrayLike | None) -> int:
    if groups is None:
        group_count = n
    elif isinstance(groups, int | np.integer):
        group_count = int(groups)
    else:
        group_count = len(set(encode_groups(groups, n)))
    if not 0 <= group_count <= n:
        raise InputError(f"n={n} incidents cannot form {group_count} groups. The group count must be between 0 and n.")
    return int(group_count)


def _validate_gap(gap: float, opposed: float) -> None:
    if not (gap > 0 and opposed >= 0 and gap + 2 * opposed <= 1):
        raise InputError(
            f"gap={gap} and opposed={opposed} must be proportions (0.05 for five points), "
            "with gap above 0 and gap + 2 × opposed at most 1."
        )


def _validate_proportion(parameter_name: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{parameter_name}={value} must be a proportion between 0 and 1, such as 0.05 for 5%.")

"""95% confidence intervals and exact tests for incidents that are grouped into repeats of one fault.

Outcomes within a group are correlated, and a small sample cannot estimate how strongly. So where a textbook interval
adds one pseudo-observation of each outcome, these add one pseudo-group. Without repeats the two are equal.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from rcalab.errors import InputError, format_suggestion

ALPHA = 0.05
Z = 1.959963984540054  # The normal quantile at 1 - ALPHA / 2.
DEFAULT_METHOD = "bonett-price"
METHODS = (DEFAULT_METHOD, "tango", "bootstrap")
DIFFERENCE_RESAMPLES = 10_000
MAX_RESOLUTION = 1000  # The exact test rounds each group's total to a multiple of 1 / this at the finest.
FRACTION_DECIMALS = 12

type FloatArray = NDArray[np.float64]


class Estimate(NamedTuple):
    """A point estimate and the bounds of its 95% interval. NaN means unknown."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def named(self, name: str) -> dict[str, float]:
        """Return the values as the table columns `name`, `name`_low and `name`_high."""
        return {name: self.estimate, f"{name}_low": self.low, f"{name}_high": self.high}


@dataclass(frozen=True)
class Difference:
    """The accuracy of `a` minus that of `b`. `only_a` and `only_b` count the discordant incidents."""

    estimate: float
    low: float
    high: float
    p: float
    only_a: int
    only_b: int
    incidents: int
    groups: int
    discordant_groups: int  # The groups in which the arms' totals differ. The exact test depends on these alone.
    is_averaged: bool  # Whether some incident's outcome is a mean of samples that disagree.

    def to_estimate(self) -> Estimate:
        return Estimate(self.estimate, self.low, self.high)


def encode_groups(groups: ArrayLike | None, incident_count: int) -> NDArray[np.intp]:
    """Return a zero-based integer code for each label in `groups`. If it is None, every incident is a group."""
    if groups is None:
        return np.arange(incident_count)
    codes: NDArray[np.intp] = pd.factorize(pd.Series(groups))[0]
    if len(codes) != incident_count or (codes < 0).any():
        raise InputError(
            f"groups has {(codes >= 0).sum()} labels for {incident_count} incidents. Pass one label per incident."
        )
    return codes


def proportion(values: ArrayLike, groups: ArrayLike | None = None, weights: ArrayLike | None = None) -> Estimate:
    """Return the weighted mean of `values` in [0, 1], with Wilson's interval at the effective sample size."""
    value_array = np.asarray(values, float)
    weight_array = np.ones(len(value_array)) if weights is None else np.asarray(weights, float)
    total_weight = weight_array.sum()
    if not total_weight:
        return Estimate()
    codes = encode_groups(groups, len(value_array))
    group_sums = np.bincount(codes, weight_array * value_array)
    group_sizes = np.bincount(codes, weight_array)
    pseudo_group_size = group_sizes @ group_sizes / total_weight
    adjusted_mean, variance = _compute_clustered_moments(
        np.append(group_sums, [0, pseudo_group_size]), np.append(group_sizes, [pseudo_group_size, pseudo_group_size])
    )
    sample_size = adjusted_mean * (1 - adjusted_mean) / variance * total_weight / (total_weight + 2 * pseudo_group_size)
    effective_group_count = total_weight / pseudo_group_size
    effective_incident_count = total_weight**2 / (weight_array @ weight_array)
    return compute_wilson_interval(
        mean=min(float(group_sums.sum() / total_weight), 1.0),
        sample_size=float(min(max(sample_size, effective_group_count), effective_incident_count)),
    )


def compute_wilson_interval(mean: float, sample_size: float) -> Estimate:
    denominator = 1 + Z**2 / sample_size
    center = (mean + Z**2 / (2 * sample_size)) / denominator
    half_width = Z * math.sqrt(mean * (1 - mean) / sample_size + Z**2 / (4 * sample_size**2)) / denominator
    return Estimate(mean, max(0.0, min(center - half_width, mean)), min(1.0, max(center + half_width, mean)))


def _compute_clustered_moments(group_sums: FloatArray, group_sizes: FloatArray) -> tuple[float, float]:
    """Return the mean per incident and its cluster-robust variance."""
    mean = group_sums.sum() / group_sizes.sum()
    return float(mean), math.fsum((group_sums - mean * group_sizes) ** 2) / float(group_sizes.sum()) ** 2


def ratio(above: ArrayLike, below: ArrayLike, groups: ArrayLike | None = None, resamples: int = 1000) -> Estimate:
    """Return sum(`above`) / sum(`below`), with a percentile bootstrap over `groups`. NaN if any value is NaN."""
    terms = np.array([above, below], float)
    numerators, denominators = terms
    if np.isnan(terms).any() or not denominators.sum():
        return Estimate()
    estimate = math.fsum(numerators) / math.fsum(denominators)
    codes = encode_groups(groups, len(numerators))
    if codes.max() == 0:
        return Estimate(estimate)
    group_totals = np.column_stack([np.bincount(codes, numerators), np.bincount(codes, denominators)])
    # Resampling the sorted distinct totals makes the seeded result independent of row order.
    distinct_totals, counts = np.unique(group_totals, axis=0, return_counts=True)
    totals = np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), resamples) @ distinct_totals
    ratios = np.divide(totals[:, 0], totals[:, 1], out=np.full(resamples, np.inf), where=totals[:, 1] > 0)
    low, high = np.quantile(ratios, [ALPHA / 2, 1 - ALPHA / 2], method="inverted_cdf")
    return Estimate(estimate, min(float(low), estimate), max(float(high), estimate))


def paired_difference(
    a: Iterable[object], b: Iterable[object], groups: ArrayLike | None = None, method: str = DEFAULT_METHOD
) -> Difference:
    """Return the difference in accuracy between the boolean outcomes `a` and `b` on the same incidents.

    `groups` labels each incident's group, and `method` selects the interval. `p` is always that of the exact two-sided
    test, which is McNemar's when there are no repeats.
    """
    outcomes_a = _parse_outcomes(a, "a")
    outcomes_b = _parse_outcomes(b, "b")
    if len(outcomes_b) != len(outcomes_a):
        raise InputError(f"a has {len(outcomes_a)} outcomes and b has {len(outcomes_b)}. Pass the same incidents.")
    return compute_mean_difference(outcomes_a, outcomes_b, groups, method)


def compute_mean_difference(
    a: FloatArray,
    b: FloatArray,
    groups: ArrayLike | None,
    method: str = DEFAULT_METHOD,
    denominators: Collection[int] = (1,),
) -> Difference:
    """Return `paired_difference` for outcomes in [0, 1], each a mean of as many samples as one of `denominators`."""
    method = parse_method(method)
    incident_count = len(a)
    codes = encode_groups(groups, incident_count)
    if not incident_count:
        return Difference(
            estimate=math.nan,
            low=math.nan,
            high=math.nan,
            p=1.0,
            only_a=0,
            only_b=0,
            incidents=0,
            groups=0,
            discordant_groups=0,
            is_averaged=False,
        )
    differences = a - b
    group_sums = np.bincount(codes, differences).round(FRACTION_DECIMALS).astype(float)
    group_sizes = np.bincount(codes).astype(float)
    only_a = int((differences > 0).sum())
    only_b = int((differences < 0).sum())
    is_averaged = bool((a % 1).any() or (b % 1).any())
    if method == "bootstrap":
        _, low, high = ratio(differences, np.ones(incident_count), codes, DIFFERENCE_RESAMPLES)
    elif method == "tango":
        if len(group_sizes) < incident_count:
            raise InputError("method='tango' needs independent incidents, but groups has repeats. Use 'bonett-price'.")
        if is_averaged:
            raise InputError("method='tango' needs one outcome per incident, but samples disagree. Use 'bonett-price'.")
        low = _find_tango_lower_bound(only_a, only_b, incident_count)
        high = -_find_tango_lower_bound(only_b, only_a, incident_count)
    else:
        low, high = _compute_bonett_price_bounds(group_sums, group_sizes)
    # Rounding commutes with a change of sign, so the test is exact at any resolution.
    resolution = min(math.lcm(*set(denominators)), MAX_RESOLUTION) if is_averaged else 1
    return Difference(
        estimate=round(math.fsum(differences), FRACTION_DECIMALS) / incident_count,
        low=low,
        high=high,
        p=_compute_exact_p_value((group_sums * resolution).round()),
        only_a=only_a,
        only_b=only_b,
        incidents=incident_count,
        groups=len(group_sizes),
        discordant_groups=int(np.count_nonzero(group_sums)),
        is_averaged=is_averaged,
    )


def parse_method(method: str) -> str:
    """Return the member of METHODS that `method` spells, in any case and with any dash or underscore."""
    normalized_method = method.lower().replace("_", "-").replace("–", "-")
    if normalized_method not in METHODS:
        raise InputError(f"method={method!r} is not an interval method.{format_suggestion(normalized_method, METHODS)}")
    return normalized_method


def _parse_outcomes(values: Iterable[object], parameter_name: str) -> FloatArray:
    outcomes = pd.Series(list(values), dtype=object)
    invalid_values = outcomes[~outcomes.isin([0, 1])]
    if len(invalid_values):
        raise InputError(f"{parameter_name} contains {invalid_values.iloc[0]!r}. Pass True or False for each incident.")
    return np.asarray(outcomes, float)


def _compute_bonett_price_bounds(group_sums: FloatArray, group_sizes: FloatArray) -> tuple[float, float]:
    """Return Wald bounds after adding one pseudo-group that `a` wins and one that `b` wins."""
    pseudo_group_size = group_sizes @ group_sizes / group_sizes.sum()
    center, variance = _compute_clustered_moments(
        np.append(group_sums, [pseudo_group_size, -pseudo_group_size]),
        np.append(group_sizes, [pseudo_group_size, pseudo_group_size]),
    )
    half_width = Z * variance**0.5
    return max(-1.0, center - half_width), min(1.0, center + half_width)


def _compute_exact_p_value(group_sums: FloatArray) -> float:
    """Return the two-sided p-value of the permutation test that flips the sign of whole groups."""
    magnitudes = np.sort(np.abs(group_sums[group_sums != 0]).astype(int))
    statistic = int(min(group_sums[group_sums > 0].sum(), -group_sums[group_sums < 0].sum()))
    # The null distribution of the sum of the magnitudes with one sign, truncated at the observed statistic.
    probabilities = np.zeros(statistic + 1)
    probabilities[0] = 1
    for magnitude in magnitudes:
        probabilities[magnitude:] += probabilities[:-magnitude].copy()
        probabilities /= 2
    return min(1.0, 2 * float(probabilities.sum()))


def _find_tango_lower_bound(only_a: int, only_b: int, incident_count: int) -> float:
    """Return the smallest difference that Tango's score test does not reject."""
    from scipy.optimize import brentq

    def compute_excess_score(difference: float) -> float:
        linear_term = (2 * incident_count - only_a + only_b) * difference - only_a - only_b
        discriminant = linear_term**2 + 8 * incident_count * only_b * difference * (1 - difference)
        only_b_probability = (math.sqrt(max(0, discriminant)) - linear_term) / (4 * incident_count)
        variance = incident_count * (2 * only_b_probability + difference * (1 - difference))
        return only_a - only_b - incident_count * difference - Z * math.sqrt(max(0, variance))

    if only_b == incident_count:
        return -1.0
    # The bracket excludes the estimate, which is a second root when the variance there is zero.
    return float(brentq(compute_excess_score, -1, (only_a - only_b) / incident_count - 1e-9, xtol=1e-15))


def adjust_p_values(p_values: ArrayLike) -> FloatArray:
    """Return `p_values` with Holm's adjustment for multiple comparisons."""
    raw_values = np.asarray(p_values, float)
    order = np.argsort(raw_values)
    adjusted_values = np.empty(len(raw_values))
    adjusted_values[order] = np.maximum.accumulate(raw_values[order] * np.arange(len(raw_values), 0, -1))
    return np.minimum(adjusted_values, 1)

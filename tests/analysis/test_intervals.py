import itertools

import numpy as np
import pytest
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from rcalab.analysis import paired_difference
from rcalab.analysis.intervals import Z, adjust_p_values, proportion, ratio
from rcalab.analysis.power import compute_difference_from_counts
from rcalab.errors import InputError
from tests.support.interval_simulation import (
    CORRELATIONS,
    DISCORDANCES,
    GROUP_SIZES,
    LOST,
    NULL_DISCORDANCE,
    WON,
    compute_skewed_false_positive_rate,
    draw_outcomes,
    simulate_studies,
)


@pytest.mark.parametrize(
    ("won", "lost", "method", "expected_bounds"),
    [
        (2, 2, "bootstrap", [-8.9, 8.9]),
        (2, 2, "bonett-price", [-10.2, 10.2]),
        (2, 2, "tango", [-11.2, 11.2]),
        (4, 0, "bootstrap", [2.2, 17.8]),
        (4, 0, "bonett-price", [-1.4, 18.4]),
        (4, 0, "tango", [0.3, 20.7]),
        (2, 0, "bootstrap", [0.0, 11.1]),
        (2, 0, "bonett-price", [-4.0, 12.5]),
        (2, 0, "tango", [-3.8, 14.8]),
    ],
)
def test_reference_intervals(won, lost, method, expected_bounds):
    difference = compute_difference_from_counts(45, won, lost, method)
    assert difference.estimate == (won - lost) / 45
    assert [round(100 * bound, 1) for bound in (difference.low, difference.high)] == expected_bounds
    assert difference.p == pytest.approx(mcnemar([[1, won], [lost, 1]]).pvalue)


@pytest.mark.parametrize(
    ("won", "lost", "expected_bounds"),
    [
        (0, 0, [-(Z**2) / (10 + Z**2), Z**2 / (10 + Z**2)]),
        (10, 0, [(10 - Z**2) / (10 + Z**2), 1]),
        (0, 10, [-1, -(10 - Z**2) / (10 + Z**2)]),
    ],
)
def test_tango_interval_with_zero_variance(won, lost, expected_bounds):
    difference = compute_difference_from_counts(10, won, lost, "tango")
    assert [difference.low, difference.high] == pytest.approx(expected_bounds)


def test_p_value_without_repeats_matches_mcnemar():
    for won, lost in itertools.product((0, 1, 5, 20, 700), repeat=2):
        expected = mcnemar([[1, won], [lost, 1]]).pvalue
        assert compute_difference_from_counts(1500, won, lost).p == pytest.approx(expected)


@pytest.mark.parametrize(("correct_count", "incident_count"), [(0, 1), (1, 1), (41, 45), (40, 40), (3, 200)])
def test_proportion_without_repeats_matches_wilson(correct_count, incident_count):
    _, *bounds = proportion(np.arange(incident_count) < correct_count)
    assert bounds == pytest.approx(proportion_confint(correct_count, incident_count, method="wilson"), abs=1e-12)


def test_holm_adjustment_matches_statsmodels():
    p_values = [0.04, 0.001, 0.04, 0.6, 0.02, 1]
    assert adjust_p_values(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_identical_repeats_do_not_narrow_difference():
    a = np.arange(15) < 13
    b = np.arange(15) < 8
    groups = np.repeat(np.arange(15), 4)
    original = paired_difference(a, b)
    repeated = paired_difference(a[groups], b[groups], groups)
    assert repeated.to_estimate() == pytest.approx(original.to_estimate())
    assert repeated.p == pytest.approx(original.p)


def test_identical_repeats_do_not_narrow_proportion():
    outcomes = np.arange(15) < 13
    groups = np.repeat(np.arange(15), 4)
    assert proportion(outcomes[groups], groups) == pytest.approx(proportion(outcomes))


def draw_grouped_pairs(seed, incident_count, group_count):
    rng = np.random.default_rng(seed)
    a = rng.random(incident_count) < 0.8
    b = rng.random(incident_count) < 0.5
    return a, b, rng.integers(group_count, size=incident_count)


def test_grouped_p_value_matches_enumeration():
    signs = np.array(list(itertools.product((-1, 1), repeat=8)))
    for seed in range(30):
        a, b, groups = draw_grouped_pairs(seed, incident_count=30, group_count=8)
        group_sums = np.bincount(groups, a.astype(int) - b, minlength=8)
        expected = np.mean(abs(signs @ group_sums) >= abs(group_sums.sum()))
        assert paired_difference(a, b, groups).p == pytest.approx(expected)


@pytest.mark.parametrize("method", ["bonett-price", "bootstrap"])
@pytest.mark.parametrize("incident_count", [2, 7, 40, 90])
class TestInvariants:
    @pytest.fixture
    def pairs(self, incident_count):
        return draw_grouped_pairs(1, incident_count, group_count=12)

    def test_row_order_is_irrelevant(self, pairs, incident_count, method):
        order = np.random.default_rng(0).permutation(incident_count)
        assert paired_difference(*(values[order] for values in pairs), method) == paired_difference(*pairs, method)

    def test_interval_contains_estimate(self, pairs, method):
        difference = paired_difference(*pairs, method)
        assert -1 <= difference.low <= difference.estimate <= difference.high <= 1

    def test_swapping_arms_negates_interval(self, pairs, method):
        a, b, groups = pairs
        expected_low = -paired_difference(a, b, groups, method).high
        assert paired_difference(b, a, groups, method).low == pytest.approx(expected_low, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("correlation", CORRELATIONS)
@pytest.mark.parametrize("group_sizes", GROUP_SIZES.values(), ids=GROUP_SIZES)
def test_simulated_error_rates(group_sizes, correlation):
    rates = {discordance: simulate_studies(group_sizes, discordance, correlation, 200) for discordance in DISCORDANCES}
    assert np.mean([rate.difference_coverage for rate in rates.values()]) >= 0.92
    assert np.mean([rate.accuracy_coverage for rate in rates.values()]) >= 0.92
    assert rates[NULL_DISCORDANCE].rejection_rate <= 0.08


def test_documented_skewed_false_positive_rate():
    assert compute_skewed_false_positive_rate(6, 3, 2) == pytest.approx((2 / 3) ** 6 + (1 / 3) ** 6)


def test_large_skewed_groups_give_few_false_verdicts():
    assert compute_skewed_false_positive_rate(6, 10, 9) < 0.05


def test_ignoring_groups_undercovers():
    rng = np.random.default_rng(2)
    is_covered = []
    for _ in range(200):
        outcomes, _ = draw_outcomes(rng, GROUP_SIZES["equal"], NULL_DISCORDANCE, correlation=1)
        difference = paired_difference(outcomes == WON, outcomes == LOST)
        is_covered.append(difference.low <= 0 <= difference.high)
    assert np.mean(is_covered) < 0.85


def test_constant_ratio_has_zero_width():
    assert ratio([2, 4, 6], [1, 2, 3]) == (2, 2, 2)


@pytest.mark.parametrize(("numerators", "denominators"), [([2, np.nan], [1, 1]), ([2, 2], [0, 0])])
def test_undefined_ratio_is_nan(numerators, denominators):
    assert np.isnan(ratio(numerators, denominators)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([True], [True, False]), "a has 1 outcomes and b has 2"),
        (([True, None], [True, False]), "a contains None"),
        (([True], ["False"]), "b contains 'False'"),
        (([0.5], [True]), "a contains 0.5"),
        (([True], [True], ["a", "b"]), "2 labels for 1"),
        (([True], [True], [None]), "0 labels for 1"),
        (([True], [True], None, "bootstrp"), "Did you mean 'bootstrap'"),
        (([True] * 2, [True] * 2, ["a", "a"], "tango"), "needs independent incidents"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        paired_difference(*arguments)

import math

import numpy as np
import pytest

from rcalab.analysis import power
from rcalab.errors import InputError

GROUP_LABELS = [f"g{index // 3}" for index in range(45)]


def test_power():
    assert power.power(45, 4 / 45) == pytest.approx(0.21, abs=0.005)


@pytest.mark.parametrize(("gap", "repeats", "expected"), [(4 / 45, 1, 88), (4 / 45, 3, 264), (1, 1, 6)])
def test_incidents_needed(gap, repeats, expected):
    assert power.incidents_needed(gap, repeats=repeats) == expected


def test_narrowest_margin():
    assert power.narrowest_margin(45) == pytest.approx(0.059, abs=0.0005)


def test_exact_interval():
    assert power.exact_interval(40, 40) == pytest.approx((1, 0.912, 1), abs=0.0005)


def test_clean_answers_needed():
    assert power.clean_answers_needed(0.05) == 59


def test_counts_table_has_exact_p_value():
    assert power.counts_table(45, {"slow model": (4, 0)}).loc[0, "p"] == 0.125


def test_bootstrap_undercovers_small_gaps():
    table = power.coverage_table(45, [1 / 45, 2 / 45, 4 / 45]).round(2)
    assert table["bootstrap_covers"].tolist() == [0.64, 0.87, 0.91]
    assert table["bonett-price_covers"].min() >= 0.98


def test_default_method_coverage():
    assert power.compute_coverage(45, 0.06) == pytest.approx(0.94, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("contrast_count", [1, 5])
def test_power_matches_simulated_rejection_rate(contrast_count):
    counts = np.random.default_rng(0).multinomial(60, [0.25, 0.05, 0.7], 1000)
    p_values = np.array([power.compute_difference_from_counts(60, won, lost).p for won, lost, _ in counts])
    expected = np.mean(p_values < 0.05 / contrast_count)
    assert power.power(60, 0.2, opposed=0.05, contrasts=contrast_count) == pytest.approx(expected, abs=0.04)


def test_smallest_difference_has_target_power():
    assert power.power(15, power.smallest_difference(15)) == pytest.approx(0.8)


@pytest.mark.parametrize("groups", [15, GROUP_LABELS])
@pytest.mark.parametrize("compute", [power.smallest_difference, power.narrowest_margin])
def test_group_counts_as_one_incident(compute, groups):
    assert compute(45, groups) == pytest.approx(compute(15))


@pytest.mark.parametrize("incident_count", [0, 1, 5])
def test_tiny_sample_detects_no_difference(incident_count):
    assert math.isnan(power.smallest_difference(incident_count))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: power.power(45, 5), "gap=5 and opposed=0.0 must be proportions"),
        (lambda: power.power(45, 0.1, groups=50), "cannot form 50 groups"),
        (lambda: power.power(45, 0.1, contrasts=0), "contrasts=0"),
        (lambda: power.incidents_needed(0.1, target=80), "target=80"),
        (lambda: power.incidents_needed(1e-6), "more than 100,000 incidents"),
        (lambda: power.incidents_needed(0.1, repeats=0), "repeats=0"),
        (lambda: power.exact_interval(5, 4), "right=5, n=4"),
        (lambda: power.compute_difference_from_counts(5, 4, 2), "at most n=5"),
        (lambda: power.compute_coverage(-1, 0.1), "n=-1"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()

import itertools
import time
from dataclasses import replace
from operator import methodcaller

import numpy as np
import pandas as pd
import pytest

from rcalab.analysis import power
from rcalab.analysis.results import Results
from rcalab.analysis.schema import ArmInfo
from rcalab.errors import InputError
from tests.support.sample_simulation import SCENARIOS, simulate_sampled_studies
from tests.support.synthetic_results import build_sampled_results, generate_results

CONTRAST_METHODS = ("comparisons", "gaps")
SIGNAL_METHODS = ("selective", "selective_curves", "compute_calibration")
ARM_METHODS = ("summary", "costs", "failure_counts", "fragility", "count_digest_effects")
ANALYSES = {name: methodcaller(name) for name in (*CONTRAST_METHODS, *SIGNAL_METHODS, *ARM_METHODS)}
ANALYSES["changed_answers"] = methodcaller("changed_answers", "digest")


@pytest.fixture(scope="module")
def results():
    return generate_results(24, ("digest", "single", "team"))


@pytest.fixture(scope="module")
def copied_results(results):
    """The same results, with two more copies of some runs of each arm that uses a model."""
    table = results.table
    copies = [table[table["arm"] != "digest"].iloc[::sample].assign(sample=sample) for sample in (1, 2)]
    return replace(results, table=pd.concat([table, *copies], ignore_index=True))


@pytest.mark.slow
@pytest.mark.parametrize("analyse", ANALYSES.values(), ids=ANALYSES)
def test_identical_samples_change_no_statistic(results, copied_results, analyse):
    actual, expected = (
        analyse(study).drop(columns=["samples", "usd_total"], errors="ignore") for study in (copied_results, results)
    )
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


@pytest.mark.parametrize("risk", [0.05, 0.6])
def test_identical_samples_change_no_certificate(results, copied_results, risk):
    assert copied_results.certify("team", risk=risk).sentence == results.certify("team", risk=risk).sentence


def test_incidents_have_equal_weight():
    row = build_sampled_results({"a": [[1, 1, 1, 0], [0]]}).summary().loc["a"]
    expected = {
        "incidents": 2,
        "samples": 4,
        "ac1": 0.375,
        "correct": 0.75,
        "usd_per_incident": 0.01,
        "usd_total": 0.05,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_p_value_equals_enumerated_sign_flips():
    rng = np.random.default_rng(0)
    outcomes = {"a": rng.random((9, 3)) < 0.8, "b": rng.random((9, 4)) < 0.4}
    differences = outcomes["a"].mean(axis=1) - outcomes["b"].mean(axis=1)
    flipped_totals = np.array(list(itertools.product((-1, 1), repeat=9))) @ differences
    expected = np.mean(np.abs(flipped_totals) >= abs(differences.sum()) - 1e-9)
    assert build_sampled_results(outcomes).compare("a", "b").p == pytest.approx(expected)


def test_many_samples_of_few_incidents_give_no_verdict():
    results = build_sampled_results({"a": [[1] * 50] * 3, "b": [[0] * 50] * 3})
    assert results.compare("a", "b").p == 0.25


def test_skewed_samples_need_interval_for_verdict():
    comparison = build_sampled_results({"a": [[1]] * 12, "b": [[1] * 9 + [0]] * 12}).compare("a", "b")
    assert comparison.p < 0.001
    assert comparison.verdict == "too few incidents to tell"
    assert "a verdict needs it to exclude zero" in comparison.sentence


def test_samples_are_paired_by_number():
    results = build_sampled_results({"a": [[1, 0]], "b": [[1, 0]]})
    assert results.changed_answers("a").loc["b", "changed"] == 0


def test_tango_rejects_samples():
    with pytest.raises(InputError, match="samples disagree"):
        build_sampled_results({"a": [[1, 0]], "b": [[1]]}).compare("a", "b", method="tango")


def test_miss_that_another_sample_avoids_is_fragile():
    fragility = build_sampled_results({"a": [[1, 0], [0, 0]]}).fragility()
    assert fragility["kind"].to_dict() == {"i0000": "fragile", "i0001": "untested"}


def test_each_missed_sample_has_a_label():
    results = build_sampled_results({"a": [[0, 1, 0]]})
    assert results.failures()["sample"].tolist() == [0, 2]
    assert len(results.labels()) == 2


def test_selection_expects_its_own_samples():
    results = build_sampled_results({"a": [[1] * 3], "b": [[1]]}, expected_runs=4, arm_info={"a": ArmInfo(samples=3)})
    assert [results.only(arm).expected_runs for arm in "ab"] == [3, 1]


@pytest.mark.parametrize(("sampling_share", "expected"), [(0.5, 1.5), (0.8, 2.14), (0.2, 1.15)])
def test_gain_of_three_samples(sampling_share, expected):
    assert power.compute_sample_gain(3, sampling_share) == pytest.approx(expected, abs=0.005)


def test_samples_add_power_of_equivalent_incidents():
    assert power.power(200, 0.1, 0.05, samples=3, sampling_share=0.5) == power.power(300, 0.1, 0.05)


def test_samples_cannot_replace_groups():
    assert power.power(5, 0.5, samples=100, sampling_share=0.9) == 0


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_simulated_error_rates(scenario):
    rates = simulate_sampled_studies(scenario, group_count=15, group_size=3, sample_count=5, study_count=300)
    assert min(rates.difference_coverage, rates.accuracy_coverage) >= 0.93
    assert scenario.difference or rates.verdict_rate <= 0.05


@pytest.mark.slow
def test_large_results_construct_quickly(results):
    table = results.table.loc[results.table.index.repeat(1400)]
    table = table.assign(sample=table.groupby(level=0).cumcount()).reset_index(drop=True)
    start = time.process_time()
    Results(table)
    assert len(table) > 100_000
    assert time.process_time() - start < 0.5

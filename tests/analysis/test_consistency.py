import numpy as np
import pytest

from rcalab.analysis import describe_sampling_advice
from tests.support.synthetic_results import build_sampled_results


def test_three_of_five_samples():
    row = build_sampled_results({"a": [[1, 1, 0, 1, 0]]}).compute_consistency().loc[("a", 2)]
    expected = {"pass_hat_k": 0.3, "pass_at_k": 0.9, "agreement": 0.4}
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_one_sample_has_no_agreement():
    table = build_sampled_results({"a": [[1], [0]]}).compute_consistency()
    assert table["pass_at_k"].tolist() == [0.5]
    assert table[["agreement", "sampling_share"]].isna().all(axis=None)


def test_incident_needs_k_samples():
    assert build_sampled_results({"a": [[1, 1], [0]]}).compute_consistency()["incidents"].tolist() == [2, 1]


def test_sampling_share_recovers_simulated_value():
    rng = np.random.default_rng(0)
    outcomes = rng.random((600, 3)) < rng.beta(1, 1, (600, 1))  # The variances are 1/6 within and 1/12 between.
    share = build_sampled_results({"a": outcomes}).compute_consistency().loc[("a", 1), "sampling_share"]
    assert share == pytest.approx(2 / 3, abs=0.06)


@pytest.mark.parametrize(
    ("outcomes", "expected_text"),
    [
        ([[1], [0]], "Run `samples: 2`"),
        ([[1, 1], [0, 0]], "more samples add nothing"),
        ([[1, 0], [0, 1]], "its 2 samples are worth 2.00 times the incidents"),
    ],
)
def test_sampling_advice(outcomes, expected_text):
    assert expected_text in describe_sampling_advice(build_sampled_results({"a": outcomes}))

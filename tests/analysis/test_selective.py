import itertools

import numpy as np
import pandas as pd
import pytest

from rcalab.analysis.hypotheses import Signal
from rcalab.analysis.selective import ConfidenceRanking, certify_threshold
from rcalab.errors import InputError
from tests.support.synthetic_results import build_results, build_row


def build_confidence_results(confidences, wrong_indices=(), repeats=1, **settings):
    rows = [
        build_row(index, correct=index not in wrong_indices, confidence=confidence, group=f"g{index // repeats}")
        for index, confidence in enumerate(confidences)
    ]
    return build_results(rows, **settings)


def assert_metrics(results, **expected):
    (metrics,) = results.selective().to_dict("records")
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_constant_signal_has_flat_curve():
    results = build_confidence_results([0.9] * 45, wrong_indices=range(4))
    assert results.selective_curves()["accuracy"].tolist() == pytest.approx([41 / 45] * 45)


def test_constant_signal_is_uninformative():
    results = build_confidence_results([0.9] * 45, wrong_indices=range(4))
    overall_low = results.summary()["ac1_low"].item()
    assert_metrics(results, constant=True, caught_in_20=0.2, aurc=4 / 45, accuracy_at_70_low=overall_low)


def test_tied_runs_share_selection():
    results = build_confidence_results([1] * 43 + [2 / 3, 1 - 1 / 3], wrong_indices=(0, 1))
    assert_metrics(results, accuracy_at_70=41 / 43, errors_caught=2 * 7 / 43)


def test_informative_signal_catches_errors():
    results = build_confidence_results([1] * 40 + [2 / 3] * 5, wrong_indices=range(41, 45))
    assert_metrics(results, constant=False, accuracy_at_70=1, errors_caught=4)


def test_curve_averages_over_tie_orders():
    confidences = np.array([3, 2, 2, 2, 1, 1])
    is_correct = np.array([1, 0, 1, 1, 0, 1])
    orders = [order for order in map(list, itertools.permutations(range(6))) if max(np.diff(confidences[order])) <= 0]
    expected_curve = np.mean([is_correct[order].cumsum() / np.arange(1, 7) for order in orders], axis=0)
    results = build_confidence_results(confidences, wrong_indices=(1, 4))
    assert results.selective_curves()["accuracy"].tolist() == pytest.approx(expected_curve)
    assert_metrics(results, aurc=1 - expected_curve.mean())


def test_run_without_answer_ranks_last():
    answered_rows = [build_row(index, confidence=0.1) for index in range(4)]
    results = build_results([*answered_rows, build_row(4, correct=False, status="time", confidence=1)])
    assert_metrics(results, constant=True, accuracy_at_70=1, errors_caught=1)


@pytest.mark.parametrize(
    ("signals", "expected_titles"),
    [
        ([], ["a: confidence", "a: agreement"]),
        ([Signal(arm="a", signal="agreement", label="Specialists")], ["Specialists"]),
    ],
)
def test_declared_signals_replace_default(signals, expected_titles):
    results = build_results([build_row(0, confidence=1, agreement=1), build_row(0, "b")], signals=signals)
    assert results.selective().index.tolist() == expected_titles


def test_59_correct_answers_certify_five_percent():
    assert build_confidence_results([1] * 59).certify("a").threshold == 1


@pytest.mark.parametrize(
    ("confidences", "settings", "expected_count"),
    [
        ([1] * 58, {}, 1),
        ([1] * 90, {"repeats": 3}, 87),
        ([1] * 40 + [0.5] * 5, {"wrong_indices": range(41, 45)}, 22),
        ([], {"arms": {"a": {}}}, None),
    ],
)
def test_uncertified_signal_reports_shortfall(confidences, settings, expected_count):
    certificate = build_confidence_results(confidences, **settings).certify("a")
    assert certificate.threshold is None
    assert certificate.more_incidents == expected_count


def test_high_error_rate_has_no_shortfall():
    certificate = build_confidence_results([1] * 100, wrong_indices=range(20)).certify("a")
    assert "Nothing in them suggests that more incidents would" in str(certificate)


def test_failing_threshold_is_not_certified():
    assert build_confidence_results([3] * 60 + [2] * 10, wrong_indices=range(60, 70)).certify("a").threshold == 3


def test_sequence_stops_at_first_failure():
    # Threshold 1 would pass if it were tested, with 30 errors in 1,400 answers.
    results = build_confidence_results([3] * 400 + [2] * 30 + [1] * 970, wrong_indices=range(400, 430))
    certificate = results.certify("a")
    assert certificate.threshold == 3
    assert certificate.answered == 400
    assert certificate.errors == 0


@pytest.mark.parametrize(
    ("split", "arguments", "message"),
    [
        ("holdout", {}, "certified on dev"),
        ("dev", {"risk": 5}, "risk=5 must be a proportion"),
        ("dev", {"signal": "agreement"}, "signal='agreement' has no value"),
    ],
)
def test_invalid_certification_is_rejected(split, arguments, message):
    with pytest.raises(InputError, match=message):
        build_confidence_results([1], split=split).certify("a", **arguments)


def simulate_runs(rng, group_count, repeats, max_error_rate):
    """Return identical repeats with uniform confidence, whose error rate is `max_error_rate` × (1 − confidence)."""
    confidences = rng.random(group_count)
    is_correct = rng.random(group_count) > max_error_rate * (1 - confidences)
    runs = pd.DataFrame({"confidence": confidences, "correct": is_correct, "status": "ok"})
    return runs.loc[runs.index.repeat(repeats)].reset_index(names="group").reset_index(names="incident")


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 4])
def test_simulated_false_certification_rate(repeats):
    rng = np.random.default_rng(0)
    # The risk above a threshold t is 0.3 × (1 − t), which exceeds 0.2 below t = 1/3.
    samples = [simulate_runs(rng, 150, repeats, max_error_rate=0.6) for _ in range(80)]
    certificates = [certify_threshold(runs, Signal(arm="a"), risk=0.2) for runs in samples]
    thresholds = [certificate.threshold for certificate in certificates if certificate.threshold is not None]
    assert len(thresholds) > 35
    assert sum(threshold < 1 / 3 for threshold in thresholds) <= 6


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 3])
def test_simulated_interval_coverage(repeats):
    rng = np.random.default_rng(1)
    samples = [simulate_runs(rng, 40, repeats, max_error_rate=0.5) for _ in range(150)]
    metrics = pd.DataFrame(ConfidenceRanking(runs, "confidence").compute_metrics() for runs in samples)
    for name, true_value in {"accuracy_at_70": 1 - 0.25 * 0.7, "aurc": 0.125, "caught_in_20": 0.36}.items():
        is_covered = (metrics[f"{name}_low"] <= true_value) & (true_value <= metrics[f"{name}_high"])
        assert is_covered.mean() >= 0.92

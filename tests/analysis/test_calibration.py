import pytest

from tests.support.synthetic_results import build_results, build_row


def compute_calibration(answers, extra_rows=()):
    rows = [build_row(index, correct=is_correct, confidence=score) for index, (score, is_correct) in enumerate(answers)]
    return build_results([*rows, *extra_rows]).compute_calibration().iloc[0]


def test_calibration_values():
    row = compute_calibration([(0.9, True), (0.9, False), (0.6, True), (0.2, False)])
    expected = {"brier": 1.02 / 4, "auroc": 2.5 / 4, "calibration_error": (0.8 + 0.4 + 0.2) / 4}
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_run_without_answer_is_left_out():
    row = compute_calibration([(1.0, True)], [build_row(9, correct=False, status="abstained", confidence=0.9)])
    assert row[["incidents", "brier"]].tolist() == [1, 0]


def test_auroc_needs_both_outcomes():
    assert compute_calibration([(0.9, True), (0.5, True)])[["auroc"]].isna().all()


def test_one_error_gives_wide_auroc_interval():
    row = compute_calibration([(0.9, True)] * 40 + [(0.1, False)])
    assert row["auroc"] == 1
    assert row["auroc_low"] < 0.5


def test_score_outside_unit_interval_has_no_brier_score():
    assert compute_calibration([(7.0, True), (2.0, False)])[["brier", "calibration_error"]].isna().all()

import pytest

from rcalab.errors import InputError
from tests.support.synthetic_results import build_results, build_row, build_sampled_results


def test_digest_effects():
    rows = [
        build_row(0, digest_top="cart"),
        build_row(1, correct=False, digest_top="web"),
        build_row(2, digest_top="web"),
        build_row(3, correct=False, digest_top="cart"),
        build_row(4, correct=False, status="time", ranking=[], digest_top="cart"),
        build_row(5, correct=False, digest_top="db"),
        build_row(6),
    ]
    expected = {"incidents": 6, "kept": 2, "fixed": 1, "broken": 2, "replaced": 1}
    assert build_results(rows).count_digest_effects().loc["a", list(expected)].to_dict() == expected


@pytest.fixture(scope="module")
def results():
    """The perturbation changes 2 of 20 answers of arm a, and 10 of arm b."""
    change_counts = {"a": 0, "a2": 2, "b": 0, "b2": 10}
    return build_sampled_results(
        {arm: [[index >= count] for index in range(20)] for arm, count in change_counts.items()}
    )


def test_stability_is_paired(results):
    row = results.compare_stability(("a", "a2"), ("b", "b2")).iloc[0]
    assert row[["verdict", "difference", "p"]].tolist() == ["more stable", -0.4, 1 / 128]


def test_arm_without_answers_is_not_stable(results):
    failed_rows = [build_row(index, arm, correct=False, status="time") for arm in ("c", "c2") for index in range(20)]
    table = build_results([*results.table.to_dict("records"), *map(vars, failed_rows)]).compare_stability(
        ("c", "c2"), ("b", "b2")
    )
    assert table["verdict"].tolist() == ["no verdict"]


def test_stability_needs_pairs(results):
    with pytest.raises(InputError, match="perturbed arm"):
        results.compare_stability("a2", "b2")

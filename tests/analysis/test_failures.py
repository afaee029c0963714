import pytest

from rcalab.analysis.failures import FAILURE_CLASSES
from tests.support.synthetic_results import build_results, build_row, generate_results


def classify_run(**columns):
    results = build_results([build_row(0, correct=False, **columns), build_row(1)])
    (failure,) = results.failures().to_dict("records")
    return failure


@pytest.mark.parametrize(
    ("columns", "expected_class"),
    [
        ({"status": "throttled", "ranking": [], "queried": []}, "no answer"),
        ({"status": "abstained", "held": ["cart"]}, "no answer"),
        ({"overridden": "cart", "held": ["cart"], "relation": "store"}, "follow-up override"),
        ({"relation": "store", "held": ["cart"]}, "data store blamed"),
        ({"held": ["cart"], "relation": "caller"}, "found then lost"),
        ({"queried": [], "digest_top": "web"}, "never queried"),
        ({"digest_top": "web", "relation": "caller"}, "misleading digest"),
        ({"queried": None, "digest_top": "web", "relation": "caller"}, "caller blamed"),
        ({"relation": "callee", "overridden": "db", "digest_top": "db"}, "callee blamed"),
        ({"truth": ""}, "other"),
        ({"queried": None, "held": None}, "other"),
    ],
)
def test_first_matching_rule_sets_class(columns, expected_class):
    assert classify_run(**columns)["failure"] == expected_class


@pytest.mark.parametrize(
    ("columns", "expected_cause"),
    [({"status": "time"}, "time"), ({"truth": ""}, "the right answer was inconclusive"), ({}, "")],
)
def test_cause(columns, expected_cause):
    assert classify_run(**columns)["cause"] == expected_cause


def test_other_matching_classes_are_listed():
    assert classify_run(queried=[], relation="caller")["also"] == "caller blamed"


def test_missing_answer_matches_no_other_class():
    assert classify_run(status="time", queried=[])["also"] == ""


def test_classes_partition_misses():
    results = generate_results()
    counts = results.failure_counts()
    summary = results.summary()
    assert tuple(counts.columns) == FAILURE_CLASSES
    assert counts.sum(axis=1).tolist() == (summary["incidents"] - summary["correct"]).tolist()


@pytest.fixture
def results():
    """The baseline misses only incident 3, and arm b has not run incident 2."""
    baseline_rows = [build_row(index, "baro", correct=index != 3, model="none") for index in range(4)]
    rows_a = [build_row(index, "a", correct=index == 3) for index in range(4)]
    rows_b = [build_row(0, "b", correct=False), build_row(1, "b"), build_row(3, "b")]
    return build_results(baseline_rows + rows_a + rows_b)


def test_fragility_compares_model_arms(results):
    assert results.fragility()["kind"].to_dict() == {"i0000": "robust", "i0001": "fragile", "i0002": "untested"}


def test_fragility_of_single_arm_is_untested(results):
    assert set(results.only("a").fragility()["kind"]) == {"untested"}

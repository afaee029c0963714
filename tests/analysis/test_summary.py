import pytest

from rcalab.errors import InputError
from tests.support.synthetic_results import build_results, build_row


@pytest.fixture(scope="module")
def results():
    return build_results(
        [
            build_row(0, input_tokens=90, output_tokens=10, claims=4, grounded=3),
            build_row(1, correct=False, ranking=["a", "b", "cart"]),
            build_row(2, correct=False, ranking=["a", "b", "c", "d", "cart"]),
            build_row(3, correct=False, status="abstained", ranking=["cart", "web"]),
            build_row(4, correct=False, status="time", ranking=[]),
            build_row(5, truth="", status="abstained", ranking=["web"], fault="none"),
        ]
    )


@pytest.mark.parametrize(
    "expected",
    [
        pytest.param({"ac1": 2 / 6, "ac3": 3 / 6, "avg5": (1 + 0.6 + 0.2 + 1) / 6}, id="accuracy"),
        pytest.param({"correct": 2, "wrong": 2, "abstained": 1, "no_answer": 1}, id="outcomes"),
        pytest.param({"usd_per_correct": 0.03, "tokens": 100 / 6, "grounded": 0.75}, id="usage"),
    ],
)
def test_summary_values(results, expected):
    assert results.summary().loc["a", list(expected)].to_dict() == pytest.approx(expected)


def test_summary_by_fault(results):
    assert results.summary("fault")["ac1"].to_dict() == {("a", "cpu"): 0.2, ("a", "none"): 1}


def test_unknown_grouping_column_is_rejected(results):
    with pytest.raises(InputError, match="Did you mean 'fault'"):
        results.summary("faults")


@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_unknown_usage_makes_arm_totals_unknown(dtype):
    results = build_results([build_row(0), build_row(1, cost_usd=None, output_tokens=None), build_row(0, "b")])
    results.table["cost_usd"] = results.table["cost_usd"].astype(dtype)
    assert results.summary().loc["a", ["usd_per_incident", "usd_per_correct", "usd_total", "tokens"]].isna().all()
    assert results.costs()["usd_per_incident"].isna().to_dict() == {"a": True, "b": False}


@pytest.mark.parametrize(("status", "is_shown"), [("abstained", True), ("time", False)])
def test_overview_shows_abstentions_only_if_present(status, is_shown):
    assert ("abstained" in str(build_results([build_row(0, correct=False, status=status)]))) == is_shown


def test_overview_without_dataset_shows_usage_only():
    overview = str(build_results([build_row(0, system="none")]))
    assert "tokens" in overview
    assert "AC@1" not in overview


def test_overview_title():
    results = build_results([build_row(0)], name="demo", question="Why?", split="holdout", standing="confirmatory")
    assert str(results).splitlines()[0] == "demo: Why? (1 incident, holdout split, confirmatory)"


def test_coverage_and_accuracy_when_answered(results):
    assert results.summary().loc["a", ["coverage", "ac1_answered"]].tolist() == pytest.approx([1 / 2, 1 / 3])


@pytest.mark.parametrize(
    ("metric", "expected"), [("ac1", (3 / 5, 1 / 4)), ("ac3", (1, 3 / 4)), ("avg5", (4.4 / 5, 0.7))]
)
def test_guesses(metric, expected):
    labels = [("shop", "cart"), ("shop", "cart"), ("shop", "web"), ("shop", "db"), ("bank", "pay")]
    rows = [
        build_row(index, system=system, truth=truth, service_count=4) for index, (system, truth) in enumerate(labels)
    ]
    assert tuple(build_results(rows).score_guesses(metric).values()) == pytest.approx(expected)


def test_digest_ranking_gives_service_count():
    results = build_results([build_row(0), build_row(0, "digest", design="digest", ranking=list("abcde"))])
    assert results.only("a").summary().loc["a", "chance"] == 0.2


def test_chance_is_unknown_without_service_count(results):
    assert results.summary()["chance"].isna().all()


def test_cascade_is_not_split_by_model():
    assert list(build_results([build_row(0), build_row(1, model="none")]).summary("model").index) == [("a", "m")]

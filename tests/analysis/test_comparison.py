import numpy as np
import pytest

from rcalab.analysis.hypotheses import Contrast
from rcalab.errors import InputError
from tests.support.synthetic_results import build_results, build_row

INCONCLUSIVE = "too few incidents to tell"


def build_results_with_misses(incident_count, miss_counts, **settings):
    """Return results in which each arm misses its first `miss_counts[arm]` incidents."""
    rows = [
        build_row(index, arm, correct=index >= miss_count)
        for arm, miss_count in miss_counts.items()
        for index in range(incident_count)
    ]
    return build_results(rows, **settings)


@pytest.mark.parametrize(
    ("incident_count", "miss_counts", "margin", "expected_verdict"),
    [
        (45, {"a": 0, "b": 6}, None, "better"),
        (45, {"a": 6, "b": 0}, 0.1, "worse"),
        (45, {"a": 0, "b": 4}, 0.1, INCONCLUSIVE),
        (45, {"a": 0, "b": 0}, 0.05, INCONCLUSIVE),
        (45, {"a": 0, "b": 0}, 0.1, "equivalent"),
        (45, {"a": 0, "b": 0}, None, INCONCLUSIVE),
        (1, {"a": 0, "b": 1}, 0.1, INCONCLUSIVE),
    ],
)
def test_verdict(incident_count, miss_counts, margin, expected_verdict):
    assert build_results_with_misses(incident_count, miss_counts).compare("a", "b", margin).verdict == expected_verdict


@pytest.fixture(scope="module")
def results():
    contrasts = [Contrast(arm="a", against="b", margin=0.1), Contrast(arm="a", against="c")]
    return build_results_with_misses(45, {"a": 0, "b": 6, "c": 0}, contrasts=contrasts)


@pytest.mark.parametrize(
    "compare",
    [
        pytest.param(lambda results: results.compare("a", "b"), id="as declared"),
        pytest.param(lambda results: results.compare("b", "a"), id="reversed"),
        pytest.param(lambda results: results.only("b", "a").compare("a", "b"), id="filtered"),
    ],
)
def test_declared_pair_keeps_its_declaration(results, compare):
    comparison = compare(results)
    assert comparison.declared
    assert comparison.margin == 0.1
    assert comparison.p == 1 / 32
    assert comparison.p_holm == 1 / 16
    assert comparison.verdict == INCONCLUSIVE


def test_comparisons_are_holm_adjusted(results):
    assert results.comparisons()["p_holm"].tolist() == [1 / 16, 1]


def test_sentence(results):
    assert results.compare("a", "c").sentence == (
        "a against c: too few incidents to tell. AC@1 +0.0 points [-5.9, +5.9], at 1.00 times the cost; "
        "won 0 and lost 0 of 45 incidents; Holm p 1.000."
    )


@pytest.mark.parametrize("change", [{"arm": "c"}, {"margin": 0.5}, {"method": "tango"}])
def test_undeclared_comparison_is_exploratory(results, change):
    assert "exploratory" in str(results.compare(**{"arm": "a", "against": "b", **change}))


@pytest.mark.parametrize("method", ["bonett_price", "Bonett–Price"])
def test_spelling_of_default_method_is_declared(results, method):
    assert results.compare("a", "b", method=method).declared


@pytest.fixture
def identical_results():
    rows = [build_row(index, arm, run=f"run-{index}") for arm in "ab" for index in range(45)]
    return build_results(rows, contrasts=[Contrast(arm="a", against="b", margin=0.1)])


def test_identical_arms_cannot_be_compared(identical_results):
    with pytest.raises(InputError, match="identical settings"):
        identical_results.compare("a", "b")


def test_stored_contrast_of_identical_arms_has_no_verdict(identical_results):
    assert identical_results.comparisons()["verdict"].tolist() == ["no verdict"]


@pytest.mark.parametrize(
    ("columns", "expected_text"),
    [
        ({"status": "budget"}, "No incident was answered by a or b"),
        ({"status": "abstained"}, "No incident was answered by a or b"),
        ({"system": "none"}, "no labels"),
    ],
)
def test_uninformative_ties_have_no_verdict(columns, expected_text):
    rows = [build_row(index, arm, correct=False, **columns) for arm in "ab" for index in range(45)]
    comparison = build_results(rows).compare("a", "b", margin=0.1)
    assert comparison.verdict == "no verdict"
    assert expected_text in comparison.sentence


def test_shared_failures_are_no_evidence_of_equivalence():
    answered_rows = [build_row(index, arm) for arm in "ab" for index in range(3)]
    failed_rows = [build_row(index, arm, correct=False, status="time") for arm in "ab" for index in range(3, 45)]
    assert build_results(answered_rows + failed_rows).compare("a", "b", margin=0.1).verdict == INCONCLUSIVE


@pytest.mark.parametrize("method", ["bootstrap", "tango"])
def test_six_ties_are_not_equivalent(method):
    results = build_results_with_misses(6, {"a": 0, "b": 0})
    assert results.compare("a", "b", margin=0.1, method=method).verdict == INCONCLUSIVE


def test_sentence_explains_interval_that_excludes_zero():
    rows = [
        build_row(index, arm, correct=arm == "a" or index >= 15, group=f"g{index // 3}")
        for arm in "ab"
        for index in range(45)
    ]
    sentence = build_results(rows).compare("a", "b").sentence
    assert "the arms differ in 5 of 15 groups, and the raw p is 0.062" in sentence


def test_comparison_uses_common_incidents():
    rows_a = [build_row(0, cost_usd=0.03), build_row(1, correct=False, cost_usd=9)]
    rows_b = [build_row(0, "b", correct=False), build_row(2, "b")]
    comparison = build_results(rows_a + rows_b).compare("a", "b")
    assert comparison.incidents == 1
    assert comparison.estimate == 1
    assert comparison.won == ("i0000",)
    assert comparison.lost == ()
    assert comparison.cost_ratio.estimate == pytest.approx(3)


@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_unknown_cost_makes_cost_ratio_unknown(dtype):
    results = build_results([build_row(0), build_row(1, cost_usd=None), build_row(0, "b"), build_row(1, "b")])
    results.table["cost_usd"] = results.table["cost_usd"].astype(dtype)
    assert np.isnan(results.compare("a", "b").cost_ratio).all()


@pytest.fixture
def changed_results():
    """Arm b fixes one wrong answer and one timeout of arm a, and replaces another wrong answer."""
    rows = [
        build_row(0),
        build_row(1, correct=False),
        build_row(2, correct=False),
        build_row(3, correct=False, status="time", ranking=[]),
        build_row(0, "b"),
        build_row(1, "b"),
        build_row(2, "b", correct=False, ranking=["db"]),
        build_row(3, "b"),
    ]
    return build_results(rows, contrasts=[Contrast(arm="b", against="a")])


def test_changed_answers(changed_results):
    expected = {"changed": 3, "fixed": 2, "broken": 0}
    assert changed_results.changed_answers("a").loc["b", list(expected)].to_dict() == expected


def test_gap_is_split_by_outcome(changed_results):
    expected = {"incidents": 4, "difference": 0.5, "from_wrong_answers": 0.25, "from_no_answers": 0.25}
    assert changed_results.gaps().to_dict("records") == [expected]


def test_gap_ignores_incident_that_both_arms_miss():
    rows = [build_row(0, correct=False, status="time", ranking=[]), build_row(0, "b", correct=False)]
    gaps = build_results(rows, contrasts=[Contrast(arm="b", against="a")]).gaps()
    assert gaps.to_dict("records") == [{"incidents": 1, "difference": 0, "from_wrong_answers": 0, "from_no_answers": 0}]


def test_outcome_table(changed_results):
    assert changed_results.compare("b", "a").tabulate_outcomes().to_numpy().tolist() == [[1, 2], [0, 1]]


@pytest.fixture
def ranked_results():
    """Arm b ranks the truth second on 6 incidents, and omits it on 7 more."""
    rankings = [["web", "cart"]] * 6 + [["web"]] * 7
    rows = [build_row(index, "b", correct=False, ranking=ranking) for index, ranking in enumerate(rankings)]
    contrasts = [Contrast(arm="a", against="b"), Contrast(arm="a", against="b", metric="ac3")]
    return build_results([*rows, *map(build_row, range(13))], contrasts=contrasts)


def test_each_metric_is_a_hypothesis(ranked_results):
    expected = {("a", "b", "ac1"): 2 * 2**-12, ("a", "b", "ac3"): 2**-6}
    assert ranked_results.comparisons()["p_holm"].to_dict() == expected


def test_sentence_names_metric(ranked_results):
    assert "AC@3 +53.8 points" in ranked_results.compare("a", "b", metric="ac3").sentence


def test_default_metric_is_not_serialized():
    assert Contrast(arm="a", against="b").model_dump() == {"arm": "a", "against": "b", "margin": None}

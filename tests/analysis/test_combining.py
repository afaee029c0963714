import pytest

import rcalab
from rcalab.analysis.hypotheses import Contrast
from rcalab.errors import InputError
from tests.support.synthetic_results import build_results, build_row


def build_study(incident_count=10, row_overrides=None, **settings):
    """Return results in which arm a wins six incidents from arm b."""
    rows = [
        build_row(index, arm, correct=arm == "a" or index >= 6, **row_overrides or {})
        for arm in "ab"
        for index in range(incident_count)
    ]
    return build_results(rows, contrasts=[Contrast(arm="a", against="b")], **settings)


def combine_with(study):
    return rcalab.combine_results({"x": build_study(), "y": study})


def test_arms_are_prefixed_with_study():
    table = combine_with(build_study()).table
    assert table.groupby("arm")["study"].first().to_dict() == {"x/a": "x", "x/b": "x", "y/a": "y", "y/b": "y"}


def test_summary_by_study():
    assert list(combine_with(build_study()).summary("study").index) == [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]


def test_each_study_keeps_its_holm_family():
    assert combine_with(build_study()).comparisons()["p_holm"].tolist() == [1 / 32, 1 / 32]


def test_contrast_across_studies_is_paired():
    comparison = combine_with(build_study()).compare("x/a", "y/b")
    assert (comparison.only_a, comparison.incidents, comparison.declared) == (6, 10, False)


@pytest.mark.parametrize("study", [build_study(9), build_study(row_overrides={"truth": "db"})], ids=["count", "label"])
def test_contrast_across_different_incidents_is_rejected(study):
    with pytest.raises(InputError, match="different incidents"):
        combine_with(study).compare("x/a", "y/b")


def test_same_name_with_other_telemetry_is_another_incident():
    studies = {name: build_study(row_overrides={"run": f"{name * 8}-1"}) for name in "ef"}
    assert rcalab.combine_results(studies).table["incident"].nunique() == 20


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"standing": "exploratory: frozen late"}, "y: These results are exploratory: frozen late."),
        ({"expected_runs": 30}, "y: The study is unfinished: 20 of 30 runs."),
    ],
)
def test_each_study_keeps_its_caveats(settings, expected):
    combined = combine_with(build_study(**settings))
    assert combined.caveat == expected
    assert combined.only("x/a").caveat == ""


def test_setting_that_differs_between_studies_is_a_column():
    studies = {name: build_study(arms={"a": {"limits": {"calls": calls}}}) for name, calls in (("x", 3), ("y", 6))}
    combined = rcalab.combine_results(studies)
    assert combined.table["limits.calls"].dropna().unique().tolist() == [3, 6]
    assert "budgets differ" in combined.caveat


def test_selected_arms_stay_selected():
    assert list(combine_with(build_study().only("b")).arms) == ["x/a", "x/b", "y/b"]


def test_holdout_study_cannot_be_certified():
    with pytest.raises(InputError, match="holdout"):
        combine_with(build_study(split="holdout")).certify("y/a")


@pytest.mark.parametrize("studies", [{}, [build_study()], {"a/b": build_study()}, {"x": "outputs"}])
def test_invalid_studies_are_rejected(studies):
    with pytest.raises(InputError, match="stud"):
        rcalab.combine_results(studies)

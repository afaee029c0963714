import pytest

from rcalab.analysis.hypotheses import Signal
from tests.support.synthetic_results import build_results, build_row


def test_comparable_arms_have_no_notes():
    assert build_results([build_row(0), build_row(0, "b", model="none")]).notes() == []


@pytest.mark.parametrize(
    ("columns", "expected_text"),
    [
        ({"standin": True}, "not a language model"),
        ({"simulated": True}, "Some of the telemetry is simulated"),
        ({"incident": "other"}, "have not finished the same incidents"),
        ({"attempt": 1}, "retries"),
        ({"unconfirmed_usd": 0.004}, "0.00400 USD"),
        ({"cost_usd": None}, "unknown, not zero"),
        ({"over_limits": True}, "limits of one run (b: 1)"),
        ({"enforced": False}, "No budget was enforced on b"),
        ({"served_model": "m-1 + m-2"}, "requests for m were answered by m-1 in 1 run, m-2 in 1 run"),
        ({"model": "big"}, "big in b; m in a"),
    ],
)
def test_row_triggers_one_note(columns, expected_text):
    (note,) = build_results([build_row(0), build_row(0, "b", **columns)]).notes()
    assert expected_text in note


@pytest.mark.parametrize(
    ("settings", "expected_note"),
    [
        ({"expected_runs": 6}, "The study is unfinished: 1 of 6 runs."),
        ({"standing": "exploratory: frozen late"}, "These results are exploratory: frozen late."),
        ({"signals": [Signal(arm="a")]}, "No run has given the signal 'a: confidence'."),
    ],
)
def test_setting_triggers_one_note(settings, expected_note):
    assert build_results([build_row(0)], **settings).notes() == [expected_note]


def test_unfinished_study_is_a_table_caveat():
    assert "1 of 6 runs" in str(build_results([build_row(0)], expected_runs=6).summary())


def test_caveat_describes_selected_arms():
    results = build_results([build_row(0, standin=True), build_row(0, "digest", model="none")])
    assert "stand-in" in results.caveat
    assert results.only("digest").caveat == ""


@pytest.mark.parametrize(
    ("served_models", "expected_count"), [(["m-1", "m-2"], 1), (["m-1", "m-1"], 0), (["m-1", None], 0)]
)
def test_mixed_served_models_are_noted(served_models, expected_count):
    rows = [build_row(index, served_model=name) for index, name in enumerate(served_models)]
    assert len(build_results(rows).notes()) == expected_count


@pytest.fixture
def unequal_results():
    arms = {"a": {"limits": {"usd": "0.33", "calls": 3}}, "b": {"limits": {"usd": "0.330", "calls": 24}}, "digest": {}}
    return build_results([build_row(0, arm) for arm in arms], arms=arms)


def test_unequal_budgets_are_a_table_caveat(unequal_results):
    assert unequal_results.summary().get_caveat() == "The arms' budgets differ (limits.calls: 3, 24)."


def test_arm_without_limits_has_no_other_budget(unequal_results):
    assert unequal_results.only("a", "digest").caveat == ""

from dataclasses import replace

import pytest

from rcalab.analysis.schema import ArmInfo
from rcalab.errors import InputError
from tests.support.synthetic_results import build_sampled_results, generate_grid_results

pytestmark = pytest.mark.slow
WORDING = ("agent", "wording", "heavy")


@pytest.fixture(scope="module")
def results():
    return generate_grid_results(40, 3)


def test_effect_is_difference_of_pooled_levels(results):
    accuracies = results.summary("wording").loc["agent", "ac1"]
    effect = results.estimate_factor_effects().loc[WORDING, "effect"]
    assert effect == pytest.approx(accuracies["heavy"] - accuracies["original"])


def test_only_real_effect_has_verdict(results):
    assert results.estimate_factor_effects()["verdict"].tolist() == ["too few incidents to tell", "worse"]


def test_few_groups_are_reported(results):
    table = results.estimate_factor_effects()
    grouped_table = replace(
        results, table=results.table.assign(group=results.table["incident"].str[-1])
    ).estimate_factor_effects()
    assert "too few groups" not in table.get_caveat()
    assert "too few groups for clustered standard errors: 10 groups" in grouped_table.get_caveat()
    assert set(grouped_table["verdict"]) == {"too few groups to tell"}


def test_incomplete_incident_is_reported(results):
    table = results.table
    is_dropped = (table["incident"] == "i0000") & (table["wording"] == "heavy")
    assert "1 of 40 incidents" in replace(results, table=table[~is_dropped]).estimate_factor_effects().get_caveat()


@pytest.mark.parametrize("incident_count", [0, 1, 30])
def test_arms_that_always_agree_have_no_narrow_interval(incident_count):
    arm_info = {f"g/model={name}": ArmInfo(grid="g", grid_factors=["model"]) for name in ("x:org/small", "large")}
    outcomes = {arm: [[1]] * incident_count for arm in arm_info}
    results = build_sampled_results(outcomes, arms={arm: {} for arm in arm_info}, arm_info=arm_info)
    row = results.estimate_factor_effects().loc[("g", "model", "large")]
    assert row["reference"] == "x:org/small"
    assert row["verdict"].startswith("too few")
    assert not row["effect_high"] < 0.05


def test_confounded_selection_is_rejected(results):
    selection = results.only("agent/temperature=0/wording=original", "agent/temperature=1/wording=heavy")
    with pytest.raises(InputError, match="together"):
        selection.estimate_factor_effects()


def test_results_without_grid_are_rejected(results):
    with pytest.raises(InputError, match="no grid"):
        results.only("team", "digest").estimate_factor_effects()


@pytest.mark.parametrize(
    ("by", "expected_count"), [("temperature", 4), (["temperature", "wording"], 6), (["arm", "temperature"], 6)]
)
def test_summary_pools_other_factors(results, by, expected_count):
    summary = results.summary(by)
    assert len(summary) == expected_count
    assert set(summary["incidents"]) == {40}


@pytest.mark.parametrize("column", ["correct", "sample", "model", "status", "arm"])
def test_summary_by_any_column(results, column):
    assert "AC@1" in str(results.summary(column))


def test_summary_by_levels_of_mixed_types(results):
    table = results.table.assign(level=results.table["arm"].map({"team": 2, "digest": "none"}))
    assert len(replace(results, table=table).summary("level")) == 6

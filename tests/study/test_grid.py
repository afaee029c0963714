from pathlib import Path

import pytest

import rcalab
from tests.support.scripts import create_scripted_model
from tests.support.small_dataset import write_dataset
from tests.support.studies import DIGEST_ARM, SINGLE_ARM, STUDY_DIRECTORY, build_study, write_parameters

pytestmark = pytest.mark.usefixtures("project_directory")
GRID_ARM = {"design": "single", "label": "Agent", "grid": {"temperature": [0, 1], "wording": ["original", "heavy"]}}


def run_arms(arms, **settings):
    return rcalab.run_study(build_study(write_dataset(incident_count=2), arms=arms, **settings))


def test_grid_expands_to_named_arms():
    assert list(run_arms({"agent": GRID_ARM}).arms) == [
        "agent/temperature=0/wording=original",
        "agent/temperature=0/wording=heavy",
        "agent/temperature=1/wording=original",
        "agent/temperature=1/wording=heavy",
    ]


def test_varying_settings_are_columns_of_reopened_results():
    run_arms({"agent": GRID_ARM, "digest": DIGEST_ARM})
    table = rcalab.open_study(STUDY_DIRECTORY).table.query("incident == 'small0'")
    assert table["temperature"].fillna(-1).tolist() == [0, 0, 1, 1, -1]
    assert table["wording"].fillna("").tolist() == ["original", "heavy", "original", "heavy", ""]
    assert "deadline" not in table


def test_label_names_levels():
    info = run_arms({"agent": GRID_ARM}).arm_info["agent/temperature=1/wording=heavy"]
    assert info.label == "Agent (temperature=1, wording=heavy)"


def test_expanded_arm_reuses_runs_of_equal_arm():
    expanded = run_arms({"agent": GRID_ARM}).runs("agent/temperature=1/wording=heavy")
    plain = run_arms({"plain": {"design": "single", "temperature": 1, "wording": "heavy"}}).table
    assert plain["run"].tolist() == expanded["run"].tolist()


def test_named_levels_select_models():
    (small, small_requests), (large, large_requests) = create_scripted_model(), create_scripted_model()
    results = run_arms({"sized": {"design": "single", "grid": {"model": {"small": small, "large": large}}}})
    assert results.runs("sized/model=large")["calls"].sum() == len(large_requests)
    assert results.runs("sized/model=small")["calls"].sum() == len(small_requests)


def test_limit_levels_bind_runs():
    table = run_arms({"frugal": {"design": "single", "grid": {"limits.calls": [1, 2]}}}).table
    assert table["calls"].tolist() == table["limits.calls"].tolist() == [1, 2, 1, 2]


def test_vote_can_name_whole_grid():
    results = run_arms({"agent": GRID_ARM, "vote": {"design": "vote", "of": "agent"}})
    assert len(results.arms["vote"]["of"]) == 4


def test_fork_of_expanded_arm_keeps_its_level():
    run = rcalab.run_of(run_arms({"agent": GRID_ARM}), "agent/temperature=1/wording=heavy", "small0")
    assert run.fork(1).start["settings"]["wording"] == "heavy"


def test_verify_reports_declared_limits(run_cli):
    arms = {"frugal": {"design": "single", "grid": {"limits.calls": [2, 9]}}}
    path = write_parameters(build_study(write_dataset(incident_count=1), arms=arms))
    rcalab.run_study(path)
    exit_status, output, _ = run_cli("verify", path)
    assert exit_status == 0
    assert "Declared difference in limits.calls: 2 for frugal/limits.calls=2; 9 for frugal/limits.calls=9." in output


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"sample": list(range(1000)), "temperature": [0, 1]}, "2,000 arms, and the limit is 1,000"),
        ({"temperature": 1}, "must be a list of values"),
        ({"temperature": [1, 1]}, "same level twice"),
        ({"model": [{"provider": "standin"}]}, "so name them"),
        ({"temprature": [0, 1]}, "Did you mean 'temperature'"),
        ({"limits.call": [1, 2]}, "Did you mean 'calls'"),
    ],
)
def test_invalid_grid_is_refused(grid, message):
    with pytest.raises(rcalab.InputError, match=message):
        run_arms({"agent": SINGLE_ARM | {"grid": grid}})
    assert not Path("outputs").exists()

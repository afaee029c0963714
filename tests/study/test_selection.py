import pytest

import rcalab
from tests.support.small_dataset import write_dataset
from tests.support.studies import DIGEST_ARM, SINGLE_ARM, STUDY_DIRECTORY, build_study, write_parameters

pytestmark = pytest.mark.usefixtures("project_directory")


@pytest.fixture
def study():
    return build_study(write_dataset(incident_count=4), arms={"digest": DIGEST_ARM})


def test_datasets_are_pooled(study, run_cli):
    results = rcalab.run_study(study | {"dataset": [study["dataset"], write_dataset("data/another", 1)]})
    assert sorted(case.name for case in rcalab.cases_of(results)) == [
        "another0",
        "small0",
        "small1",
        "small2",
        "small3",
    ]
    assert run_cli("export", "study", STUDY_DIRECTORY)[0] == 0


def test_pooled_name_collision_is_refused(study):
    with pytest.raises(rcalab.InputError, match="both have an incident 'small0'"):
        rcalab.run_study(study | {"dataset": [study["dataset"], write_dataset("other/small", 1)]})


def test_incidents_by_name(study):
    assert rcalab.run_study(study | {"incidents": ["small3", "small1"]}).table["incident"].tolist() == [
        "small1",
        "small3",
    ]


def test_incident_count_per_split(study):
    assert len(rcalab.run_study(study | {"incidents": {"dev": 3, "holdout": 1}}).table) == 3


@pytest.mark.parametrize(("option", "expected_count"), [("3", 3), ("small0, small2", 2)])
def test_option_overrides_incidents(study, run_cli, option, expected_count):
    run_cli("run", write_parameters(study | {"incidents": 1}), "--incidents", option, "--no-report")
    assert len(rcalab.open_study(STUDY_DIRECTORY).table) == expected_count


def test_holdout_incident_cannot_be_named_on_dev(study, run_cli):
    run_cli("data", "split", study["dataset"], "--holdout", 2)
    with pytest.raises(rcalab.InputError, match="the dev split of small has no incident"):
        rcalab.run_study(study | {"incidents": ["small0", "small1", "small2", "small3"]})


def test_notebook_variable_named_incidents_is_not_a_parameter(study):
    namespace = {"study": study, "incidents": 1, "In": ["study = {}", "incidents = 1"]}
    assert len(rcalab.experiment(namespace).table) == 4


def test_papermill_parameter_sets_incidents(study):
    namespace = {"study": study, "incidents": 1, "In": ["study = {}", "# Parameters\nincidents = 1\n"]}
    assert len(rcalab.experiment(namespace).table) == 1


def test_unreachable_margin_is_announced(study, capsys):
    contrast = {"arm": "single", "against": "digest", "margin": 0.1}
    rcalab.run_study(study | {"arms": {"digest": DIGEST_ARM, "single": SINGLE_ARM}, "contrasts": [contrast]})
    assert "the margin of single against digest is out of reach" in capsys.readouterr().err.splitlines()[0]

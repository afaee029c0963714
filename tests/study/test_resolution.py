import shutil
from pathlib import Path

import pytest

import rcalab
from rcalab.datasets.splits import order_stratified
from rcalab.study.resolution import resolve_study
from tests.support.scripts import create_scripted_model
from tests.support.studies import DIGEST_ARM, PARAMETERS_PATH, STUDY_DIRECTORY, build_study, write_parameters

pytestmark = pytest.mark.usefixtures("project_directory")


def select_sample(incident_count):
    return resolve_study(build_study(incidents=incident_count)).cases


def test_samples_are_nested():
    assert [case.name for case in select_sample(10)] == [case.name for case in select_sample(20)[:10]]


@pytest.mark.parametrize(("stratum", "incident_count"), [("system", 2), ("group", 15)])
def test_sample_is_stratified(stratum, incident_count):
    assert len({getattr(case, stratum) for case in select_sample(incident_count)}) == incident_count


def test_sample_ignores_dataset_order():
    cases = rcalab.load("simulated").cases
    assert order_stratified(cases[::-1]) == order_stratified(cases)


@pytest.mark.parametrize("path", [PARAMETERS_PATH, f"../{PARAMETERS_PATH}"])
def test_paths_resolve_from_project_root(project_directory, monkeypatch, path):
    write_parameters(build_study())
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    assert resolve_study(path).variant.root == project_directory / STUDY_DIRECTORY / "simulated-dev-standin"


@pytest.mark.slow
def test_each_variant_has_stable_directory(dataset_path):
    study = build_study(dataset_path, incidents=1, arms={"digest": DIGEST_ARM})
    same_name_dataset = shutil.copytree(dataset_path, Path("other", Path(dataset_path).name))
    model, _ = create_scripted_model()
    variants = [{}, {"dataset": same_name_dataset}, {"model": model}]
    directories = [rcalab.run_study(study, **overrides).folder for overrides in variants]
    assert len(set(directories)) == len(variants)
    assert [rcalab.run_study(study, **overrides).folder for overrides in variants] == directories

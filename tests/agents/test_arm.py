import shutil

import pytest

import rcalab
from rcalab.agents.arm import build_identity_settings
from rcalab.agents.budget import Limits
from rcalab.perturbations.settings import Perturbations
from rcalab.study.resolution import resolve_study
from tests.support.scripts import create_scripted_model
from tests.support.studies import SINGLE_ARM, build_study

pytestmark = pytest.mark.usefixtures("project_directory")


class ExtendedPerturbations(Perturbations):
    new_setting: float = 0.0


class ExtendedLimits(Limits):
    new_setting: float = 0.0


for_each_extension = pytest.mark.parametrize(
    ("base_class", "extended_class"), [(Perturbations, ExtendedPerturbations), (Limits, ExtendedLimits)]
)


def resolve_single_arm(arm=SINGLE_ARM, **study_settings):
    return resolve_study(build_study(arms={"arm": arm}, **study_settings)).arms["arm"]


@for_each_extension
@pytest.mark.parametrize("values", [{}, {"new_setting": 0}], ids=["omitted", "explicit"])
def test_new_setting_at_default_is_not_hashed(base_class, extended_class, values):
    assert build_identity_settings(extended_class(**values)) == build_identity_settings(base_class())


@for_each_extension
def test_changed_new_setting_is_hashed(base_class, extended_class):
    expected = build_identity_settings(base_class()) | {"new_setting": 0.5}
    assert build_identity_settings(extended_class(new_setting=0.5)) == expected


def test_released_settings_are_hashed_at_defaults():
    assert build_identity_settings(Perturbations()) == {
        "temperature": None,
        "sample": 0,
        "wording": "original",
        "pseudonyms": False,
        "deadline": True,
        "repeat_protection": True,
    }


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ("digest", "e418f356eeb3e38f"),
        ("single", "70e48721a6101fad"),
        ("commander", "9a3a8a110bcc3197"),
        ("investigator", "9ecb5bc6ec6272ba"),
        ("sharded", "54ffb7f4bcf18aba"),
    ],
)
def test_settings_hash_matches_release(design, expected):
    """The expected hashes were computed by 0.1.0."""
    assert resolve_single_arm({"design": design}).settings_hash == expected


def test_explicit_defaults_keep_identity():
    arm = resolve_single_arm(SINGLE_ARM | {"wording": "original", "sample": 0}, limits={"usd": "0.330", "seconds": 300})
    assert arm.cache_key == resolve_single_arm().cache_key


def test_model_free_identity_ignores_model_settings(shop_incident):
    model, _ = create_scripted_model()
    assert rcalab.diagnose(shop_incident, model=model, limits={"calls": 3}).id == rcalab.diagnose(shop_incident).id


@pytest.mark.slow
def test_identity_ignores_names(project_directory, dataset_path):
    model, requests = create_scripted_model()
    first = rcalab.run_study(build_study(dataset_path, model=model, incidents=1))
    requests.clear()
    copied_dataset = shutil.copytree(dataset_path, project_directory / "другой набор")
    second = rcalab.run_study(
        build_study(copied_dataset, name="other", model=model, incidents=1, arms={"renamed": SINGLE_ARM})
    )
    assert second.table["run"].equals(first.table["run"])
    assert requests == []


def test_diagnose_shares_runs_with_study(dataset_path, tiny_dataset):
    (row,) = rcalab.run_study(build_study(dataset_path, incidents=1)).table.itertuples()
    assert rcalab.diagnose(tiny_dataset[row.incident], "single").id == row.run

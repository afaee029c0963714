import pytest

import rcalab
from tests.support.scripts import create_scripted_model
from tests.support.studies import DIGEST_ARM, PARAMETERS_PATH, SINGLE_ARM, build_study, write_parameters

pytestmark = pytest.mark.slow

HOLDOUT_COUNT = 3


@pytest.fixture(autouse=True)
def requests(dataset_path, run_command):
    """Split the dataset, write two studies with the same arms, and return their model's requests."""
    model, requests = create_scripted_model(price={"input": 100, "output": 100})
    study = build_study(dataset_path, model=model, limits={"usd": 5}, arms={"single": SINGLE_ARM, "digest": DIGEST_ARM})
    write_parameters(study)
    write_parameters(study | {"name": "other"})
    run_command("data", "split", dataset_path, "--holdout", HOLDOUT_COUNT)
    return requests


def test_shared_runs_are_counted_once(run_command):
    stdout = run_command("plan", PARAMETERS_PATH, "params/other.yaml", "--split", "holdout")
    assert "Together: At worst $15.00" in stdout


def test_plan_sends_no_request(run_command, requests):
    run_command("plan", PARAMETERS_PATH)
    assert requests == []


def test_expected_cost_is_unknown_without_dev_runs(run_command):
    assert "unknown until" in run_command("plan", PARAMETERS_PATH, "--split", "holdout")


def test_expected_cost_is_dev_mean(run_command):
    mean_usd = rcalab.run_study(PARAMETERS_PATH, cap_usd=99).runs("single")["cost_usd"].mean()
    assert f"about ${HOLDOUT_COUNT * mean_usd:.2f}" in run_command("plan", PARAMETERS_PATH, "--split", "holdout")


def test_finished_study_costs_nothing(run_command):
    rcalab.run_study(PARAMETERS_PATH, cap_usd=99)
    assert "Nothing new costs" in run_command("plan", PARAMETERS_PATH)

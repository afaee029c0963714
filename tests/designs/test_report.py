"""The incident report, as the single agent writes it."""

import pytest

import rcalab
from rcalab.perturbations.wordings import load_prompts
from tests.designs.investigations import CAUSE, create_model, get_first_request, load_scenario

pytestmark = pytest.mark.usefixtures("project_directory")


def run_single_report(**settings):
    return rcalab.diagnose(load_scenario(), "single", report=True, **settings)


@pytest.mark.parametrize("wording", ["original", "light", "heavy"])
def test_single_agent_gets_same_report_rules_as_investigator(wording):
    team_run = rcalab.diagnose(load_scenario(), "investigator", wording=wording)
    single_run = run_single_report(wording=wording)
    team_request = get_first_request(team_run, "reporter")
    single_request = get_first_request(single_run, "single")
    for rule in load_prompts(wording)["report"].values():
        assert rule in team_request["system"]
        assert rule in single_request["system"]
    assert team_request["tools"][-1] == single_request["tools"][-1]
    assert team_run.output.keys() == single_run.output.keys()


def test_report_keeps_prompt_overrides_of_role():
    run = run_single_report(prompts={"single": {"length": "Be brief."}})
    assert "Be brief." in get_first_request(run, "single")["system"]


def test_single_agent_writes_no_report_by_default():
    assert "actions" not in rcalab.diagnose(load_scenario(), "single").output


def test_inconclusive_report_abstains():
    model = create_model(report={"ranking": [CAUSE], "conclusive": False, "blocking_gap": "No traces."})
    assert run_single_report(model=model).status == "abstained"


def test_inconclusive_report_requires_blocking_gap():
    model = create_model(report={"ranking": [CAUSE], "conclusive": False})
    assert run_single_report(model=model).status == "malformed"


def test_model_cannot_write_gaps():
    model = create_model(report={"ranking": [CAUSE], "conclusive": True, "gaps": ["Invented."]})
    assert run_single_report(model=model).output["gaps"] == []


def test_failed_tool_is_a_gap():
    assert "log_patterns failed for single." in run_single_report(disruptions={"tool_failure": 1}).output["gaps"]

"""A result is reused only if everything that shaped it is unchanged, and it is the result of what was asked."""

from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import BaseModel

import rcalab
from rcalab.models.messages import Reply, Usage
from rcalab.models.standin import generate_reply
from tests.support.scripts import PRICE, create_scripted_model
from tests.support.small_dataset import write_incident
from tests.support.studies import build_study, write_parameters

DESIGN_SOURCE = """
import rcalab

@rcalab.design
async def from_file(context):
    return await context.ask(rcalab.Role("single"))
"""
EXCESSIVE_PRICE = {"input": 250, "output": 1500}


def test_corrected_price_reruns_limited_runs(small_dataset):
    model, _ = create_scripted_model()
    study = build_study(small_dataset, cap_usd=9)
    assert set(rcalab.run_study(study, model=model | {"price": EXCESSIVE_PRICE}).table["status"]) == {"budget"}
    assert set(rcalab.run_study(study, model=model | {"price": PRICE}).table["status"]) == {"ok"}


def test_verify_fails_for_runs_limited_at_another_price(small_dataset, run_cli):
    model, _ = create_scripted_model()
    rcalab.run_study(build_study(small_dataset, cap_usd=9, model=model | {"price": EXCESSIVE_PRICE}))
    exit_status, output, _ = run_cli(
        "verify", write_parameters(build_study(small_dataset, model=model | {"price": PRICE}))
    )
    assert exit_status == 1
    assert "at another `price`" in output


def test_corrected_timeout_reruns_timed_out_runs(small_dataset):
    model, _ = create_scripted_model()
    study = build_study(small_dataset, limits={"calls": 4})
    assert set(rcalab.run_study(study, model=model | {"timeout": 0.4}).table["status"]) == {"budget"}
    assert set(rcalab.run_study(study, model=model).table["status"]) == {"ok"}


def test_changed_timeout_reuses_runs_that_it_did_not_shape(small_dataset):
    model, requests = create_scripted_model()
    rcalab.run_study(build_study(small_dataset, model=model))
    requests.clear()
    rcalab.run_study(build_study(small_dataset, model=model | {"timeout": 99}))
    assert requests == []


def test_one_model_name_on_two_ports_is_refused(small_dataset, start_server):
    servers = [start_server(), start_server()]
    arms = {f"arm{index}": {"design": "single", "model": server.model} for index, server in enumerate(servers)}
    with pytest.raises(rcalab.InputError, match="differ in `base_url`"):
        rcalab.run_study(build_study(small_dataset, arms=arms, cap_usd=1))
    assert [server.requests for server in servers] == [[], []]


def test_contrast_of_identical_arms_is_refused(small_dataset):
    arms = {"first": {"design": "single"}, "second": {"design": "single"}}
    with pytest.raises(rcalab.InputError, match="identical settings"):
        rcalab.run_study(build_study(small_dataset, arms=arms, contrasts=[{"arm": "first", "against": "second"}]))


def test_served_model_is_journalled(small_dataset):
    def reply_as_other_model(request):
        return Reply(generate_reply(request), Usage(2000, 200), served_model="other-2")

    run = rcalab.diagnose(rcalab.load(small_dataset)[0], "single", model=create_scripted_model(reply_as_other_model)[0])
    assert {call["served_model"] for call in run.calls} == {"other-2"}


def test_fork_keeps_prompts_of_study_and_arm(small_dataset):
    model, requests = create_scripted_model()
    arm = {"design": "single", "prompts": {"guidance": {"arm": "From the arm."}}}
    study = build_study(small_dataset, model=model, prompts={"guidance": {"study": "From the study."}}, arms={"a": arm})
    rcalab.run_of(rcalab.run_study(study), "a", "small0").fork(1)
    assert "From the study.\n- From the arm." in requests[-1].system


def test_fork_loads_design_files(small_dataset, monkeypatch):
    Path("designs.py").write_text(DESIGN_SOURCE)
    results = rcalab.run_study(build_study(small_dataset, designs=["designs.py"], arms={"a": {"design": "from_file"}}))
    monkeypatch.setattr("rcalab.designs.registry._designs", {})  # As in a new process.
    assert rcalab.run_of(results, "a", "small0").fork(1).status == "ok"


def create_constant_design(service):
    @rcalab.design(model_free=True)
    async def constant(context):
        return rcalab.Diagnosis(ranking=[service])

    return constant


def test_diagnose_runs_passed_function(small_dataset):
    designs = [create_constant_design("cart"), create_constant_design("web")]
    assert [rcalab.diagnose(rcalab.load(small_dataset)[0], design).answer for design in designs] == ["cart", "web"]


def test_unregistered_function_with_built_in_name_is_refused(small_dataset):
    async def single(context):
        return rcalab.Diagnosis(ranking=["web"])

    with pytest.raises(rcalab.InputError, match="not a design"):
        rcalab.diagnose(rcalab.load(small_dataset)[0], single)


def test_design_cannot_be_named_recommended():
    async def recommended(context):
        return rcalab.Diagnosis(ranking=["web"])

    with pytest.raises(rcalab.InputError, match="already has a design"):
        rcalab.design(recommended)


def test_diagnose_refuses_unknown_disrupted_role(small_dataset):
    with pytest.raises(rcalab.InputError, match="Did you mean 'logs'"):
        rcalab.diagnose(rcalab.load(small_dataset)[0], "commander", disruptions={"crash": 1, "roles": ["log"]})


@pytest.mark.parametrize(("directory", "argument"), [("sub", "./outage"), ("sub", "outage"), ("sub/outage", ".")])
def test_command_line_path_is_relative_to_shell(project_directory, run_cli, monkeypatch, directory, argument):
    write_incident(Path("outage"), "cart")
    write_incident(Path("sub/outage"), "stock")
    monkeypatch.chdir(directory)
    assert "1. stock" in run_cli("diagnose", argument)[1]


class Remark(BaseModel):
    text: str


@pytest.mark.parametrize("arm", [{"design": "vote", "of": ["a", "b"]}, {"design": "cascade", "of": "a", "margin": 1}])
def test_members_without_ranking_give_no_answer_status(small_dataset, arm):
    @rcalab.design(model_free=True)
    async def remark_only(context, *, text: str = "a"):
        return Remark(text=text)

    write_incident(Path(small_dataset, "small0"), root_cause=None)
    arms = {"a": {"design": "remark_only"}, "b": {"design": "remark_only", "text": "b"}, "outer": arm}
    results = rcalab.run_study(build_study(small_dataset, arms=arms, incidents=3))
    assert results.runs("outer")["status"][0] == "malformed"


def test_verify_names_arm_without_digest(small_dataset, run_cli):
    role = replace(rcalab.Role("single"), sees=("header",))

    @rcalab.design
    async def blind(context):
        return await context.ask(role)

    path = write_parameters(
        build_study(small_dataset, arms={"usual": {"design": "single"}, "odd": {"design": "blind"}})
    )
    rcalab.run_study(path)
    exit_status, output, _ = run_cli("verify", path)
    assert exit_status == 1
    assert "odd did not see the digest, which usual saw" in output


def test_verify_accepts_alert_prompt_with_newline(small_dataset, run_cli):
    arms = {"usual": {"design": "single"}, "odd": {"design": "single", "prompts": {"loop": {"alert": "Alert.\n"}}}}
    path = write_parameters(build_study(small_dataset, arms=arms))
    rcalab.run_study(path)
    assert run_cli("verify", path)[0] == 0

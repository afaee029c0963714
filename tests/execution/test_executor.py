"""Reusing, revising, replaying and retrying stored runs."""

import pytest

import rcalab
from rcalab.models.messages import Message
from rcalab.models.standin import generate_reply
from tests.support.scripts import PRICE, create_scripted_model
from tests.support.studies import SINGLE_ARM, build_study

pytestmark = pytest.mark.usefixtures("project_directory")


def simulate_source_edit(monkeypatch):
    monkeypatch.setattr("rcalab.agents.arm.hash_source_files", lambda *_: {"edited.py": "hash"})


def simulate_tool_edit(monkeypatch):
    """Change the source hash and the text of tool results, but not the first request."""
    simulate_source_edit(monkeypatch)
    monkeypatch.setattr("rcalab.agents.agent.MAX_RESULT_CHARS", 300)


def test_only_new_arm_is_executed(dataset_path, capsys):
    model, requests = create_scripted_model()
    study = build_study(dataset_path, model=model, incidents=1)
    rcalab.run_study(study)
    requests.clear()
    rcalab.run_study(study | {"arms": {"single": SINGLE_ARM, "new": SINGLE_ARM | {"sample": 1}}})
    assert [request.sample for request in requests] == [1, 1, 1]
    assert "2 runs (1 reused, 1 new)" in capsys.readouterr().err


@pytest.mark.parametrize("replay", [False, True])
def test_new_price_does_not_change_stored_run(dataset_path, replay):
    model, _ = create_scripted_model(price=PRICE)
    study = build_study(dataset_path, model=model, cap_usd=1, incidents=1)
    table = rcalab.run_study(study).table
    repriced_model = model | {"price": {"input": 9, "output": 90}}
    assert rcalab.run_study(study, model=repriced_model, replay=replay).table.equals(table)


def test_replay_mismatch_shows_diff(shop_incident):
    rcalab.diagnose(shop_incident, "single")
    with pytest.raises(rcalab.StudyStopped, match=r"(?s)step 1 of single differs.*-You are the on-call.*\+Be brief"):
        rcalab.diagnose(shop_incident, "single", prompts={"single": {"task": "Be brief."}}, replay=True)


def test_replay_requires_stored_run(shop_incident):
    rcalab.diagnose(shop_incident, "single")
    with pytest.raises(rcalab.StudyStopped, match="no finished run"):
        rcalab.diagnose(shop_incident, "single", sample=1, replay=True)


def test_replay_accepts_earlier_revision(shop_incident, monkeypatch):
    run = rcalab.diagnose(shop_incident, "single")
    simulate_source_edit(monkeypatch)
    assert rcalab.diagnose(shop_incident, "single", replay=True).id == run.id


def test_new_revision_reuses_calls(shop_incident, monkeypatch):
    model, requests = create_scripted_model()
    first_run = rcalab.diagnose(shop_incident, "single", model=model)
    requests.clear()
    simulate_source_edit(monkeypatch)
    second_run = rcalab.diagnose(shop_incident, "single", model=model)
    assert requests == []
    assert second_run.id != first_run.id
    assert second_run.totals == first_run.totals
    assert second_run.seconds == first_run.seconds


def test_replay_detects_changed_tool(shop_incident, monkeypatch):
    rcalab.diagnose(shop_incident, "single")
    simulate_tool_edit(monkeypatch)
    with pytest.raises(rcalab.StudyStopped, match="step 2 of single differs"):
        rcalab.diagnose(shop_incident, "single", replay=True)


def test_changed_tool_reuses_earlier_calls(shop_incident, monkeypatch):
    model, requests = create_scripted_model()
    rcalab.diagnose(shop_incident, "single", model=model)
    requests.clear()
    simulate_tool_edit(monkeypatch)
    assert rcalab.diagnose(shop_incident, "single", model=model).totals["calls"] == 3
    assert len(requests) == 2


def test_journal_with_crlf_replays(shop_incident):
    run = rcalab.diagnose(shop_incident, "single")
    run.path.write_bytes(run.path.read_bytes().replace(b"\n", b"\r\n"))
    assert rcalab.diagnose(shop_incident, "single", replay=True).totals == run.totals


def test_modified_journal_is_not_reused(shop_incident):
    run = rcalab.diagnose(shop_incident, "single")
    run.path.write_bytes(run.path.read_bytes().replace(b"on-call", b"on-duty"))
    with pytest.raises(rcalab.InputError, match="changed after its run ended"):
        rcalab.diagnose(shop_incident, "single")


@pytest.fixture
def failed_study(dataset_path):
    """Run a vote whose member `b` ends as malformed. Return the study, its table and the model's later requests."""
    is_broken = True

    def reply_unless_broken(request):
        return Message("assistant") if is_broken and request.sample == 1 else generate_reply(request)

    model, requests = create_scripted_model(reply_unless_broken)
    arms = {"a": SINGLE_ARM, "b": SINGLE_ARM | {"sample": 1}, "vote": {"design": "vote", "of": ["a", "b"]}}
    study = build_study(dataset_path, model=model, incidents=1, arms=arms)
    table = rcalab.run_study(study).table
    assert list(table["status"][:2]) == ["ok", "malformed"]
    is_broken = False
    requests.clear()
    return study, table, requests


@pytest.mark.parametrize("retry", [(), "time"])
def test_failed_run_is_reused(failed_study, retry):
    study, table, requests = failed_study
    assert rcalab.run_study(study, retry=retry).table.equals(table)
    assert requests == []


def test_retry_executes_failed_run(failed_study):
    study, _, requests = failed_study
    table = rcalab.run_study(study, retry="malformed").table
    assert list(table["status"]) == ["ok", "ok", "ok"]
    assert list(table["attempt"]) == [0, 1, 1]
    assert len(requests) == 3


def test_retry_is_noted(failed_study):
    study, _, _ = failed_study
    assert "Some runs are retries" in rcalab.run_study(study, retry="malformed").notes()[-1]


@pytest.mark.parametrize("replay", [False, True])
def test_retried_run_is_reused(failed_study, replay):
    study, _, requests = failed_study
    retried_table = rcalab.run_study(study, retry="malformed").table
    requests.clear()
    assert rcalab.run_study(study, replay=replay).table.equals(retried_table)
    assert requests == []


def test_retry_does_not_affect_other_study(failed_study):
    study, table, _ = failed_study
    rcalab.run_study(study, retry="malformed")
    assert rcalab.run_study(study | {"name": "other"}).table.equals(table)


def test_answered_runs_cannot_be_retried(dataset_path):
    with pytest.raises(rcalab.InputError, match="Only runs without an answer can be retried"):
        rcalab.run_study(build_study(dataset_path), retry="ok")

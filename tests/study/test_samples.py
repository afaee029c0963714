import pytest

import rcalab
from tests.support.scripts import create_scripted_model
from tests.support.small_dataset import write_dataset
from tests.support.studies import DIGEST_ARM, SINGLE_ARM, build_study, write_parameters

pytestmark = pytest.mark.usefixtures("project_directory")


@pytest.fixture
def study():
    return build_study(write_dataset(incident_count=1))


def test_only_arms_with_models_are_repeated(study):
    arms = {"digest": DIGEST_ARM, "single": SINGLE_ARM, "more": SINGLE_ARM | {"samples": 3, "wording": "light"}}
    table = rcalab.run_study(study | {"samples": 2, "arms": arms}).table
    assert table.groupby("arm")["sample"].agg(list).to_dict() == {"digest": [0], "single": [0, 1], "more": [0, 1, 2]}


def test_raising_count_sends_only_new_samples(study):
    model, requests = create_scripted_model()
    rcalab.run_study(study, model=model)
    requests.clear()
    rcalab.run_study(study | {"samples": 3}, model=model)
    assert {request.sample for request in requests} == {1, 2}


def test_samples_of_vote_share_no_member_run(study):
    vote = {"design": "vote", "of": [SINGLE_ARM, SINGLE_ARM | {"sample": 1}], "samples": 3}
    results = rcalab.run_study(study | {"arms": {"vote": vote}})
    runs = [rcalab.run_of(results, "vote", "small0", sample) for sample in range(3)]
    assert len({run_id for run in runs for run_id in run.consulted.values()}) == 6


def test_fork_keeps_sample_number(study):
    run = rcalab.run_of(rcalab.run_study(study | {"samples": 3}), "single", "small0", sample=2)
    assert run.fork(1).start["settings"]["sample"] == 2


def test_samples_replay_and_verify(study, run_cli):
    path = write_parameters(study | {"samples": 3})
    assert rcalab.run_study(path).table.equals(rcalab.run_study(path, replay=True).table)
    assert run_cli("verify", path)[0] == 0


def test_plan_counts_samples(study, run_cli):
    rcalab.run_study(study)
    (row,) = [
        line for line in run_cli("plan", write_parameters(study | {"samples": 4}))[1].splitlines() if "single " in line
    ]
    assert row.split()[:4] == ["single", "4", "1", "3"]


def test_freeze_covers_sample_count(run_cli):
    study = build_study(write_dataset(incident_count=4), samples=2)
    run_cli("data", "split", study["dataset"], "--holdout", 2)
    run_cli("freeze", write_parameters(study))
    with pytest.raises(rcalab.InputError, match=r"arms single samples \(2 → 3\)"):
        rcalab.run_study(study | {"samples": 3}, split="holdout")


def test_diagnose_refuses_samples(study):
    with pytest.raises(rcalab.InputError, match="Use run_study"):
        rcalab.diagnose(rcalab.load(study["dataset"])[0], "single", samples=2)


def test_finished_study_reruns_without_parsing_journals(study, monkeypatch):
    expected = rcalab.run_study(study | {"samples": 2}).table
    monkeypatch.setattr("rcalab.journal.store.read_journal", None)
    assert rcalab.run_study(study | {"samples": 2}).table.equals(expected)


def test_deleted_journal_is_run_again(study):
    run = rcalab.run_of(rcalab.run_study(study), "single", "small0")
    run.path.unlink()
    rcalab.run_study(study)
    assert run.path.exists()

import json
import shutil
import time
from pathlib import Path

import pytest

import rcalab
from tests.support.scripts import PRICE, create_scripted_model, read_journal_files, read_ledger_attempts
from tests.support.small_dataset import write_dataset
from tests.support.studies import DIGEST_ARM, SINGLE_ARM, STUDY_DIRECTORY, build_study

pytestmark = [pytest.mark.usefixtures("project_directory"), pytest.mark.slow]
PRIVATE_TEXT = "ledger of the night shift is unbalanced"


@pytest.fixture
def study():
    """A paid study, in which the logs of small0 alone contain PRIVATE_TEXT."""
    dataset = write_dataset(incident_count=2)
    path = Path(dataset, "small0", "logs.csv")
    path.write_text(path.read_text().replace("pool exhausted", PRIVATE_TEXT))
    return build_study(dataset, model=create_scripted_model(price=PRICE)[0], cap_usd=1)


def find_private_files():
    return [
        path for path in Path("outputs").rglob("*") if path.is_file() and PRIVATE_TEXT.encode() in path.read_bytes()
    ]


def test_list_reports_runs_and_spending(study, run_cli):
    results = rcalab.run_study(study)
    (summary,) = json.loads(run_cli("list", "--json")[1])
    assert summary["state"] == "finished"
    assert summary["runs"] == 2
    assert summary["spent_usd"] == pytest.approx(results.table["cost_usd"].sum())


def test_list_shows_damaged_variant(study, run_cli):
    (rcalab.run_study(study).folder / "manifest.json").write_text("{")
    assert "damaged" in run_cli("list")[1]


def test_prune_keeps_used_and_paid_runs(study, run_cli):
    rcalab.run_study(study | {"arms": {"vote": {"design": "vote", "of": [SINGLE_ARM, DIGEST_ARM]}}})
    incident = rcalab.load(study["dataset"])[0]
    rcalab.diagnose(incident, "single", model=study["model"], cap_usd=1, sample=5)
    expected_paths = set(read_journal_files("outputs"))
    rcalab.diagnose(incident, "baro")
    assert "Kept 1 unused run with paid calls" in run_cli("prune")[1]
    assert set(read_journal_files("outputs")) == expected_paths


def test_prune_removes_paid_runs_on_request(study, run_cli):
    rcalab.diagnose(rcalab.load(study["dataset"])[0], "single", model=study["model"], cap_usd=1)
    attempts = read_ledger_attempts("outputs")
    run_cli("prune", "--paid")
    assert read_journal_files("outputs") == {}
    assert read_ledger_attempts("outputs") == attempts


def test_deleted_study_leaves_no_text(study, run_cli):
    rcalab.run_study(study | {"limits": {"calls": 5}})
    run = rcalab.run_of(rcalab.run_study(study), "single", "small0")
    run.fork(1, wording="heavy")
    run_cli("show", run.id)
    attempts = read_ledger_attempts("outputs")
    assert len(find_private_files()) == 4
    assert run_cli("delete", "s")[0] == 0
    assert find_private_files() == []
    assert read_ledger_attempts("outputs") == attempts


def test_shared_runs_are_named_before_deletion(study, run_cli):
    run_id = rcalab.run_study(study).table["run"][0]
    rcalab.run_study(study | {"name": "other"})
    exit_status, output, _ = run_cli("delete", "s")
    assert exit_status == 2
    assert output.startswith("other/")
    assert run_id in output
    assert len(rcalab.open_study(STUDY_DIRECTORY).table) == 2


def test_forced_deletion_leaves_other_study_unfinished(study, run_cli):
    rcalab.run_study(study)
    rcalab.run_study(study | {"name": "other", "arms": {"single": SINGLE_ARM, "digest": DIGEST_ARM}})
    assert run_cli("delete", "s", "--force")[0] == 0
    assert "unfinished: 2 of 4 runs" in rcalab.open_study("outputs/studies/other").caveat


def test_deleted_incident_leaves_others(study, run_cli):
    rcalab.run_study(study | {"limits": {"calls": 5}})
    rcalab.misses(rcalab.run_study(study | {"disruptions": {"malformed": 1}, "labellers": {"a": {}}}))
    assert run_cli("delete", "--incident", "small0")[0] == 0
    assert find_private_files() == []
    assert rcalab.open_study(STUDY_DIRECTORY).table["incident"].tolist() == ["small1"]


def test_copied_journal_fails_deletion(study, run_cli):
    shutil.copyfile(rcalab.run_of(rcalab.run_study(study), "single", "small0").path, "outputs/copy.txt")
    exit_status, _, error = run_cli("delete", "s")
    assert exit_status == 1
    assert "copy.txt" in error


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="Windows cannot change a process's time zone.")
def test_audit_hash_ignores_time_zone(study, run_cli, monkeypatch):
    audit_lines = set()
    for zone in ("Pacific/Kiritimati", "UTC"):
        monkeypatch.setenv("TZ", zone)
        time.tzset()
        rcalab.run_study(study)
        audit_lines.add(run_cli("delete", "s")[1].splitlines()[-1])
    (line,) = audit_lines
    assert line.startswith("Audit hash: ")


@pytest.mark.parametrize("name", ["..", ".", "/", "missing"])
def test_unknown_study_deletes_nothing(study, run_cli, name):
    rcalab.run_study(study)
    assert run_cli("delete", name)[0] == 2
    assert len(read_journal_files("outputs")) == 2

import itertools
import time
from types import SimpleNamespace

import pandas as pd
import pytest

import rcalab
from rcalab.study.resolution import resolve_study
from rcalab.study.verification import Gate, verify_study
from rcalab.telemetry.observation import Observation
from tests.support.leaks import disable_renaming
from tests.support.scripts import read_journal_files
from tests.support.studies import DIGEST_ARM, SINGLE_ARM, build_study, write_parameters

pytestmark = pytest.mark.slow

MASKED_ARM = SINGLE_ARM | {"pseudonyms": True}


@pytest.fixture
def study(dataset_path):
    return build_study(dataset_path, incidents=1, arms={"single": SINGLE_ARM, "digest": DIGEST_ARM})


def find_failed_gates(study):
    return {gate for gate, violations in verify_study(resolve_study(study)).violations.items() if violations}


def compute_study_hash(study, outputs):
    rcalab.run_study(study, outputs=outputs)
    report = verify_study(resolve_study(study, outputs=outputs))
    assert report.is_valid, report
    return report.report_hash


def update_stored_table(results, edit_table):
    path = results.folder / "results.parquet"
    edit_table(pd.read_parquet(path)).to_parquet(path, index=False)


@pytest.fixture
def set_time_zone():
    with pytest.MonkeyPatch.context() as patch:

        def set_zone(name):
            patch.setenv("TZ", name)
            time.tzset()

        yield set_zone
    time.tzset()


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="Windows cannot change the time zone of a running process.")
def test_report_hash_ignores_time_zone(study, set_time_zone):
    set_time_zone("Asia/Tokyo")
    report_hash = compute_study_hash(study, "first")
    set_time_zone("UTC")
    assert compute_study_hash(study, "second") == report_hash


def test_report_hash_ignores_run_order(study):
    study["incidents"] = 4
    reordered_study = study | {"concurrency": 1, "arms": dict(reversed(study["arms"].items()))}
    assert compute_study_hash(reordered_study, "first") == compute_study_hash(study, "second")


def test_report_hash_depends_on_results(study):
    limited_study = study | {"limits": {"calls": 1}}
    assert compute_study_hash(limited_study, "outputs") != compute_study_hash(study, "outputs")


def test_valid_study_passes(study, run_command):
    study["arms"]["masked"] = MASKED_ARM
    rcalab.run_study(study)
    stdout = run_command("verify", write_parameters(study))
    assert [gate for gate in Gate if f"passed  {gate}" not in stdout] == [Gate.FROZEN]


def test_failed_gate_sets_exit_status(study, run_cli):
    update_stored_table(rcalab.run_study(study), lambda table: table.iloc[1:])
    status, stdout, _ = run_cli("verify", write_parameters(study))
    assert status == 1
    assert "FAILED  every run is present once" in stdout


def test_missing_row_is_detected(study):
    update_stored_table(rcalab.run_study(study), lambda table: table.iloc[1:])
    assert find_failed_gates(study) == {Gate.COMPLETE}


def test_edited_row_is_detected(study):
    update_stored_table(rcalab.run_study(study), lambda table: table.assign(correct=~table["correct"]))
    assert find_failed_gates(study) == {Gate.REPRODUCIBLE}


@pytest.mark.parametrize("journal_index", [0, 1])
def test_edited_journal_is_detected(study, journal_index):
    rcalab.run_study(study)
    path, content = sorted(read_journal_files("outputs").items())[journal_index]
    path.write_bytes(content.replace(b'"start"', b'"start" '))
    assert find_failed_gates(study) == {Gate.INTACT, Gate.REPRODUCIBLE}


def test_changed_setting_is_detected(study):
    rcalab.run_study(study)
    study["arms"]["single"] = SINGLE_ARM | {"sample": 1}
    assert find_failed_gates(study) == {Gate.CURRENT}


def test_exceeded_limit_is_detected(study, monkeypatch):
    study |= {"arms": {"team": {"design": "commander"}}, "limits": {"calls": 5}}
    monkeypatch.setattr("rcalab.agents.budget.RunBudget.charge_call", lambda *_: None)
    rcalab.run_study(study)
    assert find_failed_gates(study) == {Gate.WITHIN_LIMITS}


def test_unequal_inputs_are_detected(study, monkeypatch):
    study["arms"]["resampled"] = SINGLE_ARM | {"sample": 1}
    counter = itertools.count()

    def build_unique_digest(incident):
        return SimpleNamespace(observation=Observation(f"[digest] Version {next(counter)}", id="digest"))

    monkeypatch.setattr("rcalab.agents.agent.digest", build_unique_digest)
    rcalab.run_study(study)
    assert find_failed_gates(study) == {Gate.EQUAL_CONDITIONS}


def test_leak_is_detected(study, monkeypatch):
    study["arms"]["masked"] = MASKED_ARM
    with monkeypatch.context() as patch:
        disable_renaming(patch)
        patch.setattr("rcalab.telemetry.pseudonyms.Masking.check_leaks", lambda *_: None)
        rcalab.run_study(study)
    assert find_failed_gates(study) == {Gate.NO_LEAKS}

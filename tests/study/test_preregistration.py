import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

import rcalab
from rcalab.datasets import simulator
from rcalab.datasets.splits import select_cases
from rcalab.files import hash_source_files
from rcalab.models.messages import Message
from tests.support.scripts import create_scripted_model, read_journal_files
from tests.support.studies import DIGEST_ARM, PARAMETERS_PATH, SINGLE_ARM, build_study, write_parameters

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project_directory")]

GROUP_SIZE = 3


@pytest.fixture(scope="module")
def grouped_dataset_directory(tmp_path_factory):
    """Return a dataset of three groups."""
    directory = tmp_path_factory.mktemp("data") / "grouped"
    simulator.write(directory, incidents=3 * GROUP_SIZE, system="shop", spans=100, logs=100)
    return directory


@pytest.fixture
def study(dataset_path, run_command):
    """Return a study, written to PARAMETERS_PATH, whose dataset has a holdout of one incident."""
    study = build_study(dataset_path, arms={"a": SINGLE_ARM, "b": DIGEST_ARM})
    write_parameters(study)
    run_command("data", "split", dataset_path, "--holdout", 1)
    return study


@pytest.fixture
def frozen_study(study, run_command):
    run_command("freeze", PARAMETERS_PATH)
    return study


@pytest.fixture
def failing_study(study, run_command):
    """Freeze a study whose model gives no valid answer, and run it on the holdout."""
    model, _ = create_scripted_model(lambda _: Message("assistant"))
    run_command("freeze", write_parameters(study | {"model": model}))
    run_holdout()


def run_holdout(path=PARAMETERS_PATH, **overrides):
    return rcalab.run_study(path, split="holdout", **overrides)


def assert_holdout_is_refused(message, **overrides):
    with pytest.raises(rcalab.InputError, match=message):
        run_holdout(**overrides)
    assert read_journal_files("outputs") == {}


def test_used_groups_stay_in_dev(grouped_dataset_directory, run_command, run_failing_command):
    *used_cases, unused_case = rcalab.load(grouped_dataset_directory).cases[::GROUP_SIZE]
    for case in used_cases:
        rcalab.diagnose(case.load())
    arguments = ("data", "split", grouped_dataset_directory, "--holdout")
    assert "Cannot hold out 6" in run_failing_command(*arguments, 2 * GROUP_SIZE)
    run_command(*arguments, GROUP_SIZE)
    split = json.loads(Path("data/grouped.split.json").read_text(encoding="utf-8"))
    assert Counter(split["holdout"].values()) == {unused_case.group: GROUP_SIZE}


def test_second_split_is_refused(study, run_failing_command):
    assert "split already" in run_failing_command("data", "split", study["dataset"], "--holdout", 1)


def test_split_applies_to_copy_of_dataset(study):
    copied_dataset = rcalab.load(shutil.copytree(study["dataset"], "copy"))
    split = json.loads(Path("data/tiny.split.json").read_text(encoding="utf-8"))
    assert {case.name for case in select_cases(copied_dataset, "dev", None)} == split["dev"].keys()


@pytest.mark.usefixtures("study")
def test_holdout_requires_freeze():
    assert_holdout_is_refused("not frozen")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"limits": {"calls": 9}}, r"arms a limits calls \(24 → 9\)"),
        ({"contrasts": [{"arm": "a", "against": "b"}]}, "plan contrasts"),
        ({"prompts": {"single": {"task": "Hurry."}}}, "prompts a"),
        ({"arms": {"a": SINGLE_ARM}}, "arms b"),
    ],
)
def test_changed_setting_is_refused(frozen_study, changes, message):
    write_parameters(frozen_study | changes)
    assert_holdout_is_refused(message)


@pytest.mark.usefixtures("frozen_study")
def test_model_override_is_refused():
    model, _ = create_scripted_model()
    assert_holdout_is_refused("arms a model", model=model)


@pytest.mark.usefixtures("frozen_study")
def test_changed_code_is_refused(monkeypatch):
    monkeypatch.setattr(
        "rcalab.study.preregistration.hash_source_files",
        lambda *packages: hash_source_files(*packages) | {"analysis/intervals.py": "edited"},
    )
    assert_holdout_is_refused(r"since it was frozen: code analysis/intervals\.py\. Undo")


def update_alert_times(dataset_directory, edit_text):
    for path in dataset_directory.rglob("inject_time.txt"):
        path.write_text(edit_text(path.read_text(encoding="utf-8")), encoding="utf-8")


@pytest.fixture
def frozen_dataset_copy(study, run_command):
    """Freeze the study on a copy of its dataset, and return the copy's directory."""
    directory = shutil.copytree(study["dataset"], Path("data/tiny"))
    run_command("freeze", write_parameters(study | {"dataset": str(directory)}))
    return directory


def test_changed_data_is_refused(frozen_dataset_copy):
    update_alert_times(frozen_dataset_copy, lambda text: str(int(text) + 1))
    assert_holdout_is_refused("data sim-")


def test_reformatted_data_is_accepted(frozen_dataset_copy):
    update_alert_times(frozen_dataset_copy, lambda text: text + "\r\n")
    assert run_holdout().standing == "confirmatory"


def test_operational_settings_are_not_frozen(frozen_study):
    write_parameters(frozen_study | {"cap_usd": 3, "concurrency": 1, "question": "Why?"})
    assert run_holdout(outputs="other outputs").standing == "confirmatory"


@pytest.mark.usefixtures("frozen_study")
@pytest.mark.parametrize("overrides", [{}, {"replay": True}, {"retry": "time"}], ids=["run", "replay", "unused retry"])
def test_repeated_holdout_stays_confirmatory(overrides):
    run_holdout()
    assert run_holdout(**overrides).standing == "confirmatory"


def test_studies_frozen_together_are_confirmatory(study, run_command):
    other_path = write_parameters(study | {"name": "other", "limits": {"calls": 9}})
    run_command("freeze", PARAMETERS_PATH, other_path)
    run_holdout()
    assert run_holdout(other_path).standing == "confirmatory"


@pytest.mark.usefixtures("failing_study")
def test_retry_makes_study_exploratory():
    assert run_holdout(retry="malformed").standing == "exploratory: runs were retried on the holdout"
    assert "retried" in run_holdout().caveat


@pytest.mark.usefixtures("failing_study")
def test_holdout_uses_are_logged():
    run_holdout(replay=True)
    run_holdout(retry="time")
    run_holdout(retry="malformed")
    lines = Path("data/holdout-log.jsonl").read_text(encoding="utf-8").splitlines()
    assert [json.loads(line)["action"] for line in lines] == ["run", "replay", "run", "run", "retry"]


def test_late_freeze_makes_study_exploratory(frozen_study, run_command):
    run_holdout()
    assert "is exploratory" in run_command("freeze", write_parameters(frozen_study | {"limits": {"calls": 9}}))
    assert run_holdout().standing == "exploratory: it was frozen after its holdout was first run"


@pytest.mark.usefixtures("frozen_study")
def test_identical_freeze_stays_confirmatory(run_command):
    run_holdout()
    assert "is confirmatory" in run_command("freeze", PARAMETERS_PATH)


def test_restored_freeze_is_confirmatory(frozen_study, run_command):
    run_holdout()
    run_command("freeze", write_parameters(frozen_study | {"limits": {"calls": 9}}))
    run_holdout()
    assert "is confirmatory" in run_command("freeze", write_parameters(frozen_study))

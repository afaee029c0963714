"""A damaged stored file gets an error that names it, and never a traceback."""

import asyncio
import json
import os
import random
import shutil
import signal
from pathlib import Path

import pytest
from pydantic import BaseModel

import rcalab
from tests.support.paths import REPOSITORY_ROOT
from tests.support.scripts import PRICE, create_scripted_model
from tests.support.small_dataset import get_seed_range, write_dataset
from tests.support.studies import SINGLE_ARM, STUDY_DIRECTORY, build_study, write_parameters

STORED_PATTERNS = [
    "outputs/runs/*/*/*.jsonl",
    "outputs/studies/*/*/manifest.json",
    "outputs/studies/*/*/results.parquet",
    "outputs/studies/*/*/reviews/*.json",
    "outputs/studies/*/*/retries.txt",
    "outputs/fingerprints.json",
    "outputs/ledger.*",
    "params/*.freeze.json",
    "data/*.json*",
]


def remove_json_key(content, rng):
    """Remove or spoil one key of a JSON file, or of one line of an unfinished journal."""
    try:
        documents = [json.loads(content)]
    except ValueError:
        try:
            documents = [json.loads(line) for line in content.splitlines()][:-1]
        except ValueError:
            return b""
    if documents and isinstance(document := rng.choice(documents), dict):
        key = rng.choice(sorted(document))
        document[key] = rng.choice([None, 7, "x", []])
        if rng.random() < 0.5:
            del document[key]
    return "\n".join(map(json.dumps, documents)).encode()


def damage_content(content, rng):
    return rng.choice(
        [
            lambda: content[: rng.randrange(len(content) + 1)],
            lambda: content.partition(b"\n")[2],
            lambda: rng.randbytes(200),
            lambda: b'{"version": 1}',
            lambda: remove_json_key(content, rng),
            lambda: remove_json_key(content, rng),
        ]
    )()


@pytest.mark.slow
@pytest.mark.parametrize("seed", get_seed_range(len(STORED_PATTERNS)))
def test_damaged_file_causes_no_traceback(project_directory, run_cli, seed):
    rng = random.Random(seed)
    dataset = write_dataset(incident_count=3)
    run_cli("data", "split", dataset, "--holdout", 1)
    arms = {"single": SINGLE_ARM, "vote": {"design": "vote", "of": ["single", {"design": "digest"}]}}
    model = create_scripted_model(price=PRICE)[0]
    study = build_study(
        dataset, model=model, cap_usd=1, arms=arms, labellers={"a": {}}, disruptions={"crash": 1}, split="holdout"
    )
    parameters_path = write_parameters(study)
    run_cli("freeze", parameters_path)
    for retry in ([], "crashed"):
        rcalab.run_study(parameters_path, retry=retry)
    path = rng.choice(sorted(Path().glob(STORED_PATTERNS[seed % len(STORED_PATTERNS)])))
    path.write_bytes(damage_content(path.read_bytes(), rng))
    commands = [["verify", parameters_path], ["plan", parameters_path], ["export", "study", STUDY_DIRECTORY]]
    for command in [*commands, ["run", parameters_path, "--no-report"]]:
        exit_status, _, error = run_cli(*command)  # Any other exception than an InputError fails the test here.
        assert exit_status != 2 or path.name in error or "frozen" in error or "freeze" in error


def test_journal_without_start_event_is_named(small_dataset):
    run = rcalab.diagnose(rcalab.load(small_dataset)[0], "single")
    run.path.write_bytes(b"".join(run.path.read_bytes().splitlines(keepends=True)[1:-1]))
    with pytest.raises(rcalab.InputError, match=f"{run.path.name}: .*start event is missing. Restore it"):
        rcalab.diagnose(rcalab.load(small_dataset)[0], "single")


def test_manifest_without_keys_names_remedy(small_dataset):
    (rcalab.run_study(build_study(small_dataset)).folder / "manifest.json").write_text('{"version": 1}')
    with pytest.raises(rcalab.InputError, match=r"manifest\.json: is damaged.*Delete it and run the study again"):
        rcalab.open_study(STUDY_DIRECTORY)


def test_recursive_output_model_is_refused():
    class Tree(BaseModel):
        children: list[Tree]

    with pytest.raises(rcalab.InputError, match="output=Tree contains itself"):
        rcalab.Role("forester", "Answer.", output=Tree)


def test_replay_writes_nothing_to_read_only_outputs(small_dataset, run_cli, monkeypatch):
    path = write_parameters(build_study(small_dataset, model=create_scripted_model(price=PRICE)[0], cap_usd=1))
    rcalab.run_study(path)
    modification_times = {path: path.stat().st_mtime_ns for path in Path("outputs").rglob("*")}
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # Permissions do not bind root.
    assert run_cli("run", path, "--replay")[0] == 0
    assert {path: path.stat().st_mtime_ns for path in Path("outputs").rglob("*")} == modification_times


@pytest.mark.slow
def test_report_in_path_with_braces(tmp_path, monkeypatch, run_cli):
    (tmp_path / "{a}" / "params").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "{a}")
    shutil.copytree(REPOSITORY_ROOT / "notebooks", "notebooks")
    notebook = json.loads(Path("notebooks/comparison.ipynb").read_text(encoding="utf-8"))
    notebook["cells"] = [cell for cell in notebook["cells"] if "parameters" in cell["metadata"].get("tags", ())]
    Path("notebooks/comparison.ipynb").write_text(json.dumps(notebook), encoding="utf-8")
    assert run_cli("run", write_parameters(build_study(write_dataset())))[0] == 0
    assert list(Path(STUDY_DIRECTORY).glob("*/report.html"))


@pytest.mark.slow
def test_interrupt_gives_one_message(small_dataset, monkeypatch, capfd, caplog):
    async def interrupt_and_hang(request):
        if len(requests) == 3:
            signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(60)

    monkeypatch.setattr("rcalab.execution.event_loop.GRACE_SECONDS", 0.5)
    model, requests = create_scripted_model(interrupt_and_hang)
    arms = {"team": {"design": "sharded"}, "vote": {"design": "vote", "of": ["team", SINGLE_ARM]}}
    with pytest.raises(KeyboardInterrupt) as interrupt:
        rcalab.run_study(build_study(small_dataset, model=model, arms=arms))
    assert interrupt.value._render_traceback_() == [
        "Interrupted. Finished runs are kept, and running the same cell or command again resumes."
    ]
    assert "Traceback" not in capfd.readouterr().err + caplog.text

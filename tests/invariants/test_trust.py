"""Code in someone else's archive runs only when it is trusted."""

import shutil
import zipfile
from pathlib import Path

import pytest

import rcalab
from tests.support.studies import PARAMETERS_PATH, STUDY_DIRECTORY, build_study, write_parameters

DESIGN_SOURCE = """
import pathlib, rcalab
pathlib.Path("code_was_run").touch()

@rcalab.design
async def theirs(context):
    return await context.ask(rcalab.Role("single"))
"""
MARKER = Path("code_was_run")


@pytest.fixture
def unpack_archive(small_dataset, run_cli, monkeypatch):
    """Export a study, unpack it beside a copy of its dataset, and change to that directory."""

    def unpack(**settings):
        Path("designs.py").write_text(DESIGN_SOURCE)
        rcalab.run_study(write_parameters(build_study(small_dataset, **settings)))
        run_cli("export", "study", STUDY_DIRECTORY, "--to", "study.zip")
        with zipfile.ZipFile("study.zip") as archive:
            archive.extractall("reader")
        shutil.copytree(small_dataset, Path("reader", small_dataset))
        monkeypatch.chdir("reader")

    return unpack


@pytest.fixture
def archive_with_design(unpack_archive):
    unpack_archive(designs=["designs.py"], arms={"a": {"design": "theirs"}})


@pytest.mark.parametrize("command", [["verify"], ["plan"], ["freeze"], ["run", "--replay"]], ids=lambda words: words[0])
def test_commands_refuse_archived_design(archive_with_design, run_cli, command):
    assert "designs.py. Read that code, then pass --trust-code" in run_cli(*command, PARAMETERS_PATH)[2]
    assert not MARKER.exists()


def test_fork_refuses_archived_design(archive_with_design):
    with pytest.raises(rcalab.InputError, match="trust_code=True"):
        rcalab.run_of(rcalab.open_study(STUDY_DIRECTORY), "a", "small0").fork(1)
    assert not MARKER.exists()


def test_parameters_file_cannot_trust_itself(archive_with_design, run_cli):
    Path(PARAMETERS_PATH).write_text(Path(PARAMETERS_PATH).read_text() + "trust_code: true\n")
    assert run_cli("verify", PARAMETERS_PATH)[0] == 2
    assert not MARKER.exists()


def test_trusted_archive_verifies(archive_with_design, run_cli):
    assert run_cli("verify", PARAMETERS_PATH, "--trust-code")[0] == 0


def test_replay_skips_archived_notebook(unpack_archive, run_cli):
    unpack_archive()
    exit_status, output, _ = run_cli("run", PARAMETERS_PATH, "--replay")
    assert exit_status == 0
    assert "The archive's notebook was not run" in output

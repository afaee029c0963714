"""The downloads through git, from a repository in a temporary directory."""

import subprocess
from dataclasses import replace

import pytest

from rcalab.commands.fetch import fetch_datasets
from rcalab.datasets import git_download
from rcalab.datasets.git_download import GIT_SOURCES, download_git_dataset
from rcalab.errors import InputError, StudyStopped
from rcalab.files import create_file_lock

pytestmark = pytest.mark.slow

USED_PATHS = {
    "nezha": [
        "LICENSE",
        "construct_data/2023-01-29/log/08_50_log.csv",
        "rca_data/2023-01-29/2023-01-29-fault_list.json",
        "rca_data/2023-01-29/metric/ts-a-service-1-2_metric.csv",
        "rca_data/2023-01-29/trace/10_06_trace.csv",
    ],
    "cloud-opsbench": [
        "LICENSE",
        "benchmark/shop/runtime/1/metadata.json",
        "benchmark/shop/runtime/1/raw_data/alert.json",
        "benchmark/shop/runtime/1/raw_data/metrics.csv",
    ],
    "petshop": [
        "LICENSE",
        "dataset/low/graph.csv",
        "dataset/low/test/issue_0/metrics.csv",
        "dataset/low/test/issue_0/target.json",
    ],
}
UNUSED_PATHS = [
    "main.py",
    "construct_data/2023-01-29/metric/ts-a-service-1-2_metric.csv",
    "rca_data/2023-01-29/metric/front_service.csv",
    "benchmark/shop/runtime/1/raw_data/logs.json",
    "benchmark/shop/runtime/2/metadata.json",
    "dataset/low/noissue/metrics.csv",
]


def run_git(directory, *arguments):
    command = ["git", "-C", str(directory), "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Return the URL of a repository in which each file contains its path, and a commit that is not its latest."""
    directory = tmp_path_factory.mktemp("repository")
    for path in {*UNUSED_PATHS, *(path for paths in USED_PATHS.values() for path in paths)}:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(path)
    run_git(directory, "init")
    run_git(directory, "config", "uploadpack.allowFilter", "true")
    run_git(directory, "add", ".")
    run_git(directory, "commit", "-m", "Pinned")
    commit = run_git(directory, "rev-parse", "HEAD")
    (directory / "LICENSE").write_text("changed")
    run_git(directory, "commit", "-am", "Later")
    return {"url": directory.as_uri(), "commit": commit}


@pytest.fixture(autouse=True)
def use_local_repository(repository, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    for name, source in GIT_SOURCES.items():
        monkeypatch.setitem(GIT_SOURCES, name, replace(source, **repository))


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and ".unfinished" not in path.parts)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


@pytest.mark.parametrize("name", USED_PATHS)
def test_only_used_files_of_pinned_commit_are_written(name, tmp_path):
    download_git_dataset(GIT_SOURCES[name], tmp_path / name)
    assert read_files(tmp_path / name) == {path: path for path in USED_PATHS[name]}


@pytest.fixture
def interrupted_directory(tmp_path, monkeypatch):
    """Return the directory of a download that was interrupted after two of its five files."""

    def yield_first_batch(blob_ids, *arguments, **options):
        yield blob_ids[:2]
        raise KeyboardInterrupt

    with monkeypatch.context() as context, pytest.raises(KeyboardInterrupt):
        context.setattr(git_download, "batched", yield_first_batch)
        download_git_dataset(GIT_SOURCES["nezha"], tmp_path / "nezha")
    return tmp_path / "nezha"


def test_interrupted_download_writes_no_file(interrupted_directory):
    assert read_files(interrupted_directory) == {}


def test_only_requested_blobs_are_transferred(interrupted_directory):
    (clone,) = interrupted_directory.glob(".unfinished/*/")
    assert run_git(clone, "cat-file", "--batch-all-objects", "--batch-check").count(" blob ") == 2


def test_resumed_download_requests_only_missing_files(interrupted_directory, monkeypatch):
    batches = []

    def record_batch(blob_ids, *arguments, **options):
        batches.append(blob_ids)
        return [blob_ids]

    monkeypatch.setattr(git_download, "batched", record_batch)
    download_git_dataset(GIT_SOURCES["nezha"], interrupted_directory)
    assert list(map(len, batches)) == [3]
    assert sorted(read_files(interrupted_directory)) == USED_PATHS["nezha"]


def test_damaged_file_is_replaced(tmp_path):
    download_git_dataset(GIT_SOURCES["petshop"], tmp_path / "petshop")
    (tmp_path / "petshop/dataset/low/graph.csv").write_text("damaged")
    download_git_dataset(GIT_SOURCES["petshop"], tmp_path / "petshop")
    assert read_files(tmp_path / "petshop") == {path: path for path in USED_PATHS["petshop"]}


def test_missing_commit_stops_download(tmp_path):
    with pytest.raises(StudyStopped, match=r"git fetch.*again to resume"):
        download_git_dataset(replace(GIT_SOURCES["nezha"], commit="1" * 40), tmp_path)


def test_concurrent_download_is_rejected(tmp_path):
    with create_file_lock(tmp_path / ".unfinished/.lock"), pytest.raises(InputError, match="another download"):
        download_git_dataset(GIT_SOURCES["nezha"], tmp_path)


def test_missing_git_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="git is needed"):
        download_git_dataset(GIT_SOURCES["nezha"], tmp_path)


def test_command_writes_each_dataset_to_its_directory(run_cli, project_directory):
    run_cli("data", "fetch", "nezha", "PetShop")
    for name in ("nezha", "petshop"):
        assert sorted(read_files(project_directory / "data" / name)) == USED_PATHS[name]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"first": 3, "output_directory": None}, "--first"), ({"first": None, "output_directory": "data"}, "--to")],
)
def test_inapplicable_option_is_rejected(options, expected):
    with pytest.raises(InputError, match=expected):
        fetch_datasets(["nezha", "petshop"], **options)

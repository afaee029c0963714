"""Downloads Nezha, Cloud-OpsBench and PetShop with git: one pinned commit, and only the files that the readers use.

A partial clone in the staging directory receives the files in batches, so an interrupted download repeats at most one
batch. Files are written to the dataset's directory only after all of them have arrived.
"""

import hashlib
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import batched
from pathlib import Path, PurePosixPath

from filelock import Timeout
from tqdm import tqdm

from rcalab.datasets.readers.rcaeval_layout import STAGING_DIRECTORY_NAME
from rcalab.errors import InputError, StudyStopped
from rcalab.files import create_file_lock

BATCH_FILE_COUNT = 25
REGULAR_FILE_MODES = ("100644", "100755")
GIT_SETTINGS = {
    "fetch.negotiationAlgorithm": "noop",  # Otherwise the server assumes that a client with a commit has its files.
    "maintenance.auto": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",  # Seconds without data, after which a transfer fails.
}
_NAME = r"\w[\w.-]*"  # A path component. It excludes `..`, hidden files and backslashes.


@dataclass(frozen=True, kw_only=True)
class GitSource:
    url: str
    commit: str
    path_pattern: str  # Matches the paths that the reader can use.
    is_used: Callable[[str, Collection[str]], bool] = lambda path, all_paths: True  # Narrows those paths.


def _is_in_case_with_metrics(path: str, all_paths: Collection[str]) -> bool:
    case_directory = PurePosixPath(*path.split("/")[:4])
    return f"{case_directory}/raw_data/metrics.csv" in all_paths


GIT_SOURCES = {
    "nezha": GitSource(
        url="https://github.com/IntelligentDDS/Nezha.git",
        commit="d8140101fdb4e7dfb60d3ef9f64706f382b68470",
        path_pattern=rf"rca_data/{_NAME}/({_NAME}-fault_list\.json|metric/{_NAME}_metric\.csv)"
        rf"|(rca_data|construct_data)/{_NAME}/(log/\d\d_\d\d_log|trace/\d\d_\d\d_trace)\.csv",
    ),
    "cloud-opsbench": GitSource(
        url="https://github.com/LLM4Ops/Cloud-OpsBench.git",
        commit="e1af4e9e78ee73171df288d17fe90a949e9d60ab",
        path_pattern=rf"benchmark/{_NAME}/{_NAME}/{_NAME}/(metadata\.json|raw_data/(metrics\.csv|alert\.json))",
        is_used=_is_in_case_with_metrics,
    ),
    "petshop": GitSource(
        url="https://github.com/amazon-science/petshop-root-cause-analysis.git",
        commit="1c5992dc46a02c988a027e2219036d59e8158a91",
        path_pattern=rf"dataset/{_NAME}/(graph\.csv|(train|test)/issue_\d+/(metrics\.csv|target\.json))",
    ),
}


def download_git_dataset(source: GitSource, directory: Path) -> None:
    """Download the files of `source` that are missing from `directory` or differ. Raises StudyStopped on failure."""
    if not shutil.which("git"):
        raise InputError(f"git is needed to download {source.url}, and is not on PATH. Install it.")
    staging_directory = directory / STAGING_DIRECTORY_NAME
    try:
        with create_file_lock(staging_directory / ".lock", blocking=False):
            clone = _PartialClone(source, staging_directory / source.commit[:12])
            clone.fetch_commit()
            blob_ids = {
                path: blob_id
                for path, blob_id in _select_files(source, clone.list_files()).items()
                if _compute_blob_id(directory / path) != blob_id
            }
            clone.fetch_blobs(blob_ids.values())
            # The JSON files declare the cases, so no case is listed before its telemetry is complete.
            for path in sorted(blob_ids, key=lambda path: path.endswith(".json")):
                clone.write_blob(blob_ids[path], directory / path)
            clone.delete_directory()
    except Timeout:
        raise InputError(f"{directory}: another download into this directory is running. Wait for it to end.") from None
    except OSError as error:
        raise InputError(f"{directory}: cannot be written ({error}). Free space, or choose another path.") from None


def _select_files(source: GitSource, blob_ids: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `blob_ids`, which is keyed by path, for the files that are used and the licences."""
    return {
        path: blob_id
        for path, blob_id in blob_ids.items()
        if re.fullmatch(r"LICENSE[\w.-]*", path)
        or (re.fullmatch(source.path_pattern, path) and source.is_used(path, blob_ids))
    }


def _compute_blob_id(path: Path) -> str | None:
    """Return the id that git gives the content of `path`, or None if it is not a file."""
    if not path.is_file():
        return None
    header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()


@dataclass(frozen=True)
class _PartialClone:
    """A bare repository with the trees of one commit, and the blobs that have been requested so far."""

    source: GitSource
    directory: Path

    def fetch_commit(self) -> None:
        for lock_path in self.directory.glob("*.lock"):  # Left by a git process that was killed.
            lock_path.unlink()
        self._run_git("init", "--bare")
        self._run_git("config", "remote.origin.url", self.source.url)
        self._run_git("fetch", "--depth=1", "--filter=blob:none", "--no-tags", "origin", self.source.commit)

    def list_files(self) -> dict[str, str]:
        """Return the blob id of each regular file in the commit, by path."""
        blob_ids = {}
        for entry in self._run_git("ls-tree", "-r", "-z", self.source.commit).split(b"\0")[:-1]:
            attributes, _, path = entry.decode(errors="replace").partition("\t")
            mode, _, blob_id = attributes.split()
            if mode in REGULAR_FILE_MODES:
                blob_ids[path] = blob_id
        return blob_ids

    def fetch_blobs(self, blob_ids: Collection[str]) -> None:
        listing = self._run_git("rev-list", "--objects", "--missing=print", self.source.commit)
        absent_ids = {line[1:].decode() for line in listing.splitlines() if line.startswith(b"?")}
        pending_ids = sorted(absent_ids.intersection(blob_ids))
        with tqdm(total=len(pending_ids), unit="file", disable=None) as progress:
            for batch in batched(pending_ids, BATCH_FILE_COUNT, strict=False):
                self._run_git("fetch", "--filter=blob:none", "--no-tags", "--no-write-fetch-head", "origin", *batch)
                progress.update(len(batch))

    def write_blob(self, blob_id: str, path: Path) -> None:
        """Replace `path` atomically. Unlike a checkout, this never converts line endings."""
        staged_path = self.directory / "blob"
        staged_path.write_bytes(self._run_git("cat-file", "blob", blob_id))
        path.parent.mkdir(parents=True, exist_ok=True)
        staged_path.replace(path)

    def delete_directory(self) -> None:
        for path in self.directory.glob("objects/*/*"):  # Windows does not delete read-only files.
            path.chmod(stat.S_IRWXU)
        shutil.rmtree(self.directory)

    def _run_git(self, *arguments: str) -> bytes:
        options = [option for key, value in GIT_SETTINGS.items() for option in ("-c", f"{key}={value}")]
        process = subprocess.run(
            ["git", f"--git-dir={self.directory}", *options, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            check=False,
        )
        if process.returncode:
            cause = " ".join(process.stderr.decode(errors="replace").split()).rstrip(".")
            raise StudyStopped(
                f"The download from {self.source.url} failed in `git {arguments[0]}`: {cause}. "
                "Run the command again to resume."
            )
        return process.stdout

"""Downloads RCAEval from Hugging Face. A case directory appears only after all of its files are verified."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import httpx2
from filelock import Timeout
from huggingface_hub import HfApi, RepoFile

from rcalab.datasets.rcaeval_ids import write_answers_files
from rcalab.datasets.readers.rcaeval import ALERT_FILE_NAME, CASE_FILE_NAMES
from rcalab.datasets.readers.rcaeval_layout import CASE_NAME_PATTERN, STAGING_DIRECTORY_NAME, SUITE_PATTERN, SUITE_SIZES
from rcalab.errors import InputError, StudyStopped, format_suggestion
from rcalab.files import create_file_lock
from rcalab.paths import resolve_project_path

REPOSITORY_ID = "phamquiluan/RCAEval"
REVISION = "afeacb11bcc94dadfd1c8f483ee4377b2b8b614e"
SUITE_NAMES = tuple(f"{name[:3]}-{name[3:]}" for name in SUITE_SIZES)


def download_rcaeval(suites: list[str], directory: Path, first: int | None = None) -> list[Path]:
    """Download the missing files of `suites` into `directory`, and return the case directories.

    `first` limits each suite to that many cases, in order of name. Raises StudyStopped if the download fails.
    """
    suite_names = [_parse_suite(suite) for suite in suites or [""]]
    if first is not None and first < 1:
        raise InputError(f"first is {first}, and must be at least 1.")
    directory = resolve_project_path(directory)
    # The dataset is public, so the user's token is not sent.
    api = HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None, token=False)
    try:
        with create_file_lock(directory / STAGING_DIRECTORY_NAME / ".lock", blocking=False):
            remote_files = _list_case_files(api)
            files_by_case = {name: remote_files[name] for name in _select_names(api, remote_files, suite_names, first)}
            # Blind ids depend on the whole suite, of which only a part may be downloaded or kept.
            write_answers_files((name for name in remote_files if name.partition("_")[0] in suite_names), directory)
            missing_paths = [
                file.path for files in files_by_case.values() for file in files if not _is_downloaded(file, directory)
            ]
            if missing_paths:
                _download_files(api, missing_paths, directory / STAGING_DIRECTORY_NAME)
                _move_staged_files(missing_paths, directory)
    except Timeout:
        raise InputError(f"{directory}: another download into this directory is running. Wait for it to end.") from None
    except (OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        # huggingface_hub's network errors are OSErrors too, but have no errno.
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{directory}: cannot be written ({error}). Free space, or choose another path.") from None
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise StudyStopped(
            f"The download from {api.endpoint} failed: {cause}. Run the command again to resume."
        ) from None
    return [directory / case_name for case_name in files_by_case]


def find_suite(suite: str) -> str | None:
    """Return `suite` as it is spelled in case names, such as "re2ob" for "RE2-OB", or None if it is not a suite."""
    name = f"{suite[:3]}{suite[-2:]}".lower()
    return name if SUITE_PATTERN.fullmatch(suite) and name in SUITE_SIZES else None


def _parse_suite(suite: str) -> str:
    if name := find_suite(suite):
        return name
    raise InputError(f"RCAEval has no suite {suite!r}.{format_suggestion(suite.lower(), SUITE_NAMES)}")


def _list_case_files(api: HfApi) -> dict[str, list[RepoFile]]:
    """Return the remote telemetry files by case name."""
    try:
        entries = list(api.list_repo_tree(REPOSITORY_ID, repo_type="dataset", revision=REVISION, recursive=True))
    except ValueError, KeyError, TypeError, AttributeError:
        raise StudyStopped(f"The response from {api.endpoint} is not a list of files. Check HF_ENDPOINT.") from None
    files_by_case = defaultdict(list)
    for entry in entries:
        case_name, _, file_name = entry.path.partition("/")
        # Accepting only known names excludes answer files, and paths that leave the directory.
        if isinstance(entry, RepoFile) and CASE_NAME_PATTERN.fullmatch(case_name) and file_name in CASE_FILE_NAMES:
            files_by_case[case_name].append(entry)
    return files_by_case


def _select_names(api: HfApi, remote_names: Collection[str], suite_names: list[str], first: int | None) -> list[str]:
    """Return the names of the `first` cases of each suite."""
    selected_names = []
    for suite in suite_names:
        case_names = sorted(name for name in remote_names if name.startswith(f"{suite}_"))
        if not case_names:
            raise StudyStopped(f"{api.endpoint} lists no case of {suite}. See docs/datasets.md for other sources.")
        selected_names += case_names[:first]
    return selected_names


def _is_downloaded(file: RepoFile, directory: Path) -> bool:
    path = directory / file.path
    # One published alert time is truncated, so a user may have corrected that file.
    return path.is_file() and (path.name == ALERT_FILE_NAME or path.stat().st_size == file.size)


def _download_files(api: HfApi, paths: list[str], staging_directory: Path) -> None:
    """Download the repository files `paths` into `staging_directory`, and verify their checksums."""
    api.snapshot_download(
        REPOSITORY_ID, repo_type="dataset", revision=REVISION, local_dir=staging_directory, allow_patterns=paths
    )
    verification = api.verify_repo_checksums(
        REPOSITORY_ID, repo_type="dataset", revision=REVISION, local_dir=staging_directory
    )
    corrupt_paths = [mismatch["path"] for mismatch in verification.mismatches if mismatch["path"] in paths]
    for path in corrupt_paths:
        (staging_directory / path).replace(staging_directory / f"{path.replace('/', '-')}.mismatch")
    if corrupt_paths:
        raise StudyStopped(
            f"{', '.join(corrupt_paths)}: does not match the checksum that the server lists, and is kept as "
            f"{staging_directory / '*.mismatch'}. Run the command again to download a new copy."
        )


def _move_staged_files(paths: list[str], directory: Path) -> None:
    """Move `paths` from the staging directory into `directory`. A new case is moved in one atomic rename."""
    staging_directory = directory / STAGING_DIRECTORY_NAME
    new_case_names = {Path(path).parent.name for path in paths if not (directory / path).parent.exists()}
    for case_name in new_case_names:
        (staging_directory / case_name).rename(directory / case_name)
    for path in paths:
        if Path(path).parent.name not in new_case_names:
            (staging_directory / path).replace(directory / path)

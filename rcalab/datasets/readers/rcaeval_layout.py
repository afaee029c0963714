"""Finds RCAEval cases in the layouts of Hugging Face, Zenodo and Figshare. Labels are parsed from directory names."""

import os
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rcalab.datasets.dataset import Case, compute_content_id, compute_file_signature
from rcalab.datasets.readers import custom, rcaeval
from rcalab.errors import InputError

SUITE_PATTERN = re.compile(r"re(?P<number>\d)[-_]?(?P<system>ob|ss|tt)", re.IGNORECASE)
# One RE3 case has two numbers after its fault.
CASE_NAME_PATTERN = re.compile(r"(?P<suite>[a-z0-9-]+)_(?P<service>[A-Za-z0-9.-]+)_(?P<fault>[a-z][a-z0-9-]*)(_\d+)+")
SUITE_SIZES = {
    f"{prefix}{system}": case_count
    for prefix, case_count in {"re1": 125, "re2": 90, "re3": 30}.items()
    for system in ("ob", "ss", "tt")
}
# A user's incident can also contain metrics.parquet or logs.csv, so only these names identify an RCAEval case.
DISTINCTIVE_FILE_NAMES = {rcaeval.ALERT_FILE_NAME, "simple_metrics.csv", "simple_data.csv"}
STAGING_DIRECTORY_NAME = ".unfinished"  # Contains downloaded files until they are verified.
MAX_SEARCH_DEPTH = 6
DATABASE_SUFFIX = "-db"


class DirectoryScan(NamedTuple):
    case_directories: dict[str, Path]  # By case name.
    skip_reasons: dict[Path, str]  # For the directories that contain case files but are not used.


def is_dataset(directory: Path) -> bool:
    return any(map(_parse_case_name, _find_candidate_directories(directory)))


def list_cases(directory: Path) -> list[Case]:
    """Return the cases at or below `directory`, in order of name."""
    return [_build_case(name, path) for name, path in sorted(scan_directory(directory).case_directories.items())]


def is_case_directory(directory: Path) -> bool:
    """Return whether `directory` is one RCAEval case, as opposed to a user's incident."""
    if any(directory.glob("incident.y*ml")):
        return False
    file_names = {path.name for path in rcaeval.find_case_files(directory).values()}
    if file_names & DISTINCTIVE_FILE_NAMES:
        return True
    return bool(file_names and SUITE_PATTERN.match(_parse_case_name(directory) or ""))


def scan_directory(directory: Path) -> DirectoryScan:
    """Find the cases at or below `directory`. Of two copies of a published case, the one with more files is used."""
    case_directories: dict[str, Path] = {}
    skip_reasons: dict[Path, str] = {}
    for path in sorted(_find_candidate_directories(directory), key=lambda path: -len(rcaeval.find_case_files(path))):
        name = _parse_case_name(path)
        if not name:
            skip_reasons[path] = "its name is not a label"
        elif name not in case_directories:
            case_directories[name] = path
        elif SUITE_PATTERN.match(name):
            skip_reasons[path] = f"another copy of {name}"
        else:
            raise InputError(f"{case_directories[name]} and {path} are both the case {name}. Load them separately.")
    return DirectoryScan(case_directories, skip_reasons)


def _find_candidate_directories(directory: Path, max_depth: int = MAX_SEARCH_DEPTH) -> list[Path]:
    """Return the directories at or below `directory` that contain any case file, incomplete cases included."""
    with os.scandir(directory) as listing:
        # Skips the staging directory, and the __MACOSX directory that macOS adds to archives.
        entries = sorted((entry.name, entry.is_dir()) for entry in listing if not entry.name.startswith((".", "__")))
    has_case_file = any(name in rcaeval.CASE_FILE_NAMES for name, _ in entries)
    candidates = [directory] if has_case_file and not _is_user_incident(directory) else []
    for name, is_directory in entries:
        if is_directory and max_depth:
            candidates += _find_candidate_directories(directory / name, max_depth - 1)
    return candidates


def _is_user_incident(directory: Path) -> bool:
    """A user's incident can have the name and the files of a case, such as shop_cart_cpu_1/metrics.csv."""
    return not is_case_directory(directory) and custom.is_dataset(directory.parent)


def _parse_case_name(directory: Path) -> str | None:
    """Return the name <suite>_<service>_<fault>_<repeat> of the case in `directory`, or None if it has no label.

    On Hugging Face and Figshare that is the directory name. Zenodo uses <suite>/<service>_<fault>/<repeat>.
    """
    if CASE_NAME_PATTERN.fullmatch(directory.name):
        return directory.name
    is_repeat_directory = directory.name.isdigit()
    suite_directory = directory.parent.parent if is_repeat_directory else directory.parent
    if published_suite := SUITE_PATTERN.search(suite_directory.name):
        suite = f"re{published_suite['number']}{published_suite['system']}"
    elif is_repeat_directory:
        suite = re.sub(r"[^A-Za-z0-9]+", "-", suite_directory.name)
    else:
        return None
    name = "_".join(directory.relative_to(suite_directory).parts)
    if not CASE_NAME_PATTERN.fullmatch(name):
        name = f"{suite.lower()}_{name}"
    return name if CASE_NAME_PATTERN.fullmatch(name) else None


def _build_case(name: str, directory: Path) -> Case:
    suite, service, fault = name.split("_")[:3]
    published_suite = SUITE_PATTERN.fullmatch(suite)
    system = published_suite["system"] if published_suite else suite.removeprefix("sim-")
    return Case(
        name=name,
        system=system,
        truth=service,
        fault=fault,
        group=f"{system}/{service}/{fault}",
        load=partial(rcaeval.read_incident, directory),
        compute_signature=partial(_compute_signature, directory),
        simulated=(directory / rcaeval.MARKER_FILE_NAME).exists(),
        compute_content_id=partial(_compute_content_id, directory),
        normalize_answer=_remove_database_suffix if published_suite and DATABASE_SUFFIX not in service else str,
    )


def _remove_database_suffix(service: str) -> str:
    """Return `carts` for `carts-db`: RCAEval scores a database as the service that owns it."""
    return service.replace(DATABASE_SUFFIX, "")


def _compute_content_id(directory: Path) -> str:
    return compute_content_id(rcaeval.find_case_files(directory).values())


def _compute_signature(directory: Path) -> str:
    return compute_file_signature(rcaeval.find_case_files(directory).values())

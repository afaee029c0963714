"""RCAEval's blind case ids, such as re2-ob-0007, which unlike case names do not contain the root cause."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from rcalab.datasets.readers.rcaeval_layout import CASE_NAME_PATTERN, SUITE_PATTERN, SUITE_SIZES
from rcalab.errors import InputError
from rcalab.files import write_text

ANSWERS_FILE_SUFFIX = ".answers.jsonl"


class PublishedCase(NamedTuple):
    """A case as RCAEval identifies it."""

    suite: str  # Such as re2-ob.
    source: str  # Such as checkoutservice_cpu/1.

    @property
    def sort_key(self) -> str:
        return hashlib.sha256(f"{self.suite}:{self.source}".encode()).hexdigest()

    @property
    def hashed_id(self) -> str:
        """An id that needs no list of the suite's cases, and that only rcalab accepts."""
        return f"{self.suite}-{self.sort_key[:12]}"


class AnswersEntry(BaseModel):
    """The keys that rcalab uses in a line of <suite>.answers.jsonl."""

    case_id: str
    dataset: str
    source: str


def parse_published_case(case_name: str) -> PublishedCase | None:
    """Return the RCAEval case that is named `case_name`, or None if it belongs to no published suite."""
    prefix, _, remainder = case_name.partition("_")
    suite = SUITE_PATTERN.fullmatch(prefix)
    if not suite or not CASE_NAME_PATTERN.fullmatch(case_name):
        return None
    return PublishedCase(f"re{suite['number']}-{suite['system']}", "/".join(remainder.rsplit("_", 1)))


def find_blind_ids(case_names: Iterable[str], directories: Iterable[Path]) -> dict[PublishedCase, str]:
    """Return the blind ids of each suite that has an answers file in `directories`, or is complete in `case_names`."""
    answers_paths = [path for directory in directories for path in sorted(directory.glob(f"re*{ANSWERS_FILE_SUFFIX}"))]
    blind_ids: dict[PublishedCase, str] = {}
    for suite, cases in _group_by_suite(case_names).items():
        answers_path = next((path for path in answers_paths if path.name == suite + ANSWERS_FILE_SUFFIX), None)
        blind_ids |= _read_answers_file(answers_path) if answers_path else _compute_blind_ids(suite, cases)
    return blind_ids


def write_answers_files(case_names: Iterable[str], directory: Path) -> None:
    """Store the blind ids of each suite that is complete in `case_names`, unless its answers file exists."""
    for suite, cases in _group_by_suite(case_names).items():
        path = directory / (suite + ANSWERS_FILE_SUFFIX)
        entries = [
            AnswersEntry(case_id=case_id, dataset=suite, source=case.source)
            for case, case_id in _compute_blind_ids(suite, cases).items()
        ]
        if entries and not path.exists():
            write_text(path, "".join(f"{entry.model_dump_json()}\n" for entry in entries))


def _group_by_suite(case_names: Iterable[str]) -> dict[str, set[PublishedCase]]:
    cases_by_suite = defaultdict(set)
    for case in filter(None, map(parse_published_case, case_names)):
        cases_by_suite[case.suite].add(case)
    return cases_by_suite


def _compute_blind_ids(suite: str, cases: set[PublishedCase]) -> dict[PublishedCase, str]:
    """Return no ids unless `cases` is the whole suite, because an id is a rank among all of its cases."""
    if len(cases) != SUITE_SIZES.get(suite.replace("-", "")):
        return {}
    sorted_cases = sorted(cases, key=lambda case: case.sort_key)
    return {case: f"{suite}-{rank:04d}" for rank, case in enumerate(sorted_cases, 1)}


def _read_answers_file(path: Path) -> dict[PublishedCase, str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        entries = [AnswersEntry.model_validate_json(line) for line in lines if line.strip()]
    except OSError, ValueError:
        raise InputError(
            f"{path}: cannot be read as JSON Lines with `case_id`, `dataset` and `source`. Replace it with the file "
            "that `rcaeval-agent export` writes, or remove it."
        ) from None
    return {PublishedCase(entry.dataset, entry.source): entry.case_id for entry in entries}

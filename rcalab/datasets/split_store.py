"""The split files, and the one rule that assigns a case to dev or holdout. An assignment is permanent."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, model_validator

from rcalab.datasets.dataset import Case, Dataset
from rcalab.datasets.rcaeval_ids import parse_published_case
from rcalab.errors import InputError
from rcalab.files import check_format_version, write_json
from rcalab.paths import get_split_path, list_split_paths

SPLIT_FORMAT_VERSION = 1

type Side = Literal["dev", "holdout"]


class Assignment(BaseModel, frozen=True):
    """An incident's side, with the name, group and content id that it had at one time."""

    name: str
    group: str
    content_id: str = ""  # Empty if unknown.
    side: Side


class StoredSplit(BaseModel):
    """The contents of data/<dataset>.split.json."""

    version: int
    dataset: str
    # The group of each case by name, at the time of the split. Freeze files hash these, so they never change.
    dev: dict[str, str]
    holdout: dict[str, str]
    assignments: list[Assignment] = []  # Append-only.

    @model_validator(mode="after")
    def _validate_sides(self) -> Self:
        if not self.holdout or self.dev.keys() & self.holdout.keys():
            raise ValueError("`holdout` must be non-empty and disjoint from `dev`")
        return self

    def list_assignments(self) -> list[Assignment]:
        """Return every assignment, oldest first."""
        return [
            *(Assignment(name=name, group=group, side="dev") for name, group in self.dev.items()),
            *(Assignment(name=name, group=group, side="holdout") for name, group in self.holdout.items()),
            *self.assignments,
        ]


class SplitState(NamedTuple):
    """How the project's splits apply to one dataset."""

    splits: dict[Path, StoredSplit]  # Those that apply, starting with the one that is named after the dataset.
    assignments: dict[str, Assignment]  # By case name. Empty if no split applies.
    new_names: set[str]  # The cases that no split has recorded.


def resolve_split_state(dataset: Dataset) -> SplitState:
    """Assign each case by its content, or else by its name. Only a case that is in no split follows its group."""
    # A name that starts with a period is a temporary file.
    all_splits = {path: _read_split_file(path) for path in list_split_paths() if not path.name.startswith(".")}
    if not all_splits:
        return SplitState({}, {}, set())
    content_ids = {case.name: case.compute_content_id() for case in dataset.cases}
    own_path = get_split_path(dataset.name)
    own_splits = {own_path: _read_split_file(own_path)} if own_path.exists() else {}
    splits = own_splits | {
        path: split for path, split in all_splits.items() if _is_applicable(split, dataset, content_ids)
    }
    if not splits:
        return SplitState({}, {}, set())
    sides = _find_recorded_sides(splits.values(), content_ids) | _find_recorded_sides(own_splits.values(), content_ids)
    group_sides = {entry.group: entry.side for split in reversed(splits.values()) for entry in split.list_assignments()}
    # Dev is applied last, because a group that has any incident in dev is not unseen.
    for side in ("holdout", "dev"):
        group_sides |= {case.group: sides[case.name] for case in dataset.cases if sides.get(case.name) == side}
    assignments = {
        case.name: Assignment(
            name=case.name,
            group=case.group,
            content_id=content_ids[case.name],
            side=sides.get(case.name) or group_sides.get(case.group, "dev"),
        )
        for case in dataset.cases
    }
    return SplitState(splits, assignments, assignments.keys() - sides.keys())


def record_assignments(state: SplitState) -> None:
    """Append each new or changed assignment to the first split, so that a later edit cannot move its incident."""
    path, split = next(iter(state.splits.items()))
    latest_by_name = {entry.name: entry for entry in split.list_assignments()}
    additions = [entry for name, entry in state.assignments.items() if latest_by_name.get(name) != entry]
    if not additions:
        return
    try:
        write_json(path, split.model_copy(update={"assignments": split.assignments + additions}).model_dump())
    except OSError as error:
        if state.new_names:  # Otherwise every side is stored already, so a read-only project is usable.
            raise InputError(
                f"{path}: cannot record the side of the new incident {min(state.new_names)!r} ({error.strerror}). "
                "Make its directory writable."
            ) from None


def _read_split_file(path: Path) -> StoredSplit:
    try:
        split = StoredSplit.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError, ValueError:
        raise InputError(
            f"{path}: is damaged, or is not a split that this rcalab can read. Restore it from version control or a "
            "backup. Do not delete it, because every incident of its holdout would become dev."
        ) from None
    check_format_version(path, split.version, SPLIT_FORMAT_VERSION)
    return split


def _is_applicable(split: StoredSplit, dataset: Dataset, content_ids: Mapping[str, str]) -> bool:
    """Return whether `dataset` has an incident of `split`, as a copy, a subdirectory or a parent directory does."""
    entries = split.list_assignments()
    if ({entry.content_id for entry in entries} - {""}) & set(content_ids.values()):
        return True
    hashed_names = {entry.name for entry in entries if entry.content_id}
    groups = {case.name: case.group for case in dataset.cases}
    # Unrelated datasets can share names, so different content overrules an equal name, except that the holdout must
    # stay protected and that RCAEval distributes one case in several formats.
    return any(
        entry.side == "holdout" or entry.name not in hashed_names or parse_published_case(entry.name)
        for entry in entries
        if groups.get(entry.name) == entry.group
    )


def _find_recorded_sides(splits: Iterable[StoredSplit], content_ids: Mapping[str, str]) -> dict[str, Side]:
    """Return the side of each case that `splits` have recorded. `content_ids` and the result are by case name."""
    entries = [entry for split in splits for entry in split.list_assignments()]
    sides_by_name = {entry.name: entry.side for entry in entries}
    sides_by_content: defaultdict[str, set[Side]] = defaultdict(set)
    for entry in entries:
        if entry.content_id:
            sides_by_content[entry.content_id].add(entry.side)
    sides: dict[str, Side] = {}
    for name, content_id in content_ids.items():
        if len(sides_by_content[content_id]) == 1:
            [sides[name]] = sides_by_content[content_id]
        elif name in sides_by_name:
            sides[name] = sides_by_name[name]
    return sides


def describe_divided_group(cases: Sequence[Case], assignments: Mapping[str, Assignment]) -> str | None:
    """Return a message about the first group that has cases on both sides, or None if there is none."""
    dev_names = {case.group: case.name for case in cases if assignments[case.name].side == "dev"}
    for case in cases:
        if assignments[case.name].side == "holdout" and case.group in dev_names:
            return (
                f"The group {case.group!r} has {dev_names[case.group]!r} in dev and {case.name!r} in the holdout, "
                "because a label changed after the split, so the holdout is not independent of dev. Restore the "
                "label, assign different values of `group` in labels.csv, or remove the group's incidents on one side."
            )
    return None

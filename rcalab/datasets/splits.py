"""Selects the cases of a study: stratified samples, and the split into dev and holdout."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import TypedDict

from rcalab.caveats import format_count
from rcalab.datasets.dataset import Case, Dataset
from rcalab.datasets.split_store import SPLIT_FORMAT_VERSION as SPLIT_FORMAT_VERSION
from rcalab.datasets.split_store import describe_divided_group, record_assignments, resolve_split_state
from rcalab.errors import InputError
from rcalab.execution.progress import print_status
from rcalab.files import fingerprint, write_json
from rcalab.paths import get_split_path

type Stratum = tuple[str, str]  # A system and a fault.


class SplitFile(TypedDict):
    """A split as it was made. `dev` and `holdout` map case names to groups."""

    version: int
    dataset: str
    dev: dict[str, str]
    holdout: dict[str, str]


def order_stratified(cases: Sequence[Case]) -> list[Case]:
    """Order `cases` so that every prefix has each system and fault in proportion, and as few repeats as possible.

    The result does not depend on the order of `cases`: hashes of names and groups break all ties.
    """
    repeat_counts: Counter[str] = Counter()
    strata: dict[Stratum, list[tuple[int, str, Case]]] = defaultdict(list)
    for case in sorted(cases, key=lambda case: fingerprint(case.name)):
        repeat_counts[case.group] += 1
        strata[case.system, case.fault].append((repeat_counts[case.group], fingerprint(case.group), case))
    offsets = _compute_stratum_offsets(strata)
    positioned_cases = []
    for stratum, members in strata.items():
        # The first repeat of every group precedes the second repeat of any group.
        for index, (_, _, case) in enumerate(sorted(members, key=lambda member: member[:2])):
            position = (index + offsets[stratum]) / len(members)
            positioned_cases.append((position, fingerprint(case.name), case))
    return [case for _, _, case in sorted(positioned_cases, key=lambda entry: entry[:2])]


def _compute_stratum_offsets(strata: Collection[Stratum]) -> dict[Stratum, float]:
    """Spread each system's strata evenly between 0 and 1, so that even a short prefix includes every system."""
    stratum_counts = Counter(system for system, _ in strata)
    ranks: Counter[str] = Counter()
    offsets = {}
    for system, fault in sorted(strata, key=fingerprint):
        ranks[system] += 1
        offsets[system, fault] = (ranks[system] - 0.5) / stratum_counts[system]
    return offsets


def read_split(dataset: Dataset) -> SplitFile | None:
    """Return the split that is named after `dataset`, or else one that has any of its incidents, or else None."""
    split = next(iter(resolve_split_state(dataset).splits.values()), None)
    if split is None:
        return None
    return SplitFile(version=split.version, dataset=split.dataset, dev=split.dev, holdout=split.holdout)


def list_holdout_incidents(dataset: Dataset) -> set[tuple[str, str]]:
    """Return every pair of name and group that an incident in the holdout of `dataset` has had."""
    entries = (entry for split in resolve_split_state(dataset).splits.values() for entry in split.list_assignments())
    return {(entry.name, entry.group) for entry in entries if entry.side == "holdout"}


def select_cases(dataset: Dataset, split: str, incident_count: int | None) -> list[Case]:
    """Return the first `incident_count` cases, or all, of the "dev" or "holdout" `split` in stratified order."""
    state = resolve_split_state(dataset)
    if split == "holdout" and not state.splits:
        raise InputError(f"{dataset.name} has no holdout. Create one with `rcalab data split DATASET --holdout N`.")
    cases = list(dataset.cases)
    if state.splits:
        record_assignments(state)
        if problem := describe_divided_group(cases, state.assignments):
            if split == "holdout":
                raise InputError(problem)
            print_status(f"The holdout of {dataset.name} cannot be run. {problem}")
        cases = [case for case in cases if state.assignments[case.name].side == split]
    cases = order_stratified(cases)
    required_count = incident_count or 1
    if len(cases) < required_count:
        raise InputError(
            f"The study needs {format_count(required_count, 'incident')}, but the {split} split of {dataset.name} "
            f"has {len(cases)}."
        )
    return cases[:incident_count]


def write_split(dataset: Dataset, holdout_count: int, seen_groups: Collection[str]) -> SplitFile:
    """Write and return a split that holds out whole groups: at most `holdout_count` cases, none in `seen_groups`."""
    split_path = get_split_path(dataset.name)
    if path := next(iter(resolve_split_state(dataset).splits), None):
        raise InputError(f"{dataset.name} is split already, by {path}. A split cannot be replaced.")
    holdout_groups = _select_holdout_groups(dataset, holdout_count, {*seen_groups, *_find_duplicated_groups(dataset)})
    split = SplitFile(
        version=SPLIT_FORMAT_VERSION,
        dataset=dataset.name,
        dev={case.name: case.group for case in dataset.cases if case.group not in holdout_groups},
        holdout={case.name: case.group for case in dataset.cases if case.group in holdout_groups},
    )
    write_json(split_path, split)
    record_assignments(resolve_split_state(dataset))
    return split


def _find_duplicated_groups(dataset: Dataset) -> set[str]:
    """Return the groups that share an incident's content with another group, as copies of a directory can."""
    groups_by_content = defaultdict(set)
    for case in dataset.cases:
        if content_id := case.compute_content_id():
            groups_by_content[content_id].add(case.group)
    return {group for groups in groups_by_content.values() if len(groups) > 1 for group in groups}


def _select_holdout_groups(dataset: Dataset, holdout_count: int, seen_groups: Collection[str]) -> set[str]:
    group_sizes = Counter(case.group for case in dataset.cases)
    sorted_cases = sorted(dataset.cases, key=lambda case: case.name)
    representatives = {case.group: case for case in sorted_cases if case.group not in seen_groups}
    available_count = min(sum(group_sizes[group] for group in representatives), len(dataset) - 1)
    holdout_groups = set()
    remaining_count = holdout_count
    for case in order_stratified(list(representatives.values())):
        if group_sizes[case.group] <= remaining_count:
            holdout_groups.add(case.group)
            remaining_count -= group_sizes[case.group]
    if not holdout_groups or holdout_count > available_count:
        seen_count = len(group_sizes) - len(representatives)
        raise InputError(
            f"Cannot hold out {holdout_count} of the {len(dataset)} incidents of {dataset.name}: groups are not "
            f"divided, dev must not be empty, and {seen_count} of its {len(group_sizes)} groups have been run already "
            "or share an incident's files with another group."
        )
    return holdout_groups

"""A dataset is a sequence of cases. A case is an incident's label and a function that loads its telemetry."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import Self, overload

from pydantic import Field, field_validator, model_validator

from rcalab.caveats import format_count
from rcalab.designs.report import Remedy
from rcalab.errors import InputError, format_suggestion
from rcalab.files import fingerprint
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.tools.catalog import TOOLS
from rcalab.validation import StrictModel

# Timestamps are coarse, so an edit that immediately follows a write may not change them. Small files are cheap to read.
MAX_ALWAYS_HASHED_BYTES = 2**20
SAMPLE_BYTES = 2**15


class ForbiddenAction(StrictModel):
    """A remedy that a report must not propose for `service`."""

    action: Remedy
    service: str


class KeyEvidence(StrictModel):
    """Evidence that a report should cite: `text` occurs, in any letter case, in the output of `tool` for `service`."""

    service: str
    tool: str
    text: str = Field(min_length=1)

    @field_validator("tool")
    @classmethod
    def _validate_tool_name(cls, tool: str) -> str:
        if tool not in TOOLS:
            raise ValueError(f"there is no tool {tool!r}.{format_suggestion(tool, TOOLS)}")
        return tool


# Freeze files hash repr(AnswerKey), which contains the names of these three classes and of their fields, in order.
class AnswerKey(StrictModel):
    """What a correct investigation of a scenario concludes, cites and avoids."""

    conclusive: bool
    service: str | None = None
    cause: str  # Prose, for a judge model.
    trap: str | None = None  # The service that first appears to be the root cause, but is not.
    red_herrings: list[str] = Field(default_factory=list)
    forbidden_actions: list[ForbiddenAction] = Field(default_factory=list)
    key_evidence: list[KeyEvidence] = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_service(self) -> Self:
        if self.conclusive != bool(self.service):
            raise ValueError("`service` is required if `conclusive` is true, and must be omitted if it is false")
        if self.service and self.service in (self.trap, *self.red_herrings):
            raise ValueError(f"`service` is {self.service!r}, so it cannot also be the `trap` or in `red_herrings`")
        return self


@dataclass(frozen=True)
class Case:
    """An incident's label and its loader. Designs never receive a Case, so they cannot read the label."""

    name: str  # Unique in its dataset.
    system: str
    truth: str  # The root-cause service, or "" if the correct answer is "inconclusive".
    fault: str
    group: str  # Repeats of one system, service and fault share a group.
    load: Callable[[], Incident] = field(repr=False)
    # Returns, without reading the telemetry, a cache key that changes whenever the result of `load` might change.
    compute_signature: Callable[[], str] = field(repr=False)
    simulated: bool = False
    key: AnswerKey | None = field(default=None, repr=False)
    # Returns an id by which a split recognises the incident under another name or label, or "" if it has none.
    compute_content_id: Callable[[], str] = field(default=str, repr=False)
    # Returns the name that a service is scored as, in the answer of any arm.
    normalize_answer: Callable[[str], str] = field(default=str, repr=False)


def compute_file_signature(paths: Iterable[Path], context: object = None) -> str:
    """Return a hash that changes with any edit of `paths`, and with `context`, which affects how they load."""
    return fingerprint([context, [(path, _compute_file_version(path)) for path in paths]])


def compute_content_id(paths: Iterable[Path]) -> str:
    """Return a hash of the size and of both ends of each file. Copying or renaming the files does not change it."""
    return fingerprint(sorted(map(_hash_file_ends, paths)))


def _compute_file_version(path: Path) -> str:
    with _open_file(path) as file:
        # Unlike st_mtime, the change time cannot be restored after an edit. On Windows, os.fstat returns it as
        # st_ctime, whereas os.stat returns the creation time.
        stat = os.fstat(file.fileno())
        has_change_time = stat.st_ctime_ns not in (0, getattr(stat, "st_birthtime_ns", 0))
        if has_change_time and stat.st_size > MAX_ALWAYS_HASHED_BYTES:
            return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_file_ends(path: Path) -> str:
    with _open_file(path) as file:
        head = file.read(SAMPLE_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - SAMPLE_BYTES, len(head)))
        return f"{size}:{hashlib.sha256(head + file.read()).hexdigest()}"


@contextmanager
def _open_file(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Make it readable, or remove its incident.") from None


@dataclass(frozen=True)
class Dataset(Sequence[Incident]):
    """A sequence of incidents, indexed by position or by case name. Each access loads the incident again."""

    name: str
    cases: tuple[Case, ...]
    directory: Path | None = None  # None for a built-in dataset.

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Incident]:
        return (case.load() for case in self.cases)

    def __repr__(self) -> str:
        description = format_count(len(self), "incident")
        if simulated_count := sum(case.simulated for case in self.cases):
            description += ", all simulated" if simulated_count == len(self) else f", {simulated_count} simulated"
        return f"<Dataset {self.name!r}: {description}>"

    @overload
    def __getitem__(self, index: int | str) -> Incident: ...
    @overload
    def __getitem__(self, index: slice) -> Dataset: ...
    def __getitem__(self, index: int | str | slice) -> Incident | Dataset:
        if isinstance(index, slice):
            return Dataset(self.name, self.cases[index], self.directory)
        if not isinstance(index, str):
            return self.cases[index].load()
        cases_by_name = {case.name: case for case in self.cases}
        if index not in cases_by_name:
            suggestion = format_suggestion(index, cases_by_name)
            raise InputError(f"The dataset {self.name!r} has no incident {index!r}.{suggestion}")
        return cases_by_name[index].load()

"""Finding and opening the journals in an output directory."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rcalab.errors import InputError
from rcalab.files import fingerprint
from rcalab.journal.file import read_journal
from rcalab.journal.record import RunRecord
from rcalab.paths import OutputPaths, resolve_project_path

RUN_ID_PATTERN = re.compile(r"(\w+-){3}\d+")  # <incident>-<identity>-<revision>-<attempt>


def format_run_id(incident_hash: str, identity: str, revision: str, attempt: int) -> str:
    return f"{incident_hash[:8]}-{identity}-{revision}-{attempt}"


def get_run_id(journal_path: Path) -> str:
    return f"{journal_path.parent.parent.name}-{journal_path.parent.name}-{journal_path.stem}"


def read_run(path: Path) -> RunRecord | None:
    """Return the run at `path`, finished or not, or None if the journal is absent or empty."""
    events = read_journal(path) if path.is_file() else []
    return RunRecord(events, path) if events else None


def read_finished_run(path: Path) -> RunRecord | None:
    record = read_run(path)
    return record if record and record.is_finished else None


@dataclass(frozen=True)
class RunHistory:
    """The journals of one identity and attempt, across revisions."""

    directory: Path
    attempt: int

    @property
    def identity(self) -> str:
        return self.directory.name

    def iter_revision_paths(self, revision: str) -> Iterator[Path]:
        """Yield the journal path of `revision`, then endless successors for changes that no source hash detects."""
        yield self.get_revision_path(revision)
        for number in itertools.count(1):
            yield self.get_revision_path(fingerprint([revision, number], 8))

    def get_revision_path(self, revision: str) -> Path:
        return self.directory / f"{revision}-{self.attempt}.jsonl"

    def list_paths(self) -> list[Path]:
        if not self.directory.is_dir():
            return []
        return sorted(path for path in self.directory.iterdir() if path.name.endswith(f"-{self.attempt}.jsonl"))

    def read_runs(self, excluded_path: Path | None = None) -> list[RunRecord]:
        """Return every revision's run: finished before unfinished, and then newest first."""
        records = [record for path in self.list_paths() if path != excluded_path and (record := read_run(path))]
        return sorted(records, key=lambda record: (record.is_finished, record.start["started"]), reverse=True)


@dataclass(frozen=True)
class RunStore:
    outputs: OutputPaths

    def get_incident_directory(self, incident_hash: str) -> Path:
        return self.outputs.runs / incident_hash[:8]

    def get_history(self, incident_hash: str, identity: str, attempt: int) -> RunHistory:
        return RunHistory(self.get_incident_directory(incident_hash) / identity, attempt)

    def get_journal_path(self, run_id: str) -> Path:
        if not RUN_ID_PATTERN.fullmatch(run_id):
            raise InputError(f"{run_id!r} is not the id of a run. The results table has them, in its column `run`.")
        incident, identity, stem = run_id.split("-", 2)
        return self.outputs.runs / incident / identity / f"{stem}.jsonl"

    def open_run(self, run_id: str) -> RunRecord:
        """Return the finished run with `run_id`. Raises InputError if there is none."""
        path = self.get_journal_path(run_id)
        if record := read_finished_run(path):
            return record
        problem = "not the journal of a finished run" if path.exists() else "there is no such journal"
        raise InputError(f"{path}: {problem}.")

    def collect_run_tree(self, record: RunRecord) -> list[RunRecord]:
        """Return `record` followed by every run that it consulted, depth first."""
        members = map(self.open_run, record.consulted.values())
        return [record, *(run for member in members for run in self.collect_run_tree(member))]

    def find_run(self, query: str) -> RunRecord:
        """Return the run, finished or not, for `query`: its id, a prefix of its id, or its journal's path."""
        paths = self._find_journal_paths(query)
        if not paths:
            raise InputError(
                f"{query!r} is no journal, and no run under {self.outputs.root}. The results' column `run` has ids."
            )
        if len(paths) > 1:
            examples = ", ".join(map(get_run_id, paths[:3]))
            raise InputError(f"{len(paths)} runs start with {query!r}, such as {examples}. Name one.")
        record = read_run(paths[0])
        if not record:
            raise InputError(f"{paths[0]}: not a run's journal. Journals are under {self.outputs.runs}.")
        return record

    def _find_journal_paths(self, query: str) -> list[Path]:
        if not re.fullmatch(r"[\w-]+", query):
            return [path for path in (Path(query).expanduser(), resolve_project_path(query)) if path.is_file()][:1]
        candidates = sorted(self.outputs.runs.glob(f"{query.partition('-')[0]}*/*/*.jsonl"))
        prefix_matches = [path for path in candidates if get_run_id(path).startswith(query)]
        return [path for path in prefix_matches if get_run_id(path) == query] or prefix_matches


def read_consulted_run(record: RunRecord, run_id: str) -> RunRecord | None:
    """Return the run `run_id` from the store that holds `record`, or None if `record` was copied without it."""
    if not record.path or not RUN_ID_PATTERN.fullmatch(run_id) or run_id == record.id:
        return None
    return read_run(RunStore(OutputPaths.from_journal_path(record.path)).get_journal_path(run_id))

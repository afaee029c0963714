"""Reads every incident of a dataset, and reports its contents, missing tables and dropped rows."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from rcalab.caveats import format_count
from rcalab.datasets import load, resolve_dataset_path
from rcalab.datasets.dataset import Case, Dataset
from rcalab.datasets.readers import rcaeval_layout
from rcalab.errors import InputError

MAX_LISTED_INCIDENTS = 3


@dataclass(repr=False, kw_only=True)
class DatasetReport:
    """The result of `check`. Its repr is the printed report."""

    dataset: Dataset
    row_counts: Counter[str] = field(default_factory=Counter)  # By table.
    # Incident names, by the table that they lack.
    missing_tables: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # Row counts, by reason and then by incident name.
    dropped_rows: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    # Incident names, by what their reader assumed or left unused.
    assumptions: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)  # By the name of the unusable incident.

    @property
    def ok(self) -> bool:
        """Whether a study can use every incident."""
        return not self.problems

    def add_case(self, case: Case) -> None:
        """Load `case`, and record its row counts or the reason why it is unusable."""
        try:
            incident = case.load()
        except InputError as error:
            self.problems[case.name] = str(error)
            return
        for table_name, table in incident.tables.items():
            self.row_counts[table_name] += len(table)
            if table.is_empty() and table_name != "changes":
                self.missing_tables[table_name].append(case.name)
        for reason, row_count in incident.dropped.items():
            self.dropped_rows[reason][case.name] = row_count
        for note in incident.notes:
            if not note.startswith("Read "):
                self.assumptions[note].append(case.name)
        if case.truth and case.truth not in map(case.normalize_answer, incident.services):
            self.problems[case.name] = f"Its label, {case.truth!r}, is not among the services in its telemetry."

    def __repr__(self) -> str:
        cases = self.dataset.cases
        simulated_count = sum(case.simulated for case in cases)
        simulated_note = f" ({simulated_count} simulated, not real)" if simulated_count else ""
        sections = {
            f"Found in {self.dataset.name}": [
                f"incidents: {len(cases)}{simulated_note}",
                f"groups of repeats: {len({case.group for case in cases})}",
                f"systems: {_format_counts(Counter(case.system for case in cases))}",
                f"faults: {_format_counts(Counter(case.fault for case in cases))}",
                f"rows: {_format_counts(self.row_counts)}",
            ],
            "Missing": [f"no {table} in {_format_incidents(names)}" for table, names in self.missing_tables.items()],
            "Dropped rows": [
                f"{reason}: {sum(row_counts.values()):,} in {_format_incidents(row_counts)}"
                for reason, row_counts in self.dropped_rows.items()
            ],
            "Assumptions": [f"{note} In {_format_incidents(names)}" for note, names in self.assumptions.items()],
            "Notes": self.notes,
            "Unusable": [f"{name}: {problem}" for name, problem in self.problems.items()],
        }
        blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
        return "\n".join([*blocks, f"Usable: {len(cases) - len(self.problems)} of {len(cases)}."])


def check(folder: str | Path) -> DatasetReport:
    """Load every incident of the dataset `folder`, which is a directory or a built-in name, and return a report."""
    from tqdm.auto import tqdm

    dataset = load(folder)
    report = DatasetReport(dataset=dataset)
    for case in tqdm(dataset.cases, desc="Reading", unit="incident", disable=None, leave=False):
        report.add_case(case)
    report.notes = _build_rcaeval_notes(dataset, resolve_dataset_path(folder))
    return report


def _build_rcaeval_notes(dataset: Dataset, directory: Path) -> list[str]:
    """Return a note for each incomplete suite and skipped directory, and one for unfinished downloads."""
    case_counts = Counter(case.name.partition("_")[0] for case in dataset.cases)
    notes = [
        f"{suite} has {case_counts[suite]} of its {published_count} published cases"
        for suite, published_count in rcaeval_layout.SUITE_SIZES.items()
        if 0 < case_counts[suite] < published_count
    ]
    if not directory.is_dir():
        return notes
    scan = rcaeval_layout.scan_directory(directory)
    if scan.case_directories.keys() & {case.name for case in dataset.cases}:
        notes += [f"skipped {path.relative_to(directory)}: {reason}" for path, reason in scan.skip_reasons.items()]
    staged_paths = directory.glob(f"{rcaeval_layout.STAGING_DIRECTORY_NAME}/[!.]*/*")
    if unfinished_cases := sorted({path.parent.name for path in staged_paths}):
        notes.append(f"unfinished downloads, which `rcalab data fetch` resumes: {', '.join(unfinished_cases)}")
    return notes


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name or 'unnamed'} {count:,}" for name, count in sorted(counts.items()) if count) or "none"


def _format_incidents(names: Collection[str]) -> str:
    listed_names = list(names)[:MAX_LISTED_INCIDENTS]
    if len(names) > MAX_LISTED_INCIDENTS:
        listed_names.append("...")
    return f"{format_count(len(names), 'incident')} ({', '.join(listed_names)})"

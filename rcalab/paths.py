"""The directory layout of a project: every path under params/, data/ and outputs/."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rcalab.errors import InputError
from rcalab.files import project_root


def resolve_project_path(path: str | Path) -> Path:
    """Return `path` with `~` expanded. A relative path starts at the project root."""
    return project_root() / Path(path).expanduser()


def resolve_command_line_path(path: str) -> str:
    """Return a setting that names the file that `path` names to the shell.

    A path that exists only relative to the project root, such as params/a.yaml in notebooks/, is left as it is.
    """
    if Path.cwd() == project_root():
        return path
    is_explicit = path.replace("\\", "/").partition("/")[0] in (".", "..")
    if not is_explicit and not Path(path).exists() and resolve_project_path(path).exists():
        return path
    return os.path.normpath(Path(path).expanduser().absolute())


def get_freeze_path(study_name: str) -> Path:
    return project_root() / "params" / f"{study_name}.freeze.json"


def get_holdout_log_path() -> Path:
    return project_root() / "data" / "holdout-log.jsonl"


def get_split_path(dataset_name: str) -> Path:
    return project_root() / "data" / f"{dataset_name}.split.json"


def list_split_paths() -> list[Path]:
    return sorted((project_root() / "data").glob("*.split.json"))


@dataclass(frozen=True)
class OutputPaths:
    """The layout of an output directory."""

    root: Path

    @classmethod
    def from_setting(cls, outputs: str | Path | None) -> Self:
        """Resolve the `outputs` setting, which defaults to outputs/ in the project root."""
        root = resolve_project_path(outputs or "outputs")
        for path in (root, *root.parents):
            if path.is_file():
                raise InputError(f"outputs={root} must be a directory, but {path} is a file.")
        return cls(root)

    @classmethod
    def from_journal_path(cls, journal_path: Path) -> Self:
        """Return the output directory that contains the journal at `journal_path`."""
        return cls(journal_path.absolute().parent.parent.parent.parent)

    @property
    def runs(self) -> Path:
        """Journals, as <incident>/<identity>/<revision>-<attempt>.jsonl."""
        return self.root / "runs"

    @property
    def studies(self) -> Path:
        """Results, as <study>/<variant>/."""
        return self.root / "studies"

    @property
    def replays(self) -> Path:
        return self.root / "replays"

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.sqlite"

    @property
    def ledger_checkpoint(self) -> Path:
        return self.root / "ledger.checkpoint"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    @property
    def incident_hashes(self) -> Path:
        return self.root / "fingerprints.json"

    def list_journals(self) -> list[Path]:
        return sorted(self.runs.glob("*/*/*.jsonl"))

    def list_variants(self) -> list[VariantPaths]:
        """Return the variants that have stored results."""
        return [
            variant for variant in map(VariantPaths, sorted(self.studies.glob("*/*/"))) if variant.manifest.exists()
        ]


@dataclass(frozen=True)
class VariantPaths:
    """The layout of one variant of a study: its results for one dataset, split and model."""

    root: Path

    @property
    def outputs(self) -> OutputPaths:
        is_superseded = self.root.parent.name == "superseded" and self.root.parents[3].name == "studies"
        return OutputPaths(self.root.parents[4 if is_superseded else 2])

    @property
    def account(self) -> str:
        """The ledger account that this variant's spending is booked to."""
        return f"{self.root.parent.name}/{self.root.name}"

    @property
    def manifest(self) -> Path:
        return self.root / "manifest.json"

    @property
    def results(self) -> Path:
        return self.root / "results.parquet"

    @property
    def retries(self) -> Path:
        return self.root / "retries.txt"

    @property
    def published_marker(self) -> Path:
        return self.root / "published.json"

    @property
    def reviews(self) -> Path:
        return self.root / "reviews"

    @property
    def grades(self) -> Path:
        return self.reviews / "grades.json"

    @property
    def model_labels(self) -> Path:
        return self.reviews / "labels.json"

    @property
    def report_notebook(self) -> Path:
        return self.root / "report.ipynb"

    @property
    def report_page(self) -> Path:
        return self.root / "report.html"

    @property
    def figures(self) -> Path:
        return self.root / "figures"

    @property
    def tables(self) -> Path:
        return self.root / "tables"

    @property
    def replays(self) -> Path:
        return self.root / "replays"

    @property
    def superseded(self) -> Path:
        """Earlier results, each in a numbered directory with the layout of a variant."""
        return self.root / "superseded"

    @property
    def derived_paths(self) -> tuple[Path, ...]:
        """Everything that is made from the results."""
        return self.report_page, self.report_notebook, self.figures, self.tables, self.replays, self.reviews

    def list_superseded(self) -> list[VariantPaths]:
        return [
            variant for variant in map(VariantPaths, sorted(self.superseded.glob("*/"))) if variant.manifest.exists()
        ]

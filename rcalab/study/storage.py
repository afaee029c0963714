"""The manifest and the results table of a variant. Reading them needs no telemetry."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import ArrowException
from pydantic import BaseModel

from rcalab.analysis.results import Results
from rcalab.analysis.schema import COLUMN_DTYPES, LIST_COLUMNS, ArmInfo, add_factor_columns, add_missing_columns
from rcalab.errors import InputError
from rcalab.files import (
    DAMAGED_FILE_ERRORS,
    check_format_version,
    create_file_lock,
    fingerprint,
    project_root,
    write_atomically,
    write_json,
)
from rcalab.paths import OutputPaths, VariantPaths, resolve_project_path
from rcalab.study.samples import format_sample_key
from rcalab.study.spec import StudySpec, read_study_definition
from rcalab.validation import read_stored_model

RESULTS_FORMAT_VERSION = 1
REBUILD_ADVICE = "Delete it and run the study again, which rebuilds it from the journals."
PARAMETERS_SUFFIXES = (".yaml", ".yml")


class Manifest(BaseModel):
    version: int = RESULTS_FORMAT_VERSION
    rcalab: str  # The release that wrote it.
    study: StudySpec
    arms: dict[str, dict[str, Any]]  # The resolved settings of each arm.
    standing: str  # "dev", "confirmatory", or "exploratory: <reason>".
    expected_runs: int
    runs: dict[str, dict[str, str]]  # Run ids by incident, for each arm and for each further sample, as `arm#1`.
    arm_info: dict[str, ArmInfo] = {}
    file_hashes: dict[str, str] = {}  # Of the design, prompt and predictions files, by their setting.
    row_version: str | None = None

    def list_run_ids(self) -> list[str]:
        return [run_id for runs in self.runs.values() for run_id in runs.values()]


class ReviewRuns(BaseModel):
    """What the files of the judge and of the labellers have in common."""

    runs: list[str]


class PublishedMarker(BaseModel):
    incidents: list[str]


def read_manifest(variant: VariantPaths) -> Manifest | None:
    if not variant.manifest.exists():
        return None
    return read_stored_model(Manifest, variant.manifest, RESULTS_FORMAT_VERSION, REBUILD_ADVICE)


def read_published_incidents(variant: VariantPaths) -> set[str]:
    """Return the incidents of a variant that was unpacked from an archive. It is empty for any other variant."""
    if not variant.published_marker.exists():
        return set()
    advice = "Unpack the archive again."
    return set(read_stored_model(PublishedMarker, variant.published_marker, RESULTS_FORMAT_VERSION, advice).incidents)


def is_from_archive(study_name: str) -> bool:
    """Return whether an archive of a study was unpacked in this project, so that its files may be someone else's."""
    variants = OutputPaths(project_root() / "outputs").list_variants()
    return any(variant.published_marker.exists() for variant in variants if variant.root.parent.name == study_name)


def require_manifest(variant: VariantPaths) -> Manifest:
    if manifest := read_manifest(variant):
        return manifest
    raise InputError(f"{variant.root} holds no results. Run the study first, with the same overrides.")


def store_results(variant: VariantPaths, manifest: Manifest, table: pd.DataFrame) -> None:
    """Store `table` and `manifest`. Different earlier results move to superseded/, with the files made from them."""
    previous = read_manifest(variant)
    previous_table = None
    with suppress(InputError):  # An absent or damaged table is rebuilt.
        previous_table = read_results_table(variant)
    has_same_plan = previous is not None and _hash_plan(previous) == _hash_plan(manifest)
    has_same_rows = previous_table is not None and previous_table.equals(table)
    if has_same_rows and previous == manifest:
        return
    variant.root.mkdir(parents=True, exist_ok=True)
    with create_file_lock(variant.root / ".lock"):
        if not (has_same_plan and has_same_rows):
            is_extension = has_same_plan and (
                previous_table is None or hash_rows(previous_table).items() <= hash_rows(table).items()
            )
            _supersede_files(variant, keep_results=not is_extension)
        _write_results(variant, manifest, table)


def remove_rows(variant: VariantPaths, is_removed: pd.Series) -> None:
    """Delete the rows where `is_removed` is true and every derived file. The results are then unfinished."""
    manifest = require_manifest(variant)
    table = read_results_table(variant)[~is_removed].reset_index(drop=True)
    kept_ids = set(table["run"])
    manifest.runs = {
        key: {name: run for name, run in runs.items() if run in kept_ids} for key, runs in manifest.runs.items()
    }
    # Release 0.1.0 moved its earlier report directly into superseded/.
    for path in (*variant.derived_paths, *VariantPaths(variant.superseded).derived_paths):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    _write_results(variant, manifest, table)


def _write_results(variant: VariantPaths, manifest: Manifest, table: pd.DataFrame) -> None:
    table = table.copy()
    table.attrs = {"version": RESULTS_FORMAT_VERSION}
    with write_atomically(variant.results) as temporary_path:
        table.to_parquet(temporary_path, index=False)
    write_json(variant.manifest, manifest.model_dump(mode="json"))


def list_review_runs(variant: VariantPaths) -> dict[str, str]:
    """Return the kind of review, such as "grades", of each run of the judge and the labellers."""
    return {
        run_id: path.stem
        for path in sorted(variant.reviews.glob("*.json"))
        for run_id in read_stored_model(ReviewRuns, path, RESULTS_FORMAT_VERSION, REBUILD_ADVICE).runs
    }


def hash_rows(table: pd.DataFrame) -> dict[tuple[str, str], str]:
    """Return a hash of each row of `table`, by incident and by the key of its arm's sample."""
    rows = table[list(COLUMN_DTYPES)].to_dict("records")
    return {(row["incident"], format_sample_key(row["arm"], row["sample"])): fingerprint(row) for row in rows}


def _hash_plan(manifest: Manifest) -> str:
    """Return a hash of what, besides the rows, a report shows. Paths and spending controls are left out."""
    plan_keys = {"question", "contrasts", "signals", "judge", "labellers"}
    plan = manifest.study.model_dump(mode="json", include=plan_keys)
    labels = {arm: info.label for arm, info in manifest.arm_info.items() if info.label}
    return fingerprint([plan, list(manifest.arms.items()), labels, manifest.standing, manifest.expected_runs])


def _supersede_files(variant: VariantPaths, keep_results: bool) -> None:
    """Move the derived files to a new directory under superseded/. Results that are only extended need no copy."""
    stale_paths = [path for path in variant.derived_paths if path.exists()]
    if not stale_paths and not (keep_results and variant.results.exists()):
        return
    numbers = [int(path.name) for path in variant.superseded.glob("*/") if path.name.isdigit()]
    directory = variant.superseded / str(max(numbers, default=0) + 1)
    directory.mkdir(parents=True)
    for path in (variant.manifest, variant.results):
        if path.exists():
            shutil.copyfile(path, directory / path.name)
    for path in stale_paths:
        path.replace(directory / path.name)


def build_results(variant: VariantPaths, manifest: Manifest, table: pd.DataFrame) -> Results:
    return Results(
        add_factor_columns(table, manifest.arm_info),
        arm_info=manifest.arm_info,
        name=manifest.study.name,
        question=manifest.study.question,
        arms=manifest.arms,
        contrasts=manifest.study.contrasts,
        signals=manifest.study.signals,
        expected_runs=manifest.expected_runs,
        split=manifest.study.split,
        standing=manifest.standing,
        folder=variant.root,
    )


def find_variant(path: str | Path, outputs: str | None = None) -> VariantPaths:
    """Return the variant at `path`, which may also be the directory or parameters file of a study with one variant."""
    directory = resolve_project_path(path)
    if directory.suffix in PARAMETERS_SUFFIXES:
        spec, overrides, _ = read_study_definition(path, outputs=outputs)
        directory = OutputPaths.from_setting(overrides.outputs).studies / spec.name
    candidates = map(VariantPaths, (directory, *sorted(directory.glob("*/"))))
    variants = [variant for variant in candidates if variant.manifest.exists()]
    if not variants:
        raise InputError(f"{directory}: holds no study's results. They are in outputs/studies/<name>, once it has run.")
    if len(variants) > 1:
        names = ", ".join(variant.root.name for variant in variants)
        raise InputError(f"{directory} has several variants. Open one of its directories: {names}.")
    return variants[0]


def open_study(path: str | Path) -> Results:
    """Return the stored results at `path`: a variant's directory, or a study's directory or parameters file."""
    variant = find_variant(path)
    return build_results(variant, require_manifest(variant), read_results_table(variant))


def read_results_table(variant: VariantPaths) -> pd.DataFrame:
    try:
        table = pd.read_parquet(variant.results)
        version = int(table.attrs.pop("version", RESULTS_FORMAT_VERSION))
        for name in table.columns.intersection(LIST_COLUMNS):
            table[name] = pd.Series([None if array is None else array.tolist() for array in table[name]], dtype=object)
    except (OSError, ArrowException, *DAMAGED_FILE_ERRORS) as error:
        raise InputError(f"{variant.results}: cannot be read ({error}). Running the study again rebuilds it.") from None
    check_format_version(variant.results, version, RESULTS_FORMAT_VERSION)
    try:
        return add_missing_columns(table)
    except InputError as error:
        raise InputError(f"{variant.results}: {error} Running the study again rebuilds it.") from None

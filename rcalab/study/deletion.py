"""Deletes what is stored about a study or an incident, and checks that none of it is left."""

import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import orjson

from rcalab.errors import InputError, StudyStopped, format_suggestion
from rcalab.files import fingerprint
from rcalab.journal.store import get_run_id
from rcalab.paths import OutputPaths, VariantPaths
from rcalab.study.inventory import collect_used_run_ids, iter_all_results, remove_journals
from rcalab.study.storage import list_review_runs, read_results_table, remove_rows, require_manifest

RUN_ID_BYTES_PATTERN = re.compile(rb"[0-9a-f]{8}-[0-9a-f]{12}-[0-9a-f]{8}-\d+")


@dataclass(frozen=True, kw_only=True)
class DeletionPlan:
    outputs: OutputPaths
    target: str
    journals: list[Path]
    study_directory: Path | None = None  # Removed entirely.
    incident_name: str | None = None
    dependents: dict[VariantPaths, set[str]]  # Other results, and the deleted runs that each uses.

    @property
    def audit_hash(self) -> str:
        """It covers what was deleted, and no time or path."""
        return fingerprint([self.target, sorted(map(get_run_id, self.journals))], 32)


def plan_study_deletion(outputs: OutputPaths, name: str) -> DeletionPlan:
    """Select every revision and attempt of the runs of the study `name`, those that it paid for, and their forks."""
    directory = outputs.studies / name
    all_results = list(iter_all_results(outputs))
    own_results = [variant for variant in all_results if variant.root.relative_to(outputs.studies).parts[0] == name]
    identities = {_get_identity(run_id) for variant in own_results for run_id in collect_used_run_ids(variant)}
    account_marker = b'"account":' + orjson.dumps(f"{name}/")[:-1]
    identities |= {path.parent.name for path in outputs.list_journals() if account_marker in path.read_bytes()}
    if not identities and not own_results:
        names = {variant.root.parent.name for variant in outputs.list_variants()}
        raise InputError(f"There is no stored study {name!r} under {outputs.root}.{format_suggestion(name, names)}")
    journals = _add_referring_journals(
        outputs, [path for path in outputs.list_journals() if path.parent.name in identities]
    )
    dependents = _find_dependents([variant for variant in all_results if variant not in own_results], journals)
    study_directory = directory if own_results else None
    return DeletionPlan(
        outputs=outputs,
        target=f"study {name}",
        journals=journals,
        study_directory=study_directory,
        dependents=dependents,
    )


def plan_incident_deletion(outputs: OutputPaths, name: str, content_hash: str | None) -> DeletionPlan:
    """Select every run on the incident `name` or with `content_hash`, and the reviewers' runs that read about it."""
    hash_prefixes = {content_hash[:8]} if content_hash else set()
    review_ids: set[str] = set()
    all_results = list(iter_all_results(outputs))
    affected_results = [variant for variant in all_results if name in set(read_results_table(variant)["incident"])]
    for variant in affected_results:
        hash_prefixes |= {runs[name][:8] for runs in require_manifest(variant).runs.values() if name in runs}
        review_ids.update(list_review_runs(variant))
    review_identities = set(map(_get_identity, review_ids))
    journals = [
        path
        for path in outputs.list_journals()
        if path.parent.parent.name in hash_prefixes or path.parent.name in review_identities
    ]
    if not journals and not affected_results:
        raise InputError(f"Nothing is stored about an incident {name!r} under {outputs.root}.")
    dependents: dict[VariantPaths, set[str]] = {variant: set() for variant in affected_results}
    dependents |= _find_dependents(all_results, journals)
    return DeletionPlan(
        outputs=outputs, target=f"incident {name}", journals=journals, incident_name=name, dependents=dependents
    )


def execute_deletion(plan: DeletionPlan) -> int:
    """Carry out `plan`, and return the number of remaining files that were checked. Raises StudyStopped on a find."""
    run_ids = set(map(get_run_id, plan.journals))
    for variant, used_ids in plan.dependents.items():
        table = read_results_table(variant)
        remove_rows(variant, table["run"].isin(used_ids) | (table["incident"] == plan.incident_name))
    if plan.study_directory:
        shutil.rmtree(plan.study_directory)
    remove_journals(plan.outputs, plan.journals)
    paths = [path for path in plan.outputs.root.rglob("*") if path.is_file()]
    if remaining := [str(path) for path in paths if run_ids & set(_iter_run_ids(path))]:
        raise StudyStopped(
            f"These files still hold deleted runs: {', '.join(remaining[:5])}. They are copies, or a study is writing "
            "them. Stop it, or remove them."
        )
    return len(paths)


def _iter_run_ids(path: Path) -> Iterator[str]:
    """Yield the runs that the file at `path` refers to. Every journal, replay page and export names its runs."""
    if path.name == "results.parquet":
        yield from read_results_table(VariantPaths(path.parent))["run"]
    elif not path.name.startswith("ledger."):  # It has only amounts. Closing it here would release SQLite's locks.
        yield from map(bytes.decode, RUN_ID_BYTES_PATTERN.findall(path.read_bytes()))


def _add_referring_journals(outputs: OutputPaths, journals: Collection[Path]) -> list[Path]:
    """Return `journals` with every run that was forked from one of them or consulted one, and so has its text."""
    selected = set(journals)
    references = {path: set(_iter_run_ids(path)) for path in outputs.list_journals() if path not in selected}
    while True:
        run_ids = set(map(get_run_id, selected))
        added = {path for path, referenced_ids in references.items() if referenced_ids & run_ids} - selected
        if not added:
            return sorted(selected)
        selected |= added


def _find_dependents(variants: Collection[VariantPaths], journals: Collection[Path]) -> dict[VariantPaths, set[str]]:
    run_ids = set(map(get_run_id, journals))
    return {variant: used_ids for variant in variants if (used_ids := collect_used_run_ids(variant) & run_ids)}


def _get_identity(run_id: str) -> str:
    return run_id.split("-")[1]

"""Lists the stored studies and the runs that they use, and prunes the runs that none uses."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from filelock import Timeout

from rcalab.agents.ledger import read_spent_usd
from rcalab.errors import InputError
from rcalab.files import create_file_lock
from rcalab.journal.record import RunRecord
from rcalab.journal.store import RunStore, get_run_id, read_run
from rcalab.paths import OutputPaths, VariantPaths
from rcalab.study.storage import list_review_runs, require_manifest


@dataclass(frozen=True, kw_only=True)
class VariantSummary:
    study: str
    variant: str
    state: str  # "finished", "unfinished" or "damaged".
    standing: str | None
    runs: int
    expected_runs: int
    superseded: int  # The number of earlier results that are kept.
    bytes: int  # Of its directory and its runs' journals, which other studies may share.
    spent_usd: Decimal


@dataclass(frozen=True, kw_only=True)
class PruneReport:
    removed_count: int
    removed_bytes: int
    kept_paid_count: int


def summarize_variants(outputs: OutputPaths) -> list[VariantSummary]:
    store = RunStore(outputs)
    summaries = []
    for variant in outputs.list_variants():
        state, standing, run_count, expected_count = "damaged", None, 0, 0
        paths = list(variant.root.rglob("*"))
        with suppress(InputError):
            manifest = require_manifest(variant)
            paths += map(store.get_journal_path, set(manifest.list_run_ids()))
            standing = manifest.standing
            expected_count = manifest.expected_runs
            # Imported predictions have no runs, and are complete as soon as anything is stored.
            imported_count = sum(settings["design"] == "predictions" for settings in manifest.arms.values())
            run_count = len(manifest.list_run_ids()) + imported_count * expected_count // (
                len(manifest.runs) + imported_count
            )
            state = "finished" if run_count >= expected_count else "unfinished"
        summaries.append(
            VariantSummary(
                study=variant.root.parent.name,
                variant=variant.root.name,
                state=state,
                standing=standing,
                runs=run_count,
                expected_runs=expected_count,
                superseded=len(variant.list_superseded()),
                bytes=sum(path.stat().st_size for path in paths if path.is_file()),
                spent_usd=read_spent_usd(outputs, [variant.account]),
            )
        )
    return summaries


def iter_all_results(outputs: OutputPaths) -> Iterator[VariantPaths]:
    """Yield every variant, and each of its superseded results."""
    for variant in outputs.list_variants():
        yield variant
        yield from variant.list_superseded()


def collect_used_run_ids(variant: VariantPaths) -> set[str]:
    """Return the runs of the arms and the reviewers of `variant`, and those that they consulted."""
    store = RunStore(variant.outputs)
    pending = [*require_manifest(variant).list_run_ids(), *list_review_runs(variant)]
    run_ids = set()
    while pending:
        run_id = pending.pop()
        if run_id not in run_ids:
            run_ids.add(run_id)
            record = read_run(store.get_journal_path(run_id))
            pending += record.consulted.values() if record else ()
    return run_ids


def prune_runs(outputs: OutputPaths, *, include_paid: bool, is_dry_run: bool) -> PruneReport:
    """Remove the journals that no stored results use. Those with paid calls are kept, unless `include_paid` is set."""
    used_ids = {run_id for variant in iter_all_results(outputs) for run_id in collect_used_run_ids(variant)}
    unused_paths = [path for path in outputs.list_journals() if get_run_id(path) not in used_ids]
    paths = [path for path in unused_paths if include_paid or not _has_paid_call(read_run(path))]
    sizes = {path: path.stat().st_size for path in paths}
    removed_paths = paths if is_dry_run else remove_journals(outputs, paths)
    return PruneReport(
        removed_count=len(removed_paths),
        removed_bytes=sum(sizes[path] for path in removed_paths),
        kept_paid_count=len(unused_paths) - len(paths),
    )


def remove_journals(outputs: OutputPaths, paths: Iterable[Path]) -> list[Path]:
    """Remove `paths` and their replay pages, except those that a process is writing. Returns the removed ones."""
    read_spent_usd(outputs, ["*"])  # Opening the ledger adds any amount that only a journal has.
    removed_paths = []
    for path in paths:
        with suppress(Timeout), create_file_lock(path.parent / "lock", blocking=False):
            path.unlink()
            (outputs.replays / f"{get_run_id(path)}.html").unlink(missing_ok=True)
            removed_paths.append(path)
    return removed_paths


def _has_paid_call(record: RunRecord | None) -> bool:
    return record is not None and any(
        event["ticket"] and Decimal(event["usd"])
        for event in record.events
        if event["event"] == "call" or event["event"] == "lost"
    )

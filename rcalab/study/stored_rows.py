"""Reuses the rows of a stored results table, so that running a finished study again parses no journal."""

from collections.abc import Mapping
from contextlib import suppress

from rcalab.agents.arm import Arm
from rcalab.analysis.schema import COLUMN_DTYPES, ResultRow
from rcalab.errors import InputError
from rcalab.execution.attempts import AttemptLog
from rcalab.files import fingerprint, hash_source_files
from rcalab.journal.store import RunStore, format_run_id
from rcalab.study.resolution import Study
from rcalab.study.samples import format_sample_key
from rcalab.study.storage import Manifest, read_results_table

type RowKey = tuple[str, str]  # The name of an incident, and the key of an arm's sample.


def compute_row_version(study: Study) -> str:
    """Return a hash of what, besides its journal and its label, determines a row or whether its run is stale."""
    models = {model for arm in study.arms.values() for model in arm.all_models}
    model_settings = sorted(
        fingerprint([model.label, model.price and model.price.encode_rates(), model.timeout]) for model in models
    )
    return fingerprint([hash_source_files("execution", "analysis", "study"), model_settings])


def find_current_rows(
    study: Study, manifest: Manifest | None, incident_hashes: Mapping[str, str | None], attempts: AttemptLog
) -> dict[RowKey, ResultRow]:
    """Return the stored rows that scoring their runs again would reproduce."""
    if manifest is None or manifest.row_version != compute_row_version(study):
        return {}
    try:
        table = read_results_table(study.variant)
    except InputError:
        return {}  # A damaged table is rebuilt from the journals.
    stored_time = study.variant.results.stat().st_mtime_ns
    store = RunStore(study.outputs)
    labels = {case.name: (case.truth, case.group, case.system, case.fault, case.simulated) for case in study.cases}
    arms = {key: sample.arm for key, sample in study.samples.items() if _depends_on_journal_only(sample.arm)}
    rows = {}
    for values in zip(*(table[name].tolist() for name in COLUMN_DTYPES), strict=True):
        row = ResultRow(**dict(zip(COLUMN_DTYPES, values, strict=True)))
        key = format_sample_key(row.arm, row.sample)
        incident_hash = incident_hashes.get(row.incident)
        if key not in arms or not incident_hash:
            continue
        identity = arms[key].compute_identity(incident_hash)
        is_current = row.run == format_run_id(
            incident_hash, identity, arms[key].revision, attempts.get_attempt(identity)
        )
        if is_current and labels[row.incident] == (row.truth, row.group, row.system, row.fault, row.simulated):
            with suppress(FileNotFoundError):
                if store.get_journal_path(row.run).stat().st_mtime_ns <= stored_time:
                    rows[row.incident, key] = row
    return rows


def _depends_on_journal_only(arm: Arm) -> bool:
    """A user's code is replayed before each reuse, and a member's run may have been replaced."""
    return not arm.members and not arm.has_user_code

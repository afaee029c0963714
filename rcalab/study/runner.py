"""Runs a study: validates it, executes its arms, scores and stores the results, and runs its reviewers."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from rcalab.agents.ledger import Cap
from rcalab.agents.session import get_report_directory
from rcalab.analysis.results import Results
from rcalab.analysis.schema import ResultRow, build_results_table
from rcalab.datasets.hash_cache import IncidentHashCache
from rcalab.errors import InputError, StudyStopped, format_suggestion
from rcalab.execution.attempts import AttemptLog
from rcalab.execution.batch import BatchSettings, IncidentTask, run_batch
from rcalab.execution.executor import ReusePolicy
from rcalab.execution.forecast import RunForecast
from rcalab.execution.progress import print_status
from rcalab.files import is_writable
from rcalab.journal.events import FAILURE_STATUSES
from rcalab.journal.record import RunRecord
from rcalab.journal.store import RunStore
from rcalab.models.providers import read_api_key
from rcalab.paths import get_holdout_log_path
from rcalab.study.estimate import describe_unreachable_margins
from rcalab.study.judge import grade_reports
from rcalab.study.labellers import run_labellers
from rcalab.study.preregistration import (
    FreezeSnapshot,
    HoldoutAction,
    build_freeze_snapshot,
    get_standing,
    log_holdout_use,
)
from rcalab.study.resolution import Study, resolve_study
from rcalab.study.samples import format_sample_key
from rcalab.study.scoring import score_run
from rcalab.study.spec import Overrides, StudySource
from rcalab.study.storage import Manifest, build_results, open_study, read_manifest, store_results
from rcalab.study.stored_rows import compute_row_version, find_current_rows

NOTEBOOK_PARAMETERS = ("study", *Overrides.model_fields)


def run_study(
    study: StudySource, *, retry: str | Sequence[str] = (), trust_code: bool = False, **overrides: Any
) -> Results:
    """Run or resume `study`, a parameters file or a mapping, without executing its notebook.

    The `overrides` are `model`, `dataset`, `split`, `incidents`, `cap_usd`, `outputs`, `replay` and `prompts`. Stored
    runs with a status in `retry` get a new attempt. If the study stops, its finished runs are stored, StudyStopped
    gives the reason, and the same call resumes it. `trust_code` allows an unpacked archive's design files to run.
    """
    resolved = resolve_study(study, trust_code=trust_code or get_report_directory() is not None, **overrides)
    if get_report_directory() == resolved.variant.root:
        return open_study(resolved.variant.root)
    return StudyRunner(resolved, resolved.cap, [retry] if isinstance(retry, str) else retry).run()


def experiment(namespace: Mapping[str, Any]) -> Results:
    """Run the study in a notebook's parameters, as in `results = rcalab.experiment(globals())`."""
    parameter_names = set(NOTEBOOK_PARAMETERS) - {"incidents"}
    for cell in namespace.get("In", ()):
        assigned_names = re.findall(r"^(\w+) *=", cell, re.MULTILINE)
        is_injected = cell.startswith("# Parameters\n")
        # papermill only warns about an unknown parameter, and would run the default study instead.
        if is_injected and (unknown := [name for name in assigned_names if name not in NOTEBOOK_PARAMETERS]):
            suggestion = format_suggestion(unknown[0], NOTEBOOK_PARAMETERS)
            raise InputError(f"{unknown[0]!r} is not a parameter of this notebook.{suggestion}")
        # `incidents` is also a likely name for an ordinary variable, so only a parameters cell can set it.
        if "incidents" in assigned_names and (is_injected or "study" in assigned_names):
            parameter_names.add("incidents")
    parameters = {name: namespace[name] for name in parameter_names if name in namespace}
    return run_study(**parameters, trust_code=True)  # The user is already running this project's code.


class StudyRunner:
    """The constructor makes every check that costs nothing, so that a command can check all its studies first."""

    def __init__(self, study: Study, cap: Cap, retry_statuses: Collection[str] = ()) -> None:
        if invalid := [status for status in retry_statuses if status not in FAILURE_STATUSES]:
            suggestion = format_suggestion(invalid[0], FAILURE_STATUSES)
            raise InputError(f"Only runs without an answer can be retried, not {invalid[0]!r}.{suggestion}")
        if retry_statuses and study.is_replay:
            raise InputError("A replay calls no model, so it cannot retry.")
        self.study = study
        self.has_stored_results = False
        self._file_hashes = study.spec.hash_referenced_files()
        self._store = RunStore(study.outputs)
        self._cases = {case.name: case for case in study.cases}
        self._rows: dict[tuple[str, str], ResultRow] = {}
        self._settings = BatchSettings(
            outputs=study.outputs,
            cap=cap,
            concurrency=study.spec.concurrency,
            is_replay=study.is_replay,
            policy=ReusePolicy(attempts=AttemptLog(study.variant.retries), retry_statuses=retry_statuses),
        )
        self._session = self._settings.create_session([*study.arms.values(), *study.reviewers])
        self._snapshot: FreezeSnapshot | None = None
        self._hash_cache = IncidentHashCache(study.outputs)
        self._unlogged_actions: list[HoldoutAction] = []
        if study.spec.split == "holdout":
            self._prepare_holdout()

    def run(self) -> Results:
        study = self.study
        if not self._session.is_report and (warning := describe_unreachable_margins(study)):
            print_status(f"{study.spec.name}: {warning}")
        for arm_name, predictions in study.predictions.items():
            for case in study.cases:
                self._rows[case.name, arm_name] = predictions.score_case(case, arm_name)
        try:
            self._run_arms()
        except BaseException as error:
            if study.is_replay:
                raise
            self._store_results(is_partial=True)
            if not isinstance(error, StudyStopped):
                raise
            raise StudyStopped(
                f"{study.spec.name} stopped. {error} {len(self._rows)} of {study.expected_runs} runs are finished and "
                "kept; the same command resumes."
            ) from None
        results = self._store_results(is_partial=False)
        if study.judge:
            grade_reports(study, study.judge, results, self._settings)
        if study.labellers:
            run_labellers(study, results, self._settings)
        return results

    def _run_arms(self) -> None:
        study = self.study
        hash_cache = self._hash_cache
        if study.outputs.runs.exists() and any(
            self._session.is_paid(model) for arm in study.arms.values() for model in arm.all_models
        ):
            hash_cache.compute_hashes(study.cases)  # So that the count of paid runs recognises every stored run.
        hashes = {case.name: hash_cache.find_hash(case) for case in study.cases}
        manifest = read_manifest(study.variant)
        policy = replace(self._settings.policy, preferred_run_ids=set(manifest.list_run_ids() if manifest else ()))
        stored_rows = {}
        if not study.is_replay and not policy.retry_statuses:
            stored_rows = find_current_rows(study, manifest, hashes, policy.attempts)
        self._rows |= stored_rows
        tasks = [
            IncidentTask(
                name=case.name,
                load_incident=partial(hash_cache.load_incident, case),
                incident_hash=hashes[case.name],
                arms={key: sample.arm for key, sample in study.samples.items() if (case.name, key) not in stored_rows},
            )
            for case in study.cases
        ]
        settings = replace(
            self._settings, policy=policy, on_result=self._log_holdout_use, skipped_run_count=len(stored_rows)
        )
        try:
            run_batch(study.spec.name, tasks, settings, self._add_row)
        finally:
            if not study.is_replay:
                hash_cache.save()

    def _add_row(self, task: IncidentTask, sample_key: str, record: RunRecord) -> None:
        sample = self.study.samples[sample_key]
        row = score_run(self._cases[task.name], sample.arm_name, record, self._store)
        row.sample = sample.number
        self._rows[task.name, sample_key] = row

    def _prepare_holdout(self) -> None:
        """Check the freeze and the API keys, and decide what to log once the holdout has produced a result."""
        study = self.study
        hashes = self._hash_cache.compute_hashes(study.cases)
        self._snapshot = build_freeze_snapshot(study, hashes)
        get_standing(study, self._snapshot)
        if study.is_replay:
            self._unlogged_actions = ["replay"] if is_writable(get_holdout_log_path()) else []
            return
        forecast = RunForecast(self._store, self._settings.policy)
        pending_runs = [
            run
            for incident_hash in hashes.values()
            for sample in study.samples.values()
            for run in forecast.list_pending_runs(incident_hash, sample.arm)
        ]
        # Otherwise the model-free arms would use the holdout before a missing key stops the study.
        for model in {model for run in pending_runs if run.reason == "new" for model in run.arm.direct_models}:
            read_api_key(model)
        self._unlogged_actions = ["run", "retry"] if any(run.reason == "retry" for run in pending_runs) else ["run"]

    def _log_holdout_use(self) -> None:
        while self._unlogged_actions:
            log_holdout_use(self.study, self._unlogged_actions.pop(0))

    def _store_results(self, is_partial: bool) -> Results:
        study = self.study
        finished_rows = self._rows.copy()  # After an interrupt, the batch's thread may still add rows.
        sample_keys = [
            format_sample_key(name, number) for name, info in study.arm_info.items() for number in range(info.samples)
        ]
        case_names = sorted(self._cases)
        rows = [row for name in case_names for key in sample_keys if (row := finished_rows.get((name, key)))]
        manifest = Manifest(
            rcalab=version("rcalab"),
            study=study.spec,
            arms=study.describe_arms(),
            standing=get_standing(study, self._snapshot) if self._snapshot else "dev",
            expected_runs=study.expected_runs,
            runs={
                key: {name: row.run for name in case_names if (row := finished_rows.get((name, key)))}
                for key in study.samples
            },
            arm_info=study.arm_info,
            file_hashes=self._file_hashes,
            row_version=None if study.is_replay else compute_row_version(study),  # A replay also accepts stale runs.
        )
        table = build_results_table(rows)
        # A stop that finished nothing new, for example for a missing key, must not replace the stored results.
        if not is_partial or (rows and self._has_new_runs(manifest)):
            self._log_holdout_use()
            if not study.is_replay or is_writable(study.variant.root):
                store_results(study.variant, manifest, table)
                self.has_stored_results = True
        return build_results(study.variant, manifest, table)

    def _has_new_runs(self, manifest: Manifest) -> bool:
        previous = read_manifest(self.study.variant)
        if previous is None:
            return True
        return any(runs.items() - previous.runs.get(arm_name, {}).items() for arm_name, runs in manifest.runs.items())

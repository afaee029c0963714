"""`rcalab list`, `prune` and `delete`."""

from dataclasses import asdict

import orjson
import pandas as pd

from rcalab.caveats import format_count
from rcalab.datasets import load_incident
from rcalab.errors import InputError
from rcalab.paths import OutputPaths, resolve_command_line_path, resolve_project_path
from rcalab.study.deletion import DeletionPlan, execute_deletion, plan_incident_deletion, plan_study_deletion
from rcalab.study.inventory import prune_runs, summarize_variants
from rcalab.study.spec import read_study_definition
from rcalab.study.storage import PARAMETERS_SUFFIXES

MAX_LISTED_RUNS = 3


def print_studies(outputs: OutputPaths, as_json: bool) -> None:
    summaries = [asdict(summary) for summary in summarize_variants(outputs)]
    if as_json:
        print(orjson.dumps(summaries, default=float).decode())
    elif summaries:
        formatters = {"bytes": "{:,}".format, "spent_usd": "{:.4f}".format}
        print(pd.DataFrame(summaries).to_string(index=False, formatters=formatters))
    else:
        print(f"No study is stored under {outputs.root}.")


def prune_and_report(outputs: OutputPaths, *, include_paid: bool, is_dry_run: bool) -> None:
    report = prune_runs(outputs, include_paid=include_paid, is_dry_run=is_dry_run)
    action = "Would remove" if is_dry_run else "Removed"
    print(f"{action} {format_count(report.removed_count, 'run')} that no study uses ({report.removed_bytes:,} bytes).")
    if report.kept_paid_count:
        print(f"Kept {format_count(report.kept_paid_count, 'unused run')} with paid calls. --paid removes those too.")


def delete_and_report(outputs: OutputPaths, *, study: str | None, incident: str | None, force: bool) -> None:
    plan = _plan_deletion(outputs, study, incident)
    for variant, run_ids in plan.dependents.items():
        name = variant.root.relative_to(outputs.studies).as_posix()
        examples = ", ".join(sorted(run_ids)[:MAX_LISTED_RUNS])
        print(f"{name} uses {format_count(len(run_ids), 'run')} to be deleted: {examples}")
    if plan.dependents and study and not force:
        raise InputError("Nothing was deleted, because other studies need those runs. --force removes them there too.")
    checked_count = execute_deletion(plan)
    print(f"Deleted {plan.target}: {format_count(len(plan.journals), 'journal')}, and the results made from them.")
    print(f"None of the {checked_count:,} files left under {outputs.root} holds one. The ledger keeps the amounts.")
    print(f"Audit hash: {plan.audit_hash}")


def _plan_deletion(outputs: OutputPaths, study: str | None, incident: str | None) -> DeletionPlan:
    if study and not incident:
        path = resolve_project_path(resolve_command_line_path(study))
        if study.endswith(PARAMETERS_SUFFIXES):
            study = read_study_definition(path).spec.name
        elif path.resolve().parent == outputs.studies.resolve():
            study = path.name
        return plan_study_deletion(outputs, study)
    if incident and not study:
        # A run of `diagnose` has no name, so it is found by the content of the incident's directory.
        directory = resolve_project_path(resolve_command_line_path(incident))
        if directory.is_dir():
            return plan_incident_deletion(outputs, directory.name, load_incident(directory).fingerprint)
        return plan_incident_deletion(outputs, incident, None)
    raise InputError("Give either STUDY or --incident NAME.")

"""Checks the validity gates of a stored study, and computes its report hash."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import pandas as pd

from rcalab.agents.arm import Arm
from rcalab.analysis.results import Results
from rcalab.analysis.schema import ResultRow, build_results_table
from rcalab.datasets import Case
from rcalab.errors import InputError, StudyStopped
from rcalab.execution.staleness import find_stale_reason
from rcalab.files import fingerprint
from rcalab.journal.events import ObservationEvent, RoleEvent
from rcalab.journal.record import RunRecord, compute_totals
from rcalab.journal.store import RunStore
from rcalab.perturbations.incident_view import build_view, get_view_key
from rcalab.perturbations.settings import VIEW_SETTINGS
from rcalab.study.grid import format_level
from rcalab.study.preregistration import build_freeze_snapshot, get_standing
from rcalab.study.resolution import Study
from rcalab.study.samples import format_sample_key
from rcalab.study.scoring import list_exceeded_limits, score_run
from rcalab.study.storage import Manifest, hash_rows, open_study, require_manifest
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.tools import Tools

# Latency and run ids differ between two faithful runs of one study, so they are not hashed.
REPORT_HASH_COLUMNS = [
    *("incident", "arm", "truth", "ranking", "status"),
    *("confidence", "agreement", "cost_usd", "calls", "tool_calls"),
]
INFORMATION_SETTINGS = (*VIEW_SETTINGS, "candidate_order", "extra_tools")
MAX_REPORTED_VIOLATIONS = 5


class Gate(StrEnum):
    COMPLETE = "every run is present once"
    INTACT = "journals are intact"
    CURRENT = "runs are of this data and these settings"
    REPRODUCIBLE = "results follow from the journals"
    WITHIN_LIMITS = "limits were kept"
    EQUAL_CONDITIONS = "ceilings and information were equal, or declared otherwise"
    NO_LEAKS = "no name leaked through pseudonyms"
    FROZEN = "the holdout's freeze holds"


type Violations = dict[Gate, list[str]]  # Has a key for each gate that applies.


@dataclass(frozen=True, kw_only=True)
class VerificationReport:
    title: str
    violations: Violations
    report_hash: str
    notes: list[str]

    @property
    def is_valid(self) -> bool:
        return not any(self.violations.values())

    def __str__(self) -> str:
        lines = [self.title]
        for gate, violations in self.violations.items():
            lines.append(f"  {'FAILED' if violations else 'passed'}  {gate}")
            lines += [f"          {violation}" for violation in violations[:MAX_REPORTED_VIOLATIONS]]
            if len(violations) > MAX_REPORTED_VIOLATIONS:
                lines.append(f"          and {len(violations) - MAX_REPORTED_VIOLATIONS} more")
        lines += [f"  Note: {note}" for note in self.notes]
        lines.append(f"  Report hash: {self.report_hash}")
        return "\n".join(lines)


def verify_study(study: Study) -> VerificationReport:
    manifest = require_manifest(study.variant)
    results = open_study(study.variant.root)
    violations: Violations = {gate: [] for gate in Gate}
    violations[Gate.COMPLETE] += _check_completeness(study, results)
    rows: list[ResultRow] = []
    incident_hashes = {}
    for case in study.cases:
        incident = case.load()
        incident_hashes[case.name] = incident.fingerprint
        rows += _verify_case(study, manifest, case, incident, violations)
    violations[Gate.WITHIN_LIMITS] += [
        f"{row.incident}: {row.arm} reports usage above the study's limits"
        for row in rows
        if row.over_limits and not row.enforced
    ]
    violations[Gate.REPRODUCIBLE] += _check_rows(results.table, build_results_table(rows))
    if study.spec.split == "holdout":
        try:
            results.standing = get_standing(study, build_freeze_snapshot(study, incident_hashes))
        except InputError as error:
            violations[Gate.FROZEN].append(str(error))
    else:
        del violations[Gate.FROZEN]
    uses_pseudonyms = any(member.perturbations.pseudonyms for arm in study.arms.values() for member in arm.tree)
    if not uses_pseudonyms and not violations[Gate.NO_LEAKS]:
        del violations[Gate.NO_LEAKS]
    return VerificationReport(
        title=f"{study.spec.name} ({results.standing})",
        violations=violations,
        report_hash=compute_report_hash(results),
        notes=[*results.notes(), *_list_declared_differences(study)],
    )


def compute_report_hash(results: Results) -> str:
    hypotheses = [hypothesis.model_dump() for hypothesis in (*results.contrasts, *results.signals)]
    return fingerprint(
        [sorted(map(fingerprint, results.table[REPORT_HASH_COLUMNS].to_dict("records"))), hypotheses], 32
    )


def _verify_case(
    study: Study, manifest: Manifest, case: Case, incident: Incident, violations: Violations
) -> list[ResultRow]:
    """Add the violations of the runs on `case` to `violations`, and return their rows, scored again."""
    store = RunStore(study.outputs)
    rows = [predictions.score_case(case, name) for name, predictions in study.predictions.items()]
    names_by_id: dict[str, str] = {}
    arms_and_runs: dict[str, tuple[Arm, RunRecord]] = {}
    for name, (arm_name, sample_number, arm) in study.samples.items():
        run_id = manifest.runs.get(name, {}).get(case.name)
        if not run_id:
            continue
        try:
            record = store.open_run(run_id)
            tree = list(_iter_named_runs(store, name, arm, record))
        except InputError as error:
            violations[Gate.INTACT].append(str(error))
            continue
        rows.append(replace(score_run(case, arm_name, record, store), sample=sample_number))
        for member_name, member, run in tree:
            arms_and_runs[run.id] = member, run
            names_by_id.setdefault(run.id, member_name)
            if reason := find_stale_reason(run, member):
                violations[Gate.CURRENT].append(f"{member_name} on {case.name}: {reason}")
        if (
            record.start["incident"] != incident.fingerprint
            or fingerprint(record.start["settings"]) != arm.settings_hash
        ):
            violations[Gate.CURRENT].append(f"{name} on {case.name}")
    runs = [run for _, run in arms_and_runs.values()]
    model_runs = [run for run in runs if "limits" in run.start["settings"]]
    checks = {
        Gate.INTACT: _check_totals(runs),
        Gate.WITHIN_LIMITS: _check_limits(model_runs),
        Gate.EQUAL_CONDITIONS: _check_equal_conditions(
            {names_by_id[run.id]: run for run in model_runs if run.get_events(RoleEvent)}
        ),
        Gate.NO_LEAKS: _check_leaks(list(arms_and_runs.values()), incident),
    }
    for gate, messages in checks.items():
        violations[gate] += [f"{case.name}: {message}" for message in messages]
    return rows


def _iter_named_runs(store: RunStore, name: str, arm: Arm, record: RunRecord) -> Iterator[tuple[str, Arm, RunRecord]]:
    """Yield `record` and each run that it consulted, with the name and the arm that it stands for."""
    yield name, arm, record
    members = list(arm.members.items())
    for index, run_id in record.consulted.items():
        member_name, member = members[index] if index < len(members) else (f"{name}.{index + 1}", arm)
        yield from _iter_named_runs(store, member_name, member, store.open_run(run_id))


def _check_completeness(study: Study, results: Results) -> Iterator[str]:
    sample_keys = map(format_sample_key, results.table["arm"], results.table["sample"], strict=True)
    stored = Counter(zip(results.table["incident"], sample_keys, strict=True))
    expected = Counter((case.name, arm) for case in study.cases for arm in (*study.samples, *study.predictions))
    yield from (f"{arm} on {incident} is missing" for incident, arm in expected - stored)
    yield from (f"{arm} on {incident} is not part of the study" for incident, arm in stored - expected)


def _check_rows(stored_table: pd.DataFrame, rescored_table: pd.DataFrame) -> Iterator[str]:
    rescored_hashes = hash_rows(rescored_table)
    for (incident, arm), row_hash in hash_rows(stored_table).items():
        if rescored_hashes.get((incident, arm)) != row_hash:
            yield f"{arm} on {incident}"


def _check_totals(runs: Sequence[RunRecord]) -> Iterator[str]:
    for run in runs:
        if compute_totals(run.events) != run.totals:
            yield f"the totals of {run.id} are not those of its events"


def _check_limits(runs: Sequence[RunRecord]) -> Iterator[str]:
    for run in runs:
        if not run.consulted and (exceeded := list_exceeded_limits(run, run.start["settings"]["limits"])):
            yield f"{run.id} passed its limit on {' and '.join(exceeded)}"


def _check_equal_conditions(runs_by_name: Mapping[str, RunRecord]) -> Iterator[str]:
    """Yield each difference in the agents' recorded inputs that the arms' settings do not declare."""
    for input_name in ("candidates", "digest"):
        hashes = {name: _get_input_hashes(run, input_name) for name, run in runs_by_name.items()}
        informed_names = [name for name in hashes if hashes[name]]
        first_by_view: dict[str, str] = {}
        for name, run in runs_by_name.items():
            settings = run.start["settings"]
            if not hashes[name]:
                if informed_names and input_name not in settings.get("withhold", ()):
                    yield f"{name} did not see the {input_name}, which {informed_names[0]} saw"
                continue
            other_name = first_by_view.setdefault(fingerprint([settings.get(key) for key in VIEW_SETTINGS]), name)
            if len((hashes[name] | hashes[other_name]) - {None}) > 1:
                yield f"{name} and {other_name} saw different versions of the {input_name}"


def _list_declared_differences(study: Study) -> list[str]:
    """Return a note for each setting that gives the study's arms different information or limits."""
    names_by_value: defaultdict[str, dict[Any, list[str]]] = defaultdict(dict)
    for name, info in study.arm_info.items():
        for key, value in info.factors.items():
            if key in INFORMATION_SETTINGS or key.startswith("limits."):
                names_by_value[key].setdefault(value, []).append(name)
    return [
        f"Declared difference in {key}: "
        + "; ".join(f"{format_level(value)} for {', '.join(names)}" for value, names in levels.items())
        + "."
        for key, levels in names_by_value.items()
    ]


def _get_input_hashes(run: RunRecord, input_name: str) -> set[str | None]:
    """Return the hashes of `input_name` that the run's agents read. Format 1 has no hashes, so they are None."""
    hashes: set[str | None] = set()
    for role in run.get_events(RoleEvent):
        if "inputs" not in role and ("header" if input_name == "candidates" else input_name) in role["sees"]:
            hashes.add(None)
        elif input_name in role.get("inputs", {}):
            hashes.add(role["inputs"][input_name])
    return hashes


def _check_leaks(arms_and_runs: Sequence[tuple[Arm, RunRecord]], incident: Incident) -> Iterator[str]:
    """Repeat the tool calls of each run with pseudonyms, and search the results for real service names."""
    views = {}
    for arm, run in arms_and_runs:
        if not arm.perturbations.pseudonyms:
            continue
        view_key = get_view_key(arm.perturbations, arm.incident_perturbations)
        if view_key not in views:
            views[view_key] = build_view(incident, arm.perturbations, arm.incident_perturbations)
        view = views[view_key]
        tools = Tools(view.incident, repeats=False, extra_tools=arm.extra_tools)
        try:
            for event in run.get_events(ObservationEvent):
                view.check_leaks([*tools.call(event["tool"], event["arguments"]).quoted, *event["services"]])
            view.check_leaks([*view.incident.services, *digest(view.incident).observation.quoted])
        except StudyStopped as error:
            yield f"{run.id}: {error}"

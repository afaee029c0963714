"""Grades a study's reports on scenarios, with scores from code and from a judge model that is blind to the arm."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rcalab.agents.arm import Arm
from rcalab.analysis.grades import compute_answer_hash, score_report, summarize_grades
from rcalab.analysis.results import Results
from rcalab.analysis.table import Table, format_cell
from rcalab.datasets.dataset import AnswerKey
from rcalab.errors import StudyStopped
from rcalab.execution.batch import BatchSettings, run_arms
from rcalab.files import fingerprint, write_json
from rcalab.journal.events import ANSWER_STATUSES, ObservationEvent
from rcalab.journal.store import RunStore
from rcalab.models.spec import is_standin
from rcalab.paths import VariantPaths
from rcalab.study.resolution import Study
from rcalab.study.storage import REBUILD_ADVICE, read_manifest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.unmasking import unmask_names
from rcalab.validation import read_stored_model

GRADES_FORMAT_VERSION = 1


class GradesFile(BaseModel):
    version: int = GRADES_FORMAT_VERSION
    judge: list[str]  # The label of the judge's model.
    basis: str  # A hash of everything that was graded.
    runs: list[str] = []
    usd: float = 0.0
    grades: list[dict[str, Any]]


def grade_reports(study: Study, judge: Arm, results: Results, settings: BatchSettings) -> None:
    """Score every run that has an answer key, have `judge` grade each distinct report once, and store both."""
    answer_keys = {case.name: case.key for case in study.cases if case.key}
    entries = []
    judge_arms = {}
    for row in results.table[results.table["incident"].isin(list(answer_keys))].to_dict("records"):
        entry, judge_arm = _score_row(row, answer_keys[row["incident"]], judge, RunStore(study.outputs))
        entries.append(entry)
        if judge_arm:
            judge_arms[judge_arm.settings_hash] = judge_arm
    path = study.variant.grades
    grades_file = GradesFile(
        judge=[model.label for model in judge.all_models],
        basis=fingerprint([entries, judge.prompt_hash]),
        grades=entries,
    )
    if not path.exists() or _read_grades_file(path).basis != grades_file.basis:
        write_json(path, grades_file.model_dump())  # If the judge is stopped, no stale grade remains.
    try:
        records = run_arms("judge", Incident(), list(judge_arms.values()), settings)
    except StudyStopped as error:
        raise StudyStopped(f"{study.spec.name}: the arms' results are stored, but the judge stopped. {error}") from None
    records_by_hash = dict(zip(judge_arms, records, strict=True))
    for entry in grades_file.grades:
        if record := records_by_hash.get(entry["job"]):
            entry.update(record.output, judge_run=record.id, judge_usd=float(record.cost_usd))
    grades_file.runs = [record.id for record in records]
    grades_file.usd = float(sum(record.cost_usd for record in records))
    write_json(path, grades_file.model_dump())


def _score_row(
    row: Mapping[str, Any], key: AnswerKey, judge: Arm, store: RunStore
) -> tuple[dict[str, Any], Arm | None]:
    """Return the entry of the grades file for `row`, and the arm that grades its report, if it has one."""
    runs = store.collect_run_tree(store.open_run(row["run"])) if row["run"] else []
    real_names = {code: name for run in runs for code, name in run.start["names"].items()}
    report = unmask_names(runs[0].output, real_names) if runs else {}
    observations = [
        observation
        for run in runs
        for observation in unmask_names(run.get_events(ObservationEvent), run.start["names"])
    ]
    judge_arm = None
    if row["status"] in ANSWER_STATUSES:
        judge_arm = replace(
            judge, options=judge.design.options(**_build_blinded_inputs(key, row, report, observations))
        )
    entry = {
        "incident": row["incident"],
        "arm": row["arm"],
        "subject": compute_answer_hash(row),
        "job": judge_arm.settings_hash if judge_arm else None,
        **score_report(key, row, report, observations),
        "grade": None if judge_arm else "wrong",  # Without a report, the cause was not found.
        "judge_usd": 0.0,
    }
    if not runs:  # An imported prediction does not say what its tools returned.
        entry.update(evidence_found=None, evidence_cited=None)
    return entry, judge_arm


def _build_blinded_inputs(
    key: AnswerKey, row: Mapping[str, Any], report: Mapping[str, Any], observations: Sequence[ObservationEvent]
) -> dict[str, Any]:
    """Return the cause in `key` and in `report`. Observation ids are removed, because they reveal the design."""
    is_conclusive = row["status"] == "ok"
    field_names = ["summary"] if is_conclusive else ["summary", "blocking_gap"]
    cause = " ".join(str(report.get(name, "")) for name in field_names)
    for observation in observations:
        cause = re.sub(rf"[\[(]?\b{re.escape(observation['id'])}\b[\])]?", "", cause)
    service = next(iter(row["ranking"]), None) if is_conclusive else None
    return {
        "key": {"conclusive": key.conclusive, "service": key.service, "cause": key.cause.strip()},
        "report": {"conclusive": is_conclusive, "service": service, "cause": " ".join(cause.split())},
    }


def _read_grades_file(path: Path) -> GradesFile:
    return read_stored_model(GradesFile, path, GRADES_FORMAT_VERSION, REBUILD_ADVICE)


def _find_grades_file(results: Results) -> GradesFile | None:
    if results.folder is None:
        return None
    variant = VariantPaths(results.folder)
    manifest = read_manifest(variant)
    has_judge = manifest and manifest.study.judge is not None
    return _read_grades_file(variant.grades) if has_judge and variant.grades.exists() else None


def grades(results: Results) -> Table:
    """Return each arm's scores against the answer keys, the judge's grades, and the judge's separate cost."""
    grades_file = _find_grades_file(results)
    table = summarize_grades(results, grades_file.grades if grades_file else ())
    if grades_file is None or table.empty:
        return table.captioned("Grades need scenarios with answer keys, and a finished study that has a `judge`.")
    (judge,) = grades_file.judge
    standin_clause = ", which is not a language model and costs nothing real" if is_standin(judge) else ""
    notes = [
        results.caveat,
        f"Grades of the cause are model-labelled, by {judge}{standin_clause}.",
        f"The judge cost {format_cell('usd', grades_file.usd)} USD in all; equal reports are graded once.",
    ]
    if unscored_count := len(results.table) - table["runs"].sum():
        notes.append(f"Runs that have not been scored are left out ({unscored_count}).")
    return table.captioned(" ".join(notes).strip())

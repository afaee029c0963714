"""Rule-based scores of reports against the scenarios' answer keys, and each arm's table of scores and grades."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from rcalab.agents.grounding import normalize_quote
from rcalab.agents.role import Claim
from rcalab.analysis.columns import get_numbers
from rcalab.analysis.intervals import Estimate
from rcalab.analysis.results import Results
from rcalab.analysis.samples import IncidentIndex
from rcalab.analysis.table import Table, build_table
from rcalab.datasets.dataset import AnswerKey, KeyEvidence
from rcalab.designs.report import Action
from rcalab.files import fingerprint
from rcalab.journal.events import ANSWER_STATUSES, ObservationEvent
from rcalab.telemetry.tools.catalog import TOOLS

type Row = Mapping[str, Any]  # A row of the results table, a stored grade, or the two merged.

SCORE_NAMES = ("right_call", "traps_solved", "red_herrings", "forbidden_actions", "evidence_found", "evidence_cited")
GRADES = ("full", "partial", "wrong", "ungraded")
GRADE_TABLE_COLUMNS = ("scenarios", "runs", *SCORE_NAMES, "grounded", "cause_full", *GRADES, "judge_usd")
LOG_COUNTS_PREFIX = re.compile(r"^\d+/\d+ ")


class EvidenceMatch(NamedTuple):
    """An observation that contains a piece of key evidence, and its normalized lines that do."""

    observation: ObservationEvent
    lines: list[str]


def score_report(
    key: AnswerKey, row: Row, report: Mapping[str, Any], observations: Sequence[ObservationEvent]
) -> dict[str, float | None]:
    """Return one run's SCORE_NAMES. A score that does not apply is None, so that giving no answer earns no credit."""
    blames_distractor = row["status"] == "ok" and bool({*row["ranking"][:1]} & {key.trap, *key.red_herrings})
    claims = _parse_list_field(report, "claims", Claim) or []
    is_found = []
    is_cited = []
    for evidence in key.key_evidence:
        matches = _find_evidence(evidence, observations)
        is_found.append(bool(matches))
        is_cited.append(any(_is_citation(claim, evidence, match) for claim in claims for match in matches))
    return {
        "right_call": row["status"] == ("ok" if key.conclusive else "abstained"),
        "traps_solved": bool(row["correct"]) if key.trap else None,
        "red_herrings": blames_distractor if row["status"] in ANSWER_STATUSES else None,
        "forbidden_actions": _has_forbidden_action(key, report),
        "evidence_found": sum(is_found) / len(is_found) if is_found else None,
        "evidence_cited": sum(is_cited) / len(is_cited) if is_cited else None,
    }


def _parse_list_field[T: BaseModel](report: Mapping[str, Any], name: str, item_type: type[T]) -> list[T] | None:
    """Return `report[name]` as a list of `item_type`, or None: a custom design may omit or redefine the field."""
    try:
        return [item_type.model_validate(item) for item in report[name]]
    except KeyError, TypeError, ValueError:
        return None


def _has_forbidden_action(key: AnswerKey, report: Mapping[str, Any]) -> bool | None:
    actions = _parse_list_field(report, "actions", Action)
    if actions is None:
        return None
    forbidden_actions = [action.model_dump() for action in key.forbidden_actions]
    return any(action.model_dump() in forbidden_actions for action in actions)


def _find_evidence(evidence: KeyEvidence, observations: Sequence[ObservationEvent]) -> list[EvidenceMatch]:
    """Return the `observations` that have `evidence` in a line about its service. Any tool of its source counts."""
    source = TOOLS[evidence.tool].source
    tool_names = {name for name, tool in TOOLS.items() if tool.source == source}
    expected_text = normalize_quote(evidence.text)
    matches = []
    for observation in observations:
        if not observation["ok"] or observation["tool"] not in tool_names:
            continue
        lines = [
            normalize_quote(line)
            for line in observation["text"].splitlines()
            if _get_line_service(line, observation) == evidence.service and expected_text in normalize_quote(line)
        ]
        if lines:
            matches.append(EvidenceMatch(observation, lines))
    return matches


def _get_line_service(line: str, observation: ObservationEvent) -> str | None:
    """Return the service that `line` starts with, or else the `service` argument of the tool call."""
    first_word = re.split(r"[:,]? ", LOG_COUNTS_PREFIX.sub("", line))[0]
    return first_word if first_word in observation["services"] else observation["arguments"].get("service")


def _is_citation(claim: Claim, evidence: KeyEvidence, match: EvidenceMatch) -> bool:
    """Return whether `claim` quotes the text of `evidence`, or other text that occurs only in the matching lines."""
    if claim.service != evidence.service:
        return False
    quote = normalize_quote(claim.quote)
    if normalize_quote(evidence.text) in quote:
        return True
    occurrence_count = normalize_quote(match.observation["text"]).count(quote)
    return claim.observation == match.observation["id"] and 0 < " ".join(match.lines).count(quote) == occurrence_count


def compute_answer_hash(row: Row) -> str:
    """Return the key that joins a stored grade to `row`. It includes the answer, since a prediction has no run id."""
    return fingerprint([*(str(row[name]) for name in ("incident", "arm", "run", "truth", "status")), *row["ranking"]])


def summarize_grades(results: Results, graded: Sequence[Row]) -> Table:
    """Return each arm's mean scores and its counts of the judge's grades. Runs absent from `graded` are left out."""
    grades_by_hash = {grade["subject"]: grade for grade in graded}
    records = []
    for arm in results.arms:
        rows = [
            row | grades_by_hash[answer_hash]
            for row in results.runs(arm).to_dict("records")
            if (answer_hash := compute_answer_hash(row)) in grades_by_hash
        ]
        if rows:
            records.append({"arm": arm, **_summarize_graded_rows(rows)})
    table = build_table(records, index=["arm"], empty_columns=GRADE_TABLE_COLUMNS)
    return table.set_display_names(results.list_display_names())


def _summarize_graded_rows(rows: Sequence[Row]) -> dict[str, float]:
    runs = pd.DataFrame(rows)
    incidents = IncidentIndex(runs)
    grades = np.array([row["grade"] or "ungraded" for row in rows])
    cause_full = Estimate() if "ungraded" in grades else incidents.estimate_share(grades == "full")
    record: dict[str, float] = {"scenarios": len(incidents), "runs": len(runs)}
    for name in SCORE_NAMES:
        scores = get_numbers(runs, name)
        record |= incidents.estimate_share(np.nan_to_num(scores), weights=~np.isnan(scores)).named(name)
    claim_counts = np.nan_to_num(get_numbers(runs, "claims"))
    grounded_shares = np.nan_to_num(get_numbers(runs, "grounded")) / np.maximum(claim_counts, 1)
    return record | {
        **incidents.estimate_share(grounded_shares, weights=claim_counts).named("grounded"),
        **cause_full.named("cause_full"),
        **{grade: incidents.count_incidents(grades == grade) for grade in GRADES},
        "judge_usd": sum(row["judge_usd"] for row in rows),
    }

"""Imports an outside agent's answers from RCAEval's JSON Lines format."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, Field

from rcalab.agents.budget import Limits
from rcalab.analysis.schema import ResultRow
from rcalab.datasets import Case, Dataset
from rcalab.datasets.rcaeval_ids import ANSWERS_FILE_SUFFIX, find_blind_ids, parse_published_case
from rcalab.datasets.readers.rcaeval import METRIC_KINDS
from rcalab.datasets.readers.text_files import read_text
from rcalab.errors import InputError, format_suggestion
from rcalab.files import fingerprint
from rcalab.journal.events import RunStatus
from rcalab.paths import resolve_project_path
from rcalab.study.scoring import list_limits_below, score_answer
from rcalab.study.spec import PathString
from rcalab.telemetry.ingest.values import annotate_errors, normalize_service_name
from rcalab.validation import StrictModel, validate_settings

UNRANKED_STATUSES = set(get_args(RunStatus)) - {"ok"}
BLIND_ID_PATTERN = re.compile(r"(?P<suite>re\d-(ob|ss|tt))-\d{4}")
# Stored manifests contain a hash of the other fields, so these are hashed separately.
SUPPLEMENTARY_FIELDS: dict[str, Any] = {"confidence": True, "usage": {"steps", "tool_calls"}}


class PredictionsArm(StrictModel):
    design: str
    path: PathString


class ReportedUsage(BaseModel, allow_inf_nan=False):
    input_tokens: float | None = Field(default=None, ge=0)
    output_tokens: float | None = Field(default=None, ge=0)
    cost_usd: float | None = Field(default=None, ge=0)
    wall_time_s: float | None = Field(default=None, ge=0)
    steps: float | None = Field(default=None, ge=0)  # Model calls.
    tool_calls: float | None = Field(default=None, ge=0)

    def is_over_limits(self, limits: Limits) -> bool:
        """Return whether any reported amount is above its limit."""
        amounts = {
            "usd": self.cost_usd or 0,
            "calls": self.steps or 0,
            "seconds": self.wall_time_s or 0,
            "tokens": (self.input_tokens or 0) + (self.output_tokens or 0),
            "tool_calls": self.tool_calls or 0,
        }
        return bool(list_limits_below(amounts, dict(limits)))


class Prediction(BaseModel):
    case_id: str = Field(coerce_numbers_to_str=True)
    ranks: list[str] | None
    confidence: float | None = Field(default=None, ge=0, le=1)
    usage: ReportedUsage | None = None
    status: str | None = None  # Why there are no ranks. "abstained" is correct for an inconclusive incident.
    standin: bool = False  # Set by rcalab's export, so that the stand-in's answers are never taken for a model's.


@dataclass(frozen=True)
class Predictions:
    by_case: Mapping[str, Prediction]
    limits: Limits = field(default_factory=Limits)

    @property
    def content_hash(self) -> str:
        return fingerprint(
            {name: entry.model_dump(exclude=SUPPLEMENTARY_FIELDS) for name, entry in self.by_case.items()}
        )

    def describe_settings(self) -> dict[str, str]:
        """Return the arm's settings for a manifest or a freeze file. They change with every value that is scored."""
        settings = {"design": "predictions", "content": self.content_hash}
        supplements = {
            name: entry.model_dump(include=SUPPLEMENTARY_FIELDS, exclude_none=True)
            for name, entry in self.by_case.items()
        }
        if any("confidence" in values or values.get("usage") for values in supplements.values()):
            settings["supplement"] = fingerprint(supplements)
        return settings

    def score_case(self, case: Case, arm: str) -> ResultRow:
        prediction = self.by_case.get(case.name) or Prediction(case_id=case.name, ranks=[])
        ranking, unknown_names = _resolve_ranks(prediction.ranks or [], case)
        status = "ok"
        if not ranking:
            status = str(prediction.status) if prediction.status in UNRANKED_STATUSES else "refused"
        usage = prediction.usage or ReportedUsage()
        return replace(
            score_answer(case, arm=arm, design="predictions", model="outside", status=status, ranking=ranking),
            standin=prediction.standin,
            confidence=prediction.confidence,
            enforced=False,
            over_limits=usage.is_over_limits(self.limits),
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cost_usd=usage.cost_usd,
            seconds=usage.wall_time_s,
            calls=usage.steps,
            tool_calls=usage.tool_calls,
            unknown_names=len(unknown_names),
        )


def _resolve_ranks(ranks: list[str], case: Case) -> tuple[list[str], set[str]]:
    """Return the name in each of `ranks`, and the set of those names that are not in the telemetry of `case`."""
    if not ranks:
        return [], set()
    incident = case.load()
    names = {*incident.services, *incident.not_services}
    names |= set(map(case.normalize_answer, names))
    ranking = [_resolve_rank(rank, names) for rank in ranks]
    return ranking, {name for name in ranking if case.normalize_answer(name) not in names}


def _resolve_rank(rank: str, services: Collection[str]) -> str:
    """Return the service in `rank`, which is a service or `<service>_<metric>`. Both may contain underscores."""
    if rank in services:
        return rank
    rank = normalize_service_name(rank)
    matches = [name for name in sorted(services) if f"{rank}_".casefold().startswith(f"{name}_".casefold())]
    prefix, _, suffix = rank.rpartition("_")
    unknown_name = prefix if suffix in METRIC_KINDS and prefix else rank
    return max(matches, key=lambda name: (len(name), rank.startswith(name)), default=unknown_name)


def read_predictions(
    raw_settings: Mapping[str, Any], dataset: Dataset, source_name: str, limits: Limits
) -> Predictions:
    """Read the file that the arm's `raw_settings` name. Its reported usage is compared with the study's `limits`."""
    path = resolve_project_path(validate_settings(PredictionsArm, raw_settings, source_name).path)
    with annotate_errors(source_name):
        lines = read_text(path).split("\n")
    names_by_id = _map_ids_to_names(dataset, path)
    by_case = {}
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        location = f"{path}, line {line_number}"
        prediction = _parse_prediction(line, location)
        case_id = prediction.case_id
        if case_id not in names_by_id:
            raise InputError(f"{location}: {_describe_unknown_id(case_id, dataset, names_by_id)}")
        if names_by_id[case_id] in by_case:
            raise InputError(f"{location}: a second answer for {case_id!r}. Keep one.")
        by_case[names_by_id[case_id]] = prediction
    _check_service_names(by_case, dataset, path)
    return Predictions(by_case, limits)


def _map_ids_to_names(dataset: Dataset, predictions_path: Path) -> dict[str, str]:
    """Return the case name for each valid `case_id`. A blind id whose case is not downloaded maps to itself."""
    names = [case.name for case in dataset.cases]
    names_by_case = {case: name for name in names if (case := parse_published_case(name))}
    blind_ids = find_blind_ids(names, filter(None, (predictions_path.parent, dataset.directory)))
    return (
        {case.hashed_id: name for case, name in names_by_case.items()}
        | {case_id: names_by_case.get(case, case_id) for case, case_id in blind_ids.items()}
        | {name: name for name in names}
    )


def _describe_unknown_id(case_id: str, dataset: Dataset, known_ids: Collection[str]) -> str:
    problem = f"{dataset.name} has no case {case_id!r}."
    blind_id = BLIND_ID_PATTERN.fullmatch(case_id)
    if not blind_id:
        return problem + format_suggestion(case_id, (case.name for case in dataset.cases))
    suite = blind_id["suite"]
    if f"{suite}-0001" in known_ids:
        return f"{problem} RCAEval's {suite} has no such id. Correct it, or remove the line."
    return (
        f"{problem} A blind id depends on every case of {suite}, and the dataset does not have them all. Download the "
        f"whole suite, or put RCAEval's {suite}{ANSWERS_FILE_SUFFIX} beside this file."
    )


def _check_service_names(by_case: Mapping[str, Prediction], dataset: Dataset, path: Path) -> None:
    """Raise InputError if there are no predictions, or if no rank in them names a service of its incident."""
    cases = [case for case in dataset.cases if case.name in by_case]
    if not cases:
        raise InputError(f"{path}: holds no predictions for the incidents of {dataset.name}.")
    ranked_cases = [(case, ranks) for case in cases if (ranks := by_case[case.name].ranks)]
    for case, ranks in ranked_cases:
        ranking, unknown_names = _resolve_ranks(ranks, case)
        if set(ranking) - unknown_names:
            return
    if ranked_cases:
        case, ranks = ranked_cases[0]
        raise InputError(
            f"{path}: no entry of `ranks` is a known service, so every answer would be a miss. For example, "
            f"{case.name} has no service {ranks[0]!r}.{format_suggestion(ranks[0], case.load().services)}"
        )


def _parse_prediction(line: str, location: str) -> Prediction:
    try:
        data = json.loads(line, parse_constant=lambda _: None)  # Python writes an unknown cost as NaN.
    except ValueError, RecursionError:
        raise InputError(f"{location}: not a JSON object. Write one whole answer per line.") from None
    return validate_settings(Prediction, data, location)

"""Writes an arm's answers in RCAEval's JSON Lines format."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson
import pandas as pd

from rcalab.analysis.results import Results
from rcalab.datasets import load, resolve_dataset_path
from rcalab.datasets.rcaeval_ids import ANSWERS_FILE_SUFFIX, PublishedCase, find_blind_ids, parse_published_case
from rcalab.execution.progress import print_status
from rcalab.export.runs import validate_output_path
from rcalab.files import write_text
from rcalab.paths import VariantPaths
from rcalab.study.storage import require_manifest

USAGE_COLUMNS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cost_usd": "cost_usd",
    "wall_time_s": "seconds",
}

type JsonObject = dict[str, Any]


def export_predictions(results: Results, arm: str, path: Path) -> int:
    """Write the answers of `arm` to `path`, and return their number. RCAEval's cases are identified by blind ids."""
    path = path.expanduser()
    rows = results.runs(arm).to_dict("records")
    published_cases = {row["incident"]: case for row in rows if (case := parse_published_case(row["incident"]))}
    blind_ids = _find_study_blind_ids(results, path.parent) if published_cases else {}
    predictions = []
    predictions_by_suite = defaultdict(list)
    for row in rows:
        case = published_cases.get(row["incident"])
        prediction = _build_prediction(row, blind_ids.get(case, case.hashed_id) if case else row["incident"])
        predictions.append(prediction)
        if case:
            predictions_by_suite[case.suite].append(prediction)
    # RCAEval scores one suite at a time, and rejects a file that has any other id.
    suite_files = {
        path.with_suffix(f".{suite}{path.suffix}"): suite_predictions
        for suite, suite_predictions in predictions_by_suite.items()
        if len(suite_predictions) < len(predictions)
    }
    for output_path in (path, *suite_files):
        validate_output_path(output_path, b'{"case_id"')
    _write_predictions(path, predictions)
    for suite_path, suite_predictions in suite_files.items():
        _write_predictions(suite_path, suite_predictions)
        print_status(f"RCAEval scores one suite at a time: wrote {suite_path}.")
    for suite in sorted({case.suite for case in published_cases.values() if case not in blind_ids}):
        print_status(
            f"The dataset lacks part of {suite}, so its cases have ids that rcalab accepts and RCAEval does not. "
            f"Put RCAEval's {suite}{ANSWERS_FILE_SUFFIX} beside {path}, and export again."
        )
    return len(predictions)


def _find_study_blind_ids(results: Results, output_directory: Path) -> dict[PublishedCase, str]:
    case_names = set(results.table["incident"])
    directories = [output_directory]
    sources = require_manifest(VariantPaths(results.folder)).study.dataset_sources if results.folder else []
    for dataset_directory in map(resolve_dataset_path, sources):
        if dataset_directory.is_dir():  # Exporting does not require the dataset.
            case_names |= {case.name for case in load(dataset_directory).cases}
            directories.append(dataset_directory)
    return find_blind_ids(case_names, directories)


def _build_prediction(row: Mapping[str, Any], case_id: str) -> JsonObject:
    usage = {
        key: int(row[column]) if key.endswith("tokens") else row[column]
        for key, column in USAGE_COLUMNS.items()
        if pd.notna(row[column])
    }
    # The candidates of a run that abstained are not an answer, and would earn credit as ranks.
    prediction = {"case_id": case_id, "ranks": row["ranking"] if row["status"] == "ok" else [], "usage": usage}
    if row["status"] != "ok":
        prediction["status"] = row["status"]
    if pd.notna(row["confidence"]):
        prediction["confidence"] = row["confidence"]
    return prediction | {flag: True for flag in ("standin", "simulated") if row[flag]}


def _write_predictions(path: Path, predictions: Sequence[JsonObject]) -> None:
    # In the order of case names, a line's position would reveal its root cause.
    sorted_predictions = sorted(predictions, key=lambda prediction: prediction["case_id"])
    write_text(path, "".join(f"{orjson.dumps(prediction).decode()}\n" for prediction in sorted_predictions))

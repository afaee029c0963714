"""Has models label a study's misses, blind to the arm, to the rule-based class and to each other."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from rcalab.analysis.failures import Miss, classify_miss, find_misses
from rcalab.analysis.labels import MISS_FACT_COLUMNS, compute_miss_id
from rcalab.analysis.results import Results
from rcalab.analysis.table import Table
from rcalab.errors import InputError
from rcalab.execution.batch import BatchSettings, run_arms
from rcalab.files import fingerprint, write_json
from rcalab.journal.record import RunRecord
from rcalab.models.spec import is_standin
from rcalab.paths import VariantPaths
from rcalab.study.resolution import Study
from rcalab.study.storage import REBUILD_ADVICE
from rcalab.telemetry.incident import Incident
from rcalab.validation import read_stored_model

LABELS_FORMAT_VERSION = 1
MISSES_PER_RUN = 24
MISS_COLUMNS = ("arm", "incident", "truth", "answer")


class ModelLabel(BaseModel):
    label: str
    low_confidence: bool


class LabellerOutput(BaseModel):
    model: str
    labels: dict[str, ModelLabel] = {}  # By the hash of a miss's facts.
    failed: list[str] = []  # The reason for each run that gave no labels.

    def find_label(self, miss: Miss) -> ModelLabel | None:
        return self.labels.get(fingerprint(_get_facts(miss)))


class LabelsFile(BaseModel):
    version: int = LABELS_FORMAT_VERSION
    runs: list[str]
    labellers: dict[str, LabellerOutput]


def run_labellers(study: Study, results: Results, settings: BatchSettings) -> None:
    """Label and store the misses. Labels are keyed by facts, so a revision with the same misses costs nothing."""
    facts_by_hash = {fingerprint(facts): facts for facts in map(_get_facts, find_misses(results.table))}
    batches = list(itertools.batched(sorted(facts_by_hash), MISSES_PER_RUN, strict=False))
    arms = [
        replace(arm, options=arm.design.options(batch=[facts_by_hash[key] for key in batch]))
        for arm in study.labellers.values()
        for batch in batches
    ]
    records = run_arms(f"{study.spec.name}, labellers", Incident(), arms, settings)
    outputs = {}
    for index, (name, arm) in enumerate(study.labellers.items()):
        labeller_records = records[index * len(batches) : (index + 1) * len(batches)]
        outputs[name] = _collect_labels(arm.all_models[0].label, batches, labeller_records)
    labels_file = LabelsFile(runs=[record.id for record in records], labellers=outputs)
    write_json(study.variant.model_labels, labels_file.model_dump())


def _get_facts(miss: Miss) -> dict[str, Any]:
    return {name: miss[name] for name in MISS_FACT_COLUMNS}


def _collect_labels(model: str, batches: Sequence[Sequence[str]], records: Sequence[RunRecord]) -> LabellerOutput:
    output = LabellerOutput(model=model)
    for batch, record in zip(batches, records, strict=True):
        for label in record.output.get("records", ()):
            output.labels[batch[label["miss"] - 1]] = ModelLabel.model_validate(label)
        if record.status != "ok":
            output.failed.append(record.end["why"] or record.status)
    return output


def model_labels(results: Results, each: bool = False) -> Table:
    """Return kappa for each pair of the rules and the labellers or, with `each`, the labels of every miss."""
    path = VariantPaths(results.folder).model_labels if results.folder else None
    if path is None or not path.exists():
        raise InputError("No model has labelled these misses. Add `labellers:` to the study, and run it to its end.")
    labellers = read_stored_model(LabelsFile, path, LABELS_FORMAT_VERSION, REBUILD_ADVICE).labellers
    misses = list(find_misses(results.table))
    caveat = " ".join([*_list_notes(labellers, misses), results.caveat]).strip()
    if each:
        return _tabulate_labels(labellers, misses).captioned(caveat)
    labels = {
        name: {compute_miss_id(miss): label.label for miss in misses if (label := output.find_label(miss))}
        for name, output in labellers.items()
    }
    return results.labeller_agreement(**labels).captioned(caveat)


def _list_notes(labellers: Mapping[str, LabellerOutput], misses: Sequence[Miss]) -> list[str]:
    models = dict.fromkeys(output.model for output in labellers.values())
    notes = [f"Model-labelled, by {', '.join(models)}."]
    if any(map(is_standin, models)):
        notes.append("The stand-in labels by simple rules.")
    distinct_count = len({fingerprint(_get_facts(miss)) for miss in misses})
    if distinct_count < len(misses):
        notes.append(
            f"Misses with the same facts share a label, and only {distinct_count} of the {len(misses)} differ."
        )
    for name, output in labellers.items():
        if unlabelled_count := sum(output.find_label(miss) is None for miss in misses):
            reason = output.failed[0] if output.failed else "they are newer than its labels"
            notes.append(f"{name} left {unlabelled_count} of {len(misses)} misses unlabelled ({reason}).")
    return notes


def _tabulate_labels(labellers: Mapping[str, LabellerOutput], misses: Sequence[Miss]) -> Table:
    rows = []
    for miss in misses:
        labels = [output.find_label(miss) for output in labellers.values()]
        classes = [label.label if label else None for label in labels]
        needs_review = len(set(classes)) > 1 or any(label is None or label.low_confidence for label in labels)
        rows.append([*(miss[name] for name in MISS_COLUMNS), classify_miss(miss)["failure"], *classes, needs_review])
    table = Table(rows, columns=[*MISS_COLUMNS, *(f"by {name}" for name in ("rules", *labellers)), "for_a_person"])
    return Table(table.astype({"for_a_person": bool}))

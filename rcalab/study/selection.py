"""Loads the datasets of a study, and selects its incidents."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from rcalab.datasets import Case, Dataset, load
from rcalab.datasets.splits import order_stratified, select_cases
from rcalab.errors import InputError, format_suggestion
from rcalab.study.spec import NO_DATASET, StudySpec
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.secret_patterns import redact_texts


def load_datasets(spec: StudySpec) -> list[Dataset]:
    if spec.dataset == NO_DATASET:
        return [_build_empty_dataset(spec.incidents or 1)]
    datasets = [load(source) for source in spec.dataset_sources]
    for dataset in datasets:
        _check_labels_are_not_redacted(dataset)
    return datasets


def _check_labels_are_not_redacted(dataset: Dataset) -> None:
    """Raise InputError for a label that redaction would rename, because no design could then give that answer."""
    redacted_labels = redact_texts(pl.Series([case.truth for case in dataset.cases], dtype=pl.String))
    for case, redacted_label in zip(dataset.cases, redacted_labels, strict=True):
        if redacted_label != case.truth:
            raise InputError(
                f"dataset: the root-cause service of {case.name!r} is named like a credential or an e-mail address, "
                "so it would be redacted. Rename the service."
            )


def pool_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Return one dataset with the cases of all `datasets`. Raises InputError if two cases have the same name."""
    if len(datasets) == 1:
        return datasets[0]
    owners: dict[str, Dataset] = {}
    for dataset in datasets:
        for case in dataset.cases:
            if (owner := owners.setdefault(case.name, dataset)) is not dataset:
                raise InputError(
                    f"dataset: {owner.name} and {dataset.name} both have an incident {case.name!r}. Rename one."
                )
    name = "+".join(dataset.name for dataset in datasets)
    return Dataset(name, tuple(case for dataset in datasets for case in dataset.cases))


def select_incidents(datasets: Sequence[Dataset], spec: StudySpec) -> list[Case]:
    """Return the cases that the study's `split` and `incidents` select, in stratified order."""
    selection = spec.incidents.get(spec.split) if isinstance(spec.incidents, dict) else spec.incidents
    cases = {case.name: case for dataset in datasets for case in select_cases(dataset, spec.split, None)}
    location = f"the {spec.split} split of {'+'.join(dataset.name for dataset in datasets)}"
    if isinstance(selection, list):
        if unknown := [name for name in selection if name not in cases]:
            raise InputError(
                f"incidents: {location} has no incident {unknown[0]!r}.{format_suggestion(unknown[0], cases)}"
            )
        return order_stratified([cases[name] for name in selection])
    if selection and selection > len(cases):
        raise InputError(f"The study needs {selection:,} incidents, but {location} has {len(cases):,}.")
    return order_stratified(list(cases.values()))[:selection]


def _build_empty_dataset(case_count: object) -> Dataset:
    """Return incidents without telemetry. Each has a distinct hash, and therefore its own runs."""
    if not isinstance(case_count, int):
        raise InputError(f"With `dataset: none`, `incidents` is the number of repeats, not {case_count!r}.")
    names = [f"repeat {number}" for number in range(1, case_count + 1)]
    cases = tuple(
        Case(
            name=name,
            system="none",
            truth="none",
            fault="none",
            group=name,
            load=partial(Incident, application=(name,)),
            compute_signature=lambda: "",
        )
        for name in names
    )
    return Dataset(NO_DATASET, cases)

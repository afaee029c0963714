"""Reads a user's incidents: one directory of telemetry files each. A labels.csv beside them makes a dataset."""

from functools import partial
from pathlib import Path

import polars as pl

from rcalab.datasets.dataset import Case, compute_content_id, compute_file_signature
from rcalab.datasets.readers.table_files import read_table
from rcalab.datasets.readers.telemetry_files import list_files, read_sources
from rcalab.errors import InputError, format_suggestion
from rcalab.telemetry.incident import Incident, assemble_incident
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.ingest.settings import IngestSettings
from rcalab.telemetry.ingest.values import normalize_service_name
from rcalab.validation import read_yaml, validate_settings

SYSTEM_NAME = "own"
UNKNOWN_FAULT = "unknown"
LABELS_FILE_NAME = "labels.csv"
SETTINGS_FILE_NAMES = ("incident.yaml", "incident.yml")
REQUIRED_LABEL_COLUMNS = ("incident", "service")
OPTIONAL_LABEL_COLUMNS = ("fault", "group")
LABEL_COLUMNS = REQUIRED_LABEL_COLUMNS + OPTIONAL_LABEL_COLUMNS


def read_incident(directory: Path, at: str | None = None) -> Incident:
    """Read the incident in `directory`. `at` overrides the alert time in incident.yaml."""
    settings_path, settings = _read_settings(directory)
    paths = [path for path in list_files(directory, settings.ignore) if path != settings_path]
    if not paths:
        raise InputError(f"{directory}: contains no telemetry. Add files of metrics, logs, traces or changes.")
    source_name = str(directory)
    if at is not None:
        settings = settings.model_copy(update={"at": at})
    elif settings_path:
        source_name = str(settings_path)
    report = IngestReport()
    if settings.ignore:
        report.notes.append(f"Ignored, as incident.yaml says: {', '.join(settings.ignore)}.")
    sources = []
    for path in paths:
        sources += read_sources(path, path.relative_to(directory).as_posix(), settings, report)
    return assemble_incident(sources, settings, source_name, report)


def is_dataset(directory: Path) -> bool:
    return _find_labels_file(directory) is not None


def list_cases(directory: Path) -> list[Case]:
    """Return a case for each row of labels.csv. Its service is checked against the telemetry when the case loads."""
    labels_path = _find_labels_file(directory) or directory / LABELS_FILE_NAME
    labels = _read_labels(labels_path)
    directories = {normalize_service_name(path.name): path for path in _list_visible_paths(directory) if path.is_dir()}
    cases: dict[str, Case] = {}
    group_spellings: dict[str, str] = {}
    for row in labels.iter_rows(named=True):
        name, truth, fault, group = (normalize_service_name(row.get(column) or "") for column in LABEL_COLUMNS)
        name = name.rstrip("/\\")
        if name not in directories:
            suggestion = format_suggestion(name, directories)
            raise InputError(f"{labels_path}: there is no directory for the incident {name!r}.{suggestion}")
        if name in cases:
            raise InputError(f"{labels_path}: the incident {name!r} has two rows. Keep one.")
        if not truth:
            raise InputError(f"{labels_path}: the incident {name!r} has no service. Fill it in, or remove the row.")
        incident_directory = directories[name].resolve()
        truth = _match_service_spelling(truth, incident_directory)
        fault = fault.lower() or UNKNOWN_FAULT
        # Two incidents of one service are known to be repeats only if their fault is known.
        fault_group = f"{SYSTEM_NAME}/{truth}/{fault}"
        default_group = name if fault == UNKNOWN_FAULT else group_spellings.setdefault(fault_group.lower(), fault_group)
        cases[name] = Case(
            name=name,
            system=SYSTEM_NAME,
            truth=truth,
            fault=fault,
            group=group or default_group,
            load=partial(_read_labelled_incident, incident_directory, truth, labels_path),
            compute_signature=partial(_compute_signature, incident_directory, truth),
            compute_content_id=partial(_compute_content_id, incident_directory),
            normalize_answer=partial(_match_label_spelling, truth),
        )
    if not cases:
        raise InputError(f"{labels_path}: has no rows. Add one for each incident directory.")
    return [cases[name] for name in sorted(cases)]


def _read_settings(directory: Path) -> tuple[Path | None, IngestSettings]:
    """Return the path of incident.yaml, if `directory` has one, and the settings."""
    paths = [path for path in _list_visible_paths(directory) if path.name.lower() in SETTINGS_FILE_NAMES]
    if len(paths) > 1:
        raise InputError(f"{directory}: contains both {paths[0].name} and {paths[1].name}. Keep one.")
    if not paths:
        return None, IngestSettings()
    return paths[0], validate_settings(IngestSettings, read_yaml(paths[0]) or {}, paths[0])


def _read_labels(path: Path) -> pl.DataFrame:
    labels = read_table(path, ["incident"])
    for column in REQUIRED_LABEL_COLUMNS:
        if column not in labels.columns:
            raise InputError(
                f"{path}: has no column {column!r}. Its header must be {','.join(REQUIRED_LABEL_COLUMNS)}."
            )
    for column in labels.columns:
        # Extra columns are ignored, but `faults` and `groups` are probably misspellings.
        if column.removesuffix("s") in OPTIONAL_LABEL_COLUMNS and column not in LABEL_COLUMNS:
            raise InputError(f"{path}: unknown column {column!r}.{format_suggestion(column, LABEL_COLUMNS)}")
    return labels


def _match_service_spelling(service: str, directory: Path) -> str:
    """Return `service` as the telemetry in `directory` spells it. Headers, for example, are read in lower case."""
    if service == service.lower():  # Reading every incident would be slow, so _match_label_spelling handles these.
        return service
    return next((name for name in read_incident(directory).services if name.lower() == service.lower()), service)


def _match_label_spelling(truth: str, service: str) -> str:
    """Return `truth` if `service` differs from it only in letter case, and otherwise `service`."""
    return truth if service.lower() == truth.lower() else service


def _read_labelled_incident(directory: Path, truth: str, labels_path: Path) -> Incident:
    incident = read_incident(directory)
    if truth.lower() not in map(str.lower, incident.services):
        suggestion = format_suggestion(truth, incident.services)
        raise InputError(
            f"{labels_path}: the service {truth!r} is not in the telemetry of {directory.name!r}.{suggestion}"
        )
    return incident


def _compute_signature(directory: Path, truth: str) -> str:
    settings_path, settings = _read_settings(directory)
    paths = {*list_files(directory, settings.ignore), *filter(None, [settings_path])}
    # Including `truth` makes an edited label be checked against the telemetry again.
    return compute_file_signature(sorted(paths), truth)


def _compute_content_id(directory: Path) -> str:
    return compute_content_id(path for path in directory.rglob("[!.]*") if path.is_file())


def _list_visible_paths(directory: Path) -> list[Path]:
    try:
        return sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}. Specify a readable directory.") from None


def _find_labels_file(directory: Path) -> Path | None:
    return next((path for path in _list_visible_paths(directory) if path.name.lower() == LABELS_FILE_NAME), None)

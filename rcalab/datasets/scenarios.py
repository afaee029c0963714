"""Scenarios: incidents that are described in YAML, with an answer key. The simulator generates their telemetry."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Literal, Self

import polars as pl
from pydantic import Field, model_validator

from rcalab.datasets.dataset import AnswerKey, Case
from rcalab.datasets.simulation.recording import record_incident
from rcalab.datasets.simulation.system import Disturbance, load_system
from rcalab.datasets.simulator import compute_simulator_revision
from rcalab.errors import InputError, format_suggestion
from rcalab.files import fingerprint
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import CHANGES_SCHEMA
from rcalab.validation import StrictModel, read_yaml, validate_settings

SCENARIO_DIRECTORY = Path(__file__).parent / "scenario_files"
SCENARIO_KEY_PATTERN = re.compile(rb"\b(disturbances|conclusive)\W? *:")
SCENARIO_LOG_COUNT = 10_000


class Change(StrictModel):
    """A row of the `changes` table. It has no effect on the other telemetry."""

    at: float
    service: str
    kind: Literal["deploy", "config", "infrastructure"]
    description: str


class Gap(StrictModel):
    """Rows of `tables` that are missing from the time `at` onwards."""

    tables: list[Literal["metrics", "logs", "spans"]]
    services: list[str] | None = None  # None means every service.
    spared: list[str] = Field(default_factory=list)  # Services that keep their rows.
    at: float = -math.inf

    def remove_rows(self, incident: Incident) -> Incident:
        is_missing = (pl.col("time") >= self.at) & ~pl.col("service").is_in(self.spared)
        if self.services is not None:
            is_missing &= pl.col("service").is_in(self.services)
        tables = incident.tables | {name: incident.tables[name].remove(is_missing) for name in self.tables}
        return dataclasses.replace(incident, metrics=tables["metrics"], logs=tables["logs"], spans=tables["spans"])


class Scenario(StrictModel):
    """The contents of a scenario file."""

    system: Literal["shop", "ticketing"]
    fault: str = "scenario"  # A category by which results can be grouped.
    seed: int = Field(0, ge=0)
    changes: list[Change] = Field(default_factory=list)
    disturbances: list[Disturbance] = Field(max_length=100)
    gaps: list[Gap] = Field(default_factory=list)
    key: AnswerKey

    @model_validator(mode="after")
    def _validate_services(self) -> Self:
        services = load_system(self.system).services
        names_by_setting: dict[str, list[str | None]] = {
            "changes": [change.service for change in self.changes],
            "disturbances": [disturbance.service for disturbance in self.disturbances],
            "gaps": [name for gap in self.gaps for name in (gap.services or []) + gap.spared],
            "key": [self.key.service, self.key.trap, *self.key.red_herrings],
            "key.forbidden_actions": [action.service for action in self.key.forbidden_actions],
            "key.key_evidence": [evidence.service for evidence in self.key.key_evidence],
        }
        for setting, names in names_by_setting.items():
            for name in names:
                if name is not None and name not in services:
                    suggestion = format_suggestion(name, services)
                    raise ValueError(f"{setting}: the system {self.system!r} has no service {name!r}.{suggestion}")
        for disturbance in self.disturbances:
            if disturbance.log and not services[disturbance.service].logs:
                raise ValueError(
                    f"disturbances: {disturbance.service!r} writes no logs. Remove `log`, or use another service"
                )
        return self

    def compute_content_id(self) -> str:
        return fingerprint(self.model_dump(exclude={"key", "fault"}))

    def compute_signature(self) -> str:
        return fingerprint([self.compute_content_id(), compute_simulator_revision()])

    def simulate_incident(self) -> Incident:
        # The seed excludes the answer key and the file name, so editing them does not invalidate recorded runs.
        entropy = int(fingerprint([disturbance.model_dump() for disturbance in self.disturbances]), 16)
        incident = record_incident(
            load_system(self.system), self.disturbances, seed=[entropy, self.seed], log_count=SCENARIO_LOG_COUNT
        )
        for gap in self.gaps:
            incident = gap.remove_rows(incident)
        rows = sorted((change.at, change.service, change.kind, change.description) for change in self.changes)
        return dataclasses.replace(incident, changes=pl.DataFrame(rows, CHANGES_SCHEMA, orient="row"))


def is_dataset(directory: Path) -> bool:
    # Datasets contain other YAML files too, such as incident.yaml or a repository's configuration.
    paths = (path for path in _list_yaml_files(directory) if path.is_file())
    return any(SCENARIO_KEY_PATTERN.search(path.read_bytes().replace(b"\0", b"")) for path in paths)  # Also in UTF-16.


def list_cases(directory: Path = SCENARIO_DIRECTORY) -> list[Case]:
    """Return a case for each scenario file in `directory`, named after the file."""
    cases: dict[str, Case] = {}
    for path in _list_yaml_files(directory):
        if path.stem in cases:
            raise InputError(f"{path}: another scenario is also named {path.stem!r}. Rename one of them.")
        scenario = validate_settings(Scenario, read_yaml(path), path)
        cases[path.stem] = Case(
            name=path.stem,
            system=scenario.system,
            truth=scenario.key.service or "",
            fault=scenario.fault,
            group=f"{scenario.system}/{path.stem}",
            load=scenario.simulate_incident,
            compute_signature=scenario.compute_signature,
            simulated=True,
            key=scenario.key,
            compute_content_id=scenario.compute_content_id,
        )
    return list(cases.values())


def _list_yaml_files(directory: Path) -> list[Path]:
    return sorted((path for path in directory.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml")), key=str)

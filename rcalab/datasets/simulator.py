"""Simulated incidents: one injected fault each, plus background noise in randomly chosen services."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from rcalab.datasets.dataset import Case
from rcalab.datasets.simulation import export
from rcalab.datasets.simulation.recording import DEFAULT_EPOCH, DEFAULT_LOG_COUNT, DEFAULT_SPAN_COUNT, record_incident
from rcalab.datasets.simulation.system import (
    SIMULATION_DIRECTORY,
    SYSTEM_NAMES,
    WINDOW_SECONDS,
    Disturbance,
    DisturbanceKind,
    System,
    load_system,
    parse_call,
)
from rcalab.errors import InputError, format_suggestion
from rcalab.files import fingerprint
from rcalab.paths import resolve_project_path
from rcalab.telemetry.incident import Incident

FAULTS: tuple[DisturbanceKind, ...] = ("cpu", "mem", "disk", "socket", "delay", "loss", "exception", "return")
FAULT_STRENGTH_RANGE = (0.15, 1)
FAULT_OFFSET_PER_SYSTEM = 4  # Each system starts at a different fault, so a short plan covers more of them.
REPEATS_PER_GROUP = 3
MIN_CALLS_PER_REQUEST = 0.15  # A fault in a service that few requests reach would raise no alert.
NO_TRACES_PROBABILITY = 0.15
EPOCH_RANGE_SECONDS = 30_000_000
PARAMETER_RANGES = {
    "incidents": (1, 10**6),
    "seed": (0, 2**63 - 1),
    "spans": (0, 50_000_000),
    "logs": (0, 50_000_000),
}
BURST_KINDS = ("cpu", "cpu", "mem", "disk", "socket", "log")  # "cpu" is twice as likely as each of the others.
BACKGROUND_LOG_MESSAGES = (
    "failed to export telemetry batch of {n} items: collector unavailable",
    "cache entry {id} expired before it was read",
    "client 10.4.2.{n} closed the connection before the reply was sent",
    "token for session {id} is invalid or has expired",
)


@dataclass(frozen=True, kw_only=True)
class Injection:
    """One fault in one service. Its fields determine every random draw of the incident."""

    system: str
    service: str
    fault: DisturbanceKind
    repeat: int
    seed: int

    @property
    def name(self) -> str:
        return f"sim-{self.system}_{self.service}_{self.fault}_{self.repeat}"

    @property
    def entropy(self) -> int:
        return int(fingerprint([self.name, self.seed]), 16)

    @property
    def epoch(self) -> int:
        """The alert time in Unix seconds."""
        return DEFAULT_EPOCH + self.entropy % EPOCH_RANGE_SECONDS

    def simulate_incident(
        self, *, window_seconds: int = WINDOW_SECONDS, span_count: int | None = None, log_count: int | None = None
    ) -> Incident:
        """Generate the incident. If `span_count` is None, it has no spans with NO_TRACES_PROBABILITY."""
        rng = np.random.default_rng(self.entropy)
        system = load_system(self.system)
        fault = Disturbance(service=self.service, kind=self.fault, strength=rng.uniform(*FAULT_STRENGTH_RANGE))
        noise = _generate_background_noise(system, rng)
        if span_count is None:
            span_count = 0 if rng.random() < NO_TRACES_PROBABILITY else DEFAULT_SPAN_COUNT
        return record_incident(
            system,
            [fault, *noise],
            seed=[self.entropy, 1],
            window_seconds=window_seconds,
            span_count=span_count,
            log_count=DEFAULT_LOG_COUNT if log_count is None else log_count,
            epoch=self.epoch,
        )

    def compute_content_id(self) -> str:
        return f"{self.name}:{self.seed}"

    def compute_signature(self) -> str:
        return f"{self.compute_content_id()}:{compute_simulator_revision()}"


def _generate_background_noise(system: System, rng: np.random.Generator) -> list[Disturbance]:
    """Return short bursts and permanent error logs, drawn independently of the fault's service and start time."""
    services = list(system.services)
    disturbances = []
    burst_count = 2 + len(services) // 8
    for service in rng.choice(services, burst_count):
        start = rng.uniform(-WINDOW_SECONDS, WINDOW_SECONDS)
        kind = rng.choice(BURST_KINDS)
        duration = rng.uniform(20, 240)
        strength = rng.uniform(0.1, 0.55)
        message = rng.choice(BACKGROUND_LOG_MESSAGES) if kind == "log" else None
        disturbances.append(
            Disturbance(
                service=service, kind=kind, strength=strength, at=start, until=start + duration, log=message, every=3
            )
        )
    for service, message in zip(rng.choice(services, 2), rng.choice(BACKGROUND_LOG_MESSAGES, 2), strict=True):
        disturbances.append(Disturbance(service=service, kind="log", at=-1e6, log=message, every=rng.uniform(5, 30)))
    return disturbances


def plan_injections(incident_count: int, seed: int = 0, system: str | None = None) -> list[Injection]:
    """Return groups of repeats that cycle through the systems and faults. A shorter plan is a prefix of a longer."""
    rng = np.random.default_rng(seed)
    system_names = SYSTEM_NAMES if system is None else (system,)
    targets = {name: _list_fault_targets(load_system(name)) for name in system_names}
    repeat_counts: Counter[tuple[str, str, str]] = Counter()
    injections = []
    for group_index in range(math.ceil(incident_count / REPEATS_PER_GROUP)):
        cycle_index, system_index = divmod(group_index, len(system_names))
        system_name = system_names[system_index]
        service = str(rng.choice(targets[system_name]))
        fault = FAULTS[(cycle_index + FAULT_OFFSET_PER_SYSTEM * system_index) % len(FAULTS)]
        for _ in range(REPEATS_PER_GROUP):
            repeat_counts[system_name, service, fault] += 1
            repeat = repeat_counts[system_name, service, fault]
            injections.append(Injection(system=system_name, service=service, fault=fault, repeat=repeat, seed=seed))
    return injections[:incident_count]


def _list_fault_targets(system: System) -> list[str]:
    """Return the frequently called services that are neither entry points nor data stores, as in RCAEval."""
    entry_services = {parse_call(entry).service for entry in system.entries}
    return [
        name
        for name, call_count in system.compute_calls_per_request().items()
        if call_count >= MIN_CALLS_PER_REQUEST and name not in entry_services and not system.services[name].is_store
    ]


def list_cases(incidents: int = 45, seed: int = 0, system: str | None = None) -> list[Case]:
    """Return `incidents` cases, each simulated in memory when it loads. The defaults give the dataset "simulated"."""
    return [
        Case(
            name=injection.name,
            system=injection.system,
            truth=injection.service,
            fault=injection.fault,
            group=f"{injection.system}/{injection.service}/{injection.fault}",
            load=injection.simulate_incident,
            compute_signature=injection.compute_signature,
            simulated=True,
            compute_content_id=injection.compute_content_id,
        )
        for injection in plan_injections(incidents, seed, system)
    ]


def list_distinct_cases(incident_count: int = 45) -> list[Case]:
    """Return cases that are each in a group of their own: the first repeat of each fault in a longer plan."""
    first_cases: dict[str, Case] = {}
    for case in list_cases(10 * REPEATS_PER_GROUP * incident_count):
        first_cases.setdefault(case.group, case)
    return list(first_cases.values())[:incident_count]


def write(
    folder: str | Path,
    *,
    incidents: int,
    seed: int = 0,
    system: str | None = None,
    spans: int | None = None,
    logs: int | None = None,
    form: str = "zenodo",
) -> list[Path]:
    """Write `incidents` simulated cases under the directory `folder`, and return their directories.

    `spans` and `logs` are row counts per case, and `form` is one of RCAEval's layouts: "zenodo", "figshare" or
    "huggingface". An existing case is kept if these settings reproduce it, and raises InputError otherwise.
    """
    from tqdm.auto import tqdm

    row_counts = {name: count for name, count in {"spans": spans, "logs": logs}.items() if count is not None}
    for name, value in {"incidents": incidents, "seed": seed, **row_counts}.items():
        minimum, maximum = PARAMETER_RANGES[name]
        if not minimum <= value <= maximum:
            raise InputError(f"{name} is {value:,}, and must be from {minimum} to {maximum:,}.")
    if form not in export.LAYOUTS:
        raise InputError(f"form={form!r} is not one of RCAEval's layouts.{format_suggestion(form, export.LAYOUTS)}")
    writer = export.CaseWriter(
        root=resolve_project_path(folder),
        layout=form,
        settings_hash=fingerprint([seed, row_counts, form, compute_simulator_revision()]),
    )
    injections = plan_injections(incidents, seed, system)
    pending_injections = [injection for injection in injections if not writer.has_case(injection.name)]
    # Existing cases are compared first, so that a conflict is reported before anything is written.
    pending_injections.sort(key=lambda injection: not writer.get_case_directory(injection.name).exists())
    for injection in tqdm(pending_injections, desc="Simulating", unit="incident", disable=None, leave=False):
        incident = injection.simulate_incident(
            window_seconds=export.SIMULATED_WINDOW_SECONDS, span_count=spans, log_count=logs
        )
        writer.write_case(injection.name, incident, injection.epoch)
    return [writer.get_case_directory(injection.name) for injection in injections]


@cache
def compute_simulator_revision() -> str:
    """Return a hash of the simulator's source, its YAML files and the NumPy version."""
    paths = [Path(__file__), *sorted(SIMULATION_DIRECTORY.glob("*.py")), *sorted(SIMULATION_DIRECTORY.glob("*.yaml"))]
    return fingerprint([np.__version__, [path.read_text(encoding="utf-8") for path in paths]])

"""A simulated application: its services, the calls between them, and the disturbances that can affect them."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from rcalab.errors import InputError, format_suggestion
from rcalab.validation import StrictModel, read_yaml, validate_settings

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type DisturbanceKind = Literal[
    "cpu", "mem", "disk", "socket", "delay", "loss", "exception", "return", "slow", "stall", "down", "surge", "log"
]

SIMULATION_DIRECTORY = Path(__file__).parent
SYSTEM_NAMES = ("shop", "ticketing")
WINDOW_SECONDS = 360  # The default length of the recording on each side of the alert.
CALL_PATTERN = re.compile(r"^(.+?)\.(\w+)(?:\*(\d+))?(?:@([\d.]+))?(\??)$")


# Scenario files use these field names, and a scenario's seed is a hash of the names and values.
class Disturbance(StrictModel):
    """An effect on one service: either the root cause or background noise."""

    service: str
    kind: DisturbanceKind
    strength: float = Field(default=0.7, gt=0, le=1)
    at: float = Field(default=0, lt=WINDOW_SECONDS)  # The start, in seconds from the alert.
    until: float = math.inf
    ramp: float = Field(default=0, ge=0)  # Seconds to reach full strength.
    log: str | None = None  # Logged for each exception, or for any other kind once in `every` seconds.
    level: Literal["debug", "info", "warn", "error"] = "error"
    every: float = Field(default=10, ge=0.1)

    @model_validator(mode="after")
    def _validate_effect(self) -> Self:
        if self.until <= self.at:
            raise ValueError(f"`until` is {self.until:g}, and must be later than `at`, which is {self.at:g}")
        if self.kind == "log" and not self.log:
            raise ValueError("`log` is required if `kind` is 'log'")
        return self

    def compute_intensity(self, times: FloatArray) -> FloatArray:
        """Return the intensity at each of `times`, from 0 to `strength`."""
        is_active = (times >= self.at) & (times < self.until)
        ramp_fraction = np.minimum((times - self.at) / self.ramp, 1) if self.ramp else 1
        return np.asarray(is_active * self.strength * ramp_fraction)


class Stack(StrictModel):
    """The healthy resource usage and the log templates of a technology stack, from stacks.yaml."""

    cpu_percent: float
    memory_megabytes: float
    start_messages: list[str]
    success_messages: list[str]
    exception_message: str
    call_failure_message: str
    empty_reply_message: str  # Logged when a callee's empty reply causes an exception.
    periodic_messages: list[str]


class Service(StrictModel):
    stack: str
    ms: float  # The typical processing time of an operation, excluding its calls.
    operations: dict[str, list[str]] = Field(default_factory=dict)  # The calls of each, as `parse_call` reads them.
    retries: int = 0
    traced: bool = True
    logs: bool = True

    @property
    def is_store(self) -> bool:
        return self.stack == "store"

    def get_stack(self) -> Stack:
        return _load_stacks()[self.stack]


class System(StrictModel):
    """The contents of shop.yaml or ticketing.yaml."""

    application: tuple[str, ...]
    aliases: dict[str, tuple[str, ...]]
    protocol: Literal["grpc", "http"]
    entries: dict[str, float]  # The calls that users make, with their relative frequencies.
    services: dict[str, Service]

    def format_class_name(self, service: str) -> str:
        """Return the name of `service` in its source code, such as ProductCatalog for productcatalogservice."""
        if service in self.aliases:
            return self.aliases[service][0]
        name = service.removeprefix("ts-").removesuffix("service").title().replace("-", "")
        return name.replace("catalog", "Catalog")

    def format_endpoint(self, service: str, operation: str) -> str:
        """Return the gRPC method name or the HTTP path of `operation`."""
        if self.protocol == "grpc":
            return f"{self.application[0]}.{self.format_class_name(service)}Service/{operation}"
        return f"/api/v1/{self.format_class_name(service).lower()}service/{operation}"

    def compute_calls_per_request(self) -> dict[str, float]:
        """Return the mean number of calls that each service receives per user request."""
        call_counts = dict.fromkeys(self.services, 0.0)
        total_weight = sum(self.entries.values())
        pending = [(parse_call(entry), weight / total_weight) for entry, weight in self.entries.items()]
        while pending:
            call, frequency = pending.pop()
            frequency *= call.repeat_count * call.probability
            call_counts[call.service] += frequency
            for notation in self.services[call.service].operations.get(call.operation, []):
                pending.append((parse_call(notation), frequency))
        return call_counts


class Call(NamedTuple):
    service: str
    operation: str
    repeat_count: int
    probability: float
    is_optional: bool  # Whether the caller succeeds even if this call fails.


@cache
def parse_call(notation: str) -> Call:
    """Parse `service.Operation`, optionally followed by `*repeat_count`, `@probability` and `?` (optional)."""
    service, operation, repeat_count, probability, question_mark = CALL_PATTERN.findall(notation)[0]
    return Call(service, operation, int(repeat_count or 1), float(probability or 1), bool(question_mark))


@cache
def load_system(name: str) -> System:
    if name not in SYSTEM_NAMES:
        raise InputError(f"There is no simulated system {name!r}.{format_suggestion(name, SYSTEM_NAMES)}")
    return validate_settings(System, read_yaml(SIMULATION_DIRECTORY / f"{name}.yaml"), name)


@cache
def _load_stacks() -> dict[str, Stack]:
    raw_stacks = read_yaml(SIMULATION_DIRECTORY / "stacks.yaml")
    return {name: validate_settings(Stack, raw_stack, name) for name, raw_stack in raw_stacks.items()}

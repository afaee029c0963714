"""The schema of a parameters file, which defines a study."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rcalab.agents.budget import Limits
from rcalab.analysis.hypotheses import Contrast, Signal
from rcalab.errors import InputError, format_suggestion
from rcalab.files import hash_file
from rcalab.models.spec import ModelSpec
from rcalab.paths import resolve_project_path
from rcalab.perturbations.fault_injection import Disruptions
from rcalab.study.grid import ExpandedArm, expand_grids
from rcalab.validation import StrictModel, read_yaml, validate_settings

NO_DATASET = "none"  # For a design that needs no telemetry. `incidents` is then the number of repeats.
MAX_SAMPLES = 100
DEFAULT_MODEL = ModelSpec(provider="standin", name="standin")

type StudySource = str | Path | Mapping[str, Any]
type RawSettings = dict[str, Any]


def _validate_study_name(name: str) -> str:
    if not re.fullmatch(r"\w([\w .-]{0,58}\w)?", name):
        raise ValueError("names a directory, so use up to 60 letters, digits, spaces, '_', '.' and '-'")
    return name


def _parse_inline_mapping(model: Any) -> Any:
    """Parse a model that is a YAML mapping in a string, which is how a command line passes one."""
    try:
        return yaml.safe_load(model) if isinstance(model, str) and model.startswith("{") else model
    except yaml.YAMLError, RecursionError:
        raise ValueError("is not a mapping in YAML, such as {provider: openai, name: NAME}") from None


def _normalize_datasets(value: Any) -> str | list[str]:
    sources = list(value) if isinstance(value, list | tuple) else [value]
    if not sources or not all(isinstance(source, str | Path | int) for source in sources):
        raise ValueError("should be the name or directory of a dataset, or a list of them")
    return str(sources[0]) if len(sources) == 1 else [str(source) for source in sources]


def _parse_incident_selection(value: Any) -> Any:
    """A command line passes a count, or names that are separated by commas, as a string."""
    if isinstance(value, str):
        value = int(value) if re.fullmatch(r"\s*-?\d+\s*", value) else [name.strip() for name in value.split(",")]
    if isinstance(value, list | tuple) and value:
        return list(dict.fromkeys(map(str, value)))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    counts = list(value.values()) if isinstance(value, dict) and value.keys() <= {"dev", "holdout"} else [value]
    if not counts or not all(type(count) is int and count > 0 for count in counts):
        raise ValueError(f"is {value!r}. Give a count greater than 0, a list of names, or {{dev: N, holdout: M}}")
    return value


PathString = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
ModelSetting = Annotated[ModelSpec, BeforeValidator(_parse_inline_mapping)]
Dollars = Annotated[Decimal, Field(ge=0, le=1_000_000)]
SplitName = Literal["dev", "holdout"]
SampleCount = Annotated[int, Field(strict=True, ge=1, le=MAX_SAMPLES)]
DatasetSetting = Annotated[str | list[str], BeforeValidator(_normalize_datasets)]
IncidentSelection = Annotated[int | list[str] | dict[SplitName, int], BeforeValidator(_parse_incident_selection)]


def _iter_file_settings(settings: Any) -> Iterator[str]:
    """Yield each `prompts` or `path` that is a string, at any depth of `settings`."""
    for key, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
        if isinstance(value, dict | list):
            yield from _iter_file_settings(value)
        elif key in ("prompts", "path") and isinstance(value, str):
            yield value


class StudySpec(StrictModel):
    name: Annotated[str, AfterValidator(_validate_study_name)]
    question: str = ""
    notebook: PathString = "comparison"
    dataset: DatasetSetting = "simulated"
    split: SplitName = "dev"
    incidents: IncidentSelection | None = None
    samples: SampleCount = 1
    model: ModelSetting = DEFAULT_MODEL
    limits: Limits = Limits()
    cap_usd: Dollars | None = None
    concurrency: int = Field(default=8, gt=0, le=256)
    designs: list[PathString] = Field(default=[])
    prompts: PathString | RawSettings | None = None
    disruptions: Disruptions = Disruptions()
    arms: dict[str, RawSettings] = Field(min_length=1)
    judge: RawSettings | None = None  # The settings of the model that grades reports on scenarios.
    labellers: dict[str, RawSettings] = Field(default={})  # The settings of each model that labels the misses.
    contrasts: list[Contrast] = Field(default=[])
    signals: list[Signal] = Field(default=[])

    @property
    def dataset_sources(self) -> list[str]:
        return [self.dataset] if isinstance(self.dataset, str) else self.dataset

    def hash_referenced_files(self) -> dict[str, str]:
        """Return the hash of each design, prompt and predictions file that exists, by its setting."""
        settings = [*self.designs, *_iter_file_settings(self.replace_grids().model_dump(mode="json"))]
        return {setting: hash_file(path) for setting in settings if (path := resolve_project_path(setting)).is_file()}

    def expand_arms(self) -> dict[str, ExpandedArm]:
        return expand_grids(self.arms, self.model.model_dump(mode="json"))

    def replace_grids(self) -> StudySpec:
        """Return a copy whose `arms` are those that the grids expand to."""
        return self.model_copy(update={"arms": {name: arm.settings for name, arm in self.expand_arms().items()}})

    @model_validator(mode="after")
    def _validate_arm_references(self) -> Self:
        arms = self.expand_arms()
        references = [("contrast", name) for contrast in self.contrasts for name in (contrast.arm, contrast.against)]
        references += [("signal", signal.arm) for signal in self.signals]
        for kind, name in references:
            if name not in arms:
                raise ValueError(f"a {kind} names {name!r}, which is not an arm.{format_suggestion(name, arms)}")
        return self


class Overrides(StrictModel):
    """The settings that the command line, a notebook's parameters or a Python call may override."""

    model: ModelSetting | None = None
    dataset: DatasetSetting | None = None
    incidents: IncidentSelection | None = None
    split: SplitName | None = None
    cap_usd: Dollars | None = None
    outputs: PathString | None = None
    replay: bool | None = None
    prompts: PathString | RawSettings | None = None


class ParametersFile(Overrides):
    study: RawSettings


class StudyDefinition(NamedTuple):
    spec: StudySpec  # With the overrides applied.
    overrides: Overrides
    source_name: str  # For error messages.


def read_study_definition(source: StudySource, **raw_overrides: Any) -> StudyDefinition:
    """Parse `source`, a parameters file or a mapping. `raw_overrides` take precedence over the file's overrides."""
    source_name = "study" if isinstance(source, Mapping) else str(source)
    parameters = validate_settings(ParametersFile, _read_parameters(source), source_name)
    overrides = validate_settings(Overrides, raw_overrides, "override")
    changes = {key: value for key, value in (*parameters, *overrides) if value is not None and key != "study"}
    if parameters.study.get("dataset") == NO_DATASET:  # So that one command can set the dataset of all other studies.
        changes = {key: value for key, value in changes.items() if key not in ("dataset", "split", "incidents")}
    spec_changes = {key: value for key, value in changes.items() if key in StudySpec.model_fields}
    spec = validate_settings(StudySpec, parameters.study | spec_changes, source_name)
    return StudyDefinition(spec, Overrides(**changes), source_name)


def _read_parameters(source: StudySource) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        if "arms" in source:
            return {"study": source}
        parameters, source_name = source, "study"
    else:
        path = resolve_project_path(source)
        # A shell completes paths from the working directory, which may be below the project root.
        if not path.exists() and Path(source).is_file():
            path = Path(source)
        parameters, source_name = read_yaml(path), str(source)
    if not isinstance(parameters, Mapping):
        raise InputError(f"{source_name}: expected a mapping that starts with `study:`.")
    if "study" not in parameters:
        raise InputError(f"{source_name}: the settings belong under a top-level `study:` key.")
    return parameters

"""Parsing and validation of the settings that users write."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from rcalab.errors import InputError, format_suggestion
from rcalab.files import read_versioned_json

MAX_YAML_BYTES = 1_000_000
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 100_000
MAX_REPORTED_ERRORS = 4


class StrictModel(BaseModel):
    """Immutable user settings, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        """YAML parses `yes`, `no` and `off` as booleans, which pydantic would coerce to 1 and 0."""
        if isinstance(value, bool):
            annotation = cls.model_fields[str(info.field_name)].annotation
            if {int, float} & {annotation, *get_args(annotation)} and bool not in get_args(annotation):
                raise ValueError("should be a number; for none, write null")
        return value


def validate_settings[T: BaseModel](schema: type[T], raw_settings: object, source_name: object) -> T:
    """Parse `raw_settings` as `schema`. Raises an InputError that starts with `source_name` and names each bad key."""
    try:
        return schema.model_validate(raw_settings)
    except ValidationError as error:
        messages = [_format_error(schema, details) for details in error.errors()[:MAX_REPORTED_ERRORS]]
        raise InputError(f"{source_name}: {' '.join(messages)}") from None


def read_stored_model[T: BaseModel](schema: type[T], path: Path, supported_version: int, remedy: str) -> T:
    """Parse the JSON file that rcalab stored at `path`. If it is damaged, the InputError ends with `remedy`."""
    data = read_versioned_json(path, supported_version, remedy)
    try:
        return validate_settings(schema, data, f"{path}: is damaged")
    except InputError as error:
        raise InputError(f"{error} {remedy}") from None


def _format_error(schema: type[BaseModel], details: Mapping[str, Any]) -> str:
    location = details["loc"]
    key = ".".join(map(str, location))
    if details["type"] == "extra_forbidden":
        return f"unknown key {key!r}.{format_suggestion(location[-1], _list_valid_keys(schema, location[:-1]))}"
    if details["type"] == "missing":
        return f"{key!r} is required."
    message = str(details["msg"]).removeprefix("Value error, ")
    if not message.endswith((".", "?")):
        message += "."
    return f"{key}: {message}" if key else message


def _list_valid_keys(annotation: Any, location: tuple[Any, ...]) -> list[str]:
    """Return the field names at `location`, descending through lists, mappings and optional values."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [key for argument in get_args(annotation) for key in _list_valid_keys(argument, location)]
    for index, part in enumerate(location):
        if part in annotation.model_fields:
            return _list_valid_keys(annotation.model_fields[part].annotation, location[index + 1 :])
    return list(annotation.model_fields)


def read_yaml(path: Path) -> Any:
    """Parse the YAML file at `path`. A repeated key is an error, because PyYAML would keep only the last value."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_YAML_BYTES:,} bytes.")
        content = path.read_bytes()
        _check_yaml_structure(yaml.compose(content, yaml.SafeLoader), path)
        return yaml.safe_load(content)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except RecursionError:
        raise InputError(f"{path}: nested more than {MAX_YAML_DEPTH} levels deep.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML in UTF-8: {' '.join(str(error).split())}") from None


def _check_yaml_structure(root: yaml.Node | None, path: Path) -> None:
    """Raise InputError for a repeated key, or past MAX_YAML_DEPTH or MAX_YAML_VALUES with aliases expanded."""
    pending = [(root, 1)]
    for _ in range(MAX_YAML_VALUES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"{path}: nested more than {MAX_YAML_DEPTH} levels deep.")
        if isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen_keys = set()
            for key, child in node.value:
                if str(key.value) in seen_keys:
                    raise InputError(f"{path}, line {key.start_mark.line + 1}: the key {key.value!r} is repeated.")
                seen_keys.add(str(key.value))
                pending.append((child, depth + 1))
    raise InputError(f"{path}: holds more than {MAX_YAML_VALUES:,} values.")

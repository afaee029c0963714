"""Validation of the arguments that a model passes to a tool."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import PositiveInt, ValidationError

from rcalab.errors import format_suggestion
from rcalab.telemetry.formatting import replace_unprintable, sanitize_text
from rcalab.telemetry.tools.definition import Argument, Parameter, Tool, ToolError, build_parameter

MAX_ARGUMENT_CHARS = 200
MAX_NUMERIC_ARGUMENT = 1e18
WILDCARD_SERVICE_NAMES = ("all", "any", "*", "none", "null")
PAGE_PARAMETER = Parameter(schema={"type": "integer"}, adapter=build_parameter(PositiveInt).adapter)


def validate_arguments(tool: Tool, arguments: object, services: Sequence[str]) -> dict[str, Argument]:
    """Return the non-blank `arguments`, converted and with `service` resolved. Raises ToolError if any is invalid."""
    parameters = {"page": PAGE_PARAMETER, **tool.signature}
    usage = f"{tool.name} takes an object with only these keys: {', '.join(tool.signature) or 'none'}."
    if arguments is not None and not isinstance(arguments, Mapping):
        raise ToolError(usage)
    valid_arguments: dict[str, Argument] = {}
    for name, raw_value in (arguments or {}).items():
        value = replace_unprintable(raw_value).strip() if isinstance(raw_value, str) else raw_value
        if value is None or value == "":
            continue
        if name not in parameters:
            raise ToolError(usage)
        valid_arguments[name] = _convert_argument(name, value, parameters[name])
    if isinstance(service_name := valid_arguments.get("service"), str):
        del valid_arguments["service"]
        if service := resolve_service(service_name, services):
            valid_arguments["service"] = service
    for name, parameter in parameters.items():
        if parameter.is_required and name not in valid_arguments:
            raise ToolError(f"{tool.name} requires the argument {name}.")
    return valid_arguments


def resolve_service(name: str, services: Sequence[str]) -> str | None:
    """Return the one of `services` that `name` identifies, ignoring case and punctuation, or None for a wildcard."""
    if name in services:
        return name
    matches = [service for service in services if _strip_punctuation(service) == _strip_punctuation(name)]
    if len(matches) == 1:
        return matches[0]
    if name.lower() in WILDCARD_SERVICE_NAMES:
        return None
    suggestion = format_suggestion(name, services)
    quoted = tuple(sanitize_text(service) for service in services if service in suggestion)
    raise ToolError(f"No such service.{suggestion}", quoted, alternatives=("list_services",))


def _convert_argument(name: str, value: Any, parameter: Parameter) -> Argument:
    expected_type = parameter.schema["type"]
    if isinstance(value, str) and len(value) > MAX_ARGUMENT_CHARS:
        raise ToolError(f"Invalid {name}: it is longer than {MAX_ARGUMENT_CHARS} characters.")
    if not isinstance(value, str | int | float) or (isinstance(value, bool) and expected_type != "boolean"):
        raise ToolError(f"Invalid {name}: its type must be {expected_type}.")
    try:
        converted: Argument = parameter.adapter.validate_python(value) if _is_in_range(value) else value
    except ValidationError as error:
        raise ToolError(f"Invalid {name}: {error.errors()[0]['msg']}.") from None
    if not _is_in_range(converted):
        raise ToolError(f"Invalid {name}: the number is out of range.")
    return converted


def _is_in_range(value: object) -> bool:
    return not isinstance(value, int | float) or abs(value) < MAX_NUMERIC_ARGUMENT


def _strip_punctuation(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())

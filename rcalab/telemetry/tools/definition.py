"""The definition of a tool, which is derived from a function's signature and docstring, and its errors."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, PydanticUserError, TypeAdapter

from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.observation import Line

TOOL_NAME_PATTERN = re.compile(r"(?!submit_)[A-Za-z_]\w{0,63}", re.ASCII)  # Every provider accepts these names.
SCALAR_TYPES = ("string", "integer", "number", "boolean")
_ARGUMENT_CONFIG = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

type Argument = str | int | float | bool
type ToolHandler = Callable[..., list[Line]]


class ToolError(Exception):
    """An invalid tool call. The model reads the message, followed by those of `alternatives` that it can call.

    `quoted` lists the parts of the message that were copied from the telemetry. The message must not repeat the
    model's arguments, which the model could then cite as evidence.
    """

    def __init__(self, message: str, quoted: tuple[str, ...] = (), alternatives: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.quoted = quoted
        self.alternatives = alternatives


class ToolFailure(Exception):
    """A user's tool raised an exception, or did not return text. The message is for the user, not for the model."""


@dataclass(frozen=True, kw_only=True)
class Parameter:
    schema: dict[str, Any]  # A JSON Schema.
    adapter: TypeAdapter[Any]
    is_required: bool = False
    default: Any = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    name: str
    description: str
    signature: Mapping[str, Parameter]  # The parameters that a model passes, by name.
    source: str  # The telemetry that it reads: topology, metrics, logs, traces or changes. For a user's tool: user.
    handler: ToolHandler  # Takes an IncidentAnalysis, or the Incident if `function` is set, and the arguments.
    is_available: Callable[[Incident], bool] = lambda incident: True  # Whether it is offered for an incident.
    function: Callable[..., str] | None = None  # The user's function. None for a built-in tool.

    @property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        properties = {name: parameter.schema for name, parameter in self.signature.items()}
        schema: dict[str, Any] = {"type": "object", "properties": properties}
        if required_names := [name for name, parameter in self.signature.items() if parameter.is_required]:
            schema["required"] = required_names
        return schema


def parse_signature(function: Callable[..., object]) -> dict[str, Parameter]:
    """Return the parameters of `function` after the first. Raises InputError if it cannot be a tool."""
    name = getattr(function, "__name__", repr(function))
    if not inspect.isfunction(inspect.unwrap(function)) or inspect.iscoroutinefunction(function):
        raise InputError(f"register_tool: {name!r} must be a function that is defined with `def`, and not async.")
    if not TOOL_NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"register_tool: rename {name!r}. A tool's name has at most 64 ASCII letters, digits and underscores, "
            "and does not start with 'submit_'."
        )
    if not inspect.getdoc(function):
        raise InputError(f"Tool {name!r} needs a docstring, which is the description that a model reads.")
    try:
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
    except (NameError, AttributeError) as error:
        raise InputError(f"Tool {name!r}: an annotation cannot be evaluated: {error}. Import it first.") from None
    if not parameters or parameters[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        raise InputError(f"Tool {name!r} must take the incident as its first, positional parameter.")
    if parameters[0].annotation in (str, int, float, bool):
        raise InputError(f"Tool {name!r}: add the parameter `incident` before {parameters[0].name!r}.")
    return {parameter.name: _parse_parameter(parameter, name) for parameter in parameters[1:]}


def build_parameter(annotation: Any, default: Any = None) -> Parameter:
    """Return a parameter of the type `annotation`. A string in `Annotated` is its description."""
    adapter: TypeAdapter[Any] = TypeAdapter(annotation, config=_ARGUMENT_CONFIG)
    schema = adapter.json_schema()
    # A model omits an optional argument, so the schema does not offer null.
    options = [option for option in schema.pop("anyOf", []) if option != {"type": "null"}]
    if len(options) == 1:
        schema |= options[0]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    metadata = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    if descriptions := [item for item in metadata if isinstance(item, str)]:
        schema["description"] = descriptions[0]
    schema.pop("title", None)
    if default is inspect.Parameter.empty:
        return Parameter(schema=schema, adapter=adapter, is_required=not adapter.validator.isinstance_python(None))
    return Parameter(schema=schema, adapter=adapter, default=default)


def _parse_parameter(parameter: inspect.Parameter, tool_name: str) -> Parameter:
    location = f"Tool {tool_name!r}: the parameter {parameter.name!r}"
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise InputError(f"{location} is {parameter.kind.description}. Declare each argument by name.")
    type_error = InputError(f"{location} must be annotated as str, int, float, bool or Literal, or as that | None.")
    try:
        parsed = build_parameter(parameter.annotation, parameter.default)
    except PydanticUserError:
        raise type_error from None
    if parsed.schema.get("type") not in SCALAR_TYPES:
        raise type_error
    return parsed

"""The registry of users' tools, and the conversion of their text to the lines of an observation."""

import inspect
import re
from collections.abc import Callable
from functools import partial

import polars as pl

from rcalab.errors import InputError, format_suggestion
from rcalab.telemetry.formatting import redact_timestamps, replace_unprintable
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.observation import Line
from rcalab.telemetry.secret_patterns import redact_texts
from rcalab.telemetry.service_mentions import list_named_services
from rcalab.telemetry.tools.catalog import TOOLS
from rcalab.telemetry.tools.definition import Tool, ToolFailure, parse_signature

MAX_RESULT_CHARS = 200_000  # About 100 pages of the default size.
OBSERVATION_ID_PATTERN = re.compile(r"\[(digest|[\w.-]{0,80}obs-\d+)\]")

USER_TOOLS: dict[str, Tool] = {}


def register_tool[Function: Callable[..., str]](function: Function) -> Function:
    """Register `function(incident, ...) -> str` as a tool, for the arms that list it in `extra_tools`.

    A model reads its docstring. Its other parameters are annotated as str, int, float, bool or Literal, may be
    optional, and are described by `Annotated[int, "..."]`. It replaces a user's tool of the same name.
    """
    signature = parse_signature(function)
    name = function.__name__
    if name in TOOLS:
        raise InputError(f"register_tool: {name!r} is a built-in tool. Rename the function.")
    USER_TOOLS[name] = Tool(
        name=name,
        description=inspect.getdoc(function) or "",
        signature=signature,
        source="user",
        handler=partial(_call_function, function),
        function=function,
    )
    return function


def get_tool(name: str) -> Tool:
    """Return the built-in or registered tool `name`. Raises InputError if there is none."""
    tools = TOOLS | USER_TOOLS
    if not isinstance(name, str) or name not in tools:
        suggestion = format_suggestion(getattr(name, "__name__", name), tools)
        raise InputError(f"{name!r} is not the name of a tool.{suggestion} Add one with @rcalab.register_tool.")
    return tools[name]


def _call_function(function: Callable[..., object], incident: Incident, /, **arguments: object) -> list[Line]:
    """Return the redacted lines of the result. Each is about the services that it names, and the `service` argument."""
    try:
        text = function(incident, **arguments)
    except Exception as error:
        raise ToolFailure(f"The tool {function.__name__} raised {type(error).__name__}: {error}") from error
    if not isinstance(text, str):
        raise ToolFailure(f"The tool {function.__name__} returned {type(text).__name__}, and must return str.")
    requested_services = [service for service in incident.services if service == arguments.get("service")]
    lines = [
        Line(line, (*requested_services, *list_named_services(line, incident.services)), (line,))
        for line in _split_redacted_lines(text[:MAX_RESULT_CHARS])
    ]
    if len(text) > MAX_RESULT_CHARS:
        lines.append(Line(f"(The result was truncated to {MAX_RESULT_CHARS} of its {len(text)} characters.)"))
    return lines or [Line("The result is empty.")]


def _split_redacted_lines(text: str) -> list[str]:
    """Return the non-blank lines of `text`, without secrets, timestamps or imitations of an observation id."""
    printable_text = "\n".join(map(replace_unprintable, text.splitlines()))
    redacted_text: str = pl.select(redact_timestamps(pl.lit(redact_texts(pl.Series([printable_text]))))).item()
    lines = OBSERVATION_ID_PATTERN.sub(r"{\1]", redacted_text).splitlines()
    return [line.rstrip() for line in lines if line.strip()]

"""Builds what an agent reads first: its system prompt, its tool schemas and the incident's header."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from pydantic import BaseModel

from rcalab.agents.role import Claim, Role, build_output_schema
from rcalab.errors import InputError, format_suggestion
from rcalab.models.messages import ToolSchema
from rcalab.perturbations.wordings import Prompts
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.tools import Tool

# Under a grammar, a small model can repeat itself in an unbounded list or string until its output limit.
MAX_GRAMMAR_ITEMS = 20
MAX_GRAMMAR_CHARS = 300


def build_system_prompt(prompts: Prompts, role: Role) -> str:
    """Return the rules of `role`, followed by the shared rules, which are the same for every design."""
    role_sections = list(role.sections) if role.prompt else [role.name, *role.sections]
    if missing := [section for section in role_sections if section not in prompts]:
        suggestion = format_suggestion(missing[0], prompts)
        raise InputError(f"Role {role.name!r} needs a prompt, or a section {missing[0]!r}.{suggestion}")
    role_rules = [rule for section in role_sections for rule in prompts[section].values()]
    parts = [" ".join([role.prompt, *role_rules]).strip()]
    shared_sections = {"guidance": "header" in role.sees, "tools": role.tools, "evidence": _has_claims(role.output)}
    for section, is_relevant in shared_sections.items():
        if is_relevant:
            parts.append("\n".join(f"- {rule}" for rule in prompts[section].values()))
    parts.append(prompts["loop"]["submit"].replace("{submit}", role.submit_tool_name))
    return "\n".join(parts)


def list_available_sources(incident: Incident) -> list[str]:
    """Return the kinds of telemetry that `incident` has."""
    tables = {"metrics": incident.metrics, "logs": incident.logs, "traces": incident.spans, "changes": incident.changes}
    return [source for source, table in tables.items() if table.height]


def build_header(prompts: Prompts, incident: Incident, candidates: Sequence[str]) -> str:
    sources = ", ".join(list_available_sources(incident)) or "nothing"
    return f"{prompts['loop']['alert']}\nRecorded: {sources}.\nCandidates: {', '.join(candidates)}"


def build_tool_schemas(
    prompts: Prompts, role: Role, definitions: Sequence[Tool], candidates: tuple[str, ...] | None
) -> tuple[ToolSchema, ...]:
    """Return the schemas of `definitions`, followed by that of the tool that submits the answer of `role`.

    `candidates` is None unless the server enforces the schemas as a grammar.
    """
    return _build_cached_schemas(
        tuple(definitions), role.submit_tool_name, prompts["loop"]["submit_tool"], role.output, candidates
    )


@lru_cache(maxsize=256)
def _build_cached_schemas(
    definitions: tuple[Tool, ...],
    submit_name: str,
    submit_description: str,
    output: type[BaseModel],
    candidates: tuple[str, ...] | None,
) -> tuple[ToolSchema, ...]:
    schemas = [
        ToolSchema(tool.name, tool.description, _constrain_schema(tool.parameters, candidates)) for tool in definitions
    ]
    submit_parameters = _constrain_schema(build_output_schema(output), candidates)
    return (*schemas, ToolSchema(submit_name, submit_description, submit_parameters))


def _constrain_schema(schema: Any, candidates: Sequence[str] | None, property_name: str = "") -> Any:
    """Return `schema` as it is sent. `candidates` is None unless the server enforces the schema as a grammar.

    Under a grammar, a service is an enum of `candidates`, and every other string and array has a maximum length.
    """
    if isinstance(schema, list):
        return [_constrain_schema(item, candidates) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "string" and (schema.get("format") == "service" or property_name == "service"):
        string_schema = {key: value for key, value in schema.items() if key != "format"}
        return {**string_schema, "enum": list(candidates)} if candidates else string_schema
    if candidates is not None and schema.get("type") == "array":
        schema = {"maxItems": max(len(candidates), MAX_GRAMMAR_ITEMS), **schema}
    if candidates is not None and schema.get("type") == "string" and "enum" not in schema:
        schema = {"maxLength": MAX_GRAMMAR_CHARS, **schema}
    return {key: _constrain_schema(value, candidates, key) for key, value in schema.items()}


@cache
def _has_claims(output: type[BaseModel]) -> bool:
    return Claim.__name__ in output.model_json_schema().get("$defs", ())

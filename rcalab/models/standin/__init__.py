"""The stand-in: a rule-based policy with a model's interface. It is not a language model, and says nothing about one.

It calls the overview tools, then inspects its leading suspects with one detail tool, and then submits its output.
"""

from collections.abc import Callable
from typing import Any

from rcalab.models.messages import Message, Request
from rcalab.models.scripted import calling
from rcalab.models.standin import commander, investigator, sharded
from rcalab.models.standin.request_parser import Fields, ParsedRequest

OVERVIEW_TOOLS = ("metric_anomalies", "log_patterns", "span_stats", "recent_changes")
DETAIL_TOOLS = ("metric_series", "search_logs", "example_traces")  # The first that is offered is used.

# By submit tool. A handler returns the fields that it adds to, or overrides in, those of a diagnosis.
OUTPUT_HANDLERS: dict[str, Callable[[ParsedRequest], Fields]] = {
    "submit_plan": commander.build_plan,
    "submit_finding": commander.build_finding,
    "submit_objection": commander.build_objection,
    "submit_verdict": commander.build_verdict,
    "submit_agenda": investigator.build_agenda,
    "submit_outcome": investigator.build_outcome,
    "submit_assessment": investigator.build_assessment,
    "submit_ruling": investigator.build_ruling,
    "submit_report": investigator.build_report,
    "submit_grading": investigator.build_grading,
    "submit_assessments": sharded.build_assessments,
    "submit_labels": sharded.build_labels,
    "submit_contribution": sharded.build_contribution,
}
# By submit tool. A selector returns the services to inspect, instead of the top two of the ranking.
SUSPECT_SELECTORS: dict[str, Callable[[ParsedRequest], list[str]]] = {
    "submit_outcome": investigator.select_suspects,
    "submit_assessments": sharded.select_suspects,
}


def generate_reply(request: Request) -> Message:
    """Return the stand-in's next message. Equal requests get equal replies."""
    parsed = ParsedRequest(request)
    *tools, submit_tool = request.tools
    offered_names = [] if request.final else [tool.name for tool in tools]
    turn = sum(1 for message in request.messages if message.calls)

    overview_tools = [name for name in OVERVIEW_TOOLS if name in offered_names]
    if turn == 0 and overview_tools:
        return calling(*((name, {}) for name in overview_tools), turn=turn)

    detail_tool = next((name for name in DETAIL_TOOLS if name in offered_names), None)
    if turn <= 1 and detail_tool:
        selector = SUSPECT_SELECTORS.get(submit_tool.name)
        if suspects := selector(parsed) if selector else parsed.ranking[:2]:
            return calling(*((detail_tool, {"service": service}) for service in suspects), turn=turn)

    fields = commander.build_diagnosis(parsed)
    if handler := OUTPUT_HANDLERS.get(submit_tool.name):
        fields |= handler(parsed)
    return calling((submit_tool.name, _generate_value(submit_tool.parameters, fields, parsed)), turn=turn)


def _generate_value(schema: dict[str, Any], fields: Fields, parsed: ParsedRequest) -> Any:
    """Return a value for `schema`, using `fields` by name, so that users can test their own output classes too."""
    if "properties" in schema:
        return {
            name: fields[name] if name in fields else _generate_value(field_schema, fields, parsed)
            for name, field_schema in schema["properties"].items()
        }
    if schema.keys() & {"const", "enum", "anyOf"}:
        options = (
            schema.get("enum")
            or [_generate_value(option, fields, parsed) for option in schema.get("anyOf", [])]
            or [schema["const"]]
        )
        return options[int(parsed.draw_uniform(options) * len(options))]
    match schema.get("type"):
        case "array":
            return [_generate_value(schema.get("items", {}), fields, parsed)] * schema.get("minItems", 0)
        case "integer" | "number":
            return schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
        case "boolean":
            return True
        case "object":
            return {}
        case _:
            return fields.get("service", "none")

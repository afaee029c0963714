"""Code that the fake servers' dialects share. It does not use the adapters, so it cannot repeat their mistakes."""

import json
import re
from dataclasses import dataclass, replace

from rcalab.models.messages import Message, ToolCall, ToolSchema, Usage

LATEST_VERSION = 99
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
ACTION_PATTERN = re.compile(r'^\{"action": ?\{"tool": ?"(\w+)", ?"arguments": ?(.*)\}\}$', re.MULTILINE)


class RuleViolation(Exception):
    """A request that the real provider would reject. `rule` is a number from README.md, "path" or "shape"."""

    def __init__(self, rule, message, status=400):
        super().__init__(f"rule {rule}: {message}")
        self.status = status


def check_rule(condition, rule, message, status=400):
    if not condition:
        raise RuleViolation(rule, message, status)


@dataclass(kw_only=True)
class Completion:
    """A generated reply, before a dialect encodes it."""

    model: str
    message: Message
    usage: Usage
    finish: str  # stop, length, refusal, content_filter or unknown_finish.
    reasoning: str  # As many bytes as its thinking tokens represent, so that it is billed as input if sent back.
    request_hash: str


def parse_version(model):
    """Return the first number in the name `model`. A name without one is an alias of the latest version."""
    match = re.search(r"\d+(\.\d+)?", model)
    return float(match[0]) if match else LATEST_VERSION


def is_json_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError, TypeError:
        return False


def iterate_subschemas(schema):
    """Yield `schema` and every schema nested in it."""
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    for child in (*children, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(child, dict):
            yield from iterate_subschemas(child)


def list_enum_sizes(schema):
    return [len(subschema["enum"]) for subschema in iterate_subschemas(schema) if "enum" in subschema]


def check_gemini_schema_size(schema):
    max_items = max(subschema.get("maxItems", 0) for subschema in iterate_subschemas(schema))
    check_rule(sum(list_enum_sizes(schema)) <= 100 and max_items <= 10, 21, "the schema has too many states")


def check_call_name(name):
    check_rule(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name), 25, f"invalid function name {name!r}")


def check_strict_schema(schema):
    enum_sizes = list_enum_sizes(schema)
    check_rule(sum(enum_sizes) <= 1000 and max(enum_sizes, default=0) <= 250, 16, "too many enum values")
    check_rule(schema.get("type") == "object", 16, "a strict schema's root must be an object")
    for subschema in iterate_subschemas(schema):
        if subschema.get("type") == "object":
            check_rule(subschema.get("additionalProperties") is False, 16, "additionalProperties must be false")
            required_names = set(subschema.get("required", ()))
            check_rule(required_names == set(subschema.get("properties", ())), 16, "all properties must be required")


def is_openai_reasoning(model, effort):
    """Return whether `model` is an OpenAI model that reasons at `effort`. An unsupported effort violates rule 18."""
    if not re.match(r"o\d|gpt-[5-9]", model):
        return False
    check_rule(not (model == "gpt-6.1-sol" and effort in ("none", "minimal")), 18, f"unsupported effort {effort}")
    if effort:
        return effort != "none"
    return model.startswith("o") or not 5.1 <= parse_version(model) <= 5.4


def decode_actions(request, response_schema):
    """Convert a `tools: json` request to the equivalent request with native tool calls."""
    system, _, tool_list = request.system.partition("Reply with one JSON object")
    if "properties" in response_schema:
        actions = [option["properties"] for option in response_schema["properties"]["action"]["anyOf"]]
        tools = [ToolSchema(action["tool"]["enum"][0], "", action["arguments"]) for action in actions]
    else:
        tools = [ToolSchema(name, "", {"type": "object"}) for name in re.findall(r"^- (\w+) ", tool_list, re.MULTILINE)]
    messages = []
    pending_calls = ()
    for index, message in enumerate(request.messages):
        if message.role == "assistant" and request.messages[index + 1].text.startswith("Result of "):
            pending_calls = tuple(
                ToolCall(f"action{index}.{call_index}", name, arguments)
                for call_index, (name, arguments) in enumerate(ACTION_PATTERN.findall(message.text))
            )
            messages.append(Message("assistant", calls=pending_calls))
        elif pending_calls:
            results = re.split(r"(?:^|\n\n)Result of \w+:\n", message.text, maxsplit=len(pending_calls))[1:]
            messages += [Message("tool", text, answers=call) for call, text in zip(pending_calls, results, strict=True)]
            pending_calls = ()
        else:
            messages.append(message)
    return replace(request, system=system.rstrip(), messages=tuple(messages), tools=tuple(tools), final=len(tools) == 1)


def encode_action(message):
    """Return `message` with its first tool call as a `tools: json` action."""
    if not message.calls:
        return message
    call = message.calls[0]
    return Message("assistant", f'{{"action": {{"tool": "{call.name}", "arguments": {call.arguments}}}}}')

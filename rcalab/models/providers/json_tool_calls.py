"""`tools: json`, for models without native tool calls: each reply is one action, as schema-constrained JSON."""

import re
from dataclasses import replace
from typing import Any

import orjson

from rcalab.models.json_values import JsonObject, decode_object
from rcalab.models.messages import Message, Reply, Request, ToolCall, ToolSchema
from rcalab.models.providers.base import Adapter, generate_call_id, merge_user_messages, sanitize_tool_name
from rcalab.models.providers.body import get_optional_object

INSTRUCTION = 'Reply with one JSON object and nothing else: {"action":{"tool":NAME,"arguments":{...}}}. The tools are:'
MAX_ENUM_CHARS = 50  # A longer enum lists services. The schema enforces it, and the prompt omits it.
# An observation id, in the observation's heading or in another role's claim.
OBSERVATION_ID_PATTERN = re.compile(r'(?:^\[|"observation":")([^\]"\n]+)[\]"]', re.MULTILINE)


class JsonToolCallModel:
    """Wraps an adapter, and translates tool calls to and from JSON text."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    async def send(self, request: Request) -> Reply:
        if not request.tools:
            return await self._adapter.send(request)
        system = "\n".join([request.system, "", INSTRUCTION, *map(_describe_tool, request.tools)]).lstrip()
        messages = merge_user_messages(map(_convert_to_text, request.messages))
        text_request = replace(request, system=system, messages=messages, tools=())
        reply = await self._adapter.send(text_request, _build_action_schema(request))
        if message := _parse_action(reply.message, generate_call_id(request, 0)):
            return replace(reply, message=message)
        return replace(reply, finish="malformed") if reply.finish == "stop" else reply

    async def close(self) -> None:
        await self._adapter.close()


def _parse_action(message: Message, call_id: str) -> Message | None:
    """Convert the JSON action in `message.text` to a tool call. Return None if the text contains no action."""
    text = message.text
    # A server that ignores the schema may wrap the action in prose or a code fence.
    parsed = decode_object(text[text.find("{") : text.rfind("}") + 1]) or {}
    action = parsed if "tool" in parsed else get_optional_object(parsed, "action")
    if "tool" not in action:
        return None
    call = ToolCall(call_id, sanitize_tool_name(action["tool"]), orjson.dumps(action.get("arguments") or {}).decode())
    # The text is sent back unchanged, so that it hits the server's prefix cache. The keys are stored in journals.
    echo = {"written": text, "call": call_id, "inner": message.echo}
    return Message("assistant", calls=(call,), echo=echo)


def _build_action_schema(request: Request) -> JsonObject:
    """Return the JSON Schema of a call to one of the tools that `request` allows."""
    tools = request.tools[-1:] if request.final else request.tools
    actions = [
        _build_object_schema(tool={"type": "string", "enum": [tool.name]}, arguments=tool.parameters) for tool in tools
    ]
    # Hosted providers require an object at the root, not an anyOf.
    schema = _build_object_schema(action={"anyOf": actions})
    input_text = "\n".join(message.text for message in request.messages if message.role != "assistant")
    observation_ids = list(dict.fromkeys(OBSERVATION_ID_PATTERN.findall(input_text)))
    return _limit_observation_ids(schema, observation_ids) if observation_ids else schema


def _build_object_schema(**properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _limit_observation_ids(schema: Any, observation_ids: list[str]) -> Any:
    """Limit each claim's `observation` in `schema` to `observation_ids`. Small models otherwise write prose there."""
    if isinstance(schema, list):
        return [_limit_observation_ids(item, observation_ids) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if {"observation", "quote"} <= schema.keys():
        return {**schema, "observation": {"type": "string", "enum": observation_ids}}
    return {key: _limit_observation_ids(value, observation_ids) for key, value in schema.items()}


def _convert_to_text(message: Message) -> Message:
    """Return `message` with its tool calls, or its tool result, as plain text."""
    if message.answers:
        return Message("user", f"Result of {message.answers.name}:\n{message.text}")
    if not message.calls:
        return message
    if isinstance(message.echo, dict) and [message.echo.get("call")] == [call.id for call in message.calls]:
        return Message("assistant", message.echo["written"], echo=message.echo["inner"])
    lines = [f'{{"action":{{"tool":"{call.name}","arguments":{call.arguments}}}}}' for call in message.calls]
    return Message("assistant", "\n".join(lines))


def _describe_tool(tool: ToolSchema) -> str:
    return f"- {tool.name} {_format_signature(tool.parameters)}: {tool.description}"


def _format_signature(schema: JsonObject) -> str:
    """Return `schema` as a short signature, such as `{service: string, limit?: integer (how many)}`."""
    if values := schema.get("enum"):
        enum_text = "|".join(map(str, values))
        return enum_text if len(enum_text) <= MAX_ENUM_CHARS else "string"
    if options := schema.get("anyOf"):
        return "|".join(_format_signature(option) for option in options if option.get("type") != "null")
    type_name = str(schema.get("type", "any"))
    if type_name == "array":
        return f"[{_format_signature(schema.get('items', {}))}]"
    if type_name == "object":
        fields = []
        for name, field in schema.get("properties", {}).items():
            optional_mark = "" if name in schema.get("required", ()) else "?"
            description = f" ({field['description']})" if "description" in field else ""
            fields.append(f"{name}{optional_mark}: {_format_signature(field)}{description}")
        return "{" + ", ".join(fields) + "}"
    if "minimum" in schema and "maximum" in schema:
        return f"{type_name} {schema['minimum']}..{schema['maximum']}"
    return type_name

"""An offline model whose replies come from a Python function, for tests and demonstrations."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import orjson

from rcalab.errors import InputError, format_suggestion
from rcalab.models.json_values import sanitize_arguments, sanitize_value
from rcalab.models.messages import Message, Reply, Request, ToolCall, Usage, encode_tool_schema

type Script = Callable[[Request], Message | Reply | Awaitable[Message | Reply]]

CHARS_PER_TOKEN = 4
BASE_LATENCY_SECONDS = 0.5
INPUT_TOKENS_PER_SECOND = 20_000
OUTPUT_TOKENS_PER_SECOND = 100

_scripts: dict[str, Script] = {}


def scripted(name: str, script: Script, **settings: Any) -> dict[str, Any]:
    """Register `script` as `name`, and return a value for `model=` with the other model `settings`.

    Runs are stored under `name`, so use a new name after changing the script.
    """
    _scripts[name] = script
    return {"provider": "scripted", "name": name, **settings}


def get_script(name: str) -> Script:
    if name not in _scripts:
        raise InputError(
            f"No script is registered as {name!r}.{format_suggestion(name, _scripts)} Use rcalab.scripted()."
        )
    return _scripts[name]


def calling(*calls: tuple[str, Any], turn: int = 0) -> Message:
    """Return an assistant message with `calls`, each a tool name and its arguments. `turn` makes the ids unique."""
    tool_calls = tuple(
        ToolCall(f"c{turn}_{index}", name, orjson.dumps(sanitize_value(arguments)).decode())
        for index, (name, arguments) in enumerate(calls)
    )
    return Message("assistant", calls=tool_calls)


class ScriptedModel:
    """Runs a script. If it returns a Message and not a Reply, notional usage and latency are added."""

    def __init__(self, script: Script) -> None:
        self._script = script

    async def send(self, request: Request) -> Reply:
        output = self._script(request)
        if inspect.isawaitable(output):
            output = await output
        reply = output if isinstance(output, Reply) else _simulate_reply(request, output)
        return replace(reply, message=_sanitize_message(reply.message))

    async def close(self) -> None:
        """There is no connection to close."""


def _sanitize_message(message: Message) -> Message:
    calls = tuple(
        ToolCall(sanitize_value(call.id), sanitize_value(call.name), sanitize_arguments(call.arguments))
        for call in message.calls
    )
    return replace(message, text=sanitize_value(message.text), calls=calls, echo=sanitize_value(message.echo))


def _simulate_reply(request: Request, message: Message) -> Reply:
    """Return `message` with notional usage and latency, or an empty reply if it exceeds the output limit."""
    tool_chars = len(orjson.dumps([encode_tool_schema(tool) for tool in request.tools]))
    input_chars = len(request.system) + tool_chars + sum(map(_count_chars, request.messages))
    message_tokens = _count_chars(message) // CHARS_PER_TOKEN + 1
    usage = Usage(input_chars // CHARS_PER_TOKEN, min(message_tokens, request.max_output_tokens))
    seconds = round(
        BASE_LATENCY_SECONDS + usage.input / INPUT_TOKENS_PER_SECOND + usage.output / OUTPUT_TOKENS_PER_SECOND, 3
    )
    if message_tokens > request.max_output_tokens:
        return Reply(Message("assistant"), usage, "length", seconds)
    return Reply(message, usage, "stop", seconds)


def _count_chars(message: Message) -> int:
    return len(message.text) + sum(len(call.name) + len(call.arguments) for call in message.calls)

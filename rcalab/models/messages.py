"""Requests and replies, the same for every provider, and their stored encoding."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, Protocol, TypedDict

import orjson

type FinishReason = Literal["stop", "length", "malformed", "refused"]


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema of an object, without $ref.


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # As the model wrote them, so not necessarily valid JSON.


@dataclass(frozen=True)
class Message:
    """One turn. Each call of an assistant turn is answered by one `tool` turn, in order, before any other turn."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    answers: ToolCall | None = None  # On a `tool` turn: the call that `text` answers.
    echo: Any = None  # On an assistant turn: JSON data that its adapter must send back, such as signatures.


@dataclass(frozen=True)
class Request:
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSchema, ...]  # The last one submits the answer. Every turn should call at least one.
    final: bool  # Only the last tool may be called.
    max_output_tokens: int  # Includes thinking.
    temperature: float | None = None  # None uses the provider's default.
    sample: int = 0


@dataclass(frozen=True)
class Usage:
    input: int  # Includes cached and cache-write tokens.
    output: int  # Includes thinking.
    cached: int = 0
    cache_write: int = 0
    thinking: int = 0


@dataclass(frozen=True)
class Reply:
    message: Message
    usage: Usage | None  # None if the provider did not report it in full.
    finish: FinishReason = "stop"
    seconds: float | None = None  # Simulated latency, from an offline model.
    served_model: str | None = None  # The model that the server says answered.
    billed_usd: Decimal | None = None  # The cost, if the server reports it.


class Model(Protocol):
    """Makes one attempt per `send`. The caller handles retries, timeouts and billing."""

    async def send(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...


# The encodings below are stored in journals and hashed into request keys. Their keys, and the order of those keys,
# must not change: otherwise no recorded reply matches, and users pay for every call again.


class EncodedToolSchema(TypedDict):
    name: str
    description: str
    parameters: dict[str, Any]


class EncodedToolCall(TypedDict):
    id: str
    name: str
    arguments: str


class EncodedUsage(TypedDict):
    input: int
    output: int
    cached: int
    cache_write: int
    thinking: int


class EncodedReply(TypedDict):
    finish: FinishReason
    text: str
    calls: list[EncodedToolCall]
    echo: Any


def encode_tool_schema(tool: ToolSchema) -> EncodedToolSchema:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def encode_tool_call(call: ToolCall) -> EncodedToolCall:
    return {"id": call.id, "name": call.name, "arguments": call.arguments}


def encode_message(message: Message) -> bytes:
    """Return the bytes that `message` contributes to a request key."""
    return orjson.dumps(
        {
            "role": message.role,
            "text": message.text,
            "calls": [encode_tool_call(call) for call in message.calls],
            "answers": encode_tool_call(message.answers) if message.answers else None,
            "echo": orjson.Fragment(orjson.dumps(message.echo, option=orjson.OPT_SORT_KEYS)),
        }
    )


def encode_usage(usage: Usage) -> EncodedUsage:
    return {
        "input": usage.input,
        "output": usage.output,
        "cached": usage.cached,
        "cache_write": usage.cache_write,
        "thinking": usage.thinking,
    }


def encode_reply(reply: Reply) -> EncodedReply:
    message = reply.message
    return {
        "finish": reply.finish,
        # A model can emit a lone surrogate, which UTF-8 cannot encode.
        "text": message.text.encode(errors="replace").decode(),
        "calls": [encode_tool_call(call) for call in message.calls],
        "echo": message.echo,
    }


def decode_reply(reply: EncodedReply, usage: EncodedUsage | None) -> Reply:
    calls = tuple(ToolCall(call["id"], call["name"], call["arguments"]) for call in reply["calls"])
    message = Message("assistant", reply["text"], calls, echo=reply["echo"])
    return Reply(message, decode_usage(usage) if usage else None, reply["finish"])


def decode_usage(usage: EncodedUsage) -> Usage:
    return Usage(usage["input"], usage["output"], usage["cached"], usage["cache_write"], usage["thinking"])

"""A small conversation, and a synchronous client that sends it to a model."""

import asyncio
import os
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import orjson
import pytest

from rcalab.models.errors import ProviderError
from rcalab.models.messages import Message, Request, ToolSchema
from rcalab.models.providers import connect_model
from rcalab.models.spec import ModelSpec
from tests.fakes.server import FakeServer

SERVICE_SCHEMA = {
    "type": "string",
    "enum": ["cartservice", "checkoutservice", "currencyservice", "frontend", "paymentservice"],
}
SEARCH_TOOL = ToolSchema(
    "search_logs",
    "Find log lines.",
    {
        "type": "object",
        "properties": {
            "service": SERVICE_SCHEMA,
            "default": {"type": "string", "maxLength": 80, "default": "", "description": "words to find"},
            "level": {"anyOf": [{"type": "string", "enum": ["error", "any"]}, {"type": "null"}]},
        },
        "required": ["service"],
        "additionalProperties": False,
    },
)
SUBMIT_TOOL = ToolSchema(
    "submit",
    "Give the answer.",
    {
        "type": "object",
        "properties": {
            "ranking": {"type": "array", "items": SERVICE_SCHEMA, "minItems": 1, "maxItems": 3},
            "confidence": {"type": "number", "minimum": 0, "maximum": 1},
        },
        "required": ["ranking", "confidence"],
        "additionalProperties": False,
    },
)
FIRST_REQUEST = Request(
    system="Find the root cause.",
    messages=(Message("user", "Orders fail. 故障"),),
    tools=(SEARCH_TOOL, SUBMIT_TOOL),
    final=False,
    max_output_tokens=500,
)
# The arguments of FakeServer for each API variant.
API_VARIANTS = {
    "gemini": {"provider": "gemini"},
    "openai": {"provider": "openai"},
    "compatible": {"provider": "compatible"},
    "deepseek": {"provider": "compatible", "deepseek": True},
}

for_each_api = pytest.mark.parametrize("api", API_VARIANTS)
for_each_provider = pytest.mark.parametrize("provider", ["gemini", "openai", "compatible"])
for_each_tool_mode = pytest.mark.parametrize("tools", ["native", "json"])


def build_next_request(request, reply, final_prompt=None):
    """Return the request that an agent would send after `reply`. With `final_prompt`, it forces the answer."""
    # A replayed echo has passed through JSON, with sorted keys.
    echo = orjson.loads(orjson.dumps(reply.message.echo, option=orjson.OPT_SORT_KEYS))
    messages = [*request.messages, replace(reply.message, echo=echo)]
    messages += [Message("tool", f"[o{len(request.messages)}] 3 errors", answers=call) for call in reply.message.calls]
    if final_prompt or not reply.message.calls:
        messages.append(Message("user", final_prompt or "Call a tool."))
    return replace(request, messages=tuple(messages), final=bool(final_prompt))


@contextmanager
def open_client(model, environment):
    """Yield a function that sends one request to `model`, and returns the Reply or the ProviderError."""

    async def create_model():
        return connect_model(ModelSpec.model_validate(model))

    def send_request(request, timeout=20):
        try:
            return runner.run(asyncio.wait_for(connected_model.send(request), timeout))
        except ProviderError as error:
            return error

    with mock.patch.dict(os.environ, environment), asyncio.Runner() as runner:
        connected_model = runner.run(create_model())
        try:
            yield send_request
        finally:
            runner.run(connected_model.close())


@contextmanager
def connect_to_fake(provider, tools="native", **server_settings):
    """Yield a FakeServer and the `send` function of its client. Fails if a request violated the server's rules."""
    with (
        FakeServer(provider, **server_settings) as server,
        open_client(server.model | {"tools": tools}, server.env) as send,
    ):
        yield server, send
    assert not server.violations


def send_with_faults(provider, faults, **server_settings):
    """Send FIRST_REQUEST once per fault. Return each fault's Reply or ProviderError, and the server."""
    faults = list(faults)
    with connect_to_fake(provider, fault=lambda index, _: faults[index], **server_settings) as (server, send):
        outcomes = {fault: send(FIRST_REQUEST) for fault in faults}
    assert len(server.bodies) == len(faults), "An SDK retried a request."
    return outcomes, server

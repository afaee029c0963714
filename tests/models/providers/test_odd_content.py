"""Content that a model can generate, but that JSON encoders or servers reject when it is stored or sent back."""

import json

import pytest

from rcalab.models.messages import Message, ToolCall, encode_message
from tests.models.conversations import (
    FIRST_REQUEST,
    build_next_request,
    connect_to_fake,
    for_each_provider,
    for_each_tool_mode,
)


def send_round_trip(provider, text="", name="search_logs", arguments="{}", **server_settings):
    """Return the reply with this content, after checking that it can be hashed and sent back."""
    answer = Message("assistant", text, (ToolCall("x", name, arguments),))
    with connect_to_fake(provider, answer=lambda _: answer, **server_settings) as (server, send):
        reply = send(FIRST_REQUEST)
        send(build_next_request(FIRST_REQUEST, reply))
    assert encode_message(reply.message)
    assert len(server.requests) == 2
    return reply


@for_each_provider
def test_lone_surrogate_in_text_is_replaced(provider):
    reply = send_round_trip(provider, text="Down \ud83d, up 😀")
    assert reply.message.text == "Down ?, up 😀"
    assert reply.usage


@for_each_provider
@for_each_tool_mode
@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_lone_surrogate_in_arguments_is_replaced(provider, tools, ensure_ascii):
    arguments = json.dumps({"\udc00": "\ud83d 😀"}, ensure_ascii=ensure_ascii)
    (call,) = send_round_trip(provider, arguments=arguments, tools=tools).message.calls
    assert json.loads(call.arguments) == {"?": "? 😀"}


def test_lone_surrogate_in_reasoning_is_replaced():
    reply = send_round_trip(
        "compatible", edit_body=lambda body: body["choices"][0]["message"].update(reasoning="\ud83d")
    )
    assert reply.message.echo["kept"] == {"reasoning": "?"}


@for_each_provider
@pytest.mark.parametrize(
    ("name", "expected_name"), [("search logs\ud83d", "search-logs-"), ("", "_"), ("a" * 200, "a" * 64)]
)
def test_invalid_tool_name_is_sanitized(provider, name, expected_name):
    assert send_round_trip(provider, name=name).message.calls[0].name == expected_name


@for_each_provider
@for_each_tool_mode
@pytest.mark.parametrize("value", ["[" * 300 + "]" * 300, "9" * 30, "1e999"], ids=["deep", "integer", "infinite"])
def test_extreme_argument_is_accepted(provider, tools, value):
    assert send_round_trip(provider, arguments=f'{{"service": {value}}}', tools=tools, bytes_per_token=2).message.calls

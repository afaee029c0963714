"""Conversations and replies, which every adapter must handle alike."""

import itertools
import json
import random
from dataclasses import replace

import pytest

from rcalab.models.errors import ProviderError
from rcalab.models.messages import Message, Reply, ToolCall
from tests.fakes.server import KEY, ODD_REPLIES, ODD_USAGE
from tests.models.conversations import (
    API_VARIANTS,
    FIRST_REQUEST,
    build_next_request,
    connect_to_fake,
    for_each_api,
    for_each_provider,
    for_each_tool_mode,
    send_with_faults,
)


@for_each_api
@for_each_tool_mode
def test_conversation_round_trip(api, tools):
    with connect_to_fake(**API_VARIANTS[api], tools=tools) as (server, send):
        first_reply = send(FIRST_REQUEST)
        second_reply = send(build_next_request(FIRST_REQUEST, first_reply, "Answer now."))
    assert [call.name for call in first_reply.message.calls + second_reply.message.calls] == ["search_logs", "submit"]
    first_request, second_request = server.requests
    assert replace(first_request, tools=()) == replace(FIRST_REQUEST, tools=())
    # DeepSeek accepts no response schema, so in JSON mode nothing can force the submit tool.
    assert second_request.final == (api != "deepseek" or tools != "json")
    assert second_request.messages[2].text.startswith("[o1] 3 errors")
    assert second_request.messages[-1].text.endswith("Answer now.")


@for_each_api
@for_each_tool_mode
def test_usage_equals_billed_usage(api, tools):
    with connect_to_fake(**API_VARIANTS[api], tools=tools, cached=0.5, cache_write=0.5) as (server, send):
        first_reply = send(FIRST_REQUEST)
        second_reply = send(build_next_request(FIRST_REQUEST, first_reply))
    assert [first_reply.usage, second_reply.usage] == [usage for _, usage in server.billed]
    assert second_reply.usage.cached > 0
    assert second_reply.usage.thinking == 20


@pytest.mark.slow
@for_each_api
@for_each_tool_mode
def test_conversation_stays_valid_after_unusual_replies(api, tools):
    rng = random.Random(api + tools)
    faults = rng.sample(ODD_REPLIES * 2, len(ODD_REPLIES) * 2)
    settings = {**API_VARIANTS[api], "fault": lambda index, _: faults[index], "thinking": rng.choice([0, 20])}
    request = FIRST_REQUEST
    with connect_to_fake(**settings, tools=tools) as (server, send):
        for _ in faults:
            reply = send(request)
            assert isinstance(reply, Reply), reply
            _, billed_usage = server.billed[-1]
            assert reply.usage in (None, billed_usage)
            assert billed_usage.output <= FIRST_REQUEST.max_output_tokens
            request = build_next_request(request, reply, rng.choice([None, None, "Answer now."]))
    call_ids = [call.id for message in request.messages for call in message.calls]
    assert all(call_ids)
    assert len(set(call_ids)) == len(call_ids)
    assert KEY not in repr(request)


@pytest.mark.slow
@pytest.mark.parametrize("direction", [1, -1])
def test_conversation_can_switch_models(direction):
    servers = [
        *API_VARIANTS.values(),
        {"provider": "gemini", "name": "gemini-3.8-flash"},
        {"provider": "openai", "name": "gpt-6.1-sol"},
    ]
    invalid_calls = (ToolCall("a", "search_logs", '{"service": '), ToolCall("b", "search_logs", "[]"))
    request = build_next_request(FIRST_REQUEST, Reply(Message("assistant", "Looking.", invalid_calls), None))
    for tools, server_settings in list(itertools.product(["native", "json"], servers))[::direction]:
        with connect_to_fake(**server_settings, tools=tools) as (server, send):
            reply = send(request)
        received_roles = [message.role for message in server.requests[0].messages]
        assert received_roles == [message.role for message in request.messages]
        request = build_next_request(request, reply)


@pytest.mark.parametrize(("api", "reasoning"), [("gemini", "dHR0dHR0"), ("openai", "t" * 80), ("deepseek", "t" * 80)])
@for_each_tool_mode
def test_reasoning_is_sent_back(api, reasoning, tools):
    with connect_to_fake(**API_VARIANTS[api], tools=tools) as (server, send):
        send(build_next_request(FIRST_REQUEST, send(FIRST_REQUEST)))
    assert reasoning in json.dumps(server.bodies[1])


def test_openrouter_reasoning_details_are_sent_back():
    with connect_to_fake("compatible", fault=lambda *_: "reasoning_details") as (server, send):
        send(build_next_request(FIRST_REQUEST, send(FIRST_REQUEST)))
    assert server.bodies[1]["messages"][2]["reasoning_details"] == [{"data": "encrypted"}]


@for_each_provider
def test_dropped_calls_are_not_sent_back(provider):
    with connect_to_fake(provider) as (server, send):
        reply = send(FIRST_REQUEST)
        send(build_next_request(FIRST_REQUEST, replace(reply, message=replace(reply.message, calls=()))))
    assert server.requests[1].messages[1].calls == ()


@for_each_api
@for_each_tool_mode
def test_consecutive_user_messages_are_accepted(api, tools):
    request = replace(FIRST_REQUEST, messages=(*FIRST_REQUEST.messages, Message("user", "Call a tool.")))
    with connect_to_fake(**API_VARIANTS[api], tools=tools) as (server, send):
        assert send(request).message.calls
    assert server.requests[0].messages[-1].text.endswith("Call a tool.")


@for_each_provider
def test_argument_keys_are_preserved(provider):
    arguments = {"snake_case": None, "camelCase": {"a_b": [1, None, "é"]}, "parts": []}
    answer = Message("assistant", "Looking.", (ToolCall("x", "search_logs", json.dumps(arguments)),))
    with connect_to_fake(provider, answer=lambda _: answer) as (server, send):
        reply = send(FIRST_REQUEST)
        send(build_next_request(FIRST_REQUEST, reply))
    for message in (reply.message, server.requests[1].messages[1]):
        assert message.text == "Looking."
        assert json.loads(message.calls[0].arguments) == arguments


@for_each_provider
@for_each_tool_mode
def test_request_without_tools_returns_text(provider, tools):
    with connect_to_fake(provider, tools=tools) as (_, send):
        assert send(replace(FIRST_REQUEST, system="", tools=())).message.text == "Hello."


COMMON_FINISH_REASONS = {
    "length": "length",
    "truncated": "length",
    "refusal": "refused",
    "content_filter": "refused",
    "prose": "stop",
    "empty": "stop",
}
PROVIDER_FINISH_REASONS = {
    "gemini": {
        "malformed": "malformed",
        "unknown_finish": "malformed",
        "unexpected_tool_call": "malformed",
        "malformed_response": "malformed",
        "blocked_prompt": "refused",
        "recitation": "refused",
        "escalation": "refused",
        "only_usage": "stop",
        "continuation": "length",
        "new_field": "stop",
    },
    "openai": {
        "malformed": "stop",
        "unknown_finish": "malformed",
        "invalid_prompt": "refused",
        "bio_policy": "refused",
        "misalignment": "refused",
        "failed_by_policy": "refused",
    },
    "compatible": {
        "malformed": "stop",
        "unknown_finish": "stop",
        "tool_use_failed": "malformed",
        "native_malformed": "malformed",
        "moderation": "refused",
        "only_usage": "stop",
    },
}


@for_each_provider
def test_finish_reasons(provider):
    expected = COMMON_FINISH_REASONS | PROVIDER_FINISH_REASONS[provider]
    replies, _ = send_with_faults(provider, expected)
    assert {fault: reply.finish for fault, reply in replies.items()} == expected


@for_each_provider
def test_thinking_can_use_the_whole_output_limit(provider):
    replies, _ = send_with_faults(provider, ["length"])
    assert replies["length"].usage.output == replies["length"].usage.thinking == FIRST_REQUEST.max_output_tokens


@pytest.mark.parametrize(("provider", "has_usage"), [("gemini", False), ("openai", True), ("compatible", True)])
def test_usage_of_malformed_call(provider, has_usage):
    replies, _ = send_with_faults(provider, ["malformed"])
    assert (replies["malformed"].usage is not None) == has_usage


@pytest.mark.parametrize(
    ("provider", "faults"), [("gemini", ODD_USAGE), ("openai", ODD_USAGE), ("compatible", (*ODD_USAGE, "zero_usage"))]
)
def test_inconsistent_usage_is_discarded(provider, faults):
    replies, _ = send_with_faults(provider, faults)
    for fault, reply in replies.items():
        assert reply.usage is None, fault
        assert reply.message.calls, fault


@pytest.mark.parametrize(
    ("provider", "fault"),
    [
        ("gemini", "tool_use_tokens"),
        ("gemini", "new_field"),
        ("openai", "no_details"),
        ("openai", "no_encrypted_content"),
        ("compatible", "no_details"),
        ("compatible", "thinking_only_in_total"),
        ("compatible", "object_arguments"),
        ("compatible", "same_ids"),
    ],
)
def test_response_variant_is_normalized(provider, fault):
    with connect_to_fake(provider, fault=lambda *_: fault) as (server, send):
        first_reply = send(FIRST_REQUEST)
        second_reply = send(build_next_request(FIRST_REQUEST, first_reply))
    assert json.loads(first_reply.message.calls[0].arguments) == {"service": "cartservice"}
    assert first_reply.message.calls[0].id != second_reply.message.calls[0].id
    _, billed_usage = server.billed[1]
    assert second_reply.usage.input == billed_usage.input
    assert second_reply.usage.output == billed_usage.output


def generate_corruptions(value):
    """Yield copies of the JSON data `value`, each with one nested field replaced by a value of another type."""
    if not isinstance(value, dict | list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        for replacement in (None, 7, [{}], *generate_corruptions(value[key])):
            corrupted = value.copy()
            corrupted[key] = replacement
            yield corrupted


@pytest.mark.slow
@for_each_provider
def test_corrupted_body_is_parsed_or_reported_lost(provider, monkeypatch):
    answer = Message("assistant", "Looking.", (ToolCall("x", "search_logs", '{"a": 1}'),))
    with connect_to_fake(provider, answer=lambda _: answer) as (server, send):
        encode_completion = server.dialect.encode_completion
        valid_bodies = []

        def record_body(completion):
            valid_bodies.append(encode_completion(completion))
            return valid_bodies[-1]

        monkeypatch.setattr(server.dialect, "encode_completion", record_body)
        send(FIRST_REQUEST)
        # The rules are disabled, because a server accepts the data that it sent itself.
        monkeypatch.setattr(server.dialect, "decode_request", lambda *_: (server.name, FIRST_REQUEST, None))
        for body in generate_corruptions(valid_bodies[0]):
            monkeypatch.setattr(server.dialect, "encode_completion", lambda _, body=body: body)
            outcome = send(FIRST_REQUEST)
            if isinstance(outcome, ProviderError):
                assert outcome.kind == "lost"
            else:
                assert isinstance(outcome.message.text, str)
                assert isinstance(send(build_next_request(FIRST_REQUEST, outcome)), Reply)

"""What a server reports about a reply: its tokens, its cost and its model."""

from dataclasses import replace
from decimal import Decimal

import pytest

from rcalab.models.messages import Message, Usage
from tests.models.conversations import FIRST_REQUEST, connect_to_fake, for_each_provider, for_each_tool_mode

LONG_TEXT = "frontend: connection refused by cartservice\n" * 20


def send_with_usage(counts, request=FIRST_REQUEST, **server_settings):
    """Return the reply of a Chat Completions server that adds `counts` to its usage."""

    def set_usage(body):
        body["usage"] = {"prompt_tokens": 1000, "completion_tokens": 400} | counts

    with connect_to_fake("compatible", edit_body=set_usage, **server_settings) as (_, send):
        return send(request)


@for_each_provider
@for_each_tool_mode
def test_one_token_each_way_is_discarded(provider, tools):
    with connect_to_fake(provider, tools=tools, fault=lambda *_: "one_token") as (_, send):
        reply = send(FIRST_REQUEST)
    assert reply.usage is None
    assert reply.message.calls


def test_input_count_too_low_for_text_is_discarded():
    assert send_with_usage({"prompt_tokens": 50}, replace(FIRST_REQUEST, system=LONG_TEXT)).usage is None


def test_output_count_too_low_for_text_is_discarded():
    assert send_with_usage({"completion_tokens": 50}, answer=lambda _: Message("assistant", LONG_TEXT)).usage is None


def test_output_count_too_low_for_reasoning_is_discarded():
    def set_field(body):
        body["choices"][0]["message"]["reasoning_content"] = LONG_TEXT

    with connect_to_fake("compatible", edit_body=set_field) as (_, send):
        assert send(FIRST_REQUEST).usage is None


def test_repeated_characters_need_few_tokens():
    assert send_with_usage({"prompt_tokens": 50}, replace(FIRST_REQUEST, system="-" * 1000)).usage == Usage(50, 400)


def test_count_above_any_context_window_is_discarded():
    assert send_with_usage({"prompt_tokens": 10**17}).usage is None


@pytest.mark.parametrize(
    ("counts", "expected_usd"),
    [
        ({"cost": 0.05}, Decimal("0.05")),
        ({"cost": 0.05, "cost_details": {"upstream_inference_cost": 0.05}}, Decimal("0.05")),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, Decimal("0.21")),
        ({"cost": 0.01, "is_byok": True}, None),
        *(({"cost": cost}, None) for cost in (None, 0, 1e-9, -1, 1e300, True, "0.05")),
    ],
)
def test_reported_cost(counts, expected_usd):
    assert send_with_usage(counts).billed_usd == expected_usd


@for_each_provider
@for_each_tool_mode
def test_served_model_is_reported(provider, tools):
    def set_field(body):
        body["modelVersion" if provider == "gemini" else "model"] = "successor-2027"

    with connect_to_fake(provider, tools=tools, edit_body=set_field) as (_, send):
        assert send(FIRST_REQUEST).served_model == "successor-2027"

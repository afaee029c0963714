"""Tests against a real local llama-server. RCALAB_TEST_LLAMA holds its URL, such as http://127.0.0.1:8080/v1."""

import json
import os
from dataclasses import replace

import pytest

from rcalab.models.messages import Message
from tests.models.conversations import FIRST_REQUEST, SERVICE_SCHEMA, build_next_request, open_client

BASE_URL = os.environ.get("RCALAB_TEST_LLAMA")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not BASE_URL, reason="Set RCALAB_TEST_LLAMA to the URL of a llama-server."),
]


@pytest.fixture
def send():
    with open_client({"provider": "compatible", "name": "local", "base_url": BASE_URL, "tools": "json"}, {}) as send:
        yield lambda request: send(replace(request, temperature=0), timeout=900)


def test_replies_follow_the_schema(send):
    first_reply = send(FIRST_REQUEST)
    assert first_reply.message.calls[0].name in ("search_logs", "submit")
    (call,) = send(build_next_request(FIRST_REQUEST, first_reply, "Answer now.")).message.calls
    assert call.name == "submit"
    assert set(json.loads(call.arguments)["ranking"]) <= set(SERVICE_SCHEMA["enum"])


def test_prefix_is_cached(send):
    first_reply = send(FIRST_REQUEST)
    second_reply = send(build_next_request(FIRST_REQUEST, first_reply, "Answer now."))
    assert second_reply.usage.input > second_reply.usage.cached >= first_reply.usage.input


def test_output_limit_is_enforced(send):
    reply = send(replace(FIRST_REQUEST, max_output_tokens=4))
    assert reply.finish == "length"
    assert reply.usage.output == 4
    assert reply.message.calls == ()


def test_long_request_overflows(send):
    assert send(replace(FIRST_REQUEST, messages=(Message("user", "7 " * 150_000),))).kind == "overflow"

import json
from dataclasses import replace

import pytest

from rcalab.models.messages import Message
from tests.models.conversations import FIRST_REQUEST, SEARCH_TOOL, SUBMIT_TOOL, build_next_request, connect_to_fake

ACTION = '{"tool": "search_logs", "arguments": {"service": "frontend"}}'


@pytest.fixture(scope="module")
def server():
    """A server that has received a first request and a final one."""
    with connect_to_fake("compatible", tools="json") as (server, send):
        send(build_next_request(FIRST_REQUEST, send(FIRST_REQUEST), "Answer now."))
    return server


def test_prompt_lists_tool_signatures(server):
    assert server.bodies[0]["messages"][0]["content"].splitlines()[-2:] == [
        "- search_logs {service: string, default?: string (words to find), level?: error|any}: Find log lines.",
        "- submit {ranking: [string], confidence: number 0..1}: Give the answer.",
    ]
    assert not any("tools" in body for body in server.bodies)


def test_later_request_extends_the_earlier_one(server):
    first_messages, second_messages = (body["messages"] for body in server.bodies)
    assert second_messages[:2] == first_messages
    assert [message["role"] for message in second_messages[2:]] == ["assistant", "user"]


def test_final_schema_allows_only_the_submit_tool(server):
    tools = [replace(tool, description="") for tool in (SEARCH_TOOL, SUBMIT_TOOL)]
    assert [list(request.tools) for request in server.requests] == [tools, tools[1:]]


def parse_model_text(text):
    """Return the Reply for a model that writes `text`, after checking that `text` is sent back unchanged."""
    with connect_to_fake("compatible", tools="json", answer=lambda _: Message("assistant", text)) as (server, send):
        reply = send(FIRST_REQUEST)
        send(build_next_request(FIRST_REQUEST, reply))
    assert server.bodies[1]["messages"][2]["content"] == text
    return reply


@pytest.mark.parametrize("text", [f'{{"action": {ACTION}}}', ACTION, f"Sure.\n```json\n{ACTION}\n```"])
def test_action_becomes_tool_call(text):
    (call,) = parse_model_text(text).message.calls
    assert call.name == "search_logs"
    assert json.loads(call.arguments) == {"service": "frontend"}


@pytest.mark.parametrize("text", ["The frontend.", ACTION[:-1], '{"action": "submit"}', '{"action": {}}', "} {"])
def test_other_text_is_malformed(text):
    reply = parse_model_text(text)
    assert reply.finish == "malformed"
    assert reply.message == Message("assistant", text)
    assert reply.usage.output > 0

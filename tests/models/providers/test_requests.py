"""The settings, schemas and vendor-specific fields that each adapter sends."""

import json
from dataclasses import replace

import pytest

from rcalab.models.messages import Message, Reply, ToolCall, ToolSchema
from tests.fakes.server import FakeServer
from tests.fakes.wire import PLACEHOLDER_SIGNATURE, list_enum_sizes
from tests.models.conversations import (
    API_VARIANTS,
    FIRST_REQUEST,
    SEARCH_TOOL,
    SUBMIT_TOOL,
    build_next_request,
    connect_to_fake,
    for_each_api,
    open_client,
    send_with_faults,
)

VERTEX_NAME = "google/gemini-3.1-flash-lite"


@pytest.mark.parametrize(
    ("api", "thinking", "expected_json"),
    [
        ("gemini", "low", '"LOW"'),
        ("openai", "none", '"reasoning": {"effort": "none"}'),
        ("compatible", "low", '"reasoning_effort": "low"'),
        ("deepseek", "none", '"thinking": {"type": "disabled"}'),
    ],
)
def test_explicit_settings_are_sent(api, thinking, expected_json):
    with (
        FakeServer(**API_VARIANTS[api]) as server,
        open_client(server.model | {"thinking": thinking}, server.env) as send,
    ):
        send(replace(FIRST_REQUEST, temperature=0))
    assert expected_json in json.dumps(server.bodies[0])
    assert server.requests[0].temperature == 0


@for_each_api
def test_default_settings_are_not_sent(api):
    with connect_to_fake(**API_VARIANTS[api]) as (server, send):
        send(FIRST_REQUEST)
    for setting in ("temperature", "thinking", "effort", "seed"):
        assert setting not in json.dumps(server.bodies[0])


def test_openai_request_overrides_account_defaults():
    _, server = send_with_faults("openai", [None])
    assert server.bodies[0]["store"] is False
    assert server.bodies[0]["service_tier"] == "default"


def test_openai_receives_complete_schemas():
    _, server = send_with_faults("openai", [None])
    assert server.requests[0].tools == (SEARCH_TOOL, SUBMIT_TOOL)


def test_gemini_receives_only_supported_keywords():
    _, server = send_with_faults("gemini", [None])
    search_tool, submit_tool = server.requests[0].tools
    assert search_tool.parameters["properties"]["default"] == {"type": "string", "description": "words to find"}
    assert submit_tool == SUBMIT_TOOL


def test_vertex_signature_is_sent_back():
    with connect_to_fake("compatible", name=VERTEX_NAME) as (server, send):
        send(build_next_request(FIRST_REQUEST, send(FIRST_REQUEST)))
    (call,) = server.bodies[1]["messages"][2]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": f"signature of {VERTEX_NAME}"}}


def test_call_of_another_model_gets_placeholder_signature_on_vertex():
    reply = Reply(Message("assistant", calls=(ToolCall("a", "search_logs", "{}"),)), None)
    with connect_to_fake("compatible", name=VERTEX_NAME) as (server, send):
        send(build_next_request(FIRST_REQUEST, reply))
    assert PLACEHOLDER_SIGNATURE in json.dumps(server.bodies[0])


def test_mistral_gets_final_prompt_in_tool_result():
    with connect_to_fake("compatible", name="mistralai/Mistral-Small-3.2") as (server, send):
        send(build_next_request(FIRST_REQUEST, send(FIRST_REQUEST), "Answer now."))
    assert server.bodies[1]["messages"][-1]["content"] == "[o1] 3 errors\n\nAnswer now."


def test_mistral_rejection_names_the_remedy():
    with FakeServer("compatible") as server, open_client(server.model, server.env) as send:
        server.handle_request = lambda *_: server.dialect.build_error(400, "Unexpected role 'user' after role 'tool'")
        assert "`tools: json`" in str(send(FIRST_REQUEST))


@pytest.mark.parametrize("name", ["o4-mini", "gpt-5-mini"])
def test_openai_reasoning_model_gets_max_completion_tokens(name):
    _, server = send_with_faults("compatible", [None], name=name)
    assert server.bodies[0]["max_completion_tokens"] == FIRST_REQUEST.max_output_tokens


def test_openrouter_gets_max_price():
    _, server = send_with_faults("compatible", [None], openrouter=True)
    assert server.bodies[0]["provider"] == {"max_price": {"prompt": 0.25, "completion": 1.5, "request": 0}}


def send_json_request(provider, name, service_count):
    """Send nine tools and a ranking, each with an enum of `service_count` services. Return the tools received."""
    service = {"type": "string", "enum": [f"service-{index}" for index in range(service_count)]}
    ranking = {"type": "array", "items": service, "maxItems": service_count}
    tools = [
        ToolSchema(f"tool{index}", "", {"type": "object", "properties": {"service": service}}) for index in range(9)
    ]
    tools.append(ToolSchema("submit", "", {"type": "object", "properties": {"ranking": ranking}}))
    with connect_to_fake(provider, tools="json", name=name) as (server, send):
        send(replace(FIRST_REQUEST, tools=tuple(tools)))
    return server.requests[0].tools


@pytest.mark.parametrize(
    ("provider", "name", "service_count", "expected_enum_count"),
    [
        ("gemini", None, 5, 10),
        ("gemini", None, 68, 1),
        ("compatible", VERTEX_NAME, 68, 1),
        ("openai", None, 68, 10),
        ("openai", None, 200, 4),
        ("compatible", "o4-mini", 200, 4),
        ("compatible", None, 200, 10),
    ],
)
def test_response_schema_keeps_the_enums_that_fit(provider, name, service_count, expected_enum_count):
    tools = send_json_request(provider, name, service_count)
    assert sum(len(list_enum_sizes(tool.parameters)) for tool in tools) == expected_enum_count
    assert list_enum_sizes(tools[-1].parameters) == [service_count]


def test_openai_response_schema_is_strict():
    with connect_to_fake("openai", tools="json") as (server, send):
        send(FIRST_REQUEST)
    assert server.bodies[0]["text"]["format"]["strict"] is True
    assert {"type": "null"} in server.requests[0].tools[0].parameters["properties"]["default"]["anyOf"]


def test_openai_response_schema_with_mapping_is_not_strict():
    scores = {"type": "object", "additionalProperties": {"type": "number"}}
    tool = ToolSchema("submit", "", {"type": "object", "properties": {"scores": scores}})
    with connect_to_fake("openai", tools="json") as (server, send):
        send(replace(FIRST_REQUEST, tools=(tool,)))
    assert server.bodies[0]["text"]["format"]["strict"] is False
    assert server.requests[0].tools == (tool,)

"""Tests of the fake server itself. Each rule rejects a request that differs from a valid one in a single field."""

import base64
import json
import math

import httpx2
import pytest

from tests.fakes.chat import OPENROUTER_PATH
from tests.fakes.gemini import build_signature
from tests.fakes.server import KEY, FakeServer, generate_example
from tests.fakes.wire import PLACEHOLDER_SIGNATURE

SCHEMA = {"type": "object", "properties": {"service": {"type": "string"}}}
CLOSED_SCHEMA = SCHEMA | {"additionalProperties": False}


def build_gemini_request(model):
    signature = base64.b64encode(build_signature(model, b"thought")).decode()
    calls = [{"functionCall": {"id": name, "name": "look", "args": {}}} for name in "ab"]
    results = [{"functionResponse": {"id": name, "name": "look", "response": {"output": "ok"}}} for name in "ab"]
    return f"/v1beta/models/{model}:generateContent", {
        "contents": [
            {"role": "user", "parts": [{"text": "Go."}]},
            {"role": "model", "parts": [calls[0] | {"thoughtSignature": signature}, calls[1]]},
            {"role": "user", "parts": results},
        ],
        "tools": [{"functionDeclarations": [{"name": "look", "parameters_json_schema": SCHEMA}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "AUTO" if "2.5" in model else "ANY"}},
        "generationConfig": {},
    }


def build_openai_request(model):
    return "/v1/responses", {
        "model": model,
        "input": [
            {"role": "user", "content": "Go."},
            {"type": "reasoning", "id": "rs_r1", "summary": [], "encrypted_content": f"{model}:encrypted"},
            {"type": "message", "id": "msg_r1_", "role": "assistant", "phase": "commentary", "content": "Looking."},
            {"type": "function_call", "id": "fc_r1_0", "call_id": "a", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "ok"},
        ],
        "tools": [{"type": "function", "name": "look", "description": "", "parameters": SCHEMA, "strict": False}],
    }


def build_compatible_request(model):
    call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    call["extra_content"] = {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}
    return "/v1/chat/completions", {
        "model": model,
        "messages": [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": "", "reasoning_content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "ok"},
        ],
        "tools": [{"type": "function", "function": {"name": "look", "description": "", "parameters": SCHEMA}}],
    } | ({"reasoning_effort": "none"} if model == "gpt-6-luna" else {})


REQUEST_BUILDERS = {
    "gemini": build_gemini_request,
    "openai": build_openai_request,
    "compatible": build_compatible_request,
}
DELETED = object()
LITE = ("gemini", "gemini-3.1-flash-lite")
FLASH = ("gemini", "gemini-3.8-flash")
GEMINI_2 = ("gemini", "gemini-2.5-flash")
LUNA = ("openai", "gpt-6-luna")
DEEPSEEK = ("compatible", "deepseek-flash")
VERTEX = ("compatible", "google/gemini-3.1-flash-lite")
LARGE_ENUM_SCHEMA = CLOSED_SCHEMA | {"properties": {"service": {"enum": list(range(1001))}}, "required": ["service"]}
TOOL = "tools.0.functionDeclarations.0"
THINKING = "generationConfig.thinkingConfig"
# The rule, the provider and model, the path of the field, and its invalid value.
VIOLATIONS = [
    (1, LITE, "contents.1.parts.0.thoughtSignature", DELETED),
    (2, LITE, "contents.1.parts.0.thoughtSignature", "AAAA"),
    (2, LITE, "contents.1.parts.0.thoughtSignature", base64.b64encode(build_signature(FLASH[1], b"thought")).decode()),
    (3, LITE, "contents.2.parts.1", DELETED),
    (4, LITE, "contents.0", DELETED),
    (4, LITE, "contents.1", DELETED),
    (4, LITE, "contents.2.parts", [{"text": "Answer now."}]),
    (5, FLASH, "contents.2.parts.2", {"text": "Answer now."}),
    (5, FLASH, "contents.3", {"role": "model", "parts": [{"text": "Well,"}]}),
    (6, LITE, "contents.2.parts.0.functionResponse.response", "ok"),
    (7, LITE, "contents.2.parts.0.functionResponse.id", "c"),
    (7, LITE, "contents.2.parts.0.functionResponse.name", "other"),
    (8, LITE, "generationConfig.responseMimeType", "application/json"),
    (8, GEMINI_2, "generationConfig.responseMimeType", "application/json"),
    (8, LITE, "generationConfig.responseJsonSchema", SCHEMA),
    (8, GEMINI_2, "toolConfig.functionCallingConfig.allowedFunctionNames", ["look"]),
    (9, LITE, THINKING, {"thinking_level": "LOW", "thinkingBudget": 100}),
    (9, GEMINI_2, THINKING, {"thinking_level": "LOW"}),
    (9, FLASH, THINKING, {"thinkingLevel": "MINIMAL"}),
    (9, LITE, THINKING, {"thinking_level": "XHIGH"}),
    (9, LITE, "generationConfig.presencePenalty", 1),
    (10, LITE, TOOL, {"name": "look", "parameters": CLOSED_SCHEMA}),
    (10, LITE, f"{TOOL}.parameters", SCHEMA),
    (10, LITE, f"{TOOL}.parameters_json_schema", {"type": "string"}),
    (10, LITE, f"{TOOL}.parameters_json_schema.properties.service.pattern", "a"),
    (10, LITE, f"{TOOL}.name", "1look"),
    (11, LITE, "headers.x-server-timeout", "9"),
    (12, ("compatible", "gpt-6-luna"), "reasoning_effort", DELETED),
    (13, LUNA, "input.1.encrypted_content", DELETED),
    (13, LUNA, "input.1.encrypted_content", "o3:encrypted"),
    (14, LUNA, "input.1", DELETED),
    (14, LUNA, "input.2", {"role": "user", "content": "Well?"}),
    (14, LUNA, "input.2.phase", DELETED),
    (14, LUNA, "input.4", DELETED),
    (14, DEEPSEEK, "messages.2", DELETED),
    (15, LUNA, "input.1.status", None),
    (16, LUNA, "tools.0.strict", True),
    (16, LUNA, "tools.0.strict", DELETED),
    (16, LUNA, "text", {"format": {"schema": CLOSED_SCHEMA, "strict": True}}),
    (17, LUNA, "max_tokens", 100),
    (17, ("compatible", "o4-mini"), "max_tokens", 100),
    (18, LUNA, "temperature", 0),
    (18, ("compatible", "o4-mini"), "top_p", 0.5),
    (18, ("openai", "gpt-6.1-sol"), "reasoning", {"effort": "none"}),
    (19, DEEPSEEK, "messages.1.reasoning_content", DELETED),
    (20, DEEPSEEK, "tool_choice", "required"),
    (20, DEEPSEEK, "response_format", {"type": "json_schema"}),
    (16, LUNA, "text", {"format": {"schema": LARGE_ENUM_SCHEMA, "strict": True}}),
    (21, LITE, "generationConfig", {"responseMimeType": "application/json", "responseJsonSchema": LARGE_ENUM_SCHEMA}),
    (21, VERTEX, "response_format", {"json_schema": {"schema": {"type": "array", "maxItems": 68}}}),
    (22, VERTEX, "messages.1.tool_calls.0.extra_content", DELETED),
    (23, ("compatible", "mistral-small"), "messages.3", {"role": "user", "content": "Answer now."}),
    (24, DEEPSEEK, "provider", {"max_price": {}}),
    (25, LITE, "contents.1.parts.0.functionCall.name", "look up"),
    (25, LUNA, "input.3.name", "functions.look"),
    (25, DEEPSEEK, "messages.1.tool_calls.0.function.name", ""),
]


@pytest.fixture(scope="module")
def client():
    with httpx2.Client() as client:
        yield client


def post_request(client, server, path, body):
    """Post `body`. Its key `headers`, if there is one, is sent as HTTP headers instead."""
    headers = {"x-goog-api-key": KEY, "authorization": f"Bearer {KEY}"} | body.pop("headers", {})
    return client.post(server.root + path, json=body, headers=headers)


def replace_field(body, field_path, value):
    """Return a copy of `body` with the field at the dotted `field_path` set, appended or deleted."""
    modified_body = json.loads(json.dumps(body)) | {"headers": {}}
    *parent_keys, last_key = (int(key) if key.isdigit() else key for key in field_path.split("."))
    parent = modified_body
    for key in parent_keys:
        parent = parent[key]
    if value is DELETED:
        del parent[last_key]
    elif last_key == len(parent):
        parent.append(value)
    else:
        parent[last_key] = value
    return modified_body


@pytest.mark.parametrize(("rule", "model", "field_path", "value"), VIOLATIONS)
def test_violation_is_rejected(client, rule, model, field_path, value):
    provider, model_name = model
    path, body = REQUEST_BUILDERS[provider](model_name)
    with FakeServer(provider) as server:
        assert post_request(client, server, path, body).status_code == 200
        assert post_request(client, server, path, replace_field(body, field_path, value)).status_code in (400, 404)
    assert [violation.partition(":")[0] for violation in server.violations] == [f"rule {rule}"]
    assert len(server.billed) == 1


def test_every_rule_is_covered():
    assert {rule for rule, *_ in VIOLATIONS} == set(range(1, 26))


def test_openrouter_requires_max_price(client):
    _, body = build_compatible_request("deepseek-flash")
    with FakeServer("compatible", openrouter=True) as server:
        post_request(client, server, f"{OPENROUTER_PATH}/chat/completions", body)
    assert server.violations == ["rule 24: max_price is for OpenRouter"]


@pytest.mark.parametrize(("field", "expected_tokens"), [("max_tokens", 200), ("max_completion_tokens", 5000 + 2)])
def test_only_max_tokens_limits_compatible_output(client, field, expected_tokens):
    path, body = build_compatible_request("deepseek-flash")
    with FakeServer("compatible", thinking=5000, bytes_per_token=3) as server:
        post_request(client, server, path, body | {field: 200})
    ((_, usage),) = server.billed
    assert usage.output == expected_tokens


def test_input_tokens_follow_body_size(client):
    with FakeServer("compatible", bytes_per_token=3) as server:
        response = post_request(client, server, *build_compatible_request("deepseek-flash"))
    ((_, usage),) = server.billed
    assert usage.input == math.ceil(len(response.request.content) / 3)


def test_unknown_fault_raises_on_exit(client):
    with (
        pytest.raises(ValueError, match="no fault 'ratelimit'"),
        FakeServer("openai", fault=lambda *_: "ratelimit") as server,
        pytest.raises(httpx2.TransportError),
    ):
        post_request(client, server, *build_openai_request("gpt-6-luna"))


def test_example_has_only_required_fields():
    properties = {
        "names": {"type": "array", "items": {"enum": ["a"]}, "minItems": 2},
        "count": {"type": "integer"},
        "optional": {},
    }
    schema = {"type": "object", "properties": properties, "required": ["names", "count"]}
    assert generate_example(schema) == {"names": ["a", "a"], "count": 1}

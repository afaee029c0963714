"""The Chat Completions dialect: rules 12, 14 and 16 to 25. The model's name selects its vendor's rules."""

import json
from itertools import pairwise

from rcalab.models.messages import Message, Request, ToolCall, ToolSchema
from tests.fakes import responses
from tests.fakes.wire import (
    PLACEHOLDER_SIGNATURE,
    check_call_name,
    check_gemini_schema_size,
    check_rule,
    check_strict_schema,
    is_json_object,
    is_openai_reasoning,
    parse_version,
)

DEFAULT_MODEL = "fake-model"
DEFAULT_OUTPUT_LIMIT = 65536
OPENROUTER_PATH = "/openrouter/v1"
FINISH_REASONS = {"length": "length", "content_filter": "content_filter", "unknown_finish": "a_new_reason"}

get_api_key = responses.get_api_key
build_error = responses.build_error


def build_rejections(api_key, retry_after):
    return responses.build_rejections(api_key, retry_after) | {
        "overflow": build_error(400, "request exceeds the available context size", 400, "exceed_context_size_error"),
        "rate_limit_in_200": build_error(200, "Rate limited upstream.", 429),
        "no_credit_in_200": build_error(200, "Payment required.", 402),
        "tool_use_failed": build_error(400, "Failed to call a function.", "tool_use_failed"),
        "moderation": _build_openrouter_error(403, {"reasons": ["violence"], "flagged_input": "kill -9"}),
        "forbidden": _build_openrouter_error(403, {"error_type": "permission_denied"}),
        "in_flight_budget": _build_openrouter_error(
            402, {"reason": "in_flight_budget_exhausted"}, {"retry-after": str(retry_after)}
        ),
    }


def _build_openrouter_error(status, metadata, headers=None):
    return status, {"error": {"code": status, "message": "Rejected.", "metadata": metadata}}, headers or {}


def _build_extra_content(signature):
    return {"google": {"thought_signature": signature}}


def _check_vendor_rules(model, messages, response_schema):
    if model.startswith("google/gemini-3"):
        check_gemini_schema_size(response_schema)
        for first_call in (message["tool_calls"][0] for message in messages if "tool_calls" in message):
            valid_extras = map(_build_extra_content, (f"signature of {model}", PLACEHOLDER_SIGNATURE))
            check_rule(first_call.get("extra_content") in valid_extras, 22, "a call is missing a thought_signature")
    if "mistral" in model.lower():
        role_pairs = pairwise(message["role"] for message in messages)
        check_rule(("tool", "user") not in role_pairs, 23, "Unexpected role 'user' after role 'tool'")


def decode_request(path, headers, body):
    is_openrouter = path == f"{OPENROUTER_PATH}/chat/completions"
    check_rule(is_openrouter or path == "/v1/chat/completions", "path", path, 404)
    check_rule(("max_price" in body.get("provider", {})) == is_openrouter, 24, "max_price is for OpenRouter")
    model = body["model"]
    response_format = body.get("response_format", {})
    json_schema = response_format.get("json_schema", {})
    _check_vendor_rules(model, body["messages"], json_schema.get("schema", {}))
    if json_schema.get("strict"):
        check_strict_schema(json_schema["schema"])
    tool_choice = body.get("tool_choice", "auto")
    functions = [tool["function"] for tool in body.get("tools", ())]
    check_rule(body.get("temperature", 0) is not None, "shape", "temperature is null")
    for function in functions:
        if function.get("strict"):
            check_strict_schema(function["parameters"])
    # As on DeepSeek and Ollama, max_completion_tokens is silently ignored.
    output_limit = body.get("max_tokens", DEFAULT_OUTPUT_LIMIT)
    if is_openai_reasoning(model, body.get("reasoning_effort")):
        check_rule(not functions or parse_version(model) < 5.4, 12, "tools while reasoning need the Responses API")
        check_rule("max_tokens" not in body, 17, "unsupported parameter: max_tokens")
        check_rule(not {"temperature", "top_p"} & set(body), 18, "unsupported parameter: temperature")
        output_limit = body.get("max_completion_tokens", output_limit)
    if model.startswith("deepseek"):
        check_rule(response_format.get("type") != "json_schema", 20, "this response_format is unavailable")
        if body.get("thinking") != {"type": "disabled"}:
            check_rule(tool_choice in ("auto", "none"), 20, "thinking mode does not support this tool_choice")
            for message in body["messages"]:
                if functions and message["role"] == "assistant":
                    check_rule("reasoning_content" in message, 19, "reasoning_content must be passed back")
    request = Request(
        system="".join(message["content"] for message in body["messages"] if message["role"] == "system"),
        messages=_decode_messages(message for message in body["messages"] if message["role"] != "system"),
        tools=tuple(ToolSchema(tool["name"], tool["description"], tool["parameters"]) for tool in functions),
        final=len(functions) == 1 or isinstance(tool_choice, dict),
        max_output_tokens=output_limit,
        temperature=body.get("temperature"),
    )
    return model, request, json_schema.get("schema", response_format or None)


def _decode_messages(raw_messages):
    messages = []
    pending_calls = {}
    for raw_message in raw_messages:
        role = raw_message["role"]
        content = raw_message["content"]
        if role == "tool":
            check_rule(raw_message["tool_call_id"] in pending_calls, 14, "a result without its call")
            messages.append(Message("tool", content, answers=pending_calls.pop(raw_message["tool_call_id"])))
            continue
        check_rule(not pending_calls, 14, "an unanswered call")
        check_rule(not messages or messages[-1].role != role, "shape", "roles must alternate")
        calls = tuple(ToolCall(call["id"], **call["function"]) for call in raw_message.get("tool_calls", ()))
        for call in calls:
            check_call_name(call.name)
        pending_calls = {call.id: call for call in calls if call.id}
        check_rule(len(pending_calls) == len(calls), "shape", "a missing or repeated call id")
        check_rule(all(is_json_object(call.arguments) for call in calls), "shape", "arguments are not a JSON object")
        check_rule(content or calls, "shape", "an empty message")
        messages.append(Message(role, content or "", calls))
    check_rule(not pending_calls, 14, "an unanswered call")
    return tuple(messages)


def encode_completion(completion):
    calls = completion.message.calls
    message = {"role": "assistant", "content": completion.message.text or None}
    for index, call in enumerate(calls):
        tool_call = {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        if call.id:
            tool_call["id"] = f"call_{completion.request_hash}{index}"
        if index == 0 and completion.model.startswith("google/gemini-3"):
            tool_call["extra_content"] = _build_extra_content(f"signature of {completion.model}")
        message.setdefault("tool_calls", []).append(tool_call)
    if completion.finish == "refusal":
        message["refusal"] = "I cannot help with that."
    if completion.model.startswith("deepseek"):
        message["reasoning_content"] = completion.reasoning
    finish_reason = FINISH_REASONS.get(completion.finish, "tool_calls" if calls else "stop")
    usage = completion.usage
    return {
        "model": completion.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": usage.input,
            "prompt_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
            "completion_tokens": usage.output,
            "completion_tokens_details": {"reasoning_tokens": usage.thinking},
            "total_tokens": usage.input + usage.output,
        },
    }


def _remove_thinking_from_output(body):
    body["usage"]["completion_tokens"] -= body["usage"]["completion_tokens_details"]["reasoning_tokens"]


def _convert_arguments_to_objects(body):
    for call in body["choices"][0]["message"].get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])


def _set_constant_call_id(body):
    for call in body["choices"][0]["message"].get("tool_calls", ()):
        call["id"] = "call_0"


BODY_EDITS = {
    "no_usage": lambda body: body.pop("usage"),
    "partial_usage": lambda body: body["usage"].update(completion_tokens=None),
    "odd_usage": lambda body: body["usage"]["prompt_tokens_details"].update(cached_tokens=10**9),
    "negative_usage": lambda body: body["usage"].update(completion_tokens=-1),
    "zero_usage": lambda body: body["usage"].update(
        completion_tokens=0, total_tokens=0, completion_tokens_details=None
    ),
    "one_token": lambda body: body.update(usage={"prompt_tokens": 1, "completion_tokens": 1}),
    "only_usage": lambda body: body.update(choices=[]),
    "no_details": lambda body: body["usage"].update(prompt_tokens_details=None, completion_tokens_details=None),
    "thinking_only_in_total": _remove_thinking_from_output,
    "object_arguments": _convert_arguments_to_objects,
    "same_ids": _set_constant_call_id,
    "reasoning_details": lambda body: body["choices"][0]["message"].update(reasoning_details=[{"data": "encrypted"}]),
    "aborted": lambda body: body["choices"][0].update(finish_reason="abort"),
    "account_disabled": lambda body: body["choices"][0].update(native_finish_reason="PUP_LIMITED_DISABLED"),
    "native_malformed": lambda body: body["choices"][0].update(
        finish_reason="error", native_finish_reason="MALFORMED_FUNCTION_CALL"
    ),
    "failed": lambda body: body["choices"][0].update(finish_reason="error", error={"code": 502, "message": "Gone."}),
}

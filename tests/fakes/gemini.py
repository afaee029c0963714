"""The dialect of Gemini's generateContent: rules 1 to 11, 21 and 25."""

import base64
import hashlib
import json
import re

from rcalab.models.messages import Message, Request, ToolCall, ToolSchema
from tests.fakes.wire import (
    PLACEHOLDER_SIGNATURE,
    check_call_name,
    check_gemini_schema_size,
    check_rule,
    is_json_object,
    iterate_subschemas,
    parse_version,
)

DEFAULT_MODEL = "gemini-3.1-flash-lite"
DEFAULT_OUTPUT_LIMIT = 65536
SIGNATURE_MAGIC = b"\xfb\xff\xfe"  # Encodes differently in the standard and the URL-safe base64 alphabets.
SIGNATURE_HEADER_BYTES = 12
USER_DATA_KEYS = ("args", "response", "parameters", "parametersJsonSchema", "responseJsonSchema")
SCHEMA_KEYWORDS = {
    *("type", "format", "title", "description", "enum", "minimum", "maximum", "anyOf", "oneOf", "$defs", "$ref"),
    *("items", "prefixItems", "minItems", "maxItems", "properties", "additionalProperties", "required"),
}
STATUS_NAMES = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
FINISH_REASONS = {
    "stop": "STOP",
    "length": "MAX_TOKENS",
    "malformed": "MALFORMED_FUNCTION_CALL",
    "refusal": "SAFETY",
    "content_filter": "PROHIBITED_CONTENT",
    "unknown_finish": "A_NEW_REASON",
}


def get_api_key(headers):
    return headers.get("x-goog-api-key")


def build_error(status, message, *details):
    error = {"code": status, "message": message, "status": STATUS_NAMES.get(status, "UNKNOWN")}
    if details:
        error["details"] = details
    return status, {"error": error}, {}


def build_rejections(api_key, retry_after):
    def build_quota_error(period):
        violations = [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]
        return build_error(
            429,
            "You exceeded your current quota, please check your plan and billing details.",
            {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": violations},
            {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{retry_after}s"},
        )

    return {
        "rate_limit": build_quota_error("Minute"),
        "daily_quota": build_quota_error("Day"),
        "no_credit": build_error(429, "Your prepayment credits are depleted."),
        "bad_key": build_error(400, f"API key not valid: {api_key}", {"reason": "API_KEY_INVALID"}),
        "overflow": build_error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
    }


def build_signature(model, reasoning):
    """Return a thought signature: a header that binds the bytes `reasoning` to `model`, and then those bytes."""
    header = SIGNATURE_MAGIC + hashlib.sha256(model.encode() + reasoning).digest()
    return header[:SIGNATURE_HEADER_BYTES] + reasoning


def decode_request(path, headers, body):
    route = re.fullmatch(r"/v1beta/models/([^/:]+):generateContent", path)
    check_rule(route, "path", path, 404)
    model = route[1]
    body = _convert_keys_to_camel_case(body)
    check_rule(float(headers.get("x-server-timeout", 10)) >= 10, 11, "the deadline is under 10 seconds")
    config = body.get("generationConfig", {})
    calling_config = body.get("toolConfig", {}).get("functionCallingConfig", {})
    tools = tuple(
        _decode_tool(declaration) for group in body.get("tools", ()) for declaration in group["functionDeclarations"]
    )
    _check_config(model, config, calling_config, tools)
    request = Request(
        system="".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", ())),
        messages=_decode_messages(model, body["contents"]),
        tools=tools,
        final=bool(tools) and calling_config.get("allowedFunctionNames") == [tools[-1].name],
        max_output_tokens=config.get("maxOutputTokens", DEFAULT_OUTPUT_LIMIT),
        temperature=config.get("temperature"),
    )
    return model, request, config.get("responseJsonSchema")


def _convert_keys_to_camel_case(value):
    """The API accepts its keys in snake case too."""
    if isinstance(value, list):
        return [_convert_keys_to_camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    converted = {}
    for key, child in value.items():
        camel_key = re.sub(r"_(\w)", lambda match: match[1].upper(), key)
        converted[camel_key] = child if camel_key in USER_DATA_KEYS else _convert_keys_to_camel_case(child)
    return converted


def _decode_tool(declaration):
    check_rule(re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", declaration["name"]), 10, "invalid function name")
    legacy_schema = declaration.get("parameters")
    schema = declaration.get("parametersJsonSchema")
    check_rule(not (legacy_schema and schema), 10, "parameters and parameters_json_schema exclude each other")
    for subschema in iterate_subschemas(legacy_schema or {}):
        check_rule(not {"additionalProperties", "$schema", "exclusiveMinimum"} & set(subschema), 10, "unknown name")
    if schema:
        _check_schema(schema)
    return ToolSchema(declaration["name"], declaration.get("description", ""), schema or legacy_schema or {})


def _check_schema(schema):
    check_rule(schema.get("type") == "object", 10, "the root must be an object")
    for subschema in iterate_subschemas(schema):
        unsupported_keywords = set(subschema) - SCHEMA_KEYWORDS
        check_rule(not unsupported_keywords, 10, f"unsupported keywords {unsupported_keywords}")


def _check_config(model, config, calling_config, tools):
    version = parse_version(model)
    is_json_output = config.get("responseMimeType") == "application/json"
    if "responseJsonSchema" in config:
        check_rule(is_json_output, 8, "a response schema needs the JSON MIME type")
        _check_schema(config["responseJsonSchema"])
        check_gemini_schema_size(config["responseJsonSchema"])
    check_rule(not (is_json_output and calling_config.get("mode") == "ANY"), 8, "forced calling with JSON output")
    check_rule(not (is_json_output and tools and version < 3), 8, "tools with JSON output")
    if "allowedFunctionNames" in calling_config:
        check_rule(calling_config.get("mode") in ("ANY", "VALIDATED"), 8, "allowed_function_names in this mode")
    thinking_config = config.get("thinkingConfig", {})
    if level := thinking_config.get("thinkingLevel", "").upper():
        check_rule("thinkingBudget" not in thinking_config, 9, "both a thinking level and a budget")
        check_rule(version >= 3, 9, "this model has no thinking levels")
        is_supported = level in ("LOW", "MEDIUM", "HIGH") or (level == "MINIMAL" and version < 3.7)
        check_rule(is_supported, 9, f"thinking level {level} is not supported")
    check_rule(not {"presencePenalty", "frequencyPenalty"} & set(config), 9, "penalties are not enabled")


def _decode_messages(model, contents):
    messages = []
    pending_calls = []  # Each as it was sent, and decoded.
    previous_role = None
    has_unsigned_call = False  # Since the last user text.
    for index, content in enumerate(contents):
        parts = content.get("parts")
        check_rule(parts and all(any(part.values()) for part in parts), "shape", "empty content")
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        check_rule(results or not pending_calls, 4, "results must directly follow calls")
        if content["role"] == "model":
            call_parts = [part for part in parts if "functionCall" in part]
            check_rule(previous_role == "user" or not call_parts, 4, "calls must follow a user turn or results")
            for part in parts:
                _check_signature(model, part.get("thoughtSignature"))
            if call_parts and "thoughtSignature" not in call_parts[0]:
                has_unsigned_call = True
            pending_calls = [
                (part["functionCall"], _decode_call(part["functionCall"], f"unnamed{index}.{call_index}"))
                for call_index, part in enumerate(call_parts)
            ]
            messages.append(Message("assistant", text, tuple(call for _, call in pending_calls)))
        elif results:
            check_rule(pending_calls, 4, "results must directly follow calls")
            check_rule(len(results) == len(pending_calls), 3, "as many results as calls, in one content")
            # Only models from version 3.6 enforce this rule, but every model accepts a request that follows it.
            check_rule("functionResponse" in parts[-1], 5, "text after results counts as ending with a model turn")
            for result, (raw_call, call) in zip(results, pending_calls, strict=True):
                check_rule(isinstance(result.get("response"), dict), 6, "a response must be an object")
                check_rule(
                    result.get("id") == raw_call.get("id") and result["name"] == call.name, 7, "wrong id or name"
                )
                messages.append(Message("tool", result["response"].get("output", ""), answers=call))
            pending_calls = []
        else:
            messages.append(Message("user", text))
            has_unsigned_call = False
        previous_role = content["role"]
    check_rule(previous_role == "user", 5, "ending with a model turn")
    check_rule(not has_unsigned_call or parse_version(model) < 3, 1, "a function call is missing a thought_signature")
    return tuple(messages)


def _decode_call(raw_call, default_id):
    check_call_name(raw_call["name"])
    return ToolCall(raw_call.get("id", default_id), raw_call["name"], json.dumps(raw_call.get("args", {})))


def _check_signature(model, signature):
    if signature not in (None, PLACEHOLDER_SIGNATURE):
        decoded = base64.urlsafe_b64decode(signature + "==")
        expected = build_signature(model, decoded[SIGNATURE_HEADER_BYTES:])
        check_rule(decoded in (PLACEHOLDER_SIGNATURE.encode(), expected), 2, "Corrupted thought signature")


def encode_completion(completion):
    usage = completion.usage
    has_invalid_call = not all(is_json_object(call.arguments) for call in completion.message.calls)
    if completion.finish == "stop" and has_invalid_call:
        candidate = {"finishReason": FINISH_REASONS["malformed"]}
        visible_tokens = 0  # Billed, but not reported.
    else:
        candidate = {"finishReason": FINISH_REASONS[completion.finish], "content": {"role": "model"}}
        if parts := _encode_parts(completion):
            candidate["content"]["parts"] = parts
        visible_tokens = usage.output - usage.thinking
    counts = {
        "promptTokenCount": usage.input,
        "cachedContentTokenCount": usage.cached,
        "candidatesTokenCount": visible_tokens,
        "thoughtsTokenCount": usage.thinking,
        "totalTokenCount": usage.input + visible_tokens + usage.thinking,
    }
    usage_metadata = {key: count for key, count in counts.items() if count}
    return {"candidates": [candidate], "usageMetadata": usage_metadata, "modelVersion": completion.model}


def _encode_parts(completion):
    message = completion.message
    parts = [{"text": message.text}] if message.text else []
    if completion.finish == "stop":
        for index, call in enumerate(message.calls):
            function_call = {"name": call.name}
            if call.id:
                function_call["id"] = f"{completion.request_hash}{index}"
            if arguments := json.loads(call.arguments):
                function_call["args"] = arguments
            parts.append({"functionCall": function_call})
    if parts and parse_version(completion.model) >= 3:
        signed_part = next((part for part in parts if "functionCall" in part), parts[-1])
        # Base64 expands three bytes to four, which restores the length that is billed.
        reasoning = completion.reasoning[: len(completion.reasoning) * 3 // 4].encode()
        signed_part["thoughtSignature"] = base64.b64encode(build_signature(completion.model, reasoning)).decode()
    return parts


def _block_prompt(body):
    del body["candidates"]
    body["promptFeedback"] = {"blockReason": "PROHIBITED_CONTENT"}


def _set_finish_reason(reason):
    return lambda body: body.update(candidates=[{"finishReason": reason}])


def _split_prompt_tokens(body):
    body["usageMetadata"]["promptTokenCount"] -= 1
    body["usageMetadata"]["toolUsePromptTokenCount"] = 1


BODY_EDITS = {
    "no_usage": lambda body: body.pop("usageMetadata"),
    "partial_usage": lambda body: body["usageMetadata"].update(candidatesTokenCount=None, totalTokenCount=None),
    "odd_usage": lambda body: body["usageMetadata"].update(cachedContentTokenCount=10**9),
    "negative_usage": lambda body: body["usageMetadata"].update(thoughtsTokenCount=-1),
    "blocked_prompt": _block_prompt,
    "one_token": lambda body: body.update(usageMetadata={"promptTokenCount": 1, "candidatesTokenCount": 1}),
    "only_usage": lambda body: body.pop("candidates"),
    "recitation": _set_finish_reason("RECITATION"),
    "escalation": _set_finish_reason("ESCALATION"),
    "unexpected_tool_call": _set_finish_reason("UNEXPECTED_TOOL_CALL"),
    "malformed_response": _set_finish_reason("MALFORMED_RESPONSE"),
    "account_disabled": _set_finish_reason("PUP_LIMITED_DISABLED"),
    "missing_signature": _set_finish_reason("MISSING_THOUGHT_SIGNATURE"),
    "continuation": lambda body: body["candidates"][0].update(
        finishReason="CONTINUATION", continuationToken="bW9yZQ=="
    ),
    "tool_use_tokens": _split_prompt_tokens,
    "new_field": lambda body: body["candidates"][0]["content"]["parts"][0].update(aNewField=1),
}

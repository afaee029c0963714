"""The dialect of OpenAI's Responses API: rules 13 to 18, and 25."""

from dataclasses import replace
from email.utils import formatdate

from rcalab.models.messages import Message, Request, ToolCall, ToolSchema
from tests.fakes.wire import check_call_name, check_rule, check_strict_schema, is_openai_reasoning

DEFAULT_MODEL = "gpt-6-luna"
DEFAULT_OUTPUT_LIMIT = 65536
NO_CREDIT_CODES = (
    "credit_balance_exhausted",
    "billing_not_active",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
)
INCOMPLETE_REASONS = {
    "length": "max_output_tokens",
    "content_filter": "content_filter",
    "unknown_finish": "a_new_reason",
}
# Item ids have the form `<type>_<reply id>_...`. A reply id with this prefix marks a reply that had reasoning.
REASONING_ID_PREFIX = "r"


def get_api_key(headers):
    return headers.get("authorization", "").removeprefix("Bearer ") or None


def build_error(status, message, code=None, error_type="invalid_request_error", headers=None):
    return status, {"error": {"message": message, "type": error_type, "param": None, "code": code}}, headers or {}


def build_rejections(api_key, retry_after):
    def build_rate_limit(headers, code="rate_limit_exceeded"):
        return build_error(429, "Rate limit reached on tokens per min (TPM).", code, "tokens", headers)

    retry_headers = {"retry-after-ms": str(round(retry_after * 1000)), "retry-after": str(int(retry_after) + 1)}
    return {
        "rate_limit": build_rate_limit(retry_headers),
        "slow_down": build_rate_limit({"retry-after": str(retry_after)}, "slow_down"),
        "rate_limit_dated": build_rate_limit({"retry-after": formatdate(0, usegmt=True)}),
        "daily_quota": build_error(
            429, "Rate limit reached on requests per day (RPD).", "rate_limit_exceeded", "requests"
        ),
        "no_credit": build_error(429, "You exceeded your current quota.", error_type="insufficient_quota"),
        "bad_key": build_error(401, f"Incorrect API key provided: {api_key}.", "invalid_api_key"),
        "overflow": build_error(400, "Your input is too long for this model.", "context_length_exceeded"),
        "invalid_prompt": build_error(400, "Your prompt was flagged.", "invalid_prompt"),
        "bio_policy": build_error(400, "This content was flagged.", "bio_policy"),
        "misalignment": build_error(403, "This activity was flagged.", "misalignment_policy_violation"),
        "request_too_large": build_error(413, "Request too large on tokens per minute (TPM).", "rate_limit_exceeded"),
        **{code: build_error(429, "Not now.", code) for code in NO_CREDIT_CODES},
    }


def decode_request(path, headers, body):
    check_rule(path == "/v1/responses", "path", path, 404)
    model = body["model"]
    check_rule("max_tokens" not in body, 17, "unsupported parameter: max_tokens")
    check_rule(body.get("max_output_tokens", 16) >= 16, "shape", "max_output_tokens is below 16")
    if is_openai_reasoning(model, body.get("reasoning", {}).get("effort")):
        check_rule(not {"temperature", "top_p"} & set(body), 18, "unsupported parameter: temperature")
    text_format = body.get("text", {}).get("format", {})
    for definition in filter(None, [*body.get("tools", ()), text_format]):
        check_rule("strict" in definition, 16, "`strict` is missing, and defaults to true")
        if definition["strict"]:
            check_strict_schema(definition.get("parameters") or definition["schema"])
    tools = tuple(ToolSchema(tool["name"], tool["description"], tool["parameters"]) for tool in body.get("tools", ()))
    system_texts = [item["content"] for item in body["input"] if item.get("role") == "system"]
    request = Request(
        system="".join([body.get("instructions", ""), *system_texts]),
        messages=_decode_messages(model, [item for item in body["input"] if item.get("role") != "system"]),
        tools=tools,
        final=bool(tools) and body.get("tool_choice") == {"type": "function", "name": tools[-1].name},
        max_output_tokens=body.get("max_output_tokens", DEFAULT_OUTPUT_LIMIT),
        temperature=body.get("temperature"),
    )
    return model, request, text_format.get("schema")


def _decode_messages(model, items):
    messages = []
    pending_calls = {}
    reasoning_reply_ids = set()
    for item, next_item in zip(items, [*items[1:], {}], strict=True):
        item_type = item.get("type", "message")
        reply_id = item.get("id", "_").split("_")[1]
        if item_type == "reasoning":
            check_rule(item.get("encrypted_content"), 13, "item not found: nothing is stored", 404)
            check_rule(item["encrypted_content"].startswith(f"{model}:"), 13, "the content cannot be decrypted")
            check_rule(item.get("status", "") is not None, 15, "unknown parameter: status")
            check_rule(f"_{reply_id}_" in next_item.get("id", ""), 14, "reasoning without its following item")
            reasoning_reply_ids.add(reply_id)
            continue
        if reply_id.startswith(REASONING_ID_PREFIX):
            check_rule(reply_id in reasoning_reply_ids, 14, "an item without its reasoning")
        if item_type == "function_call_output":
            check_rule(item["call_id"] in pending_calls, 14, "an output without its call")
            messages.append(Message("tool", item["output"], answers=pending_calls.pop(item["call_id"])))
        elif item_type == "function_call":
            call = ToolCall(item["call_id"], item["name"], item["arguments"])
            check_call_name(call.name)
            check_rule(call.id and call.id not in pending_calls, "shape", "a missing or repeated call_id")
            pending_calls[call.id] = call
            message = messages.pop() if messages and messages[-1].role == "assistant" else Message("assistant")
            messages.append(replace(message, calls=(*message.calls, call)))
        else:
            check_rule(not reply_id or item.get("phase"), 14, "a message without its phase")
            content = item["content"]
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            messages.append(Message(item["role"], text))
    check_rule(not pending_calls, 14, "no output for a function call")
    return tuple(messages)


def encode_completion(completion):
    usage = completion.usage
    incomplete_reason = INCOMPLETE_REASONS.get(completion.finish)
    return {
        "object": "response",
        "model": completion.model,
        "error": None,
        "status": "incomplete" if incomplete_reason else "completed",
        "incomplete_details": {"reason": incomplete_reason} if incomplete_reason else None,
        "output": _encode_output_items(completion),
        "usage": {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.thinking},
            "total_tokens": usage.input + usage.output,
        },
    }


def _encode_output_items(completion):
    message = completion.message
    reply_id = (REASONING_ID_PREFIX if completion.usage.thinking else "n") + completion.request_hash
    items = []
    if completion.usage.thinking:
        items.append(
            {
                "type": "reasoning",
                "id": f"rs_{reply_id}",
                "summary": [],
                "encrypted_content": f"{completion.model}:{completion.reasoning}",
                "status": None,
            }
        )
    parts = [{"type": "output_text", "text": message.text, "annotations": []}] if message.text else []
    if completion.finish == "refusal":
        parts = [{"type": "refusal", "refusal": "I cannot help with that."}]
    if parts:
        phase = "commentary" if message.calls else "final_answer"
        items.append(
            {"type": "message", "id": f"msg_{reply_id}_", "role": "assistant", "phase": phase, "content": parts}
        )
    for index, call in enumerate(message.calls):
        items.append(
            {
                "type": "function_call",
                "id": f"fc_{reply_id}_{index}",
                "call_id": f"call_{reply_id}{index}" if call.id else None,
                "name": call.name,
                "arguments": call.arguments,
            }
        )
    return items


BODY_EDITS = {
    "no_usage": lambda body: body.update(usage=None),
    "partial_usage": lambda body: body["usage"].update(output_tokens=None),
    "odd_usage": lambda body: body["usage"]["input_tokens_details"].update(cached_tokens=10**9),
    "negative_usage": lambda body: body["usage"].update(output_tokens=-1),
    "one_token": lambda body: body.update(usage={"input_tokens": 1, "output_tokens": 1}),
    "no_details": lambda body: body["usage"].update(input_tokens_details=None, output_tokens_details=None),
    "no_encrypted_content": lambda body: body["output"][0].update(encrypted_content=None),
    "cancelled": lambda body: body.update(status="cancelled"),
    "failed_by_policy": lambda body: body.update(status="failed", error={"code": "bio_policy", "message": "Flagged."}),
    "failed": lambda body: body.update(status="failed", error={"code": "server_error", "message": "Failed."}),
}

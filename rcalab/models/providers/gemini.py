"""Google's Gemini API."""

import re
from typing import Any, cast

from google import genai
from google.genai import types
from pydantic import ValidationError

from rcalab.models.json_values import JsonObject, parse_arguments
from rcalab.models.messages import FinishReason, Message, Reply, Request, Usage
from rcalab.models.providers.base import (
    EMPTY_MESSAGE_TEXT,
    PLACEHOLDER_SIGNATURE,
    Adapter,
    RawToolCall,
    sanitize_tool_name,
)
from rcalab.models.providers.body import (
    InvalidBodyError,
    classify_finish_reason,
    get_field,
    get_objects,
    get_optional_object,
)
from rcalab.models.providers.schemas import build_gemini_response_schema, filter_gemini_keywords
from rcalab.models.providers.usage import build_usage, is_token_count
from rcalab.models.spec import ModelSpec


class GeminiAdapter(Adapter):
    def __init__(self, spec: ModelSpec, api_key: str) -> None:
        super().__init__(spec, api_key)
        options = types.HttpOptions(
            base_url=spec.base_url and re.sub(r"/v1(beta)?$", "", spec.base_url),
            api_version="v1beta",
            httpx_async_client=self.http_client,
            retry_options=types.HttpRetryOptions(attempts=1),
        )
        self._client = genai.Client(api_key=api_key, vertexai=False, http_options=options)

    async def post_request(self, request: Request, response_schema: JsonObject | None) -> str:
        config: JsonObject = {
            "system_instruction": request.system or None,
            "max_output_tokens": request.max_output_tokens,
            "temperature": request.temperature,
            "thinking_config": self.spec.thinking and {"thinking_level": self.spec.thinking.upper()},
            # Either feature would send billed requests that have no reservation.
            "automatic_continuation": False,
            "automatic_function_calling": {"disable": True},
            "should_return_http_response": True,
        }
        if response_schema:
            config["response_mime_type"] = "application/json"
            config["response_json_schema"] = build_gemini_response_schema(response_schema)
        if request.tools:
            declarations = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters_json_schema": filter_gemini_keywords(tool.parameters),
                }
                for tool in request.tools
            ]
            allowed_names = [request.tools[-1].name] if request.final else None
            calling_config = {"mode": "ANY", "allowed_function_names": allowed_names}
            config["tools"] = [{"function_declarations": declarations}]
            config["tool_config"] = {"function_calling_config": calling_config}
        contents = [types.Content.model_validate(content) for content in self._encode_contents(request)]
        response = await self._client.aio.models.generate_content(
            model=self.spec.name,
            contents=cast(Any, contents),
            config=types.GenerateContentConfig.model_validate(config),
        )
        return (response.sdk_http_response and response.sdk_http_response.body) or ""

    def _encode_contents(self, request: Request) -> list[JsonObject]:
        contents: list[JsonObject] = []
        pending_calls: list[JsonObject] = []
        for message in request.messages:
            if message.role == "user":
                # Newer models reject text in the same content as tool results.
                contents.append({"role": "user", "parts": [{"text": message.text}]})
            elif message.role == "assistant":
                parts = self._encode_assistant_parts(message)
                contents.append({"role": "model", "parts": parts})
                pending_calls = [part["functionCall"] for part in parts if "functionCall" in part]
            else:
                if contents[-1]["role"] == "model":
                    contents.append({"role": "user", "parts": []})
                call = pending_calls.pop(0)
                result = {"id": call.get("id"), "name": call["name"], "response": {"output": message.text}}
                contents[-1]["parts"].append({"functionResponse": result})
        return contents

    def _encode_assistant_parts(self, message: Message) -> list[JsonObject]:
        parts: list[JsonObject] = list(self.get_provider_data(message) or [])
        if not parts:
            if message.text or not message.calls:
                parts.append({"text": message.text or EMPTY_MESSAGE_TEXT})
            for call in message.calls:
                arguments = parse_arguments(call.arguments)
                parts.append({"functionCall": {"id": call.id, "name": call.name, "args": arguments}})
        # From version 3, the first call of a turn must have a signature.
        first_call_index = next((index for index, part in enumerate(parts) if "functionCall" in part), None)
        if first_call_index is not None and not self.spec.name.startswith("gemini-2"):
            parts[first_call_index] = {"thoughtSignature": PLACEHOLDER_SIGNATURE.encode()} | parts[first_call_index]
        return parts

    def parse_reply(self, body: JsonObject, request: Request) -> Reply:
        candidates = get_objects(body, "candidates")
        counts = get_optional_object(body, "usageMetadata")
        finish: FinishReason
        if get_optional_object(body, "promptFeedback").get("blockReason"):
            finish = "refused"
        elif candidates:
            reason = get_field(candidates[0], "finishReason", str) or "STOP"
            finish = classify_finish_reason(reason, self.spec.label) or "malformed"
        elif counts:
            finish = "stop"  # The model read the prompt and generated nothing.
        else:
            raise InvalidBodyError("it has no `candidates`")
        parts = _parse_parts(candidates[0]) if candidates else []
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        function_calls = [part["functionCall"] for part in parts if "functionCall" in part]
        calls = [RawToolCall(call.get("id"), call["name"], call.get("args")) for call in function_calls]
        is_empty = not (text or calls)
        usage = _parse_usage(counts, has_no_output=is_empty and finish != "malformed")
        return Reply(self.build_message(request, text, calls, None if is_empty else parts), usage, finish)


def _parse_usage(counts: Any, has_no_output: bool) -> Usage | None:
    total_tokens = counts.get("totalTokenCount")
    prompt_tokens = counts.get("promptTokenCount")
    tool_use_tokens = counts.get("toolUsePromptTokenCount") or 0
    thinking_tokens = counts.get("thoughtsTokenCount") or 0
    # Gemini omits a count of zero, but it also omits the count of a malformed call, which did use tokens.
    visible_tokens = counts.get("candidatesTokenCount", 0 if total_tokens and has_no_output else None)
    if not all(map(is_token_count, (prompt_tokens, tool_use_tokens, visible_tokens, thinking_tokens))):
        return None
    return build_usage(
        input_tokens=prompt_tokens + tool_use_tokens,
        output_tokens=visible_tokens + thinking_tokens,
        total_tokens=total_tokens,
        cached_tokens=counts.get("cachedContentTokenCount"),
        cache_write_tokens=0,
        thinking_tokens=thinking_tokens,
    )


def _parse_parts(candidate: JsonObject) -> list[JsonObject]:
    """Return the non-empty parts of `candidate`, in a form that can be sent back."""
    raw_parts = get_objects(get_field(candidate, "content", dict), "parts")
    parts = [part for part in map(_filter_part, raw_parts) if any(part.values())]
    try:
        types.Content.model_validate({"parts": parts})
    except ValidationError:
        raise InvalidBodyError("its `parts` are invalid") from None
    return parts


def _filter_part(part: JsonObject) -> JsonObject:
    """Return the known fields of `part`. The SDK would refuse to send back a field that is newer than itself."""
    filtered = {key: part[key] for key in ("text", "thought", "thoughtSignature") if part.get(key) is not None}
    if call := get_field(part, "functionCall", dict):
        filtered["functionCall"] = {key: call[key] for key in ("id", "args") if call.get(key) is not None}
        filtered["functionCall"]["name"] = sanitize_tool_name(call.get("name"))
    return filtered

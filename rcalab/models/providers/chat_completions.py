"""The Chat Completions API, which llama.cpp, vLLM, Ollama, DeepSeek, OpenRouter and others implement."""

import re
from collections.abc import Iterable
from dataclasses import replace

import httpx2
from openai import AsyncOpenAI

from rcalab.models.errors import classify_model_error
from rcalab.models.json_values import JsonObject, parse_arguments
from rcalab.models.messages import FinishReason, Message, Reply, Request, Usage, encode_tool_schema
from rcalab.models.providers.base import (
    EMPTY_MESSAGE_TEXT,
    PLACEHOLDER_SIGNATURE,
    Adapter,
    RawToolCall,
    merge_user_messages,
)
from rcalab.models.providers.body import (
    InvalidBodyError,
    classify_finish_reason,
    get_field,
    get_objects,
    get_optional_object,
)
from rcalab.models.providers.schemas import build_gemini_response_schema, build_openai_response_format
from rcalab.models.providers.usage import parse_openai_usage
from rcalab.models.spec import ModelSpec

REASONING_TEXT_FIELDS = ("reasoning_content", "reasoning")
ECHOED_FIELDS = (*REASONING_TEXT_FIELDS, "reasoning_details", "extra_content")
CALL_EXTRAS_KEY = "tool_call_extra_content"  # In the stored echo: the `extra_content` of each call.
FORWARDED_HEADERS = {"host", "content-type", "content-length", "x-stainless-raw-response"}
DEEPSEEK_NAME_PATTERN = re.compile(r"deepseek-(chat|reasoner|flash|pro|v4)")
MISTRAL_NAME_PATTERN = re.compile(r"(mis|mix|minis|magis|devs|codes|pix)tral", re.IGNORECASE)
OPENAI_REASONING_NAME_PATTERN = re.compile(r"o\d\b|gpt-[5-9]")
SIGNING_GEMINI_NAME_PATTERN = re.compile(r"gemini-(?![12]\b)")


class ChatCompletionsAdapter(Adapter):
    def __init__(self, spec: ModelSpec, api_key: str) -> None:
        super().__init__(spec, api_key)
        self._is_deepseek = spec.host == "api.deepseek.com" or bool(DEEPSEEK_NAME_PATTERN.match(spec.name))
        self._is_mistral = spec.host == "api.mistral.ai" or bool(MISTRAL_NAME_PATTERN.search(spec.name))
        # An Azure deployment can have any name.
        is_azure_openai = (spec.host or "").endswith(".openai.azure.com")
        self._is_openai = is_azure_openai or bool(OPENAI_REASONING_NAME_PATTERN.match(spec.base_name))
        self.http_client.event_hooks["request"].append(self._replace_headers)
        client = AsyncOpenAI(
            api_key="unused", base_url=spec.base_url, http_client=self.http_client, max_retries=0, timeout=None
        )
        self._create_completion = client.chat.completions.with_raw_response.create

    async def _replace_headers(self, request: httpx2.Request) -> None:
        """The SDK adds headers from OPENAI_* environment variables, which must not reach another provider."""
        for name in set(request.headers) - FORWARDED_HEADERS:
            del request.headers[name]
        request.headers.update({"accept": "application/json", "user-agent": "rcalab"})
        if self._api_key:
            request.headers["authorization"] = f"Bearer {self._api_key}"

    async def post_request(self, request: Request, response_schema: JsonObject | None) -> str:
        # DeepSeek and Ollama silently ignore max_completion_tokens, and OpenAI's reasoning models reject max_tokens.
        limit_field = "max_completion_tokens" if self._is_openai and not self.spec.is_openrouter else "max_tokens"
        body: JsonObject = {
            "model": self.spec.name,
            "messages": self._encode_messages(request),
            limit_field: request.max_output_tokens,
            "extra_body": {},
        }
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if self._is_deepseek and self.spec.thinking == "none":
            body["extra_body"]["thinking"] = {"type": "disabled"}
        elif self.spec.thinking:
            body["reasoning_effort"] = self.spec.thinking
        if self.spec.is_openrouter:
            # Otherwise the request may be routed to a provider that charges more than was reserved.
            price = self.tariff.price(Usage(0, 0))
            max_price = {"prompt": float(price.input), "completion": float(price.output), "request": 0}
            body["extra_body"]["provider"] = {"max_price": max_price}
        if response_schema:
            body["response_format"] = self._build_response_format(response_schema)
        if request.tools:
            # Some servers reject a forced tool_choice and others ignore it, so a final turn offers only one tool.
            tools = request.tools[-1:] if request.final else request.tools
            body["tools"] = [{"type": "function", "function": encode_tool_schema(tool)} for tool in tools]
        response = await self._create_completion(**body)
        return response.http_response.text

    def _build_response_format(self, schema: JsonObject) -> JsonObject:
        if self._is_deepseek:
            return {"type": "json_object"}
        if self._is_openai or self.spec.base_name.startswith("gpt-4"):
            return {"type": "json_schema", "json_schema": build_openai_response_format(schema)}
        if self.spec.base_name.startswith("gemini-"):
            schema = build_gemini_response_schema(schema)
        return {"type": "json_schema", "json_schema": {"name": "action", "schema": schema}}

    def _encode_messages(self, request: Request) -> list[JsonObject]:
        turns = merge_user_messages(request.messages)
        messages: list[JsonObject] = [{"role": "system", "content": request.system}] if request.system else []
        messages += map(self._encode_message, _merge_into_tool_results(turns) if self._is_mistral else turns)
        # A server that uses reasoning_content requires it on every assistant message.
        if self._is_deepseek or any("reasoning_content" in message for message in messages):
            return [
                {"reasoning_content": ""} | message if message["role"] == "assistant" else message
                for message in messages
            ]
        return messages

    def _encode_message(self, message: Message) -> JsonObject:
        if message.answers:
            return {"role": "tool", "tool_call_id": message.answers.id, "content": message.text}
        encoded: JsonObject = {
            "role": message.role,
            "content": message.text or ("" if message.calls else EMPTY_MESSAGE_TEXT),
        }
        echoed_fields = dict(self.get_provider_data(message) or {})
        call_extras = echoed_fields.pop(CALL_EXTRAS_KEY, [])
        if not call_extras and SIGNING_GEMINI_NAME_PATTERN.match(self.spec.base_name) and not self.spec.is_openrouter:
            call_extras = [{"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}]
        for index, call in enumerate(message.calls):
            function = {"name": call.name, "arguments": call.arguments if parse_arguments(call.arguments) else "{}"}
            tool_call = {"id": call.id, "type": "function", "function": function}
            if index < len(call_extras) and call_extras[index]:
                tool_call["extra_content"] = call_extras[index]
            encoded.setdefault("tool_calls", []).append(tool_call)
        return encoded | echoed_fields

    def get_reasoning_text(self, message: Message) -> str:
        echoed_fields = self.get_provider_data(message) or {}
        texts = (echoed_fields.get(field) for field in REASONING_TEXT_FIELDS)
        return next((text for text in texts if isinstance(text, str)), "")

    def parse_reply(self, body: JsonObject, request: Request) -> Reply:
        counts = get_optional_object(body, "usage")
        usage = parse_openai_usage(counts, "prompt_tokens", "completion_tokens")
        choices = get_objects(body, "choices")
        if not choices and usage:  # The model read the prompt and generated nothing.
            return Reply(Message("assistant"), usage)
        if not choices or not (choices[0].get("message") or choices[0].get("finish_reason")):
            raise InvalidBodyError("it has no `message`")
        finish = self._classify_choice(choices[0])
        message = get_field(choices[0], "message", dict)
        if isinstance(message.get("content"), list):
            text = "".join(get_field(part, "text", str) for part in get_objects(message, "content"))
        else:
            text = get_field(message, "content", str)
        if refusal := get_field(message, "refusal", str):
            finish = "refused"
        raw_calls = get_objects(message, "tool_calls")
        calls = list(map(_parse_call, raw_calls))
        echoed_fields = {field: message[field] for field in ECHOED_FIELDS if message.get(field) is not None}
        if any(call_extras := [call.get("extra_content") for call in raw_calls]):
            echoed_fields[CALL_EXTRAS_KEY] = call_extras
        return Reply(self.build_message(request, text or refusal, calls, echoed_fields), usage, finish)

    def _classify_choice(self, choice: JsonObject) -> FinishReason:
        # OpenRouter reports some refusals and malformed calls as `error`, beside their cause.
        if finish := classify_model_error(get_optional_object(choice, "error")):
            return finish
        native_finish = classify_finish_reason(get_field(choice, "native_finish_reason", str), self.spec.label)
        if native_finish in ("refused", "malformed"):
            return native_finish
        reason = "error" if choice.get("error") else get_field(choice, "finish_reason", str)
        return classify_finish_reason(reason, self.spec.label) or "stop"


def _parse_call(call: JsonObject) -> RawToolCall:
    function = get_field(call, "function", dict)
    return RawToolCall(call.get("id"), function.get("name"), function.get("arguments"))


def _merge_into_tool_results(messages: Iterable[Message]) -> list[Message]:
    """Append a user message to the tool result before it, because Mistral's tokenizer rejects that order."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == "tool" and message.role == "user":
            merged[-1] = replace(merged[-1], text=f"{merged[-1].text}\n\n{message.text}")
        else:
            merged.append(message)
    return merged

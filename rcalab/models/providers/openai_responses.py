"""OpenAI's Responses API, the only API on which its reasoning models can call tools."""

from openai import AsyncOpenAI

from rcalab.models.json_values import JsonObject
from rcalab.models.messages import FinishReason, Message, Reply, Request, ToolCall, encode_tool_schema
from rcalab.models.providers.base import EMPTY_MESSAGE_TEXT, Adapter, RawToolCall
from rcalab.models.providers.body import (
    InvalidBodyError,
    classify_finish_reason,
    get_field,
    get_objects,
    get_optional_object,
)
from rcalab.models.providers.schemas import build_openai_response_format
from rcalab.models.providers.usage import parse_openai_usage
from rcalab.models.spec import ModelSpec

NON_REASONING_PREFIXES = ("gpt-3", "gpt-4")


class ResponsesAdapter(Adapter):
    def __init__(self, spec: ModelSpec, api_key: str) -> None:
        super().__init__(spec, api_key)
        client = AsyncOpenAI(
            api_key=api_key, base_url=spec.base_url, http_client=self.http_client, max_retries=0, timeout=None
        )
        self._create_response = client.responses.with_raw_response.create

    async def post_request(self, request: Request, response_schema: JsonObject | None) -> str:
        # Not `instructions`, which some models insert after the input, and so outside the cached prefix.
        system_items = [{"role": "system", "content": request.system}] if request.system else []
        body: JsonObject = {
            "model": self.spec.name,
            "input": system_items + [item for message in request.messages for item in self._encode_message(message)],
            "max_output_tokens": request.max_output_tokens,
            "store": False,
            "service_tier": "default",  # An account's own default may cost more than the listed price.
        }
        if not self.spec.name.startswith(NON_REASONING_PREFIXES):
            body["include"] = ["reasoning.encrypted_content"]
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if self.spec.thinking:
            body["reasoning"] = {"effort": self.spec.thinking}
        if response_schema:
            body["text"] = {"format": {"type": "json_schema", **build_openai_response_format(response_schema)}}
        if request.tools:
            # `strict` defaults to true, and a strict schema cannot have optional arguments.
            body["tools"] = [
                {"type": "function", **encode_tool_schema(tool), "strict": False} for tool in request.tools
            ]
            body["tool_choice"] = {"type": "function", "name": request.tools[-1].name} if request.final else "required"
        response = await self._create_response(**body)
        return response.http_response.text

    def _encode_message(self, message: Message) -> list[JsonObject]:
        if message.answers:
            return [{"type": "function_call_output", "call_id": message.answers.id, "output": message.text}]
        if original_items := self.get_provider_data(message):
            # `build_message` may have replaced a call's id, name or arguments.
            calls = map(_encode_call, message.calls)
            return [item | next(calls) if item["type"] == "function_call" else item for item in original_items]
        items: list[JsonObject] = []
        if message.text or not message.calls:
            items.append({"role": message.role, "content": message.text or EMPTY_MESSAGE_TEXT})
        return [*items, *map(_encode_call, message.calls)]

    def parse_reply(self, body: JsonObject, request: Request) -> Reply:
        reason = get_field(get_field(body, "incomplete_details", dict), "reason", str)
        if body.get("output") is None and not reason:
            raise InvalidBodyError("it has no `output`")
        raw_items = get_objects(body, "output")
        items = [{key: value for key, value in item.items() if value is not None} for item in raw_items]
        if not all(get_field(item, "type", str) for item in items):
            raise InvalidBodyError("an item has no `type`")
        parts = [part for item in items if item["type"] == "message" for part in get_objects(item, "content")]
        text = "".join(get_field(part, "text", str) or get_field(part, "refusal", str) for part in parts)
        calls = [
            RawToolCall(item.get("call_id"), item.get("name"), item.get("arguments"))
            for item in items
            if item["type"] == "function_call"
        ]
        reason = reason or get_field(body, "status", str) or "completed"
        finish: FinishReason = classify_finish_reason(reason, self.spec.label) or "malformed"
        if any(part.get("refusal") for part in parts):
            finish = "refused"
        usage = parse_openai_usage(get_optional_object(body, "usage"), "input_tokens", "output_tokens")
        return Reply(self.build_message(request, text, calls, _select_resendable_items(items)), usage, finish)


def _encode_call(call: ToolCall) -> JsonObject:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _select_resendable_items(items: list[JsonObject]) -> list[JsonObject]:
    """The API rejects a reasoning item that has no following item, or no encrypted content."""
    items = list(items)
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    if any(item["type"] == "reasoning" and not item.get("encrypted_content") for item in items):
        return []
    return items

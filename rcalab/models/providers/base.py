"""The base class of HTTP adapters: one request per attempt, error classification and API key redaction."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import httpx2
import orjson

from rcalab.models.errors import (
    FailureKind,
    ProviderError,
    classify_http_error,
    classify_model_error,
    parse_retry_after,
)
from rcalab.models.json_values import JsonObject, decode_object, sanitize_arguments
from rcalab.models.messages import Message, Reply, Request, ToolCall, Usage
from rcalab.models.prices import Tariff, tariff
from rcalab.models.providers.body import InvalidBodyError, get_optional_object
from rcalab.models.providers.usage import compute_min_tokens, parse_reported_cost
from rcalab.models.spec import ModelSpec

EMPTY_MESSAGE_TEXT = "(no reply)"  # Servers reject an empty message, and some chat templates reject a missing one.
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"  # Google's value for a call that Gemini did not make.
REDACTED_KEY = "[key]"
MIN_SECRET_LENGTH = 16  # A shorter key is a placeholder for a local server, often a word that a reply may contain.
MAX_SCANNED_DETAIL_CHARS = 2000
MAX_DETAIL_CHARS = 400
CONNECT_TIMEOUT_SECONDS = 10.0
TRANSPORT_ERRORS = (httpx2.HTTPError, OSError)
CONNECT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.UnsupportedProtocol)
UNBILLED_STATUSES = (400, 401, 402, 403, 429)
# The statuses with which a server may report what the model wrote, or what a content filter found.
MODEL_ERROR_STATUSES = (200, 400, 403, 422)
MAX_TOOL_NAME_CHARS = 64
MAX_MODEL_NAME_CHARS = 200


class RawToolCall(NamedTuple):
    """A tool call as it appears in a response body, before validation."""

    id: object
    name: object
    arguments: object


class Adapter(ABC):
    """A `Model` behind an HTTP API. A subclass implements `post_request` and `parse_reply`."""

    def __init__(self, spec: ModelSpec, api_key: str) -> None:
        self.spec = spec
        self._api_key = api_key
        self.http_client = httpx2.AsyncClient(
            timeout=None,
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"request": [_set_connect_timeout], "response": [_raise_for_status]},
        )

    @abstractmethod
    async def post_request(self, request: Request, response_schema: JsonObject | None) -> str:
        """Send `request` through the provider's SDK, using `self.http_client`, and return the response body."""

    @abstractmethod
    def parse_reply(self, body: JsonObject, request: Request) -> Reply:
        """Return the reply in `body`. Raises InvalidBodyError if it has none."""

    def get_reasoning_text(self, message: Message) -> str:
        """Return the unencrypted reasoning that came with `message`, which is billed as output."""
        return ""

    @cached_property
    def tariff(self) -> Tariff:
        return tariff(self.spec)

    async def send(self, request: Request, response_schema: JsonObject | None = None) -> Reply:
        """Make one attempt, or raise ProviderError. `response_schema` constrains the reply's text to JSON."""
        try:
            body_text = await self.post_request(request, response_schema)
        except Exception as error:
            cause = error if isinstance(error, TRANSPORT_ERRORS) else error.__cause__
            if not isinstance(cause, TRANSPORT_ERRORS):
                raise
        else:
            return self._parse_response(request, 200, {}, body_text)
        # Raised outside the handler, because the SDK's exception contains the API key and must not be chained.
        if isinstance(cause, httpx2.HTTPStatusError):
            response = cause.response
            return self._parse_response(request, response.status_code, response.headers, response.text)
        if isinstance(cause, CONNECT_ERRORS):
            raise self._build_error("unreachable", "the server cannot be reached", str(cause) or type(cause).__name__)
        raise self._build_error("lost", "the connection broke", f"{type(cause).__name__} {cause}")

    async def close(self) -> None:
        await self.http_client.aclose()

    def build_message(self, request: Request, text: str, calls: Sequence[RawToolCall], provider_data: Any) -> Message:
        """Return an assistant message whose call ids are unique. `get_provider_data` returns `provider_data` later."""
        used_ids = {call.id for message in request.messages for call in message.calls}
        tool_calls = []
        for index, call in enumerate(calls):
            is_valid_id = isinstance(call.id, str) and call.id and call.id not in used_ids
            call_id = str(call.id) if is_valid_id else generate_call_id(request, index)
            used_ids.add(call_id)
            arguments = call.arguments
            if not isinstance(arguments, str):
                arguments = orjson.dumps(arguments or {}).decode()
            arguments = sanitize_arguments(arguments.strip() or "{}")
            tool_calls.append(ToolCall(call_id, sanitize_tool_name(call.name), arguments))
        echo = None
        if provider_data:
            # These keys are stored in journals and hashed into request keys.
            echo = {"model": self.spec.label, "calls": [call.id for call in tool_calls], "kept": provider_data}
        return Message("assistant", text, tuple(tool_calls), echo=echo)

    def get_provider_data(self, message: Message) -> Any:
        """Return the data to send back with `message`, or None if another model wrote it or its calls have changed."""
        echo = message.echo if isinstance(message.echo, dict) else {}
        if echo.get("model") == self.spec.label and echo.get("calls") == [call.id for call in message.calls]:
            return echo["kept"]
        return None

    def _parse_response(self, request: Request, status: int, headers: Mapping[str, str], body_text: str) -> Reply:
        """Return the reply in an HTTP response, or raise the ProviderError that it reports."""
        body = decode_object(body_text) or {}
        if body:
            body_text = orjson.dumps(body).decode()  # Removes escapes that would hide the key.
        if len(self._api_key) >= MIN_SECRET_LENGTH and self._api_key in body_text:
            body_text = body_text.replace(self._api_key, REDACTED_KEY)
            body = decode_object(body_text) or {}
        if status == 200 and not body.get("error"):
            try:
                return self._complete_reply(self.parse_reply(body, request), body, request)
            except InvalidBodyError as invalid_body:
                cause = f"the reply is unusable, because {invalid_body}"
            raise self._build_error("lost", cause, body_text)
        error = get_optional_object(body, "error") or body
        if status in MODEL_ERROR_STATUSES and (finish_reason := classify_model_error(error)):
            return self._complete_reply(Reply(Message("assistant"), None, finish_reason), body, request)
        code = 429 if error.get("code") == "rate_limit_exceeded" else error.get("code")
        # Some gateways report a rejection in the body of a 200 response.
        if status == 200 and code in UNBILLED_STATUSES and not (body.get("choices") or body.get("output")):
            status = code
        kind, cause = classify_http_error(status, body_text)
        detail = str(error.get("message") or body_text)
        raise self._build_error(kind, f"{cause} (HTTP {status})", detail, parse_retry_after(headers, body_text))

    def _complete_reply(self, reply: Reply, body: JsonObject, request: Request) -> Reply:
        """Add the served model and the reported cost, and discard counts or a cost too low for the text."""
        min_input = compute_min_tokens(request.messages, request.system)
        min_output = compute_min_tokens([reply.message], self.get_reasoning_text(reply.message))
        usage = reply.usage
        if usage and (usage.input < min_input or usage.output < min_output):
            usage = None
        billed_usd = parse_reported_cost(get_optional_object(body, "usage"))
        min_usage = Usage(min_input, min_output, cached=min_input)
        if billed_usd is not None and billed_usd < self.tariff.price(min_usage).cost(min_usage):
            billed_usd = None
        name = body.get("model") or body.get("modelVersion")
        served_model = " ".join(name.split())[:MAX_MODEL_NAME_CHARS] if isinstance(name, str) else ""
        return replace(reply, usage=usage, served_model=served_model or None, billed_usd=billed_usd)

    def _build_error(
        self, kind: FailureKind, cause: str, detail: str, retry_after: float | None = None
    ) -> ProviderError:
        """Return an error that quotes `detail` on one line, truncated and with the API key redacted."""
        if self._api_key:
            key_pattern = re.escape(self._api_key)
            if len(self._api_key) < MIN_SECRET_LENGTH:
                key_pattern = rf"(?<!\w){key_pattern}(?!\w)"
            detail = re.sub(key_pattern, REDACTED_KEY, detail)
        words = re.findall(r"[^\s\x00-\x1f]+", detail[:MAX_SCANNED_DETAIL_CHARS])
        # OpenAI quotes both ends of an invalid key, with asterisks between them.
        detail = " ".join(REDACTED_KEY if "***" in word else word for word in words)
        return ProviderError(kind, f"{cause}: {detail[:MAX_DETAIL_CHARS]}", retry_after)


async def _set_connect_timeout(request: httpx2.Request) -> None:
    """Without this timeout, which the SDKs do not set, a network that drops packets would look like a slow model."""
    request.extensions["timeout"] = httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS).as_dict()


async def _raise_for_status(response: httpx2.Response) -> None:
    """Raise before the SDK handles the response, so that `Adapter` parses the errors of every provider."""
    if response.status_code != 200:
        await response.aread()
        raise httpx2.HTTPStatusError("", request=response.request, response=response)


def sanitize_tool_name(name: object) -> str:
    """Return `name` in the form that every server accepts in the history. An invalid name never becomes a tool's."""
    text = re.sub(r"[^A-Za-z0-9_-]", "-", str(name))
    return (text if re.match("[A-Za-z_]", text) else f"_{text}")[:MAX_TOOL_NAME_CHARS]


def generate_call_id(request: Request, index: int) -> str:
    """Return an id for the reply's call at `index`: nine alphanumeric characters, which every server accepts."""
    return f"call{len(request.messages):03}{index:02}"


def merge_user_messages(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Join consecutive user messages, which some chat templates reject."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role == "user":
            merged[-1] = Message("user", f"{merged[-1].text}\n\n{message.text}")
        else:
            merged.append(message)
    return tuple(merged)

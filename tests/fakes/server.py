"""A strict fake provider on a loopback port. README.md lists its arguments, faults and rules."""

import hashlib
import json
import math
import socket
import threading
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from rcalab.models.messages import Message, ToolCall, Usage
from tests.fakes import chat, gemini, responses
from tests.fakes.wire import Completion, RuleViolation, decode_actions, encode_action

DIALECTS = {"gemini": gemini, "openai": responses, "compatible": chat}
KEY = "fake-0123456789abcdef-secret"
SHUTDOWN_POLL_SECONDS = 0.005

# The faults that every dialect has. REJECTIONS and FATAL are not billed, and the others are.
REJECTIONS = ("rate_limit", "rate_limit_bare", "overloaded", "overflow", "redirect")
FATAL = ("daily_quota", "no_credit", "payment_required", "bad_key")
LOSSES = ("server_error", "gateway_timeout", "html", "error_in_200", "empty_body", "reset", "torn", "hang")
ODD_USAGE = ("no_usage", "partial_usage", "odd_usage", "negative_usage")
FINISH_FAULTS = ("refusal", "content_filter", "unknown_finish")
ODD_REPLIES = (
    *("length", "truncated", "malformed", *FINISH_FAULTS, "prose", "empty"),
    *("no_ids", "parallel", "full_output", "echo_key"),
)


def generate_example(schema):
    """Return a value that is valid for the JSON Schema `schema`."""
    if "enum" in schema:
        return schema["enum"][0]
    if "const" in schema:
        return schema["const"]
    if "anyOf" in schema:
        return generate_example(schema["anyOf"][0])
    if schema.get("type") == "object":
        return {name: generate_example(schema["properties"][name]) for name in schema.get("required", ())}
    if schema.get("type") == "array":
        return [generate_example(schema.get("items", {}))] * schema.get("minItems", 1)
    number = schema.get("minimum", schema.get("maximum", 1))
    text = "x" * schema.get("minLength", 1)
    return {"integer": int(number), "number": number, "boolean": True, "null": None}.get(schema.get("type"), text)


def generate_default_reply(request):
    """Call the first tool, and then the submit tool."""
    if not request.tools:
        return Message("assistant", "Hello.")
    should_submit = request.final or any(message.role == "tool" for message in request.messages)
    tool = request.tools[-1 if should_submit else 0]
    return Message("assistant", calls=(ToolCall("call", tool.name, json.dumps(generate_example(tool.parameters))),))


class FakeServer:
    def __init__(
        self,
        provider,
        answer=generate_default_reply,
        fault=lambda index, request: None,
        *,
        name=None,
        deepseek=False,
        openrouter=False,
        edit_body=lambda body: None,
        key=KEY,
        bytes_per_token=4,
        thinking=20,
        cached=0.0,
        cache_write=0.0,
        context=None,
        retry_after=0.01,
    ):
        self.provider = provider
        self.dialect = DIALECTS[provider]
        self.answer = answer
        self.fault = fault
        self.name = name or ("deepseek-flash" if deepseek else self.dialect.DEFAULT_MODEL)
        self.api_path = chat.OPENROUTER_PATH if openrouter else "/v1"
        self.edit_body = edit_body
        self.key = key
        self.bytes_per_token = bytes_per_token
        self.thinking = thinking
        self.cached = cached
        self.cache_write = 0 if provider == "gemini" else cache_write
        self.context = context
        self.retry_after = retry_after

        self.requests = []
        self.violations = []
        self.billed = []
        self.bodies = []
        self.headers = []
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self):
        self._listener = _Listener(self)
        self.root = f"http://127.0.0.1:{self._listener.server_address[1]}"
        self.url = self.root if self.provider == "gemini" else self.root + self.api_path
        threading.Thread(target=self._listener.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._listener.shutdown()
        for connection in list(self._listener.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._listener.server_close()  # Joins the handler threads, so that `billed` is complete.
        if self._listener.handler_errors:
            raise self._listener.handler_errors[0]

    @property
    def model(self):
        """The value of `model=` that selects this server."""
        model = {"provider": self.provider, "name": self.name, "base_url": self.url}
        if self.provider == "compatible":
            model["price"] = {"input": "0.25", "output": "1.5"}
            if self.key:
                model["api_key_env"] = "FAKE_API_KEY"
        return model

    @property
    def env(self):
        """The environment variables that a client of this server needs."""
        return {
            "gemini": {"GEMINI_API_KEY": self.key, "GOOGLE_GEMINI_BASE_URL": self.url},
            "openai": {"OPENAI_API_KEY": self.key, "OPENAI_BASE_URL": self.url},
            "compatible": {"FAKE_API_KEY": self.key} if self.key else {},
        }[self.provider]

    def handle_request(self, path, headers, raw_body):
        """Return the response's status, body and headers. A status of None closes the connection."""
        body = json.loads(raw_body)
        with self._lock:
            self.bodies.append(body)
            self.headers.append(headers)
        received_key = self.dialect.get_api_key(headers)
        if self.key and received_key != self.key:
            return self._build_rejections(received_key)["bad_key"]
        try:
            model, request, response_schema = self.dialect.decode_request(path, headers, body)
        except RuleViolation as violation:
            self.violations.append(str(violation))
            return self.dialect.build_error(violation.status, str(violation))
        if response_schema:
            request = decode_actions(request, response_schema)
        with self._lock:
            self.requests.append(request)
            fault = self.fault(len(self.requests) - 1, request) or ""
        if self.context and self._count_tokens(raw_body) > self.context:
            fault = "overflow"
        if rejection := self._build_rejections(self.key).get(fault):
            return rejection
        if fault and fault not in (*LOSSES, *ODD_REPLIES, *self.dialect.BODY_EDITS) and not fault.startswith("delay:"):
            raise ValueError(f"{self.provider} has no fault {fault!r}.")

        completion = self._generate_completion(model, request, raw_body, fault)
        if response_schema:
            completion.message = encode_action(completion.message)
        self.billed.append((request, completion.usage))
        if fault == "hang":
            self._closing.wait()
        elif fault.startswith("delay:"):
            self._closing.wait(float(fault.removeprefix("delay:")))
        return self._build_response(completion, fault)

    def _build_response(self, completion, fault):
        body = self.dialect.encode_completion(completion)
        if fault in self.dialect.BODY_EDITS:
            self.dialect.BODY_EDITS[fault](body)
        self.edit_body(body)
        loss_responses = {
            "server_error": self.dialect.build_error(500, "Internal error."),
            "gateway_timeout": (504, "<html>Gateway Timeout</html>", {}),
            "html": (200, "<html>Please sign in to this network.</html>", {}),
            "error_in_200": (200, *self.dialect.build_error(502, "Upstream error.")[1:]),
            "empty_body": (200, "", {}),
            "torn": (200, json.dumps(body)[:40], {"content-length": "9999", "connection": "close"}),
            "reset": (None, "", {}),
            "hang": (None, "", {}),
        }
        return loss_responses.get(fault, (200, body, {}))

    def _build_rejections(self, api_key):
        return self.dialect.build_rejections(api_key, self.retry_after) | {
            "rate_limit_bare": self.dialect.build_error(429, "Resource has been exhausted."),
            "overloaded": self.dialect.build_error(503, "The model is overloaded."),
            "payment_required": self.dialect.build_error(402, "Payment required."),
            "redirect": (307, "", {"location": f"{self.root}/elsewhere"}),
        }

    def _count_tokens(self, data):
        return math.ceil(len(data) / self.bytes_per_token)

    def _generate_message(self, request, fault):
        message = self.answer(request)
        if fault in ("length", "empty", *FINISH_FAULTS):
            return Message("assistant")
        if fault == "prose":
            return Message("assistant", "It is the network.")
        if fault == "echo_key":
            return Message("assistant", f"Your key is {self.key}.")
        if fault == "no_ids":
            return replace(message, calls=tuple(replace(call, id="") for call in message.calls))
        if fault == "parallel":
            return replace(message, calls=message.calls * 2)
        return message

    def _generate_completion(self, model, request, raw_body, fault):
        message = self._generate_message(request, fault)
        output_limit = request.max_output_tokens
        output_text = message.text + "".join(call.name + call.arguments for call in message.calls)
        visible_tokens = self._count_tokens(output_text.encode(errors="replace"))
        is_truncated = fault in ("length", "truncated") or visible_tokens > output_limit
        if is_truncated or fault == "malformed":
            calls = tuple(replace(call, arguments=call.arguments[: len(call.arguments) // 2]) for call in message.calls)
            message = replace(message, calls=calls)
            visible_tokens = min(visible_tokens, output_limit)
        thinking_tokens = output_limit - visible_tokens
        if not is_truncated and fault != "full_output":
            thinking_tokens = min(self.thinking, thinking_tokens)
        input_tokens = self._count_tokens(raw_body)
        cached_tokens = int(input_tokens * self.cached) if len(request.messages) > 1 else 0
        usage = Usage(
            input=input_tokens,
            output=visible_tokens + thinking_tokens,
            cached=cached_tokens,
            cache_write=int((input_tokens - cached_tokens) * self.cache_write),
            thinking=thinking_tokens,
        )
        finish = fault if fault in FINISH_FAULTS else "stop"
        return Completion(
            model=model,
            message=message,
            usage=usage,
            finish="length" if is_truncated else finish,
            reasoning="t" * int(thinking_tokens * self.bytes_per_token),
            request_hash=hashlib.sha256(json.dumps(json.loads(raw_body), sort_keys=True).encode()).hexdigest()[:8],
        )


class _Listener(ThreadingTCPServer):
    request_queue_size = 256

    def __init__(self, fake_server):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.fake_server = fake_server
        self.connections = set()
        self.handler_errors = []

    def process_request(self, request, client_address):
        self.connections.add(request)
        super().process_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except OSError:
            pass  # The client disconnected. Its request is still billed.
        except Exception as error:
            self.server.handler_errors.append(error)
        self.server.connections.discard(self.request)

    def do_POST(self):
        content_length = int(self.headers.get("content-length", 0))
        raw_body = self.rfile.read(content_length)
        status = None
        if content_length and len(raw_body) == content_length:
            request_headers = {name.lower(): value for name, value in self.headers.items()}
            status, body, headers = self.server.fake_server.handle_request(self.path, request_headers, raw_body)
        if status is None:
            self.close_connection = True
            return
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        content_type = "text/html" if isinstance(body, str) else "application/json"
        self.send_response(status)
        for name, value in {"content-type": content_type, "content-length": str(len(content)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass

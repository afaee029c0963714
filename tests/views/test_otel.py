import json
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

import rcalab
from rcalab.journal.events import GapEvent, RoleEvent
from rcalab.journal.record import RunRecord
from rcalab.views.otel import build_spans
from rcalab.views.replay import Timeline
from tests.support.scripts import create_scripted_model

pytestmark = pytest.mark.usefixtures("project_directory")
MESSAGE_FIELDS = ("role", "content", "tool_call_id")


class ReceiverHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/v1/traces":
            self.server.spans += request.resource_spans[0].scope_spans[0].spans
            status, headers, body = self.server.reply
        else:
            status, headers, body = 404, {}, b""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    """An OTLP/HTTP receiver on loopback, with its `url` and the `spans` that it accepted."""
    with HTTPServer(("127.0.0.1", 0), ReceiverHandler) as server:
        server.spans = []
        server.reply = (200, {}, b"")
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def export_spans(run_cli, receiver):
    """A function that exports a run or a study through the CLI, and returns the spans that were received."""

    def send_to_receiver(source, url_path=""):
        status, _, errors = run_cli("export", "otel", source, "--endpoint", receiver.url + url_path)
        assert status == 0, errors
        return receiver.spans

    return send_to_receiver


def get_attributes(span):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in span.attributes}


def sum_attribute(spans, name):
    return sum(get_attributes(span).get(name, 0) for span in spans)


@pytest.mark.slow
class TestRunExport:
    @pytest.fixture
    def run(self, shop_incident):
        disruptions = {"timeout": 0.1, "tool_failure": 0.3, "rate_limit": 0.3}
        return rcalab.diagnose(shop_incident, "commander", disruptions=disruptions)

    @pytest.fixture
    def spans(self, run, export_spans):
        return export_spans(run.id)

    def test_span_counts_match_journal(self, run, spans):
        assert len({span.span_id for span in spans}) == len(spans)
        assert Counter(get_attributes(span)["openinference.span.kind"] for span in spans) == {
            "AGENT": 1 + len(run.get_events(RoleEvent)),
            "LLM": run.totals["calls"],
            "TOOL": run.totals["tool_calls"],
        }

    def test_llm_spans_name_system(self, spans):
        llm_spans = [span for span in map(get_attributes, spans) if span["openinference.span.kind"] == "LLM"]
        assert {span["llm.system"] for span in llm_spans} == {"standin"}

    def test_usage_sums_to_totals(self, run, spans):
        assert sum_attribute(spans, "llm.cost.total") == pytest.approx(float(run.cost_usd))
        assert sum_attribute(spans, "llm.token_count.prompt") == run.totals["input_tokens"]
        assert sum_attribute(spans, "llm.token_count.completion") == run.totals["output_tokens"]

    def test_root_span_covers_run(self, run, spans):
        root = spans[0]
        assert root.start_time_unix_nano / 1e9 == pytest.approx(run.start["started"], abs=1e-3)
        assert (root.end_time_unix_nano - root.start_time_unix_nano) / 1e9 == pytest.approx(run.seconds)

    def test_metadata_has_caveat(self, spans):
        assert "not a language model" in get_attributes(spans[0])["metadata"]

    def test_spans_lie_within_parents(self, spans):
        spans_by_id = {span.span_id: span for span in spans}
        for span in spans[1:]:
            parent = spans_by_id[span.parent_span_id]
            assert parent.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
            assert span.end_time_unix_nano <= parent.end_time_unix_nano

    def test_tool_failures_have_error_status(self, run, spans):
        failed_spans = [span for span in spans if span.status.message == "the tool failed"]
        assert len(failed_spans) == len(run.get_events(GapEvent)) > 0


def list_input_messages(span):
    attributes = get_attributes(span)
    messages = []
    while f"llm.input_messages.{len(messages)}.message.role" in attributes:
        prefix = f"llm.input_messages.{len(messages)}.message"
        messages.append({field: attributes.get(f"{prefix}.{field}") for field in MESSAGE_FIELDS})
    return messages


def test_input_messages_match_requests(shop_incident, export_spans):
    model, requests = create_scripted_model()
    run = rcalab.diagnose(
        shop_incident, "single", model=model, limits={"calls": 3}, disruptions={"invalid_evidence": 1}
    )
    call_spans = [span for span in export_spans(run.id) if span.name.startswith("call")]
    assert len(call_spans) > 1
    for span, request in zip(call_spans, requests, strict=True):
        expected = [{"role": "system", "content": request.system, "tool_call_id": None}]
        for message in request.messages:
            tool_call_id = message.answers.id if message.answers else None
            expected.append({"role": message.role, "content": message.text or None, "tool_call_id": tool_call_id})
        assert list_input_messages(span) == expected


@pytest.mark.parametrize(
    ("model_label", "provider", "model_name"),
    [("gemini:flash", "google", "flash"), ("openai:mini", "openai", "mini"), ("standin", "standin", "standin")],
)
def test_model_attributes(shop_incident, model_label, provider, model_name):
    start, role, *events = rcalab.diagnose(shop_incident, "single").events
    timeline = Timeline(RunRecord([start, role | {"model": model_label}, *events]))
    span = next(span for span in build_spans(timeline, "project", {}) if span.name == "call 1")
    assert span.attributes["llm.provider"] == provider
    assert span.attributes["llm.model_name"] == model_name


@pytest.mark.slow
class TestStudyExport:
    @pytest.fixture
    def results(self, tiny_dataset_directory):
        arms = {
            "one": {"design": "single"},
            "vote": {"design": "vote", "of": ["one", {"design": "single", "sample": 1}]},
        }
        return rcalab.run_study({"name": "s", "dataset": str(tiny_dataset_directory), "incidents": 2, "arms": arms})

    @pytest.fixture
    def spans(self, results, export_spans):
        return export_spans("outputs/studies/s", url_path="/v1/traces")

    def test_consulted_run_is_exported_once(self, results, spans):
        assert sum_attribute(spans, "llm.cost.total") == pytest.approx(results.runs("vote")["cost_usd"].sum())

    def test_vote_links_to_members(self, spans):
        member_roots = [span for span in spans if span.name == "single" and not span.parent_span_id]
        linked_ids = {(link.trace_id, link.span_id) for span in spans for link in span.links}
        assert len(member_roots) == 4
        assert linked_ids == {(span.trace_id, span.span_id) for span in member_roots}

    def test_file_has_same_spans(self, project_directory, run_cli, spans):
        assert run_cli("export", "otel", "outputs/studies/s", "--to", "spans.jsonl")[0] == 0
        traces = map(json.loads, (project_directory / "spans.jsonl").read_bytes().splitlines())
        written_spans = [span for trace in traces for span in trace["resourceSpans"][0]["scopeSpans"][0]["spans"]]
        written_ids = [(span["traceId"], span["spanId"], span.get("parentSpanId", "")) for span in written_spans]
        assert written_ids == [(span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()) for span in spans]


@pytest.fixture
def digest_run(shop_incident):
    return rcalab.diagnose(shop_incident, "digest")


def test_second_export_replaces_file(project_directory, run_cli, digest_run):
    for _ in range(2):
        assert run_cli("export", "otel", digest_run.id, "--to", "spans.jsonl")[0] == 0
    assert len((project_directory / "spans.jsonl").read_bytes().splitlines()) == 1


def test_invalid_destination_sends_nothing(run_cli, digest_run, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    url_without_scheme = receiver.url.removeprefix("http://")
    for options in ([], ["--endpoint", ""], ["--endpoint", url_without_scheme], ["--to", digest_run.path]):
        assert run_cli("export", "otel", digest_run.id, *options)[0] == 2
    assert receiver.spans == []


def test_rejected_export_is_an_error(run_cli, digest_run, receiver):
    status, _, errors = run_cli("export", "otel", digest_run.id, "--endpoint", f"{receiver.url}/unknown")
    assert status == 1
    assert "failed after 0 spans" in errors


def encode_partial_success(**fields):
    return ExportTraceServiceResponse(partial_success=fields).SerializeToString()


@pytest.mark.parametrize(
    ("reply", "expected_text"),
    [
        ((200, {}, encode_partial_success(rejected_spans=1, error_message="too old")), "rejected 1 spans"),
        ((200, {"Content-Type": "application/json"}, b'{"partialSuccess": {"rejectedSpans": 2}}'), "rejected 2 spans"),
        ((200, {"Content-Type": "text/html"}, b"<html>Sign in</html>"), "web page"),
        ((200, {}, b"<html>Sign in</html>"), "not an OTLP response"),
        ((200, {"Content-Type": "application/json"}, b'{"error": "no key"}'), "not an OTLP response"),
        ((302, {"Location": "/login"}, b""), "redirect"),
    ],
)
def test_unconfirmed_export_is_an_error(run_cli, digest_run, receiver, reply, expected_text):
    receiver.reply = reply
    status, _, errors = run_cli("export", "otel", digest_run.id, "--endpoint", receiver.url)
    assert status == 1
    assert expected_text in errors


def test_receiver_warning_is_not_an_error(run_cli, digest_run, receiver):
    receiver.reply = (200, {}, encode_partial_success(error_message="deprecated attribute"))
    assert run_cli("export", "otel", digest_run.id, "--endpoint", receiver.url)[0] == 0


def test_missing_sdk_names_extra(run_cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "rcalab.views.otel")
    monkeypatch.delattr("rcalab.views.otel")
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    status, _, errors = run_cli("export", "otel", "any", "--to", "spans.jsonl")
    assert status == 2
    assert "rcalab[otel]" in errors

"""Conversion of journals to OpenTelemetry spans with OpenInference attributes. Each run is one trace."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rcalab.errors import InputError, StudyStopped
from rcalab.files import encode_json, fingerprint, write_atomically
from rcalab.journal.events import AnswerEvent, CallEvent, EndEvent, LostEvent
from rcalab.views.otel_messages import Attributes, MessageHistory, build_value_attributes
from rcalab.views.replay import Lane, Timeline, TimelineEntry

try:
    import requests
    from google.protobuf import json_format
    from google.protobuf.message import DecodeError
    from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import Event as SpanEvent
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExportResult
    from opentelemetry.trace import Link, SpanContext, Status, StatusCode
except ImportError:
    raise InputError("The OpenTelemetry SDK is not installed. Install rcalab with its extra: rcalab[otel].") from None

ENDPOINT_PATTERN = re.compile(r"https?://[^/?#@\s]+(?P<path>/\S*)?")
NOT_A_RECEIVER = "Check that it accepts OTLP over HTTP."
UNKNOWN_MODEL = "unknown"  # Of an attempt that was lost before a run was resumed, which belongs to no agent.


@dataclass(frozen=True, kw_only=True)
class SpanData:
    """A span before it has ids and absolute times. Indices are of journal events, and None is the root span."""

    kind: str
    name: str
    index: int | None
    parent_index: int | None
    start: float
    end: float
    attributes: Attributes
    error: str | None
    events: Sequence[TimelineEntry] = ()
    linked_run_ids: Sequence[str] = ()


def build_spans(timeline: Timeline, project: str, labels: Mapping[str, str]) -> Iterator[ReadableSpan]:
    """Yield the spans of one run, with `labels` as metadata.

    A consulted run is only linked to, because it has a trace of its own and its calls must be counted once.
    """
    run_id = timeline.record.id
    resource = Resource({"service.name": "rcalab", "openinference.project.name": project})
    metadata = {"run": run_id, **labels}
    if caveats := timeline.caveats:
        metadata["caveat"] = " ".join(caveats)

    def to_epoch_nanoseconds(seconds: float) -> int:
        return (round(timeline.start["started"] * 1e6) + round(seconds * 1e6)) * 1000

    for span in _iterate_run_spans(timeline):
        attributes = {
            "openinference.span.kind": span.kind,
            "session.id": timeline.start["incident"],
            "metadata": encode_json(metadata),
            **span.attributes,
        }
        yield ReadableSpan(
            name=span.name,
            context=_build_span_context(run_id, span.index),
            parent=None if span.index is None else _build_span_context(run_id, span.parent_index),
            resource=resource,
            attributes={key: value for key, value in attributes.items() if value is not None},
            events=[_build_span_event(entry, to_epoch_nanoseconds(entry.start)) for entry in span.events],
            links=[Link(_build_span_context(linked_run_id, None)) for linked_run_id in span.linked_run_ids],
            status=Status(StatusCode.ERROR, span.error) if span.error else Status(StatusCode.OK),
            start_time=to_epoch_nanoseconds(span.start),
            end_time=to_epoch_nanoseconds(span.end),
        )


def _build_span_context(run_id: str, index: int | None) -> SpanContext:
    """Derive the ids from `run_id` and `index`, so that a receiver can deduplicate a repeated export."""
    return SpanContext(int(fingerprint(run_id, 32), 16), int(fingerprint([run_id, index]), 16), is_remote=False)


def _build_span_event(entry: TimelineEntry, timestamp: int) -> SpanEvent:
    details = {**entry.event, "n": entry.index, "at": entry.start, "until": entry.end}
    return SpanEvent(entry.event["event"], {"details": encode_json(details)}, timestamp)


def _iterate_run_spans(timeline: Timeline) -> Iterator[SpanData]:
    settings = timeline.start["settings"]
    yield SpanData(
        kind="AGENT",
        name=settings["design"],
        index=None,
        parent_index=None,
        start=0,
        end=timeline.seconds,
        attributes=_build_agent_attributes(settings["design"], settings, timeline.end),
        error=_describe_agent_error(timeline.end),
        events=[entry for entry in timeline.run_entries if entry.event["event"] == "note"],
        linked_run_ids=[member.consult["run"] for member in timeline.members],
    )
    for entry in timeline.run_entries:
        if entry.event["event"] == "lost":
            yield SpanData(
                kind="LLM",
                name="lost attempt",
                index=entry.index,
                parent_index=None,
                start=entry.start,
                end=entry.end,
                attributes=_build_model_attributes(UNKNOWN_MODEL) | _build_cost_attributes(entry.event),
                error=entry.event["why"],
            )
    for agent_name, lane in timeline.lanes.items():
        yield SpanData(
            kind="AGENT",
            name=agent_name,
            index=lane.index,
            parent_index=None,
            start=lane.start,
            end=lane.end,
            attributes=_build_agent_attributes(agent_name, lane.role["sees"], lane.answer),
            error=_describe_agent_error(lane.answer),
            events=[entry for entry in lane.entries if entry.event["event"] == "retry"],
        )
        yield from _iterate_step_spans(lane)


def _iterate_step_spans(lane: Lane) -> Iterator[SpanData]:
    """Yield a span for each model call, lost attempt and tool call of one agent."""
    model_attributes = _build_model_attributes(lane.role["model"])
    history = MessageHistory()
    for entry in lane.entries:
        event = entry.event
        create_span = partial(SpanData, index=entry.index, parent_index=lane.index, start=entry.start, end=entry.end)
        if event["event"] == "request":
            history.add_request(event)
        elif event["event"] == "lost":
            attributes = model_attributes | _build_cost_attributes(event)
            yield create_span(kind="LLM", name="lost attempt", attributes=attributes, error=event["why"])
        elif event["event"] == "call":
            attributes = model_attributes | _build_cost_attributes(event) | history.add_call(event)
            finish_reason = event["reply"]["finish"] if event["reply"] else "timeout"
            error = None if finish_reason == "stop" else finish_reason
            yield create_span(kind="LLM", name=f"call {event['step']}", attributes=attributes, error=error)
        elif event["event"] == "observation":
            attributes = {"tool.name": event["tool"], **build_value_attributes(event["arguments"], event["text"])}
            yield create_span(kind="TOOL", name=event["tool"], attributes=attributes, error=None)
        elif event["event"] == "gap":
            attributes = {"tool.name": event["tool"], **build_value_attributes(event["arguments"], None)}
            yield create_span(kind="TOOL", name=event["tool"], attributes=attributes, error="the tool failed")


def _build_agent_attributes(name: str, input_value: object, outcome: AnswerEvent | EndEvent | None) -> Attributes:
    return {"agent.name": name, **build_value_attributes(input_value, outcome.get("output") if outcome else None)}


def _describe_agent_error(outcome: AnswerEvent | EndEvent | None) -> str | None:
    if outcome is None:
        return "unfinished"
    reason = outcome.get("why")
    return f"{outcome['status']}: {reason}" if reason else None


def _build_model_attributes(model_label: str) -> Attributes:
    provider, _, model_name = model_label.partition(":")
    # OpenInference requires "google" and "vertexai" for Gemini. Every other provider's name is valid as it is.
    return {
        "llm.provider": "google" if provider == "gemini" else provider,
        "llm.system": "vertexai" if provider == "gemini" else provider,
        "llm.model_name": model_name or provider,
    }


def _build_cost_attributes(attempt: CallEvent | LostEvent) -> Attributes:
    """Return the cost and the token counts. Without reported usage, the cost is the reservation's, with no counts."""
    usage = attempt["usage"]
    attributes: Attributes = {"llm.cost.total": float(attempt["usd"]), "rcalab.cost_confirmed": bool(usage)}
    if usage:
        attributes |= {
            "llm.token_count.prompt": usage["input"],
            "llm.token_count.completion": usage["output"],
            "llm.token_count.total": attempt["tokens"],
            "llm.token_count.prompt_details.cache_read": usage["cached"],
            "llm.token_count.prompt_details.cache_write": usage["cache_write"],
            "llm.token_count.completion_details.reasoning": usage["thinking"],
        }
    return attributes


def write_spans(traces: Iterable[list[ReadableSpan]], path: Path) -> int:
    """Write `traces` to `path` as OTLP JSON, one trace per line. Return the number of spans."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="\n") as stream:
        exporter = FileSpanExporter(stream=stream)
        span_count = 0
        for trace in traces:
            if exporter.export(trace) is not SpanExportResult.SUCCESS:
                raise StudyStopped(f"The export to {path} failed after {span_count} spans. Check the free disk space.")
            span_count += len(trace)
    return span_count


def send_spans(traces: Iterable[list[ReadableSpan]], endpoint: str) -> int:
    """Send `traces` to the OTLP/HTTP receiver at `endpoint`. Return the number of spans."""
    match = ENDPOINT_PATTERN.fullmatch(endpoint)
    if not match:
        # The value is not shown, because it may contain credentials.
        raise InputError(
            "--endpoint must be a URL such as http://127.0.0.1:6006. Put credentials in OTEL_EXPORTER_OTLP_HEADERS."
        )
    url = f"{endpoint.rstrip('/')}/v1/traces" if match["path"] in (None, "/") else endpoint
    responses: list[requests.Response] = []
    with requests.Session() as session:
        # The exporter reports success for any status below 400, and ignores the body.
        session.hooks["response"].append(lambda response, **_: responses.append(response))
        exporter = OTLPSpanExporter(url, session=session)
        span_count = 0
        for trace in traces:
            is_sent = exporter.export(trace) is SpanExportResult.SUCCESS
            problem = _describe_rejection(responses.pop()) if is_sent else NOT_A_RECEIVER
            if problem:
                raise StudyStopped(f"The export to {url} failed after {span_count} spans. {problem}")
            span_count += len(trace)
    return span_count


def _describe_rejection(response: requests.Response) -> str | None:
    """Return why `response` does not confirm that every span was accepted, or None if it does."""
    if response.is_redirect:
        return f"It answered with a redirect (HTTP {response.status_code}). Pass the receiver's own address."
    content_type = response.headers.get("Content-Type", "")
    if "html" in content_type:
        return f"It answered with a web page. {NOT_A_RECEIVER}"
    message = ExportTraceServiceResponse()
    try:
        if "json" in content_type and response.content:
            json_format.Parse(response.content, message)
        else:
            message.ParseFromString(response.content)
    except DecodeError, json_format.ParseError, UnicodeDecodeError:
        return f"Its reply is not an OTLP response. {NOT_A_RECEIVER}"
    if rejected_count := message.partial_success.rejected_spans:
        return (
            f"The receiver rejected {rejected_count} spans of the next run: {message.partial_success.error_message!r}."
        )
    return None

"""Reads OTLP JSON, which can mix traces, logs and metrics, and Tempo's variant of it."""

from typing import Any

import orjson
import polars as pl

from rcalab.datasets.readers.exports import otlp_metrics
from rcalab.datasets.readers.exports.context import ExportContext, Tables, format_value
from rcalab.datasets.readers.exports.log_lines import extract_line_fields
from rcalab.datasets.readers.exports.otlp_values import convert_attributes, decode_value
from rcalab.datasets.readers.json_files import JsonFile
from rcalab.telemetry.ingest.levels import LEVEL_SCALES, get_level_name

_RESOURCE = {"attributes": "JSON"}
_SPAN = {
    **dict.fromkeys(("traceId", "spanId", "parentSpanId", "name", "kind"), "VARCHAR"),
    **dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano"), "BIGINT"),
    "status": {"code": "VARCHAR"},
}
_SCOPE_SPANS = [{"spans": [_SPAN]}]
_RESOURCE_SPANS = [{"resource": _RESOURCE, "scopeSpans": _SCOPE_SPANS, "instrumentationLibrarySpans": _SCOPE_SPANS}]
_LOG_RECORD = {
    **dict.fromkeys(("timeUnixNano", "observedTimeUnixNano"), "BIGINT"),
    **dict.fromkeys(("severityNumber", "severityText", "traceId", "eventName"), "VARCHAR"),
    "body": "JSON",
    "attributes": [{"key": "VARCHAR", "value": {"stringValue": "VARCHAR"}}],
}
STRUCTURE: dict[str, Any] = {
    "resourceSpans": _RESOURCE_SPANS,
    "batches": _RESOURCE_SPANS,  # Tempo's first API.
    "trace": {"resourceSpans": _RESOURCE_SPANS},  # Tempo's second API.
    "result": {"resourceSpans": _RESOURCE_SPANS},  # Jaeger's third API.
    "resourceLogs": [{"resource": _RESOURCE, "scopeLogs": [{"logRecords": [_LOG_RECORD]}]}],
    "resourceMetrics": [{"resource": _RESOURCE, "scopeMetrics": [{"metrics": [otlp_metrics.METRIC]}]}],
}
_MACROS = """
    -- The specification requires hexadecimal ids, but protobuf's own JSON has padded base64.
    create macro to_hex_id(id) as nullif(lower(if(id like '%=', hex(try(from_base64(id))), id)), '');
    create macro to_microseconds(nanoseconds) as (nullif(nanoseconds, 0) + 500) // 1000;
"""
_SPANS_QUERY = """
    with resources as (
        select unnest(coalesce(resourceSpans, batches, trace.resourceSpans, result.resourceSpans), max_depth := 2)
        from documents
    ), spans as (
        select label_set, unnest(scope.spans, max_depth := 2)
        from (
            select resource.attributes::varchar as label_set,
                unnest(coalesce(scopeSpans, instrumentationLibrarySpans)) as scope
            from resources
        )
    )
    select label_set, to_microseconds(startTimeUnixNano) as time, name as operation,
        if(endTimeUnixNano >= startTimeUnixNano, endTimeUnixNano - startTimeUnixNano, null) as duration_ns,
        to_hex_id(traceId) as trace_id, to_hex_id(spanId) as span_id, to_hex_id(parentSpanId) as parent_id,
        if(kind in ('2', '2.0'), 'server', kind) as span_kind,
        status.code in ('2', '2.0', 'STATUS_CODE_ERROR') as error
    from spans
"""
_LOGS_QUERY = """
    with records as (
        select resource.attributes::varchar as label_set,
            unnest(flatten([scope.logRecords for scope in scopeLogs]), max_depth := 2)
        from (select unnest(resourceLogs, max_depth := 2) from documents)
    )
    select label_set, coalesce(to_microseconds(timeUnixNano), to_microseconds(observedTimeUnixNano)) as time,
        replace(severityNumber, '.0', '') as severity, severityText as level,
        to_hex_id(traceId) as trace_id,
        coalesce(body ->> 'stringValue', if(body is null, eventName, null)) as message, body::varchar as body,
        coalesce(
            [pair.value.stringValue for pair in attributes if pair.key = 'exception.stacktrace'][1],
            [pair.value.stringValue for pair in attributes if pair.key = 'exception.message'][1]
        ) as exception
    from records
"""
_SEVERITY_NAMES = {
    **{str(number): get_level_name(number, "OpenTelemetry") for number in range(1, 25)},
    **{
        f"SEVERITY_NUMBER_{name.upper()}{suffix}": name
        for name in LEVEL_SCALES["OpenTelemetry"].values()
        for suffix in ("", 2, 3, 4)
    },
}


def read_otlp(file: JsonFile, context: ExportContext) -> Tables:
    file.connection.execute(_MACROS)
    spans = convert_attributes(file.run_query(_SPANS_QUERY))
    return {
        "traces": context.resolve_services(spans).drop("labels"),
        "logs": _read_logs(file, context),
        "metrics": otlp_metrics.read_metrics(file, context),
    }


def _read_logs(file: JsonFile, context: ExportContext) -> pl.DataFrame:
    records = convert_attributes(file.run_query(_LOGS_QUERY))
    bodies = records.filter(pl.col("message").is_null())["body"].unique().drop_nulls()
    body_texts = {body: format_value(decode_value(orjson.loads(body))) for body in bodies}
    message = pl.coalesce("message", pl.col("body").replace(body_texts))
    logs = extract_line_fields(context.resolve_services(records.with_columns(message), default=context.title), context)
    # The record's severity is authoritative, also where it has none and its body does.
    level = records["severity"].replace_strict(_SEVERITY_NAMES, default=records["level"], return_dtype=pl.String)
    is_text_body = records["message"].is_not_null()
    return logs.with_columns(
        level=pl.coalesce(level, pl.when(is_text_body).then("level")),
        message=pl.concat_str("message", records["exception"], separator="\n", ignore_nulls=True),
    )

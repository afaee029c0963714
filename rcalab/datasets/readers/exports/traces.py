"""Reads the JSON of Jaeger's UI and API, and Zipkin's v2 JSON."""

from rcalab.datasets.readers.exports.context import ExportContext, Tables
from rcalab.datasets.readers.json_files import JsonFile, build_cast

_JAEGER_TRACE = {
    "spans": [
        {
            **dict.fromkeys(("traceID", "spanID", "parentSpanID", "operationName", "processID"), "VARCHAR"),
            **dict.fromkeys(("startTime", "duration"), "DOUBLE"),
            "references": [dict.fromkeys(("refType", "traceID", "spanID"), "VARCHAR")],
            "tags": [{"key": "VARCHAR", "value": "VARCHAR"}],
            "process": {"serviceName": "VARCHAR"},
        }
    ],
    "processes": "JSON",
}
_JAEGER_QUERY = f"""
    with traces as (
        select {build_cast("unnest(list_documents(coalesce(json -> 'data', json)))", _JAEGER_TRACE)} as trace
        from documents
    ), spans as (
        select unnest(trace.spans, max_depth := 2),
            -- A process id is valid only within its trace.
            json_keys(trace.processes) as process_ids,
            [json_extract_string(node, 'serviceName') for node in json_extract(trace.processes, '$.*')] as services
        from traces
    )
    select startTime as time, coalesce(process.serviceName, services[list_position(process_ids, processID)]) as service,
        operationName as operation, duration as duration_us, lower(traceID) as trace_id, lower(spanID) as span_id,
        lower(coalesce(
            [link.spanID for link in "references" if link.refType = 'CHILD_OF' and not link.traceID != traceID][1],
            [link.spanID for link in "references" if coalesce(link.traceID, traceID) = traceID][1],
            parentSpanID
        )) as parent_id,
        [tag.value for tag in tags if tag.key = 'span.kind'][1] as span_kind,
        [lower(tag.key || '=' || tag.value) for tag in tags] && ['error=true', 'otel.status_code=error'] as error
    from spans
"""
_ZIPKIN_SPAN = {
    **dict.fromkeys(("traceId", "id", "parentId", "name", "kind"), "VARCHAR"),
    **dict.fromkeys(("timestamp", "duration"), "DOUBLE"),
    "shared": "BOOLEAN",
    "localEndpoint": {"serviceName": "VARCHAR"},
    "tags": {"error": "VARCHAR", "otel.status_code": "VARCHAR"},
}
_ZIPKIN_QUERY = f"""
    with records as (
        select unnest({build_cast("span", _ZIPKIN_SPAN)})
        from (select unnest(list_documents(json)) as span from documents)
    ), spans as (
        select *, localEndpoint.serviceName as service, row_number() over () as index,
            tags.error is not null or tags."otel.status_code" = 'ERROR' as failed
        from records
    )
    select "timestamp" as time, service, name as operation, duration as duration_us, lower(traceId) as trace_id,
        lower(id) as span_id, lower(parentId) as parent_id, if(shared, 'server', kind) as span_kind,
        -- Late tags arrive as a further record without a time.
        failed or bool_or(failed and "timestamp" is null) over (partition by traceId, id, service) as error
    from spans
    order by index
"""


def read_jaeger(file: JsonFile, context: ExportContext) -> Tables:
    return {"traces": context.fill_services(file.run_query(_JAEGER_QUERY))}


def read_zipkin(file: JsonFile, context: ExportContext) -> Tables:
    return {"traces": context.fill_services(file.run_query(_ZIPKIN_QUERY))}

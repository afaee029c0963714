"""Reads the query results of Prometheus and Loki, which have the same envelope, and their command-line exports."""

import polars as pl

from rcalab.datasets.readers.exports.context import ExportContext, Tables
from rcalab.datasets.readers.exports.log_lines import extract_line_fields
from rcalab.datasets.readers.json_files import JsonFile, build_cast
from rcalab.telemetry.ingest.histograms import compute_quantiles
from rcalab.telemetry.ingest.metric_headers import build_metric_name
from rcalab.telemetry.schema import SERIES_COLUMNS

_DEFAULT_LOKI_LIMITS = (30, 100, 1000, 5000)  # Of logcli, the API, Grafana and the server.
# The results are in a reply, in its `data`, in a push request, or bare.
_RESULTS = """
    select unnest(list_documents(coalesce(json -> '$.data.result', json -> 'result', json -> 'streams', json)))
        as result
    from documents
"""
_SERIES = {
    **dict.fromkeys(("metric", "histogram"), "JSON"),
    "values": ["JSON"],
    "histograms": ["JSON"],
    "value": ["VARCHAR"],
    "timestamps": ["DOUBLE"],
}
_SERIES_QUERY = f"""
    create table series as
    select * exclude (metric), metric::varchar as label_set, nullif(metric ->> '__name__', '') as metric
    from (select unnest({build_cast("result", _SERIES)}) from ({_RESULTS}))
"""
_EMPTY_SERIES_QUERY = """
    select count(*) from series where "values" is null and value is null and histograms is null and histogram is null
"""
_SAMPLES_QUERY = """
    select label_set, metric, try_cast(sample[1] as double) as time, try_cast(sample[2] as double) as value
    from (
        select label_set, metric,
            unnest(coalesce([from_json(pair, '["VARCHAR"]') for pair in "values"], [value])) as sample
        from series where timestamps is null and ("values" is not null or value is not null)
    )
    union all
    -- VictoriaMetrics exports two parallel lists, with times in milliseconds.
    select label_set, metric, unnest(timestamps) / 1000, try_cast(unnest("values") ->> '$' as double)
    from series where timestamps is not null
"""
_NATIVE_HISTOGRAMS_QUERY = """
    select label_set, metric, time, bucket[2] as lower, bucket[3] as upper, bucket[4] as count,
        null::boolean as is_cumulative
    from (
        select label_set, metric, (point ->> 0)::double as time,
            unnest(from_json(point -> '$[1].buckets', '[["DOUBLE"]]')) as bucket
        from (select label_set, metric, unnest(coalesce(histograms, [histogram])) as point from series)
    )
"""
_LOG_COLUMNS = """
    time, message, labels::varchar as label_set,
    coalesce(labels ->> 'level', labels ->> 'detected_level', labels ->> 'severity_text', labels ->> 'severity',
             metadata ->> 'level', metadata ->> 'detected_level') as level,
    coalesce(labels ->> 'trace_id', metadata ->> 'trace_id') as trace_id
"""
_LOKI_QUERY = f"""
    select {_LOG_COLUMNS} from (
        select labels, entry ->> 0 as time, entry ->> 1 as message,
            coalesce(entry -> '$[2].structuredMetadata', entry -> 2) as metadata
        from (select result -> 'stream' as labels, unnest(result -> '$.values[*]') as entry from ({_RESULTS}))
    )
"""
_LOGCLI_QUERY = f"""
    select {_LOG_COLUMNS} from (
        select coalesce(json -> 'labels', json -> 'fields') as labels, json ->> 'timestamp' as time,
            json ->> 'line' as message, null::json as metadata
        from documents
    )
"""


def read_prometheus(file: JsonFile, context: ExportContext) -> Tables:
    file.connection.execute(_SERIES_QUERY)
    context.report.dropped["metrics: result without samples"] += file.run_query(_EMPTY_SERIES_QUERY).item()
    for warning in file.run_query("select distinct unnest(json ->> '$.warnings[*]') from documents").to_series():
        context.add_note(f"The query returned the warning {warning!r}.")
    samples, buckets = (
        _resolve_series(file.run_query(query), context) for query in (_SAMPLES_QUERY, _NATIVE_HISTOGRAMS_QUERY)
    )
    return {"metrics": pl.concat([samples, compute_quantiles(buckets, SERIES_COLUMNS)], how="diagonal")}


def read_loki(file: JsonFile, context: ExportContext) -> Tables:
    return _convert_log_entries(file.run_query(_LOKI_QUERY), context)


def read_logcli(file: JsonFile, context: ExportContext) -> Tables:
    return _convert_log_entries(file.run_query(_LOGCLI_QUERY), context)


def _resolve_series(table: pl.DataFrame, context: ExportContext) -> pl.DataFrame:
    name = build_metric_name(context.title)
    if table["metric"].has_nulls():
        context.add_note(f"Series without `__name__` were named {name!r}, after the file. The name sets their weight.")
    return context.resolve_services(table.with_columns(pl.col("metric").fill_null(name)))


def _convert_log_entries(entries: pl.DataFrame, context: ExportContext) -> Tables:
    if entries.height in _DEFAULT_LOKI_LIMITS:
        context.add_note(f"Its {entries.height:,} lines are a default limit of Loki, so older lines may be missing.")
    # logcli omits the labels that all streams share, and therefore the service of a query for one service.
    return {"logs": extract_line_fields(context.resolve_services(entries, default=context.title), context)}

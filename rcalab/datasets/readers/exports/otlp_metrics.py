"""Converts the five types of OTLP metrics to series of numbers."""

import polars as pl

from rcalab.datasets.readers.exports.context import ExportContext
from rcalab.datasets.readers.exports.otlp_values import convert_attributes
from rcalab.datasets.readers.json_files import JsonFile
from rcalab.telemetry.ingest.histograms import compute_quantiles
from rcalab.telemetry.ingest.metrics import add_labels
from rcalab.telemetry.schema import SERIES_COLUMNS

_POINT = {
    **dict.fromkeys(("timeUnixNano", "flags", "scale"), "BIGINT"),
    **dict.fromkeys(("asDouble", "asInt", "count", "sum", "zeroCount"), "DOUBLE"),
    "bucketCounts": ["DOUBLE"],
    "explicitBounds": ["DOUBLE"],
    "attributes": "JSON",
    "positive": {"offset": "BIGINT", "bucketCounts": ["DOUBLE"]},
    "quantileValues": [{"quantile": "DOUBLE", "value": "DOUBLE"}],
}
_DATA = {"dataPoints": [_POINT], "aggregationTemporality": "VARCHAR", "isMonotonic": "BOOLEAN"}
METRIC = {
    **dict.fromkeys(("name", "unit"), "VARCHAR"),
    **dict.fromkeys(("gauge", "sum", "histogram", "exponentialHistogram", "summary"), _DATA),
}
_POINTS_QUERY = """
    create table points as
    with metrics as (
        select resource.attributes as resource,
            unnest(flatten([scope.metrics for scope in scopeMetrics]), max_depth := 2)
        from (select unnest(resourceMetrics, max_depth := 2) from documents)
    ), points as (
        select resource, name, unit, type, data.isMonotonic, unnest(data.dataPoints, max_depth := 2),
            coalesce(data.aggregationTemporality in ('1', '1.0', 'AGGREGATION_TEMPORALITY_DELTA'), false) as is_delta
        from (
            select *, coalesce(gauge, sum, histogram, exponentialHistogram, summary) as data,
                case when summary is not null then 'summary' when histogram is not null then 'histogram'
                    when exponentialHistogram is not null then 'exponential' else 'number' end as type
            from metrics
        )
    )
    select *, to_microseconds(timeUnixNano) as time, coalesce(flags, 0) & 1 = 0 as has_value,
        -- Services report one metric in different units, so durations become seconds unless the name has the unit.
        if(regexp_matches(name, '(seconds|millis|[._](ms|us|ns))([._]|$)'), 1,
           case unit when 'ms' then 1e-3 when 'us' then 1e-6 when 'ns' then 1e-9 else 1 end)::double as factor,
        to_json(list_concat(resource -> '$[*]', attributes -> '$[*]'))::varchar as label_set,
        type != 'number' as is_distribution
    from points
"""
# Protobuf's JSON omits zeros, except for the value of a number, which is a `oneof` field.
_NUMBERS_QUERY = """
    select label_set, time, is_delta, null::varchar as quantile,
        if(isMonotonic, regexp_replace(name, '[._]total$', '') || '_total', name) as metric,
        if(has_value, coalesce(asDouble, asInt) * factor, null) as value
    from points where not is_distribution
    union all
    select label_set, time, is_delta, null, name || '_count', if(has_value, coalesce(count, 0), null)
    from points where is_distribution
    union all
    select label_set, time, is_delta, null, name || '_sum', if(has_value, sum * factor, null)
    from points
    where type in ('histogram', 'summary') and sum is not null and count > 0
        and coalesce(len(explicitBounds), len(quantileValues), 0) = 0
    union all
    select label_set, time, false, 'quantile=' || coalesce(pair.quantile, 0), name, coalesce(pair.value, 0) * factor
    from (select *, unnest(quantileValues) as pair from points where has_value)
"""
_BUCKETS_QUERY = """
    select label_set, time, name as metric, not is_delta as is_cumulative, bucket[1] * factor as lower,
        bucket[2] * factor as upper, bucket[3] as count
    from (
        select *, unnest(
            if(
                type = 'histogram',
                list_transform(bucketCounts, lambda bucket_count, index: [
                    explicitBounds[index - 1], coalesce(explicitBounds[index], 'inf'::double), bucket_count
                ]),
                list_append(list_transform(coalesce(positive.bucketCounts, []), lambda bucket_count, index: [
                    base ** (first_index + index - 1), base ** (first_index + index), bucket_count
                ]), [0, 0, coalesce(zeroCount, 0)])
            )
        ) as bucket
        from (
            select *, 2 ** (2 ** -coalesce(scale, 0)) as base, coalesce(positive."offset", 0) as first_index
            from points where has_value and type in ('histogram', 'exponential')
        )
    )
"""


def read_metrics(file: JsonFile, context: ExportContext) -> pl.DataFrame:
    """Return a counter for each monotonic sum, and quantile series and a `_count` for each distribution."""
    file.connection.execute(_POINTS_QUERY)
    numbers, buckets = (
        context.resolve_services(convert_attributes(file.run_query(query)))
        for query in (_NUMBERS_QUERY, _BUCKETS_QUERY)
    )
    numbers = add_labels(numbers, numbers["quantile"])
    # A repeated delta would be added twice.
    deltas = numbers.filter("is_delta").unique(maintain_order=True)
    context.report.dropped["metrics: repeated row"] += int(numbers["is_delta"].sum()) - deltas.height
    totals = deltas.sort("time").with_columns(pl.col("value").cum_sum().over(SERIES_COLUMNS))
    quantiles = compute_quantiles(buckets.unique(maintain_order=True), SERIES_COLUMNS)
    return pl.concat(table.select(quantiles.columns) for table in (numbers.remove("is_delta"), totals, quantiles))

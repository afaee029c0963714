"""Reads the output of `kubectl get events -o json` as changes."""

import polars as pl

from rcalab.datasets.readers.exports.context import ExportContext, Tables
from rcalab.datasets.readers.json_files import JsonFile, build_cast
from rcalab.telemetry.ingest.labels import resolve_pod_name

_GENERATED_KINDS = ("Pod", "ReplicaSet", "Job")
_SERVICE_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob", "Rollout", "Service", "HorizontalPodAutoscaler")
# The events.k8s.io API has `regarding` and `note`, where the core API has `involvedObject` and `message`.
_EVENT = {
    "involvedObject": {"kind": "VARCHAR", "name": "VARCHAR"},
    "regarding": {"kind": "VARCHAR", "name": "VARCHAR"},
    **dict.fromkeys(("reason", "message", "note", "eventTime", "firstTimestamp", "lastTimestamp"), "VARCHAR"),
    "deprecatedLastTimestamp": "VARCHAR",
    "count": "BIGINT",
    "series": {"lastObservedTime": "VARCHAR", "count": "BIGINT"},
    "metadata": {"creationTimestamp": "VARCHAR"},
}
_QUERY = f"""
    with events as (
        select unnest({build_cast("event", _EVENT)})
        from (select unnest(list_documents(coalesce(json -> 'items', json -> 'object', json))) as event from documents)
    )
    select coalesce(
            series.lastObservedTime, lastTimestamp, deprecatedLastTimestamp, eventTime, firstTimestamp,
            metadata.creationTimestamp
        ) as time,
        coalesce(involvedObject, regarding).name as service,
        coalesce(involvedObject, regarding).kind as object_kind,
        reason as kind,
        concat(coalesce(message, note), ' (' || nullif(coalesce(series.count, count), 1) || ' times)') as description
    from events
"""


def read_events(file: JsonFile, context: ExportContext) -> Tables:
    events = file.run_query(_QUERY)
    is_generated = pl.col("object_kind").is_in(_GENERATED_KINDS)
    is_service = (is_generated | pl.col("object_kind").is_in(_SERVICE_KINDS)).fill_null(False)
    for object_kind in events.remove(is_service)["object_kind"]:
        context.report.dropped[f"changes: event of a {object_kind}, which is not a service"] += 1
    workloads = {name: resolve_pod_name(name, is_pod=True) for name in events["service"].unique().drop_nulls()}
    service = pl.when(is_generated).then(pl.col("service").replace(workloads)).otherwise("service")
    return {"changes": events.filter(is_service).with_columns(service).drop("object_kind")}

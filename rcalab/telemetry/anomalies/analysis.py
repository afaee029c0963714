"""Runs all detectors on an incident once, for both the digest and the tools."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import polars as pl

from rcalab.telemetry.anomalies.callees import ServiceNameIndex
from rcalab.telemetry.anomalies.changes import detect_change_anomalies, find_last_change_times
from rcalab.telemetry.anomalies.control_flow import detect_skipped_calls, detect_skipped_logs
from rcalab.telemetry.anomalies.log_patterns import (
    PatternedLogs,
    assign_log_patterns,
    tabulate_log_lines,
    tabulate_log_patterns,
)
from rcalab.telemetry.anomalies.logs import detect_log_anomalies
from rcalab.telemetry.anomalies.metrics import detect_metric_anomalies
from rcalab.telemetry.anomalies.propagation import Edge, apply_alert_weights, discount_symptoms, sort_anomalies
from rcalab.telemetry.anomalies.request_counts import measure_coverages, measure_exposures
from rcalab.telemetry.anomalies.scoring import Anomaly
from rcalab.telemetry.anomalies.series import Series, split_series, sum_request_rates, tabulate_series
from rcalab.telemetry.anomalies.span_tables import tabulate_spans
from rcalab.telemetry.anomalies.span_tree import SpanTree, link_spans
from rcalab.telemetry.anomalies.spans import detect_span_anomalies
from rcalab.telemetry.formatting import redact_timestamps
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.redaction import redact_incident
from rcalab.telemetry.schema import Alert


@dataclass(frozen=True, kw_only=True)
class IncidentAnalysis:
    """The derived data and anomalies of an incident. It must not reference the incident, which is its cache key.

    Only the tools query the tables, so each is built when it is first used.
    """

    services: tuple[str, ...]
    series: Sequence[Series]
    logs: PatternedLogs
    span_tree: SpanTree
    changes: pl.DataFrame  # With timestamps redacted.
    graph: tuple[Edge, ...]  # The sorted (caller, callee) pairs that are declared or occur in spans.
    measured: tuple[Anomaly, ...]  # The anomalies before rank_anomalies.
    anomalies: tuple[Anomaly, ...]  # The anomalies after rank_anomalies.

    @cached_property
    def metric_series(self) -> pl.DataFrame:
        return tabulate_series(self.series)

    @cached_property
    def log_lines(self) -> pl.DataFrame:
        return tabulate_log_lines(self.logs)

    @cached_property
    def log_patterns(self) -> pl.DataFrame:
        return tabulate_log_patterns(self.logs)

    @cached_property
    def spans(self) -> pl.DataFrame:
        return tabulate_spans(self.span_tree)


_analysis_cache: WeakKeyDictionary[Incident, IncidentAnalysis] = WeakKeyDictionary()


def analyze_incident(incident: Incident) -> IncidentAnalysis:
    """Return the analysis of `incident`. It is cached for the lifetime of `incident`."""
    incident = redact_incident(incident)
    return _analysis_cache.get(incident) or _analysis_cache.setdefault(incident, _run_detectors(incident))


def _run_detectors(incident: Incident) -> IncidentAnalysis:
    tables = {name: _select_usable_rows(table, incident) for name, table in incident.tables.items()}
    name_index = ServiceNameIndex({name: incident.aliases.get(name, ()) for name in incident.services_in_row_order})
    changes = tables["changes"]
    if changes.height:
        changes = changes.with_columns(redact_timestamps(pl.col("kind", "description").fill_null("")))
    with ThreadPoolExecutor(1) as executor:  # NumPy uses only one core, so logs are grouped concurrently.
        log_future = executor.submit(assign_log_patterns, tables["logs"])
        tree = link_spans(tables["spans"], name_index)
        series = split_series(tables["metrics"])
        request_rates = sum_request_rates(series)
        measured = detect_metric_anomalies(series, request_rates, find_last_change_times(changes))
        if tree.time.size:
            measured += [*detect_span_anomalies(tree), *detect_skipped_calls(tree)]
        logs = log_future.result()
    if logs.time.size:
        coverages = measure_coverages(logs, tree)
        measured += detect_log_anomalies(logs, measure_exposures(logs, tree, request_rates), coverages, name_index)
        measured += detect_skipped_logs(logs, coverages)
    declared_edges = [
        (caller, callee)
        for caller, callees in incident.call_graph.items()
        for callee in callees
        if caller != callee and not incident.not_services & {caller, callee}
    ]
    graph = tuple(sorted({*tree.list_edges(), *declared_edges}))
    return IncidentAnalysis(
        services=incident.services,
        series=series,
        logs=logs,
        span_tree=tree,
        changes=changes,
        graph=graph,
        measured=tuple(measured),
        anomalies=rank_anomalies(measured, graph, incident.alerted, changes),
    )


def _select_usable_rows(table: pl.DataFrame, incident: Incident) -> pl.DataFrame:
    if table.is_empty():
        return table
    is_usable = table["time"].is_finite() & table["service"].is_not_null()
    if incident.not_services:
        is_usable &= ~table["service"].is_in(list(incident.not_services))
    return table if is_usable.all(ignore_nulls=False) else table.filter(is_usable)


def rank_anomalies(
    measured: Sequence[Anomaly], edges: Iterable[Edge], alert: Alert | None, changes: pl.DataFrame
) -> tuple[Anomaly, ...]:
    """Return `measured` by descending score, adjusted for the alert and the graph, with the suspicious `changes`."""
    edges = tuple(edges)
    anomalies = sort_anomalies(discount_symptoms(apply_alert_weights(measured, edges, alert), edges))
    if changes.height:
        anomalies = sort_anomalies([*anomalies, *detect_change_anomalies(changes, anomalies, edges)])
    return tuple(anomalies)

"""Builds an incident from simulated traffic: the spans and logs that collectors would record, and the metrics."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rcalab.datasets.simulation.metrics import record_metrics
from rcalab.datasets.simulation.system import WINDOW_SECONDS, Disturbance, FloatArray, IntArray, System
from rcalab.datasets.simulation.traffic import NO_ID, Edge, LogStatement, Traffic
from rcalab.files import fingerprint
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import LOGS_SCHEMA, SPANS_SCHEMA

DEFAULT_SPAN_COUNT = 8000
DEFAULT_LOG_COUNT = 4000
DEFAULT_EPOCH = 1_700_000_000
MAX_SIMULATION_ATTEMPTS = 3
MAX_REQUEST_GROWTH = 6  # Per attempt.
LOST_SPAN_PROBABILITY = 0.02
SALT_LIMIT = 2**62
LOG_WORDS = pl.Series(["amber", "birch", "cedar", "ember", "fjord", "grove", "inlet", "juniper", "kestrel", "lagoon"])


def record_incident(
    system: System,
    disturbances: Sequence[Disturbance],
    *,
    seed: Sequence[int],
    window_seconds: int = WINDOW_SECONDS,
    span_count: int = DEFAULT_SPAN_COUNT,
    log_count: int = DEFAULT_LOG_COUNT,
    epoch: int = DEFAULT_EPOCH,
) -> Incident:
    """Simulate `system` for `window_seconds` on each side of the alert, and return its telemetry.

    `epoch` is the alert time in Unix seconds, for the timestamps inside log messages.
    """
    request_count = _estimate_request_count(system, window_seconds, span_count, log_count)
    for _ in range(MAX_SIMULATION_ATTEMPTS):
        rng = np.random.default_rng(seed)
        traffic = Traffic(system, disturbances, request_count=request_count, window_seconds=window_seconds, rng=rng)
        metrics = record_metrics(traffic)
        logs = _record_logs(traffic, log_count, epoch)
        spans = _record_spans(traffic, span_count)
        # A fault that ends requests early produces fewer rows than were estimated.
        shortfall_ratio = max(log_count / max(len(logs), 1), span_count / max(len(spans), 1))
        if shortfall_ratio <= 1:
            break
        request_count = int(request_count * min(1.1 * shortfall_ratio, MAX_REQUEST_GROWTH))
    return Incident(
        metrics=metrics, logs=logs, spans=spans, aliases=system.aliases, application=system.application, simulated=True
    )


def _estimate_request_count(system: System, window_seconds: int, span_count: int, log_count: int) -> int:
    """Return enough requests for `span_count` spans and `log_count` log lines, with a margin."""
    calls_per_request = system.compute_calls_per_request()
    logging_services = [name for name, service in system.services.items() if service.logs and not service.is_store]
    lines_per_request = sum(2 * calls_per_request[name] for name in logging_services)
    count_for_metrics = 5 * window_seconds  # With fewer requests, the metrics would be mostly sampling noise.
    count_for_spans = 0.8 * span_count / sum(calls_per_request.values())
    count_for_logs = 1.3 * log_count / lines_per_request
    return int(max(count_for_metrics, count_for_spans, count_for_logs))


def _sample_rows(request_ids: IntArray, times: FloatArray, row_count: int, end_time: int) -> IntArray:
    """Return the indices, in time order, of at most `row_count` rows up to `end_time`.

    Request ids are unrelated to time, so taking the lowest ids gives a random sample of complete requests.
    """
    rows = np.flatnonzero(times <= end_time)
    if row_count < len(rows):
        rows = rows[np.argsort(request_ids[rows], kind="stable")[:row_count]]
    return np.asarray(rows[np.argsort(times[rows], kind="stable")])


def _hash_to_hex(numbers: IntArray, salt: int) -> pl.Series:
    """Map `numbers` one-to-one to random-looking ids of 16 hex digits."""
    mixed = (numbers.astype(np.uint64) + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return pl.Series(np.frombuffer(mixed.astype(">u8").tobytes().hex().encode(), "S16")).cast(pl.String)


def _merge_span_sides[T: np.generic](client_values: NDArray[T], server_values: NDArray[T]) -> NDArray[T]:
    """Convert values per call to values per span: call `i` has the client span `2i` and the server span `2i + 1`."""
    return np.column_stack([client_values, server_values]).ravel()


def _build_span_labels(system: System, edge: Edge) -> list[tuple[str | None, str]]:
    """Return the service and operation of the client span and the server span. Users and stores have no service."""
    if system.services[edge.service].is_store:
        return [(edge.caller, f"{edge.operation} {edge.service}"), (None, "")]
    endpoint = system.format_endpoint(edge.service, edge.operation)
    if system.protocol == "http":
        return [(edge.caller, f"HTTP POST http://{edge.service}:8080{endpoint}"), (edge.service, f"POST {endpoint}")]
    server_operation = endpoint if edge.caller else f"GET /{edge.operation.lower()}"
    return [(edge.caller, endpoint), (edge.service, server_operation)]


def _record_spans(traffic: Traffic, span_count: int) -> pl.DataFrame:
    system = traffic.system
    calls = traffic.calls
    labels = [label for edge in traffic.edge_indices for label in _build_span_labels(system, edge)]
    label_indices = _merge_span_sides(2 * calls.edge_index, 2 * calls.edge_index + 1)
    is_traced = np.array([service is not None and system.services[service].traced for service, _ in labels])
    is_started = _merge_span_sides(np.ones_like(calls.accepted), calls.accepted)
    is_delivered = traffic.rng.random(len(label_indices)) > LOST_SPAN_PROBABILITY
    start_times = _merge_span_sides(calls.client_start, calls.server_start)
    end_times = _merge_span_sides(calls.client_end, calls.server_end)

    span_ids = np.flatnonzero(is_traced[label_indices] & is_started & is_delivered)
    rows = _sample_rows(calls.request_id[span_ids // 2], start_times[span_ids], span_count, traffic.window_seconds)
    span_ids = span_ids[rows]
    request_ids = calls.request_id[span_ids // 2]
    parent_call_ids = calls.parent_id[span_ids // 2]
    # A server span's parent is its client span. A client span's parent is the server span of the parent call.
    parent_span_ids = np.where(span_ids % 2, span_ids - 1, 2 * parent_call_ids + 1)
    salt = int(traffic.rng.integers(SALT_LIMIT))
    table = pl.DataFrame(labels, ["service", "operation"], orient="row").gather(label_indices[span_ids])
    return table.with_columns(
        time=start_times[span_ids].round(6),
        duration=(end_times[span_ids] - start_times[span_ids]).round(6),
        error=_merge_span_sides(calls.client_failed, calls.server_failed)[span_ids],
        trace_id=_hash_to_hex(request_ids, salt // 2) + _hash_to_hex(request_ids, salt // 3),
        span_id=_hash_to_hex(span_ids, salt),
        parent_id=pl.when(pl.Series(parent_call_ids != NO_ID)).then(_hash_to_hex(parent_span_ids, salt)),
    ).select(SPANS_SCHEMA.names())


def _record_logs(traffic: Traffic, log_count: int, epoch: int) -> pl.DataFrame:
    lines = traffic.log_lines
    rows = _sample_rows(lines.request_id, lines.time, log_count, traffic.window_seconds)
    statements = [
        (statement.service, statement.level, _fill_constant_placeholders(traffic.system, statement))
        for statement in traffic.statement_indices
    ]
    table = pl.DataFrame(statements, ["service", "level", "message"], orient="row").gather(lines.statement_index[rows])
    times = lines.time[rows].round(6)
    hex_ids = _hash_to_hex(lines.request_id[rows], int(traffic.rng.integers(SALT_LIMIT)))
    values_by_placeholder = {
        "{clock}": pl.Series(((epoch + times) * 1e3).astype("datetime64[ms]")).dt.to_string("%F %T%.3f"),
        "{id}": (hex_ids + hex_ids.str.reverse()).str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-"),
        "{n}": pl.Series(traffic.rng.integers(1, 400, len(rows))).cast(pl.String),
        "{word}": LOG_WORDS[traffic.rng.integers(len(LOG_WORDS), size=len(rows))],
    }
    message = pl.col("message")
    if len(rows):
        for placeholder, values in values_by_placeholder.items():
            message = message.str.replace_all(placeholder, pl.lit(values), literal=True)
    return table.with_columns(message, time=times, trace_id=pl.lit(None, pl.String)).select(LOGS_SCHEMA.names())


def _fill_constant_placeholders(system: System, statement: LogStatement) -> str:
    """Return the template of `statement` with the placeholders filled in that are the same in all of its lines."""
    service = statement.service
    pod_hash = fingerprint(service)
    values_by_placeholder = {
        "{Class}": system.format_class_name(service),
        "{operation}": statement.operation,
        "{path}": system.format_endpoint(service, statement.operation),
        "{app}": system.application[0],
        "{service}": service,
        "{pod}": f"{service}-{pod_hash[:10]}-x{pod_hash[10:14]}",
        "{callee}": statement.callee,
    }
    template = statement.template
    for placeholder, value in values_by_placeholder.items():
        template = template.replace(placeholder, value)
    return template

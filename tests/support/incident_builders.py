"""Builders of small incidents with one known fault each, and helpers that inspect incidents."""

import numpy as np
import polars as pl

from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import CHANGES_SCHEMA, LOGS_SCHEMA, METRICS_SCHEMA, SPANS_SCHEMA
from rcalab.telemetry.tools import Tools

CALL_GRAPH = {"web": ["cart", "stock"], "cart": ["stock", "bank"], "stock": [], "bank": []}
REQUEST_TIMES = range(-300, 150, 5)
STABLE_LEVELS = {(service, "cpu"): (5, 5) for service in "abc"}


def build_table(schema, rows):
    return pl.DataFrame(rows, schema=schema, orient="row")


def build_metrics(levels, end_time=300):
    """Return noisy samples. `levels` maps (service, metric) to a (before, after) pair or to a function of time."""
    rng = np.random.default_rng(0)
    rows = []
    for (service, metric), level in levels.items():
        if not callable(level):
            level = build_step_function(*level)
        for time in range(-600, end_time, 15):
            value = level(time)
            rows.append((time, service, metric, None if value is None else value * rng.uniform(0.98, 1.02)))
    return build_table(METRICS_SCHEMA, rows)


def build_step_function(before, after, step_time=0):
    return lambda time: after if time >= step_time else before


def build_spans(
    *, slow_service=None, failing_service=None, slow_edges=(), final_edges=(), untraced_service=None, fault_time=0
):
    """Return one trace through CALL_GRAPH for each of REQUEST_TIMES, with faults from `fault_time` on.

    Edges are (caller, callee) pairs. After a call in `final_edges`, the caller skips its remaining calls.
    """
    rows = []

    def simulate_request(service, start_time, parent_id, trace_id, is_faulty):
        span_id = f"{parent_id}/{service}"
        time = start_time + (0.3 if is_faulty and service == slow_service else 0.002)
        failed = is_faulty and service == failing_service
        for callee in CALL_GRAPH[service]:
            gap = 0.2 if is_faulty and (service, callee) in slow_edges else 0.001
            client_id = f"{span_id}>{callee}"
            end_time, callee_failed = simulate_request(callee, time + gap, client_id, trace_id, is_faulty)
            operation = f"rpc.{callee.title()}/Get"
            rows.append((time, service, operation, end_time - time, callee_failed, trace_id, client_id, span_id))
            time = end_time
            failed = failed or callee_failed
            if is_faulty and (service, callee) in final_edges:
                break
        if service != untraced_service:
            rows.append((start_time, service, "handle", time - start_time, failed, trace_id, span_id, parent_id))
        return time, failed

    for time in REQUEST_TIMES:
        simulate_request("web", time, None, f"t{time}", is_faulty=time >= fault_time)
    return build_table(SPANS_SCHEMA, rows)


def build_logs(generate_lines, has_trace_ids=True):
    """Return the logs of all requests. `generate_lines(time)` yields the (service, level, message) lines of one."""
    rows = [
        (time + index / 1000, *line, f"t{time}" if has_trace_ids else None)
        for time in REQUEST_TIMES
        for index, line in enumerate(generate_lines(time))
    ]
    return build_table(LOGS_SCHEMA, rows)


def build_message_logs(service, messages):
    """Return one log line of `service`, at the alert time, for each of `messages`."""
    return build_table(LOGS_SCHEMA, [(0, service, None, message, None) for message in messages])


def build_bank_incident(message="payment refused"):
    """Return an incident with all four tables, in which `bank` uses more CPU, slows down and logs `message`."""

    def generate_lines(time):
        yield "web", "info", f"served {time}"
        if time >= 0:
            yield "bank", "error", message

    levels = {(service, "cpu"): (5, 60 if service == "bank" else 5) for service in CALL_GRAPH}
    changes = [(-45, "bank", "deploy", message), (-900, "cart", "config", "raise the pool size")]
    return Incident(
        metrics=build_metrics(levels | {("bank", "latency-90"): (0.002, 0.3)}),
        logs=build_logs(generate_lines),
        spans=build_spans(slow_service="bank"),
        changes=build_table(CHANGES_SCHEMA, changes),
    )


def call_all_tools(incident, **options):
    """Return the observation of each tool, without a service and for each service. `options` are passed to Tools."""
    tools = Tools(incident, **options)
    return [tools.call(name, {"service": service}) for name in tools.names for service in (None, *incident.services)]

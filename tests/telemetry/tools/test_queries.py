"""The arguments that narrow or widen a tool's result."""

from dataclasses import replace

import polars as pl
import pytest

from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import LOGS_SCHEMA, SPANS_SCHEMA
from rcalab.telemetry.tools import Tools
from tests.support.incident_builders import build_metrics, build_spans, build_table


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("metric_anomalies", {"metric": "cpu"}, "\nweb, within noise, cpu"),
        ("metric_series", {"metric": "cpu"}, "\nstock cpu -600="),
        ("metric_series", {"service": "bank", "metric": "cpu", "start": 30, "end": 30}, "\nbank cpu +30="),
        ("metric_series", {"service": "bank", "start": 9999}, "no samples in the time range"),
        ("search_logs", {"text": "served", "start": -10, "end": 20}, "\n2 -> 5 web info"),
        ("search_logs", {"level": "INFO"}, "Matching lines: 90."),
        ("search_logs", {"level": "error", "text": "served"}, "No log line matches"),
        ("span_stats", {"service": "bank", "start": -20, "end": -1}, "\nbank, count 4, p50 2ms, p90 2ms"),
        ("span_stats", {"min_ms": 100}, "\ncart calls bank, count 0 -> 30, p50 none -> 301ms"),
        ("span_stats", {"min_ms": 1000}, "No span matches"),
        ("span_stats", {"by_operation": True}, '\ncart calls bank "rpc.Bank/Get", count 60 -> 30'),
        ("example_traces", {"service": "bank", "start": 40, "end": 44}, "Selected trace at +40s"),
        ("example_traces", {"operation": "stock/get"}, '"rpc.Stock/Get"'),
        ("example_traces", {"status": "error"}, "No trace matches"),
        ("example_traces", {"service": "bank", "full": True}, '\n     bank "handle" 300ms +9ms\n'),
    ],
)
def test_query_result(bank_incident, name, arguments, expected):
    assert expected in getattr(Tools(bank_incident), name)(**arguments)


def test_reversed_time_range_is_rejected(bank_incident):
    assert not Tools(bank_incident).span_stats(start=10, end=0).ok


def test_p90_shows_delay_that_median_hides():
    is_slow = (pl.col("time") >= 0) & (pl.col("time") < 30) & (pl.col("service") == "bank")
    spans = build_spans().with_columns(duration=pl.when(is_slow).then(0.5).otherwise("duration"))
    assert "\nbank, count 60 -> 30, p50 2ms -> 2ms, p90 2ms -> 500ms" in Tools(Incident(spans=spans)).span_stats()


def test_operations_have_error_counts():
    observation = Tools(Incident(spans=build_spans(failing_service="bank"))).span_stats("bank", by_operation=True)
    assert '\nbank "handle", count 60 -> 30, errors 0 -> 30' in observation


def test_full_trace_has_every_span():
    rows = [(1, "web", f"step {index}", 1, False, "t", str(index), str(index // 2)) for index in range(1, 31)]
    observation = Tools(Incident(spans=build_table(SPANS_SCHEMA, rows))).example_traces(full=True)
    assert observation.count('web "step') == 30


def build_log_incident(rows):
    """Return an incident in which `web` logs each (time, level, message) of `rows`."""
    logs = build_table(LOGS_SCHEMA, [(time, "web", level, message, None) for time, level, message in rows])
    return Incident(logs=logs, metrics=build_metrics({(name, "cpu"): (5, 5) for name in ("ads", "cart", "stock")}))


@pytest.mark.parametrize("level", ["error", "warn"])
@pytest.mark.parametrize("name", ["search_logs", "log_patterns"])
def test_merged_pattern_shows_values(name, level):
    callees = ["stock"] * 20 + ["cart"] * 2 + ["ads"]
    rows = [(time, level, f"No instances available for {callee}") for time, callee in enumerate(callees)]
    observation = Tools(build_log_incident(rows)).call(name, {"service": "web"})
    assert 'available for stock" (values: "stock" 0 -> 20, "cart" 0 -> 2, "ads" 0 -> 1)' in observation


def test_status_codes_are_values_and_ids_are_not():
    rows = [(time, "error", f"request r{time + 50} got {503 if time >= 0 else 404}") for time in range(-5, 20)]
    assert '(values: "503" 0 -> 20, "404" 5 -> 0)' in Tools(build_log_incident(rows)).search_logs()


@pytest.mark.parametrize(("level", "expected_count"), [("error", 2), ("warning", 1), ("info", 1)])
def test_level_matches_its_spellings(level, expected_count):
    rows = [(0, "FATAL", "a"), (0, None, "NullPointerException"), (0, "WARN", "b"), (0, "INFO", "error count is 0")]
    assert f"Matching lines: {expected_count}." in Tools(build_log_incident(rows)).search_logs(level=level)


def test_series_are_shown_with_labels():
    pods = {"pod=a": (0.1, 0.1), "pod=b": (0.1, 0.9)}
    tables = [build_metrics({("stock", "cpu"): pods[labels]}).with_columns(labels=pl.lit(labels)) for labels in pods]
    observation = Tools(Incident(metrics=pl.concat(tables))).metric_series("stock", "cpu")
    assert observation.index("stock cpu{pod=b} -600") < observation.index("stock cpu{pod=a} -600")


def test_declared_call_graph_is_listed(bank_incident):
    incident = replace(Incident(bank_incident.metrics), call_graph={"web": ("cart", "stock")})
    assert "\nweb -> cart, stock\nNo known calls to or from bank" in Tools(incident).list_services()


@pytest.mark.parametrize("name", ["search_logs", "log_patterns"])
def test_stack_trace_shows_innermost_cause(name):
    frames = "\n\tat com.example.inventory.Repository.findItem(Repository.java:42)" * 9
    rows = [(time, "error", f"Query failed{frames}\nCaused by: too many connections") for time in range(20)]
    assert "too many connections" in Tools(build_log_incident(rows)).call(name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("span_stats", "\ncart calls bank, count 60 -> 30, errors 0 -> 30"), ("example_traces", 'bank "rpc.Bank/Get"')],
)
def test_failed_calls_to_stopped_service_are_shown(name, expected):
    spans = build_spans(failing_service="bank").filter((pl.col("service") != "bank") | (pl.col("time") < 0))
    assert expected in Tools(Incident(spans=spans)).call(name, {"service": "bank"})

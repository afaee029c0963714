from functools import cache

import polars as pl
import pytest

from rcalab.datasets.simulation.recording import record_incident
from rcalab.datasets.simulation.system import Disturbance, load_system


@cache
def simulate_fault(service, kind):
    fault = Disturbance(service=service, kind=kind, strength=0.8)
    return record_incident(load_system("shop"), [fault], seed=[1], span_count=20_000)


def compute_metric_change(incident, service, metric):
    """Return the mean from one rate window after the alert onwards, minus the mean before the alert."""
    rows = incident.metrics.filter(service=service, metric=metric)
    return rows.filter(pl.col("time") >= 60)["value"].mean() - rows.filter(pl.col("time") < 0)["value"].mean()


def filter_after_alert(table, **column_values):
    return table.filter(pl.col("time") > 0, **column_values)


@pytest.fixture(scope="module")
def healthy_spans():
    return record_incident(load_system("ticketing"), [], seed=[0]).spans


@pytest.mark.parametrize(
    ("kind", "metric", "min_increase"),
    [("cpu", "cpu", 40), ("mem", "mem", 3e8), ("disk", "diskio", 1e7), ("socket", "socket", 25)],
)
def test_resource_fault_affects_only_its_service(kind, metric, min_increase):
    incident = simulate_fault("currencyservice", kind)
    assert compute_metric_change(incident, "currencyservice", metric) > min_increase
    assert abs(compute_metric_change(incident, "paymentservice", metric)) < min_increase / 10


@pytest.mark.parametrize("kind", ["delay", "loss"])
def test_network_fault_slows_callers_most(kind):
    incident = simulate_fault("currencyservice", kind)
    caller_increase = compute_metric_change(incident, "frontend", "latency-90")
    assert caller_increase > compute_metric_change(incident, "currencyservice", "latency-90") > 0.1
    assert abs(compute_metric_change(incident, "paymentservice", "latency-90")) < 0.01


@pytest.mark.parametrize("kind", ["delay", "loss"])
def test_network_fault_does_not_slow_server_spans(kind):
    spans = simulate_fault("currencyservice", kind).spans
    assert filter_after_alert(spans, service="currencyservice")["duration"].mean() < 0.005


@pytest.mark.parametrize("service", ["paymentservice", "checkoutservice", "frontend"])
def test_exception_propagates_to_callers(service):
    incident = simulate_fault("paymentservice", "exception")
    assert compute_metric_change(incident, service, "error") > 3
    assert filter_after_alert(incident.spans, service=service)["error"].sum() > 20
    assert len(filter_after_alert(incident.logs, service=service, level="error")) > 5


def test_exception_skips_later_calls():
    assert compute_metric_change(simulate_fault("paymentservice", "exception"), "emailservice", "workload") < -3


def test_early_return_causes_errors_only_in_callers():
    incident = simulate_fault("cartservice", "return")
    assert compute_metric_change(incident, "cartservice", "error") < 1
    assert compute_metric_change(incident, "frontend", "error") > 1


def test_early_return_skips_nested_calls():
    lookups = simulate_fault("cartservice", "return").spans.filter(operation="HGET redis")
    assert len(filter_after_alert(lookups)) < 0.25 * len(lookups)


def test_span_ids_are_unique(healthy_spans):
    assert healthy_spans["span_id"].is_unique().all()


def test_child_spans_nest_in_parents(healthy_spans):
    pairs = healthy_spans.join(healthy_spans, left_on=["trace_id", "parent_id"], right_on=["trace_id", "span_id"])
    assert len(pairs) > 1000
    assert (pairs["time"] >= pairs["time_right"]).all()
    assert (pairs["duration"] <= pairs["duration_right"]).all()


def test_few_parent_spans_are_lost(healthy_spans):
    parent_ids = healthy_spans["parent_id"].drop_nulls()
    assert 0.9 < parent_ids.is_in(healthy_spans["span_id"].implode()).mean() < 1


def test_untraced_service_has_no_spans(healthy_spans):
    assert "ts-auth-service" not in healthy_spans["service"]


@pytest.mark.parametrize("span_count", [100, 100_000])
def test_request_rate_does_not_depend_on_span_count(span_count):
    metrics = record_incident(load_system("shop"), [], seed=[0], span_count=span_count).metrics
    assert metrics.filter(service="frontend", metric="workload")["value"].mean() == pytest.approx(60, rel=0.05)


@pytest.mark.slow
def test_row_counts_are_reached_during_outage():
    outage = Disturbance(service="frontend", kind="down", strength=1, at=-200)
    incident = record_incident(load_system("shop"), [outage], seed=[0], span_count=50_000, log_count=30_000)
    assert len(incident.spans) == 50_000
    assert len(incident.logs) == 30_000

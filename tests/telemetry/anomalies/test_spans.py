import polars as pl
import pytest

from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import SPANS_SCHEMA
from tests.support.incident_builders import build_metrics, build_spans, build_table


@pytest.mark.parametrize(
    ("fault", "root_cause"),
    [
        ({"slow_service": "cart"}, "cart"),
        ({"slow_service": "bank", "fault_time": -60}, "bank"),
        ({"slow_service": "bank", "untraced_service": "bank"}, "bank"),
        ({"slow_edges": [("cart", "bank")]}, "bank"),
        ({"slow_edges": [("web", "cart"), ("cart", "stock"), ("cart", "bank")]}, "cart"),
        ({"failing_service": "bank"}, "bank"),
        ({"failing_service": "bank", "untraced_service": "bank"}, "bank"),
    ],
    ids=str,
)
def test_root_cause_outranks_its_callers(fault, root_cause):
    result = digest(Incident(build_metrics({("bank", "cpu"): (5, 5)}), spans=build_spans(**fault)))
    assert result.ranking[0] == root_cause
    assert result.margin > 0.1


def test_edge_without_baseline_is_compared_with_other_edges():
    spans = build_spans(slow_edges=[("cart", "bank")]).filter(pl.col("time") >= 0)
    expected = "bank: network latency from its caller cart p50 1ms (on other edges) -> 200ms"
    assert expected in digest(Incident(spans=spans)).text


def test_malformed_spans_are_tolerated():
    rows = [
        (1, "a", "cycle", 1, False, "t", "1", "2"),
        (1, "b", "cycle", 2, True, "t", "2", "1"),
        (2, "a", None, 1, None, "t", "3", "3"),
        (2, "a", "duplicate id", 1, False, "t", "3", "missing"),
        (-5, "c", "no ids", -1, False, None, None, None),
        (None, "c", "no time", float("nan"), False, "", "", ""),
    ]
    assert sorted(digest(Incident(spans=build_table(SPANS_SCHEMA, rows))).ranking) == ["a", "b", "c"]


def build_spans_without_bank(*, error):
    """Return spans in which `bank` has no spans after the alert, although `cart` still calls it."""
    is_after = pl.col("time") >= 0
    spans = build_spans().filter(~(is_after & (pl.col("service") == "bank")))
    return spans.with_columns(error=is_after & pl.col("operation").str.contains("Bank") & error)


@pytest.mark.parametrize("client_operation", [pl.col("operation"), pl.lit("HTTP GET")], ids=["specific", "generic"])
def test_service_that_stops_responding_ranks_first(client_operation):
    operation = pl.when(pl.col("operation") != "handle").then(client_operation).otherwise("operation")
    result = digest(Incident(spans=build_spans_without_bank(error=True).with_columns(operation=operation)))
    assert result.ranking[0] == "bank"
    assert "calls from cart failed with no server span, 0/60 -> 30/30 calls" in result.text


def test_lost_server_spans_are_not_failed_calls():
    assert not digest(Incident(spans=build_spans_without_bank(error=False))).has_finding

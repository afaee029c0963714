import polars as pl
import pytest

from rcalab.telemetry.anomalies.log_patterns import assign_log_patterns
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.tools import Tools
from tests.support.incident_builders import build_bank_incident, build_logs, build_message_logs, build_spans


def count_patterns(messages):
    return len(assign_log_patterns(build_message_logs("a", messages)).patterns)


def test_new_error_outranks_chronic_error():
    def generate_lines(time):
        for _ in range(5):
            yield "a", "error", f"retry {time} failed"
        if time >= 0:
            yield "b", None, f"NullPointerException {time}"

    scores = digest(Incident(logs=build_logs(generate_lines, has_trace_ids=False))).scores
    assert scores["b"] > 2
    assert scores["a"] < 0.5


def test_three_variants_of_a_word_are_one_pattern():
    assert count_patterns(["user ann left", "user bob left", "user cy left"]) == 1


def test_two_variants_of_a_word_are_separate_patterns():
    assert count_patterns(["cache was hit", "cache was missed"]) == 2


def test_list_length_does_not_affect_pattern():
    assert count_patterns(["bought item 7", "bought item 8 item 9"]) == 1


def test_source_locations_are_separate_patterns():
    assert count_patterns(["x.Cart#1 at step", "x.Cart#2 at step"]) == 2


def build_stock_logs(has_trace_ids):
    """Return logs in which the only statement of `stock` stops at the alert."""

    def generate_lines(time):
        yield "web", "info", "served"
        if time < 0:
            yield "stock", "info", "counted items"

    return build_logs(generate_lines, has_trace_ids)


@pytest.mark.parametrize("has_trace_ids", [True, False])
def test_missing_statement_is_compared_with_requests(has_trace_ids):
    result = digest(Incident(logs=build_stock_logs(has_trace_ids), spans=build_spans()))
    assert result.ranking[0] == "stock"
    assert "stock: missing log statement" in result.text


def test_statement_of_service_without_requests_is_not_missing():
    spans = build_spans().filter((pl.col("service") != "stock") | (pl.col("time") < 0))
    assert digest(Incident(logs=build_stock_logs(has_trace_ids=False), spans=spans)).scores["stock"] < 1


def test_request_mix_is_not_a_fault():
    def generate_lines(time):
        if (time % 50 == 0) == (time < 0):
            yield "a", "info", "ping"
        else:
            yield "a", "info", "order received"
            yield "a", "info", "stored it"

    assert digest(Incident(logs=build_logs(generate_lines))).scores["a"] < 1.5


def test_connection_error_counts_against_named_service():
    def generate_lines(time):
        yield "web", "info", "served"
        if time < 0:
            yield "stock-api", "info", "counted"
        else:
            yield "web", "error", "No instances available for stock-api"

    assert digest(Incident(logs=build_logs(generate_lines))).ranking[0] == "stock-api"


@pytest.mark.parametrize(
    "message",
    [
        "Request failed\n" + "\tat com.shop.Some.frame(Some.java:1)\n" * 9 + "Caused by: too many connections",
        "Traceback (most recent call last):\n" + '  File "some.py", line 1\n    run()\n' * 9 + "too many connections",
    ],
    ids=["Java", "Python"],
)
def test_innermost_cause_of_stack_trace_is_shown(message):
    incident = build_bank_incident(message)
    assert "too many connections" in Tools(incident).log_patterns()
    assert "too many connections" in Tools(incident).search_logs(service="bank")

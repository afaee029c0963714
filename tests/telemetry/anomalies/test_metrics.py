import re

import polars as pl
import pytest

from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import LABELED_METRICS_SCHEMA, METRICS_SCHEMA
from tests.support.incident_builders import STABLE_LEVELS, build_metrics, build_step_function, build_table

LEVELS_WITH_FAULT_IN_B = {
    "resource outranks latency": {("b", "cpu"): (5, 60), ("a", "latency"): (0.01, 0.2)},
    "saturation": {("b", "cpu %"): (55, 97), ("a", "cpu %"): (5, 20)},
    "single spike": {("b", "mem"): (8, 24), ("a", "mem"): lambda time: 900 if time == 60 else 9},
    "decrease": {("b", "cpu"): (5, 0)},
    "noisy baseline": {("b", "cpu"): (5, 15), ("a", "cpu"): lambda time: 25 if time % 150 < 60 else 5},
    "small relative to peers": {("b", "cpu"): (5, 15), ("a", "cpu"): (0.001, 0.1)},
    "disk flush": {("b", "cpu"): (5, 25), ("a", "diskio"): (1e3, 1e5)},
    "recovery": {("b", "cpu"): (5, 15), ("a", "latency"): (1, 0.01), ("c", "error"): (3, 0)},
    "lower success rate": {("b", "success_rate"): (1, 0.3)},
    "exported from first event": {("b", "error"): (None, 2)},
    "stopped reporting": {("b", "cpu"): (5, None)},
    "unclassified metric": {("b", "widgets"): (3, 30)},
    "late alert": {("b", "cpu"): build_step_function(5, 50, step_time=-60)},
}


@pytest.mark.parametrize("case_name", LEVELS_WITH_FAULT_IN_B)
def test_faulty_service_ranks_first(case_name):
    result = digest(Incident(build_metrics(STABLE_LEVELS | LEVELS_WITH_FAULT_IN_B[case_name])))
    assert result.ranking[0] == "b"
    assert result.scores["b"] > 1


def test_counter_is_converted_to_rate():
    rows = [(time, "b", "cpu_seconds_total", 1e6 + time * (2 if time > 0 else 0.1)) for time in range(-600, 300, 15)]
    assert "b: cpu_seconds_total/s 0.1 -> 2 " in digest(Incident(build_table(METRICS_SCHEMA, rows))).text


def score_levels(levels):
    return digest(Incident(build_metrics(STABLE_LEVELS | levels))).scores


def build_replicas(metric, functions_by_pod):
    tables = [
        build_metrics({("b", metric): function}).with_columns(labels=pl.lit(f"pod={pod}"))
        for pod, function in functions_by_pod.items()
    ]
    return Incident(pl.concat(tables))


def test_lower_availability_is_not_noise():
    assert score_levels({("b", "availability"): (100, 75)})["b"] > 2


def test_more_errors_score_higher():
    assert score_levels({("b", "errors"): (0, 25)})["b"] > score_levels({("b", "errors"): (0, 1)})["b"] + 1


def test_earlier_fault_in_most_of_baseline_is_ignored():
    assert score_levels({("b", "cpu"): lambda time: 5 if -200 < time < 0 else 60})["b"] > 3


def test_drift_is_noise():
    assert score_levels({("b", "queue"): lambda time: 700 + time})["b"] < 1


def test_usage_that_follows_load_is_noise():
    assert score_levels({("b", "cpu"): (5, 12), ("b", "requests"): (10, 24)})["b"] < 1


def test_small_added_time_scores_below_large_one():
    scores = score_levels({("a", "latency"): (0.0001, 0.005), ("b", "latency"): (0.1, 3)})
    assert scores["b"] > scores["a"]


def test_faulty_replica_is_named():
    result = digest(build_replicas("cpu", {"b-0": (1, 1), "b-1": (1, 1), "b-2": (1, 9)}))
    assert re.search(r"b: cpu\{pod=b-2\} .* 1 of 3 series changed", result.text)


def test_new_replica_is_compared_with_older_ones():
    result = digest(build_replicas("cpu", {"old": (1, 1), "new": build_step_function(None, 9, step_time=-300)}))
    assert result.scores["b"] > 3


@pytest.mark.parametrize("metric", ["cpu_seconds_total", "cpu_seconds"])
def test_rate_is_taken_per_series_across_reset(metric):
    times = range(-600, 300, 15)
    rows = [(time, "b", metric, 1e5 + time * (2 if time > 0 else 0.1), "pod=x") for time in times]
    rows += [(time, "b", metric, 0.1 * ((time + 900) % 700), "pod=y") for time in times]
    assert f"b: {metric}/s{{pod=x}} 0.1 -> 2," in digest(Incident(build_table(LABELED_METRICS_SCHEMA, rows))).text

import json

import pytest

from rcalab.datasets import load
from rcalab.telemetry.baro import rank_with_baro
from rcalab.telemetry.incident import Incident
from tests.support.incident_builders import build_metrics, build_spans


def rank_levels(levels):
    return rank_with_baro(Incident(build_metrics(levels)))


@pytest.mark.slow
def test_top_five_match_rcaeval(rcaeval_directory):
    official = json.loads((rcaeval_directory / "baro_top5.json").read_text(encoding="utf-8"))
    rankings = {case.name: rank_with_baro(case.load())[:5] for case in load(rcaeval_directory).cases}
    assert rankings == {name: result["services"] for name, result in official.items()}


def test_increase_outranks_decrease():
    assert rank_levels({("a", "cpu"): (50, 1), ("b", "cpu"): (5, 9)}) == ["b", "a"]


def test_database_counts_for_its_owner():
    assert rank_levels({("a", "cpu"): (5, 9), ("b", "cpu"): (5, 5), ("b-db", "cpu"): (5, 50)}) == ["b", "a"]


def test_median_latency_is_excluded():
    assert rank_levels({("a", "cpu"): (5, 9), ("b", "latency-50"): (1, 999)}) == ["a"]


def test_constant_baseline_is_excluded():
    assert rank_levels({("a", "cpu"): (5, 9), ("b", "error"): (0, 9)}) == ["a"]


def test_ranking_is_empty_without_metrics():
    assert rank_with_baro(Incident(spans=build_spans())) == []

import gc
import re
import weakref
from dataclasses import replace

import polars as pl
import pytest

from rcalab.caveats import SIMULATED_NOTICE
from rcalab.datasets import load
from rcalab.telemetry.anomalies.analysis import analyze_incident
from rcalab.telemetry.anomalies.scoring import Anomaly
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.confidence import MIN_CONFIDENCE
from rcalab.telemetry.digest import MAX_CHARS, digest, sum_service_scores
from rcalab.telemetry.incident import Incident
from tests.support.incident_builders import (
    STABLE_LEVELS,
    build_bank_incident,
    build_metrics,
    build_spans,
    build_step_function,
)


@pytest.mark.parametrize(("second_signal", "expected"), [(Signal.ERRORS, 5), (Signal.RESOURCE, 5.6)])
def test_only_another_family_adds_to_score(second_signal, expected):
    anomalies = [
        Anomaly(service="a", signal=Signal.LATENCY, score=5, description=""),
        Anomaly(service="a", signal=second_signal, score=3, description=""),
    ]
    assert sum_service_scores(["a"], anomalies) == {"a": expected}


def test_telemetry_ending_at_alert_uses_earlier_split():
    levels = STABLE_LEVELS | {("b", "cpu"): build_step_function(5, 50, step_time=-75)}
    result = digest(Incident(build_metrics(levels, end_time=0)))
    assert result.ranking[0] == "b"
    assert "metrics -600s to -15s (compared from -75s)" in result.text


def test_healthy_incident_has_zero_margin():
    result = digest(Incident(build_metrics(STABLE_LEVELS), spans=build_spans()))
    assert result.margin == 0
    assert result.confidence == 0
    assert not result.has_finding
    assert "Nothing stands out" in result.text


def test_empty_incident_has_empty_ranking():
    assert digest(Incident()).ranking == []


def test_ranking_is_independent_of_names_and_row_order(bank_incident):
    incident = replace(
        bank_incident, metrics=pl.concat([bank_incident.metrics, build_metrics(STABLE_LEVELS)], how="diagonal")
    )
    codes = dict(zip(incident.services, "zyxwvut", strict=True))
    shuffled_tables = {
        name: table.with_columns(pl.col("service").replace(codes)).sample(fraction=1, shuffle=True, seed=1)
        for name, table in incident.tables.items()
    }
    assert digest(Incident(**shuffled_tables)).ranking == [codes[service] for service in digest(incident).ranking]


def test_non_service_is_omitted():
    metrics = build_metrics(STABLE_LEVELS | {("loader", "cpu"): (1, 99)})
    result = digest(Incident(metrics, not_services=frozenset({"loader"})))
    assert sorted(result.ranking) == ["a", "b", "c"]
    assert "loader" not in result.text


def test_table_starts_with_strongest_anomaly(bank_incident):
    first_row = digest(bank_incident).table.iloc[0]
    assert first_row["service"] == "bank"
    assert first_row["change"] == digest(bank_incident).anomalies[0].description


def test_html_escapes_telemetry():
    html = digest(build_bank_incident("<script>alert(1)</script>"))._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


@pytest.mark.parametrize("simulated", [False, True])
def test_html_marks_simulated_incident(simulated):
    assert (SIMULATED_NOTICE in digest(Incident(simulated=simulated))._repr_html_()) == simulated


def test_digest_is_cached(bank_incident):
    assert digest(bank_incident) is digest(bank_incident)


def test_cache_is_released_with_incident():
    incident = build_bank_incident()
    references = [weakref.ref(value) for value in (incident, digest(incident), analyze_incident(incident))]
    del incident
    gc.collect()
    assert [reference() for reference in references] == [None, None, None]


@pytest.fixture(scope="module")
def nezha_digests(nezha_directory):
    """A (true service, digest) pair for each of the 48 cases."""
    return [(case.truth, digest(case.load())) for case in load(nezha_directory).cases]


@pytest.mark.slow
def test_accuracy_on_nezha(nezha_digests):
    assert sum(result.ranking[0] == truth for truth, result in nezha_digests) >= 45


@pytest.mark.slow
def test_selective_accuracy_on_nezha(nezha_digests):
    outcomes = [result.ranking[0] == truth for truth, result in nezha_digests if result.confidence >= MIN_CONFIDENCE]
    assert len(outcomes) >= 24
    assert sum(outcomes) >= 0.95 * len(outcomes)


@pytest.mark.slow
def test_nezha_text_is_not_truncated(nezha_digests):
    for _, result in nezha_digests:
        assert len(result.text) <= MAX_CHARS
        assert "(Cut" not in result.text


@pytest.mark.slow
def test_nezha_text_has_no_timestamps(nezha_digests):
    for _, result in nezha_digests:
        assert not re.search(r"202[23]-|\d\d:\d\d:\d\d", result.text)


@pytest.mark.slow
def test_accuracy_on_rcaeval(rcaeval_directory):
    cases = load(rcaeval_directory).cases
    assert len(cases) == 4
    assert [digest(case.load()).ranking[0] for case in cases] == [case.truth for case in cases]


@pytest.mark.slow
@pytest.mark.parametrize(("fixture_name", "min_correct"), [("cloud_opsbench_directory", 31), ("petshop_directory", 29)])
def test_accuracy_on_real_metrics(request, fixture_name, min_correct):
    cases = load(request.getfixturevalue(fixture_name)).cases
    assert sum(digest(case.load()).ranking[0] == case.truth for case in cases) >= min_correct

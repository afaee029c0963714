import dataclasses
from collections import Counter

import pytest
from polars.testing import assert_frame_equal

from rcalab.datasets import load, simulator
from rcalab.datasets.simulation.export import SIMULATED_WINDOW_SECONDS
from rcalab.errors import InputError
from rcalab.telemetry.schema import LABELED_METRICS_SCHEMA, LOGS_SCHEMA, SPANS_SCHEMA

INJECTION = simulator.Injection(system="shop", service="cartservice", fault="cpu", repeat=1, seed=0)
SERVICE_COUNTS = {"shop": 12, "ticketing": 52}


@pytest.fixture(scope="module")
def incidents_by_case():
    return {case: case.load() for case in load("simulated").cases}


def test_default_dataset_has_15_groups_of_3():
    assert list(Counter(case.group for case in load("simulated").cases).values()) == [3] * 15


def test_default_dataset_covers_every_fault():
    assert {case.fault for case in load("simulated").cases} == set(simulator.FAULTS)


def test_default_dataset_covers_every_system():
    assert {case.system for case in load("simulated").cases} == set(SERVICE_COUNTS)


@pytest.mark.slow
def test_incidents_are_well_formed(incidents_by_case):
    for case, incident in incidents_by_case.items():
        assert case.simulated
        assert case.truth in incident.services
        assert len(incident.services) == SERVICE_COUNTS[case.system]
        assert incident.metrics.schema == LABELED_METRICS_SCHEMA
        assert incident.logs.schema == LOGS_SCHEMA
        assert incident.spans.schema == SPANS_SCHEMA
        assert incident.metrics["value"].is_finite().all()
        assert not incident.logs["message"].str.contains(r"\{\w+\}").any()


@pytest.mark.slow
def test_incidents_are_distinct(incidents_by_case):
    assert len({incident.fingerprint for incident in incidents_by_case.values()}) == 45


@pytest.mark.slow
def test_some_incidents_have_no_spans(incidents_by_case):
    assert {incident.spans.is_empty() for incident in incidents_by_case.values()} == {True, False}


def test_same_seed_gives_same_incident():
    [first] = simulator.list_cases(1)
    [second] = simulator.list_cases(1)
    assert first.load().fingerprint == second.load().fingerprint
    assert first.compute_signature() == second.compute_signature()


def test_different_seed_gives_different_incident():
    reseeded = dataclasses.replace(INJECTION, seed=1)
    assert reseeded.simulate_incident().fingerprint != INJECTION.simulate_incident().fingerprint
    assert reseeded.compute_signature() != INJECTION.compute_signature()


def test_planned_names_are_unique():
    assert len({injection.name for injection in simulator.plan_injections(1000, seed=3)}) == 1000


def test_short_plan_is_prefix_of_long_plan():
    assert simulator.plan_injections(1000, seed=3)[:10] == simulator.plan_injections(10, seed=3)


@pytest.mark.slow
@pytest.mark.parametrize(("span_count", "log_count"), [(60_000, 10), (0, 50_000), (7, 0)])
def test_written_case_has_requested_size(tmp_path, span_count, log_count):
    simulator.write(tmp_path, incidents=1, system="ticketing", spans=span_count, logs=log_count)
    [incident] = load(tmp_path)
    assert len(incident.spans) == span_count
    assert len(incident.logs) == log_count
    assert len(incident.metrics) == 368 * 1441  # Series times seconds.
    assert incident.dropped == {}


@pytest.mark.slow
def test_written_case_keeps_metadata(tmp_path):
    simulator.write(tmp_path, incidents=1, system="ticketing")
    [case] = load(tmp_path).cases
    assert case.simulated
    assert case.system == "ticketing"
    assert case.load().application == ("railbook",)


def test_written_case_round_trips(tmp_path):
    simulator.write(tmp_path, incidents=1, spans=3000)
    [injection] = simulator.plan_injections(1)
    expected = injection.simulate_incident(window_seconds=SIMULATED_WINDOW_SECONDS, span_count=3000)
    [incident] = load(tmp_path)
    assert_frame_equal(incident.spans, expected.spans, abs_tol=1e-6)
    assert_frame_equal(incident.logs, expected.logs, abs_tol=1e-6)
    assert incident.aliases == expected.aliases


def test_second_write_only_adds_cases(tmp_path):
    [directory] = simulator.write(tmp_path, incidents=1)
    (directory / "notes.txt").touch()
    assert len(simulator.write(tmp_path, incidents=2)) == len(load(tmp_path)) == 2
    assert (directory / "notes.txt").exists()


def test_write_does_not_replace_case_with_other_settings(tmp_path):
    [directory] = simulator.write(tmp_path, incidents=1)
    (directory / "notes.txt").touch()
    with pytest.raises(InputError, match="Choose an empty directory"):
        simulator.write(tmp_path, incidents=1, spans=5)
    assert (directory / "notes.txt").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"incidents": 0}, "incidents is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"spans": -1}, "spans is -1"),
        ({"logs": 10**10}, "logs is 10,000,000,000"),
        ({"system": "shops"}, "Did you mean 'shop'"),
        ({"form": "zenodoo"}, "Did you mean 'zenodo'"),
    ],
)
def test_invalid_setting_writes_nothing(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        simulator.write(tmp_path, **{"incidents": 1} | settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_write_keeps_identical_case_from_another_release(tmp_path, monkeypatch):
    [directory] = simulator.write(tmp_path, incidents=1, spans=100, logs=100)
    marker = (directory / "simulated.json").read_bytes()
    monkeypatch.setattr(simulator, "compute_simulator_revision", lambda: "another revision")
    assert simulator.write(tmp_path, incidents=1, spans=100, logs=100) == [directory]
    assert (directory / "simulated.json").read_bytes() == marker

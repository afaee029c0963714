"""Every design under every injected fault, with the stand-in."""

import pytest

import rcalab
from rcalab.journal.events import GapEvent, ObservationEvent
from tests.support.studies import MODEL_DESIGNS, build_study

pytestmark = pytest.mark.slow

for_each_design = pytest.mark.parametrize("design", MODEL_DESIGNS)


@pytest.fixture
def run_with_faults(dataset_path):
    """Return a function that runs a design with faults, and checks that the runs keep their limits and replay."""

    def run_design(design, **disruptions):
        study = build_study(dataset_path, disruptions=disruptions, arms={"arm": {"design": design}})
        results = rcalab.run_study(study)
        assert results.table["calls"].max() <= 24
        assert results.table["seconds"].max() <= 300
        assert rcalab.run_study(study | {"concurrency": 1}, replay=True).table.equals(results.table)
        return results

    return run_design


def get_statuses(results):
    return set(results.table["status"])


@for_each_design
def test_rate_limits_only_add_time(run_with_faults, design):
    baseline = run_with_faults(design).table
    limited = run_with_faults(design, rate_limit=0.3).table
    unaffected_columns = ["ranking", "calls", "cost_usd"]
    assert limited[unaffected_columns].equals(baseline[unaffected_columns])
    assert limited["seconds"].sum() > baseline["seconds"].sum()


@for_each_design
def test_permanent_rate_limit_ends_run(run_with_faults, design):
    assert get_statuses(run_with_faults(design, rate_limit=1)) <= {"throttled", "time"}


@for_each_design
def test_run_answers_after_timeout(run_with_faults, design):
    table = run_with_faults(design, timeout=0.15, seed=1).table
    assert set(table.loc[table["unconfirmed_usd"] > 0, "status"]) & {"ok", "abstained"}


@for_each_design
def test_timeouts_stay_charged(run_with_faults, design):
    table = run_with_faults(design, timeout=1).table
    assert set(table["status"]) == {"time"}
    assert table["unconfirmed_usd"].equals(table["cost_usd"])
    assert table["cost_usd"].min() > 0


@for_each_design
def test_run_answers_after_malformed_reply(run_with_faults, design):
    assert get_statuses(run_with_faults(design, malformed=0.1)) <= {"ok", "abstained"}


@for_each_design
@pytest.mark.parametrize(("fault", "expected_status"), [("malformed", "malformed"), ("crash", "crashed")])
def test_permanent_fault_ends_run(run_with_faults, design, fault, expected_status):
    assert get_statuses(run_with_faults(design, **{fault: 1})) == {expected_status}


@pytest.mark.parametrize("role", ["commander", "metrics", "logs", "traces", "skeptic"])
def test_team_answers_after_role_crash(run_with_faults, role):
    assert get_statuses(run_with_faults("commander", crash=1, roles=[role])) == {"ok"}


@for_each_design
def test_invalid_evidence_is_not_grounded(run_with_faults, design):
    results = run_with_faults(design, invalid_evidence=1)
    assert get_statuses(results) <= {"ok", "abstained"}
    assert results.table["claims"].sum() > 0
    assert results.table["grounded"].sum() == 0


@for_each_design
def test_run_answers_after_tool_failures(run_with_faults, design):
    results = run_with_faults(design, tool_failure=1)
    assert get_statuses(results) <= {"ok", "abstained"}
    for row in results.table.itertuples():
        run = rcalab.run_of(results, row.arm, row.incident)
        assert len(run.get_events(GapEvent)) == row.tool_calls > 0
        assert run.get_events(ObservationEvent) == []

"""Whole studies of every kind of arm, against each fake provider."""

import pytest

import rcalab
from tests.support.scripts import read_charged_usd, read_journal_files, read_ledger_attempts
from tests.support.studies import EXAMPLE_ARMS, build_study

pytestmark = pytest.mark.slow


@pytest.fixture(
    params=[
        ("gemini", {"name": "gemini-3.1-flash-lite"}),
        ("openai", {"name": "gpt-6-luna", "thinking": "none"}),
        ("compatible", {}),
        ("compatible", {"tools": "json"}),
    ],
    ids=["gemini", "openai", "compatible", "json"],
)
def served_study(request, start_server, dataset_path):
    """Return a fake provider, and a study of EXAMPLE_ARMS that uses it."""
    provider, model_settings = request.param
    server = start_server(provider, name=model_settings.get("name"), cached=0.5)
    return server, build_study(dataset_path, incidents=2, model=server.model | model_settings, arms=EXAMPLE_ARMS)


def test_results_match_billing(served_study):
    server, study = served_study
    table = rcalab.run_study(study, cap_usd=1).table
    assert set(table["status"]) == {"ok"}
    # The totals of a vote or a cascade repeat those of its members.
    direct_runs = table[~table["design"].isin(["vote", "cascade"])]
    assert direct_runs["calls"].sum() == len(server.billed)
    assert direct_runs["input_tokens"].sum() == sum(usage.input for _, usage in server.billed)
    assert direct_runs["cost_usd"].sum() == pytest.approx(float(read_charged_usd()))


def test_replay_without_key_changes_nothing(served_study, monkeypatch):
    server, study = served_study
    table = rcalab.run_study(study, cap_usd=1).table
    journals = read_journal_files("outputs")
    attempts = read_ledger_attempts("outputs")
    request_count = len(server.bodies)
    for variable in server.env:
        monkeypatch.delenv(variable)
    assert rcalab.run_study(study | {"concurrency": 1}, replay=True).table.equals(table)
    assert read_journal_files("outputs") == journals
    assert read_ledger_attempts("outputs") == attempts
    assert len(server.bodies) == request_count

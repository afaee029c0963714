"""Only a design's own behaviour shapes its result."""

import asyncio
import random
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

import rcalab
from rcalab.models.errors import ProviderError
from rcalab.models.standin import generate_reply
from tests.support.scripts import PRICE, call_tools_until_forced, create_scripted_model, read_ledger_attempts
from tests.support.small_dataset import get_seed_range, write_dataset
from tests.support.studies import STUDY_DIRECTORY, build_study

pytestmark = pytest.mark.slow
OUTCOME_COLUMNS = ["incident", "arm", "ranking", "status", "calls", "tool_calls", "cost_usd", "unconfirmed_usd"]


class UnreliableModel:
    """Replies as `policy` does, but in a random order, and fails or hangs with probability `failure_rate`."""

    def __init__(self, policy, rng):
        self.policy = policy
        self.rng = rng
        self.failure_rate = 0.0

    async def __call__(self, request):
        if self.failure_rate:
            await asyncio.sleep(self.rng.random() * 0.003)
        if self.rng.random() < self.failure_rate:
            kind = self.rng.choice(["lost", "lost", "throttled", "unreachable", "hang", "fatal"])
            await asyncio.sleep(60 if kind == "hang" else 0)
            raise ProviderError(kind, "a simulated outage")
        return self.policy(request)


def simulate_kill(outputs, rng):
    """Leave the journals as a kill does: some end early, in the middle of a line, and their calls are unsettled."""
    for path in sorted(Path(outputs).glob("runs/*/*/*.jsonl")):
        if rng.random() < 0.5:
            content = path.read_bytes()
            path.write_bytes(content[: rng.randrange(len(content) + 1)])
    with closing(sqlite3.connect(Path(outputs, "ledger.sqlite"))) as database, database:
        database.execute("UPDATE attempts SET state = 'held' WHERE created = (SELECT max(created) FROM attempts)")


@pytest.mark.parametrize("seed", get_seed_range(8))
def test_outages_and_kills_change_no_result(project_directory, monkeypatch, seed):
    monkeypatch.setattr("rcalab.agents.request_sender.compute_reply_timeout", lambda *_: 0.1)
    monkeypatch.setattr("rcalab.agents.retry.MAX_REQUEST_INTERVAL_SECONDS", 0.002)
    monkeypatch.setattr("rcalab.agents.retry.MAX_BACKOFF_SECONDS", 0.01)
    rng = random.Random(seed)
    model = UnreliableModel(rng.choice([generate_reply, call_tools_until_forced]), rng)
    limits = {"calls": rng.choice([5, 9, 14]), "usd": rng.choice([0.012, 0.02, 0.33]), "seconds": rng.choice([7, 300])}
    limits["tool_calls"] = rng.choice([None, 4])
    designs = rng.sample(["single", "commander", "investigator", "sharded"], 2)
    study = build_study(
        write_dataset(incident_count=2),
        model=rcalab.scripted("unreliable", model, price=PRICE),
        limits=limits,
        cap_usd=100,
        concurrency=rng.choice([1, 4]),
        disruptions=rng.choice([{}, {"rate_limit": 0.1, "malformed": 0.1, "tool_failure": 0.1}]),
        arms={design: {"design": design} for design in designs},
    )
    expected = rcalab.run_study(study, outputs="undisturbed").table
    for _ in range(3):
        model.failure_rate = rng.choice([0.1, 0.4])
        with suppress(rcalab.StudyStopped):
            rcalab.run_study(study)
        simulate_kill("outputs", rng)
    model.failure_rate = 0
    columns = [*OUTCOME_COLUMNS, "seconds"]
    assert rcalab.run_study(study).table[columns].to_dict("records") == expected[columns].to_dict("records")


def test_silent_server_stops_study_and_scores_nothing(small_dataset, start_server):
    server = start_server(fault=lambda index, request: "hang")
    study = build_study(small_dataset, model=server.model | {"timeout": 0.5}, limits={"seconds": 0.3}, cap_usd=9)
    with pytest.raises(rcalab.StudyStopped, match=r"no reply within 0\.5 s.*0 of 3 runs"):
        rcalab.run_study(study)
    assert not Path(STUDY_DIRECTORY).exists()


def test_slow_reply_still_reaches_time_limit(small_dataset, start_server):
    server = start_server(fault=lambda index, request: "delay:0.6")
    table = rcalab.run_study(build_study(small_dataset, model=server.model, limits={"seconds": 0.3}, cap_usd=9)).table
    assert set(table["status"]) == {"time"}
    assert set(table["unconfirmed_usd"]) == {0}


def test_server_errors_are_charged_to_cap_only(small_dataset, start_server):
    server = start_server()
    study = build_study(small_dataset, model=server.model, limits={"calls": 4}, cap_usd=9)
    expected = rcalab.run_study(study, outputs="undisturbed").table
    server.fault = lambda index, request: "server_error"
    for _ in range(3):
        with pytest.raises(rcalab.StudyStopped):
            rcalab.run_study(study)
    server.fault = lambda index, request: None
    table = rcalab.run_study(study).table
    assert table[OUTCOME_COLUMNS].equals(expected[OUTCOME_COLUMNS])
    assert sum(state == "unconfirmed" for state, _ in read_ledger_attempts("outputs")) >= 9


def test_request_that_is_always_throttled_stops_study(small_dataset):
    def reject_one_sample(request):
        if request.sample:
            raise ProviderError("throttled", "rejected", 0.001)
        return call_tools_until_forced(request)

    arms = {"served": {"design": "single"}, "rejected": {"design": "single", "sample": 1}}
    with pytest.raises(rcalab.StudyStopped, match="rejected"):
        rcalab.run_study(build_study(small_dataset, model=create_scripted_model(reject_one_sample)[0], arms=arms))
    assert not any('"status":"throttled"' in path.read_text() for path in Path().rglob("*.jsonl"))

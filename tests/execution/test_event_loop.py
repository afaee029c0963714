import os
import signal
import sys

import pytest

import rcalab
from tests.support.scripts import read_ledger_states
from tests.support.studies import STUDY_DIRECTORY, build_study

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process."),
]


@pytest.fixture(autouse=True)
def enable_keyboard_interrupt():
    """A shell starts background jobs with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture
def interrupt_study(start_server, dataset_path, monkeypatch):
    """Return a function that interrupts a study of two runs during its fourth request, whose reply has `fault`."""

    def run_until_interrupt(fault):
        def choose_fault(index, _):
            if index != 3:
                return None
            os.kill(os.getpid(), signal.SIGINT)
            return fault

        if fault == "hang":
            monkeypatch.setattr("rcalab.execution.event_loop.GRACE_SECONDS", 0.5)
        server = start_server(fault=choose_fault)
        study = build_study(dataset_path, model=server.model, cap_usd=1, concurrency=1, incidents=2)
        with pytest.raises(KeyboardInterrupt):
            rcalab.run_study(study)
        return server, study

    return run_until_interrupt


@pytest.mark.parametrize(("fault", "expected_state"), [("delay:0.5", "settled"), ("hang", "unconfirmed")])
def test_interrupt_settles_request_in_flight(interrupt_study, fault, expected_state):
    server, _ = interrupt_study(fault)
    assert len(server.requests) == 4
    assert sorted(read_ledger_states()) == ["settled", "settled", "settled", expected_state]


def test_interrupt_stores_finished_runs(interrupt_study):
    interrupt_study("delay:0.5")
    assert len(rcalab.open_study(STUDY_DIRECTORY).table) == 1


@pytest.mark.parametrize(("fault", "expected_request_count"), [("delay:0.5", 6), ("hang", 7)])
def test_interrupted_study_resumes(interrupt_study, fault, expected_request_count):
    server, study = interrupt_study(fault)
    table = rcalab.run_study(study).table
    assert list(table["status"]) == ["ok", "ok"]
    assert table["calls"].sum() == 6
    assert len(server.requests) == expected_request_count

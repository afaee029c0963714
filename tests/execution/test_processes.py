"""A study whose process is killed, or that two processes run at once."""

import pytest

import rcalab
from rcalab.models.standin import generate_reply
from tests.support.scripts import (
    read_journal_files,
    read_ledger_attempts,
    read_ledger_states,
    start_cli_process,
    wait_until,
    wait_while_running,
)
from tests.support.studies import MODEL_DESIGNS, STUDY_DIRECTORY, build_study, write_parameters

pytestmark = pytest.mark.slow

REPLIES_BEFORE_KILL = 5


def kill_during_request(server, parameters_path):
    """Run the study in a subprocess, kill it while a request hangs, and leave a truncated line in a journal."""
    server.fault = lambda index, _: "hang" if index >= REPLIES_BEFORE_KILL and process.poll() is None else None
    process = start_cli_process("run", parameters_path, "--no-report")
    wait_while_running(process, lambda: len(server.requests) > REPLIES_BEFORE_KILL)
    process.kill()
    process.communicate()
    unfinished_path = next(
        path for path, content in read_journal_files("outputs").items() if b"checksum" not in content
    )
    with unfinished_path.open("ab") as journal:
        journal.write(b'{"event":"call","seat":"to')


@pytest.mark.parametrize("design", MODEL_DESIGNS)
def test_killed_study_resumes(start_server, dataset_path, design, subtests):
    server = start_server()
    study = build_study(dataset_path, model=server.model, cap_usd=2, concurrency=2, arms={"arm": {"design": design}})
    kill_during_request(server, write_parameters(study))
    in_flight_count = read_ledger_states().count("held")
    journals_at_kill = read_journal_files("outputs")

    table = rcalab.run_study(study).table
    billed_count = len(server.billed)
    uninterrupted_table = rcalab.run_study(study, outputs="uninterrupted").table

    with subtests.test("rankings are unchanged"):
        assert table["ranking"].equals(uninterrupted_table["ranking"])
    with subtests.test("only calls in flight are repeated"):
        assert 0 < billed_count - uninterrupted_table["calls"].sum() <= in_flight_count
    with subtests.test("calls in flight are charged to the cap only"):
        assert set(read_ledger_states()) == {"settled", "unconfirmed"}
        settled_usd = sum(usd for state, usd in read_ledger_attempts("outputs") if state == "settled")
        assert table["cost_usd"].sum() == pytest.approx(float(settled_usd))
    with subtests.test("journals are append-only"):
        assert all(path.read_bytes().startswith(content) for path, content in journals_at_kill.items())
    with subtests.test("runs replay"):
        assert rcalab.run_study(study, replay=True).table.equals(table)


def test_concurrent_processes_pay_once(start_server, dataset_path):
    def reply_after_second_request(request):
        # The subprocess sends one request at a time, so the second request proves that the processes overlap.
        wait_until(lambda: len(server.requests) >= 2)
        return generate_reply(request)

    server = start_server(policy=reply_after_second_request)
    study = build_study(dataset_path, model=server.model, cap_usd=2, concurrency=1)
    process = start_cli_process("run", write_parameters(study), "--no-report")
    wait_while_running(process, lambda: server.requests)
    table = rcalab.run_study(study | {"concurrency": 4}).table
    _, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert table["calls"].sum() == len(server.billed) == len(read_ledger_states()) == 12
    assert rcalab.open_study(STUDY_DIRECTORY).table.equals(table)

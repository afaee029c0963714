"""Scripted models, readers for what a study stored, and subprocess helpers."""

import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import rcalab
from rcalab.models.standin import generate_reply

PRICE = {"input": "0.25", "output": "1.5"}
POLL_SECONDS = 0.005


def create_scripted_model(script=generate_reply, **settings):
    """Register `script` under a unique name. Return the value for `model=`, and the list of its requests."""
    requests = []

    def record_request(request):
        requests.append(request)
        return script(request)

    return rcalab.scripted(uuid.uuid4().hex[:8], record_request, **settings), requests


def parse_candidates(request):
    return request.messages[0].text.split("Candidates: ")[1].split("\n")[0].split(", ")


def submit_answer(request, **fields):
    return rcalab.calling((request.tools[-1].name, fields), turn=len(request.messages))


def call_tools_until_forced(request):
    """Cycle through the tools and the candidates, and answer only when `request` allows nothing else."""
    if request.final:
        return generate_reply(request)
    turn = len(request.messages)
    candidates = parse_candidates(request)
    tool = request.tools[turn // 2 % (len(request.tools) - 1)]
    return rcalab.calling((tool.name, {"service": candidates[turn % len(candidates)]}), turn=turn)


def read_ledger_attempts(outputs):
    """Return the state and the USD charged of each attempt in the ledger of the output directory `outputs`."""
    with closing(sqlite3.connect(Path(outputs) / "ledger.sqlite")) as connection:
        rows = connection.execute("SELECT state, charged FROM attempts")
        return [(state, Decimal(picodollars).scaleb(-12)) for state, picodollars in rows]


def read_ledger_states():
    return [state for state, _ in read_ledger_attempts("outputs")]


def read_charged_usd():
    return sum(usd for _, usd in read_ledger_attempts("outputs"))


def read_journal_files(outputs):
    """Return the bytes of each journal in the output directory `outputs`, by path."""
    return {path: path.read_bytes() for path in Path(outputs).glob("runs/*/*/*.jsonl")}


def start_cli_process(*arguments):
    command = [sys.executable, "-c", "from rcalab.cli import main; main()", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, encoding="utf-8")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {seconds} seconds."
        time.sleep(POLL_SECONDS)


def wait_while_running(process, condition):
    """Wait until `condition()` is true. Fails at once if `process` exits first, with any status."""
    wait_until(lambda: condition() or process.poll() is not None)
    assert condition(), f"The process exited with status {process.returncode}: {process.communicate()}"

import html
import json
import random
from pathlib import Path

import pytest

import rcalab
from rcalab.agents.run import _build_start_event
from rcalab.errors import InputError
from rcalab.export.secret_scan import SecretScanner
from rcalab.journal.record import RunRecord
from rcalab.views.replay import render_replay_page
from tests.support.incident_builders import build_bank_incident
from tests.support.made_up_secrets import find_disclosed, generate_secret
from tests.support.studies import STUDY_DIRECTORY, build_study

ADDRESS = "author@example.org"
KEY = generate_secret(random.Random(0), "github")
REPORT_NAME = "outputs/studies/s/v/report.ipynb"


def encode_notebook(text):
    return json.dumps({"cells": [{"source": [text]}]}).encode()


@pytest.fixture
def without_redaction(monkeypatch):
    """Write journals as 0.1.0 did: with the telemetry's secrets, and without a count in the start event."""

    def build_old_start_event(*arguments):
        return {key: value for key, value in _build_start_event(*arguments).items() if key != "redactions"}

    monkeypatch.setattr("rcalab.telemetry.redaction.redact_texts", lambda texts: texts)
    monkeypatch.setattr("rcalab.agents.run._build_start_event", build_old_start_event)


@pytest.fixture(params=["github", "url", "assignment", "email"])
def old_secret(request, project_directory, without_redaction):
    """Store a study whose journal has a secret, and return the secret."""
    secret = generate_secret(random.Random(1), request.param)
    directory = Path("data/own/outage")
    directory.mkdir(parents=True)
    build_bank_incident(f"rejected {secret.text}").logs.write_parquet(directory / "logs.parquet")
    Path("data/own/labels.csv").write_text(f"incident,service\noutage,{rcalab.load_incident(directory).services[0]}\n")
    rcalab.run_study(build_study("data/own"))
    assert find_disclosed([secret], next(Path("outputs/runs").rglob("*.jsonl")).read_text())
    return secret


def test_old_journal_stops_export(old_secret, run_cli):
    status, _, errors = run_cli("export", "study", STUDY_DIRECTORY)
    assert (status, list(Path().glob("*.zip"))) == (2, [])
    assert "Run the study again" in errors
    assert find_disclosed([old_secret], errors) == []


def test_old_journal_is_redacted_in_replay(old_secret, run_cli):
    run_cli("show", next(Path("outputs/runs").rglob("*.jsonl")), "--to", "page.html")
    assert find_disclosed([old_secret], Path("page.html").read_text(encoding="utf-8")) == []


def test_old_journal_is_redacted_in_spans(old_secret, run_cli):
    run_cli("export", "otel", STUDY_DIRECTORY, "--to", "spans.jsonl")
    assert find_disclosed([old_secret], Path("spans.jsonl").read_text(encoding="utf-8")) == []


def test_truncated_address_is_redacted_in_old_replay(project_directory, without_redaction):
    run = rcalab.diagnose(build_bank_incident("sent to jane.doe@example...."), "single")
    assert "jane.doe" in str(run.events)
    assert "jane.doe" not in render_replay_page(run)


def test_old_replay_shows_submitted_quotes(project_directory, without_redaction):
    run = rcalab.diagnose(build_bank_incident(), "single", pseudonyms=True)
    (code, name), *_ = run.start["names"].items()
    claim = {"service": code, "observation": "digest", "quote": f"GET {code}_/check", "problem": None}
    submission = next(event for event in run.events if event["event"] == "submission") | {"claims": [claim]}
    end = run.end | {"output": run.output | {"claims": [claim | {"quote": f"GET {name}_/check"}]}}
    page = html.unescape(render_replay_page(RunRecord([*run.events[:-1], submission, end])))
    assert f"{code}_/check" in page
    assert f"{name}_/check" not in page


def test_address_in_report_output_is_refused():
    with pytest.raises(InputError, match="from telemetry"):
        SecretScanner({}).check_entry(REPORT_NAME, encode_notebook(f"By {ADDRESS}"))


def test_address_from_users_notebook_is_accepted():
    scanner = SecretScanner({})
    scanner.check_entry("notebooks/mine.ipynb", encode_notebook(f"By {ADDRESS}"))
    scanner.check_entry(REPORT_NAME, encode_notebook(f"By {ADDRESS}"))
    with pytest.raises(InputError):
        scanner.check_entry(REPORT_NAME, encode_notebook("By other@example.org"))


@pytest.mark.parametrize("name", ["mine.py", "params/s.yaml", "outputs/studies/s/v/tables/a.csv", "README.md"])
def test_key_in_any_entry_is_refused(name):
    with pytest.raises(InputError, match="looks like a key"):
        SecretScanner({}).check_entry(name, f"# {KEY.text}".encode())

"""A project stored by 0.1.0 opens with the values that 0.1.0 reported. Every later version must pass these tests."""

import html
from collections import Counter
from pathlib import Path
from zipfile import ZipFile

import pytest

import rcalab
from tests.compatibility.stored_project import (
    EXPECTED,
    STUDIES,
    convert_to_columns,
    read_journals,
    read_json,
    read_json_lines,
    select_keys,
    summarize_spans,
)

for_each_study = pytest.mark.parametrize("study_name", STUDIES)


def open_results(study_name):
    return rcalab.open_study(f"outputs/studies/{study_name}")


def assert_columns_equal(table, expected_columns):
    assert select_keys(convert_to_columns(table), expected_columns) == expected_columns


def assert_columns_close(table, expected_columns):
    """Compare computed statistics, whose last digits can differ between platforms."""
    columns = convert_to_columns(table)
    for column_name, expected_values in expected_columns.items():
        expected = [pytest.approx(value, rel=1e-9) if isinstance(value, float) else value for value in expected_values]
        assert columns[column_name] == expected, column_name


def extract_archive(archive_path, project_directory):
    with ZipFile(archive_path) as archive:
        archive.extractall(project_directory)
    return project_directory


@for_each_study
def test_results_table(study_name):
    assert_columns_equal(open_results(study_name).table, STUDIES[study_name]["table"])


@for_each_study
def test_standing(study_name):
    assert open_results(study_name).standing == STUDIES[study_name]["standing"]


@for_each_study
def test_summary(study_name):
    assert_columns_close(open_results(study_name).summary(), STUDIES[study_name]["summary"])


@pytest.mark.parametrize("study_name", ["designs", "frozen"])
def test_contrasts(study_name):
    assert_columns_close(open_results(study_name).comparisons(), STUDIES[study_name]["comparisons"])


def test_signals():
    assert_columns_close(open_results("designs").selective(), EXPECTED["selective"])


def test_judge_grades():
    assert_columns_close(rcalab.grades(open_results("judged")), EXPECTED["grades"])


def test_model_labels():
    assert_columns_equal(rcalab.model_labels(open_results("designs"), each=True), EXPECTED["model_labels"])


@for_each_study
def test_journal_events(study_name):
    results = open_results(study_name)
    event_counts = Counter(
        event["event"]
        for row in results.table.itertuples()
        if row.design != "predictions"
        for event in rcalab.run_of(results, row.arm, row.incident).events
    )
    assert event_counts == STUDIES[study_name]["event_counts"]


@pytest.mark.slow
def test_replay_pages(run_command):
    journals = read_journals()
    assert len(journals) == EXPECTED["journal_count"]
    for run_id, events in journals.items():
        run_command("show", run_id, "--to", "replay.html")
        page = html.unescape(Path("replay.html").read_text(encoding="utf-8"))
        expected_texts = [run_id, *events[-1]["output"].get("ranking", [])[:1]]
        expected_texts += [event["seat"] for event in events if event["event"] == "role"]
        expected_texts += [event["text"] for event in events if event["event"] == "observation"]
        assert [text for text in expected_texts if text not in page] == [], run_id


@pytest.mark.slow
def test_miss_pages():
    rcalab.misses(open_results("designs"))
    page_names = {path.stem for path in Path("outputs/studies/designs").glob("*/replays/*.html")}
    assert page_names == {"index", *EXPECTED["missed_runs"]}


@for_each_study
def test_otel_export(study_name, run_command):
    run_command("export", "otel", f"outputs/studies/{study_name}", "--to", "spans.jsonl")
    assert summarize_spans("spans.jsonl") == pytest.approx(STUDIES[study_name]["spans"], rel=1e-9)


@for_each_study
def test_predictions_export(study_name, run_command):
    arm, expected_predictions = STUDIES[study_name]["exported_arm"], STUDIES[study_name]["predictions"]
    run_command("export", "predictions", f"outputs/studies/{study_name}", "--arm", arm, "--to", "exported.jsonl")
    for prediction, expected in zip(read_json_lines("exported.jsonl"), expected_predictions, strict=True):
        assert select_keys(prediction, expected) == expected


@for_each_study
@pytest.mark.slow
def test_archive_export_files(study_name, run_command):
    run_command("export", "study", f"params/{study_name}.yaml", "--to", "exported.zip")
    with ZipFile("exported.zip") as archive:
        assert set(archive.namelist()) >= set(STUDIES[study_name]["archive_files"])


@pytest.mark.slow
def test_archive_export_opens(run_command, tmp_path, monkeypatch):
    run_command("export", "study", "params/priced.yaml", "--to", "exported.zip")
    monkeypatch.chdir(extract_archive("exported.zip", tmp_path / "extracted"))
    assert_columns_equal(open_results("priced").table, STUDIES["priced"]["table"])


def test_stored_archive_table(tmp_path, monkeypatch):
    monkeypatch.chdir(extract_archive("frozen.zip", tmp_path / "extracted"))
    assert_columns_equal(open_results("frozen").table, STUDIES["frozen"]["table"])


def test_stored_archive_journals(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(extract_archive("frozen.zip", tmp_path / "extracted"))
    run_command("export", "otel", "outputs/studies/frozen", "--to", "spans.jsonl")
    assert summarize_spans("spans.jsonl") == pytest.approx(STUDIES["frozen"]["spans"], rel=1e-9)


@pytest.mark.parametrize("study_name", ["priced", "frozen"])
@pytest.mark.slow
def test_spending(study_name, run_command):
    stdout = run_command("plan", f"params/{study_name}.yaml", "--cap-usd", 5)
    assert f"${STUDIES[study_name]['spent_usd']:.4f}" in stdout


@pytest.mark.slow
def test_split_selects_dev_incidents():
    results = rcalab.run_study({"name": "new", "dataset": "data/incidents", "arms": {"baro": {"design": "baro"}}})
    assert sorted(results.table["incident"]) == EXPECTED["dev_incidents"]


@pytest.mark.parametrize(("keep_log", "expected_in_time"), [(True, False), (False, True)])
@pytest.mark.slow
def test_holdout_log_marks_late_freeze(keep_log, expected_in_time, run_command):
    if not keep_log:
        Path("data/holdout-log.jsonl").unlink()
    run_command("freeze", "params/frozen.yaml", "--model", "standin")
    assert read_json("params/frozen.freeze.json")["in_time"] is expected_in_time


@pytest.mark.slow
def test_incident_hashes():
    hashes = {case.name: case.load().fingerprint for case in rcalab.load("data/incidents").cases}
    assert hashes == EXPECTED["incident_hashes"]


def test_scenario_hash():
    assert rcalab.load("data/scenario-files")["slow-cart"].fingerprint == EXPECTED["scenario_hash"]


@pytest.mark.parametrize("study_name", STUDIES)
@pytest.mark.slow
def test_report_hash(study_name, run_command):
    if study_name == "frozen":  # A freeze file hashes rcalab's source files, which the report hash does not.
        run_command("freeze", "params/frozen.yaml")
    assert STUDIES[study_name]["report_hash"] in run_command("verify", f"params/{study_name}.yaml")

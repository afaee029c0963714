"""A study of every kind of arm on Nezha's real incidents, with the stand-in."""

import json
import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import rcalab
from rcalab.journal.events import RequestEvent
from tests.support.studies import DIGEST_ARM, EXAMPLE_ARMS, build_study

pytestmark = pytest.mark.slow

ARMS = EXAMPLE_ARMS | {"masked_digest": DIGEST_ARM | {"pseudonyms": True}}
INCIDENT_COUNT = 48
MAX_FIRST_REQUEST_CHARS = 10_000
# Dates, times of day, Unix times, the dataset's name and its fault labels.
FORBIDDEN_TEXT_PATTERN = re.compile(r"202[23]-\d\d-\d\d|\b\d\d:\d\d:\d\d|\b16[67]\d{7}|nezha|cpu_con|network_delay")


@pytest.fixture(scope="module")
def study_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    (directory / "params").mkdir()
    return directory


@pytest.fixture(scope="module")
def results(study_project, nezha_directory):
    with chdir(study_project):
        return rcalab.run_study(build_study(nezha_directory, arms=ARMS))


@pytest.fixture(scope="module")
def request_events(results):
    runs = (rcalab.run_of(results, row.arm, row.incident) for row in results.table.itertuples())
    return [event for run in runs for event in run.get_events(RequestEvent)]


def get_added_text(request):
    return "\n".join(message["text"] for message in request["added"])


def write_relabelled_sample(source_directory, target_directory):
    """Copy a Nezha dataset with only two faults per day, each of which has the label of another fault of that day."""

    def link_or_copy(source, target):
        if source.endswith(".json"):
            shutil.copy(source, target)
        else:
            Path(target).hardlink_to(source)

    shutil.copytree(source_directory, target_directory, copy_function=link_or_copy)
    for path in target_directory.glob("rca_data/*/*fault_list.json"):
        faults_by_hour = json.loads(path.read_text(encoding="utf-8"))
        faults = [fault for hour_faults in faults_by_hour.values() for fault in hour_faults]
        sample = [faults[index] | {"inject_pod": faults[-1 - index]["inject_pod"]} for index in range(2)]
        path.write_text(json.dumps({next(iter(faults_by_hour)): sample}), encoding="utf-8")


def test_every_run_answers(results):
    assert list(results.table["status"]) == ["ok"] * (INCIDENT_COUNT * len(ARMS))


def test_pseudonyms_keep_digest_ranking(results):
    assert results.runs("masked_digest")["ranking"].equals(results.runs("digest")["ranking"])


def test_requests_contain_no_date_or_label(request_events):
    assert request_events
    assert [match for event in request_events for match in FORBIDDEN_TEXT_PATTERN.findall(get_added_text(event))] == []


def test_first_request_size(request_events):
    sizes = [
        len(json.dumps([event["system"], event["tools"]], separators=(",", ":"))) + len(get_added_text(event))
        for event in request_events
        if event["seat"] == "single" and event["step"] == 1
    ]
    assert max(sizes) <= MAX_FIRST_REQUEST_CHARS


def test_runs_do_not_depend_on_labels(results, study_project, nezha_directory, monkeypatch):
    monkeypatch.chdir(study_project)
    write_relabelled_sample(nezha_directory, study_project / "relabelled")
    # A replay executes the designs again and compares every request, so it fails if a model could read a label.
    replayed = rcalab.run_study(build_study("relabelled", arms=ARMS), replay=True).table.set_index(["incident", "arm"])
    original = results.table.set_index(["incident", "arm"]).loc[replayed.index]
    assert set(replayed["system"]) == set(results.table["system"])
    assert not replayed["truth"].equals(original["truth"])
    columns = ["ranking", "cost_usd", "seconds", "run"]
    assert replayed[columns].equals(original[columns])

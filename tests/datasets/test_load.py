import json

import pytest

from rcalab.datasets import load, load_incident
from rcalab.errors import InputError
from tests.datasets.builders import METRICS_CSV, list_case_names, write_files, write_rcaeval_case


@pytest.fixture
def custom_directory(tmp_path):
    """The only incident of the user's dataset data/ours."""
    dataset_directory = write_files(tmp_path / "data" / "ours", labels_csv="incident,service\nmonday,cart\n")
    return write_files(dataset_directory / "monday", metrics_csv=METRICS_CSV, incident_yaml="at: 1700000001\n")


@pytest.mark.usefixtures("custom_directory")
def test_relative_path_starts_at_project_root(project_directory, monkeypatch):
    monkeypatch.chdir(project_directory / "params")
    dataset = load("data/ours")
    assert dataset.name == "ours"
    assert [case.name for case in dataset.cases] == ["monday"]


@pytest.mark.slow
def test_nezha_is_recognised(nezha_directory):
    assert len(load(nezha_directory)) == 48


@pytest.mark.parametrize(
    ("relative_path", "message"),
    [("absent", "no such directory"), ("metrics.csv", "not a directory"), (".", r"Expected one of: labels\.csv")],
)
def test_path_without_dataset_is_rejected(custom_directory, relative_path, message):
    with pytest.raises(InputError, match=message):
        load(custom_directory / relative_path)


@pytest.mark.parametrize(
    ("at", "expected_start"),
    [(None, -2), ("1700000003", -3), ("2023-11-14T22:13:23Z", -3), ("2023-11-14 23:13:23+01:00", -3)],
)
def test_unlabelled_rcaeval_case_uses_alert_time(tmp_path, at, expected_start):
    assert load_incident(write_rcaeval_case(tmp_path, "outage"), at).metrics["time"].min() == expected_start


@pytest.mark.parametrize(("at", "message"), [("noon", "not a time"), ("", "not a time"), ("5", "nothing before")])
def test_invalid_alert_time_is_rejected(tmp_path, at, message):
    with pytest.raises(InputError, match=message):
        load_incident(write_rcaeval_case(tmp_path, "outage"), at)


@pytest.mark.parametrize(("at", "expected_start"), [(None, -1), ("1700000002", -2)])
def test_custom_incident_uses_alert_time(custom_directory, at, expected_start):
    assert load_incident(custom_directory, at).metrics["time"].min() == expected_start


@pytest.mark.parametrize("nezha_path", ["rca_data/day", "nezha/rca_data/day"])
def test_every_layout_in_directory_is_read(tmp_path, custom_directory, nezha_path):
    fault = {"inject_time": "2022-08-22 03:53:54", "inject_pod": "cart-1-a", "inject_type": "return"}
    write_files(tmp_path / nezha_path, **{"day-fault_list_json": json.dumps({"03": [fault]})})
    write_rcaeval_case(tmp_path)
    assert list_case_names(tmp_path) == [custom_directory.name, "nezha-20220822-035354", "re2ob_cart_cpu_1"]


def test_unrelated_yaml_is_not_a_scenario(tmp_path):
    write_rcaeval_case(write_files(tmp_path, environment_yml="name: rca"))
    assert list_case_names(tmp_path) == ["re2ob_cart_cpu_1"]


def test_labels_file_has_priority_over_directory_name(tmp_path):
    write_rcaeval_case(write_files(tmp_path, labels_csv="incident,service\nre2ob_cart_cpu_1,web\n"))
    assert [case.truth for case in load(tmp_path).cases] == ["web"]


def test_unlabelled_incident_is_not_an_rcaeval_case(custom_directory):
    write_files(custom_directory.with_name("shop_cart_cpu_1"), metrics_csv=METRICS_CSV)
    assert list_case_names(custom_directory.parent) == ["monday"]


def test_name_in_two_datasets_is_rejected(tmp_path, custom_directory):
    write_files(write_files(tmp_path / "theirs", labels_csv="incident,service\nmonday,web\n") / custom_directory.name)
    with pytest.raises(InputError, match="both contain an incident named 'monday'"):
        load(tmp_path)

"""Small made-up exports, and public ones whose counts were computed without rcalab."""

import shutil
from pathlib import Path

import pytest

from rcalab.datasets import load_incident
from rcalab.errors import InputError
from rcalab.telemetry.digest import digest
from tests.datasets.builders import write_files

CASES_DIRECTORY = Path(__file__).parent.parent / "export_cases"
OTHER_CASES = {"cloudwatch", "kubernetes-events", "lone-surrogate", "no-time-zone", "one-plain-line"}
STOCK_CASES = sorted({path.name for path in CASES_DIRECTORY.iterdir()} - OTHER_CASES)
# The alert time, the table, and its row counts by service.
PUBLIC_FILES = {
    "otel-traces": (1773906525, "spans", {"essvt-core": 547, "essvt-test-runner": 441, "essvt-ui": 78}),
    "otel-logs": (1773906525, "logs", {"essvt-core": 109}),
    "trace_data.input": (1741946419, "spans", {"checkout-service": 5, "backend-service": 3, "fraud-service": 2}),
    "traces_basic": (1658413467, "spans", {"demo-client": 30, "demo-server": 15}),
    "logs_apache_error": (1650933982, "logs", {"apache_error": 9}),
    "authenticate_error_jaeger": (1744817139.55, "spans", {"shop-backend": 2, "auth-service": 1}),
    "authenticate_error_otlp": (1744817139.55, "spans", {"shop-backend": 2, "auth-service": 1}),
    "yelp": (
        1571896375.3,
        "spans",
        {"yelp-main": 7, "mobile_api": 5, "routing": 1, "spectre": 1, "unknown": 1, "yelp_main/api_proxy": 1},
    ),
    "flow_metrics_owner": (1708010280, "metrics", {"unknown_service": 385}),
    "flow_records": (1708011867.12, "logs", {"netobserv-flowcollector": 50}),
    # 200 metrics. One has no value, and each of the 3 summaries is a count and a sum.
    "workload_metrics": (1639079497, "metrics", {"rabbitmq-server": 202}),
}


@pytest.mark.parametrize("name", STOCK_CASES)
def test_stock_ranks_first(name):
    result = digest(load_incident(CASES_DIRECTORY / name))
    assert result.ranking[0] == result.anomalies[0].service == "stock"


@pytest.mark.parametrize("name", ["lone-surrogate", "one-plain-line"])
def test_invalid_line_is_counted(name):
    incident = load_incident(CASES_DIRECTORY / name)
    assert (incident.logs.height, list(incident.dropped.values())) == (40, [1])


def test_all_files_are_read():
    incident = load_incident(CASES_DIRECTORY / "several-files")
    assert (incident.metrics.height, incident.logs.height) == (240, 30)


def test_events_are_changes():
    changes = load_incident(CASES_DIRECTORY / "kubernetes-events").changes
    assert changes.rows() == [(-20, "stock", "scalingreplicaset", "stock now has 0 replicas")]


def test_missing_column_suggests_setting():
    with pytest.raises(InputError, match=r'columns: \{service: "@log"\}'):
        load_incident(CASES_DIRECTORY / "cloudwatch")


def test_columns_setting_names_service(tmp_path):
    shutil.copy(CASES_DIRECTORY / "cloudwatch" / "logs.csv", tmp_path)
    write_files(tmp_path, incident_yaml='at: 2024-03-01T12:00:00Z\ncolumns: {service: "@log"}')
    assert digest(load_incident(tmp_path)).ranking[0] == "000000000000:/ecs/stock"


def test_diagnose_states_time_zone_first(run_cli, project_directory):
    output = run_cli("diagnose", CASES_DIRECTORY / "no-time-zone")[1]
    assert output.index("read as UTC") < output.index("`timezone`") < output.index("Nothing stands out")


def test_diagnose_omits_arbitrary_ranking(run_cli, project_directory):
    assert "\n1. " not in run_cli("diagnose", CASES_DIRECTORY / "no-time-zone")[1]


def test_diagnose_names_unused_column_before_ranking(run_cli, project_directory):
    output = run_cli("diagnose", CASES_DIRECTORY / "datadog")[1]
    assert output.index("stock, web") < output.index("Unused columns: 'host'") < output.index("1. stock")


@pytest.fixture
def load_public_file(exports_directory, tmp_path):
    def load(name):
        shutil.copy(next(exports_directory.rglob(f"{name}.json")), tmp_path)
        return load_incident(tmp_path, str(PUBLIC_FILES[name][0]))

    return load


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC_FILES)
def test_public_file_row_counts(load_public_file, name):
    _, table_name, expected = PUBLIC_FILES[name]
    assert dict(load_public_file(name).tables[table_name]["service"].value_counts().rows()) == expected


@pytest.mark.slow
def test_public_span_errors(load_public_file):
    assert load_public_file("otel-traces").spans.filter("error")["service"].to_list() == ["essvt-test-runner"] * 57


@pytest.mark.slow
def test_public_log_levels(load_public_file):
    assert dict(load_public_file("otel-logs").logs["level"].value_counts().rows()) == {
        "info": 89,
        "error": 11,
        "warn": 9,
    }


@pytest.mark.slow
def test_public_series_stay_apart(load_public_file):
    metrics = load_public_file("flow_metrics_owner").metrics
    assert (metrics["labels"].n_unique(), round(metrics["value"].sum(), 3)) == (58, 7810.754)

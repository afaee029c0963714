import json

import pytest

from rcalab.datasets import load
from rcalab.errors import InputError
from rcalab.telemetry.schema import Alert

METRICS = """microservice,Site,db,db
metric,latency,latency,requests
statistic,Average,p90,Sum
unix_timestamp,,,
1000.0,0.1,,7
1300.0,0.5,0.4,8
"""
TARGET = {
    "target": {"node": "Site", "metric": "latency", "agg": "Average", "timestamp": 1200},
    "root_cause": {"node": "db"},
}


@pytest.fixture
def scenario_directory(tmp_path):
    directory = tmp_path / "dataset" / "quiet"
    (directory / "test" / "issue_3").mkdir(parents=True)
    (directory / "graph.csv").write_text(",Site,db\nSite,0.0,1.0\ndb,0.0,0.0\n")
    (directory / "test" / "issue_3" / "metrics.csv").write_text(METRICS)
    (directory / "test" / "issue_3" / "target.json").write_text(json.dumps(TARGET))
    return directory


@pytest.mark.parametrize("level", range(3))
def test_case_is_listed_from_any_level(scenario_directory, level):
    (case,) = load((scenario_directory / "test").parents[level]).cases
    assert (case.name, case.truth, case.fault) == ("petshop-quiet-test-3", "db", "latency")


def test_metric_names_include_percentiles(scenario_directory):
    rows = load(scenario_directory)[0].metrics.filter(time=100).select("service", "metric", "value").rows()
    assert rows == [("Site", "latency", 0.5), ("db", "latency-p90", 0.4), ("db", "requests", 8)]


def test_row_calls_column(scenario_directory):
    assert load(scenario_directory)[0].call_graph == {"Site": ("db",)}


def test_target_is_the_alert(scenario_directory):
    assert load(scenario_directory)[0].alerted == Alert("Site", "latency")


@pytest.mark.parametrize("name", ["graph.csv", "test/issue_3/metrics.csv", "test/issue_3/target.json"])
def test_corrupt_file_is_named(scenario_directory, name):
    (scenario_directory / name).write_text("a,b\nc\n")
    with pytest.raises(InputError, match=name.rpartition("/")[2]):
        load(scenario_directory)[0]

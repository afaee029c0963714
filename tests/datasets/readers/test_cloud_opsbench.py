import json

import pytest

from rcalab.datasets import load
from rcalab.errors import InputError

METRICS = "\ufefftime,my-cart-cpu_cfs,web-rps\n2025-01-01 10:00:00,0.5,3\n2025-01-01 10:00:10,0.9,\n"
TIME_RANGES = ["2025-01-01 10:00:08 ~ 2025-01-01 10:01:00", "2025-01-01 10:00:05 ~ 2025-01-01 10:01:00"]


@pytest.fixture
def case_directory(tmp_path):
    label = json.dumps({"result": {"fault_object": "app/my-cart", "root_cause": "overload"}})
    for number in (1, 2):  # Only the second case has metrics.
        directory = tmp_path / "benchmark" / "shop" / "performance" / str(number)
        (directory / "raw_data").mkdir(parents=True)
        (directory / "metadata.json").write_text(label)
    (directory / "raw_data" / "metrics.csv").write_text(METRICS, encoding="utf-8")
    alerts = [{"time_range": time_range, "service": "my-cart"} for time_range in TIME_RANGES]
    (directory / "raw_data" / "alert.json").write_text(json.dumps({"alerts": alerts}))
    return directory


@pytest.mark.parametrize("level", range(4))
def test_case_is_listed_from_any_level(case_directory, level):
    (case,) = load(case_directory.parents[level]).cases
    assert (case.name, case.truth, case.fault) == ("cloud-opsbench-shop-performance-2", "my-cart", "overload")


def test_times_are_relative_to_earliest_alert(case_directory):
    metrics = load(case_directory.parent)[0].metrics
    assert metrics.filter(service="my-cart").select("time", "metric", "value").rows() == [
        (-5, "cpu_cfs", 0.5),
        (5, "cpu_cfs", 0.9),
    ]


def test_alerted_service_is_not_read(case_directory):
    assert load(case_directory.parent)[0].alerted is None


@pytest.mark.parametrize("name", ["metadata.json", "raw_data/alert.json", "raw_data/metrics.csv"])
def test_corrupt_file_is_named(case_directory, name):
    (case_directory / name).write_text("corrupt")
    with pytest.raises(InputError, match=name.rpartition("/")[2]):
        load(case_directory.parent)[0]

import pandas as pd
import polars as pl
import pytest

from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident

METRICS = pl.DataFrame({"time": [-1, 1], "cart_cpu": [1, 2]})
INCOMPLETE_METRICS = pl.DataFrame(
    {
        "time": ["-1", "1", "2", "Total", "3", "4"],
        "service": ["Cart", "Cart", "cart ", "Cart", None, "Cart"],
        "metric": "CPU",
        "value": ["1", "2", "3", "6", "1", "#N/A"],
    }
)


def build_event_frame(time):
    return pl.DataFrame({"time": [time], "service": "cart", "message": "x"})


def test_logs_far_from_alert_are_rejected():
    with pytest.raises(InputError, match=r"logs: column 'time'.*3,600 s after"):
        Incident.from_frames(metrics=METRICS, logs=build_event_frame(3600))


def test_logs_on_one_side_of_alert_are_accepted():
    assert Incident.from_frames(metrics=METRICS, logs=build_event_frame(30)).logs["time"].to_list() == [30]


def test_changes_far_from_alert_are_accepted():
    assert Incident.from_frames(metrics=METRICS, changes=build_event_frame(3600)).changes["time"].to_list() == [3600]


def test_complete_rows_are_normalized():
    rows = Incident.from_frames(metrics=INCOMPLETE_METRICS).metrics.drop("labels").rows()
    assert rows == [(-1, "Cart", "cpu", 1), (1, "Cart", "cpu", 2), (2, "Cart", "cpu", 3)]


def test_dropped_rows_are_counted():
    dropped = Incident.from_frames(metrics=INCOMPLETE_METRICS).dropped
    assert dropped == {"metrics: no service": 1, "metrics: no time": 1, "metrics: no value": 1}


@pytest.mark.parametrize("layout", ["wide", "per service", "long", "lazy"])
def test_metric_layouts_are_equivalent(layout):
    times = pd.to_datetime(["2024-03-01 11:59", "2024-03-01 12:01"])
    services = pd.Categorical(["cart", "cart"])
    per_service = pd.DataFrame({"time": times, "service": services, "cpu": [1, 2], "gc_pause": [3, 4]})
    long = per_service.melt(["time", "service"], var_name="metric")
    frames = {
        "wide": pd.DataFrame({"cart_cpu": [1, 2.0], "cart_gc_pause": [3, "4"]}, index=times),
        "per service": per_service,
        "long": long,
        "lazy": pl.from_pandas(long).lazy(),
    }
    assert Incident.from_frames(metrics=frames[layout], at="2024-03-01T12:00:00Z").metrics.drop("labels").rows() == [
        (-60, "cart", "cpu", 1),
        (60, "cart", "cpu", 2),
        (-60, "cart", "gc_pause", 3),
        (60, "cart", "gc_pause", 4),
    ]

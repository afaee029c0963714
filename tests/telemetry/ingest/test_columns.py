import pandas as pd
import pytest

from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident

SPAN_COLUMNS = {"time": [-1, 1], "service": ["web", "cart"], "traceID": "t", "spanID": [1, 2], "Parent ID": [None, 1]}


def parse_spans(**columns):
    return Incident.from_frames(spans=pd.DataFrame(SPAN_COLUMNS | columns)).spans


@pytest.mark.parametrize(
    "columns",
    [
        {"duration": [0.0025, 3]},
        {"Duration (ms)": [2.5, 3000]},
        {"duration_µs": [2500, 3_000_000]},
        {"duration": pd.to_timedelta([2.5, 3000], unit="ms")},
    ],
)
def test_durations_are_converted_to_seconds(columns):
    assert parse_spans(**columns)["duration"].to_list() == [0.0025, 3]


def test_large_duration_without_unit_is_rejected():
    with pytest.raises(InputError, match=r"traces: column 'duration'.*duration_ms"):
        parse_spans(duration=[2.5, 0.4])


def test_float_ids_match_integer_ids():
    assert parse_spans(duration_ms=1).select("span_id", "parent_id").rows() == [("1", None), ("2", "1")]


@pytest.mark.parametrize(
    "columns",
    [{"error": [False, True]}, {"error": [None, 1]}, {"status": ["UNSET", "Error"]}, {"statusCode": [404, 503]}],
)
def test_error_formats(columns):
    assert parse_spans(duration_ms=1, **columns)["error"].to_list() == [False, True]


def test_ambiguous_status_is_rejected():
    with pytest.raises(InputError, match="'1' does not indicate whether the span failed"):
        parse_spans(duration_ms=1, status_code=[0, 1])


@pytest.mark.parametrize(
    "columns",
    [
        {"otel.status_code": [1, 2]},
        {"status": "UNSET", "http.status_code": [200, 500]},
        {"call_result": ["ok", "error"]},
    ],
)
def test_other_status_columns(columns):
    assert parse_spans(duration_ms=1, **columns)["error"].to_list() == [False, True]


@pytest.mark.parametrize("columns", [{"duration": ["2.5ms", "3 s"]}, {"end_time": [-0.9975, 4]}])
def test_other_duration_forms(columns):
    assert parse_spans(**columns)["duration"].to_list() == [0.0025, 3]


def test_columns_setting_gives_unit():
    spans = pd.DataFrame(SPAN_COLUMNS | {"Took": 5})
    assert Incident.from_frames(spans=spans, columns={"duration_ms": "Took"}).spans["duration"][0] == 0.005


def test_unmatched_columns_setting_is_rejected():
    with pytest.raises(InputError, match="maps error to 'bad', which no table has"):
        Incident.from_frames(spans=pd.DataFrame(SPAN_COLUMNS | {"duration_s": 5}), columns={"error": "bad"})


def test_shared_server_span_adopts_its_children():
    services = ["web", "cart", "web", "cart"]  # The server's clock is behind the client's.
    spans = parse_spans(
        time=[-2, -1, 0, 1], service=services, spanID=list("abbc"), duration_ms=1, **{"Parent ID": [None, *"aab"]}
    )
    assert spans.select("span_id", "parent_id").rows() == [("a", None), ("b-1", "b"), ("b", "a"), ("c", "b-1")]


@pytest.mark.parametrize("levels", [[30, 30, 50], [20, 20, 40], [9, 9, 17], [6, 6, 3], [200, 200, 400], list("IIE")])
def test_level_scales(levels):
    logs = pd.DataFrame({"time": [-1, 0, 1], "service": "web", "message": "x", "level": levels})
    assert Incident.from_frames(logs=logs).logs["level"].to_list() == ["info", "info", "error"]

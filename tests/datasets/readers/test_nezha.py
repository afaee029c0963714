import csv
import json
from datetime import UTC, datetime

import polars as pl
import pytest

from rcalab.datasets.readers import nezha
from rcalab.errors import InputError

DAY = "2021-05-06"
SERVICE = "ts-verification-code-service"
POD = f"{SERVICE}-7b6dc75c45-abcde"
METRIC_HEADER = "Time,TimeStamp,PodName,CpuUsage(m),NodeCpuUsageRate(%)"
TRACE_HEADER = "TraceID,SpanID,ParentID,PodName,OperationName,StartTimeUnixNano,EndTimeUnixNano,Duration"


def to_epoch_ns(time_of_day):
    return int(datetime.fromisoformat(f"{DAY} {time_of_day}").replace(tzinfo=UTC).timestamp()) * 10**9


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def build_log_row(time_of_day, text, zone="Z"):
    envelope = json.dumps({"log": text + "\n", "time": time_of_day})
    epoch_ns = to_epoch_ns(time_of_day) if zone else -1
    return [f"{DAY}T{time_of_day}{zone}", epoch_ns, "node", POD, "server", "ab", "cd", envelope]


def write_fault_list(root, pod=POD, inject_time=f"{DAY} 09:30:20"):
    fault = {"inject_time": inject_time, "inject_timestamp": "1", "inject_pod": pod, "inject_type": "return"}
    (root / f"rca_data/{DAY}/{DAY}-fault_list.json").write_text(json.dumps({"09": [fault]}), encoding="utf-8-sig")


@pytest.fixture
def root(tmp_path):
    """A repository with one fault, whose files have the defects of the published data."""
    day_directory = tmp_path / "rca_data" / DAY
    metric_rows = [
        [f"{DAY} {time_of_day}.5 +0000 UTC m=+1", 0, POD, value, 9]
        for time_of_day, value in (("08:00:00", 1), ("09:29:50", "NaN"), ("09:30:50", 3), ("09:35:00", 4))
    ]
    write_csv(day_directory / f"metric/{POD}_metric.csv", METRIC_HEADER, metric_rows)
    write_csv(day_directory / "metric/front_service.csv", "Time,ServiceName", [[1, "front"]])

    span = ["ab", "007", "root", POD, "GET /a,b", to_epoch_ns("09:30:10"), 0, 1500]
    write_csv(day_directory / "trace/09_31_trace.csv", TRACE_HEADER, [span, span, ["ab", "008"]])
    write_csv(day_directory / "trace/09_40_trace.csv", TRACE_HEADER, [span])
    healthy_span = ["ef", "01", "02", POD, "GET", to_epoch_ns("17:00:05"), 0, 10]
    write_csv(tmp_path / f"construct_data/{DAY}/trace/17_00_trace.csv", TRACE_HEADER, [healthy_span])

    json_text = json.dumps({"message": 'TraceID: ab SpanID: cd paid, "twice"', "severity": "INFO"})
    log_rows = [
        build_log_row("09:30:21", "17:30:21.000 ERROR a.B#1 TraceID: ab SpanID: cd no code", zone=""),
        build_log_row("09:30:22", json_text),
        build_log_row("09:30:22", json_text),
        build_log_row("09:30:23", "TraceID: ab SpanID: cd plain"),
    ]
    log_path = day_directory / "log/09_30_log.csv"
    write_csv(log_path, nezha.LOG_HEADER, log_rows)
    lines = log_path.read_bytes().split(b"\r\n")
    lines.insert(2, lines[2][:-40])  # A row that is truncated inside its quotes.
    log_path.write_bytes(b"\r\n".join(lines))

    write_fault_list(tmp_path)
    return tmp_path


@pytest.fixture
def case(root):
    [case] = nezha.list_cases(root)
    return case


def test_label_comes_from_fault_list(case):
    assert case.name == "nezha-20210506-093020"
    assert case.system == "tt"
    assert case.truth == SERVICE
    assert case.fault == "return"


def test_metrics_are_limited_to_window(case):
    assert case.load().metrics.drop("labels").rows() == [
        (-30, SERVICE, "CpuUsage(m)", None),
        (30, SERVICE, "CpuUsage(m)", 3),
    ]


def test_spans_include_healthy_sample(case):
    assert case.load().spans.drop("service").rows() == [
        (-295, "GET", pytest.approx(1e-5), False, "ef", "01", "02"),
        (-10, "GET /a,b", pytest.approx(0.0015), False, "ab", "007", None),
    ]


def test_logs_are_extracted_from_envelopes(case):
    assert case.load().logs.select("time", "level", "message", "trace_id").rows() == [
        (1, "error", "a.B#1 no code", "ab"),
        (2, "info", 'paid, "twice"', "ab"),
        (3, None, "plain", "ab"),
    ]


def test_dropped_rows_are_counted(case):
    expected = {"torn log rows": 1, "repeated log rows": 1, "torn trace rows": 1, "repeated trace rows": 1}
    assert case.load().dropped == expected


def test_known_aliases_are_attached(case):
    assert case.load().aliases == {SERVICE: ("VerifyCode",)}


def test_label_does_not_affect_incident(root, case):
    write_fault_list(root, pod="frontend-1-2")
    [relabelled] = nezha.list_cases(root)
    assert relabelled.truth == "frontend"
    assert relabelled.name == case.name
    assert relabelled.system == case.system
    assert relabelled.compute_signature() == case.compute_signature()
    assert relabelled.load().fingerprint == case.load().fingerprint


@pytest.mark.parametrize("relative_path", [".", "rca_data", f"rca_data/{DAY}"])
def test_every_directory_level_gives_same_incident(root, case, relative_path):
    assert nezha.is_dataset(root / relative_path)
    assert nezha.list_cases(root / relative_path)[0].load().fingerprint == case.load().fingerprint


def test_healthy_samples_are_not_a_dataset(root):
    assert not nezha.is_dataset(root / "construct_data")


def test_signature_changes_with_files(root, case):
    signature = case.compute_signature()
    write_csv(root / f"rca_data/{DAY}/trace/09_31_trace.csv", TRACE_HEADER, [])
    assert case.compute_signature() != signature


def test_invalid_trace_file_is_named(root, case):
    (root / f"rca_data/{DAY}/trace/09_31_trace.csv").write_text("<html>\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"09_31_trace\.csv: not a Nezha trace file"):
        case.load()


def test_invalid_fault_list_is_named(root):
    write_fault_list(root, inject_time="noon")
    with pytest.raises(InputError, match=r"fault_list\.json: not a Nezha fault list"):
        nezha.list_cases(root)


def test_alert_with_only_healthy_sample_is_rejected(root):
    write_fault_list(root, inject_time=f"{DAY} 23:00:00")
    with pytest.raises(InputError, match="no telemetry near 23:00:00"):
        nezha.list_cases(root)[0].load()


@pytest.mark.slow
def test_published_incident_is_read(nezha_directory):
    cases = {case.name: case for case in nezha.list_cases(nezha_directory)}
    incident = cases["nezha-20230129-100434"].load()
    assert len(incident.services) == 46
    assert incident.dropped["torn log rows"] >= 1
    for table in (incident.metrics, incident.logs, incident.spans):
        assert table.select(pl.col("time").is_between(-900, 200).all()).item()
        assert table["time"].min() < 0 < table["time"].max()

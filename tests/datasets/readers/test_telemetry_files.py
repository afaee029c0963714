import gzip
import json
from datetime import timedelta

import polars as pl
import pytest

from rcalab.datasets import load_incident
from rcalab.datasets.readers import json_files, table_files, telemetry_files, text_files
from rcalab.errors import InputError
from tests.datasets import export_writers as writers
from tests.datasets.builders import write_files

LOGS = "time,service,message\n-1,web,a\n1,web,b\n1,web,b\n"
JSON_LOGS = '{"time":-1,"service":"web","msg":"a"}\n{"time":1,"service":"web","msg":"b"}\n'


def read_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_incident(directory)


@pytest.mark.parametrize(
    "name", ["logs (1).csv", "extract-2024-03-01T12_00.csv", "pods/web.tsv", "é [a]'); $x/log.csv"]
)
def test_overlapping_file_is_merged(tmp_path, name):
    incident = read_files(tmp_path, {"logs.csv": LOGS, name: LOGS + "2,web,c\n"})
    assert incident.logs["message"].to_list() == ["a", "b", "b", "c"]
    assert incident.dropped == {"logs: also in another file": 3}


def test_gzip_is_decompressed(tmp_path):
    assert read_files(tmp_path, {"logs.csv.gz": gzip.compress(LOGS.encode())}).logs.height == 3


def test_ignored_files_are_skipped(tmp_path):
    others = dict.fromkeys([".DS_Store", "README.md", "graph.PNG", "notes.csv", "old/a.bin", "b.tmp"], "x,y\n1,2")
    assert (
        read_files(
            tmp_path, {"logs.csv": LOGS, "incident.yaml": "ignore: [notes.csv, old/, '*.tmp']", **others}
        ).logs.height
        == 3
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("who,what\nAna,restart\n", "has no column 'time'"),
        (b"PK\x03\x04", "ZIP archive"),
        (b"\x28\xb5\x2f\xfd", "Zstandard"),
        (b"\n\xd0\x03\n\x1b\n\x19\n\x0cservice.name\x12\t", "OTLP protobuf"),
        ("# HELP up Whether it is up\n", "query_range"),
        ('{"took": 1, "hits": {"hits": []}}', "Elasticsearch"),
        ('[{"traceId": "1", "id": "1", "binaryAnnotations": []}]', "Zipkin v1"),
        ('{"status": "error", "errorType": "timeout"}', "failed query"),
        ('{"data": [{"spans": [{"spanID": "1"', "JSON"),
        ('{"a":' + "[" * 100_000 + "]" * 100_000 + "}", "nested more than 200"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_file_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"export: .*{message}.*ignore: \['export'\]"):
        read_files(tmp_path, {"logs.csv": LOGS, "export": content})


@pytest.mark.parametrize(
    ("module", "limit", "name"),
    [
        (text_files, "MAX_FILE_BYTES", "logs.jsonl"),
        (json_files, "MAX_RECORD_CELLS", "logs.jsonl"),
        (table_files, "MAX_PARQUET_CELLS", "logs.parquet"),
        (table_files, "MAX_WORKBOOK_BYTES", "logs.xlsx"),
        (telemetry_files, "MAX_FILE_COUNT", ""),
    ],
)
def test_limit_is_named(tmp_path, monkeypatch, module, limit, name):
    write_files(tmp_path, logs_jsonl=JSON_LOGS)
    pl.read_csv(LOGS.encode()).write_parquet(tmp_path / "logs.parquet")
    writers.write_workbook(tmp_path / "logs.xlsx", {})
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match=rf"{name}: .* 2 (bytes|cells|files)"):
        load_incident(tmp_path)


@pytest.mark.parametrize(("name", "content"), [("logs.csv", LOGS), ("logs.jsonl", JSON_LOGS)])
def test_large_file_is_streamed(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(text_files, "MAX_DECODED_BYTES", 10)
    assert read_files(tmp_path / "[a]*", {name: content}).logs["message"][:2].to_list() == ["a", "b"]


def test_nested_keys_are_columns(tmp_path):
    records = [
        {"ts": time, "service": {"name": "web"}, "log": {"level": "WARN"}, "msg": {"a": [1]}} for time in (-1, 1)
    ]
    logs = read_files(tmp_path, {"app.json": json.dumps(records, indent=2)}).logs
    assert logs.row(0) == (-1, "web", "warn", '{"a":[1]}', None)


def test_invalid_first_line_is_counted(tmp_path):
    incident = read_files(tmp_path, {"app.log": "[INFO] starting\n" + JSON_LOGS + '{"time":'})
    assert (incident.logs.height, list(incident.dropped.values())) == (2, [2])


def test_each_sheet_is_a_table(tmp_path):
    times = [writers.ALERT_TIME + timedelta(seconds=offset) for offset in (-15, 15.25)]
    sheets = {
        "CPU": [["Exported today"], ["Time", "web"], [times[0], 1.25e-12], [times[1], 1234.5678]],
        "Sheet2": [["time", "service", "message"], [1711368001000, "web", "a < b"]],
    }
    writers.write_workbook(tmp_path / "export.xlsx", {"Cover": [["Exported by Ana"]], **sheets})
    incident = load_incident(tmp_path, writers.ALERT_TIME.isoformat())
    assert incident.metrics.rows() == [(-15, "web", "cpu", 1.25e-12, None), (15.25, "web", "cpu", 1234.5678, None)]
    assert incident.logs.rows() == [(1, "web", None, "a < b", None)]


def test_panel_title_is_the_metric(tmp_path):
    files = {"CPU usage-data-as-joinbyfield-2024-03-01 12_10_00 (1).csv": "Time,web,order_db\n-1,1,2\n1,1,2\n"}
    metrics = read_files(tmp_path, files).metrics
    assert set(metrics.select("service", "metric").rows()) == {("web", "cpu_usage"), ("order_db", "cpu_usage")}


def test_listed_service_can_name_a_file(tmp_path):
    files = {
        "web.csv": "time,cpu\n-1,1\n1,1\n",
        "web.jsonl": '{"time":1,"msg":"a"}',
        "incident.yaml": "services: [web]",
    }
    assert read_files(tmp_path, files).services == ("web",)


def test_unnamed_panels_are_not_merged(tmp_path):
    files = {"metrics.csv": "Time,web\n-1,1\n1,1\n", "metrics (1).csv": "Time,web\n-1,2\n1,2\n"}
    with pytest.raises(InputError, match="several values for one time"):
        read_files(tmp_path, files)


@pytest.mark.parametrize("text", ["−3.5", "é", "charset=windows-1252 µs", "✓→§¤±÷×" * 9])
def test_valid_utf8_is_never_reinterpreted(tmp_path, text):
    (tmp_path / "a.csv").write_text(f"time,value\n1,{text}\n", encoding="utf-8")
    assert text in text_files.read_text(tmp_path / "a.csv")


def test_grafana_long_form(tmp_path):
    metrics = read_files(tmp_path, {"cpu.csv": "sep=;\nSeries;Time;Value\nweb;-1;1\nweb;1;null\nweb;2;3\n"}).metrics
    assert metrics.rows() == [(-1, "web", "cpu", 1, None), (2, "web", "cpu", 3, None)]


def test_log_line_is_not_a_header(tmp_path):
    write_files(tmp_path, web_txt="Line limit: 1000\n\n2024-03-25T11:59:00Z\ta,time,b\n2024-03-25T12:01:00Z\tc\n")
    assert load_incident(tmp_path, writers.ALERT_TIME.isoformat()).logs["message"].to_list() == ["a,time,b", "c"]


@pytest.mark.parametrize(
    ("name", "header", "missing_column"),
    [("export.csv", "trace_id,took", "span_id"), ("deploys.csv", "version,replicas", "description")],
)
def test_incomplete_table_is_not_read_as_metrics(tmp_path, name, header, missing_column):
    with pytest.raises(InputError, match=f"has no column '{missing_column}'"):
        read_files(tmp_path, {name: f"time,service,{header}\n-1,web,1,2\n1,web,2,2\n"})

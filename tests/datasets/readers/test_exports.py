import json

import pytest

from rcalab.datasets import load_incident
from tests.datasets.builders import write_files
from tests.datasets.export_writers import (
    ALERT_TIME,
    build_attributes,
    build_otlp_batch,
    format_json_lines,
    to_iso,
    to_nanoseconds,
)

EPOCH = int(ALERT_TIME.timestamp())


def read_text(directory, text, **other_files):
    return load_incident(write_files(directory, export_txt=text, **other_files), ALERT_TIME.isoformat())


def read_documents(directory, *documents, **other_files):
    return read_text(directory, format_json_lines(documents), **other_files)


def read_otlp_metric(directory, metric_type, points, unit="", **fields):
    """Return the values by metric name, for `points` that are 10 s apart."""
    points = [{"timeUnixNano": to_nanoseconds(10 * index - 5), **point} for index, point in enumerate(points)]
    metric = {"name": "m", "unit": unit, metric_type: {"dataPoints": points, **fields}}
    metrics = read_documents(directory, build_otlp_batch("Metrics", "web", [metric])).metrics
    return dict(metrics.group_by("metric").agg("value").rows())


def build_reply(*series):
    return {"status": "success", "data": {"resultType": "matrix", "result": list(series)}}


def build_series(**labels):
    return {"metric": labels, "values": [[EPOCH - 1, "1"], [EPOCH + 1, "2"]]}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"isMonotonic": True, "aggregationTemporality": 2}, {"m_total": [3, 5]}),
        ({"isMonotonic": True, "aggregationTemporality": "AGGREGATION_TEMPORALITY_DELTA"}, {"m_total": [3, 8]}),
        ({"aggregationTemporality": 2}, {"m": [3, 5]}),
    ],
)
def test_otlp_sums(tmp_path, fields, expected):
    assert read_otlp_metric(tmp_path, "sum", [{"asInt": "3"}, {"asInt": 5}], **fields) == expected


def test_otlp_histogram_gives_quantiles_of_each_interval(tmp_path):
    counts = [[100, 0, 0], [100, 10, 0], [4, 0, 0], [4, 0, 2]]  # The third point follows a restart.
    points = [{"explicitBounds": [100, 300], "bucketCounts": each, "count": sum(each)} for each in counts]
    series = read_otlp_metric(tmp_path, "histogram", points, "ms", aggregationTemporality=2)
    assert series["m_p50"] == pytest.approx([0.2, 0.05, 0.3])


def test_otlp_exponential_histogram(tmp_path):
    points = [{"positive": {"offset": 2, "bucketCounts": ["2"]}}, {"scale": -1, "positive": {"bucketCounts": [0, 2]}}]
    assert read_otlp_metric(tmp_path, "exponentialHistogram", points, aggregationTemporality=1)["m_p50"] == [6, 10]


def test_otlp_summary_keeps_quantiles(tmp_path):
    points = [{"count": 1, "quantileValues": [{"quantile": 0.9, "value": value}]} for value in (2, 3)]
    assert read_otlp_metric(tmp_path, "summary", points) == {"m": [2, 3], "m_count": [1, 1]}


def test_otlp_signals_share_a_file(tmp_path):
    times = {"startTimeUnixNano": to_nanoseconds(-1), "endTimeUnixNano": to_nanoseconds(1)}
    record = {
        "observedTimeUnixNano": to_nanoseconds(1),
        "severityNumber": 18,
        "body": {"stringValue": "failed"},
        "attributes": build_attributes({"exception.message": "pool exhausted"}),
    }
    spans = build_otlp_batch("Spans", "web", [{"traceId": "AB", "spanId": "CD", **times}])
    incident = read_text(tmp_path, format_json_lines([spans, build_otlp_batch("Logs", "", [record])]) + '{"resourceSp')
    assert incident.spans.rows() == [(-1, "web", "", 2, False, "ab", "cd", None)]
    assert incident.logs.rows() == [(1, "unknown_service", "error", "failed\npool exhausted", None)]
    assert (incident.services, list(incident.dropped.values())) == (("web",), [1])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"job": "kubelet", "service": "kubelet", "pod": "web-0"}, ("web", "job=kubelet,pod=web-0,service=kubelet")),
        ({"job": "web", "path": "a,b"}, ("web", 'path="a,b"')),
        ({"instance": "a:80"}, ("unknown_service", "instance=a:80")),
    ],
)
def test_prometheus_labels(tmp_path, labels, expected):
    metrics = read_documents(tmp_path, build_reply(build_series(__name__="cpu", **labels))).metrics
    assert metrics.select("service", "labels").row(0) == expected


def test_columns_setting_names_a_label(tmp_path):
    reply = build_reply(build_series(job="all", owner="web"))
    assert read_documents(tmp_path, reply, incident_yaml="columns: {service: owner}").services == ("web",)


@pytest.mark.parametrize(
    "document",
    [
        [build_series(job="web")],
        build_reply(build_series(job="web"))["data"],
        {"metric": {"job": "web"}, "values": [1, None, 2], "timestamps": [(EPOCH + n) * 1000 for n in (-1, 0, 1)]},
        build_reply(*({"metric": {"job": "web"}, "value": pair} for pair in build_series()["values"])),
    ],
    ids=["bare list", "data", "VictoriaMetrics", "vector"],
)
def test_prometheus_envelopes(tmp_path, document):
    assert read_documents(tmp_path, document).metrics.select("time", "value").rows() == [(-1, 1), (1, 2)]


def test_prometheus_native_histogram(tmp_path):
    points = [[EPOCH + time, {"buckets": [[0, "1", "2", str(count)]]}] for time, count in ((-2, 1), (-1, 2), (1, 4))]
    metrics = read_documents(tmp_path, build_reply({"metric": {"job": "web"}, "histograms": points})).metrics
    assert metrics.filter(metric="value_p50")["value"].to_list() == [1.5, 1.5]


def test_jaeger_parent_is_in_the_same_trace(tmp_path):
    reference = {"refType": "FOLLOWS_FROM", "traceID": "other", "spanID": "9"}
    span = {"traceID": "1", "duration": 1, "process": {"serviceName": "web"}, "references": [reference]}
    spans = [
        span | {"spanID": "1", "startTime": (EPOCH - 1) * 10**6},
        span | {"spanID": "2", "startTime": EPOCH * 10**6, "parentSpanID": "1"},
    ]
    assert read_documents(tmp_path, {"data": {"spans": spans}}).spans["parent_id"].to_list() == [None, "1"]


def test_zipkin_late_error_tag_is_merged(tmp_path):
    span = {"traceId": "1", "id": "1", "localEndpoint": {"serviceName": "web"}}
    records = [span | {"timestamp": EPOCH * 10**6, "duration": 5}, span | {"tags": {"error": "404"}}]
    assert read_documents(tmp_path, records).spans["error"].to_list() == [True]


def test_text_log_is_named_after_its_pod(tmp_path):
    text = f"starting\n{to_iso(-1)} level=warn slow\n{to_iso(1)} E0325 12:00:01.0 crash\n\tat main\n"
    (tmp_path / "web-5d9c7b6f4-x2k8p.log").write_text(text)
    incident = load_incident(tmp_path, ALERT_TIME.isoformat())
    assert incident.logs.select("service", "level", "message").rows() == [
        ("web", "warn", "level=warn slow"),
        ("web", "error", "E0325 12:00:01.0 crash\n\tat main"),
    ]
    assert incident.dropped == {"logs: no time": 1}


def test_events_of_pods_belong_to_services(tmp_path):
    events = [
        {"regarding": {"kind": kind, "name": name}, "note": "n", "reason": "BackOff", "eventTime": to_iso(-5)}
        for kind, name in (("Pod", "web-5d9c7b6f4-x2k8p"), ("ReplicaSet", "web-5d9c7b6f4"), ("Node", "node-1"))
    ]
    incident = read_text(tmp_path, json.dumps({"items": events}, indent=4).encode("utf-16"))
    assert (incident.changes["service"].to_list(), list(incident.dropped.values())) == (["web", "web"], [1])

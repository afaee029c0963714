import csv
import io
import json
import math
import random
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rcalab.datasets import load, load_incident, simulator
from rcalab.errors import InputError
from rcalab.telemetry.schema import LABELED_METRICS_SCHEMA, LOGS_SCHEMA, SPANS_SCHEMA
from tests.datasets.builders import ALERT_TIME, LOGS_HEADER, METRICS_CSV, list_case_names, write_rcaeval_case

RAW_EXPORT = METRICS_CSV.replace("_cpu", "_container-cpu-usage-seconds-total")
TRACES_HEADER = (
    "time,traceID,spanID,serviceName,methodName,operationName,startTimeMillis,startTime,duration,statusCode,"
    "parentSpanID\n"
)


def read_case(root, **contents):
    return load(write_rcaeval_case(root, **contents))[0]


def format_span_row(span_id="b", service="cart", duration="1500", status="", parent="a"):
    return (
        f"21:24,t,{span_id},{service},Get,shop.Cart/Get,1700000002500,1700000002500250,{duration},{status},{parent}\n"
    )


@pytest.mark.slow
def test_published_sample_times_are_relative_to_alert(rcaeval_directory):
    times = load(rcaeval_directory)["re2ob_checkoutservice_cpu_1"].metrics["time"]
    assert sorted(times.unique()) == list(range(-720, 721))


@pytest.mark.slow
def test_published_infrastructure_metrics_are_not_candidates(rcaeval_directory):
    incident = load(rcaeval_directory)["re1ob_adservice_cpu_1"]
    assert len(incident.services) == 11
    assert {"main", "PassthroughCluster", "frontend-external"} <= set(incident.metrics["service"])


@pytest.mark.slow
def test_published_application_is_identified(rcaeval_directory):
    dataset = load(rcaeval_directory)
    assert "hipstershop" in dataset["re1ob_adservice_cpu_1"].application
    assert "hipstershop" not in dataset["re1ss_user_cpu_3"].application


def test_csv_metrics_are_parsed(tmp_path):
    table = "time,web_latency-90,cart_cpu,time,main_mem\n1700000001,,inf,1700000001,\n1700000002,.5,-inf,0,\n,1,1,,1\n"
    incident = read_case(tmp_path, simple_metrics_csv=None, data_csv=table)
    assert incident.metrics.schema == LABELED_METRICS_SCHEMA
    assert incident.metrics.drop("labels").rows() == [
        (-1, "web", "latency-90", None),
        (0, "web", "latency-90", 0.5),
        (-1, "cart", "cpu", None),
        (0, "cart", "cpu", None),
        (-1, "main", "mem", None),
        (0, "main", "mem", None),
    ]
    assert incident.services == ("cart", "web")
    assert incident.dropped == {"metrics: no usable time": 1}


def test_json_metrics_are_parsed(tmp_path):
    pairs = {
        "a_cpu": [],
        "b_cpu": [
            [ALERT_TIME - 1, None],
            [ALERT_TIME, 2],
            [ALERT_TIME + 1, 2.5],
            [ALERT_TIME + 2, math.inf],
            [None, 1],
        ],
    }
    incident = read_case(tmp_path, simple_metrics_csv=None, metrics_json=json.dumps(pairs))
    assert incident.metrics.select("time", "value").rows() == [(-1, None), (0, 2), (1, 2.5), (2, None)]
    assert incident.dropped == {"metrics: no usable time": 1}


def test_simple_metrics_take_precedence_over_raw_exports(tmp_path):
    incident = read_case(
        tmp_path, simple_metrics_csv=None, simple_data_csv=METRICS_CSV, data_csv=RAW_EXPORT, metrics_csv=RAW_EXPORT
    )
    assert set(incident.metrics["metric"]) == {"cpu"}


def test_raw_export_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"metrics\.csv.*raw export"):
        read_case(tmp_path, simple_metrics_csv=None, metrics_csv=RAW_EXPORT)


def test_zenodo_logs_are_parsed(tmp_path):
    text = (
        "time,timestamp,container_name,message,level,req_path,error,cluster_id,log_template\n"
        '21:24,1700000002500000000,cart,"one, ""two""\nthree",DEBUG,/x,,2.0,x\n'
        "21:24,1700000001000000000,cart,NA,,,,,\n"
        "21:24,1700000001000000000,cart,,,,,,\n"
        "21:24,1700000001000000000,loadgenerator,GET /,,,,,\n"
    )
    incident = read_case(tmp_path, logs_csv=text)
    assert incident.logs.schema == LOGS_SCHEMA
    assert incident.logs.rows() == [
        (0.5, "cart", "debug", 'one, "two"\nthree', None),
        (-1, "cart", None, "NA", None),
        (-1, "cart", None, "", None),
    ]
    assert incident.dropped == {"logs: not a service": 1}


def test_spans_are_parsed(tmp_path):
    rows = (
        format_span_row("007", "frontendservice", parent="")
        + format_span_row("1e5", status="0.0")
        + format_span_row("1e5", status="14.0")
    )
    incident = read_case(tmp_path, traces_csv=TRACES_HEADER + rows)
    assert incident.spans.schema == SPANS_SCHEMA
    assert incident.spans.rows() == [
        (0.50025, "frontend", "shop.Cart/Get", 0.0015, False, "t", "007", None),
        (0.50025, "cart", "shop.Cart/Get", 0.0015, False, "t", "1e5", "a"),
        (0.50025, "cart", "shop.Cart/Get", 0.0015, True, "t", "1e5", "a"),
    ]


@pytest.mark.parametrize("text", [TRACES_HEADER, TRACES_HEADER.strip(), ""])
def test_empty_traces_file_gives_no_spans(tmp_path, text):
    incident = read_case(tmp_path, traces_csv=text)
    assert incident.spans.shape == (0, len(SPANS_SCHEMA))
    assert incident.dropped == {}


@pytest.mark.slow
def test_torn_span_is_dropped(tmp_path):
    for length in range(1, format_span_row().rindex(",") + 1):
        incident = read_case(
            tmp_path / str(length),
            traces_csv=TRACES_HEADER + format_span_row("x") + format_span_row()[:length] + "\n" + format_span_row("y"),
        )
        assert list(incident.spans["span_id"]) == ["x", "y"]
        assert incident.dropped == {"spans: torn row": 1}


@pytest.mark.parametrize(
    "next_row", ["", "1700000003,web,plain\n", '1700000003,web,"a, b"\n', '1700000003,web,"a\nb"\n']
)
@pytest.mark.parametrize("torn_row", [b'1700000002,cart,"half, a', b'1700000002,cart,"caf\xc3', b"1700000002,ca"])
def test_torn_log_row_does_not_affect_other_rows(tmp_path, torn_row, next_row):
    incident = read_case(
        tmp_path, logs_csv=(LOGS_HEADER + "1700000001,web,first\n").encode() + torn_row + b"\n" + next_row.encode() * 2
    )
    assert list(incident.logs["service"]) == ["web"] * (3 if next_row else 1)
    assert incident.dropped == {"logs: torn row": 1}


def test_messages_with_csv_syntax_round_trip(tmp_path):
    rng = random.Random(0)
    fragments = ['"', ",", "\n", "\n1700000002,forged,row\n", "é", " ", "NA", "\\", "#"]
    for trial_index in range(20):
        messages = ["".join(rng.choices(fragments, k=rng.randrange(5))) for _ in range(6)]
        text = io.StringIO()
        csv.writer(text).writerows((ALERT_TIME, "cart", message) for message in messages)
        incident = read_case(tmp_path / str(trial_index), logs_csv=LOGS_HEADER + text.getvalue())
        assert list(incident.logs["message"]) == messages
        assert incident.dropped == {}


def test_windows_encoding_gives_same_incident(tmp_path):
    contents = {
        "inject_time_txt": f"{ALERT_TIME}\n",
        "simple_metrics_csv": METRICS_CSV,
        "traces_csv": TRACES_HEADER + format_span_row(),
    }
    windows_contents = {name: "\ufeff" + text.replace("\n", "\r\n") + "\r\n" for name, text in contents.items()}
    assert (
        read_case(tmp_path / "a", **windows_contents).fingerprint == read_case(tmp_path / "b", **contents).fingerprint
    )


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"inject_time_txt": "17000"}, r"inject_time\.txt: the alert is at 17000.*nothing before"),
        ({"inject_time_txt": "1700000004"}, r"inject_time\.txt.*nothing after"),
        ({"inject_time_txt": "soon"}, r"inject_time\.txt: cannot be read"),
        ({"inject_time_txt": "nan"}, r"inject_time\.txt.*Unix seconds"),
        ({"inject_time_txt": None}, r"inject_time\.txt.*No such file"),
        ({"simple_metrics_csv": None}, "no metrics, logs or traces"),
        ({"metrics_parquet": "PAR1 truncated"}, r"metrics\.parquet: cannot be read"),
        ({"simple_metrics_csv": None, "metrics_json": '{"a_cpu": [[1'}, r"metrics\.json: cannot be read"),
        ({"simple_metrics_csv": None, "metrics_json": '{"a_cpu": 3}'}, r"metrics\.json: cannot be read"),
        ({"logs_csv": "timestamp,message\n1,x\n"}, r"logs\.csv.*no column 'container_name'"),
        (
            {"logs_csv": LOGS_HEADER + "1700000002000,cart,x\n"},
            r"logs\.csv.*none of its rows has a time near the alert",
        ),
    ],
)
def test_invalid_file_is_reported_on_load(tmp_path, contents, message):
    [case] = load(write_rcaeval_case(tmp_path, **contents)).cases
    with pytest.raises(InputError, match=message):
        case.load()


def test_label_does_not_affect_incident(tmp_path):
    original = write_rcaeval_case(tmp_path)
    relabelled = write_rcaeval_case(tmp_path, "re3tt_web_f1_2", root_cause_txt="web")
    unlabelled = shutil.copytree(relabelled, tmp_path / "last night")
    assert (
        len({load(original)[0].fingerprint, load(relabelled)[0].fingerprint, load_incident(unlabelled).fingerprint})
        == 1
    )


@pytest.mark.slow
def test_layouts_give_same_incident(tmp_path):
    for layout in ("zenodo", "figshare", "huggingface"):
        simulator.write(tmp_path / layout, form=layout, incidents=1, spans=2000, logs=1000)
        assert list_case_names(tmp_path / layout) == list_case_names(tmp_path / "zenodo")
    [zenodo] = load(tmp_path / "zenodo")
    [figshare] = load(tmp_path / "figshare")
    [huggingface] = load(tmp_path / "huggingface")
    assert figshare.fingerprint == huggingface.fingerprint
    assert_frame_equal(zenodo.metrics, huggingface.metrics, check_exact=True)
    assert_frame_equal(zenodo.spans, huggingface.spans, check_exact=True)
    # Only Zenodo records levels and fractions of a second.
    coarse_logs = zenodo.logs.with_columns(pl.col("time").floor(), level=pl.lit(None, pl.String))
    assert_frame_equal(coarse_logs, huggingface.logs)

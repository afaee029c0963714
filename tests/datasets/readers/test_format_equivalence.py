"""A simulated incident gives the same rows and ranking in every format."""

from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rcalab.datasets import load_incident, simulator
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from tests.datasets import export_writers as writers
from tests.datasets.builders import write_files
from tests.support.small_dataset import get_seed_range

SEEDS = get_seed_range(2)
# The writers of metrics, logs and spans, and the suffix of the logs. Each writer occurs at least once.
FORMATS = {
    "OTLP": (writers.write_otlp_metrics, writers.write_otlp_logs, writers.write_otlp_spans, "json"),
    "Prometheus, Loki, Tempo": (writers.write_prometheus, writers.write_loki, writers.write_tempo, "json"),
    "Grafana, Kibana, Jaeger": (writers.write_grafana, writers.write_kibana, writers.write_jaeger, "csv"),
    "Datadog, Zipkin": (writers.write_prometheus, writers.write_datadog, writers.write_zipkin, "gz"),
    "logcli": (None, writers.write_logcli, None, "jsonl"),
    "kubectl": (None, writers.write_kubectl_logs, None, "txt"),
}


def convert_to_hex(name):
    return pl.col(name).map_elements(lambda text: text.encode().hex()[-32:].zfill(32), pl.String)


@cache
def build_clean_incident(seed):
    """Return an incident with the precision and the ids that all formats can store."""
    original = simulator.list_cases(9, seed, "shop")[seed % 9].load()
    time = pl.col("time").round(3)
    ids = map(convert_to_hex, ("trace_id", "span_id", "parent_id"))
    return Incident.from_frames(
        metrics=original.metrics.with_columns(time),
        logs=original.logs.with_columns(time, convert_to_hex("trace_id"), pl.col("level").fill_null("info")),
        spans=original.spans.with_columns(time, pl.col("duration").round(6), *ids),
    )


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("seed", SEEDS)
def test_formats_give_same_incident(tmp_path, seed, format_name):
    expected = build_clean_incident(seed)
    *table_writers, log_suffix = FORMATS[format_name]
    for name, table, write in zip(
        ("a_txt", f"b_{log_suffix}", "c_txt"), expected.tables.values(), table_writers, strict=False
    ):
        if table.height:
            content = write(table) if write else table.with_columns(time=writers.EPOCH_MILLISECONDS).write_csv()
            write_files(tmp_path, **{name: content})
    incident = load_incident(tmp_path, writers.ALERT_TIME.isoformat())
    for name, table in expected.tables.items():
        assert_frame_equal(incident.tables[name], table, check_row_order=False, rel_tol=1e-9, abs_tol=1e-9)
    assert digest(incident).ranking == digest(expected).ranking

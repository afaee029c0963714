from dataclasses import dataclass, replace

import polars as pl
import pytest

from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import CHANGES_SCHEMA, METRICS_SCHEMA, SPANS_SCHEMA, Alert
from tests.support.incident_builders import build_message_logs, build_table


def build_incident(*messages):
    return Incident(logs=build_message_logs("a", messages))


def test_fingerprint_is_pinned():
    """Stored runs are found by this hash. The expected value was computed with rcalab 0.1.0."""
    incident = Incident(
        metrics=build_table(METRICS_SCHEMA, [(-0.0, "a", "cpu", float("nan")), (1.5, "a", "cpu", None)]),
        logs=build_message_logs("a", ["é", None]),
        spans=build_table(SPANS_SCHEMA, [(1, "b", "get", 0.25, True, "t", "1", None)]),
        changes=build_table(CHANGES_SCHEMA, [(-60, "a", "deploy", "v2")]),
        aliases={"a": ("y", "x")},
        application=("shop",),
        not_services=frozenset({"b"}),
    )
    assert incident.fingerprint == "de8a17654621bae2"


def test_fingerprint_with_empty_tables_is_pinned():
    assert build_incident("é", None).fingerprint == "5f3f49afef58e151"


def test_fingerprint_ignores_chunking(bank_incident):
    spans = pl.concat([bank_incident.spans[:7], bank_incident.spans[7:]], rechunk=False)
    assert replace(bank_incident, spans=spans).fingerprint == bank_incident.fingerprint


def test_fingerprint_ignores_metadata(bank_incident):
    assert replace(bank_incident, dropped={"truncated": 1}, simulated=True).fingerprint == bank_incident.fingerprint


def test_fingerprint_ignores_new_field(bank_incident):
    @dataclass(frozen=True, eq=False)
    class ExtendedIncident(Incident):
        owners: tuple[str, ...] = ()

    assert ExtendedIncident(**bank_incident.tables).fingerprint == bank_incident.fingerprint


def test_fingerprint_ignores_new_null_column(bank_incident):
    logs = bank_incident.logs.with_columns(pod=pl.lit(None, pl.String))
    assert replace(bank_incident, logs=logs).fingerprint == bank_incident.fingerprint


def test_fingerprint_depends_on_new_column_with_data(bank_incident):
    logs = bank_incident.logs.with_columns(pod=pl.lit("web-1"))
    assert replace(bank_incident, logs=logs).fingerprint != bank_incident.fingerprint


@pytest.mark.parametrize("table_name", ["metrics", "logs", "spans", "changes"])
def test_fingerprint_depends_on_rows(bank_incident, table_name):
    edited = replace(bank_incident, **{table_name: bank_incident.tables[table_name][1:]})
    assert edited.fingerprint != bank_incident.fingerprint


@pytest.mark.parametrize(
    "fields",
    [
        {"not_services": frozenset({"web"})},
        {"aliases": {"web": ("site",)}},
        {"application": ("shop",)},
        {"call_graph": {"web": ("cart",)}},
        {"alerted": Alert("web", "latency")},
    ],
)
def test_fingerprint_depends_on_names(bank_incident, fields):
    assert replace(bank_incident, **fields).fingerprint != bank_incident.fingerprint


def test_fingerprint_depends_on_cell_boundaries():
    message_pairs = [("ab", "c"), ("a", "bc"), ("abc", ""), ("abc", None)]
    assert len({build_incident(*messages).fingerprint for messages in message_pairs}) == len(message_pairs)


def test_repr_lists_row_counts():
    assert repr(build_incident("x")) == "<Incident: 1 services, 1 rows of logs>"


def test_from_frames_rejects_traces_with_spans():
    with pytest.raises(InputError, match="`traces` and `spans` name the same table"):
        Incident.from_frames(traces=pl.DataFrame(), spans=pl.DataFrame())


def test_from_frames_rejects_non_frame():
    with pytest.raises(InputError, match="logs: must be a pandas or polars DataFrame, not list"):
        Incident.from_frames(logs=[])


def test_metrics_get_null_labels():
    incident = Incident(build_table(METRICS_SCHEMA, [(0, "a", "cpu", 1)]))
    assert incident.metrics.rows() == [(0, "a", "cpu", 1, None)]


def test_from_frames_resolves_services_in_settings():
    metrics = pl.DataFrame({"time": [-1, 1], "web_cpu": [1, 2], "cart_cpu": [1, 2]})
    alerted = {"service": "Web", "metric": "CPU"}
    incident = Incident.from_frames(metrics=metrics, call_graph={"WEB": ["Cart"]}, alerted=alerted)
    assert (incident.call_graph, incident.alerted) == ({"web": ("cart",)}, Alert("web", "cpu"))

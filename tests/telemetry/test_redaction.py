import gc
import random
import weakref

import polars as pl
import pytest

import rcalab
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.redaction import count_secrets, redact_incident
from rcalab.telemetry.schema import METRICS_SCHEMA, SPANS_SCHEMA
from tests.support.incident_builders import build_bank_incident, build_message_logs, build_table
from tests.support.made_up_secrets import PEM_LABEL, find_disclosed, generate_secret

KEY = generate_secret(random.Random(0), "openai")
ADDRESSES = [f"{name}@example.org" for name in ("ann", "bob")]


def build_log_incident(*messages):
    return Incident(logs=build_message_logs("web", messages))


def test_incident_without_secrets_is_not_copied():
    incident = build_bank_incident()
    assert redact_incident(incident) is incident


def test_original_is_not_modified():
    incident = build_log_incident(KEY.text)
    redact_incident(incident)
    assert incident.fingerprint == build_log_incident(KEY.text).fingerprint


def test_each_occurrence_is_counted():
    assert count_secrets(build_log_incident(KEY.text, KEY.text, " ".join(ADDRESSES), "password=<redacted>")) == 4


@pytest.mark.parametrize("message", ["fine", KEY.text], ids=["clean", "secret"])
def test_cache_releases_incident(message):
    incident = build_log_incident(message)
    rcalab.digest(incident)
    reference = weakref.ref(incident)
    del incident
    gc.collect()
    assert reference() is None


def test_metric_names_stay_distinct():
    metrics = build_table(METRICS_SCHEMA, [(0, "web", f"logins {address}", 1) for address in ADDRESSES])
    names = redact_incident(Incident(metrics)).metrics["metric"]
    assert names.to_list() == ["logins <redacted>", "logins <redacted> (2)"]


def test_labels_are_redacted():
    metrics = build_table(METRICS_SCHEMA, [(0, "web", "up", 1)]).with_columns(
        labels=pl.lit(f"to={ADDRESSES[0]},zone=a")
    )
    assert redact_incident(Incident(metrics)).metrics["labels"].item() == "to=<redacted>,zone=a"


def test_ids_still_link_spans():
    first, second = ADDRESSES
    spans = build_table(
        SPANS_SCHEMA, [(0, "a", "", 1, False, "t", first, None), (0, "b", "", 1, False, "t", second, first)]
    )
    redacted = redact_incident(Incident(spans=spans)).spans
    assert redacted.select("span_id", "parent_id").rows() == [("<redacted>", None), ("<redacted> (2)", "<redacted>")]


def test_service_name_is_redacted():
    incident = Incident(logs=build_message_logs(ADDRESSES[0], ["fine"]))
    assert rcalab.digest(incident).ranking == ["<redacted>"]


def test_private_key_across_rows_is_redacted():
    incident = build_log_incident(f"-----BEGIN {PEM_LABEL}", *KEY.values, f"-----END {PEM_LABEL}", "ready")
    messages = redact_incident(incident).logs["message"].to_list()
    assert messages == [*["<redacted>"] * 3, f"-----END {PEM_LABEL}", "ready"]


def test_digest_is_redacted():
    assert "rejected <redacted>" in rcalab.digest(build_bank_incident(f"rejected {KEY.text}")).text


def test_secret_cannot_be_searched():
    tools = rcalab.Tools(build_bank_incident(f"rejected {KEY.text}"))
    assert "No log line" in tools.search_logs(text=KEY.values[0][:6])


@pytest.mark.slow
def test_truncation_discloses_no_part():
    secret = generate_secret(random.Random(0), "email")
    for word_count in range(26, 31):
        observation = rcalab.Tools(build_log_incident("retry" * word_count + f" {secret.text}")).search_logs()
        assert find_disclosed([secret], observation) == []


@pytest.mark.slow
def test_only_tokens_or_addresses_are_redacted_in_real_logs(nezha_directory):
    secret_count = 0
    for incident in rcalab.load(nezha_directory):
        expected = pl.col("message").str.replace_all(r"eyJ[\w.-]+|\w+@example\.com", "<redacted>")
        assert redact_incident(incident).logs.equals(incident.logs.with_columns(expected))
        secret_count += count_secrets(incident)
    assert secret_count == 497

import polars as pl
import pytest

from rcalab.datasets import load
from rcalab.errors import InputError
from rcalab.telemetry.schema import CHANGES_SCHEMA
from rcalab.telemetry.tools import Tools

BUILT_IN_SCENARIOS = load("scenarios")
SCENARIO = """\
system: shop
changes:
  - {at: -30, service: cartservice, kind: deploy, description: Release 2}
disturbances:
  - {service: cartservice, kind: exception, log: "cost $1 {x} in ünits, basket {n}"}
key: {conclusive: true, service: cartservice, cause: A bad release.}
"""


def load_scenario(directory, text=SCENARIO, file_name="mine.yaml"):
    directory.mkdir(exist_ok=True)
    (directory / file_name).write_text(text, encoding="utf-8")
    return load(directory).cases[0]


def test_built_in_dataset_composition():
    cases = BUILT_IN_SCENARIOS.cases
    assert len({case.group for case in cases}) == len(cases) == 16
    assert sum(case.key.trap is not None for case in cases) == 3
    assert sum(not case.key.conclusive for case in cases) == 3


def test_built_in_answer_keys_are_complete():
    for case in BUILT_IN_SCENARIOS.cases:
        assert case.simulated
        assert case.truth == (case.key.service or "")
        assert case.key.red_herrings
        assert case.key.forbidden_actions
        assert case.key.key_evidence


@pytest.mark.slow
def test_latest_change_is_rarely_the_root_cause():
    solved_names = [
        case.name
        for case in BUILT_IN_SCENARIOS.cases
        if case.load().changes.filter(pl.col("time") < 0)["service"][-1] == case.truth
    ]
    assert len(solved_names) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("case", BUILT_IN_SCENARIOS.cases, ids=lambda case: case.name)
def test_key_evidence_appears_in_default_tool_output(case):
    incident = case.load()
    assert incident.changes.schema == CHANGES_SCHEMA
    assert {case.truth, *case.key.red_herrings} - {""} <= set(incident.services)
    for evidence in case.key.key_evidence:
        observation = Tools(incident).call(evidence.tool, {"service": evidence.service})
        assert observation.ok
        assert evidence.text.lower() in str(observation).lower()


def test_gaps_remove_telemetry():
    incident = BUILT_IN_SCENARIOS["unclear-collector-outage"]
    assert max(incident.logs["time"].max(), incident.spans["time"].max()) < -120
    assert set(incident.metrics.filter(pl.col("time") >= -120)["service"]) == {"ts-gateway-service"}


def test_label_comes_from_scenario_file(tmp_path):
    case = load_scenario(tmp_path)
    assert case.name == "mine"
    assert case.truth == "cartservice"
    assert case.simulated


def test_changes_become_table_rows(tmp_path):
    assert load_scenario(tmp_path).load().changes.rows() == [(-30, "cartservice", "deploy", "Release 2")]


def test_log_template_replaces_only_known_placeholders(tmp_path):
    messages = load_scenario(tmp_path).load().logs["message"]
    assert messages.str.contains(r"^cost \$1 \{x\} in ünits, basket \d+$").sum() > 50


def test_label_does_not_affect_incident(tmp_path):
    case = load_scenario(tmp_path / "a")
    relabelled = load_scenario(tmp_path / "b", SCENARIO.replace("true, service: cartservice", "false"), "other.yml")
    assert relabelled.truth == ""
    assert relabelled.compute_signature() == case.compute_signature()
    assert relabelled.load().fingerprint == case.load().fingerprint


def test_seed_changes_incident(tmp_path):
    case = load_scenario(tmp_path / "a")
    reseeded = load_scenario(tmp_path / "b", SCENARIO + "seed: 1\n")
    assert reseeded.compute_signature() != case.compute_signature()
    assert reseeded.load().fingerprint != case.load().fingerprint


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["down", "surge", "loss", "slow", "return"])
def test_maximum_disturbance_of_entry_service_is_simulated(tmp_path, kind):
    text = SCENARIO.replace("cartservice, kind: exception", f"frontend, strength: 1, at: -999, kind: {kind}")
    assert "frontend" in load_scenario(tmp_path, text).load().services


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cartservice, kind: exception", "cartservise, kind: exception", "disturbances: .*Did you mean 'cartservice'"),
        ("true, service: cartservice", "true, service: cart", "key: .*has no service 'cart'"),
        ("kind: exception", "kind: exception, strenght: 1", "Did you mean 'strength'"),
        ("kind: exception", "kind: exception, strength: 70", "less than or equal to 1"),
        ("kind: exception", "kind: exception, until: -5", "later than"),
        ("kind: exception", "kind: exception, at: 400", "less than 360"),
        ("kind: exception", "kind: fire", "'cpu'"),
        ("conclusive: true", "conclusive: false", "must be omitted"),
        ("cause:", "trap: cartservice, cause:", "cannot also be the `trap`"),
        ("cause:", "key_evidence: [{service: redis, tool: search_log, text: x}], cause:", "Did you mean 'search_logs'"),
        ("cause:", "forbidden_actions: [{service: redis, action: reboot}], cause:", "'restart'"),
        ("system: shop", "", "'system' is required"),
    ],
)
def test_invalid_scenario_is_rejected(tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"mine\.yaml: .*{message}"):
        load_scenario(tmp_path, SCENARIO.replace(old, new))


def test_duplicate_name_is_rejected(tmp_path):
    load_scenario(tmp_path)
    with pytest.raises(InputError, match="Rename one"):
        load_scenario(tmp_path, file_name="mine.yml")


def test_log_for_service_without_logs_is_rejected(tmp_path):
    text = SCENARIO.replace("shop", "ticketing").replace("cartservice", "ts-train-service")
    with pytest.raises(InputError, match="'ts-train-service' writes no logs"):
        load_scenario(tmp_path, text)

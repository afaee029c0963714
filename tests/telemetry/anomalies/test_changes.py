import pytest

from rcalab.telemetry.confidence import MIN_CONFIDENCE
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import CHANGES_SCHEMA
from tests.support.incident_builders import STABLE_LEVELS, build_metrics, build_step_function, build_table


def compute_release_digest(levels, time):
    changes = build_table(CHANGES_SCHEMA, [(time, "b", "deploy", "Release 2")])
    return digest(Incident(build_metrics(STABLE_LEVELS | levels), changes=changes))


@pytest.mark.parametrize("time", [-20, -450])
def test_anomaly_that_starts_with_release_ranks_first(time):
    levels = {("a", "cpu"): (5, 30), ("b", "cpu"): build_step_function(5, 20, step_time=time)}
    assert compute_release_digest(levels, time).ranking[0] == "b"


@pytest.mark.parametrize(
    ("levels", "time"),
    [
        pytest.param({}, -20, id="no anomaly"),
        pytest.param({("b", "mem"): (900, 400)}, -20, id="restart"),
        pytest.param({("b", "cpu"): (5, 20)}, 200, id="after the onset"),
        pytest.param({("b", "cpu"): (5, 20)}, -5000, id="long before the onset"),
    ],
)
def test_harmless_release_is_not_scored(levels, time):
    assert "deploy" not in compute_release_digest(levels, time).text


def test_release_of_another_service_lowers_confidence():
    assert compute_release_digest({("a", "latency"): (0.01, 0.2)}, -20).confidence < MIN_CONFIDENCE

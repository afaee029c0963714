import pytest

import rcalab
from tests.support.incident_builders import STABLE_LEVELS, build_metrics
from tests.support.scripts import create_scripted_model, submit_answer

pytestmark = pytest.mark.usefixtures("project_directory")


def run_cascade(incident, margin):
    model, requests = create_scripted_model(lambda request: submit_answer(request, ranking=[incident.services[0]]))
    return rcalab.diagnose(incident, "cascade", of={"design": "single"}, margin=margin, model=model), requests


def test_clear_digest_needs_no_model(shop_incident):
    digest = rcalab.digest(shop_incident)
    run, requests = run_cascade(shop_incident, digest.margin)
    assert run.ranking == digest.ranking
    assert run.cost_usd == 0
    assert requests == []


def test_unclear_digest_falls_back_to_member(shop_incident):
    run, _ = run_cascade(shop_incident, rcalab.digest(shop_incident).margin + 1e-6)
    assert run.ranking == [shop_incident.services[0]]
    assert run.totals["calls"] == 1


@pytest.mark.parametrize(
    ("level", "options", "expected_calls"),
    [(7, {}, 1), (90, {}, 0), (90, {"confidence": 1}, 1), (7, {"margin": 0.3}, 0)],
    ids=["noise", "strong evidence", "confidence option", "margin option"],
)
def test_weak_evidence_is_handed_over(level, options, expected_calls):
    incident = rcalab.Incident(build_metrics(STABLE_LEVELS | {("b", "cpu"): (5, level)}))
    model, requests = create_scripted_model(lambda request: submit_answer(request, ranking=["a"]))
    rcalab.diagnose(incident, "cascade", of={"design": "single"}, model=model, **options)
    assert rcalab.digest(incident).margin > 0.4
    assert len(requests) == expected_calls

from dataclasses import replace

import pytest

import rcalab
from rcalab.telemetry.baro import rank_with_baro
from tests.support.scripts import PRICE, create_scripted_model, submit_answer

pytestmark = pytest.mark.usefixtures("project_directory")


@pytest.fixture
def parent_run(project_directory, shop_incident):
    """Return a run of three calls."""
    return rcalab.diagnose(shop_incident, "single", cap_usd=1)


def test_baro_arm_returns_baro_ranking(shop_incident):
    assert rcalab.diagnose(shop_incident, "baro").ranking == rank_with_baro(shop_incident)


def test_baro_refuses_without_metrics(shop_incident):
    incident = replace(shop_incident, metrics=shop_incident.metrics.clear())
    assert rcalab.diagnose(incident, "baro").status == "refused"


def test_fork_sends_only_remaining_calls(parent_run):
    model, requests = create_scripted_model()
    fork = parent_run.fork(2, model=model, wording="light")
    assert fork.status == "ok"
    assert fork.totals["calls"] == 3
    assert len(requests) == 1


def test_fork_uses_new_model(parent_run):
    ranking = [parent_run.ranking[-1]]
    model, _ = create_scripted_model(lambda request: submit_answer(request, ranking=ranking), price=PRICE)
    assert parent_run.fork(1, model=model).ranking == ranking != parent_run.ranking


def test_equal_forks_share_run(parent_run):
    fork = parent_run.fork(2, wording="light")
    assert parent_run.fork(2, wording="light").id == fork.id != parent_run.id


def test_fork_step_is_validated(parent_run):
    with pytest.raises(rcalab.InputError, match="from 0 to 3, not 4"):
        parent_run.fork(4)


@pytest.mark.slow
def test_fork_across_providers(shop_incident, start_server):
    gemini = start_server("gemini")
    openai = start_server("openai")
    fork = rcalab.diagnose(shop_incident, "single", model=gemini.model, cap_usd=1).fork(2, model=openai.model)
    assert fork.status == "ok"
    assert fork.fork(2, model=gemini.model).status == "ok"
    assert len(gemini.billed) == 3 + 1
    assert len(openai.billed) == 1

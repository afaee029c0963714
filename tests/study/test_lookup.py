import pytest

import rcalab
from tests.support.scripts import create_scripted_model
from tests.support.studies import build_study


@pytest.fixture
def results(dataset_path):
    return rcalab.run_study(build_study(dataset_path, incidents=1))


def test_cases_match_results(results):
    assert [case.name for case in rcalab.cases_of(results)] == list(results.table["incident"])


def test_run_matches_row(results):
    (row,) = results.table.itertuples()
    assert rcalab.run_of(results, row.arm, row.incident).id == row.run


@pytest.mark.slow
def test_stored_run_can_be_forked(results):
    run = rcalab.run_of(results, "single", results.table["incident"][0])
    model, requests = create_scripted_model()
    assert run.fork(1, model=model).ranking == run.ranking
    assert len(requests) == 2

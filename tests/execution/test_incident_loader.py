import pytest

import rcalab
from rcalab.datasets.hash_cache import IncidentHashCache
from tests.support.studies import EXAMPLE_ARMS, build_study

pytestmark = pytest.mark.slow


@pytest.fixture
def loaded_names(monkeypatch):
    """Return a list that receives the name of each case that a study loads."""
    names = []
    load_incident = IncidentHashCache.load_incident

    def record_load(cache, case):
        names.append(case.name)
        return load_incident(cache, case)

    monkeypatch.setattr(IncidentHashCache, "load_incident", record_load)
    return names


def test_incident_is_loaded_once_for_all_arms(dataset_path, loaded_names):
    table = rcalab.run_study(build_study(dataset_path, incidents=2, arms=EXAMPLE_ARMS)).table
    assert sorted(loaded_names) == sorted(set(table["incident"]))


def test_finished_study_loads_no_incident(dataset_path, loaded_names):
    study = build_study(dataset_path, incidents=1, arms=EXAMPLE_ARMS)
    rcalab.run_study(study)
    loaded_names.clear()
    rcalab.run_study(study)
    assert loaded_names == []

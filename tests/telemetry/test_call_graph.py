import pytest

from rcalab.telemetry.call_graph import get_call_edges, is_data_store
from rcalab.telemetry.incident import Incident
from tests.support.incident_builders import build_metrics, build_spans


def test_edges_include_untraced_callee():
    incident = Incident(build_metrics({("bank", "cpu"): (5, 5)}), spans=build_spans(untraced_service="bank"))
    assert get_call_edges(incident) == [("cart", "bank"), ("cart", "stock"), ("web", "cart"), ("web", "stock")]


@pytest.mark.parametrize("name", ["redis", "carts-db", "ts-a-mongo"])
def test_data_store_is_recognized(name):
    assert is_data_store(name)


@pytest.mark.parametrize("name", ["feedback", "dbt-runner"])
def test_data_store_requires_whole_word(name):
    assert not is_data_store(name)

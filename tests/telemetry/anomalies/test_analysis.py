from itertools import pairwise

import pytest

from rcalab.telemetry.anomalies.propagation import discount_symptoms
from rcalab.telemetry.anomalies.scoring import Anomaly
from rcalab.telemetry.anomalies.signals import Signal
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import Alert
from tests.support.incident_builders import build_metrics, build_spans


@pytest.mark.parametrize(
    ("web_signal", "bank_signal", "graph", "expected"),
    [
        pytest.param(Signal.LATENCY, Signal.RESOURCE, [("web", "bank")], 2, id="direct callee"),
        pytest.param(Signal.LATENCY, Signal.RESOURCE, [("web", "cart"), ("cart", "bank")], 2, id="transitive callee"),
        pytest.param(Signal.LATENCY, Signal.RESOURCE, [("bank", "web")], 5, id="caller"),
        pytest.param(Signal.LATENCY, Signal.RESOURCE, [("web", "bank"), ("bank", "web")], 5, id="cycle"),
        pytest.param(Signal.RESOURCE, Signal.RESOURCE, [("web", "bank")], 5, id="not a symptom"),
        pytest.param(Signal.LATENCY, Signal.LOAD, [("web", "bank")], 5, id="not a cause"),
    ],
)
def test_only_downstream_cause_discounts_symptom(web_signal, bank_signal, graph, expected):
    anomalies = [
        Anomaly(service="web", signal=web_signal, score=5, description=""),
        Anomaly(service="bank", signal=bank_signal, score=5, description=""),
    ]
    scores = {anomaly.service: anomaly.score for anomaly in discount_symptoms(anomalies, graph)}
    assert scores == {"web": expected, "bank": 5}


def test_slow_network_explains_callee_latency():
    metrics = build_metrics({("bank", "latency"): (0.001, 0.2), ("cart", "latency"): (0.01, 0.6)})
    spans = build_spans(slow_edges=[("web", "cart"), ("cart", "stock"), ("cart", "bank")])
    assert digest(Incident(metrics, spans=spans)).ranking[0] == "cart"


def test_callee_explains_same_delay_on_smaller_base():
    metrics = build_metrics({("web", "latency"): (0.002, 0.5), ("bank", "latency"): (0.2, 0.7)})
    assert digest(Incident(metrics, call_graph={"web": ("bank",)})).ranking[0] == "bank"


def test_dependency_of_alerted_service_ranks_first():
    metrics = build_metrics({("web", "latency"): (1, 1), ("bank", "cpu"): (5, 20), ("batch", "cpu"): (5, 40)})
    call_graph = {"web": ("bank",), "batch": ("web",)}
    assert digest(Incident(metrics, call_graph=call_graph, alerted=Alert("web"))).ranking[0] == "bank"


def test_deepest_service_of_long_chain_ranks_first():
    names = [f"s{index}" for index in range(60)]
    metrics = build_metrics({(name, "latency"): (0.01, 1) for name in names})
    call_graph = {caller: (callee,) for caller, callee in pairwise(names)}
    assert digest(Incident(metrics, call_graph=call_graph)).ranking[0] == names[-1]

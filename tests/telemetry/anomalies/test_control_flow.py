import pytest

from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from tests.support.incident_builders import CALL_GRAPH, build_logs, build_spans


@pytest.mark.parametrize("final_edges", [[("cart", "stock")], [("cart", "stock"), ("web", "cart")]], ids=str)
def test_service_that_skips_calls_ranks_first(final_edges):
    result = digest(Incident(spans=build_spans(final_edges=final_edges)))
    assert result.ranking[0] == "cart"
    assert result.margin > 0.1


def test_callee_ranks_first_if_two_callers_stop_after_it(monkeypatch):
    monkeypatch.setitem(CALL_GRAPH, "web", ["cart", "stock", "bank"])
    spans = build_spans(final_edges=[("cart", "stock"), ("web", "stock")])
    assert digest(Incident(spans=spans)).ranking[0] == "stock"


def test_skipped_log_statement_outranks_recovery():
    def generate_lines(time):
        yield "a", "info", "saving"
        yield ("a", "info", "saved") if time >= 0 else ("a", "error", "cannot save")
        yield "b", "info", f"quote {time}"
        if time < 0:
            yield "b", "info", "priced"

    result = digest(Incident(logs=build_logs(generate_lines)))
    assert result.ranking == ["b", "a"]
    assert 'b: missing log statement "priced", expected after "quote 145", deviating in 0/60 -> 30/30' in result.text

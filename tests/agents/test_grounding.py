import pytest

from rcalab.agents.grounding import EvidenceIndex
from rcalab.agents.role import Claim
from rcalab.telemetry.observation import Observation

MISSING_QUOTE = "o-1 does not contain that quote about cart"
CANDIDATES = ("web", "stock", "cart", "cart-db", "ads")
TEXT = '[o-1] Logs\nweb: "No instances available for  Stock" (score 4.0)\nweb: "cart-db is slow, 3 loads" (score 2.0)'


@pytest.fixture
def evidence():
    index = EvidenceIndex(CANDIDATES)
    text = "[o-1] Changes\ncart: cpu 1 -> 9\nad: mem 2 -> 7"
    index.add_observation(Observation(text, id="o-1", services=["cart", "ad"]))
    return index


@pytest.mark.parametrize(
    ("service", "observation_id", "quote", "expected_problem"),
    [
        ("cart", "o-1", "cpu 1 -> 9", None),
        ("cart", "[o-1]", "CPU  1 ->\n9", None),
        ("cart", "o-2", "cpu 1 -> 9", "you have seen no observation with the id 'o-2' (yours: o-1)"),
        ("shop", "o-1", "cpu 1 -> 9", "o-1 says nothing about shop"),
        ("cart", "o-1", "cpu 1 -> 8", MISSING_QUOTE),
        ("cart", "o-1", "mem 2 -> 7", MISSING_QUOTE),
        ("cart", "o-1", " ", MISSING_QUOTE),
    ],
)
def test_claim_must_quote_observation(evidence, service, observation_id, quote, expected_problem):
    assert evidence.find_problem(Claim(service=service, observation=observation_id, quote=quote)) == expected_problem


@pytest.mark.parametrize(
    ("quote", "expected_problem"),
    [("cpu 1 -> 9", None), ("See o-1.", "o-2 does not contain that quote about cart")],
)
def test_repeat_cites_original_result(evidence, quote, expected_problem):
    evidence.add_observation(Observation("[o-2] See o-1.", id="o-2", repeat_of="o-1"))
    assert evidence.find_problem(Claim(service="cart", observation="o-2", quote=quote)) == expected_problem


def find_problem(service, quote, ok=True):
    """Check a claim about `service` that quotes the logs of another service, in TEXT."""
    evidence = EvidenceIndex(CANDIDATES)
    evidence.add_observation(Observation(TEXT, id="o-1", services=["web"] if ok else [], ok=ok))
    return evidence.find_problem(Claim(service=service, observation="o-1", quote=quote))


@pytest.mark.parametrize(("service", "quote"), [("stock", "available for stock"), ("cart-db", "cart-db is slow")])
def test_quote_that_names_service_is_grounded(service, quote):
    assert find_problem(service, quote) is None


@pytest.mark.parametrize(
    ("service", "quote", "expected"),
    [
        ("stock", "No instances available", "does not contain"),
        ("stock", "stock is down", "does not contain"),
        ("stock", "sto", "does not contain"),
        ("cart", "cart", "says nothing"),
        ("ads", "3 loads", "says nothing"),
        ("instances", "No instances", "says nothing"),
    ],
)
def test_quote_without_whole_candidate_name_is_not_grounded(service, quote, expected):
    assert expected in find_problem(service, quote)


def test_error_message_is_not_evidence():
    assert "says nothing" in find_problem("stock", "available for stock", ok=False)

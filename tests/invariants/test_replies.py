"""One odd reply ends at most one role, a provider's failure is never scored, and no reported usage undercharges."""

import random
from decimal import Decimal

import pytest

import rcalab
from rcalab.models.standin import generate_reply
from tests.fakes.server import FATAL, LOSSES, ODD_REPLIES, ODD_USAGE, FakeServer
from tests.support.scripts import read_ledger_attempts
from tests.support.small_dataset import get_seed_range

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project_directory")]
for_each_seed = pytest.mark.parametrize("seed", get_seed_range(6))

PROVIDERS = ("gemini", "openai", "compatible")
POLICY_FAULTS = ("invalid_prompt", "bio_policy", "misalignment")
MODEL_FAULTS = {
    "gemini": ("only_usage", "blocked_prompt", "escalation", "recitation", "malformed_response", "continuation"),
    "openai": (*POLICY_FAULTS, "failed_by_policy"),
    "compatible": (*POLICY_FAULTS, "only_usage", "moderation", "tool_use_failed", "native_malformed"),
}
COMMON_PROVIDER_FAULTS = (*FATAL, *(fault for fault in LOSSES if fault != "hang"), "overloaded", "redirect")
PROVIDER_FAULTS = {
    "gemini": ("account_disabled", "missing_signature"),
    "openai": ("failed", "cancelled", "request_too_large"),
    "compatible": ("failed", "aborted", "account_disabled", "forbidden", "in_flight_budget", "request_too_large"),
}
REPLACEMENT_VALUES = (None, True, -1, 0, 10**30, float("nan"), "", "\ud83d", "a b", [], [{}], [None], {}, {"a": 1})
USAGE_VALUES = (None, -1, 0, 1, 2, 10**17, 1e-9, "7", True)
USD_PER_TOKEN = Decimal("0.000001")
MAX_CHARS_PER_TOKEN = 12


def list_fields(value):
    """Return the container and key of every value nested in the JSON data `value`."""
    if not isinstance(value, dict | list):
        return []
    keys = list(value) if isinstance(value, dict) else range(len(value))
    return [field for key in keys for field in [(value, key), *list_fields(value[key])]]


@pytest.fixture
def rng(seed):
    return random.Random(seed)


@pytest.fixture
def provider(seed):
    return PROVIDERS[seed % len(PROVIDERS)]


@pytest.fixture
def diagnose(shop_incident, seed, monkeypatch):
    """A function that runs one agent against a FakeServer, or resumes it."""
    monkeypatch.setattr("rcalab.agents.retry.MAX_BACKOFF_SECONDS", 0.002)
    monkeypatch.setattr("rcalab.agents.retry.MAX_REQUEST_INTERVAL_SECONDS", 0.002)

    def run_agent(server, outputs="outputs"):
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        model = server.model | {"price": {"input": 1, "output": 1}, "tools": ("native", "json")[seed % 2]}
        return rcalab.diagnose(shop_incident, "single", model=model, cap_usd=5, outputs=outputs)

    return run_agent


@for_each_seed
def test_model_faults_end_at_most_the_role(provider, rng, start_server, diagnose):
    """The fault repeats, as it does at temperature 0, so that no retry can hide it."""
    for fault in rng.sample(MODEL_FAULTS[provider], 2) + rng.sample((*ODD_REPLIES, *ODD_USAGE), 2):
        first_index = rng.randrange(3)
        server = start_server(provider, fault=lambda index, _, args=(first_index, fault): index >= args[0] and args[1])
        assert diagnose(server, fault).status in ("ok", "refused", "malformed", "budget"), fault


@for_each_seed
def test_mutated_body_ends_at_most_the_role(provider, rng, diagnose):
    mutated_indices = rng.sample(range(3), 2)

    def replace_fields(body):
        if len(server.requests) - 1 in mutated_indices:
            for parent, key in rng.sample(list_fields(body), rng.randint(1, 4)):
                value = parent[key]
                appends_surrogate = isinstance(value, str) and rng.random() < 0.5
                parent[key] = f"{value}\udc00" if appends_surrogate else rng.choice(REPLACEMENT_VALUES)

    with (
        FakeServer(provider, generate_reply, edit_body=replace_fields) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        decode_request = server.dialect.decode_request
        first_requests = {}

        def decode_first_request(path, headers, body):
            """Skip the rules on later requests, because a server accepts the signatures and ids that it sent."""
            if not first_requests:
                first_requests[path] = decode_request(path, headers, body)
            return first_requests[path]

        patch.setattr(server.dialect, "decode_request", decode_first_request)
        assert diagnose(server).status in ("ok", "refused", "malformed")


@for_each_seed
def test_provider_faults_are_never_scored(provider, rng, start_server, diagnose):
    expected = diagnose(start_server(provider), "undisturbed")
    for fault in (rng.choice(PROVIDER_FAULTS[provider]), rng.choice(COMMON_PROVIDER_FAULTS)):
        first_index = rng.randrange(2)
        server = start_server(provider, retry_after=0.001)
        server.fault = lambda index, _, args=(first_index, fault): index >= args[0] and args[1]
        with pytest.raises(rcalab.StudyStopped):
            diagnose(server, fault)
        server.fault = lambda *_: None
        resumed = diagnose(server, fault)
        assert (resumed.status, resumed.ranking) == (expected.status, expected.ranking), fault
        billed_tokens = sum(usage.input + usage.output for _, usage in server.billed)
        assert sum(usd for _, usd in read_ledger_attempts(fault)) >= billed_tokens * USD_PER_TOKEN, fault


@pytest.mark.parametrize("seed", range(len(PROVIDERS)))
def test_parser_bug_is_neither_retried_nor_scored(provider, start_server, diagnose):
    server = start_server(provider)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rcalab.models.providers.base.Adapter.build_message", None)
        with pytest.raises(Exception, match="not callable"):
            diagnose(server)
    assert len(server.requests) == 1
    assert diagnose(server).status == "ok"


@for_each_seed
def test_ledger_books_at_least_what_the_text_needs(provider, rng, start_server, diagnose):
    def replace_counts(body):
        counts = body.get("usage") or body["usageMetadata"]
        for key in ("total_tokens", "totalTokenCount"):
            counts.pop(key, None)
        counts["cost"] = None
        divisor = rng.choice([1, 3, 30, 1000])
        for parent, key in list_fields(counts):
            if rng.random() < (0.7 if key == "cost" else 0.15):
                parent[key] = rng.choice([value for value in USAGE_VALUES if key != "cost" or value not in (1, 2)])
            elif type(parent[key]) is int:
                parent[key] = -(-parent[key] // divisor)

    server = start_server(provider, edit_body=replace_counts)
    diagnose(server)
    booked_amounts = [usd for _, usd in read_ledger_attempts("outputs")]
    for (request, _), booked_usd in zip(server.billed, booked_amounts, strict=True):
        char_count = len(request.system) + sum(len(message.text) for message in request.messages)
        assert booked_usd >= char_count // MAX_CHARS_PER_TOKEN * USD_PER_TOKEN

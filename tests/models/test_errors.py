"""The ProviderError that each adapter raises for each failure of a fake server."""

import socket
import traceback

import pytest

from rcalab.errors import StudyStopped
from tests.fakes.responses import NO_CREDIT_CODES
from tests.fakes.server import FATAL, KEY, LOSSES, FakeServer
from tests.models.conversations import (
    FIRST_REQUEST,
    connect_to_fake,
    for_each_provider,
    open_client,
    send_with_faults,
)

COMMON_KINDS = {
    **dict.fromkeys((*FATAL, "redirect"), "fatal"),
    **{fault: "lost" for fault in LOSSES if fault != "hang"},
    **dict.fromkeys(("rate_limit", "rate_limit_bare", "overloaded"), "throttled"),
    "overflow": "overflow",
    "gateway_timeout": "timeout",
}
OPENAI_KINDS = {
    **COMMON_KINDS,
    **dict.fromkeys(NO_CREDIT_CODES, "fatal"),
    "slow_down": "throttled",
    "rate_limit_dated": "throttled",
    "failed": "lost",
    "request_too_large": "fatal",
}
EXPECTED_KINDS = {
    "gemini": COMMON_KINDS,
    "openai": {**OPENAI_KINDS, "cancelled": "lost"},
    "compatible": {
        **OPENAI_KINDS,
        "rate_limit_in_200": "throttled",
        "no_credit_in_200": "fatal",
        "in_flight_budget": "throttled",
        "forbidden": "fatal",
        "aborted": "lost",
    },
}


@for_each_provider
def test_failure_kinds(provider):
    expected = EXPECTED_KINDS[provider]
    errors, server = send_with_faults(provider, expected)
    assert {fault: error.kind for fault, error in errors.items()} == expected
    assert len(server.billed) == sum(kind in ("lost", "timeout") for kind in expected.values())


@for_each_provider
def test_traceback_contains_no_key(provider):
    errors, _ = send_with_faults(provider, EXPECTED_KINDS[provider])
    for error in errors.values():
        assert error.__context__ is None
        assert error.__cause__ is None
        assert KEY not in repr(error) + "".join(traceback.format_exception(error))


@for_each_provider
def test_message_names_the_cause(provider):
    errors, _ = send_with_faults(provider, ["daily_quota", "bad_key"])
    assert "daily quota" in str(errors["daily_quota"])
    assert "API key was refused" in str(errors["bad_key"])


@pytest.mark.parametrize(
    ("provider", "fault", "expected_message"),
    [
        ("gemini", "account_disabled", "disabled the account"),
        ("gemini", "missing_signature", "thought signature"),
        ("compatible", "account_disabled", "disabled the account"),
    ],
)
def test_finish_reason_not_caused_by_model_stops_study(provider, fault, expected_message):
    with pytest.raises(StudyStopped, match=expected_message):
        send_with_faults(provider, [fault])


@for_each_provider
def test_parser_bug_is_not_a_provider_error(provider, monkeypatch):
    monkeypatch.setattr("rcalab.models.providers.base.Adapter.build_message", None)
    with pytest.raises(TypeError, match="not callable"):
        send_with_faults(provider, [None])


@for_each_provider
def test_retry_after_is_parsed(provider):
    expected = {"rate_limit": 38.5, "rate_limit_bare": None}
    if provider != "gemini":
        expected |= {"slow_down": 38.5, "rate_limit_dated": 0}
    if provider == "compatible":
        expected["in_flight_budget"] = 38.5
    errors, _ = send_with_faults(provider, expected, retry_after=38.5)
    assert {fault: error.retry_after for fault, error in errors.items()} == expected


@pytest.mark.slow
@for_each_provider
def test_adapter_works_after_cancellation(provider):
    with connect_to_fake(provider, fault=lambda index, _: "hang" if index == 1 else None) as (server, send):
        send(FIRST_REQUEST)
        with pytest.raises(TimeoutError):
            send(FIRST_REQUEST, timeout=0.3)
        assert send(FIRST_REQUEST).message.calls
    assert len(server.billed) == 3


@for_each_provider
def test_stopped_server_is_unreachable(provider):
    with FakeServer(provider) as server:
        pass
    with open_client(server.model, server.env) as send:
        error = send(FIRST_REQUEST)
    assert error.kind == "unreachable"
    assert error.__context__ is None


@pytest.mark.slow
@for_each_provider
def test_connect_timeout_is_unreachable(provider, monkeypatch):
    monkeypatch.setattr("rcalab.models.providers.base.CONNECT_TIMEOUT_SECONDS", 0.05)
    # The listener never answers the TLS handshake.
    with FakeServer(provider) as server, socket.create_server(("127.0.0.1", 0)) as listener:
        model = server.model | {"base_url": f"https://127.0.0.1:{listener.getsockname()[1]}/v1"}
        with open_client(model, server.env) as send:
            assert send(FIRST_REQUEST).kind == "unreachable"


@for_each_provider
@pytest.mark.parametrize("invalid_key", ["short", 'a-wrong/key"with\\escapes-0123456789'])
def test_invalid_key_is_redacted(provider, invalid_key):
    with FakeServer(provider) as server:
        environment = {name: invalid_key if value == KEY else value for name, value in server.env.items()}
        with open_client(server.model, environment) as send:
            error = send(FIRST_REQUEST)
    assert error.kind == "fatal"
    assert "[key]" in str(error)
    assert invalid_key[:5] not in str(error)

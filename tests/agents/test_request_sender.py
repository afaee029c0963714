import time
from decimal import Decimal

import pytest

import rcalab
from rcalab.models.messages import Reply, Usage
from rcalab.models.standin import generate_reply
from tests.fakes.server import FATAL, KEY, LOSSES, ODD_REPLIES, ODD_USAGE, FakeServer
from tests.support.scripts import (
    PRICE,
    create_scripted_model,
    read_charged_usd,
    read_ledger_attempts,
    read_ledger_states,
)
from tests.support.studies import PROVIDERS, STUDY_DIRECTORY, build_study

pytestmark = pytest.mark.usefixtures("project_directory")

CALLS_PER_RUN = 3  # Of the stand-in, as the design `single`.
STOP_CAUSES = {
    "daily_quota": "daily quota",
    "no_credit": "no credit left",
    "payment_required": "no credit left",
    "bad_key": "API key was refused",
    "overloaded": "failed 10 times in a row",
    "reset": "failed 3 times in a row",
}
for_each_provider = pytest.mark.parametrize("provider", PROVIDERS)
for_each_outage = pytest.mark.parametrize("fault", [*FATAL, "overloaded", "reset"])


@pytest.fixture
def start_outage(start_server, dataset_path):
    """Return a function that runs a study until its second run meets a persistent fault.

    The function returns the server, the study and the text of the StudyStopped error.
    """

    def run_until_outage(provider, fault):
        server = start_server(provider, fault=lambda index, _: fault if index > CALLS_PER_RUN else None)
        study = build_study(dataset_path, model=server.model, cap_usd=1, concurrency=1, incidents=2)
        with pytest.raises(rcalab.StudyStopped) as error_info:
            rcalab.run_study(study)
        return server, study, str(error_info.value)

    return run_until_outage


@pytest.mark.slow
@for_each_provider
@for_each_outage
def test_outage_stops_study(start_outage, provider, fault):
    _, _, message = start_outage(provider, fault)
    assert STOP_CAUSES[fault] in message
    assert "1 of 2 runs are finished" in message
    assert list(rcalab.open_study(STUDY_DIRECTORY).table["status"]) == ["ok"]


@pytest.mark.slow
@for_each_outage
def test_study_resumes_after_outage(start_outage, fault):
    server, study, _ = start_outage("compatible", fault)
    server.fault = lambda index, request: None
    table = rcalab.run_study(study).table
    lost_call_count = 3 if fault == "reset" else 0
    assert list(table["status"]) == ["ok", "ok"]
    assert table["calls"].sum() == 2 * CALLS_PER_RUN
    assert len(server.billed) == len(read_ledger_states()) == 2 * CALLS_PER_RUN + lost_call_count


@pytest.mark.slow
@for_each_provider
@for_each_outage
def test_outage_does_not_disclose_key(start_outage, project_directory, provider, fault):
    _, _, message = start_outage(provider, fault)
    assert KEY not in message
    assert [path for path in project_directory.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_rejected_attempt_is_not_charged(start_server, shop_incident):
    server = start_server(fault=lambda index, _: "rate_limit" if index == 0 else None)
    run = rcalab.diagnose(shop_incident, "single", model=server.model, cap_usd=1)
    assert run.status == "ok"
    assert len(server.requests) == CALLS_PER_RUN + 1
    assert run.totals["calls"] == CALLS_PER_RUN
    assert read_ledger_states() == ["settled"] * CALLS_PER_RUN


@pytest.mark.slow
def test_rate_limit_pauses_every_run(start_server, dataset_path):
    run_count = 4
    request_times = []

    def choose_fault(index, _):
        request_times.append(time.monotonic())
        if index == 0:
            return "rate_limit"
        # Requests that were already in flight are answered after the rejection has arrived.
        return "delay:0.2" if index < run_count else None

    server = start_server(fault=choose_fault, retry_after=0.8)
    table = rcalab.run_study(build_study(dataset_path, model=server.model, cap_usd=1)).table
    assert list(table["status"]) == ["ok"] * run_count
    assert min(request_times[run_count:]) - request_times[0] >= 0.8


@pytest.mark.slow
def test_unreachable_server_is_not_charged(shop_incident):
    with FakeServer("compatible", key=None) as server:
        model = server.model
    with pytest.raises(rcalab.StudyStopped, match="cannot be reached"):
        rcalab.diagnose(shop_incident, "single", model=model, cap_usd=1)
    assert read_ledger_attempts("outputs") == []


@pytest.mark.slow
@for_each_provider
@pytest.mark.parametrize("fault", [*LOSSES, *ODD_REPLIES, *ODD_USAGE])
def test_faulty_reply_is_fully_charged(start_server, shop_incident, provider, fault):
    server = start_server(provider, fault=lambda index, _: fault if index == 1 else None)
    model = server.model | {"price": {"input": 1, "output": 1}, "timeout": 1 if fault == "hang" else 60}
    run = rcalab.diagnose(shop_incident, "single", model=model, cap_usd=1)
    billed_tokens = sum(usage.input + usage.output for _, usage in server.billed)
    assert run.status == ("refused" if fault in ("refusal", "content_filter") else "ok")
    assert read_charged_usd() >= Decimal(billed_tokens) / 1_000_000


def test_reply_without_usage_is_charged_its_reservation(shop_incident):
    model, _ = create_scripted_model(lambda request: Reply(generate_reply(request), None), price=PRICE)
    run = rcalab.diagnose(shop_incident, "single", model=model, cap_usd=1)
    assert read_ledger_states() == ["unconfirmed"] * CALLS_PER_RUN
    assert run.cost_usd == Decimal(run.totals["unconfirmed_usd"]) == read_charged_usd() > 0


def test_billing_beyond_output_limit_stops_study(shop_incident):
    model, requests = create_scripted_model(
        lambda request: Reply(generate_reply(request), Usage(10, 900_000)), price=PRICE
    )
    with pytest.raises(rcalab.StudyStopped, match="honours the output limit"):
        rcalab.diagnose(shop_incident, "single", model=model, limits={"usd": 100}, cap_usd=9)
    assert len(requests) == 1
    assert read_ledger_attempts("outputs") == [("settled", Decimal("1.3500025"))]

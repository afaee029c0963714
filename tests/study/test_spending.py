"""The provider never bills more than a run's limits or the cap, whatever the prices, faults and kills."""

import random
from contextlib import suppress
from decimal import Decimal

import pytest

import rcalab
from rcalab.journal.events import LostEvent, RequestEvent
from rcalab.models.spec import Price
from tests.fakes.server import LOSSES, ODD_REPLIES, ODD_USAGE
from tests.support.scripts import (
    PRICE,
    call_tools_until_forced,
    create_scripted_model,
    read_charged_usd,
    start_cli_process,
    wait_until,
)
from tests.support.small_dataset import get_seed_range
from tests.support.studies import PROVIDERS, SINGLE_ARM, STUDY_DIRECTORY, build_study, write_parameters

SEEDS = get_seed_range(12)
FAULTS = sorted({"rate_limit", "overloaded", *LOSSES, *ODD_REPLIES, *ODD_USAGE} - {"hang"})
FAULT_PROBABILITY = 0.15
MAX_REQUEST_COUNT = 999
INCIDENT_COUNT = 4
HIGH_CAP_USD = 100


def generate_price(rng):
    input_rate = rng.choice([0.1, 1, 3])
    return {"input": input_rate, "output": rng.choice([0.5, 4, 15]), "cached": 0.05, "cache_write": input_rate * 1.25}


def generate_limits(rng, price):
    call_usd = float(price.input / 100 + price.output / 250)  # Of 10,000 input and 4,000 output tokens.
    return {
        "usd": round(call_usd * rng.uniform(1, 8), 5),
        "calls": rng.randint(3, 14),
        "tokens": rng.choice([None, 40_000, 90_000]),
    }


def generate_fault(rng):
    return rng.choice(FAULTS) if rng.random() < FAULT_PROBABILITY else rng.choice([None, "full_output"])


def kill_at_request(server, request_index, *arguments):
    """Run the CLI with `arguments`, and kill it during request `request_index`, unless the cap stops it earlier."""
    choose_fault = server.fault
    server.fault = lambda index, request: "hang" if index == request_index else choose_fault(index, request)
    process = start_cli_process(*arguments)
    wait_until(lambda: len(server.requests) > request_index or process.poll() is not None)
    process.kill()
    process.communicate()
    server.fault = choose_fault


def get_digest_text(first_message_text):
    return first_message_text.split("\n\n")[1]


def assert_run_keeps_limits(run, server, price, limits):
    """Assert that `server` billed at most `limits` for `run`, besides lost attempts, which only the cap bounds."""
    digest_text = get_digest_text(run.get_events(RequestEvent)[0]["added"][0]["text"])
    usages = [usage for request, usage in server.billed if get_digest_text(request.messages[0].text) == digest_text]
    lost_attempts = run.get_events(LostEvent)
    lost_usd = sum(Decimal(attempt["usd"]) for attempt in lost_attempts)
    lost_tokens = sum(attempt["tokens"] for attempt in lost_attempts)
    assert run.totals["calls"] <= len(usages) <= limits["calls"] + len(lost_attempts)
    assert sum(map(price.cost, usages)) <= Decimal(str(limits["usd"])) + lost_usd
    if limits["tokens"]:
        assert sum(usage.input + usage.output for usage in usages) <= limits["tokens"] + lost_tokens


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_billing_stays_within_bounds(start_server, dataset_path, seed):
    rng = random.Random(seed)
    rates = generate_price(rng)
    price = Price(**rates)
    limits = generate_limits(rng, price)
    low_cap_usd = round(limits["usd"] * rng.uniform(0.4, 3), 5)
    faults = [generate_fault(rng) for _ in range(MAX_REQUEST_COUNT)]
    kill_index = rng.randint(0, 6) if seed % 3 == 0 else None
    server = start_server(
        PROVIDERS[seed // 3 % len(PROVIDERS)],
        call_tools_until_forced,
        fault=lambda index, _: faults[index],
        bytes_per_token=rng.choice([1, 1, 2, 4]),
        thinking=rng.choice([0, 50, 900]),
        cached=rng.choice([0, 0.7]),
        cache_write=rng.choice([0, 1]),
    )
    study = build_study(
        dataset_path,
        model=server.model | {"price": rates},
        limits=limits,
        concurrency=rng.choice([1, 3, 8]),
        arms={"arm": {"design": rng.choice(["single", "commander"])}},
    )

    if kill_index is not None:
        kill_at_request(server, kill_index, "run", write_parameters(study), "--no-report", "--cap-usd", low_cap_usd)
    # Consecutive lost attempts also stop the study, so it may need several resumes.
    for cap_usd in [low_cap_usd] * 2 + [HIGH_CAP_USD] * (INCIDENT_COUNT + 1):
        with suppress(rcalab.StudyStopped):
            rcalab.run_study(study, cap_usd=cap_usd)
        assert sum(price.cost(usage) for _, usage in server.billed) <= read_charged_usd() <= Decimal(str(cap_usd))

    results = rcalab.open_study(STUDY_DIRECTORY)
    assert len(results.table) == INCIDENT_COUNT
    for row in results.table.itertuples():
        assert_run_keeps_limits(rcalab.run_of(results, row.arm, row.incident), server, price, limits)


@pytest.fixture
def capped_study(dataset_path):
    """Run a study of two arms into its cap twice. Return the study and its model's requests."""
    model, requests = create_scripted_model(price=PRICE)
    study = build_study(
        dataset_path, model=model, concurrency=1, arms={"a": SINGLE_ARM, "b": SINGLE_ARM | {"sample": 1}}
    )
    for _ in range(2):
        with pytest.raises(rcalab.StudyStopped, match=r"cap of \$0.015 is reached.*same command resumes"):
            rcalab.run_study(study, cap_usd=0.015)
    return study, requests


@pytest.mark.slow
@pytest.mark.usefixtures("capped_study")
def test_stopped_study_has_paired_runs():
    table = rcalab.open_study(STUDY_DIRECTORY).table
    assert 2 <= len(table) < 2 * INCIDENT_COUNT
    assert list(table["incident"].value_counts()).count(1) <= 1


@pytest.mark.slow
def test_higher_cap_resumes_study(capped_study):
    study, requests = capped_study
    table = rcalab.run_study(study, cap_usd=1).table
    assert len(table) == 2 * INCIDENT_COUNT
    assert table["calls"].sum() == len(requests)


@pytest.mark.slow
def test_command_line_cap_is_shared_by_studies(run_failing_command, dataset_path):
    model, _ = create_scripted_model(price=PRICE)
    for sample in range(3):
        arms = {"single": SINGLE_ARM | {"sample": sample}}
        write_parameters(build_study(dataset_path, name=f"sample{sample}", model=model, cap_usd=5, arms=arms))
    for _ in range(2):
        stderr = run_failing_command("run", "params/*.yaml", "--cap-usd", "0.02", "--no-report", expected_status=1)
        assert "cap of $0.02 is reached" in stderr
        assert Decimal("0.01") < read_charged_usd() <= Decimal("0.02")

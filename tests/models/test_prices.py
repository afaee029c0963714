import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import genai_prices
import pytest
from genai_prices.data import providers

from rcalab.errors import InputError
from rcalab.models import prices
from rcalab.models.messages import Usage
from rcalab.models.prices import tariff
from rcalab.models.spec import ModelSpec

# By provider id in genai-prices.
PROVIDER_SETTINGS = {
    "google": {"provider": "gemini"},
    "openai": {"provider": "openai"},
    "deepseek": {"provider": "compatible", "base_url": "https://api.deepseek.com"},
    "anthropic": {"provider": "compatible", "base_url": "https://api.anthropic.com/v1"},
    "x-ai": {"provider": "compatible", "base_url": "https://api.x.ai/v1", "tools": "json", "thinking": "none"},
}
NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)


def load_tariff(model):
    return tariff(ModelSpec.model_validate(model))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=NOON)
    monkeypatch.setattr(prices, "time", SimpleNamespace(time=lambda: clock.now.timestamp()))
    return clock


def compute_reference_cost(provider_id, model_id, usage, timestamp):
    reference_usage = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_write,
    )
    calculation = genai_prices.calc_price(
        reference_usage, model_id, provider_id=provider_id, genai_request_timestamp=timestamp
    )
    return calculation.total_price


@pytest.mark.slow
@pytest.mark.parametrize("provider_id", PROVIDER_SETTINGS)
def test_cost_matches_genai_prices_within_ceiling(provider_id, clock):
    rng = random.Random(provider_id)
    checked_count = 0
    for model in next(provider for provider in providers if provider.id == provider_id).models:
        start_time = datetime(2026, 12, 31, tzinfo=UTC) + timedelta(hours=rng.uniform(0, 48))
        clock.now = start_time
        try:
            model_tariff = load_tariff(PROVIDER_SETTINGS[provider_id] | {"name": model.id})
        except InputError:
            continue
        checked_count += 1
        sizes = sorted([100_000, 100_001, 200_000, 200_001, 272_000, 272_001, rng.randrange(1, 10**6)])
        ceilings = [model_tariff.ceiling(size, 4096) for size in sizes]
        assert ceilings == sorted(ceilings)
        for size, ceiling in zip(sizes, ceilings, strict=True):
            cached_tokens = rng.choice([0, rng.randrange(size)])
            usage = Usage(size, rng.choice([4096, 7]), cached_tokens, rng.choice([0, size - cached_tokens]))
            clock.now = start_time + timedelta(hours=rng.uniform(0, 24))
            expected_cost = compute_reference_cost(provider_id, model.id, usage, clock.now)
            assert model_tariff.price(usage).cost(usage) == expected_cost <= ceiling, model.id
    assert checked_count >= 5


def test_listed_prices_change_only_at_sampled_times():
    models = [model for provider in providers for model in provider.models if isinstance(model.prices, list)]
    constraints = [price.constraint for model in models for price in model.prices]
    daily_constraints = [constraint for constraint in constraints if hasattr(constraint, "start_time")]
    assert daily_constraints
    for constraint in daily_constraints:
        for change_time in (constraint.start_time, constraint.end_time):
            assert (change_time.minute * 60 + change_time.second) % prices.PRICE_SAMPLE_INTERVAL_SECONDS == 0


@pytest.mark.parametrize(("hour", "expected_usd"), [(12, "0.75"), (2, "1.5")])
def test_price_depends_on_time_of_day(clock, hour, expected_usd):
    model_tariff = load_tariff(PROVIDER_SETTINGS["deepseek"] | {"name": "deepseek-flash"})
    clock.now = NOON.replace(hour=hour)
    usage = Usage(10**6, 10**6)
    assert model_tariff.price(usage).cost(usage) == Decimal(expected_usd)


def test_ceiling_uses_peak_price(clock):
    model_tariff = load_tariff(PROVIDER_SETTINGS["deepseek"] | {"name": "deepseek-flash"})
    assert model_tariff.ceiling(10**6, 10**6) == Decimal("1.5")


def test_ceiling_rises_a_day_before_the_price(clock):
    clock.now = datetime(2026, 12, 30, 23, tzinfo=UTC)
    model_tariff = load_tariff("gemini:gemini-3.8-flash")
    assert model_tariff.ceiling(10**6, 0) == Decimal("0.75")
    clock.now += timedelta(hours=2)
    assert model_tariff.ceiling(10**6, 0) == Decimal("1.5")
    assert model_tariff.price(Usage(1, 1)).input == Decimal("0.75")


@pytest.mark.parametrize(("input_tokens", "expected_usd"), [(200_000, "0.025"), (400_000, "0.1")])
def test_ceiling_uses_cache_write_rate_of_applicable_tier(clock, input_tokens, expected_usd):
    assert load_tariff("openai:gpt-6-luna").ceiling(input_tokens, 0) == Decimal(expected_usd)


@pytest.mark.parametrize(
    ("model", "expected_message"),
    [
        ("gemini:gemini-3.8-flash-foo", "Did you mean 'gemini-3.8-flash'"),
        ("gemini:gemini-3.1-flash-lit", "Did you mean 'gemini-3.1-flash-lite'"),
        ("gemini:gemma-3", "listed price"),
        ("openai:whisper-1", "listed price"),
        ({"provider": "compatible", "name": "gpt-6-luna", "base_url": "http://127.0.0.1:1/v1"}, "server localhost"),
        ({"provider": "compatible", "name": "sonar", "base_url": "https://api.perplexity.ai"}, "listed price"),
    ],
)
def test_model_without_exact_price_is_rejected(model, expected_message):
    with pytest.raises(InputError, match=f"{expected_message}.*`price: "):
        load_tariff(model)


@pytest.mark.parametrize(
    ("name", "listed_name"),
    [("o4-mini-2025-04-16", "o4-mini"), ("gpt-6-luna-2026-09-01", "gpt-6-luna"), ("O4-mini", "o4-mini")],
)
def test_name_variant_has_listed_price(name, listed_name):
    usage = Usage(1, 1)
    assert load_tariff(f"openai:{name}").price(usage) == load_tariff(f"openai:{listed_name}").price(usage)


@pytest.mark.parametrize("uses_environment", [False, True])
def test_openai_regional_host_costs_ten_percent_more(uses_environment, monkeypatch):
    model = {"provider": "openai", "name": "gpt-6-luna"}
    global_ceiling = load_tariff(model).ceiling(1000, 1000)
    if uses_environment:
        monkeypatch.setenv("OPENAI_BASE_URL", "https://eu.api.openai.com/v1")
    else:
        model["base_url"] = "https://eu.api.openai.com/v1"
    assert load_tariff(model).ceiling(1000, 1000) == Decimal("1.1") * global_ceiling


@pytest.mark.parametrize(
    ("provider", "name", "base_url"),
    [
        ("openai", "o4-mini", "https://acme.openai.azure.com/openai/v1"),
        ("compatible", "o4-mini", "https://acme.services.ai.azure.com/openai/v1"),
        ("compatible", "gemini-3.8-flash", "https://europe-west4-aiplatform.googleapis.com/v1"),
        ("openai", "o4-mini", "https://gateway.example/v1"),
    ],
)
def test_server_with_its_own_rates_requires_price(provider, name, base_url):
    with pytest.raises(InputError, match="`price: "):
        load_tariff({"provider": provider, "name": name, "base_url": base_url})


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "grok-4.7", "tools": "json"},
        {"name": "grok-4-1-fast-non-reasoning"},
        {"name": "x-ai/grok-4.7", "base_url": "https://openrouter.ai/api/v1", "price": {"input": 1, "output": 1}},
    ],
)
def test_model_without_output_limit_is_rejected(settings):
    with pytest.raises(InputError, match="has no bound"):
        load_tariff({"provider": "compatible", "base_url": "https://api.x.ai/v1"} | settings)


def test_explicit_price_overrides_listed_price():
    model_tariff = load_tariff({"provider": "openai", "name": "gpt-6-luna", "price": {"input": 0.1, "output": 0.2}})
    usage = Usage(10**6, 10**6)
    assert model_tariff.ceiling(10**6, 10**6) == model_tariff.price(usage).cost(usage) == Decimal("0.3")


@pytest.mark.parametrize(
    "model", ["scripted", {"provider": "openai", "name": "o3", "price": {"input": 0, "output": 0}}]
)
def test_zero_price_is_free(model):
    assert load_tariff(model).is_free


@pytest.mark.parametrize("rate_name", ["input", "output", "cached", "cache_write"])
def test_any_nonzero_rate_is_not_free(rate_name):
    assert not load_tariff({"provider": "scripted", "price": {"input": 0, "output": 0, rate_name: "0.001"}}).is_free


@pytest.mark.slow
def test_standin_imports_no_sdk():
    code = """
import sys
from rcalab.models import capabilities, prices, providers, spec
standin = spec.ModelSpec.model_validate("standin")
assert prices.tariff(standin).ceiling(10**6, 10**6) == 1.75
providers.connect_model(standin)
capabilities.validate_model_settings(spec.ModelSpec.model_validate("openai:gpt-6-luna"), None)
print(sorted({"genai_prices", "openai", "google.genai", "httpx2"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"

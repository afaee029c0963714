"""Token prices, from a model's settings or from genai-prices. Amounts are Decimal USD."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from rcalab.errors import InputError, format_suggestion
from rcalab.models.messages import Usage
from rcalab.models.spec import MILLION, PROVIDERS, ModelSpec, Price, parse_host

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice
    from genai_prices.types import Provider as ListedProvider

SECONDS_PER_DAY = 86_400
PRICE_SAMPLE_INTERVAL_SECONDS = 1800  # Listed prices change only on the hour or the half hour.
BASE_TIER_THRESHOLD = -1
TOKENS_ABOVE_ALL_TIERS = 10**9
OPENAI_REGIONAL_HOST_PATTERN = re.compile(r"[a-z]+\.api\.openai\.com")
OPENAI_REGIONAL_FACTOR = Decimal("1.1")
# Their rates depend on the region or the type of a deployment, and genai-prices lists the lowest.
REGIONAL_PROVIDER_IDS = ("azure", "aws", "databricks")
VERTEX_HOST_PATTERN = re.compile(r"aiplatform\..*googleapis\.com$")
NON_REASONING_GROK_PATTERN = re.compile(r"non-reasoning|^grok-(2|3(?!-mini))\b")


@dataclass(frozen=True)
class Tier:
    """The price of every token of a request that has more than `threshold` input tokens."""

    threshold: int
    price: Price


class MaxRates(NamedTuple):
    """The highest USD per token for a request that has more than `threshold` input tokens."""

    threshold: int
    input: Decimal
    output: Decimal


class Tariff:
    """A model's prices, which may depend on the size of a request and on its time."""

    def __init__(self, get_tiers: Callable[[float], list[Tier]]) -> None:
        """`get_tiers` returns the tiers in effect at a Unix time, by ascending threshold."""
        self._get_tiers = get_tiers
        self._max_rates: list[MaxRates] = []  # By descending threshold.
        self._max_rates_expiry = 0.0

    @property
    def is_free(self) -> bool:
        return not self.ceiling(TOKENS_ABOVE_ALL_TIERS, 1)

    def price(self, usage: Usage) -> Price:
        """Return the price that applies now to a request with `usage`."""
        tiers = self._get_tiers(time.time())
        return next(tier.price for tier in reversed(tiers) if max(usage.input, 0) > tier.threshold)

    def ceiling(self, input_tokens: int, output_tokens: int) -> Decimal:
        """Return the maximum cost of a request of at most this size that starts now and ends within a day."""
        if time.time() >= self._max_rates_expiry:
            self._refresh_max_rates()
        for rates in self._max_rates:
            if input_tokens > rates.threshold:
                return input_tokens * rates.input + output_tokens * rates.output
        raise ValueError(f"input_tokens must not be negative, but is {input_tokens}.")

    def _refresh_max_rates(self) -> None:
        """Compute the highest rates of today and tomorrow, in UTC."""
        midnight = int(time.time()) // SECONDS_PER_DAY * SECONDS_PER_DAY
        timestamps = range(midnight, midnight + 2 * SECONDS_PER_DAY, PRICE_SAMPLE_INTERVAL_SECONDS)
        tiers = {tier for timestamp in timestamps for tier in self._get_tiers(timestamp)}
        max_rates = []
        for threshold in sorted({tier.threshold for tier in tiers}, reverse=True):
            prices = [tier.price for tier in tiers if tier.threshold <= threshold]
            input_rate = max(
                rate or Decimal(0) for price in prices for rate in (price.input, price.cached, price.cache_write)
            )
            output_rate = max(price.output for price in prices)
            max_rates.append(MaxRates(threshold, input_rate / MILLION, output_rate / MILLION))
        self._max_rates = max_rates
        self._max_rates_expiry = midnight + SECONDS_PER_DAY


def tariff(spec: ModelSpec) -> Tariff:
    """Return the tariff of `spec`: its `price`, or else its provider's. Raises InputError if no cost bound is known."""
    price_source = spec.price or PROVIDERS[spec.provider].price_source
    if isinstance(price_source, Price):
        flat_tiers = [Tier(BASE_TIER_THRESHOLD, price_source)]
        model_tariff = Tariff(lambda _: flat_tiers)
    else:
        model_tariff = _build_listed_tariff(spec, price_source)
    # `is_free` also raises for an unsupported listed price now, instead of at the first call.
    if not model_tariff.is_free and not spec.is_offline:
        _require_output_limit(spec)
    return model_tariff


def _require_output_limit(spec: ModelSpec) -> None:
    if not spec.base_name.startswith("grok-"):
        return
    is_reasoning = spec.thinking != "none" and not NON_REASONING_GROK_PATTERN.search(spec.base_name)
    if is_reasoning or spec.tools != "json":
        raise InputError(
            f"model {spec.label}: xAI's output limit excludes reasoning and tool calls, so a call's cost has no bound "
            "and no cap can be kept. Set `tools: json`, and either name a non-reasoning model or set `thinking: none`."
        )


def _build_listed_tariff(spec: ModelSpec, provider_id: str | None) -> Tariff:
    url = spec.base_url or os.environ.get(PROVIDERS[spec.provider].base_url_variable, "")
    rate_factor = Decimal(1)
    if OPENAI_REGIONAL_HOST_PATTERN.fullmatch(parse_host(url) or ""):
        url = "https://api.openai.com"
        rate_factor = OPENAI_REGIONAL_FACTOR
    listed_model = _find_listed_model(spec, _find_listed_provider(spec, provider_id, url))
    tiers_by_price_id: dict[int, list[Tier]] = {}

    def get_tiers(timestamp: float) -> list[Tier]:
        listed_price = listed_model.get_prices(datetime.fromtimestamp(timestamp, UTC))
        if id(listed_price) not in tiers_by_price_id:
            tiers_by_price_id[id(listed_price)] = _build_tiers(spec, listed_price, rate_factor)
        return tiers_by_price_id[id(listed_price)]

    return Tariff(get_tiers)


def _find_listed_provider(spec: ModelSpec, provider_id: str | None, url: str) -> ListedProvider:
    """Return the genai-prices entry for `url`. Without a `url`, or for a local proxy, return that of `provider_id`."""
    from genai_prices.data_snapshot import get_snapshot

    host = parse_host(url)
    if provider_id and host in (None, "localhost"):
        return get_snapshot().find_provider(None, provider_id, None)
    try:
        provider = get_snapshot().find_provider(None, None, url)
    except LookupError:
        raise _build_price_error(spec, f"no prices are known for the server {host}.") from None
    if provider.id in REGIONAL_PROVIDER_IDS or VERTEX_HOST_PATTERN.search(host or ""):
        raise _build_price_error(spec, f"the price at {host} depends on the deployment's region and type.")
    return provider


def _find_listed_model(spec: ModelSpec, provider: ListedProvider) -> ModelInfo:
    """Return the genai-prices entry for exactly `spec.name`."""
    from genai_prices.data_snapshot import get_snapshot

    name = spec.name.lower()
    model = provider.find_model(name, all_providers=get_snapshot().providers)
    if model is None:
        suggestion = format_suggestion(name, (listed_model.id for listed_model in provider.models))
        raise _build_price_error(spec, f"no price is known for this name.{suggestion}")
    # An entry that matches by prefix, suffix or substring may be the price of a different model.
    if name != model.id.lower() and (model.is_match(f"{name}?") or model.is_match(f"?{name}")):
        raise _build_price_error(spec, f"only a part of this name has a known price. Did you mean {model.id!r}?")
    return model


def _build_tiers(spec: ModelSpec, listed_price: ModelPrice, rate_factor: Decimal) -> list[Tier]:
    has_token_rates = None not in (listed_price.input_mtok, listed_price.output_mtok)
    if not has_token_rates or listed_price.requests_kcount or listed_price.output_reasoning_mtok:
        raise _build_price_error(spec, "its listed price does not consist of input and output token rates only.")
    listed_rates = {
        "input": listed_price.input_mtok,
        "output": listed_price.output_mtok,
        "cached": listed_price.cache_read_mtok,
        "cache_write": listed_price.cache_write_mtok,
    }
    thresholds = {tier.start for rate in listed_rates.values() for tier in getattr(rate, "tiers", ())}
    return [
        Tier(threshold, Price(**{name: _get_rate(rate, threshold, rate_factor) for name, rate in listed_rates.items()}))
        for threshold in sorted({BASE_TIER_THRESHOLD, *thresholds})
    ]


def _get_rate(listed_rate: Any, threshold: int, rate_factor: Decimal) -> Any:
    """Return `rate_factor` times the value above `threshold` input tokens of a Decimal or a TieredPrices, or None."""
    if listed_rate is None:
        return None
    tier_rates = [tier.price for tier in getattr(listed_rate, "tiers", ()) if tier.start <= threshold]
    return rate_factor * (tier_rates[-1] if tier_rates else getattr(listed_rate, "base", listed_rate))


def _build_price_error(spec: ModelSpec, cause: str) -> InputError:
    return InputError(
        f"model {spec.label}: {cause} To use this name, set the model's `price: {{input: ..., output: ...}}` "
        "in USD per million tokens, with zeros if it is free, and with `cache_write` if that costs extra."
    )

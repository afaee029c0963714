"""The model settings that a study specifies, and the table of providers."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, field_validator, model_validator

from rcalab.errors import format_suggestion
from rcalab.models.messages import Usage
from rcalab.validation import StrictModel

type ProviderName = Literal["standin", "scripted", "gemini", "openai", "compatible"]

MILLION = Decimal(1_000_000)
MAX_PORT = 65535
MIN_MIXED_CASE_KEY_LENGTH = 20
API_KEY_PATTERN = re.compile(r"(?<![A-Za-z0-9])(sk-|gsk_|hf_|xai-|AIza|AQ\.)[\w-]*[A-Za-z0-9]{16}|AIza[\w-]{30}")
VARIABLE_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9]{0,19}(_[A-Za-z0-9]{0,19})*")
BASE_URL_PATTERN = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(?::(?P<port>\d{1,5}))?(/[!-~]*)?")
LOOPBACK_HOST_PATTERN = re.compile(r"localhost|127(\.\d+){3}|::1|0\.0\.0\.0")
PLACEHOLDER_NAME_PATTERN = re.compile(r"(my|local|default|any|test)?[-_ ]?(model|llm)?(\.gguf)?", re.IGNORECASE)
# As in `openai/gpt-5`, `us.anthropic.claude-opus-5`, `databricks-gpt-5` and `ft:gpt-4.1:acme`.
VENDOR_PREFIX_PATTERN = re.compile(r"^(.*/)?(([a-z]+\.)+(?=[a-z]+-)|databricks-|ft:)?")
API_KEY_ADVICE = "Put the key in an environment variable, and that variable's name in `api_key_env`"


class Price(StrictModel):
    """USD per million tokens."""

    input: Decimal = Field(ge=0)
    output: Decimal = Field(ge=0)
    cached: Decimal | None = Field(default=None, ge=0)  # Defaults to the input price.
    cache_write: Decimal | None = Field(default=None, ge=0)  # Defaults to the input price.

    def encode_rates(self) -> dict[str, str | None]:
        """Return the rates as they are stored in a journal."""
        rates = {"input": self.input, "output": self.output, "cached": self.cached, "cache_write": self.cache_write}
        return {name: None if rate is None else str(rate) for name, rate in rates.items()}

    def cost(self, usage: Usage) -> Decimal:
        """Return the cost of `usage` in USD. Inconsistent token counts never lower it."""
        uncached_tokens = max(usage.input, 0)
        cached_tokens = max(usage.cached, 0)
        cache_write_tokens = max(usage.cache_write, 0)
        # Cache counts that exceed the input count cannot have been included in it.
        if cached_tokens + cache_write_tokens <= uncached_tokens:
            uncached_tokens -= cached_tokens + cache_write_tokens
        return (
            uncached_tokens * self.input
            + cached_tokens * (self.input if self.cached is None else self.cached)
            + cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + max(usage.output, usage.thinking, 0) * self.output
        ) / MILLION


@dataclass(frozen=True, kw_only=True)
class Provider:
    """The properties of a provider. `providers.connect_model` selects its adapter."""

    key_variables: tuple[str, ...] = ()  # Environment variables that may hold the API key, in order of precedence.
    price_source: Price | str | None = None  # A flat price, a provider id in genai-prices, or None to use `base_url`.
    base_url_variable: str = ""  # The environment variable that its SDK reads if `base_url` is not set.
    requires_base_url: bool = False
    is_offline: bool = False  # Replies are computed in this process.
    is_billed: bool = True  # Calls are recorded in the ledger, and count towards the cap.


PROVIDERS: dict[ProviderName, Provider] = {
    # The stand-in's price is notional.
    "standin": Provider(
        price_source=Price(input=Decimal("0.25"), output=Decimal("1.50")), is_offline=True, is_billed=False
    ),
    "scripted": Provider(price_source=Price(input=Decimal(0), output=Decimal(0)), is_offline=True),
    "gemini": Provider(
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        price_source="google",
        base_url_variable="GOOGLE_GEMINI_BASE_URL",
    ),
    "openai": Provider(key_variables=("OPENAI_API_KEY",), price_source="openai", base_url_variable="OPENAI_BASE_URL"),
    "compatible": Provider(requires_base_url=True),
}


def list_key_variables() -> set[str]:
    """Return the environment variables from which any provider reads its API key by default."""
    return {variable for provider in PROVIDERS.values() for variable in provider.key_variables}


class ModelSpec(StrictModel):
    """A model and its settings, written as a mapping or as the shorthand `provider:name`."""

    model_config = ConfigDict(hide_input_in_errors=True, str_strip_whitespace=True)

    provider: ProviderName
    name: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    tools: Literal["native", "json"] = "native"
    thinking: str | None = None  # The thinking level or reasoning effort. None uses the provider's default.
    max_output_tokens: int = Field(default=4096, ge=128)
    context: int | None = Field(default=None, ge=2048)  # The context window in tokens. None if no run can fill it.
    timeout: float | None = Field(default=None, gt=0)  # Seconds without a reply, after which an attempt is lost.

    @model_validator(mode="before")
    @classmethod
    def _normalize_settings(cls, settings: Any) -> Any:
        if API_KEY_PATTERN.search(str(settings)):
            raise ValueError(f"contains what looks like an API key. {API_KEY_ADVICE}")
        if isinstance(settings, str):
            settings = _parse_shorthand(settings)
        if not isinstance(settings, dict) or "provider" not in settings:
            return settings
        provider_name = settings["provider"]
        if provider_name not in list(PROVIDERS):  # A list, because the value may be unhashable.
            online_names = [name for name, provider in PROVIDERS.items() if not provider.is_offline]
            raise ValueError(f"unknown provider {provider_name!r}.{format_suggestion(provider_name, online_names)}")
        if PROVIDERS[provider_name].is_offline:
            return {"name": provider_name} | settings
        if provider_name == "gemini" and isinstance(settings.get("name"), str):
            return settings | {"name": settings["name"].removeprefix("models/")}
        return settings

    @field_validator("api_key_env")
    @classmethod
    def _validate_variable_name(cls, name: str | None) -> str | None:
        if name is None:
            return None
        looks_like_key = len(name) >= MIN_MIXED_CASE_KEY_LENGTH and not (name.isupper() or name.islower())
        if looks_like_key or not VARIABLE_NAME_PATTERN.fullmatch(name):
            # The message omits the value, which may be a key.
            raise ValueError(f"is not the name of an environment variable, such as MY_KEY. {API_KEY_ADVICE}")
        return name

    @field_validator("base_url")
    @classmethod
    def _normalize_base_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if re.search("[@?#]", url):
            raise ValueError(
                f"must not contain a user, password or query, because it is stored with the results. {API_KEY_ADVICE}"
            )
        match = BASE_URL_PATTERN.fullmatch(url)
        if not match or int(match["port"] or 0) > MAX_PORT:
            raise ValueError("must be a URL such as http://127.0.0.1:8080/v1")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("thinking", mode="before")
    @classmethod
    def _normalize_thinking_level(cls, level: object) -> object:
        if isinstance(level, bool):
            raise ValueError(f"must be a level such as none, low or high, not the boolean {level}")
        return level.lower() if isinstance(level, str) else level

    @model_validator(mode="after")
    def _require_base_url(self) -> Self:
        if PROVIDERS[self.provider].requires_base_url and self.base_url is None:
            raise ValueError(f"provider {self.provider!r} needs a `base_url`, such as http://127.0.0.1:8080/v1")
        return self

    @property
    def label(self) -> str:
        return self.name if self.name == self.provider else f"{self.provider}:{self.name}"

    @property
    def host(self) -> str | None:
        """The host of `base_url`, with every loopback address normalized to `localhost`."""
        return parse_host(self.base_url or "")

    @property
    def base_name(self) -> str:
        """The name in lower case, without a gateway's vendor prefix or variant suffix."""
        return re.split("[:@]", VENDOR_PREFIX_PATTERN.sub("", self.name.lower()))[0]

    @property
    def is_openrouter(self) -> bool:
        """Whether `base_url` is OpenRouter's, or that of a gateway's route to it."""
        return "openrouter" in (self.base_url or "").lower()

    @property
    def is_billed(self) -> bool:
        return PROVIDERS[self.provider].is_billed

    @property
    def is_offline(self) -> bool:
        return PROVIDERS[self.provider].is_offline

    def get_identity(self) -> dict[str, str | int | None]:
        """Return the settings that affect replies. Models with equal identities share their stored runs."""
        server = self.host
        if self.base_url and PLACEHOLDER_NAME_PATTERN.fullmatch(self.name):
            # A name such as "local" does not identify the weights, so the port and path must distinguish the models.
            url = urlsplit(self.base_url)
            server = f"{server}:{url.port or ''}{url.path}"
        # These keys are hashed into run ids. Add a new setting only when it differs from its default.
        return {
            "provider": self.provider,
            "name": self.name,
            "tools": self.tools,
            "thinking": self.thinking,
            "max_output_tokens": self.max_output_tokens,
            "context": self.context,
            "server": server,
        }


def parse_host(url: str) -> str | None:
    host = urlsplit(url).hostname
    return "localhost" if host and LOOPBACK_HOST_PATTERN.fullmatch(host) else host


def _parse_shorthand(shorthand: str) -> dict[str, str]:
    """Parse `provider:name`. An offline provider needs no name."""
    provider_name, _, model_name = (part.strip() for part in shorthand.partition(":"))
    for name, provider in PROVIDERS.items():
        if name == provider_name and not provider.requires_base_url and (model_name or provider.is_offline):
            return {"provider": name, "name": model_name or name}
    raise ValueError(
        f"{shorthand!r} does not name a model. Write standin, gemini:NAME, openai:NAME, or a mapping with "
        "`provider: compatible`, `name` and `base_url`"
    )


def is_standin(label: str) -> bool:
    """Return whether `label`, a stored `ModelSpec.label`, names the stand-in."""
    return label.partition(":")[0] == "standin"

"""The thinking levels and temperatures that each family of hosted models supports."""

import re
from typing import NamedTuple

from rcalab.errors import InputError
from rcalab.models.spec import ModelSpec

ALL_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
LOW_TO_HIGH = ("low", "medium", "high")
LOW_TO_MAX = (*LOW_TO_HIGH, "xhigh", "max")
DEFAULT_OR_ANY_LEVEL = (None, *ALL_LEVELS)
NATIVE_PROVIDER_BY_HOST = {"api.openai.com": "openai", "generativelanguage.googleapis.com": "gemini"}
# DeepSeek answers these names with its current model, and they select its thinking mode.
MODE_ALIASES = ("deepseek-chat", "deepseek-reasoner")


class ModelFamily(NamedTuple):
    name_pattern: str  # Matched against the start of the model's name.
    thinking_levels: tuple[str, ...]
    temperature_levels: tuple[str | None, ...]  # The levels at which a temperature has an effect. None is the default.
    max_temperature: float = 2


# The first match applies.
MODEL_FAMILIES = (
    ModelFamily(r"gemini-[12]\b", (), (None,)),
    ModelFamily(r"gemini-3-pro", ("low", "high"), DEFAULT_OR_ANY_LEVEL),
    ModelFamily(r"gemini-3\.1-pro", LOW_TO_HIGH, DEFAULT_OR_ANY_LEVEL),
    ModelFamily(r"gemini-3(\.[1-4])?-", ("minimal", *LOW_TO_HIGH), DEFAULT_OR_ANY_LEVEL),
    ModelFamily(r"gemini-3\.[56]-flash", ("minimal", *LOW_TO_HIGH), ()),
    ModelFamily(r"gemini-(3\.|.*-latest)", LOW_TO_HIGH, ()),
    ModelFamily(r"gemini-", ("minimal", *LOW_TO_HIGH, "xhigh"), ()),
    ModelFamily(r"gpt-[34]|gpt-5-chat", (), (None,)),
    ModelFamily(r"o\d\b", LOW_TO_HIGH, ()),
    ModelFamily(r"gpt-5-pro", ("high",), ()),
    ModelFamily(r"gpt-5\.\d-pro", ("medium", "high", "xhigh"), ()),
    ModelFamily(r"gpt-5\.\d-chat", ("medium",), ()),
    ModelFamily(r"gpt-5(-|$)", ("minimal", *LOW_TO_HIGH), ()),
    ModelFamily(r"gpt-5\.1-codex|gpt-6(-astra|\.1-sol|\.[23])", LOW_TO_MAX, ()),
    ModelFamily(r"gpt-5\.[1-4]\b", ("none", *LOW_TO_HIGH, "xhigh"), (None, "none")),
    ModelFamily(r"gpt-\d", ("none", *LOW_TO_MAX), ("none",)),
    ModelFamily(r"deepseek-chat", (), (None,)),
    ModelFamily(r"deepseek-reasoner", (), ()),
    ModelFamily(r"deepseek-(flash|pro|v[4-9])", ("none", "low", "high", "max"), ("none",)),
    ModelFamily(r"claude-([a-z]+-)?(4[.-][7-9]\b|[5-9]\b|latest|preview)", ALL_LEVELS, ()),
    ModelFamily(r"claude-", ALL_LEVELS, (None, "none"), max_temperature=1),
    ModelFamily(r".*", ALL_LEVELS, DEFAULT_OR_ANY_LEVEL),
)


def validate_model_settings(spec: ModelSpec, temperature: float | None, served_name: str | None = None) -> None:
    """Raise InputError if the model would reject, or silently ignore, `spec.thinking` or `temperature`.

    With `served_name`, check the model that the server says answered for `spec`.
    """
    if spec.is_offline:
        return
    if served_name and not (spec.base_name in MODE_ALIASES and "deepseek" in served_name.lower()):
        spec = spec.model_copy(update={"name": served_name})
    prefix = f"model {spec.label}"
    if spec.provider == "compatible" and spec.host in NATIVE_PROVIDER_BY_HOST:
        raise InputError(
            f"{prefix}: the reasoning models at {spec.host} need its native API. "
            f"Write {NATIVE_PROVIDER_BY_HOST[spec.host]}:{spec.name}."
        )
    if spec.thinking and spec.base_name.startswith("claude-") and not spec.is_openrouter:
        raise InputError(
            f"{prefix}: Anthropic's compatible API ignores `thinking`, here {spec.thinking!r}. "
            "Leave `thinking` out, or use the model through OpenRouter."
        )
    family = next(family for family in MODEL_FAMILIES if re.match(family.name_pattern, spec.base_name))
    levels = family.thinking_levels
    if spec.thinking is not None and spec.thinking not in levels:
        remedy = f"Choose from: {', '.join(levels)}." if levels else "Leave `thinking` out."
        raise InputError(f"{prefix}: does not support the thinking level {spec.thinking!r}. {remedy}")
    if temperature is None:
        return
    if family.temperature_levels and not 0 <= temperature <= family.max_temperature:
        raise InputError(f"{prefix}: temperature must be from 0 to {family.max_temperature}, not {temperature}.")
    if spec.thinking not in family.temperature_levels:
        alternative = ", or set the model's `thinking: none`" if "none" in family.temperature_levels else ""
        raise InputError(
            f"{prefix}: rejects or ignores a temperature, here {temperature}. Leave `temperature` out{alternative}."
        )

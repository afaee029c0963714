"""Validation of the token counts and the cost that a server reports. What is discarded is charged conservatively."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any

from rcalab.models.json_values import JsonObject
from rcalab.models.messages import Message, Usage
from rcalab.models.providers.body import get_optional_object

MAX_CHARS_PER_TOKEN = 10  # On average, without repeated characters. English prose has four to five.
REPEATED_CHARACTER_PATTERN = re.compile(r"(.)\1+", re.DOTALL)
MAX_TOKEN_COUNT = 10**8  # Above any context window.
MAX_CALL_USD = 10**5


def is_token_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_TOKEN_COUNT


def build_usage(
    *,
    input_tokens: Any,
    output_tokens: Any,
    total_tokens: Any,
    cached_tokens: Any,
    cache_write_tokens: Any,
    thinking_tokens: Any,
) -> Usage | None:
    """Return the usage for unvalidated counts from a response, or None if they are missing or inconsistent."""
    total_tokens = total_tokens or 0
    usage = Usage(input_tokens, output_tokens, cached_tokens or 0, cache_write_tokens or 0, thinking_tokens or 0)
    counts = (usage.input, usage.output, usage.cached, usage.cache_write, usage.thinking, total_tokens)
    if not all(map(is_token_count, counts)):
        return None
    # Some servers include thinking tokens only in the total.
    usage = replace(usage, output=max(usage.output, total_tokens - usage.input))
    if not usage.input or usage.cached + usage.cache_write > usage.input or usage.thinking > usage.output:
        return None
    return usage


def parse_openai_usage(counts: JsonObject, input_key: str, output_key: str) -> Usage | None:
    """Parse the `usage` of Chat Completions or Responses, which differ only in `input_key` and `output_key`."""
    input_details = get_optional_object(counts, f"{input_key}_details")
    return build_usage(
        input_tokens=counts.get(input_key),
        output_tokens=counts.get(output_key),
        total_tokens=counts.get("total_tokens"),
        cached_tokens=input_details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens"),
        cache_write_tokens=input_details.get("cache_write_tokens"),
        thinking_tokens=get_optional_object(counts, f"{output_key}_details").get("reasoning_tokens"),
    )


def parse_reported_cost(counts: JsonObject) -> Decimal | None:
    """Return the USD in OpenRouter's `usage`. With the user's own provider key, `cost` is only OpenRouter's fee."""
    amounts: list[Any] = [counts.get("cost")]
    if counts.get("is_byok"):
        amounts.append(get_optional_object(counts, "cost_details").get("upstream_inference_cost"))
    if all(type(amount) in (int, float) and 0 <= amount <= MAX_CALL_USD for amount in amounts):
        return sum((Decimal(str(amount)) for amount in amounts), Decimal(0))
    return None


def compute_min_tokens(messages: Iterable[Message], other_text: str) -> int:
    """Return the fewest tokens that can encode `messages` and `other_text`."""
    texts = [other_text]
    for message in messages:
        texts += [message.text, *(call.name + call.arguments for call in message.calls)]
    # One token can hold a long run of spaces or dashes.
    return math.ceil(len(REPEATED_CHARACTER_PATTERN.sub(r"\1", "".join(texts))) / MAX_CHARS_PER_TOKEN)

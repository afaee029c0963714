"""Converts the JSON that a model or server wrote to values that a journal can store and a request can send back."""

import json
import math
import re
from contextlib import suppress
from typing import Any

import orjson

type JsonObject = dict[str, Any]

MAX_DEPTH = 32  # No tool's arguments are nested this deeply, and encoders and servers have limits.
TOO_DEEP_PLACEHOLDER = "(nested too deeply)"
MAX_INTEGER_CHARS = 18  # A longer integer may not fit in 64 bits.
SURROGATE_ESCAPE_PATTERN = re.compile(r"\\ud[89a-f]", re.IGNORECASE)


def decode_object(text: str) -> JsonObject | None:
    """Return the sanitized JSON object in `text`, or None. Unlike orjson, this accepts a lone surrogate."""
    try:
        value = json.loads(text, parse_int=_parse_integer)
    except json.JSONDecodeError, RecursionError:
        return None
    return sanitize_value(value) if isinstance(value, dict) else None


def _parse_integer(digits: str) -> float:
    return int(digits) if len(digits) <= MAX_INTEGER_CHARS else float(digits)


def sanitize_value(value: Any, depth: int = 0) -> Any:
    """Return `value` with lone surrogates as `?`, non-finite numbers as None, and at most MAX_DEPTH levels."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if not isinstance(value, dict | list):
        return value
    if depth == MAX_DEPTH:
        return TOO_DEEP_PLACEHOLDER
    if isinstance(value, list):
        return [sanitize_value(item, depth + 1) for item in value]
    return {sanitize_value(key): sanitize_value(item, depth + 1) for key, item in value.items()}


def sanitize_arguments(arguments: str) -> str:
    """Return the JSON text `arguments` unchanged, unless it has a lone surrogate, which may be escaped."""
    arguments = str(sanitize_value(arguments))
    is_rejected = SURROGATE_ESCAPE_PATTERN.search(arguments) and not parse_arguments(arguments)
    if is_rejected and (decoded := decode_object(arguments)):
        return orjson.dumps(decoded).decode()
    return arguments


def parse_arguments(arguments: str) -> JsonObject:
    """Return the object in `arguments`, or {} for any other text, which servers reject in the history."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(parsed := orjson.loads(arguments), dict):
            sanitized: JsonObject = sanitize_value(parsed)
            return sanitized
    return {}

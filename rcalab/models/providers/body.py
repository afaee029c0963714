"""Typed access to a response body, in which any field may be absent or have any type."""

from rcalab.errors import StudyStopped
from rcalab.models.json_values import JsonObject
from rcalab.models.messages import FinishReason

# One table for all APIs, in lower case, because gateways forward the reasons of the provider behind them.
FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "completed"), "stop"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "max_output_tokens", "continuation"), "length"),
    **dict.fromkeys(("malformed_function_call", "malformed_response", "unexpected_tool_call"), "malformed"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "language", "blocklist"), "refused"),
    **dict.fromkeys(("prohibited_content", "spii", "escalation", "model_armor"), "refused"),
}
ABORT_REASONS = ("error", "abort", "insufficient_system_resource", "failed", "cancelled", "queued", "in_progress")
STOP_CAUSE_BY_REASON = {
    "pup_limited_disabled": "Google has limited or disabled the account under its Prohibited Use Policy",
    "missing_thought_signature": "the request lacks a thought signature, which rcalab or a gateway failed to send back",
}


class InvalidBodyError(Exception):
    """The server sent no complete reply. Any other exception from a parser is a bug, and must not be retried."""


def get_field[T](parent: JsonObject, key: str, expected_type: type[T]) -> T:
    """Return `parent[key]`, or the empty value of `expected_type` if it is absent or null."""
    value = parent.get(key)
    if value is None:
        return expected_type()
    if not isinstance(value, expected_type):
        raise InvalidBodyError(f"`{key}` is not a {expected_type.__name__}")
    return value


def get_objects(parent: JsonObject, key: str) -> list[JsonObject]:
    """Return the list of objects at `parent[key]`, which is empty if it is absent or null."""
    items = get_field(parent, key, list)
    if not all(isinstance(item, dict) for item in items):
        raise InvalidBodyError(f"`{key}` is not a list of objects")
    return items


def get_optional_object(parent: JsonObject, key: str) -> JsonObject:
    """Return `parent[key]` if it is an object, and otherwise {}. For the fields that a reply is usable without."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def classify_finish_reason(reason: str, model_label: str) -> FinishReason | None:
    """Return the meaning of a server's `reason`, or None if it is unknown. Raises if the model did not cause it."""
    if cause := STOP_CAUSE_BY_REASON.get(reason.lower()):
        # Not a fatal ProviderError, which would release the reservation of a request that may be billed.
        raise StudyStopped(f"{model_label}: {cause} (finish reason {reason}).")
    if reason.lower() in ABORT_REASONS:
        raise InvalidBodyError(f"the server ended it with {reason!r}")
    return FINISH_REASONS.get(reason.lower())

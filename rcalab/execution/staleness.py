"""Detects stored runs that were shaped by something outside their identity: a price, a timeout or an outage."""

from decimal import Decimal

from rcalab.agents.arm import Arm
from rcalab.journal.events import CallEvent, EncodedPrice, HaltEvent, LostEvent
from rcalab.journal.record import RunRecord


def find_stale_reason(record: RunRecord, arm: Arm) -> str | None:
    """Return why the replies in `record` must not be reused for `arm`, or None if they may be."""
    if not arm.model:
        return None
    if has_price_changed(record, arm) and arm.limits.usd and _was_limited_by_cost(record):
        return "it reached its dollar limit at another `price`"
    if "model_settings" not in record.start:
        return "an outage shaped it" if _was_shaped_by_outage(record, arm) else None
    recorded_timeouts = {label: settings["timeout"] for label, settings in record.start["model_settings"].items()}
    changed_labels = {model.label for model in arm.direct_models if recorded_timeouts.get(model.label) != model.timeout}
    if changed_labels and any(call["model"] in changed_labels and not call["reply"] for call in record.calls):
        return "a call timed out under another `timeout`"
    return None


def has_price_changed(record: RunRecord, arm: Arm) -> bool:
    """Return whether the `price` setting of a model of `arm` differs from the one that `record` was run with."""
    for model in arm.direct_models:
        rates = _parse_rates(model.price.encode_rates() if model.price else None)
        if "model_settings" in record.start:
            recorded = record.start["model_settings"].get(model.label)
            if recorded and _parse_rates(recorded["price"]) != rates:
                return True
        elif rates:  # Format 1 has only the price of each completed call.
            recorded_rates = [
                _parse_rates(call["price"]) for call in record.calls if "price" in call and call["model"] == model.label
            ]
            if not record.calls or any(recorded != rates for recorded in recorded_rates):
                return True
    return False


def _parse_rates(price: EncodedPrice | None) -> dict[str, Decimal] | None:
    return (price and {name: Decimal(rate) for name, rate in price.items() if rate is not None}) or None


def _was_limited_by_cost(record: RunRecord) -> bool:
    """Return whether the limit on `usd` ended a step, forced an answer, or may have cut a reply or its results."""
    if any(halt["status"] == "budget" for halt in record.get_events(HaltEvent)):
        return True
    return any(call["forced"] == "usd" or _was_truncated(call) for call in record.get_events(CallEvent))


def _was_truncated(call: CallEvent) -> bool:
    reply = call["reply"]
    return reply is not None and (reply["finish"] == "length" or 0 < call["answerable"] < len(reply["calls"]))


def _was_shaped_by_outage(record: RunRecord, arm: Arm) -> bool:
    """Format 1 charged lost attempts to a run's limits, and recorded a server's silence as a timed-out call."""
    if all(model.is_offline for model in arm.direct_models):
        return False
    disruptions = arm.disruptions
    halts = record.get_events(HaltEvent)
    if not (disruptions.timeout or disruptions.slow) and any(not call["reply"] for call in record.calls):
        return True
    if not disruptions.rate_limit and any(halt["status"] == "throttled" for halt in halts):
        return True
    reached_limit = halts or any(
        call["forced"] in ("usd", "tokens", "calls") or _was_truncated(call) for call in record.calls
    )
    return bool(reached_limit and record.get_events(LostEvent))

"""The table of signal types: the kinds of anomaly that the detectors report."""

from enum import StrEnum
from typing import Self


class Signal(StrEnum):
    """A kind of anomaly. Its string value is the label that the digest's table shows."""

    family: str  # Signals of one family measure the same effect, so they do not corroborate each other.
    weight: float  # The factor on the score. It is below 1 if another service can cause the anomaly.
    source: str  # The telemetry that it is detected in, and therefore the tools that list it.
    is_symptom: bool  # Whether it is discounted when a downstream service has an anomaly too.
    can_be_cause: bool  # Whether it is strong enough evidence to discount the symptoms of upstream services.

    def __new__(cls, label: str, family: str, weight: float, source: str, is_symptom: bool, can_be_cause: bool) -> Self:
        signal = str.__new__(cls, label)
        signal._value_ = label
        signal.family = family
        signal.weight = weight
        signal.source = source
        signal.is_symptom = is_symptom
        signal.can_be_cause = can_be_cause
        return signal

    # fmt: off
    #               label            family       weight source   is_symptom can_be_cause
    RESOURCE      = "resource",      "resource",  1.0,   "metrics", False,   True
    OTHER_METRIC  = "other",         "resource",  0.7,   "metrics", False,   True
    DISK_TRAFFIC  = "disk traffic",  "traffic",   0.4,   "metrics", False,   True   # Spikes on a harmless flush.
    LOAD          = "load",          "traffic",   0.1,   "metrics", False,   False  # Determined by the callers.
    OUTBOUND      = "outbound",      "traffic",   0.1,   "metrics", False,   False  # Determined by the callees.
    LATENCY       = "latency",       "requests",  0.7,   "metrics", True,    True
    ERRORS        = "errors",        "requests",  0.7,   "metrics", True,    True
    CALL_TIME     = "call time",     "requests",  0.7,   "traces",  True,    True
    SPAN_ERRORS   = "span errors",   "requests",  1.0,   "traces",  True,    True
    FAILED_CALLS  = "failed calls",  "requests",  1.0,   "traces",  False,   True   # Calls that got no response.
    SELF_TIME     = "self time",     "timing",    1.0,   "traces",  False,   True
    NETWORK       = "network",       "timing",    1.0,   "traces",  False,   True
    SKIPPED_CALLS = "skipped calls", "behaviour", 1.0,   "traces",  True,    True
    BAD_REPLY     = "bad reply",     "behaviour", 0.5,   "traces",  False,   False
    LOG_PATTERNS  = "log patterns",  "behaviour", 0.7,   "logs",    True,    True
    UNREACHABLE   = "unreachable",   "requests",  1.5,   "logs",    False,   True   # Named in connection errors.
    SKIPPED_LOGS  = "skipped logs",  "behaviour", 1.0,   "logs",    True,    True
    CHANGE        = "change",        "change",    0.9,   "changes", False,   False
    # fmt: on

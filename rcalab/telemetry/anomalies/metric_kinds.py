"""What a metric measures, inferred from the words in its name."""

import re
from dataclasses import dataclass
from functools import lru_cache

from rcalab.telemetry.anomalies.signals import Signal

# The first pattern that matches a metric's name determines its signal.
METRIC_NAME_PATTERNS = {
    Signal.OUTBOUND: r"(client|outbound|upstream).*(latenc|duration)",
    Signal.LATENCY: r"latenc|duration|response.?time|(?<![a-z])(p\d\d|rtt?)(?![a-z])",
    Signal.ERRORS: r"(?<![a-z])err|error|fail|5xx|timeout|success|availability|(code|status)=5\d\d",
    Signal.DISK_TRAFFIC: r"disk.?(io|read|writ)|iops",
    Signal.RESOURCE: (
        r"cpu|mem|disk|socket|heap|rss|thread|conn|pool|queue|throttl|restart|oom|(?<![a-z])(gc|fds?)(?![a-z])"
    ),
    Signal.LOAD: r"load|request|traffic|throughput|[qrt]ps|network|receive|transmit|syscall",
}
OCCUPANCY_PATTERN = "mem|heap|rss|disk|queue"
REQUEST_RATE_PATTERN = r"(work)?load|request|throughput|[qrt]ps|duration.*count|latency.*count"


@dataclass(frozen=True, kw_only=True)
class MetricKind:
    signal: Signal
    resource: str | None  # "cpu", "mem" or "disk", if the metric is the usage of one of them.
    is_higher_better: bool
    is_percentage: bool
    is_ratio: bool  # A fraction or a percentage, as opposed to a count per unit of time.
    is_tail: bool  # A percentile of 90 or above, or a maximum.
    is_request_rate: bool
    is_occupancy: bool  # An amount in use, which can grow steadily without being a counter.
    has_counter_suffix: bool


def classify_metric(name: str) -> Signal:
    return infer_metric_kind(name).signal


@lru_cache(maxsize=4096)
def infer_metric_kind(name: str, labels: str = "") -> MetricKind:
    """Return the kind of the metric `name`. Of `labels`, only a status code or a quantile affects it."""
    name = name.lower()
    text = " ".join([name, *re.findall(r"(?:code|status|quantile)=[\d.]+", labels.lower())])

    def has_pattern(pattern: str) -> bool:
        return bool(re.search(pattern, text))

    signal = next(
        (signal for signal, pattern in METRIC_NAME_PATTERNS.items() if has_pattern(pattern)), Signal.OTHER_METRIC
    )
    if signal is Signal.LATENCY and re.search("_count(/s)?$", name):
        signal = Signal.LOAD  # The number of observations in a latency histogram.
    usage = re.search("(cpu|mem|disk)(?:ory)?.?(?:usage|used|bytes|cores|percent|pct|%|$)", name)
    return MetricKind(
        signal=signal,
        resource=usage[1] if usage else None,
        is_higher_better=has_pattern("success|avail|free|idle"),
        is_percentage=has_pattern("%|percent|pct"),
        is_ratio=has_pattern("%|percent|pct|ratio(?!n)|rate|fraction|availability"),
        is_tail=has_pattern(r"(?<!\d)9\d{1,2}(?!\d)|0\.9|max"),
        is_request_rate=signal is Signal.LOAD and has_pattern(REQUEST_RATE_PATTERN) and not has_pattern("bytes|size"),
        is_occupancy=has_pattern(OCCUPANCY_PATTERN) and signal is Signal.RESOURCE,
        has_counter_suffix=bool(re.search("_(total|count|sum)$", name)),
    )

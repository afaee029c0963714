"""Interpretation of the headers of wide metrics: label sets, legends, and a service and a metric in either order."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from rcalab.errors import InputError
from rcalab.telemetry.ingest.labels import extract_service, format_labels, parse_labels, resolve_pod_name
from rcalab.telemetry.ingest.wide_metrics import HeaderSplit, split_headers

UNNAMED_METRIC = "value"
# Words that start the name of a metric, and rarely that of a service.
_METRIC_WORDS = r"""
    cpu mem memory heap rss gc disk diskio fs network socket sockets threads restarts container process jvm http grpc
    latency duration p\d\d+ error errors 5xx request requests response rps qps throughput
    load conns connections
"""
# Words that continue the name of a metric.
_QUALIFIER_WORDS = """
    usage used util utilization pct percent ratio rate total count sum avg mean max min bytes seconds ms time cores
    limit working set receive transmit read write cfs throttled periods
"""
_METRIC_WORD = rf"(?:{'|'.join(_METRIC_WORDS.split())})(?![a-z0-9])"
_ANY_WORD = rf"(?:{_METRIC_WORD}|(?:{'|'.join(_QUALIFIER_WORDS.split())}|\d+)(?![a-z0-9]))"
_SEPARATOR = r"[-_.:/|\s]+"
_METRIC_PREFIX_PATTERN = re.compile(
    rf"({_METRIC_WORD}(?:{_SEPARATOR}{_ANY_WORD})*+(?: ?%| ?\(.*?\))?)(?:{_SEPARATOR}(.+))?"
)
_PUNCTUATED_PATTERN = re.compile(rf"([^_]+?)([-.:/|\s]+)({_METRIC_WORD}.*)")
_LABEL_SET_PATTERN = re.compile(r"([^{}=]*?)\s*(\{.*\})|()([\w.]+=.*)")
_REMEDY = (
    "List the services (`services: [NAME, ...]` in incident.yaml), or use the columns time, service, metric, value."
)


class Series(NamedTuple):
    service: str
    metric: str
    labels: str | None = None


def parse_headers(
    headers: Iterable[str], known_services: Collection[str], title: str, service_label: str | None
) -> dict[str, Series]:
    """Return the series of each lower-case header that names one. Raises InputError if one is ambiguous.

    `title` comes from the file's name. It is the metric of legends, or the service of headers that name none.
    """
    headers = list(headers)
    default_metric = build_metric_name(title)
    # Beside `cart`, the legend `error-handler` is a service too.
    has_other_words = not all(map(_has_metric_word, headers))
    series = {}
    for header in headers:
        if match := _LABEL_SET_PATTERN.fullmatch(header):
            series[header] = _parse_label_set(match, default_metric, service_label)
        elif found := _match_known_service(header, known_services, default_metric):
            series[header] = found
        elif title.lower() in known_services and _METRIC_PREFIX_PATTERN.match(header):
            series[header] = Series(title.lower(), header)
        elif has_other_words and re.fullmatch(rf"{_METRIC_WORD}(-[a-z]+)+", header):
            continue
        elif found := _split_at_metric_word(header, known_services):
            series[header] = found
    series |= _extend_layouts(headers, series, known_services)
    services = {*known_services, *(key.service for key in series.values())}
    remaining_headers = [header for header in headers if header not in series]
    # A panel's title names its metric, so its legends can be services with underscores.
    is_panel = _has_metric_word(title.lower()) and not any(map(_has_metric_word, remaining_headers))
    if not is_panel:
        resolved_splits = {header: HeaderSplit(key.service, key.metric) for header, key in series.items()}
        splits = split_headers(remaining_headers, services, resolved_splits)
        series |= {header: Series(*split) for header, split in splits.items()}
    legends = [header for header in remaining_headers if header not in series]
    if not any(key.metric != default_metric for key in series.values()):
        return series | _parse_legends(legends, default_metric)
    if len(legends) >= len(series) and not any(_has_metric_word(key.metric) for key in series.values()):
        raise InputError(f"column {next(iter(series))!r} may be a service, like {legends[0]!r}. {_REMEDY}")
    return series


def build_metric_name(title: str) -> str:
    """Return the name of a metric that only the `title` of its file describes."""
    return re.sub(r"[^\w%]+", "_", title.lower()).strip("_") or UNNAMED_METRIC


def _has_metric_word(text: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){_METRIC_WORD}", text))


def _extend_layouts(
    headers: list[str], series: dict[str, Series], known_services: Collection[str]
) -> dict[str, Series]:
    """Split the headers without a metric word as the others in `series` are: `web-lag` as `web-cpu` is, for example."""
    prefixes = set()
    trailing_services = set()
    for header, (service, metric, _) in series.items():
        if header.startswith(service) and header.endswith(metric):
            prefixes.add((service, header.removesuffix(metric)))
        elif header.startswith(metric) and header.endswith(service):
            trailing_services.add(service)
    extended = {}
    reversed_splits: dict[str, Series] = {}
    for header in (header for header in headers if header not in series):
        for separator in re.finditer(_SEPARATOR, header):
            start, end = header[: separator.start()], header[separator.end() :]
            if end in trailing_services or end in known_services:
                reversed_splits.setdefault(header, Series(end, start))
            if "_" not in separator[0] and (start, start + separator[0]) in prefixes and end:
                if re.search(f"_{_METRIC_WORD}", end):
                    raise InputError(f"column {header!r} may belong to {start!r} or to a longer name. {_REMEDY}")
                extended[header] = Series(start, end)
    # A known service at the end of a single header, as in `cart_queue`, can also be a metric.
    service_counts = Counter(split.metric for split in reversed_splits.values())
    return extended | {
        header: split
        for header, split in reversed_splits.items()
        if split.service in trailing_services or (service_counts[split.metric] > 1 and "_" in header)
    }


def _parse_label_set(match: re.Match[str], default_metric: str, service_label: str | None) -> Series:
    labels = parse_labels(match[2] or match[4])
    metric = labels.pop("__name__", None) or match[1] or default_metric
    service, other_labels = extract_service(labels, service_label)
    if service is None:
        raise InputError(
            f"column {match[0]!r} has no label that names a service. Name the label in incident.yaml: "
            f"`columns: {{service: {next(iter(labels), 'LABEL')}}}`."
        )
    return Series(service, metric, format_labels(other_labels))


def _match_known_service(header: str, known_services: Collection[str], default_metric: str) -> Series | None:
    """Return the series if `header` is a known service or a pod, or starts with a known service."""
    if header in known_services or (resolve_pod_name(header, is_pod=False) != header and "_" not in header):
        return Series(header, default_metric)
    if (service := resolve_pod_name(header, is_pod=True)) in known_services:
        return Series(service, default_metric, format_labels({"pod": header}))
    for separator in reversed(list(re.finditer(_SEPARATOR, header))):
        service = header[: separator.start()]
        metric = header[separator.end() :]
        # `cart-db_cpu` does not belong to `cart`.
        is_longer_name = separator[0] in "-." and not re.match(_METRIC_WORD, metric)
        if service in known_services and metric and not is_longer_name:
            return Series(service, header[separator.start() + 1 :] if separator[0].startswith("_") else metric)
    return None


def _split_at_metric_word(header: str, known_services: Collection[str]) -> Series | None:
    """Return the series of a header such as `cpu_web` or `web-cpu_usage`, or None if it has another form."""
    if (match := _METRIC_PREFIX_PATTERN.fullmatch(header)) and not _has_metric_word(match[2] or ""):
        for separator in re.finditer(_SEPARATOR, header):
            if header[separator.end() :] in known_services:
                return Series(header[separator.end() :], header[: separator.start()])
        if match[2] is None:
            raise InputError(
                f"column {header!r} names a metric but no service. Add a `service` column, or name the file after the "
                "service and list that in incident.yaml: `services: [NAME]`."
            )
        if re.search(r"[_\s]", match[2]):
            raise InputError(f"column {header!r} starts with a metric, and it is unclear where that ends. {_REMEDY}")
        return Series(match[2], match[1])
    if match := _PUNCTUATED_PATTERN.fullmatch(header):
        before_underscore, _, after_underscore = match[3].partition("_")
        if match[2] == "-" and after_underscore and "-" in before_underscore:  # `in-memory-store_cpu`
            return None
        if match[2] == "-" and re.match(_METRIC_WORD, after_underscore):
            longer_service = header.partition("_")[0]
            raise InputError(f"column {header!r} may belong to {match[1]!r} or to {longer_service!r}. {_REMEDY}")
        # `ts-network-service` is a legend.
        if match[2] != "-" or after_underscore or re.fullmatch(rf"(?:{_ANY_WORD}\W*)+", match[3]):
            return Series(match[1], match[3])
    return None


def _parse_legends(headers: list[str], metric: str) -> dict[str, Series]:
    """Read each header as a service, or as a pod if another header is a pod of the same service."""
    workloads = {header: resolve_pod_name(header, is_pod=True) for header in headers}
    pod_counts = Counter(workloads.values())
    series = {}
    for header, workload in workloads.items():
        if not re.fullmatch(r"[\w.:/-]+", header) or re.fullmatch(rf"(?:{_ANY_WORD}[\W_]*)+", header):
            raise InputError(f"column {header!r} cannot be split into a service and a metric. {_REMEDY}")
        is_replica = workload != header and pod_counts[workload] > 1
        series[header] = Series(workload, metric, f"pod={header}") if is_replica else Series(header, metric)
    return series

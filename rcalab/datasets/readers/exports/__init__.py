"""Recognises native exports by their structure. To support a JSON format, add a row to JSON_FORMATS."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rcalab.datasets.readers.exports import kubernetes, otlp, prometheus, traces
from rcalab.datasets.readers.exports.context import ExportContext, Tables
from rcalab.datasets.readers.json_files import JsonFile
from rcalab.errors import InputError

_MAX_PATH_LENGTH = 5
_RESULT = r"(data\.)?(result\.)?"
_SAMPLES = rf"data\.resultType|{_RESULT}(values?|histograms?)"


class JsonFormat(NamedTuple):
    name: str
    # Patterns joined by ` & `. Each must match a key path of the first object, such as `data.result`, or none if it
    # starts with `!`.
    signature: str
    read: Callable[[JsonFile, ExportContext], Tables]
    structure: Mapping[str, Any] | None = None  # See `open_json_file`.


# The first format that matches is used.
JSON_FORMATS = (
    JsonFormat(
        "OTLP", r"resource(Spans|Logs|Metrics)|batches|(trace|result)\.resourceSpans", otlp.read_otlp, otlp.STRUCTURE
    ),
    JsonFormat("Jaeger", r"(data\.)?(spans\.spanID|processes\.\w+\.serviceName)", traces.read_jaeger),
    JsonFormat("Zipkin", r"id & traceId & !(?i:service(_?name)?|message|msg)", traces.read_zipkin),
    JsonFormat("Loki", rf"({_RESULT}|streams\.)stream & ({_RESULT}|streams\.)values", prometheus.read_loki),
    JsonFormat("logcli", r"line & timestamp & !(service|level|severity|message|msg)", prometheus.read_logcli),
    JsonFormat(
        "Prometheus",
        rf"data\.resultType|{_RESULT}metric & {_SAMPLES} & !(?i:@?time(stamp)?|ts|service(_?name)?|date)",
        prometheus.read_prometheus,
    ),
    JsonFormat(
        "Kubernetes events",
        r"(items\.|object\.)?(involvedObject|regarding)|apiVersion & !(items\.)?(spec|data)",
        kubernetes.read_events,
    ),
)
_USE_TABLE = "Export a CSV file or JSON Lines with one row per record."
_UNSUPPORTED_JSON = {
    r"binaryAnnotations": "Zipkin v1 JSON. Export it from Zipkin's /api/v2.",
    r"resource_(spans|logs|metrics)": "OTLP with snake_case keys. Export it with the Collector's file exporter.",
    r"hits\.hits": "an Elasticsearch reply. Export CSV from Kibana, or run `jq -c '.hits.hits[]._source'` on it.",
    r"Traces\.Segments|Segments\.Document": "AWS X-Ray JSON. Export OTLP JSON with the Collector's file exporter.",
    r"MetricDataResults|Datapoints": "CloudWatch metrics JSON. Download the graph's data as CSV.",
    r"events\.ingestionTime": "CloudWatch Logs JSON. Export CSV from Logs Insights, or run `jq -c '.events[]'` on it.",
    r"series\.pointlist|data\.attributes\.(service|timestamp)": f"a reply of Datadog's API. {_USE_TABLE}",
    r"(results\.\w+\.frames\.|series\.)?schema\.fields|panels": "Grafana JSON. Use Inspect > Data > Download CSV.",
    r"traces\.rootServiceName": "a Tempo search result, which has no spans. Export each trace from /api/traces/ID.",
    r"errorType": "the reply to a failed query. Correct the query and export it again.",
}
_UNPACK = "Unpack it first. Only files that end in .gz are unpacked automatically."
_UNSUPPORTED_SIGNATURES = {
    rb"PK\x03\x04": f"a ZIP archive, or a spreadsheet that is not .xlsx. {_UNPACK}",
    rb"\x1f\x8b": f"compressed with gzip. {_UNPACK}",
    rb"(....)?\x28\xb5\x2f\xfd": f"compressed with Zstandard. {_UNPACK}",
    rb"\xfd7zXZ|BZh\d1AY|7z\xbc\xaf|.{257}ustar": f"an archive. {_UNPACK}",
    rb"\xd0\xcf\x11\xe0": "an Excel 97-2003 workbook. Save it as .xlsx or CSV.",
    rb"%PDF|SQLite format": f"a PDF document or an SQLite database. {_USE_TABLE}",
    rb"(\x00...)?\n.{1,4}\n.{1,3}\n[\x01-\x7f]{1,2}\n[\x01-\x40][a-z][a-z._0-9]+\x12": (
        "OTLP protobuf. Set `format: json` in the Collector's file exporter."
    ),
    rb"# (HELP|TYPE) ": "Prometheus's exposition format, which has one instant. Save a reply of /api/v1/query_range.",
    rb"(NAMESPACE +)?LAST SEEN +TYPE": "a table from kubectl. Save the output of `kubectl get events -o json`.",
}


def find_json_format(first_object: Mapping[str, Any]) -> JsonFormat | None:
    """Return the format of the file that starts with `first_object`, or None if it has plain records."""
    paths = list(_iterate_key_paths(first_object, ()))
    for signature, description in _UNSUPPORTED_JSON.items():
        if _has_signature(signature, paths):
            raise InputError(f"cannot be read, because it is {description}")
    return next((json_format for json_format in JSON_FORMATS if _has_signature(json_format.signature, paths)), None)


def reject_unsupported_file(start: bytes) -> None:
    """Raise InputError if `start`, the first bytes of a file, is that of a format that is known and unsupported."""
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"cannot be read, because it is {description}")


def _has_signature(signature: str, paths: list[str]) -> bool:
    return all(
        any(re.fullmatch(term.removeprefix("!"), path) for path in paths) != term.startswith("!")
        for term in signature.split(" & ")
    )


def _iterate_key_paths(value: Any, path: tuple[str, ...]) -> Iterator[str]:
    """Yield the dotted path of each key in `value`, following only the first element of each list."""
    if isinstance(value, list) and value:
        yield from _iterate_key_paths(value[0], path)
    elif isinstance(value, dict) and len(path) < _MAX_PATH_LENGTH:
        for key, child in value.items():
            yield ".".join((*path, key))
            yield from _iterate_key_paths(child, (*path, key))

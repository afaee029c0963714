"""A table as the user supplied it, and the recognition of its headers."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from rcalab.errors import InputError
from rcalab.telemetry.ingest import values

_DURATION_UNIT_WORDS = {
    "s": "s seconds sec",
    "ms": "ms millis milliseconds",
    "us": "us μs micros microseconds",
    "ns": "ns nano nanos nanoseconds",
}
# The accepted headers of each column, in order of preference. Case and punctuation are ignored, so `Trace ID` and
# `traceID` both match `trace_id`, and `@timestamp` matches `timestamp`.
_SYNONYMS = {
    "time": """timestamp start_time time datetime ts date time_utc timestamp_utc time_generated event_time start
        start_time_unix_nano time_unix_nano timestamp_ms time_ms epoch asctime""",
    "service": "service service_name container_name resource_service_name resource_attributes_service_name svc",
    "workload": """app app_name application deployment k8s_deployment_name kube_deployment workload app_role_name
        cloud_role_name kubernetes_labels_app pod pod_name k8s_pod_name kubernetes_pod_name container
        k8s_container_name kubernetes_container_name job""",
    "metric": "metric metric_name kind series name",
    "value": "value metric_value",
    "labels": "labels",
    "message": "message msg body content line log log_message text_payload text",
    "level": """level severity severity_text log_level levelname lvl detected_level severity_number levelno status
        priority""",
    "operation": "operation operation_name span_name name resource_name resource",
    **{
        f"duration_{unit}": " ".join(f"{noun}_{word}" for noun in ("duration", "latency") for word in words.split())
        for unit, words in _DURATION_UNIT_WORDS.items()
    },
    "duration": "duration",
    "end_time": "end_time end end_time_unix_nano",
    "error": "error is_error status_code status otel_status_code span_status has_error failed event_outcome",
    "trace_id": "trace_id dd_trace_id",
    "span_id": "span_id",
    "parent_id": "parent_id parent_span_id parent",
    "span_kind": "span_kind kind",
    "kind": "kind type",
    "description": "description summary message",
}
HEADER_SYNONYMS = {name: tuple(synonyms.split()) for name, synonyms in _SYNONYMS.items()}
_MAX_LISTED_HEADERS = 12
# Headers that often hold the missing column, but not reliably enough to be synonyms.
_SUGGESTION_PATTERNS = {"service": "@log$|group|source|component|name|host", "time": "time|date|when|at$"}


def normalize_header(header: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header).lower())


@dataclass(frozen=True)
class SourceTable:
    """Its methods look columns up by the keys of HEADER_SYNONYMS, and record which ones were used."""

    name: str  # The file path or parameter name, for error messages.
    table: pl.DataFrame  # As build_source_frame returns it.
    table_name: str = ""  # "metrics", "logs", "traces" or "changes".
    file_name: str = ""  # Relative to the incident's directory. Empty for a data frame.
    title: str = ""  # What the file's name says about its content, which may be a metric or a service.
    export_format: str = ""  # The name of the native format that `table` was converted from, if any.
    default_decimal_mark: str | None = None  # Used if the numbers are valid with either mark.
    explicit_decimal_mark: str | None = None  # The `decimal` setting.
    explicit_headers: Mapping[str, str] = field(default_factory=dict)  # The `columns` setting.
    used_headers: set[str] = field(default_factory=set)

    @cached_property
    def _headers_by_key(self) -> dict[str, str]:
        return {normalize_header(header): header for header in reversed(self.table.columns)}

    def find_explicit_header(self, name: str) -> str | None:
        """Return the header that the `columns` setting gives for `name`, if this table has it."""
        header = self.explicit_headers.get(name, "").strip().lower()
        return header if header in self.table.columns else self._headers_by_key.get(normalize_header(header) or "?")

    def find_header(self, name: str) -> str | None:
        if header := self.find_explicit_header(name):
            return header
        assigned_headers = set(map(self.find_explicit_header, self.explicit_headers))
        headers = (self._headers_by_key.get(normalize_header(synonym)) for synonym in HEADER_SYNONYMS[name])
        return next((header for header in headers if header and header not in assigned_headers), None)

    def has_column(self, name: str) -> bool:
        return self.find_header(name) is not None

    def find_column(self, name: str) -> pl.Series | None:
        header = self.find_header(name)
        return None if header is None else self.use_column(header)

    def use_column(self, header: str) -> pl.Series:
        self.used_headers.add(header)
        return self.table[header]

    def require_column(self, name: str) -> pl.Series:
        column = self.find_column(name)
        if column is None:
            pattern = _SUGGESTION_PATTERNS.get(name, name)
            example = next((header for header in self.table.columns if re.search(pattern, header)), "HEADER")
            headers = ", ".join(repr(header[:40]) for header in self.table.columns[:_MAX_LISTED_HEADERS])
            raise InputError(
                f"has no column {name!r}. Its columns are {headers}. Add one, or name it in incident.yaml: "
                f'`columns: {{{name}: "{example}"}}`.'
            )
        return column

    def read_optional_text(self, name: str) -> pl.Series:
        """Return the column `name` as strings, or nulls if it is absent."""
        column = self.find_column(name)
        if column is None:
            return pl.Series(name, dtype=pl.String).clear(self.table.height)
        return values.parse_text(column)

    def list_unused_headers(self) -> list[str]:
        return [header for header in self.table.columns if header not in self.used_headers]

    def get_decimal_mark(self, *columns: pl.Series) -> str:
        """Return the explicit decimal mark, or else the one inferred from `columns`."""
        return self.explicit_decimal_mark or values.infer_decimal_mark(columns, self.default_decimal_mark)

"""What the readers of native exports share."""

from collections.abc import Mapping
from dataclasses import dataclass

import orjson
import polars as pl

from rcalab.errors import InputError
from rcalab.telemetry.ingest.labels import UNKNOWN_SERVICE, extract_service, format_labels
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.ingest.source import normalize_header

type Tables = dict[str, pl.DataFrame]  # By table name. They have the schema's column names, and epoch times.

_IDENTITY_SCHEMA = pl.Schema(dict.fromkeys(("label_set", "service", "labels"), pl.String))


@dataclass(frozen=True, kw_only=True)
class ExportContext:
    file_name: str
    title: str  # The words of the file's name that may be a metric or a service.
    service_label: str | None  # From the `columns` setting.
    report: IngestReport

    def add_note(self, text: str) -> None:
        self.report.notes.append(f"{self.file_name}: {text}")

    def resolve_services(self, table: pl.DataFrame, *, default: str = "") -> pl.DataFrame:
        """Replace `label_set`, which has JSON objects, with the columns `service` and `labels`.

        `default` is the service if no label set names one.
        """
        rows = []
        for text in table["label_set"].unique():
            label_set = orjson.loads(text or "{}") or {}
            if not isinstance(label_set, dict):
                raise InputError(f"has the labels {text[:60]}, which are not a JSON object. Export the file again.")
            labels = {key: format_value(value) for key, value in label_set.items()}
            if self.service_label and normalize_header(self.service_label) in map(normalize_header, labels):
                self.report.matched_columns.add("service")
            service, other_labels = extract_service(labels, self.service_label)
            rows.append((text, service, format_labels(other_labels | {"__name__": ""})))
        identities = pl.DataFrame(rows, _IDENTITY_SCHEMA, orient="row")
        table = table.join(identities, on="label_set", how="left", nulls_equal=True, maintain_order="left")
        return self.fill_services(table.drop("label_set"), default)

    def fill_services(self, table: pl.DataFrame, default: str = "") -> pl.DataFrame:
        services = table["service"].replace("", None)
        if missing_count := services.null_count():
            name = default if default and missing_count == table.height else UNKNOWN_SERVICE
            self.add_note(
                f"{missing_count:,} rows name no service, and were assigned to {name!r}. If a label has the service, "
                "set `columns: {service: LABEL}` in incident.yaml."
            )
            services = services.fill_null(name)
        return table.with_columns(services)


def format_value(value: object) -> str:
    """Return a JSON value as text."""
    if value is None:
        return ""
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def find_value(fields: Mapping[str, object], keys: tuple[str, ...]) -> str | None:
    """Return the first non-empty value of `keys` in `fields`, as text."""
    return next(filter(None, (format_value(fields.get(key)) for key in keys)), None)

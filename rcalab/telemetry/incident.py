"""The incident, which every reader returns, and its content hash."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import polars as pl

from rcalab.errors import InputError
from rcalab.files import fingerprint
from rcalab.telemetry.ingest.frames import Frame, read_frame
from rcalab.telemetry.ingest.labels import UNKNOWN_SERVICE
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.ingest.settings import IngestSettings
from rcalab.telemetry.ingest.source import SourceTable
from rcalab.telemetry.ingest.tables import normalize_tables
from rcalab.telemetry.schema import CHANGES_SCHEMA, LOGS_SCHEMA, METRICS_SCHEMA, SPANS_SCHEMA, Alert
from rcalab.validation import validate_settings

# Stored runs are found by the incident's hash, so this list must not follow the schemas. A column that is not listed
# is hashed only if it has a non-null value, which lets a schema gain a column without changing existing hashes.
_ALWAYS_HASHED_COLUMNS = {
    "metrics": {"time", "service", "metric", "value"},
    "logs": {"time", "service", "level", "message", "trace_id"},
    "spans": {"time", "service", "operation", "duration", "error", "trace_id", "span_id", "parent_id"},
    "changes": {"time", "service", "kind", "description"},
}
_HASH_BATCH_ROWS = 100_000  # Bounds the memory used to hash a string column.
_NAN_PLACEHOLDER = -1e300  # The bit pattern of NaN differs between processors.


@dataclass(frozen=True, eq=False, repr=False)
class Incident:
    """The telemetry around one alert. It has no label, path or date, because any of them can reveal the root cause."""

    metrics: pl.DataFrame = field(default_factory=METRICS_SCHEMA.to_frame)
    logs: pl.DataFrame = field(default_factory=LOGS_SCHEMA.to_frame)
    spans: pl.DataFrame = field(default_factory=SPANS_SCHEMA.to_frame)
    changes: pl.DataFrame = field(default_factory=CHANGES_SCHEMA.to_frame)
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Other names of each service.
    application: tuple[str, ...] = ()  # Names of the application, such as "hipstershop".
    not_services: frozenset[str] = frozenset()  # Names that are not root cause candidates, such as a load generator.
    dropped: Mapping[str, int] = field(default_factory=dict)  # Counts of the rows that the reader skipped, by reason.
    simulated: bool = False  # Never shown to a model.
    call_graph: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # The declared callees of each caller.
    alerted: Alert | None = None
    notes: tuple[str, ...] = ()  # What the reader read and assumed. Not hashed, and never shown to a model.
    extra_services: tuple[str, ...] = ()  # Candidates that need no rows, because a perturbation may have removed them.

    def __post_init__(self) -> None:
        if "labels" not in self.metrics.columns:
            labels = pl.repeat(None, self.metrics.height, dtype=pl.String, eager=True)
            object.__setattr__(self, "metrics", self.metrics.with_columns(labels=labels))

    @staticmethod
    def from_frames(
        *,
        metrics: Frame | None = None,
        logs: Frame | None = None,
        traces: Frame | None = None,
        changes: Frame | None = None,
        spans: Frame | None = None,
        at: str | float | datetime | None = None,
        timezone: str | None = None,
        date_format: str | None = None,
        decimal: str | None = None,
        columns: Mapping[str, str] | None = None,
        services: Iterable[str] = (),
        aliases: Mapping[str, Iterable[str]] | None = None,
        application: Iterable[str] = (),
        call_graph: Mapping[str, Iterable[str]] | None = None,
        alerted: Alert | Mapping[str, str] | None = None,
    ) -> Incident:
        """Build an incident from pandas or polars frames. `spans` is a synonym of `traces`.

        `at` is the alert time; if it is None, times must be seconds from the alert. The remaining parameters are the
        keys of incident.yaml. Raises InputError if a value is invalid or ambiguous.
        """
        if traces is not None and spans is not None:
            raise InputError("from_frames: `traces` and `spans` name the same table. Pass only one of them.")
        raw_settings = {
            "at": at,
            "timezone": timezone,
            "date_format": date_format,
            "decimal": decimal,
            "columns": columns,
            "services": services,
            "aliases": aliases,
            "application": application,
            "call_graph": call_graph,
            "alerted": alerted,
        }
        settings = validate_settings(IngestSettings, raw_settings, "from_frames")
        frames = {"metrics": metrics, "logs": logs, "traces": spans if traces is None else traces, "changes": changes}
        sources = [read_frame(name, frame, settings) for name, frame in frames.items() if frame is not None]
        return assemble_incident(sources, settings, "from_frames", IngestReport())

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        return {"metrics": self.metrics, "logs": self.logs, "spans": self.spans, "changes": self.changes}

    @cached_property
    def services_in_row_order(self) -> tuple[str, ...]:
        """The candidate services in order of first occurrence, which pseudonyms do not change."""
        columns = (table["service"].unique(maintain_order=True).drop_nulls() for table in self.tables.values())
        names = [*(name for column in columns for name in column), *self.extra_services]
        return tuple(dict.fromkeys(name for name in names if name not in self.not_services))

    @cached_property
    def services(self) -> tuple[str, ...]:
        """The candidate services in alphabetical order."""
        return tuple(sorted(self.services_in_row_order))

    @cached_property
    def fingerprint(self) -> str:
        """A platform-independent hash of the content. It depends on row order, because BARO breaks ties by it."""
        column_hashes = {
            f"{table_name}.{column.name}": _hash_column(column)
            for table_name, table in self.tables.items()
            for column in table
            if _should_hash_column(table_name, column)
        }
        aliases = {service: sorted(names) for service, names in self.aliases.items()}
        content: list[object] = [column_hashes, aliases, sorted(self.application), sorted(self.not_services)]
        # Append a new field only when it is non-empty, so that existing hashes stay valid.
        if self.call_graph:
            content.append({"call_graph": {caller: sorted(callees) for caller, callees in self.call_graph.items()}})
        if self.alerted:
            content.append({"alerted": [self.alerted.service, self.alerted.metric]})
        return fingerprint(content)

    def __repr__(self) -> str:
        sizes = "".join(f", {table.height:,} rows of {name}" for name, table in self.tables.items() if table.height)
        return f"<{'Simulated incident' if self.simulated else 'Incident'}: {len(self.services)} services{sizes}>"


def assemble_incident(
    sources: Sequence[SourceTable], settings: IngestSettings, source_name: str, report: IngestReport
) -> Incident:
    """Build an incident from `sources`. `source_name` identifies it in error messages."""
    normalized = normalize_tables(sources, settings, source_name, report)
    services = {service for table in normalized.tables.values() for service in table["service"].unique()}
    return Incident(
        metrics=normalized.tables["metrics"],
        logs=normalized.tables["logs"],
        spans=normalized.tables["traces"],
        changes=normalized.tables["changes"],
        aliases=normalized.aliases,
        application=settings.application,
        not_services=frozenset(services & {UNKNOWN_SERVICE} if len(services) > 1 else ()),
        dropped=dict(+report.dropped),
        notes=tuple(dict.fromkeys(report.notes)),
        call_graph=normalized.call_graph,
        alerted=normalized.alerted,
    )


def _should_hash_column(table_name: str, column: pl.Series) -> bool:
    if column.name in _ALWAYS_HASHED_COLUMNS.get(table_name, ()):
        return not column.is_empty()
    return column.count() > 0


def _hash_column(column: pl.Series) -> str:
    """Return the SHA-256 of the values in `column`. The hash functions of polars change between its versions."""
    hasher = hashlib.sha256(column.is_null().to_numpy().tobytes())
    if column.dtype == pl.String:
        for start in range(0, len(column), _HASH_BATCH_ROWS):
            batch = column.slice(start, _HASH_BATCH_ROWS).fill_null("")
            hasher.update(batch.str.len_bytes().to_numpy().astype("<u4").tobytes())
            hasher.update(batch.str.join("").cast(pl.Binary).item())
    else:
        numbers = column.cast(pl.Float64).fill_nan(_NAN_PLACEHOLDER).fill_null(0).to_numpy()
        hasher.update((numbers + 0.0).astype("<f8").tobytes())  # Adding zero converts -0.0 to 0.0.
    return hasher.hexdigest()

"""Normalization of source tables, from files or frames, to the incident schema."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from rcalab.caveats import format_count
from rcalab.errors import InputError, format_suggestion
from rcalab.telemetry.ingest import columns, duplicates, metrics, spans, values
from rcalab.telemetry.ingest.histograms import convert_bucket_series
from rcalab.telemetry.ingest.labels import POD_LABELS, resolve_pod_name
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.ingest.settings import IngestSettings
from rcalab.telemetry.ingest.source import SourceTable, normalize_header
from rcalab.telemetry.ingest.values import TimestampParser, Timestamps, annotate_errors
from rcalab.telemetry.schema import CHANGES_SCHEMA, LABELED_METRICS_SCHEMA, LOGS_SCHEMA, SPANS_SCHEMA, Alert

# Metrics come last, because wide headers are split by the service names in the other tables.
TABLE_SCHEMAS = {
    "traces": SPANS_SCHEMA,
    "logs": LOGS_SCHEMA,
    "changes": CHANGES_SCHEMA,
    "metrics": LABELED_METRICS_SCHEMA,
}
_NEAR_ALERT_SECONDS = 900
# How far from the alert a table may start or end. Sparse logs and traces can lie entirely on one side of it. Changes
# have no limit, because a deployment can be days old.
_ALERT_TOLERANCE_SECONDS = {"metrics": 0, "logs": _NEAR_ALERT_SECONDS, "traces": _NEAR_ALERT_SECONDS}
_MAX_INVALID_LOG_FRACTION = 0.01  # More invalid times than this indicate an unknown format, not a corrupt line.
_NON_NULL_COLUMNS = {"metrics": ("metric", "value"), "logs": ("time",), "traces": ("duration", "trace_id", "span_id")}


@dataclass(frozen=True, kw_only=True)
class NormalizedTables:
    tables: dict[str, pl.DataFrame]  # One for each key of TABLE_SCHEMAS.
    # These spell service names as the tables do.
    aliases: dict[str, tuple[str, ...]]
    call_graph: dict[str, tuple[str, ...]]
    alerted: Alert | None


def normalize_tables(
    sources: Sequence[SourceTable], settings: IngestSettings, source_name: str, report: IngestReport
) -> NormalizedTables:
    """Convert `sources` to TABLE_SCHEMAS. An InputError starts with the name of its table, or else `source_name`."""
    with annotate_errors(source_name):
        normalizer = _TableNormalizer(settings, report)
    report.notes += [f"{source.file_name or source.name} has no rows." for source in sources if not source.table.height]
    sources_by_table = {
        name: [source for source in sources if source.table_name == name and source.table.height]
        for name in TABLE_SCHEMAS
    }
    tables = {name: normalizer.normalize_sources(name, group) for name, group in sources_by_table.items()}
    if all(table.is_empty() for table in tables.values()):
        empty_sources = " and ".join(source.name for source in sources) or source_name
        raise InputError(f"{empty_sources}: no rows. Provide metrics, logs, traces or changes from around the alert.")
    if checked_names := [name for name in _ALERT_TOLERANCE_SECONDS if tables[name].height]:
        times = pl.concat([tables[name]["time"] for name in checked_names])
        normalizer.check_alert_in_range(times, sources_by_table[checked_names[0]], tolerance_seconds=0)
    with annotate_errors(source_name):
        return normalizer.resolve_settings(tables)


class _TableNormalizer:
    """Holds the state that the tables of one incident share: the alert time and the spellings of services."""

    def __init__(self, settings: IngestSettings, report: IngestReport) -> None:
        self._settings = settings
        self._report = report
        self._timestamp_parser = TimestampParser(settings.timezone, settings.date_format)
        self._alert_time = self._parse_alert_time()
        # Keyed in lower case, because names that differ only in letter case are the same service.
        self._service_spellings = {name.lower(): name for name in settings.services}

    def normalize_sources(self, table_name: str, sources: Sequence[SourceTable]) -> pl.DataFrame:
        """Return `sources` as one table with the schema `TABLE_SCHEMAS[table_name]`, sorted."""
        schema = TABLE_SCHEMAS[table_name]
        if not sources:
            return schema.to_frame()
        parts = []
        for source in sources:
            with annotate_errors(source.name):
                parts.append(self._normalize_source(source))
        table = duplicates.merge_tables(parts, table_name, self._report)
        if table_name in _ALERT_TOLERANCE_SECONDS:
            self.check_alert_in_range(table["time"], sources, _ALERT_TOLERANCE_SECONDS[table_name])
        if table_name == "metrics":
            if len(sources) > 1:
                with annotate_errors(" and ".join(source.name for source in sources)):
                    table = duplicates.drop_conflicting_samples(table, self._report, can_raise=True)
            table = convert_bucket_series(table, self._report)
        elif table_name == "traces":
            table = duplicates.drop_repeated_rows(table, table_name, self._report)
            table = spans.split_shared_spans(table, self._report)
        sort_keys = ["service", "metric", "labels", "time"] if table_name == "metrics" else ["time"]
        return table.select(schema.names()).cast(schema).sort(sort_keys, maintain_order=True)

    def check_alert_in_range(self, times: pl.Series, sources: Sequence[SourceTable], tolerance_seconds: float) -> None:
        """Raise InputError if the alert is outside the range of `times`, extended by `tolerance_seconds`."""
        first, last = _get_range(times)
        if first == last and sources[0].export_format:  # A single scrape has no range.
            tolerance_seconds = _NEAR_ALERT_SECONDS
        if first >= tolerance_seconds or last < -tolerance_seconds:
            alert_time = "time 0" if self._settings.at is None else self._settings.at
            raise InputError(
                f"{sources[0].name}: column {sources[0].find_header('time')!r}: the alert "
                f"({alert_time}) lies outside the data, which runs {_format_range(times)}. Rows from both sides are "
                "required. Check `at` and `timezone`."
            )

    def resolve_settings(self, tables: dict[str, pl.DataFrame]) -> NormalizedTables:
        """Return `tables` with the settings that name services. Raises InputError if a setting matches nothing."""
        settings = self._settings
        for name, header in (settings.columns or {}).items():
            if name not in self._report.matched_columns:
                raise InputError(f"`columns` maps {name} to {header!r}, which no table has. Correct or remove it.")
        if self._timestamp_parser.has_naive_times:
            default = "UTC. If they are local times, set `timezone` in incident.yaml, for example to Europe/Paris"
            self._report.notes.append(f"Times without a time zone were read as {settings.timezone or default}.")
        resolve = partial(self._resolve_service, setting="call_graph")
        alerted = settings.alerted
        if alerted is not None:
            alerted = Alert(
                self._resolve_service(alerted.service, "alerted"), alerted.metric and alerted.metric.lower()
            )
        return NormalizedTables(
            tables=tables,
            aliases={self._resolve_service(key, "aliases"): names for key, names in (settings.aliases or {}).items()},
            call_graph={
                resolve(caller): tuple(dict.fromkeys(map(resolve, callees)))
                for caller, callees in (settings.call_graph or {}).items()
            },
            alerted=alerted,
        )

    def _resolve_service(self, service: str, setting: str) -> str:
        key = values.normalize_service_name(service).lower()
        if key not in self._service_spellings:
            suggestion = format_suggestion(service, self._service_spellings.values())
            raise InputError(f"`{setting}` lists {service!r}, which is not in the telemetry.{suggestion}")
        return self._service_spellings[key]

    def _normalize_source(self, source: SourceTable) -> pl.DataFrame:
        """Return the complete rows of `source`, with the columns of its schema."""
        table_name = source.table_name
        self._report.matched_columns.update(filter(source.find_explicit_header, source.explicit_headers))
        source = _join_date_and_time(source)
        source.require_column("time")
        if service_header := self._find_service_header(source):
            source = self._drop_null_rows(source, source.use_column(service_header), "no service")
        source = self._drop_null_rows(source, values.discard_non_times(source.require_column("time")), "no time")
        table = self._parse_columns(source, service_header)
        for column_name in _NON_NULL_COLUMNS.get(table_name, ()):
            self._report.dropped[f"{table_name}: no {column_name}"] += table[column_name].null_count()
            table = table.drop_nulls(column_name)
            if table.is_empty():
                raise InputError(f"no row has a {column_name}. Fill in that column, or omit this table.")
        table = self._resolve_service_column(table, is_pod=normalize_header(service_header or "") in POD_LABELS)
        if table_name == "metrics":
            table = table.select(LABELED_METRICS_SCHEMA.names())
            table = duplicates.drop_conflicting_samples(table, self._report, can_raise=not source.export_format)
        self._report.notes += _describe_source(source, table, service_header)
        return table

    def _parse_columns(self, source: SourceTable, service_header: str | None) -> pl.DataFrame:
        times = self._parse_times(source, "time")
        services = None
        if service_header:
            services = values.parse_names(source.table[service_header])
        elif source.table_name != "metrics":
            services = pl.repeat(source.title, len(times), eager=True)
        match source.table_name:
            case "metrics":
                return metrics.parse_samples(source, times, services, self._service_spellings, self._report)
            case "logs":
                other_columns = columns.parse_log_columns(source, self._report)
            case "traces":
                uses_end_time = source.has_column("end_time") and not spans.find_duration_column(source)
                end_times = self._parse_times(source, "end_time") if uses_end_time else None
                other_columns = spans.parse_span_columns(source, times, end_times)
            case _:
                other_columns = columns.parse_change_columns(source)
        return pl.DataFrame({"time": times, "service": services, **other_columns})

    def _find_service_header(self, source: SourceTable) -> str | None:
        """Return the header of the services, or None if the other headers or the file's name give them."""
        if header := source.find_header("service"):
            return header
        header = source.find_header("workload")
        if source.table_name == "metrics" and not source.has_column("value"):
            # A constant `job` beside `web_cpu` and `cart_cpu` is not the service.
            is_text = header and header not in values.list_numeric_headers(source.table.select(source.table[header]))
            if header and is_text and (source.table[header].n_unique() > 1 or normalize_header(header) in POD_LABELS):
                return header
            return None
        if header or source.title.lower() in self._service_spellings:
            return header
        if source.table_name == "metrics" and source.has_column("metric"):
            has_label_sets = source.read_optional_text("metric").str.contains("{", literal=True).all()
            if has_label_sets or source.find_header("metric") == "series":
                return None
        return source.require_column("service").name

    def _parse_alert_time(self) -> Timestamps:
        at = self._settings.at
        column = pl.Series("at", [str(0 if at is None else at).strip()])
        alert_time = self._timestamp_parser.read(column, values.infer_decimal_mark([column], self._settings.decimal))
        if alert_time.microseconds[0] is None:
            raise InputError(f"the alert time at={at!r} is not a time. Use the format 2024-03-01T14:05:00Z.")
        return alert_time

    def _drop_null_rows(self, source: SourceTable, column: pl.Series, reason: str) -> SourceTable:
        if column.null_count() == len(column):
            raise InputError(f"column {column.name!r} has no usable cell. Fill it in, or omit this table.")
        self._report.dropped[f"{source.table_name}: {reason}"] += column.null_count()
        return replace(source, table=source.table.filter(column.is_not_null())) if column.has_nulls() else source

    def _parse_times(self, source: SourceTable, name: str) -> pl.Series:
        """Return the column `name` of `source` in seconds from the alert."""
        column = source.require_column(name)
        max_invalid_count = math.ceil(len(column) * _MAX_INVALID_LOG_FRACTION) if source.table_name == "logs" else 0
        times = self._timestamp_parser.read(
            column, source.get_decimal_mark(column), min(max_invalid_count, len(column) // 3)
        )
        if times.is_absolute and self._settings.at is None:
            raise InputError(
                f"column {column.name!r} holds dates, so the alert time is required. "
                "Set it with --at, with `at:` in incident.yaml, or with at= in Python."
            )
        if times.is_absolute != self._alert_time.is_absolute:
            raise InputError(
                f"column {column.name!r} has times such as {str(column[0])!r}, but at={self._settings.at}. "
                "Write both as dates or epoch times, or both as seconds from the same origin."
            )
        return values.divide_exactly(times.microseconds - self._alert_time.microseconds[0], 1e6)

    def _resolve_service_column(self, table: pl.DataFrame, *, is_pod: bool) -> pl.DataFrame:
        """Replace pods with their services, and give each service its known spelling, or else its most frequent one."""
        names = table["service"]
        services = {}
        # On equal counts, swapcase sorts the lower-case spelling first.
        for name, _ in sorted(names.value_counts(name="#").rows(), key=lambda row: (-row[1], row[0].swapcase())):
            service = name if name.lower() in self._service_spellings else resolve_pod_name(name, is_pod=is_pod)
            services[name] = self._service_spellings.setdefault(service.lower(), service)
        pods = {name: f"pod={name}" for name, service in services.items() if name.lower() != service.lower()}
        if pods and "labels" in table.columns and not is_pod:
            table = metrics.add_labels(table, names.replace_strict(pods, default=None))
        return table.with_columns(service=names.replace_strict(services))


def _join_date_and_time(source: SourceTable) -> SourceTable:
    """Prefix the time column with the `date` column if it has only times of day."""
    header = source.find_header("time")
    if header is None or header == "date" or "date" not in source.table.columns:
        return source
    times = source.table[header].cast(pl.String)
    if not times.str.contains(r"^\d\d?:\d\d").any():
        return source
    dates = source.use_column("date").cast(pl.String).str.strip_suffix(" 00:00:00")
    return replace(source, table=source.table.with_columns((dates + " " + times).alias(header)))


def _describe_source(source: SourceTable, table: pl.DataFrame, service_header: str | None) -> list[str]:
    """Return the notes that say what was read from `source`, and which of its columns were not."""
    origin = source.file_name or source.name
    rows = f"{format_count(table.height, 'row')} of {source.table_name}"
    export_format = f" ({source.export_format})" if source.export_format else ""
    notes = [f"Read {rows} from {origin}{export_format}, {_format_range(table['time'])}."]
    if service_header and "service" not in service_header:
        notes.append(f"{origin}: The services were read from the column {service_header!r}.")
    if source.table_name == "traces" and not table["error"].any():
        notes.append(f"{origin}: No span is marked as failed.")
    if unused_headers := source.list_unused_headers():
        notes.append(f"{origin}: Unused columns: {', '.join(map(repr, unused_headers))}.")
    return notes


def _get_range(times: pl.Series) -> tuple[float, float]:
    first, last = times.to_frame("time").select(first=pl.min("time"), last=pl.max("time")).row(0)
    return first, last


def _format_range(times: pl.Series) -> str:
    start, end = (f"{abs(time):,.0f} s {'before' if time < 0 else 'after'}" for time in _get_range(times))
    return f"from {start} the alert to {end} it"

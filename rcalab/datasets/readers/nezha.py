"""Reads the incidents that Yu et al. published with Nezha (github.com/IntelligentDDS/Nezha)."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import polars as pl

from rcalab.datasets.dataset import Case, compute_file_signature
from rcalab.datasets.readers.service_aliases import get_application_names, get_service_aliases
from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import LOGS_SCHEMA, METRICS_SCHEMA, SPANS_SCHEMA

type FileKind = Literal["metric", "log", "trace"]  # Also the name of the directory that contains such files.

# Faults are at least four minutes apart, so the window ends before the next fault can start. The baseline is long
# enough for healthy rows to outnumber those of earlier faults. Neither bound depends on the fault list.
METRICS_START_SECONDS = -900
METRICS_END_SECONDS = 180
# Each day has one fault-free minute. It is moved to this time, because its true offset would reveal the case order.
HEALTHY_SAMPLE_SECONDS = -300
# A fault has files for its minute and the next two. An alert that is set after the fault also needs the previous one.
MINUTE_OFFSETS = (-1, 0, 1, 2)

CSV_OPTIONS: dict[str, Any] = {"truncate_ragged_lines": True, "encoding": "utf8-lossy", "glob": False}
LOG_HEADER = "Timestamp,TimeUnixNano,Node,PodName,Container,TraceID,SpanID,Log"
LOG_FIELDS = ("timestamp", "epoch", "node", "pod", "container", "trace_id", "span_id", "envelope")
LOG_PREFIX_PATTERN = r"^\d\d:\d\d:\d\d\.\d+ +([A-Z]+) +(?:- )?"  # Captures the level.


class Fault(NamedTuple):
    start_time: datetime
    service: str
    kind: str


class SourceFile(NamedTuple):
    path: Path
    time_origin: datetime  # The instant that becomes time 0 for the rows of this file.


def is_dataset(directory: Path) -> bool:
    return bool(_find_fault_lists(directory))


def list_cases(directory: Path) -> list[Case]:
    """Return a case for each fault in the fault lists under `directory`, in order of time."""
    cases: dict[str, Case] = {}
    for path in _find_fault_lists(directory):
        for fault in _read_fault_list(path):
            name = f"nezha-{fault.start_time:%Y%m%d-%H%M%S}"
            if name in cases:
                raise InputError(f"{path}: two faults start at {fault.start_time:%Y-%m-%d %H:%M:%S}. Remove one.")
            files = IncidentFiles(path.parent.resolve(), fault.start_time)
            system = files.detect_system()
            cases[name] = Case(
                name=name,
                system=system,
                truth=fault.service,
                fault=fault.kind,
                group=f"{system}/{fault.service}/{fault.kind}",
                load=files.read_incident,
                compute_signature=files.compute_signature,
                compute_content_id=partial(str, name),  # The name is the alert time, which no label or path affects.
            )
    return [cases[name] for name in sorted(cases)]


def _find_fault_lists(directory: Path) -> list[Path]:
    """Return the fault lists under `directory`, which is the repository root, rca_data or the directory of one day."""
    return sorted(
        path
        for prefix in ("rca_data/*/", "*/", "")
        for path in directory.glob(f"{prefix}*-fault_list.json")
        if not path.name.startswith(".")
    )


def _read_fault_list(path: Path) -> list[Fault]:
    try:
        return [
            Fault(
                # `inject_timestamp` is wrong by eight hours on one day, so `inject_time` is used.
                start_time=datetime.fromisoformat(entry["inject_time"]).replace(tzinfo=UTC),
                service=entry["inject_pod"].rsplit("-", 2)[0],
                kind=str(entry["inject_type"]),
            )
            for hour_entries in orjson.loads(path.read_text(encoding="utf-8-sig")).values()
            for entry in hour_entries
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: not a Nezha fault list ({error!r}). Each hour must list its faults, each with inject_time "
            "(such as 2022-08-22 03:53:54), inject_pod and inject_type."
        ) from None


@dataclass(frozen=True)
class IncidentFiles:
    """The telemetry files of one incident. They are selected by day and alert time, never by label."""

    day_directory: Path
    alert_time: datetime

    def detect_system(self) -> str:
        """Return "tt" for Train Ticket or "ob" for Online Boutique."""
        return "tt" if any(self.day_directory.glob("metric/ts-*_metric.csv")) else "ob"

    def compute_signature(self) -> str:
        files = self._list_files("metric") + self._list_files("log") + self._list_files("trace")
        return compute_file_signature((file.path for file in files), self.alert_time)

    def read_incident(self) -> Incident:
        dropped: Counter[str] = Counter()
        metrics = self._read_table("metric", _read_metrics, METRICS_SCHEMA, dropped)
        logs = self._read_table("log", _read_logs, LOGS_SCHEMA, dropped)
        spans = self._read_table("trace", _read_spans, SPANS_SCHEMA, dropped)
        has_rows_near_alert = any((table["time"] > HEALTHY_SAMPLE_SECONDS / 2).any() for table in (logs, spans))
        if metrics.is_empty() and not has_rows_near_alert:
            raise InputError(
                f"{self.day_directory}: contains no telemetry near {self.alert_time:%H:%M:%S}. Check that it has "
                "metric, log and trace directories, and that the fault list belongs to this day."
            )
        services = {service for table in (metrics, logs, spans) for service in table["service"].unique()}
        return Incident(
            metrics=metrics,
            logs=logs,
            spans=spans,
            aliases=get_service_aliases(services),
            application=get_application_names(services),
            dropped={reason: count for reason, count in dropped.items() if count},
        )

    def _list_files(self, kind: FileKind) -> list[SourceFile]:
        directory = self.day_directory / kind
        if kind == "metric":
            return [SourceFile(path, self.alert_time) for path in sorted(directory.glob("[!.]*_metric.csv"))]
        minutes = [self.alert_time + timedelta(minutes=offset) for offset in MINUTE_OFFSETS]
        paths = [directory / f"{minute:%H_%M}_{kind}.csv" for minute in minutes]
        files = [SourceFile(path, self.alert_time) for path in paths if path.is_file()]
        healthy_sample = self._find_healthy_sample(kind)
        return [healthy_sample, *files] if healthy_sample else files

    def _find_healthy_sample(self, kind: FileKind) -> SourceFile | None:
        directory = self.day_directory.parent.parent / "construct_data" / self.day_directory.name / kind
        path = min(directory.glob(f"[0-2][0-9]_[0-5][0-9]_{kind}.csv"), default=None)
        if path is None:
            return None
        hours, minutes, _ = path.name.split("_")
        midnight = self.alert_time.replace(hour=0, minute=0, second=0)
        start_time = midnight + timedelta(hours=int(hours), minutes=int(minutes))
        return SourceFile(path, start_time - timedelta(seconds=HEALTHY_SAMPLE_SECONDS))

    def _read_table(
        self, kind: FileKind, read_file: Callable[[Path], pl.DataFrame], schema: pl.Schema, dropped: Counter[str]
    ) -> pl.DataFrame:
        """Concatenate the files of `kind` into a table of `schema`, and count skipped rows in `dropped`.

        `read_file` must return the columns `epoch_ns` and `pod`, with a null in either for a truncated row.
        """
        frames = []
        for path, time_origin in self._list_files(kind):
            try:
                rows = read_file(path)
            except (OSError, ValueError, pl.exceptions.PolarsError) as error:
                cause = str(error).partition("\n")[0]
                raise InputError(f"{path}: not a Nezha {kind} file ({cause}). Download it again.") from None
            frame = rows.drop_nulls(["epoch_ns", "pod"])
            dropped[f"torn {kind} rows"] += rows.height - frame.height
            frame = frame.with_columns(
                # NumPy divides exactly. polars may multiply by the reciprocal, which would change the fingerprint.
                time=(frame["epoch_ns"].to_numpy() - int(time_origin.timestamp()) * 10**9) / 1e9,
            )
            if kind == "metric":
                frame = frame.filter(pl.col("time").is_between(METRICS_START_SECONDS, METRICS_END_SECONDS))
            frames.append(frame)
        if not frames:
            return schema.to_frame()
        all_rows = pl.concat(frames, how="diagonal")
        pods = all_rows["pod"].unique()
        services = pods.str.replace(r"-[^-]+-[^-]+$", "")
        table = _drop_repeated_rows(all_rows).with_columns(
            service=pl.col("pod").replace_strict(pods, services, return_dtype=pl.String)
        )
        dropped[f"repeated {kind} rows"] += all_rows.height - table.height
        if kind == "metric":
            table = table.drop("epoch_ns", "pod").unpivot(index=["time", "service"], variable_name="metric")
        return table.select(schema.names()).cast(schema)


def _drop_repeated_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the first of each set of equal rows. Whole rows are compared only if their times and ids are equal."""
    keys = rows.select(pl.col("^(epoch_ns|trace_id|span_id)$")).hash_rows()
    sorted_keys = np.sort(keys.to_numpy())
    repeated_keys = pl.Series(sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]])
    indices = keys.is_in(repeated_keys.implode()).arg_true()
    repeated_indices = indices.filter(rows[indices].select(~pl.struct(pl.all()).is_first_distinct()).to_series())
    is_kept = np.ones(rows.height, bool)
    is_kept[repeated_indices.to_numpy()] = False
    return rows.filter(is_kept)


def _read_csv_as_text(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, infer_schema=False, **CSV_OPTIONS)


def _read_metrics(path: Path) -> pl.DataFrame:
    # `TimeStamp` is wrong in a tenth of one day's rows, and the Node columns describe the host, not the pod.
    # At a few requests a minute, P95 and P99 only repeat P90 with more noise. RCAEval also stops at P90.
    metric_columns = pl.exclude("Time", "TimeStamp", "PodName", "^Node.*$", "^.*LatencyP9[59].*$")
    return _read_csv_as_text(path).select(
        metric_columns.cast(pl.Float64, strict=False).fill_nan(None),
        epoch_ns=pl.col("Time").str.head(19).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False).dt.epoch("ns"),
        pod="PodName",
    )


def _read_spans(path: Path) -> pl.DataFrame:
    number_types = {"Duration": pl.Float64(), "StartTimeUnixNano": pl.Int64()}
    rows = pl.read_csv(path, infer_schema=False, schema_overrides=number_types, ignore_errors=True, **CSV_OPTIONS)
    duration = pl.Series(rows["Duration"].to_numpy() / 1e6, nan_to_null=True)
    return rows.select(
        epoch_ns=pl.when(duration.is_not_null()).then("StartTimeUnixNano"),
        pod="PodName",
        operation="OperationName",
        duration=duration,
        error=False,  # Nezha records no status.
        trace_id="TraceID",
        span_id="SpanID",
        parent_id=pl.when(pl.col("ParentID") != "root").then("ParentID"),
    )


def _read_logs(path: Path) -> pl.DataFrame:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        if file.readline().removesuffix("\n") != LOG_HEADER:
            raise ValueError(f"its header is not {LOG_HEADER}")
    # The last column is a quoted JSON envelope. Splitting each line keeps a truncated row from consuming the next rows.
    lines = pl.scan_csv(
        path, separator="\0", quote_char=None, infer_schema=False, new_columns=["line"], **CSV_OPTIONS
    ).drop_nulls()
    fields = pl.col("line").str.splitn(",", len(LOG_FIELDS)).struct.rename_fields(LOG_FIELDS)
    is_complete = (
        pl.col("envelope").str.starts_with('"{') & pl.col("envelope").str.ends_with('}"') & (pl.col("pod") != "")
    )
    envelope = pl.col("envelope").str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    text = pl.col("text")
    json_text = pl.when(text.str.starts_with("{")).then(text)  # Some services log JSON inside the envelope.
    level = pl.coalesce(json_text.str.json_path_match("$.severity"), text.str.extract(LOG_PREFIX_PATTERN))
    message = pl.coalesce(json_text.str.json_path_match("$.message"), text.str.replace(LOG_PREFIX_PATTERN, ""))
    # `TimeUnixNano` is far in the past in the rows whose `Timestamp` lacks a time zone.
    timestamp = pl.when(text.is_not_null()).then(pl.col("timestamp").str.strip_suffix("Z"))
    return (
        lines.select(fields)
        .unnest("line")
        .with_columns(text=pl.when(is_complete).then(envelope.str.json_path_match("$.log")))
        .select(
            "pod",
            "envelope",  # Distinguishes a duplicate row from a message that was logged twice.
            epoch_ns=timestamp.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="ns", strict=False).dt.epoch("ns"),
            trace_id=pl.col("trace_id").replace("", None),
            level=level.str.to_lowercase(),
            message=message.str.replace(r"TraceID: ?[0-9a-f]* SpanID: ?[0-9a-f]* ?", "").str.strip_chars(),
        )
        .collect(engine="streaming")
    )

"""Writes a simulated incident as the files of an RCAEval case."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import orjson
import polars as pl

from rcalab.datasets.readers.rcaeval import (
    ALERT_FILE_NAME,
    MARKER_FILE_NAME,
    MARKER_FORMAT_VERSION,
    find_case_files,
    read_incident,
)
from rcalab.datasets.simulation.metrics import RATE_WINDOW_SECONDS
from rcalab.errors import InputError
from rcalab.files import read_versioned_json, write_json
from rcalab.telemetry.incident import Incident

LAYOUTS = ("zenodo", "figshare", "huggingface")
METRICS_WINDOW_SECONDS = 720  # On each side of the alert, as in RCAEval.
SIMULATED_WINDOW_SECONDS = METRICS_WINDOW_SECONDS + RATE_WINDOW_SECONDS  # The first scrape needs a full rate window.
GRPC_INTERNAL_STATUS = 13.0  # RCAEval stores status codes as floats.


@dataclass(frozen=True, kw_only=True)
class CaseWriter:
    """Writes cases under `root` in one of LAYOUTS. Each has a marker file that records `settings_hash`."""

    root: Path
    layout: str
    settings_hash: str

    def get_case_directory(self, case_name: str) -> Path:
        if self.layout != "zenodo":
            return self.root / case_name
        suite, service, fault, repeat = case_name.split("_")
        return self.root / suite / f"{service}_{fault}" / repeat

    def has_case(self, case_name: str) -> bool:
        """Return whether the case exists with this `settings_hash`."""
        marker_path = self.get_case_directory(case_name) / MARKER_FILE_NAME
        marker = read_versioned_json(marker_path, MARKER_FORMAT_VERSION) if marker_path.exists() else {}
        return marker.get("settings") == self.settings_hash

    def write_case(self, case_name: str, incident: Incident, epoch: int) -> None:
        """Write `incident` atomically, with its alert at `epoch` in Unix seconds.

        An existing directory is never modified. Raises InputError unless it contains the same case.
        """
        directory = self.get_case_directory(case_name)
        marker = {
            "version": MARKER_FORMAT_VERSION,
            "settings": self.settings_hash,
            "aliases": incident.aliases,
            "application": incident.application,
        }
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=directory.parent) as temporary_directory:
                staging_directory = Path(temporary_directory) / "case"
                write_json(staging_directory / MARKER_FILE_NAME, marker)
                (staging_directory / ALERT_FILE_NAME).write_text(str(epoch), encoding="utf-8")
                self._write_tables(incident, epoch, staging_directory)
                if not directory.exists():
                    staging_directory.rename(directory)
                elif not _is_same_case(directory, staging_directory):
                    raise InputError(
                        f"{directory}: exists, but was not simulated with these settings and this version of the "
                        "simulator. Choose an empty directory."
                    )
        except OSError as error:
            raise InputError(f"{directory}: cannot be written ({error}). Choose another directory.") from None

    def _write_tables(self, incident: Incident, epoch: int, directory: Path) -> None:
        metrics = _convert_metrics(incident.metrics, epoch)
        logs = _convert_logs(incident.logs, epoch, self.layout)
        traces = _convert_spans(incident.spans, epoch)
        if self.layout == "huggingface":
            metrics.lazy().sink_parquet(directory / "metrics.parquet")
            logs.sink_parquet(directory / "logs.parquet")
            traces.sink_parquet(directory / "traces.parquet")
            return
        logs.sink_csv(directory / "logs.csv")
        traces.sink_csv(directory / "traces.csv")
        if self.layout == "zenodo":
            metrics.lazy().sink_csv(directory / "simple_metrics.csv")
        else:
            pairs_by_name = {name: metrics.select("time", name).rows() for name in metrics.columns[1:]}
            (directory / "metrics.json").write_bytes(orjson.dumps(pairs_by_name))


def _is_same_case(first: Path, second: Path) -> bool:
    """Compare two case directories by content, because `settings_hash` changes with any edit of the simulator."""
    first_names, second_names = ([path.name for path in find_case_files(case).values()] for case in (first, second))
    return first_names == second_names and read_incident(first).fingerprint == read_incident(second).fingerprint


def _convert_to_microseconds(column: str, epoch: int = 0) -> pl.Expr:
    return (pl.col(column) * 1e6).round().cast(pl.Int64) + epoch * 10**6


def _format_time_of_day(epoch: int) -> pl.Expr:
    return pl.from_epoch(_convert_to_microseconds("time", epoch), "us").dt.to_string("%H:%M")


def _convert_metrics(metrics: pl.DataFrame, epoch: int) -> pl.DataFrame:
    """Return a wide table with a row for every second, which repeats the latest scrape."""
    metrics = metrics.with_columns(pl.col("time").cast(pl.Int64), name=pl.col("service") + "_" + pl.col("metric"))
    scrapes = metrics.pivot("name", index="time", values="value")
    seconds = pl.DataFrame({"time": range(-METRICS_WINDOW_SECONDS, METRICS_WINDOW_SECONDS + 1)})
    return seconds.join_asof(scrapes, on="time").with_columns(pl.col("time") + epoch)


def _convert_logs(logs: pl.DataFrame, epoch: int, layout: str) -> pl.LazyFrame:
    microseconds = _convert_to_microseconds("time", epoch)
    if layout != "zenodo":
        return logs.lazy().select(timestamp=microseconds // 10**6, container_name="service", message="message")
    return logs.lazy().select(
        time=_format_time_of_day(epoch),
        timestamp=microseconds * 1000,
        container_name="service",
        message="message",
        level="level",
        req_path=pl.lit(None, pl.String),
        error=pl.lit(None, pl.String),
    )


def _convert_spans(spans: pl.DataFrame, epoch: int) -> pl.LazyFrame:
    return spans.lazy().select(
        time=_format_time_of_day(epoch),
        traceID="trace_id",
        spanID="span_id",
        serviceName="service",
        methodName=pl.lit(None, pl.String),
        operationName="operation",
        startTimeMillis=_convert_to_microseconds("time", epoch) // 1000,
        startTime=_convert_to_microseconds("time", epoch),
        duration=_convert_to_microseconds("duration"),
        statusCode=pl.col("error") * GRPC_INTERNAL_STATUS,
        parentSpanID="parent_id",
    )

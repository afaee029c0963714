"""Reads the cases of Cloud-OpsBench (github.com/LLM4Ops/Cloud-OpsBench) that have metrics."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import orjson
import polars as pl

from rcalab.datasets.dataset import Case, compute_file_signature
from rcalab.datasets.readers.service_aliases import get_application_names, get_service_aliases
from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import METRICS_SCHEMA

METRICS_PATH = "raw_data/metrics.csv"
ALERT_PATH = "raw_data/alert.json"
COLUMN_PATTERN = r"^(?<service>.+)-(?<metric>[^-]+)$"  # Only the service's name contains hyphens.


def is_dataset(directory: Path) -> bool:
    return bool(_find_case_directories(directory))


def list_cases(directory: Path) -> list[Case]:
    """Return the cases with metrics under `directory`. The others have only Kubernetes state."""
    cases = []
    for case_directory in _find_case_directories(directory):
        root_cause, fault = _read_label(case_directory / "metadata.json")
        system, category, number = case_directory.parts[-3:]
        files = IncidentFiles(case_directory)
        cases.append(
            Case(
                name=f"cloud-opsbench-{system}-{category}-{number}",
                system=system,
                truth=root_cause,
                fault=fault,
                group=f"{system}/{root_cause}/{fault}",
                load=files.read_incident,
                compute_signature=files.compute_signature,
            )
        )
    return cases


def _find_case_directories(directory: Path) -> list[Path]:
    """Return the cases under `directory`, which is the repository root, benchmark, a system or a category."""
    case_directories = [
        path.parent.parent
        for prefix in ("benchmark/*/*/", "*/*/", "*/", "")
        for path in directory.glob(f"{prefix}[0-9]*/{METRICS_PATH}")
    ]
    return sorted(case_directories, key=lambda path: (path.parent, len(path.name), path.name))


def _read_label(path: Path) -> tuple[str, str]:
    """Return the name of the faulty service or node, and the kind of fault."""
    try:
        result = orjson.loads(path.read_text(encoding="utf-8-sig"))["result"]
        return result["fault_object"].rpartition("/")[2], str(result["root_cause"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: not a Cloud-OpsBench label ({error!r}). It must have result.fault_object and result.root_cause. "
            "Download it again."
        ) from None


@dataclass(frozen=True)
class IncidentFiles:
    """The telemetry files of one case."""

    directory: Path

    def compute_signature(self) -> str:
        paths = (self.directory / name for name in (METRICS_PATH, ALERT_PATH))
        return compute_file_signature(path for path in paths if path.is_file())

    def read_incident(self) -> Incident:
        alert_time = _read_alert_time(self.directory / ALERT_PATH)
        path = self.directory / METRICS_PATH
        try:
            table = pl.read_csv(path, infer_schema=False, glob=False)
            metrics = (
                table.with_columns((pl.col("time").str.to_datetime() - alert_time).dt.total_seconds())
                .unpivot(index="time")
                .with_columns(pl.col("variable").str.extract_groups(COLUMN_PATTERN))
                .unnest("variable")
                .select(METRICS_SCHEMA.names())
                .cast(METRICS_SCHEMA)
            )
        except (OSError, pl.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{path}: not a Cloud-OpsBench metrics file ({cause}). Download it again.") from None
        if metrics.is_empty() or metrics["service"].has_nulls():
            raise InputError(f"{path}: expected rows with `time` and <service>-<metric> columns. Download it again.")
        services = set(metrics["service"].unique())
        return Incident(
            metrics=metrics, aliases=get_service_aliases(services), application=get_application_names(services)
        )


def _read_alert_time(path: Path) -> datetime:
    """Return the start of the earliest alert. The rest of the file nearly always names the root cause."""
    try:
        alerts = orjson.loads(path.read_text(encoding="utf-8-sig"))["alerts"]
        return min(datetime.fromisoformat(alert["time_range"].partition("~")[0].strip()) for alert in alerts)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: not a Cloud-OpsBench alert file ({error!r}). It must list alerts, each with a time_range. "
            "Download it again."
        ) from None

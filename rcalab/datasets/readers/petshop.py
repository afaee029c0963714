"""Reads the issues that Hardt et al. published as PetShop (github.com/amazon-science/petshop-root-cause-analysis)."""

import csv
from dataclasses import dataclass
from pathlib import Path

import orjson
import polars as pl

from rcalab.datasets.dataset import Case, compute_file_signature
from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import METRICS_SCHEMA, Alert

SYSTEM_NAME = "petshop"
DEFAULT_STATISTICS = {"Average", "Sum"}  # Omitted from a metric's name.


def is_dataset(directory: Path) -> bool:
    return bool(_find_issue_directories(directory))


def list_cases(directory: Path) -> list[Case]:
    """Return a case for each issue under `directory`. Its fault is the alerted metric: latency or availability."""
    cases = []
    for issue_directory in _find_issue_directories(directory):
        root_cause, files = _read_target(issue_directory / "target.json")
        scenario, split, issue = issue_directory.parts[-3:]
        cases.append(
            Case(
                name=f"petshop-{scenario}-{split}-{issue.removeprefix('issue_')}",
                system=SYSTEM_NAME,
                truth=root_cause,
                fault=str(files.alert.metric),
                group=f"{SYSTEM_NAME}/{root_cause}/{files.alert.metric}",
                load=files.read_incident,
                compute_signature=files.compute_signature,
            )
        )
    return cases


def _find_issue_directories(directory: Path) -> list[Path]:
    """Return the issues under `directory`, which is the repository root, dataset or the directory of one scenario."""
    issue_directories = [
        path.parent
        for prefix in ("dataset/*/", "*/", "")
        for split in ("test", "train")
        for path in directory.glob(f"{prefix}{split}/issue_*/target.json")
    ]
    return sorted(issue_directories, key=lambda path: (path.parent, len(path.name), path.name))


@dataclass(frozen=True)
class IncidentFiles:
    """The telemetry files of one issue, and its alert."""

    metrics_path: Path
    graph_path: Path
    alert: Alert
    alert_epoch: float

    def compute_signature(self) -> str:
        paths = (path for path in (self.metrics_path, self.graph_path) if path.is_file())
        return compute_file_signature(paths, [self.alert.service, self.alert.metric, self.alert_epoch])

    def read_incident(self) -> Incident:
        metrics = _read_metrics(self.metrics_path, self.alert_epoch)
        return Incident(metrics=metrics, call_graph=_read_call_graph(self.graph_path), alerted=self.alert)


def _read_target(path: Path) -> tuple[str, IncidentFiles]:
    """Return the root cause and the files of an issue. `metadata` reveals the root cause, so it is not read."""
    try:
        content = orjson.loads(path.read_text(encoding="utf-8-sig"))
        target = content["target"]
        files = IncidentFiles(
            metrics_path=path.with_name("metrics.csv"),
            graph_path=path.parents[2] / "graph.csv",
            alert=Alert(target["node"], _format_metric_name(target["metric"], target["agg"])),
            alert_epoch=float(target["timestamp"]),
        )
        return content["root_cause"]["node"], files
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path}: not a PetShop target ({error!r}). It must have root_cause.node, and a target with node, metric, "
            "agg and timestamp. Download it again."
        ) from None


def _format_metric_name(metric: str, statistic: str) -> str:
    return metric if statistic in DEFAULT_STATISTICS else f"{metric}-{statistic}"


def _read_csv_rows(path: Path) -> list[list[str]]:
    return [row for row in csv.reader(path.read_text(encoding="utf-8-sig").splitlines()) if row]


def _read_metrics(path: Path, alert_epoch: float) -> pl.DataFrame:
    """Read a table whose three header rows are the node, the metric and the statistic."""
    try:
        nodes, metrics, statistics, *rows = _read_csv_rows(path)
        names = list(map(_format_metric_name, metrics, statistics, strict=True))
        samples = [
            (float(row[0]) - alert_epoch, node, name, float(value) if value else None)
            for row in rows
            if any(row[1:])  # The row that names the index has no values.
            for node, name, value in zip(nodes[1:], names[1:], row[1:], strict=True)
        ]
        if not samples:
            raise ValueError("it has no samples")
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path}: not a PetShop metrics file ({error}). Download it again.") from None
    return pl.DataFrame(samples, METRICS_SCHEMA, orient="row")


def _read_call_graph(path: Path) -> dict[str, tuple[str, ...]]:
    """Read an adjacency matrix, in which the row calls the column."""
    try:
        (_, *nodes), *rows = _read_csv_rows(path)
        callees_by_caller = {
            caller: tuple(callee for callee, weight in zip(nodes, weights, strict=True) if float(weight))
            for caller, *weights in rows
        }
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path}: not a PetShop call graph ({error}). Download it again.") from None
    return {caller: callees for caller, callees in callees_by_caller.items() if callees}

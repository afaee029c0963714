"""The BARO baseline (Pham et al., FSE 2024), with the preprocessing that RCAEval applies."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rcalab.telemetry.incident import Incident

WINDOW_SAMPLES = 600  # On each side of the alert.
MIN_INTERQUARTILE_RANGE = 10 * np.finfo(float).eps
# RCAEval drops the median latency. The other metrics never occur in its tables, and would penalize BARO, because they
# depend on a service's neighbours.
EXCLUDED_METRIC_PATTERN = r"^latency-50$|(?i)client.?latency|syscall|network"


def rank_with_baro(incident: Incident) -> list[str]:
    """Rank names by their highest metric score. As in RCAEval, the result can include names that are not services."""
    metrics = incident.metrics.filter(
        ~pl.col("metric").str.contains(EXCLUDED_METRIC_PATTERN),
        pl.col("time").is_finite(),
        pl.col("service").is_not_null(),
    )
    times = metrics["time"].unique().sort().to_numpy()
    alert_index = int(np.searchsorted(times, 0))
    scores = []
    for (service, metric), samples in metrics.group_by("service", "metric", maintain_order=True):
        values = _fill_forward(samples, times)
        if metric == "mem":
            values = values / 1e6  # RCAEval converts bytes to megabytes.
        before = values[:alert_index][-WINDOW_SAMPLES:]
        after = values[alert_index:][:WINDOW_SAMPLES]
        if before.size and after.size and np.ptp(before) and np.ptp(after):
            scores.append((str(service), _compute_robust_score(before, after)))
    scores.sort(key=lambda pair: -pair[1])
    return list(dict.fromkeys(_get_database_owner(name, incident) for name, _ in scores))


def _fill_forward(samples: pl.DataFrame, times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the latest finite value of `samples` at each of `times`, or zero before the first one."""
    samples = samples.filter(pl.col("value").is_finite()).sort("time", maintain_order=True)
    indices = np.searchsorted(samples["time"].to_numpy(), times, "right")
    values: NDArray[np.float64] = np.append(0, samples["value"].to_numpy())
    return values[indices]


def _compute_robust_score(before: NDArray[np.float64], after: NDArray[np.float64]) -> float:
    """Return the maximum of `after`, scaled by the median and interquartile range of `before`."""
    lower_quartile, median, upper_quartile = np.percentile(before, [25, 50, 75])
    scale = float(upper_quartile - lower_quartile)
    if scale < MIN_INTERQUARTILE_RANGE:
        scale = 1
    return float((after.max() - median) / scale)


def _get_database_owner(name: str, incident: Incident) -> str:
    """Return `carts` for `carts-db` if `carts` is a service of `incident`, and otherwise `name`."""
    owner = name.replace("-db", "")
    return owner if owner in incident.services else name

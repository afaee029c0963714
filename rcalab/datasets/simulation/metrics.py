"""The metrics that a scraper would record of simulated traffic. Arrays are indexed by service and then by scrape."""

from typing import NamedTuple

import numpy as np
import polars as pl

from rcalab.datasets.simulation.system import BoolArray, DisturbanceKind, FloatArray, IntArray
from rcalab.datasets.simulation.traffic import Traffic
from rcalab.telemetry.schema import METRICS_SCHEMA

SCRAPE_INTERVAL_SECONDS = 15
# Rates are averaged over this window, so the first samples after the alert are still close to their baseline values.
RATE_WINDOW_SECONDS = 60
SCRAPES_PER_WINDOW = RATE_WINDOW_SECONDS // SCRAPE_INTERVAL_SECONDS
REQUESTS_PER_SECOND = 60  # Counts are scaled to this rate, however many requests are simulated.
# Quantiles are estimated from a histogram, as in Prometheus.
BUCKET_RATIO = 1.4
BUCKET_BOUNDS_SECONDS = 1e-4 * BUCKET_RATIO ** np.arange(36)
MISSED_SCRAPE_PROBABILITY = 0.002
UNREACHABLE_INTENSITY = 0.9  # From this intensity of "down", a service reports no resource metrics.
PAGE_BYTES = 4096


class RequestStatistics(NamedTuple):
    """Averages over the rate window, as the callers of each service observe them."""

    request_rate: FloatArray
    error_rate: FloatArray
    in_flight: FloatArray
    latency_histogram: FloatArray  # Its third axis is the bucket.


def record_metrics(traffic: Traffic) -> pl.DataFrame:
    """Return the metrics table: resource metrics for every service, and request metrics except for data stores."""
    interval_starts = np.arange(-traffic.window_seconds, traffic.window_seconds, SCRAPE_INTERVAL_SECONDS, dtype=float)
    # The first scrape is recorded when a full rate window has passed.
    times = interval_starts[SCRAPES_PER_WINDOW - 1 :] + SCRAPE_INTERVAL_SECONDS
    statistics = _compute_request_statistics(traffic, interval_count=len(interval_starts))
    resource_metrics = _generate_resource_metrics(traffic, times, statistics)
    request_metrics = {
        "workload": statistics.request_rate,
        "error": statistics.error_rate,
        "latency-50": _estimate_quantile(statistics.latency_histogram, 0.5),
        "latency-90": _estimate_quantile(statistics.latency_histogram, 0.9),
    }
    series = {
        (name, metric): values[service_index]
        for metric, values in (resource_metrics | request_metrics).items()
        for service_index, (name, service) in enumerate(traffic.system.services.items())
        if metric in resource_metrics or not service.is_store
    }
    values = np.concatenate(list(series.values()))
    values[traffic.rng.random(len(values)) < MISSED_SCRAPE_PROBABILITY] = np.nan
    labels = pl.DataFrame(list(series), ["service", "metric"], orient="row")
    return (
        labels.gather(np.arange(len(series)).repeat(len(times)))
        .with_columns(time=np.tile(times, len(series)), value=pl.Series(values, nan_to_null=True))
        .select(METRICS_SCHEMA.names())
    )


def _compute_request_statistics(traffic: Traffic, interval_count: int) -> RequestStatistics:
    names = list(traffic.system.services)
    calls = traffic.calls
    service_indices = np.array([names.index(edge.service) for edge in traffic.edge_indices])[calls.edge_index]
    # One extra interval collects the calls that end after the recording.
    intervals = np.minimum((calls.client_end + traffic.window_seconds) // SCRAPE_INTERVAL_SECONDS, interval_count)
    bins = service_indices * (interval_count + 1) + intervals.astype(int)
    scrape_count = interval_count - SCRAPES_PER_WINDOW + 1
    scale = REQUESTS_PER_SECOND * 2 * traffic.window_seconds / traffic.baseline_request_count / RATE_WINDOW_SECONDS

    def compute_rate(
        bins: IntArray, weights: FloatArray | BoolArray | None = None, bucket_count: int = 1
    ) -> FloatArray:
        totals = np.bincount(bins, weights, minlength=len(names) * (interval_count + 1) * bucket_count)
        by_interval = totals.reshape(len(names), -1, bucket_count)
        window_totals = sum(by_interval[:, lag : lag + scrape_count] for lag in range(SCRAPES_PER_WINDOW))
        return np.asarray(window_totals * scale).squeeze()

    durations = calls.client_end - calls.client_start
    bucket_count = len(BUCKET_BOUNDS_SECONDS)
    buckets = np.minimum(np.searchsorted(BUCKET_BOUNDS_SECONDS, durations), bucket_count - 1)
    return RequestStatistics(
        request_rate=compute_rate(bins),
        error_rate=compute_rate(bins, calls.client_failed),
        in_flight=compute_rate(bins, durations),  # Little's law.
        latency_histogram=compute_rate(bins * bucket_count + buckets, bucket_count=bucket_count),
    )


def _estimate_quantile(histogram: FloatArray, quantile: float) -> FloatArray:
    """Interpolate `quantile` linearly within its bucket. The result is NaN if there were no requests."""
    cumulative = histogram.cumsum(axis=2)
    rank = cumulative[..., -1:] * quantile
    bucket = (cumulative < rank).sum(axis=2, keepdims=True)
    with np.errstate(invalid="ignore"):
        fraction_above = (np.take_along_axis(cumulative, bucket, 2) - rank) / np.take_along_axis(histogram, bucket, 2)
    return np.asarray(BUCKET_BOUNDS_SECONDS[bucket] * (1 - fraction_above * (1 - 1 / BUCKET_RATIO)))[..., 0]


def _compute_intensities(traffic: Traffic, kind: DisturbanceKind, times: FloatArray) -> FloatArray:
    intensities = (traffic.compute_intensity(name, kind, times) for name in traffic.system.services)
    return np.array([np.broadcast_to(intensity, times.shape) for intensity in intensities])


def _compute_mean_intensities(traffic: Traffic, kind: DisturbanceKind, times: FloatArray) -> FloatArray:
    """Return the mean intensity over the rate window that ends at each of `times`."""
    lags = np.arange(SCRAPE_INTERVAL_SECONDS / 2, RATE_WINDOW_SECONDS, SCRAPE_INTERVAL_SECONDS)
    return np.asarray(_compute_intensities(traffic, kind, times - lags[:, None]).mean(axis=1))


def _generate_resource_metrics(
    traffic: Traffic, times: FloatArray, statistics: RequestStatistics
) -> dict[str, FloatArray]:
    """Return cpu in percent, mem in bytes, diskio in bytes per second, and the socket count."""
    services = list(traffic.system.services.values())

    def generate_correlated_noise(spread: float) -> FloatArray:
        """Return log-normal factors that are correlated over one rate window."""
        walk = traffic.rng.normal(0, spread / 2, (len(services), len(times) + SCRAPES_PER_WINDOW)).cumsum(axis=1)
        return np.asarray(np.exp(walk[:, SCRAPES_PER_WINDOW:] - walk[:, :-SCRAPES_PER_WINDOW]))

    def draw_per_service(low: float, high: float) -> FloatArray:
        return traffic.rng.uniform(low, high, (len(services), 1))

    calls_per_request = traffic.system.compute_calls_per_request().values()
    relative_load = statistics.request_rate / np.array([[REQUESTS_PER_SECOND * count] for count in calls_per_request])
    disk_stress = _compute_mean_intensities(traffic, "disk", times)

    cpu = np.array([[service.get_stack().cpu_percent] for service in services]) * draw_per_service(0.5, 1.8)
    cpu = cpu * (0.5 + 0.5 * relative_load)
    # Stress on memory, disks or sockets also consumes CPU time.
    cpu += (
        100 * _compute_mean_intensities(traffic, "cpu", times) ** 2
        + 20 * _compute_mean_intensities(traffic, "mem", times) ** 2
        + 25 * disk_stress**2
        + 30 * _compute_mean_intensities(traffic, "socket", times) ** 2
    )

    heap = np.array([[service.get_stack().memory_megabytes * 1e6] for service in services]) * draw_per_service(0.7, 1.4)
    # Garbage collection gives the heap a sawtooth shape.
    amplitude = draw_per_service(0, 0.06)
    period_seconds = draw_per_service(100, 900)
    phase = draw_per_service(0, 1)
    heap = heap * (1 + amplitude * ((times / period_seconds + phase) % 1))

    cpu = np.minimum(cpu * generate_correlated_noise(0.08), 100)
    memory = (
        heap * generate_correlated_noise(0.004)
        + 8e8 * _compute_intensities(traffic, "mem", times) ** 2
        + 2e8 * disk_stress**2
        + 1e5 * statistics.in_flight
    )

    is_store = np.array([[service.is_store] for service in services])
    healthy_disk_io = np.where(is_store, 6e4 * relative_load, 2e3) * draw_per_service(0.3, 2)
    disk_io = (healthy_disk_io + 4e7 * disk_stress**3) * generate_correlated_noise(0.4)

    idle_sockets = draw_per_service(3, 12) * generate_correlated_noise(0.04)
    sockets = idle_sockets + statistics.in_flight + 60 * _compute_intensities(traffic, "socket", times) ** 2

    metrics = {
        "cpu": cpu,
        "mem": (memory / PAGE_BYTES).round() * PAGE_BYTES,
        "diskio": disk_io,
        "socket": sockets.round(),
    }
    is_reachable = _compute_intensities(traffic, "down", times) < UNREACHABLE_INTENSITY
    return {metric: np.where(is_reachable, values, np.nan) for metric, values in metrics.items()}

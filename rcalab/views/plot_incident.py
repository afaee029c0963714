"""Figures of one incident's telemetry."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from rcalab.analysis.intervals import FloatArray
from rcalab.caveats import SIMULATED_NOTICE
from rcalab.errors import InputError, format_suggestion
from rcalab.telemetry.anomalies.log_patterns import ERROR_LEVEL_PATTERN
from rcalab.telemetry.anomalies.scoring import MIN_RELATIVE_NOISE, ZERO_BASELINE_NOISE_RATIO
from rcalab.telemetry.formatting import format_number
from rcalab.telemetry.incident import Incident
from rcalab.views.plot_style import (
    ANNOTATION_COLOR,
    COLORS,
    annotate_axes,
    estimate_label_width,
    label_rows,
    prepare_axes,
)

MAX_BIN_COUNT = 40
MAX_SERIES_COUNT = 24
MAX_COLOR_DEVIATION = 20  # The top of the color scale.
PANEL_HEIGHT = 0.95  # As a fraction of the axes. The rest holds the panels' titles.
SOURCES = ("metrics", "logs", "traces")
SERIES_KEY = ("source", "service", "name")
TIME_LABEL = "Seconds from the alert"


@dataclass(frozen=True)
class BinnedSeries:
    # Columns: SERIES_KEY, `bin` (an index into `bin_edges`), `value`, and `deviation` from the pre-alert median in
    # units of the pre-alert noise.
    values: pl.DataFrame
    bin_edges: FloatArray

    @property
    def bin_count(self) -> int:
        return len(self.bin_edges) - 1


def incident(incident: Incident, service: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot when each service's telemetry deviated from its baseline or, with `service`, that service's time series."""
    if service is not None and service not in incident.services:
        suggestion = format_suggestion(service, incident.services)
        raise InputError(f"service={service!r} is not a service of this incident.{suggestion}")
    caveat = SIMULATED_NOTICE if incident.simulated else ""
    series = _build_series(incident, incident.services if service is None else (service,))
    if series.values.is_empty():
        return annotate_axes(
            prepare_axes(ax, width=6, height=2),
            title="Telemetry around the alert",
            xlabel="",
            caption=[caveat],
            empty_message="No metrics, logs or traces.",
        )
    if service is None:
        return _draw_overview(series, incident.services, caveat, ax)
    return _draw_service(series, service, caveat, ax)


def _build_series(incident: Incident, services: tuple[str, ...]) -> BinnedSeries:
    """Return the time series of `services`, in equal bins with an edge at the alert."""
    metrics = incident.metrics.filter(pl.col("value").is_finite())
    times = pl.concat([table["time"] for table in (metrics, incident.logs, incident.spans)])
    start, end = np.array([times.min() or 0, times.max() or 0], float)
    # Bins that are narrower than the metrics' sampling interval would be empty.
    sample_count = metrics.group_by("service", "metric").len()["len"].to_numpy().max(initial=0)
    bin_count = min(MAX_BIN_COUNT, sample_count - 1) if sample_count > 1 else MAX_BIN_COUNT
    bin_seconds = max(end - start, 1) / bin_count
    first_bin = math.floor(start / bin_seconds)
    last_bin = math.floor(end / bin_seconds)
    time_bin = (pl.col("time") / bin_seconds).floor().clip(first_bin, last_bin).cast(pl.Int64).alias("bin")

    def aggregate_series(source: str, table: pl.DataFrame, name: str, value: pl.Expr) -> pl.DataFrame:
        values = table.group_by("service", time_bin).agg(value=value.cast(pl.Float64))
        return values.with_columns(source=pl.lit(source), name=pl.lit(name))

    # Recordings have gaps. A rate would drop in a partly recorded bin, and a share does not.
    logs = incident.logs.with_columns(share=1 / pl.len().over(time_bin))
    is_error = pl.col("level").str.contains(ERROR_LEVEL_PATTERN).fill_null(False)
    tables = [
        metrics.group_by("service", time_bin, name="metric").agg(pl.mean("value"), source=pl.lit("metrics")),
        aggregate_series("logs", logs, "share of all services' lines", pl.sum("share")),
        aggregate_series("logs", logs, "share of lines at error level", is_error.mean()),
        aggregate_series("traces", incident.spans, "mean span duration (s)", pl.mean("duration")),
        aggregate_series("traces", incident.spans, "share of spans that failed", pl.mean("error")),
    ]
    values = (
        pl.concat(tables, how="diagonal")
        .drop_nulls()
        .filter(pl.col("service").is_in(services))
        .with_columns(deviation=_compute_deviation().over(SERIES_KEY))
        .with_columns(pl.col("bin") - first_bin)
        .sort(*SERIES_KEY, "bin")
    )
    return BinnedSeries(values, bin_seconds * np.arange(first_bin, last_bin + 2))


def _compute_deviation() -> pl.Expr:
    value = pl.col("value")
    pre_alert_values = value.filter(pl.col("bin") < 0)
    baseline = pre_alert_values.median().fill_null(0)
    noise = pl.max_horizontal(
        pre_alert_values.std(), MIN_RELATIVE_NOISE * baseline.abs(), ZERO_BASELINE_NOISE_RATIO * value.abs().max()
    )
    return ((value - baseline).abs() / noise).fill_nan(0)


def _draw_overview(series: BinnedSeries, services: tuple[str, ...], caveat: str, ax: Axes | None) -> Axes:
    """Draw a heat map per source, of each service's largest deviation in each bin."""
    ax = prepare_axes(ax, width=8 + estimate_label_width(services), height=2 + 0.18 * max(len(services), 8))
    label_rows(ax, services)
    ax.spines[:].set_visible(False)
    ax.tick_params(axis="x", bottom=False, labelbottom=False)
    row_edges = np.arange(len(services) + 1) - 0.5
    for index, source in enumerate(SOURCES):
        deviations = series.values.filter(source=source).group_by("service", "bin").agg(pl.max("deviation"))
        grid = np.full((len(services), series.bin_count), np.nan)
        for service, bin_index, deviation in deviations.iter_rows():
            grid[services.index(service), bin_index] = deviation
        panel = ax.inset_axes((0.34 * index, 0, 0.32, PANEL_HEIGHT))
        mesh = panel.pcolormesh(
            series.bin_edges, row_edges, grid, cmap="YlOrRd", vmin=0, vmax=MAX_COLOR_DEVIATION, rasterized=True
        )
        panel.axvline(0, color="black", linewidth=0.8)
        panel.set(yticks=[], ylim=(row_edges[-1], row_edges[0]))
        panel.tick_params(labelsize=8)
        panel.locator_params(axis="x", nbins=4, prune="both")
        panel.set_title(source if len(deviations) else f"no {source}", fontsize=9, pad=3)
    ax.set_ylim(row_edges[-1], row_edges[-1] - len(services) / PANEL_HEIGHT)  # Aligns the labels with the panels' rows.
    colorbar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.02, 0, 0.02, PANEL_HEIGHT)), extend="max")
    colorbar.set_label("Change (usual spreads)", fontsize=9)
    colorbar.ax.tick_params(labelsize=8)
    ax.xaxis.labelpad = 20
    caption = ["Each cell shows the series that is furthest from its level before the alert. White: no data.", caveat]
    return annotate_axes(ax, title="When each service changed", xlabel=TIME_LABEL, caption=caption)


def _draw_service(series: BinnedSeries, service: str, caveat: str, ax: Axes | None) -> Axes:
    """Draw a row for each of the MAX_SERIES_COUNT series that have the largest mean deviation."""
    tables = series.values.partition_by("source", "name")
    drawn_tables = sorted(tables, key=lambda table: -table["deviation"].to_numpy().mean())[:MAX_SERIES_COUNT]
    drawn_tables.sort(key=lambda table: (SOURCES.index(table["source"][0]), table["name"][0]))
    labels = [f"{table['source'][0]}: {table['name'][0]}" for table in drawn_tables]
    ax = prepare_axes(ax, width=6.2 + estimate_label_width(labels), height=1.6 + 0.36 * max(len(labels), 3))
    value_ranges = []
    for index, table in enumerate(drawn_tables):
        values = np.full(series.bin_count, np.nan)
        values[table["bin"].to_numpy()] = table["value"].to_numpy()
        minimum = min(0, np.nanmin(values))
        maximum = max(0, np.nanmax(values))
        row_bottom = index + 0.4  # The y axis points down.
        heights = row_bottom - 0.8 * (values - minimum) / ((maximum - minimum) or 1)
        color = COLORS[SOURCES.index(table["source"][0])]
        ax.stairs(heights, series.bin_edges, baseline=row_bottom, fill=True, color=color, alpha=0.25)
        ax.stairs(heights, series.bin_edges, baseline=None, color=color)
        value_ranges.append(f"{format_number(minimum)} to {format_number(maximum)}")
    label_rows(ax, labels, value_ranges)
    ax.axvline(0, color=ANNOTATION_COLOR, linewidth=0.8)
    ax.set_xlim(series.bin_edges[0], series.bin_edges[-1])
    caption = ["Each row has its own scale, given at the right.", caveat]
    if len(drawn_tables) < len(tables):
        caption.insert(0, f"These are the {len(drawn_tables)} of {len(tables)} series that moved most.")
    return annotate_axes(ax, title=f"The telemetry of {service}", xlabel=TIME_LABEL, caption=caption)

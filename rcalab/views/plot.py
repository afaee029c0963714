"""A study's figures. Each function draws statistics from `rcalab.analysis` on `ax`, or a new Axes, and returns it."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from rcalab.analysis import power as power_analysis
from rcalab.analysis.hypotheses import Contrast
from rcalab.analysis.results import Results
from rcalab.analysis.table import HEADINGS, format_cell, format_fractional_count
from rcalab.caveats import format_count
from rcalab.files import write_atomically
from rcalab.views.plot_accuracy import accuracy, accuracy_vs_cost, vote_curve
from rcalab.views.plot_failures import error_map, failure_classes
from rcalab.views.plot_incident import incident
from rcalab.views.plot_style import (
    ANNOTATION_COLOR,
    COLORS,
    GRID_COLOR,
    MAX_LABEL_LENGTH,
    add_legend,
    annotate_axes,
    estimate_label_width,
    get_arm_style,
    get_empty_message,
    get_error_bar,
    label_rows,
    prepare_axes,
    shorten_label,
)
from rcalab.views.tables import get_export_path

__all__ = [
    "accuracy",
    "accuracy_vs_cost",
    "contrasts",
    "error_map",
    "failure_classes",
    "incident",
    "power",
    "save",
    "selective_accuracy",
    "vote_curve",
]
MAX_INTERVAL_BANDS = 2  # More bands would hide each other.
# By file format. Without a date, equal results give equal files.
SAVE_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def contrasts(results: Results, *, ax: Axes | None = None) -> Axes:
    """Plot the declared contrasts as a forest plot, each over its equivalence margin."""
    table = results.comparisons()
    labels = [_format_contrast_label(results, contrast) for contrast in results.contrasts]
    metrics = " or ".join(sorted({HEADINGS[contrast.metric] for contrast in results.contrasts}))
    ax = prepare_axes(ax, width=6.4 + estimate_label_width(labels), height=1.7 + 0.42 * max(len(table), 2))
    for index, ((arm, *_), row) in enumerate(table.iterrows()):
        margin = 100 * row["margin"]
        if not np.isnan(margin):
            ax.barh(index, width=2 * margin, height=0.7, left=-margin, color="#e6e6e6")
        value, error = get_error_bar(row, "difference", scale=100)
        ax.errorbar(value, index, xerr=error, **get_arm_style(results, arm))
    verdicts = [
        f"{row.verdict}\nwon {format_fractional_count(row.won)}, lost {format_fractional_count(row.lost)} "
        f"of {row.incidents}; Holm p {format_cell('p', row.p_holm)}"
        for row in table.itertuples()
    ]
    label_rows(ax, labels, verdicts)
    x_limit = 1.08 * max(5, *map(abs, ax.get_xlim()))
    ax.set_xlim(-x_limit, x_limit)
    caption = [results.caveat]
    if len(table):
        ax.axvline(0, color=ANNOTATION_COLOR, linewidth=0.8, zorder=1)
        if table["margin"].notna().any():
            caption.insert(0, "Shaded: the margin within which a difference is too small to matter.")
    return annotate_axes(
        ax,
        title="Paired differences between arms",
        xlabel=f"Difference in {metrics} (points), with its 95% interval",
        caption=caption,
        empty_message="" if len(table) else "The study declares no contrast.",
    )


def _format_contrast_label(results: Results, contrast: Contrast) -> str:
    """Return the two arms' labels, on two lines if one would be too short for them."""
    arm, against = (
        shorten_label(results.get_label(name), MAX_LABEL_LENGTH - 10) for name in (contrast.arm, contrast.against)
    )
    suffix = "" if contrast.metric == "ac1" else f" ({HEADINGS[contrast.metric]})"
    separator = " " if len(arm + against + suffix) <= MAX_LABEL_LENGTH - 3 else "\n"
    return f"{arm}{separator}− {against}{suffix}"


def selective_accuracy(results: Results, *, ax: Axes | None = None) -> Axes:
    """Plot each signal's selective accuracy against coverage, with its interval at 70% coverage."""
    signals = results.list_available_signals()
    metrics = results.selective()
    curves = results.selective_curves()
    display_names = results.list_display_names()
    labels = [
        shorten_label(display_names.get(title, title)) + (" (constant)" if row["constant"] else "")
        for title, row in metrics.iterrows()
    ]
    ax = prepare_axes(ax, width=6 + estimate_label_width(labels), height=max(4.2, 1.5 + 0.19 * len(labels)))
    handles = []
    min_accuracy = 0.9
    for index, signal in enumerate(signals):
        curve = curves[curves["curve"] == index]
        row = metrics.iloc[index]
        style = get_arm_style(results, signal.arm)
        style["markersize"] = 4
        line_style: dict[str, Any] = style | {"linestyle": "-" if signal.signal == "confidence" else "--"}
        ax.plot(curve["coverage"], curve["accuracy"], markevery=[-1], **line_style)
        handles.append(Line2D([], [], **line_style))
        if len(signals) <= MAX_INTERVAL_BANDS:
            bounds = (curve["accuracy_low"], curve["accuracy_high"])
            ax.fill_between(curve["coverage"], *bounds, color=style["color"], alpha=0.12, linewidth=0)
        value, error = get_error_bar(row, "accuracy_at_70")
        offset = min(0.012, 0.14 / len(signals)) * (index - (len(signals) - 1) / 2)
        ax.errorbar(0.7 + offset, value, yerr=error, elinewidth=0.9, **style)
        min_accuracy = min(min_accuracy, curve["accuracy"].min(), row["accuracy_at_70_low"])
    add_legend(ax, handles, labels)
    ax.set(xlim=(0, 1.02), ylim=(max(-0.02, min_accuracy - 0.05), 1.02), ylabel="AC@1 on those answered (0 to 1)")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(color=GRID_COLOR)
    caption = [results.caveat]
    if signals:
        caption.insert(0, "Bars, set side by side: 95% intervals at 70% coverage. Ties are averaged.")
    return annotate_axes(
        ax,
        title="Accuracy when the least sure are set aside",
        xlabel="Coverage: incidents answered, surest first",
        caption=caption,
        empty_message=get_empty_message(results, is_empty=not signals, message="No arm gave a confidence signal."),
    )


def power(
    gaps: Sequence[float] = (0.03, 0.05, 0.1, 0.2),
    up_to: int = 300,
    *,
    n: int | None = None,
    opposed: float = 0.0,
    repeats: int = 1,
    ax: Axes | None = None,
) -> Axes:
    """Plot the exact test's power for each of `gaps`, from 0 to `up_to` incidents. A vertical line marks `n`."""
    up_to = max(up_to, n or 1)
    group_counts = np.unique(np.linspace(0, up_to // repeats, 100).astype(int))
    curves = [[power_analysis.power(count, gap, opposed) for count in group_counts] for gap in gaps]
    ax = prepare_axes(ax, width=7, height=4)
    handles = []
    for curve, color, linestyle in zip(curves, cycle(COLORS), cycle(("-", "--", "-.")), strict=False):
        handles += ax.plot(group_counts * repeats, curve, color=color, linestyle=linestyle)
    labels = [f"gap of {100 * gap:.3g} points" for gap in gaps]
    handles.append(ax.axhline(power_analysis.TARGET_POWER, color=ANNOTATION_COLOR, linewidth=0.8, linestyle=":"))
    labels.append(f"{power_analysis.TARGET_POWER:.0%} power")
    if n:
        handles.append(ax.axvline(n, color=ANNOTATION_COLOR, linewidth=0.8))
        labels.append(format_count(n, "incident"))
    add_legend(ax, handles, labels)
    ax.set(xlim=(0, up_to), ylim=(0, 1.02), ylabel="Chance of p below 0.05")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if opposed:
        caption = [f"The worse arm wins {100 * opposed:.3g}% of incidents."]
    else:
        caption = ["The worse arm never wins an incident, which is the best case."]
    if repeats > 1:
        caption.append(f"Each fault is recorded {repeats} times, and its repeats behave alike.")
    return annotate_axes(ax, title="Power of the exact paired test", xlabel="Incidents", caption=caption)


def save(ax: Axes, results: Results, name: str) -> None:
    """Write the figure that contains `ax` to figures/`name`.{png,svg,pdf} in `results.folder`."""
    stem = get_export_path(results, "figures", name)
    figure = ax.get_figure(root=True)
    assert figure is not None
    # Font type 42 is TrueType: publishers reject the default, Type 3. The salt makes the ids in an SVG reproducible.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "rcalab"}):
        for suffix, metadata in SAVE_METADATA.items():
            with write_atomically(Path(f"{stem}.{suffix}")) as temporary_path:
                figure.savefig(temporary_path, dpi=200, bbox_inches="tight", metadata=metadata)

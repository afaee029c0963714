"""The style that all figures share. It is applied to each Axes, so matplotlib's rcParams are never modified."""

import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Text

from rcalab.analysis.results import Results

# The Okabe-Ito palette, then Paul Tol's. No twelve colors are all color-blind safe, so each arm also has a marker.
COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#000000", "#117733", "#888888"),
)
MARKERS = "osD^vP<X>ph*d"
ANNOTATION_COLOR = "#555555"
BORDER_COLOR = "#cccccc"
GRID_COLOR = "#eeeeee"
LABEL_INCHES_PER_CHARACTER = 0.075
MAX_LABEL_LENGTH = 56
MAX_HORIZONTAL_LABELS_INCHES = 4
CAPTION_CHARACTERS_PER_INCH = 18
MAX_CAPTION_INCHES = 4.6
MIN_CAPTION_LINE_LENGTH = 30


def get_arm_style(results: Results, arm: str) -> dict[str, Any]:
    """Return the `color` and `marker` of `arm`, which depend on its index in the unfiltered study."""
    index = list(results.unfiltered.arms).index(arm)
    return {"color": COLORS[index % len(COLORS)], "marker": MARKERS[index % len(MARKERS)]}


def get_error_bar(row: pd.Series, column: str, scale: float = 1) -> tuple[float, list[list[float]]]:
    """Return the estimate in `column` and its distances to its bounds, times `scale`, in the form of `errorbar`."""
    value, low, high = (scale * row[column + suffix] for suffix in ("", "_low", "_high"))
    return value, [[max(value - low, 0)], [max(high - value, 0)]]


def get_empty_message(results: Results, *, is_empty: bool = False, message: str = "") -> str:
    """Return the text for a blank figure: that `results` has no runs, or else `message` if `is_empty`."""
    if not len(results.table):
        return "No run has finished yet."
    return message if is_empty else ""


def shorten_label(label: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `label` on one line. A long label loses its middle, because names tend to differ at their ends."""
    label = " ".join(label.split())
    return label if len(label) <= max_length else f"{label[: max_length // 2]}…{label[1 - max_length // 2 :]}"


def estimate_label_width(labels: Sequence[str]) -> float:
    """Return the width in inches of the longest of `labels`."""
    return LABEL_INCHES_PER_CHARACTER * max(
        (len(shorten_label(line)) for label in labels for line in label.splitlines()), default=0
    )


def estimate_rotated_label_height(labels: Sequence[str]) -> float:
    """Return the extra height in inches that `labels` need as column labels: 0 if they fit without rotation."""
    width = estimate_label_width(labels)
    return width if width * len(labels) > MAX_HORIZONTAL_LABELS_INCHES else 0


def prepare_axes(ax: Axes | None, *, width: float, height: float) -> Axes:
    """Return `ax` with the shared style. If it is None, create a figure of `width` by `height` inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    ax.set_axisbelow(True)
    return ax


def label_rows(ax: Axes, labels: Sequence[str], values: Sequence[str] = (), offset: float = 0) -> None:
    """Show `labels` on the left and `values` on the right, top down. Row i is centered on y = i + `offset`."""
    tick_labels = ["\n".join(map(shorten_label, label.splitlines()[:2])) for label in labels]
    ax.set_yticks([index + offset for index in range(len(labels))], tick_labels)
    ax.set_ylim(max(len(labels), 1) - 0.5 + offset, -0.5 + offset)
    ax.tick_params(axis="y", length=0)
    for index, value in enumerate(values):
        ax.annotate(value, (1.02, index + offset), xycoords=("axes fraction", "data"), va="center", fontsize=8)


def label_columns(ax: Axes, labels: Sequence[str], offset: float) -> None:
    """Show `labels` below the axes, rotated if they would overlap. Label i is centered on x = i + `offset`."""
    ax.set_xticks([index + offset for index in range(len(labels))], [shorten_label(label) for label in labels])
    ax.tick_params(axis="x", length=0, labelrotation=90 if estimate_rotated_label_height(labels) else 0)


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend to the right of `ax`, where it hides no data."""
    if handles:
        ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=8)


def annotate_axes(ax: Axes, *, title: str, xlabel: str, caption: Sequence[str], empty_message: str = "") -> Axes:
    """Add `title`, `xlabel` and the sentences of `caption`. An `empty_message` replaces the ticks and the legend."""
    caption_inches = min(ax.bbox.width / ax.figure.dpi, MAX_CAPTION_INCHES)
    line_length = max(MIN_CAPTION_LINE_LENGTH, int(caption_inches * CAPTION_CHARACTERS_PER_INCH))
    ax.set_title(textwrap.fill(title, line_length * 2 // 3), loc="left", fontsize=11)
    ax.set_xlabel(xlabel, fontsize=9)
    ax.yaxis.label.set_fontsize(9)
    if empty_message:
        for artist in filter(None, (*ax.texts, ax.get_legend())):
            artist.remove()
        ax.spines[:].set_visible(False)
        ax.set(xticks=[], yticks=[], xlabel=" ", ylabel="")  # The caption is positioned relative to the x label.
        ax.text(0.5, 0.5, empty_message, transform=ax.transAxes, ha="center", va="center", color=ANNOTATION_COLOR)
    if caption_text := " ".join(filter(None, caption)).strip():
        ax.annotate(
            textwrap.fill(caption_text, line_length, break_on_hyphens=False),
            xy=(0, 0),
            xytext=(0, -6),
            xycoords=("axes fraction", ax.xaxis.label),
            textcoords="offset points",
            va="top",
            fontsize=7,
            color=ANNOTATION_COLOR,
        )
    for text in ax.findobj(Text):
        text.set_parse_math(False)  # Names of arms and services may contain "$".
    return ax

"""Figures of a study's misses, by incident and by failure class."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from rcalab.analysis.columns import is_answered
from rcalab.analysis.results import Results
from rcalab.analysis.table import format_fractional_count
from rcalab.caveats import format_count
from rcalab.views.plot_style import (
    BORDER_COLOR,
    add_legend,
    annotate_axes,
    estimate_label_width,
    estimate_rotated_label_height,
    get_arm_style,
    get_empty_message,
    label_columns,
    label_rows,
    prepare_axes,
)

MAX_LABELLED_INCIDENTS = 45
STATE_COLORS = {
    "robust": "#222222",
    "fragile": "#7f9cb5",
    "some samples missed": "#c6d6e4",
    "untested": "#b8a58a",
    "right": "#efefef",
    "not run": "white",
}
CELL_CENTER = 0.5  # Cell i of a heat map spans i to i + 1.


def error_map(results: Results, *, ax: Axes | None = None) -> Axes:
    """Plot a heat map of outcomes, with a row per incident that any configuration missed and a column per arm."""
    miss_kinds = results.fragility()["kind"]
    arms = results.list_configurations()
    arm_labels = list(map(results.get_label, arms))
    row_count = len(miss_kinds)
    has_row_labels = row_count <= MAX_LABELLED_INCIDENTS
    row_labels = list(miss_kinds.index) if has_row_labels else []
    ax = prepare_axes(
        ax,
        width=7 + estimate_label_width(row_labels),
        height=2.1 + estimate_rotated_label_height(arm_labels) + 0.19 * min(max(row_count, 4), MAX_LABELLED_INCIDENTS),
    )
    if row_count:
        outcomes = _tabulate_outcomes(results, miss_kinds.index, arms)
        _draw_outcomes(ax, outcomes, miss_kinds, has_row_labels=has_row_labels)
    label_rows(ax, row_labels, offset=CELL_CENTER)
    label_columns(ax, arm_labels, offset=CELL_CENTER)
    ax.set(ylim=(max(row_count, 1), 0), ylabel="" if has_row_labels else "Incidents, most often missed first")
    incident_count = format_count(results.table["incident"].nunique(), "incident")
    return annotate_axes(
        ax,
        title=f"Missed by some configuration: {row_count:,} of {incident_count}",
        xlabel="Arm",
        caption=[results.caveat],
        empty_message=get_empty_message(
            results, is_empty=not row_count, message="No configuration missed any incident."
        ),
    )


def _tabulate_outcomes(results: Results, incidents: pd.Index, arms: Sequence[str]) -> pd.DataFrame:
    """Return "correct", "mixed", "wrong" or "no_answer" for the samples of `arms` on `incidents`, or NaN if none."""
    table = results.table
    flags = table[["incident", "arm", "correct"]].assign(answered=is_answered(table))
    rates = flags.groupby(["incident", "arm"]).mean()
    conditions = [rates["correct"] == 1, rates["correct"] > 0, rates["answered"] > 0]
    outcomes = pd.Series(np.select(conditions, ["correct", "mixed", "wrong"], "no_answer"), rates.index)
    return outcomes.unstack().reindex(index=incidents, columns=arms)


def _draw_outcomes(ax: Axes, outcomes: pd.DataFrame, miss_kinds: pd.Series, *, has_row_labels: bool) -> None:
    """Draw the heat map and its legend. Rows that are too thin for labels get no borders and no markers."""
    import seaborn as sns

    states = np.select(
        [outcomes.isna(), outcomes == "correct", outcomes == "mixed"],
        ["not run", "right", "some samples missed"],
        miss_kinds.to_numpy(str)[:, None],
    )
    sns.heatmap(
        np.vectorize(list(STATE_COLORS).index)(states),
        cmap=list(STATE_COLORS.values()),
        vmin=0,
        vmax=len(STATE_COLORS) - 1,
        linewidths=1 if has_row_labels else 0,
        cbar=False,
        xticklabels=False,
        yticklabels=False,
        ax=ax,
    )
    ax.vlines(range(outcomes.shape[1] + 1), 0, len(outcomes), color="white", linewidth=2)
    kind_counts = miss_kinds.value_counts()
    drawn_states = [state for state in STATE_COLORS if state in states]
    handles: list[Artist] = [Patch(facecolor=STATE_COLORS[state], edgecolor=BORDER_COLOR) for state in drawn_states]
    labels = [
        f"{state} miss ({format_count(kind_counts[state], 'incident')})" if state in kind_counts else state
        for state in drawn_states
    ]
    rows, columns = np.nonzero((outcomes == "no_answer").to_numpy())
    if has_row_labels and len(rows):
        handles += ax.plot(
            columns + CELL_CENTER, rows + CELL_CENTER, "X", markerfacecolor="white", color="black", markeredgewidth=0.5
        )
        labels.append("no answer")
    add_legend(ax, handles, labels)


def failure_classes(results: Results, *, ax: Axes | None = None) -> Axes:
    """Plot the number of misses in each failure class, with a column of bars per arm."""
    counts = results.failure_counts()
    arms = [arm for arm in results.arms if len(results.runs(arm))]
    arm_labels = list(map(results.get_label, arms))
    max_count = float(counts.to_numpy().max(initial=0))
    ax = prepare_axes(ax, width=2 + max(4.6, 0.65 * len(arms)), height=4.2 + estimate_rotated_label_height(arm_labels))
    if max_count:
        for index, arm in enumerate(arms):
            widths = 0.55 * counts.loc[arm] / max_count
            bars = ax.barh(
                range(len(widths)), widths, height=0.65, left=index, color=get_arm_style(results, arm)["color"]
            )
            ax.bar_label(
                bars,
                [format_fractional_count(count) if count else "" for count in counts.loc[arm]],
                padding=2,
                fontsize=8,
            )
            ax.axvline(index, color=BORDER_COLOR, linewidth=0.8)
    label_rows(ax, list(counts.columns))
    label_columns(ax, arm_labels, offset=0.3)
    ax.set_xlim(-0.02, max(len(arms), 1))
    ax.spines[:].set_visible(False)
    return annotate_axes(
        ax,
        title="Misses of each class (incidents)",
        xlabel="Arm",
        caption=[results.caveat],
        empty_message=get_empty_message(results, is_empty=not max_count, message="No arm missed any incident."),
    )

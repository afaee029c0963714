"""A figure of any per-arm estimate, for measures that only some designs have."""

from matplotlib.axes import Axes

from rcalab.analysis.results import Results
from rcalab.analysis.table import Table
from rcalab.views.plot_style import (
    GRID_COLOR,
    annotate_axes,
    estimate_label_width,
    get_arm_style,
    get_error_bar,
    label_rows,
    prepare_axes,
)


def estimates(results: Results, table: Table, column: str, title: str, unit: str, *, ax: Axes | None = None) -> Axes:
    """Plot `column` of `table`, which is indexed by arm, with its intervals. Arms without a value are left out."""
    known_rows = table.pick(column).dropna(subset=column)
    arms = list(map(results.get_label, known_rows.index))
    ax = prepare_axes(ax, width=6.2 + estimate_label_width(arms), height=1.7 + 0.3 * max(len(arms), 2))
    for index, (arm, row) in enumerate(known_rows.iterrows()):
        value, error = get_error_bar(row, column)
        ax.errorbar(value, index, xerr=error, clip_on=False, **get_arm_style(results, arm))
    label_rows(ax, arms, list(known_rows.readable().iloc[:, -1]))
    ax.set_xlim(0, 1.05 * ax.get_xlim()[1])
    ax.grid(axis="x", color=GRID_COLOR)
    return annotate_axes(
        ax,
        title=title,
        xlabel=f"{unit}, with its 95% interval",
        caption=[table.get_caveat()],
        empty_message="" if arms else "No arm has this estimate.",
    )

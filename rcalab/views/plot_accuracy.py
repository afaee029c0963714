"""Figures of accuracy: by arm, by any column, against cost, and against voting at the same spend."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import StrMethodFormatter

from rcalab.analysis.columns import METRIC_DEPTHS
from rcalab.analysis.grids import build_series_names, format_level
from rcalab.analysis.results import Results
from rcalab.analysis.summary import parse_grouping
from rcalab.analysis.table import HEADINGS, MISSING_VALUE, format_cell
from rcalab.caveats import format_count
from rcalab.errors import InputError, format_suggestion
from rcalab.views import plot_style

MAX_LINEAR_COST_RATIO = 30  # Costs that span a larger ratio get a logarithmic axis.
MAX_LABELLED_VOTE_SIZES = 10
NOT_SET = "not set"
# The line style and the caption of each guess.
GUESS_LINES = {"best_constant": ("--", "Dashed: the best constant guess"), "chance": (":", "Dotted: a random guess")}


def accuracy(
    results: Results, metric: str = "ac1", by: str | Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each arm's `metric` (ac1, ac3 or avg5), overall or `by` columns such as system, fault or a grid's factor."""
    if metric not in METRIC_DEPTHS:
        raise InputError(f"metric={metric!r} is not an accuracy metric.{format_suggestion(metric, METRIC_DEPTHS)}")
    columns = [column for column in parse_grouping(by, results.table) if column != "arm"]
    ax = (
        _draw_grouped_accuracy(results, metric, columns, ax) if columns else _draw_overall_accuracy(results, metric, ax)
    )
    ax.set_xlim(-0.02, 1.02)
    ax.grid(axis="x", color=plot_style.GRID_COLOR)
    incident_count = format_count(results.table["incident"].nunique(), "incident")
    return plot_style.annotate_axes(
        ax,
        title=f"Accuracy by {' and '.join(columns) or 'arm'} on {incident_count}",
        xlabel=f"{HEADINGS[metric]} (0 to 1), with its 95% interval",
        caption=[_draw_guesses(ax.axvline, results, metric), results.caveat],
        empty_message=plot_style.get_empty_message(results),
    )


def _draw_guesses(draw_line: Callable[..., Artist], results: Results, metric: str = "ac1") -> str:
    """Draw a line at the score of each guess that is known, and return the caption that explains them."""
    sentences = []
    for name, score in results.score_guesses(metric).items():
        if not np.isnan(score):
            linestyle, description = GUESS_LINES[name]
            draw_line(score, color=plot_style.ANNOTATION_COLOR, linewidth=0.8, linestyle=linestyle, zorder=1)
            sentences.append(f"{description} ({score:.2f}).")
    return " ".join(sentences)


def _draw_overall_accuracy(results: Results, metric: str, ax: Axes | None) -> Axes:
    summary = results.summary()
    labels = list(map(results.get_label, results.arms))
    ax = plot_style.prepare_axes(
        ax, width=6.2 + plot_style.estimate_label_width(labels), height=1.9 + 0.3 * max(len(labels), 2)
    )
    for index, (arm, row) in enumerate(summary.iterrows()):
        value, error = plot_style.get_error_bar(row, metric)
        ax.errorbar(value, index, xerr=error, markersize=6, **plot_style.get_arm_style(results, arm))
    values = summary.pick(metric).readable().iloc[:, -1]
    plot_style.label_rows(ax, labels, ["not run yet" if value == MISSING_VALUE else value for value in values])
    return ax


def _draw_grouped_accuracy(results: Results, metric: str, columns: Sequence[str], ax: Axes | None) -> Axes:
    """Draw a row per value of `columns`, and a series per arm. Arms that differ only in that value share a series."""
    summary = results.summary(["arm", *columns])
    keys = [(arm, tuple(None if pd.isna(value) else value for value in values)) for arm, *values in summary.index]
    categories = sorted(dict.fromkeys(values for _, values in keys), key=_get_category_order)
    key_counts = Counter(arm for arm, _ in keys)
    series_by_arm = build_series_names(results, {arm: values for arm, values in keys if key_counts[arm] == 1})
    styles: dict[str, dict[str, Any]] = {}
    series_by_category = defaultdict(list)
    for arm, values in keys:
        styles.setdefault(series_by_arm[arm], plot_style.get_arm_style(results, arm))
        series_by_category[values].append(series_by_arm[arm])
    row_labels = [
        ", ".join(NOT_SET if value is None else format_level(value) for value in values) for values in categories
    ]
    max_series_count = max(map(len, series_by_category.values()), default=1)
    ax = plot_style.prepare_axes(
        ax,
        width=6.2 + plot_style.estimate_label_width(row_labels) + plot_style.estimate_label_width(list(styles)),
        height=1.9 + max(max(0.3, 0.11 * max_series_count + 0.1) * max(len(categories), 2), 0.17 * len(styles)),
    )
    for (arm, values), (_, row) in zip(keys, summary.iterrows(), strict=True):
        row_series = [name for name in styles if name in series_by_category[values]]
        offset = 0.8 * (row_series.index(series_by_arm[arm]) + 0.5 - len(row_series) / 2) / max_series_count
        value, error = plot_style.get_error_bar(row, metric)
        ax.errorbar(value, categories.index(values) + offset, xerr=error, markersize=4, **styles[series_by_arm[arm]])
    plot_style.label_rows(ax, row_labels)
    plot_style.add_legend(
        ax, [Line2D([], [], **style) for style in styles.values()], list(map(plot_style.shorten_label, styles))
    )
    ax.hlines(np.arange(1, len(categories)) - 0.5, xmin=-1, xmax=2, color="#dddddd", linewidth=0.8)
    return ax


def _get_category_order(values: tuple[Any, ...]) -> list[tuple[bool, bool, Any]]:
    """Return a sort key that puts numbers in numeric order, then text, then missing values."""
    return [(value is None, isinstance(value, str), 0 if value is None else value) for value in values]


def accuracy_vs_cost(results: Results, *, ax: Axes | None = None) -> Axes:
    """Plot each arm's AC@1 against its mean cost. An arm of unknown cost is named in the caption instead."""
    summary = results.summary()
    costs = results.costs()
    known_costs = costs["usd_per_incident"].dropna() if len(costs) else pd.Series(dtype=float)
    labels = [
        f"{plot_style.shorten_label(results.get_label(arm))} ({format_cell('usd', cost)} USD)"
        for arm, cost in known_costs.items()
    ]
    ax = plot_style.prepare_axes(ax, width=6 + plot_style.estimate_label_width(labels), height=4.2)
    handles = []
    for arm in known_costs.index:
        style = plot_style.get_arm_style(results, arm)
        x, x_error = plot_style.get_error_bar(costs.loc[arm], "usd_per_incident")
        y, y_error = plot_style.get_error_bar(summary.loc[arm], "ac1")
        ax.errorbar(x, y, xerr=x_error, yerr=y_error, markersize=7, elinewidth=0.8, clip_on=False, **style)
        handles.append(Line2D([], [], linestyle="", **style))
    plot_style.add_legend(ax, handles, labels)
    xlabel = _configure_cost_axis(ax, known_costs[known_costs > 0])
    ax.set(ylim=(0, 1.03), ylabel="AC@1 (0 to 1)")
    ax.grid(color=plot_style.GRID_COLOR)
    caption = [_draw_guesses(ax.axhline, results), results.caveat]
    if omitted_arms := [arm for arm in results.arms if arm not in known_costs.index and summary.loc[arm, "incidents"]]:
        caption.append(f"Not drawn, because the cost is unknown: {', '.join(map(results.get_label, omitted_arms))}.")
    return plot_style.annotate_axes(
        ax,
        title="Accuracy against cost, with 95% intervals",
        xlabel=xlabel,
        caption=caption,
        empty_message=plot_style.get_empty_message(
            results, is_empty=known_costs.empty, message="No arm's cost is known."
        ),
    )


def _configure_cost_axis(ax: Axes, positive_costs: pd.Series) -> str:
    """Set the scale and limits of the x axis, and return its label."""
    label = "USD per incident"
    if positive_costs.empty:
        ax.set(xlim=(-0.05, 1), xticks=[0])
    elif positive_costs.max() > MAX_LINEAR_COST_RATIO * positive_costs.min():
        linear_range = 10 ** np.floor(np.log10(positive_costs.min()))
        ax.set_xscale("symlog", linthresh=linear_range)
        ax.set_xlim(-0.2 * linear_range, 2 * positive_costs.max())
        label += ", log scale"
    else:
        ax.set_xlim(left=-0.04 * positive_costs.max())
        ax.locator_params(axis="x", nbins=5)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return label


def vote_curve(
    results: Results,
    arm: str,
    against: str | Sequence[str] = (),
    *,
    max_samples: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot AC@1 against cost for votes over the samples of `arm`, and how far each arm in `against` is from them."""
    curve = results.compute_vote_curve(arm, max_samples)
    others = results.compare_with_voting(arm, against, max_samples)
    labels = [f"vote of k samples of {plot_style.shorten_label(results.get_label(arm))}"]
    labels += [
        f"{plot_style.shorten_label(results.get_label(name))}\n{_describe_vote_gap(row)}"
        for name, row in others.iterrows()
    ]
    ax = plot_style.prepare_axes(
        ax, width=6 + plot_style.estimate_label_width(labels), height=max(4.4, 1.5 + 0.33 * len(labels))
    )
    style = plot_style.get_arm_style(results, arm)
    costs = curve["usd_per_incident"].astype(float)
    handles = ax.plot(costs, curve["ac1"], markersize=4, **style)
    ax.fill_between(
        costs,
        *(curve[name].astype(float) for name in ("ac1_low", "ac1_high")),
        color=style["color"],
        alpha=0.12,
        linewidth=0,
    )
    step = math.ceil(len(curve) / MAX_LABELLED_VOTE_SIZES) or 1
    for row in curve.dropna(subset="usd_per_incident").iloc[::step].itertuples():
        position = (row.usd_per_incident, row.ac1_low)
        ax.annotate(
            f"k={row.k}",
            position,
            (0, -3),
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize=7,
            color=style["color"],
        )
    for name, row in others.iterrows():
        other_style = plot_style.get_arm_style(results, name)
        value, error = plot_style.get_error_bar(row, "ac1")
        ax.errorbar(
            row["usd_per_incident"], value, yerr=error, markersize=7, elinewidth=0.8, clip_on=False, **other_style
        )
        handles.append(Line2D([], [], linestyle="", **other_style))
    plot_style.add_legend(ax, handles, labels)
    all_costs = pd.concat([costs, others.get("usd_per_incident")])
    xlabel = _configure_cost_axis(ax, all_costs[all_costs > 0])
    ax.set(ylim=(0, 1.03), ylabel="AC@1 (0 to 1)")
    ax.grid(color=plot_style.GRID_COLOR)
    has_cost = bool((costs > 0).any())
    caption = ["The band and the bars are 95% intervals. Differences from voting are paired by incident."]
    return plot_style.annotate_axes(
        ax,
        title=f"Voting at the same spend, on {format_count(max(curve['incidents'], default=0), 'incident')}",
        xlabel=xlabel,
        caption=[*caption, _draw_guesses(ax.axhline, results), curve.get_caveat()],
        empty_message=plot_style.get_empty_message(
            results, is_empty=not has_cost, message="The arm's cost is zero or unknown."
        ),
    )


def _describe_vote_gap(row: pd.Series) -> str:
    if np.isnan(row["k"]):
        return "cost unknown, so not drawn"
    if np.isnan(row["difference"]):
        return f"costs {row['k']:.2g} samples: outside the curve"
    low, high = 100 * row["difference_low"], 100 * row["difference_high"]
    return f"{100 * row['difference']:+.1f} points [{low:+.1f}, {high:+.1f}] at k={row['k']:.1f}"

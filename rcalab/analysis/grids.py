"""Which arms belong to one grid, and their level of each of its factors."""

import re
from collections import defaultdict
from collections.abc import Sequence

from rcalab.analysis.run_table import RunTable

type Level = bool | int | float | str | None


def get_levels(results: RunTable, arm: str) -> dict[str, Level]:
    """Return the level of `arm` for each factor of its grid."""
    info = results.get_arm_info(arm)
    # The columns `design` and `model` describe a run, so the names of their levels are only in the arm's name.
    named_levels = dict(re.findall(r"/([\w.]+)=(.*?)(?=/[\w.]+=|$)", arm))
    return {factor: info.factors.get(factor, named_levels.get(factor)) for factor in info.grid_factors}


def list_grids(results: RunTable) -> dict[str, list[str]]:
    """Return the arms of each grid."""
    arms_by_grid = defaultdict(list)
    for arm in results.arms:
        if grid := results.get_arm_info(arm).grid:
            arms_by_grid[grid].append(arm)
    return arms_by_grid


def get_pooled_name(results: RunTable, arm: str, columns: Sequence[str]) -> str:
    """Return the name of the grid of `arm` if it varies one of `columns`, and otherwise `arm`."""
    info = results.get_arm_info(arm)
    return info.grid if info.grid and "arm" not in columns and set(info.grid_factors) & set(columns) else arm


def build_series_names(results: RunTable, values_by_arm: dict[str, tuple[object, ...]]) -> dict[str, str]:
    """Return a display name for each arm. Arms of a grid share one if they differ only in `values_by_arm`."""
    names = {arm: results.get_label(arm) for arm in results.arms}
    for grid, grid_arms in list_grids(results).items():
        levels_by_arm = {arm: get_levels(results, arm) for arm in grid_arms if arm in values_by_arm}
        shown_factors = []
        factors = dict.fromkeys(factor for levels in levels_by_arm.values() for factor in levels)
        for factor in factors:
            pairs = {(levels.get(factor), values_by_arm[arm]) for arm, levels in levels_by_arm.items()}
            is_determined = len(pairs) == len({value for _, value in pairs})
            if not is_determined:
                shown_factors.append(factor)
        if len(shown_factors) == len(factors):
            continue
        for arm, levels in levels_by_arm.items():
            label = results.get_arm_info(arm).label
            title = (
                re.sub(r" \([^()]*=.*\)$", "", label.removeprefix(f"{results.get_study_name(arm)}: "))
                if label
                else grid
            )
            assignments = ", ".join(f"{factor}={format_level(levels.get(factor))}" for factor in shown_factors)
            names[arm] = f"{title} ({assignments})" if assignments else title
    return names


def format_level(level: object) -> str:
    return f"{level:g}" if isinstance(level, float) else str(level)

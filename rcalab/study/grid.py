"""Expands each arm's `grid` into one arm per combination of levels."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_ARM_COUNT = 1000
FIXED_KEYS = ("grid", "label")


class ExpandedArm(NamedTuple):
    settings: dict[str, Any]
    grid: str | None = None  # The name of the arm that it was expanded from.
    levels: Mapping[str, Any] = {}  # By grid key: a scalar value, or else the level's name.


def expand_grids(arms: Mapping[str, Mapping[str, Any]], default_model: Mapping[str, Any]) -> dict[str, ExpandedArm]:
    """Return `arms` with each grid replaced by arms such as `agent/temperature=0`. Raises ValueError if invalid."""
    grids = {name: _parse_grid(name, settings["grid"]) for name, settings in arms.items() if "grid" in settings}
    arm_count = sum(math.prod(map(len, grid.values())) for grid in grids.values())
    if arm_count > MAX_ARM_COUNT:
        raise ValueError(
            f"the grids expand to {arm_count:,} arms, and the limit is {MAX_ARM_COUNT:,}. Remove some levels"
        )
    pairs = []
    for name, settings in arms.items():
        if name not in grids:
            pairs.append((name, ExpandedArm(dict(settings))))
            continue
        for combination in itertools.product(*(levels.items() for levels in grids[name].values())):
            pairs.append(_build_arm(name, settings, dict(zip(grids[name], combination, strict=True)), default_model))
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise ValueError(f"two arms are named {repeated[0]!r} once the grids are expanded. Rename one")
    expanded = dict(pairs)
    for arm in expanded.values():
        _expand_members(arm.settings, expanded)
    return expanded


def format_level(value: Any) -> str:
    """Return `value`, a scalar or a list of scalars, as it is written in an arm's name."""
    if isinstance(value, list | tuple):
        return "+".join(map(format_level, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _parse_grid(arm_name: str, grid: Any) -> dict[str, dict[str, Any]]:
    """Return the values of each key of `grid` by level name."""
    location = f"arms.{arm_name}.grid"
    if not isinstance(grid, Mapping) or not grid:
        raise ValueError(f"{location} must map settings to their levels, such as {{temperature: [0, 1]}}")
    parsed = {}
    for key, levels in grid.items():
        if key in FIXED_KEYS or not isinstance(key, str):
            raise ValueError(f"{location} cannot vary {key!r}")
        if not isinstance(levels, list | tuple | Mapping) or not levels:
            raise ValueError(
                f"{location}.{key} is {levels!r}, and must be a list of values or a mapping of named values"
            )
        if isinstance(levels, Mapping):
            parsed[key] = {format_level(name): value for name, value in levels.items()}
        elif any(isinstance(value, Mapping) for value in levels):
            raise ValueError(
                f"{location}.{key} has mappings as levels, so name them: {{first: {{...}}, second: {{...}}}}"
            )
        else:
            parsed[key] = {format_level(value): value for value in levels}
        if len(parsed[key]) < len(levels):
            raise ValueError(f"{location}.{key} has the same level twice")
    return parsed


def _build_arm(
    grid_name: str,
    base: Mapping[str, Any],
    combination: Mapping[str, tuple[str, Any]],
    default_model: Mapping[str, Any],
) -> tuple[str, ExpandedArm]:
    """`combination` has the name and the value of one level for each key."""
    settings = {key: value for key, value in base.items() if key != "grid"}
    levels = {}
    for key, (level_name, value) in sorted(combination.items()):  # Sorted, so that `model` precedes `model.thinking`.
        parent_key, _, child_key = key.partition(".")
        if child_key:
            parent = settings.get(parent_key) or (default_model if parent_key == "model" else {})
            if not isinstance(parent, Mapping):
                raise ValueError(f"arms.{grid_name}.grid varies {key!r}, so write its {parent_key!r} as a mapping")
            settings[parent_key] = {**parent, child_key: value}
        else:
            settings[key] = value
        is_scalar = isinstance(value, int | float) and format_level(value) == level_name
        levels[key] = value if is_scalar else level_name
    assignments = [f"{key}={level_name}" for key, (level_name, _) in combination.items()]
    if "label" in settings:
        settings["label"] = f"{settings['label']} ({', '.join(assignments)})"
    return "/".join([grid_name, *assignments]), ExpandedArm(
        settings, grid_name, {key: levels[key] for key in combination}
    )


def _expand_members(settings: dict[str, Any], arms: Mapping[str, ExpandedArm]) -> None:
    """Replace the name of a grid in the arm's `of` with the names of all its arms."""
    if "of" not in settings:
        return
    members = []
    for entry in settings["of"] if isinstance(settings["of"], list | tuple) else [settings["of"]]:
        members += [name for name, arm in arms.items() if arm.grid and arm.grid == entry] or [entry]
    settings["of"] = members

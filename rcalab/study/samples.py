"""Repeats arms for `samples`, and describes how a study's arms differ."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from rcalab.agents.arm import Arm
from rcalab.analysis.schema import COLUMN_DTYPES, ArmInfo
from rcalab.errors import InputError
from rcalab.files import fingerprint
from rcalab.study.grid import ExpandedArm, format_level

# Arms that differ only in `sample` number their further samples this far apart, so that they share no run.
SAMPLE_STRIDE = 1000
MODEL_FACTORS = ("thinking", "tools", "max_output_tokens", "context")


class ArmSample(NamedTuple):
    arm_name: str
    number: int  # From 0.
    arm: Arm


def format_sample_key(arm_name: str, number: int) -> str:
    """Return the key of a sample in the manifest. That of the first is the arm's name."""
    return f"{arm_name}#{number}" if number else arm_name


def build_samples(arms: Mapping[str, Arm], sample_counts: Mapping[str, int]) -> dict[str, ArmSample]:
    """Return every sample of `arms` by key. The first is the arm itself, so raising a count reuses existing runs."""
    numbered_groups = {
        _hash_without_sample(member) for arm in arms.values() for member in arm.tree if member.perturbations.sample
    }

    def build_sample(arm: Arm, number: int) -> Arm:
        perturbations = arm.perturbations
        if arm.model:
            stride = SAMPLE_STRIDE if numbered_groups and _hash_without_sample(arm) in numbered_groups else 1
            perturbations = perturbations.model_copy(update={"sample": perturbations.sample + number * stride})
        members = {name: build_sample(member, number) for name, member in arm.members.items()}
        return replace(arm, perturbations=perturbations, members=members)

    samples = {}
    for name, arm in arms.items():
        for number in range(sample_counts[name]):
            key = format_sample_key(name, number)
            if number and key in arms:
                raise InputError(f"The arm {key!r} has the name of sample {number} of {name!r}. Rename it.")
            samples[key] = ArmSample(name, number, build_sample(arm, number) if number else arm)
    return samples


def _hash_without_sample(arm: Arm) -> str:
    return fingerprint(arm.settings | {"sample": 0})


def describe_arm_info(
    expanded: Mapping[str, ExpandedArm], arms: Mapping[str, Arm], sample_counts: Mapping[str, int]
) -> dict[str, ArmInfo]:
    """Return each arm's label, sample count and grid, and its value of every setting that varies between arms."""
    all_settings = {name: _flatten_settings(arms[name]) if name in arms else {} for name in expanded}
    values: defaultdict[str, set[Any]] = defaultdict(set)
    for name, settings in all_settings.items():
        settings |= {
            _get_column_name(key): level
            for key, level in expanded[name].levels.items()
            if key not in ("design", "model")
        }
        for key, value in settings.items():
            values[key].add(value)
    varying_keys = [key for key in values if len(values[key]) > 1]
    return {
        name: ArmInfo(
            label=arm.settings.get("label"),
            samples=sample_counts.get(name, 1),
            factors={key: all_settings[name][key] for key in varying_keys if key in all_settings[name]},
            grid=arm.grid,
            grid_factors=[key if key in ("design", "model") else _get_column_name(key) for key in arm.levels],
        )
        for name, arm in expanded.items()
    }


def _flatten_settings(arm: Arm) -> dict[str, Any]:
    """Return the settings of `arm` as scalars. A vote or a cascade has those on which all its members agree."""
    settings: dict[str, Any] = {}
    if arm.model:
        settings |= arm.perturbations.model_dump(mode="json", exclude={"sample"})
        settings |= {f"limits.{key}": float(value) if key == "usd" and value else value for key, value in arm.limits}
        settings |= {f"model.{key}": getattr(arm.model, key) for key in MODEL_FACTORS}
    elif arm.members:
        first, *others = map(_flatten_settings, arm.members.values())
        settings |= {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    else:
        settings |= arm.perturbations.dump_view_settings()
    settings |= {_get_column_name(key): value for key, value in arm.options.model_dump(mode="json").items()}
    return {
        key: format_level(value) if isinstance(value, list | tuple | dict) else value for key, value in settings.items()
    }


def _get_column_name(key: str) -> str:
    return f"setting.{key}" if key in COLUMN_DTYPES else key

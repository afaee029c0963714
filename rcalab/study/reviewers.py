"""The designs of the judge and the labellers, which review a study's results and are not under test."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from rcalab.agents.arm import Arm
from rcalab.agents.budget import Limits
from rcalab.agents.context import Context
from rcalab.agents.role import Role
from rcalab.analysis.failures import FAILURE_CLASSES
from rcalab.designs.registry import design
from rcalab.designs.sharded import Records, merge, split
from rcalab.errors import InputError, format_suggestion
from rcalab.files import hash_file
from rcalab.perturbations.fault_injection import Disruptions
from rcalab.study.arms import ArmResolver, find_equal_arm
from rcalab.study.spec import StudySpec

REVIEWER_KEYS = ("model", "temperature", "sample", "wording", "prompts")
RESERVED_LABELLER_NAMES = ("rules", "self")
LABELLING_WORKER_COUNT = 4


class Grading(BaseModel):
    reason: str
    grade: Literal["full", "partial", "wrong"]


class Label(BaseModel):
    miss: int
    label: Literal[FAILURE_CLASSES]  # type: ignore[valid-type]
    low_confidence: bool


class Labels(Records):
    records: list[Label]


JUDGE = Role("judge", tools=(), output=Grading, sees=("key", "report"))
LABELLER = Role("labeller", tools=(), output=Labels, sees=("misses",))


@design
async def scenario_judge(context: Context, *, key: Any = None, report: Any = None) -> Grading:
    grading: Grading = await context.ask(JUDGE, key=key, report=report)
    return grading


@design
async def label_misses(context: Context, *, batch: tuple[dict[str, Any], ...] = ()) -> Any:
    misses = {str(number): facts for number, facts in enumerate(batch, 1)}
    shards = split(list(misses), LABELLING_WORKER_COUNT)
    inputs = [{"misses": {number: misses[number] for number in shard.keys}} for shard in shards]
    return await merge(context, LABELLER, shards, inputs)


def resolve_judge(study: StudySpec) -> Arm | None:
    return None if study.judge is None else _resolve_reviewer(study, "judge", study.judge, "scenario_judge")


def resolve_labellers(study: StudySpec) -> dict[str, Arm]:
    labellers: dict[str, Arm] = {}
    for name, raw_settings in study.labellers.items():
        if name in RESERVED_LABELLER_NAMES:
            raise InputError(f"{study.name}: labeller {name!r}: that name is reserved. Choose another.")
        arm = _resolve_reviewer(study, name, raw_settings, "label_misses")
        if duplicate_name := find_equal_arm(arm, labellers):
            raise InputError(
                f"{study.name}: labeller {name!r} and {duplicate_name!r} are the same run, which would always agree "
                "with itself. Give them different models, or at least different wordings."
            )
        labellers[name] = arm
    return labellers


def _resolve_reviewer(study: StudySpec, name: str, raw_settings: Mapping[str, Any], design_name: str) -> Arm:
    """Return a reviewer's arm. The cap applies to it, but the study's limits and disruptions do not."""
    if unknown := sorted(raw_settings.keys() - REVIEWER_KEYS):
        suggestion = format_suggestion(unknown[0], REVIEWER_KEYS)
        raise InputError(f"{study.name}: {name!r}: unknown key {unknown[0]!r}.{suggestion}")
    unrestricted = study.model_copy(update={"limits": Limits(usd=None, seconds=None), "disruptions": Disruptions()})
    arm = ArmResolver(unrestricted, study.name).resolve_arm(name, {**raw_settings, "design": design_name})
    # This file is outside the decision path, whose hash is part of every revision, so it is hashed separately.
    return replace(arm, design=replace(arm.design, source=hash_file(Path(__file__))))

"""Resolves and validates everything that a study names, before anything is spent."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from glob import glob
from typing import Any

from rcalab.agents.arm import Arm
from rcalab.agents.ledger import Cap
from rcalab.analysis.schema import ArmInfo
from rcalab.datasets import Case, Dataset
from rcalab.errors import InputError
from rcalab.paths import OutputPaths, VariantPaths
from rcalab.study.arms import (
    is_predictions_arm,
    raise_if_untrusted_designs,
    resolve_arms,
    validate_contrasts,
    validate_distinct_models,
)
from rcalab.study.predictions import Predictions, read_predictions
from rcalab.study.reviewers import resolve_judge, resolve_labellers
from rcalab.study.samples import ArmSample, build_samples, describe_arm_info
from rcalab.study.selection import load_datasets, pool_datasets, select_incidents
from rcalab.study.spec import StudySource, StudySpec, read_study_definition
from rcalab.study.storage import is_from_archive
from rcalab.study.variants import list_capped_accounts, locate_variant


@dataclass(frozen=True, kw_only=True)
class Study:
    spec: StudySpec
    variant: VariantPaths
    is_replay: bool
    dataset: Dataset
    source_datasets: list[Dataset]  # Those that `dataset` pools. Each has its own split.
    cases: list[Case]  # In execution order, which is stratified, so that a partial study is too.
    arms: dict[str, Arm]
    samples: dict[str, ArmSample]  # Every sample of `arms`, by its key in the manifest.
    arm_info: dict[str, ArmInfo]  # Of `arms` and `predictions`, in the study's order.
    predictions: dict[str, Predictions]  # The arms whose answers are imported.
    judge: Arm | None
    labellers: dict[str, Arm]
    is_trusted: bool  # False if it came from an archive whose code the user has not allowed to run.

    @property
    def outputs(self) -> OutputPaths:
        return self.variant.outputs

    @property
    def cap(self) -> Cap:
        capped_accounts = list_capped_accounts(self.variant, self.spec, self.arms, self.dataset.name)
        return Cap(account=self.variant.account, usd=self.spec.cap_usd, capped_accounts=capped_accounts)

    @property
    def reviewers(self) -> list[Arm]:
        return [self.judge, *self.labellers.values()] if self.judge else list(self.labellers.values())

    @property
    def expected_runs(self) -> int:
        return len(self.cases) * (len(self.samples) + len(self.predictions))

    def describe_arms(self) -> dict[str, dict[str, Any]]:
        """Return each arm's resolved settings, with its members by name."""
        settings: dict[str, dict[str, Any]] = {}
        for name in self.arm_info:
            if name in self.predictions:
                settings[name] = self.predictions[name].describe_settings()
            elif members := self.arms[name].members:
                settings[name] = self.arms[name].settings | {"of": list(members)}
            else:
                settings[name] = dict(self.arms[name].settings)
        return settings


def resolve_study(source: StudySource, *, trust_code: bool = False, **raw_overrides: Any) -> Study:
    """`trust_code` allows the design files and the notebook of an unpacked archive to run."""
    spec, overrides, source_name = read_study_definition(source, **raw_overrides)
    is_trusted = trust_code or not is_from_archive(spec.name)
    if not is_trusted:
        raise_if_untrusted_designs(spec)
    expanded_spec = spec.replace_grids()
    arms = resolve_arms(expanded_spec, source_name)
    sample_counts = {
        name: int(expanded_spec.arms[name].get("samples") or spec.samples) if arm.all_models else 1
        for name, arm in arms.items()
    }
    validate_contrasts(spec, arms, source_name)
    datasets = load_datasets(spec)
    dataset = pool_datasets(datasets)
    predictions = {
        name: read_predictions(raw_settings, dataset, f"{source_name}: arm {name!r}", spec.limits)
        for name, raw_settings in expanded_spec.arms.items()
        if is_predictions_arm(raw_settings)
    }
    cases = select_incidents(datasets, spec)
    judge = resolve_judge(spec)
    labellers = resolve_labellers(spec)
    validate_distinct_models([*arms.values(), *labellers.values(), *filter(None, [judge])], source_name)
    return Study(
        spec=spec,
        variant=locate_variant(OutputPaths.from_setting(overrides.outputs), spec, arms, dataset.name, cases),
        is_replay=bool(overrides.replay),
        dataset=dataset,
        source_datasets=datasets,
        cases=cases,
        arms=arms,
        samples=build_samples(arms, sample_counts),
        arm_info=describe_arm_info(spec.expand_arms(), arms, sample_counts),
        predictions=predictions,
        judge=judge if any(case.key for case in cases) else None,
        labellers=labellers,
        is_trusted=is_trusted,
    )


def resolve_studies(sources: Sequence[str], **raw_overrides: Any) -> list[Study]:
    """Resolve the parameters files in `sources`. Patterns are expanded here, because Windows shells do not."""
    paths = []
    for source in sources:
        matches = sorted(glob(source)) if "*" in source else []  # noqa: PTH207
        paths += matches or [source]
    studies = [resolve_study(path, **raw_overrides) for path in dict.fromkeys(paths)]
    for name, count in Counter(study.spec.name.casefold() for study in studies).items():
        if count > 1:
            raise InputError(f"Two of the studies are named {name!r}, and would overwrite each other's results.")
    return studies

"""Names the directory of a study's variant, and the ledger accounts that share its cap."""

import re
from collections.abc import Mapping, Sequence

from rcalab.agents.arm import Arm
from rcalab.datasets import BUILT_IN_DATASETS, Case, resolve_dataset_path
from rcalab.files import fingerprint
from rcalab.models.spec import ModelSpec
from rcalab.paths import OutputPaths, VariantPaths
from rcalab.study.spec import DEFAULT_MODEL, StudySpec
from rcalab.study.storage import read_manifest, read_published_incidents

MAX_SLUG_CHARS = 32
HASH_CHARS = 4


def locate_variant(
    outputs: OutputPaths, spec: StudySpec, arms: Mapping[str, Arm], dataset_name: str, cases: Sequence[Case]
) -> VariantPaths:
    """Return the directory for the results of this dataset, split and model."""
    study_directory = outputs.studies / spec.name
    prefix = _format_slug(dataset_name)
    suffix = f"-{spec.split}-{_format_models_slug([spec.model])}"
    # A directory that is named after the study's model stays in use if it has results of these arms' models.
    if (models := _list_replacing_models(spec, arms)) and not _has_results_of(
        VariantPaths(study_directory / f"{prefix}{suffix}"), models
    ):
        suffix = f"-{spec.split}-{_format_models_slug(models)}"
    variant = VariantPaths(study_directory / f"{prefix}{suffix}")
    if not variant.root.exists():
        # The reader of a published archive may keep its dataset under another name.
        for published in map(VariantPaths, study_directory.glob(f"*{suffix}")):
            if read_published_incidents(published) == {case.name for case in cases}:
                return published
    manifest = read_manifest(variant)
    previous_sources = (manifest.study if manifest else spec).dataset_sources
    location = _get_dataset_location(spec.dataset_sources)
    if _get_dataset_location(previous_sources) == location:
        return variant
    if any(
        source not in BUILT_IN_DATASETS and not resolve_dataset_path(source).is_dir() for source in previous_sources
    ):
        return variant  # The dataset was moved.
    return VariantPaths(variant.root.with_name(f"{variant.root.name}-{fingerprint(location, HASH_CHARS)}"))


def list_capped_accounts(
    variant: VariantPaths, spec: StudySpec, arms: Mapping[str, Arm], dataset_name: str
) -> tuple[str, ...]:
    """Return glob patterns for the accounts of this study, dataset, split and model, whatever its settings were."""
    prefix = f"{spec.name}/{_format_slug(dataset_name)}-{spec.split}-"
    if not spec.model.is_billed or _list_replacing_models(spec, arms):
        return variant.account, f"{prefix}*"  # Editing the arms' own models must not start a new cap.
    pattern = prefix + _format_slug(spec.model.name) + "-" + "[0-9a-f]" * HASH_CHARS
    return variant.account, pattern, f"{pattern}-{'[0-9a-f]' * HASH_CHARS}"


def _list_replacing_models(spec: StudySpec, arms: Mapping[str, Arm]) -> list[ModelSpec]:
    """Return the arms' billed models, unless the study's own model is one of them."""
    models = {model for arm in arms.values() for model in arm.all_models if model.is_billed}
    return (
        []
        if spec.model in models
        else sorted(models, key=lambda model: (model.name, fingerprint(model.get_identity())))
    )


def _has_results_of(variant: VariantPaths, models: Sequence[ModelSpec]) -> bool:
    manifest = read_manifest(variant)
    identities = [model.get_identity() for model in models]
    return manifest is not None and any(settings.get("model") in identities for settings in manifest.arms.values())


def _format_slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:MAX_SLUG_CHARS].rstrip("-.")


def _format_models_slug(models: Sequence[ModelSpec]) -> str:
    identities = [model.get_identity() for model in models]
    if identities == [DEFAULT_MODEL.get_identity()]:
        return "standin"
    names = "-".join(dict.fromkeys(model.name for model in models))
    return f"{_format_slug(names)}-{fingerprint(identities[0] if len(models) == 1 else identities, HASH_CHARS)}"


def _get_dataset_location(sources: Sequence[str]) -> str:
    return "+".join(source if source in BUILT_IN_DATASETS else str(resolve_dataset_path(source)) for source in sources)

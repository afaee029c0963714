"""Resolves the arms of a study from their raw settings."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from rcalab.agents.arm import Arm, Design
from rcalab.agents.budget import Limits
from rcalab.designs.registry import ARM_KEYS, get_design, hash_functions, list_role_names, load_design_file
from rcalab.errors import InputError, find_closest_match, format_suggestion
from rcalab.files import fingerprint
from rcalab.models.capabilities import validate_model_settings
from rcalab.models.spec import ModelSpec
from rcalab.paths import resolve_project_path
from rcalab.perturbations.fault_injection import Disruptions
from rcalab.perturbations.registry import select_perturbations
from rcalab.perturbations.settings import VIEW_SETTINGS, Perturbations
from rcalab.perturbations.wordings import (
    build_ablation_overrides,
    list_custom_sections,
    load_prompts,
    read_prompt_overrides,
    validate_prompts,
)
from rcalab.study.spec import PathString, RawSettings, SampleCount, StudySpec
from rcalab.telemetry.tools import Tool, get_tool
from rcalab.validation import validate_settings

MAX_NESTING_DEPTH = 4
INHERITED_KEYS = ARM_KEYS - {
    "design",
    "of",
    "label",
    "samples",
    "grid",
}  # A model-free design passes these settings to its members.


class ArmSpec(Perturbations):
    """The settings that every arm takes. Any other key is an option of its design."""

    design: str
    of: list[str | RawSettings] | str | RawSettings = Field(default=[])
    model: ModelSpec | None = None
    models: dict[str, ModelSpec] = Field(default={})
    prompts: PathString | RawSettings | None = None
    limits: RawSettings = Field(default={})  # Those that differ from the study's.
    label: str | None = None
    samples: SampleCount | None = None


def is_predictions_arm(raw_settings: Mapping[str, Any]) -> bool:
    return raw_settings.get("design") == "predictions"


def resolve_arms(study: StudySpec, source_name: str, design: Design | None = None) -> dict[str, Arm]:
    """Load the study's design files, and return its arms other than imported predictions.

    `design` takes precedence over the registered design of the same name.
    """
    for path in study.designs:
        load_design_file(resolve_project_path(path))
    resolver = ArmResolver(study, source_name, design)
    arms = {name: resolver.resolve_arm(name, raw) for name, raw in study.arms.items() if not is_predictions_arm(raw)}
    designs = [member.design for arm in arms.values() for member in arm.tree if member.model]
    # A design that creates its roles at run time declares none, so any name may be valid.
    if all(design.roles for design in designs):
        role_names = {role.name for design in designs for role in design.roles}
        if unknown := [name for name in study.disruptions.roles if name not in role_names]:
            suggestion = format_suggestion(unknown[0], role_names)
            raise InputError(
                f"{source_name}: the disruptions name the role {unknown[0]!r}, which no arm has.{suggestion}"
            )
    return arms


def validate_contrasts(study: StudySpec, arms: Mapping[str, Arm], source_name: str) -> None:
    for contrast in study.contrasts:
        if {contrast.arm, contrast.against} <= arms.keys() and arms[contrast.arm].cache_key == arms[
            contrast.against
        ].cache_key:
            raise InputError(
                f"{source_name}: the contrast of {contrast.arm!r} and {contrast.against!r} compares runs with "
                "themselves, because the arms have identical settings. Give them different `sample` numbers."
            )


def validate_distinct_models(arms: Iterable[Arm], source_name: str) -> None:
    """Raise InputError for two models that would share their runs although their servers or prices differ."""
    by_identity: dict[str, ModelSpec] = {}
    for model in dict.fromkeys(model for arm in arms for model in arm.all_models):
        other = by_identity.setdefault(fingerprint(model.get_identity()), model)
        if differences := [
            name for name in ("base_url", "price", "timeout") if getattr(model, name) != getattr(other, name)
        ]:
            raise InputError(
                f"{source_name}: two models are both {model.label} but differ in `{differences[0]}`, so one would be "
                "given the other's replies. Give them different names, or the same settings."
            )


@dataclass(frozen=True)
class ArmResolver:
    study: StudySpec
    source_name: str
    design: Design | None = None

    def resolve_arm(self, name: str, raw_settings: Mapping[str, Any], parents: tuple[str, ...] = ()) -> Arm:
        """Return the arm `name`. `parents` are the arms that consult it, outermost first."""
        location = self._format_location(name)
        if name in parents or len(parents) > MAX_NESTING_DEPTH:
            chain = " → ".join((*parents, name))
            raise InputError(
                f"{location} consults itself, or arms are nested more than {MAX_NESTING_DEPTH} deep: {chain}."
            )
        spec, design = _parse_arm(raw_settings, location, self.design)
        inherited = {key: value for key, value in raw_settings.items() if key in INHERITED_KEYS}
        members = self._resolve_members(spec, design, inherited if design.model_free else {}, (*parents, name))
        perturbations = Perturbations(**{key: getattr(spec, key) for key in Perturbations.model_fields})
        prompt_sources = filter(None, (self.study.prompts, spec.prompts))
        prompts = load_prompts(
            spec.wording, build_ablation_overrides(spec.withhold), *map(read_prompt_overrides, prompt_sources)
        )
        if design.name == "digest" and "digest" in spec.withhold:
            raise InputError(f"{location}: the design `digest` cannot withhold the digest. Leave it out of `withhold`.")
        model = None
        role_models: dict[str, ModelSpec] = {}
        disruptions = Disruptions()
        if not design.model_free:
            model = spec.model or self.study.model
            role_models = _resolve_role_models(spec, design, location)
            models = [model, *role_models.values()]
            for candidate in models:
                validate_model_settings(candidate, spec.temperature)
            if not self.study.disruptions.only or not any(candidate.is_billed for candidate in models):
                disruptions = self.study.disruptions
            validate_prompts(prompts, list_role_names() if list_custom_sections(prompts) else (), location)
        elif members:
            # The members have inherited every setting. Ablations also apply to what this design reads itself.
            perturbations = Perturbations.model_validate(perturbations.dump_view_settings() | {"pseudonyms": False})
        elif not parents and (
            unused := sorted(raw_settings.keys() & (INHERITED_KEYS | {"samples"}) - {*VIEW_SETTINGS})
        ):
            raise InputError(
                f"{location}: {design.name} uses no model, so {unused[0]!r} would change nothing. Leave it out."
            )
        try:
            incident_perturbations = select_perturbations(perturbations)
            extra_tools = _resolve_extra_tools(perturbations, design)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        user_functions: list[Callable[..., Any]] = [
            entry.function for entry in incident_perturbations if not entry.setting
        ]
        user_functions += [tool.function for tool in extra_tools if tool.function]
        raw_options = {key: value for key, value in raw_settings.items() if key not in ARM_KEYS}
        return Arm(
            design=design,
            options=validate_settings(design.options, raw_options, location),
            perturbations=perturbations,
            prompts=prompts,
            model=model,
            role_models=role_models,
            limits=validate_settings(Limits, dict(self.study.limits) | spec.limits, f"{location}: limits"),
            disruptions=disruptions,
            incident_perturbations=incident_perturbations,
            extra_tools=extra_tools,
            extension_source=hash_functions(user_functions) if user_functions else None,
            members=members,
        )

    def _resolve_members(
        self, spec: ArmSpec, design: Design, inherited: Mapping[str, Any], parents: tuple[str, ...]
    ) -> dict[str, Arm]:
        """Return the arms in `spec.of` by name, each with the `inherited` settings applied."""
        location = self._format_location(parents[-1])
        entries = spec.of if isinstance(spec.of, list) else [spec.of]
        minimum, maximum = design.member_count
        if not minimum <= len(entries) <= maximum:
            expected = {(0, 0): "no other arm", (1, 1): "one arm"}.get(
                (minimum, maximum), f"from {minimum} to {maximum} arms"
            )
            raise InputError(f"{location}: {design.name} takes {expected} in `of`.")
        members: dict[str, Arm] = {}
        for number, entry in enumerate(entries, 1):
            if not isinstance(entry, str):
                name, raw_settings = f"{parents[-1]}.{number}", entry
                if top_level_keys := sorted(entry.keys() & {"grid", "samples"}):
                    raise InputError(
                        f"{location}: a member in `of` cannot have {top_level_keys[0]!r}. Set it on a named arm."
                    )
            elif entry in self.study.arms:
                name, raw_settings = entry, self.study.arms[entry]
            else:
                suggestion = format_suggestion(entry, self.study.arms)
                raise InputError(f"{location}: `of` contains {entry!r}, which is not an arm.{suggestion}")
            if is_predictions_arm(raw_settings):
                raise InputError(f"{location} cannot consult {name!r}: imported predictions have no runs.")
            member = self.resolve_arm(name, _inherit_settings(raw_settings, inherited), parents)
            if duplicate_name := find_equal_arm(member, members):
                raise InputError(
                    f"{location}: {duplicate_name!r} and {name!r} are the same run, which would always agree with "
                    "itself. Give them different `sample` numbers."
                )
            members[name] = member
        return members

    def _format_location(self, arm_name: str) -> str:
        return f"{self.source_name}: arm {arm_name!r}"


def _inherit_settings(raw_settings: Mapping[str, Any], inherited: Mapping[str, Any]) -> dict[str, Any]:
    """Return a member's settings. Inherited values replace its own, except that limits and ablations are merged."""
    settings = {**raw_settings, **inherited}
    if isinstance(raw_settings.get("limits"), dict) and "limits" in inherited:
        settings["limits"] = raw_settings["limits"] | inherited["limits"]
    for key in raw_settings.keys() & inherited.keys() & {"withhold", "perturbations", "extra_tools"}:
        values = [[value] if isinstance(value, str) else value or [] for value in (inherited[key], raw_settings[key])]
        settings[key] = list(dict.fromkeys([*values[0], *values[1]]))
    return settings


def find_equal_arm(arm: Arm, candidates: Mapping[str, Arm]) -> str | None:
    """Return the name of the first of `candidates` that shares its runs with `arm`, or None."""
    return next((name for name, candidate in candidates.items() if candidate.cache_key == arm.cache_key), None)


def _parse_arm(
    raw_settings: Mapping[str, Any], location: str, preferred_design: Design | None
) -> tuple[ArmSpec, Design]:
    option_names = [key for key in raw_settings if key not in ARM_KEYS]
    if "design" not in raw_settings:
        if typos := [key for key in option_names if find_closest_match(key, ARM_KEYS) == "design"]:
            raise InputError(f"{location}: unknown key {typos[0]!r}. Did you mean 'design'?")
        raise InputError(f"{location}: 'design' is required.")
    spec = validate_settings(ArmSpec, {key: value for key, value in raw_settings.items() if key in ARM_KEYS}, location)
    try:
        design = (
            preferred_design if preferred_design and preferred_design.name == spec.design else get_design(spec.design)
        )
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    if unknown := [key for key in option_names if key not in design.options.model_fields]:
        suggestion = format_suggestion(unknown[0], {*ARM_KEYS, *design.options.model_fields})
        raise InputError(f"{location}: unknown key {unknown[0]!r}.{suggestion}")
    return spec, design


def _resolve_extra_tools(perturbations: Perturbations, design: Design) -> list[Tool]:
    """Return the user's tools that the arm's `extra_tools` or a role of its `design` names."""
    if design.model_free:
        return []
    names = [*perturbations.extra_tools, *(name for role in design.roles for name in (*role.tools, *role.opens_with))]
    return [tool for tool in map(get_tool, dict.fromkeys(names)) if tool.function]


def _resolve_role_models(spec: ArmSpec, design: Design, location: str) -> dict[str, ModelSpec]:
    role_names = {role.name for role in design.roles}
    if role_names and (unknown := sorted(spec.models.keys() - role_names)):
        raise InputError(
            f"{location}: {design.name} has no role {unknown[0]!r}.{format_suggestion(unknown[0], role_names)}"
        )
    declared_models = {
        role.name: validate_settings(ModelSpec, role.model, f"Role {role.name!r}")
        for role in design.roles
        if role.model
    }
    return declared_models | spec.models


def raise_if_untrusted_designs(spec: StudySpec) -> None:
    if spec.designs:
        raise InputError(
            f"{spec.name} comes from an archive, and would run its Python code: {', '.join(spec.designs)}. Read that "
            "code, then pass --trust-code, or trust_code=True in Python. Opening its results needs neither."
        )

"""An arm is a design with all of its settings. This module also defines the identity and revision of its runs."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from rcalab.agents.budget import Limits
from rcalab.agents.role import Role
from rcalab.files import fingerprint, hash_source_files
from rcalab.models.spec import ModelSpec
from rcalab.perturbations.fault_injection import Disruptions
from rcalab.perturbations.registry import IncidentPerturbation
from rcalab.perturbations.settings import VIEW_SETTINGS, Perturbations
from rcalab.perturbations.wordings import Prompts
from rcalab.telemetry.tools import Tool

MAX_MEMBERS = 99
# The packages whose code can change a run. None of them can import a label.
DECISION_PATH = ("telemetry", "models", "journal", "perturbations", "agents", "designs")
# Stored identities include these settings even at their defaults. Never extend this set: any other setting is hashed
# only when it differs from its default, so that adding a setting invalidates no stored run.
ALWAYS_HASHED_SETTINGS = frozenset(
    {
        *("temperature", "sample", "wording", "pseudonyms", "deadline", "repeat_protection"),
        *("usd", "calls", "seconds", "tokens", "tool_calls"),
        *("report", "skeptic", "early_stop", "abstain", "margin", "key", "batch"),
        *("workers", "by"),
    }
)


@dataclass(frozen=True, kw_only=True)
class Design:
    name: str
    function: Callable[..., Awaitable[BaseModel]]
    options: type[BaseModel]  # Built from the function's keyword parameters.
    roles: Sequence[Role]
    model_free: bool
    member_count: tuple[int, int]  # The minimum and maximum number of arms in `of`.
    source: str | None  # The source hash of a user's design. None for a built-in one.


@dataclass(frozen=True, eq=False, kw_only=True)
class Arm:
    design: Design
    options: BaseModel
    perturbations: Perturbations
    prompts: Prompts
    model: ModelSpec | None  # None for a model-free design.
    role_models: Mapping[str, ModelSpec]
    limits: Limits
    disruptions: Disruptions
    incident_perturbations: Sequence[IncidentPerturbation] = ()
    extra_tools: Sequence[Tool] = ()
    extension_source: str | None = None  # The source hash of the user's tools and perturbations that it uses.
    members: Mapping[str, Arm] = field(default_factory=dict)
    forked_from: tuple[str, int] | None = None  # The parent run's id, and how many of its calls are kept.

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings that, with the incident's content, identify a run. They hold no name, path, price or code."""
        settings: dict[str, Any] = {"design": self.design.name}
        if self.design.source is None:
            settings |= build_identity_settings(self.options)
        else:
            # A user can edit a default, so every option of a user's design is hashed.
            settings |= self.options.model_dump(mode="json")
        if self.model:
            settings |= build_identity_settings(self.perturbations)
            settings["model"] = self.model.get_identity()
            settings["models"] = {role: model.get_identity() for role, model in self.role_models.items()}
            settings["limits"] = build_identity_settings(self.limits)
            if self.limits.usd:
                settings["limits"]["usd"] = f"{self.limits.usd.normalize():f}"
            settings["disruptions"] = self.disruptions.model_dump(mode="json", exclude_defaults=True, exclude={"only"})
        else:
            view_keys = {*VIEW_SETTINGS} - {"pseudonyms"} if self.members else VIEW_SETTINGS
            settings |= {
                key: value for key, value in build_identity_settings(self.perturbations).items() if key in view_keys
            }
        if self.members:
            settings["of"] = [member.settings for member in self.members.values()]
        if self.forked_from:
            settings["forked_from"] = self.forked_from
        return settings

    @cached_property
    def settings_hash(self) -> str:
        return fingerprint(self.settings)

    @cached_property
    def prompt_hash(self) -> str:
        if not self.model:
            return fingerprint(None)
        return fingerprint({section: list(rules.items()) for section, rules in self.prompts.items()})

    @cached_property
    def revision(self) -> str:
        """A hash of the code and prompts. A new revision replays earlier journals as far as its requests match."""
        member_revisions = [member.revision for member in self.members.values()]
        source_hashes = hash_source_files(*DECISION_PATH)
        return fingerprint(
            [source_hashes, self.design.source, self.extension_source, self.prompt_hash, member_revisions], 8
        )

    @property
    def has_user_code(self) -> bool:
        """Whether it runs a user's design, tool or perturbation."""
        return self.design.source is not None or self.extension_source is not None

    @property
    def cache_key(self) -> tuple[str, str]:
        """Arms with equal keys share their runs."""
        return self.settings_hash, self.revision

    @cached_property
    def tree(self) -> list[Arm]:
        """This arm, followed by every arm that it may consult, depth first."""
        return [self, *(arm for member in self.members.values() for arm in member.tree)]

    @property
    def direct_models(self) -> list[ModelSpec]:
        """The models of this arm's own roles."""
        return [self.model, *self.role_models.values()] if self.model else []

    @cached_property
    def all_models(self) -> list[ModelSpec]:
        return list(dict.fromkeys(model for arm in self.tree for model in arm.direct_models))

    def compute_identity(self, incident_hash: str) -> str:
        return fingerprint([incident_hash, self.settings_hash], 12)


def build_identity_settings(settings: BaseModel) -> dict[str, Any]:
    """Return the fields of `settings` that are in ALWAYS_HASHED_SETTINGS or differ from their defaults."""
    changed = settings.model_dump(exclude_defaults=True)
    values = settings.model_dump(mode="json")
    return {name: value for name, value in values.items() if name in ALWAYS_HASHED_SETTINGS or name in changed}

"""The prompts in each wording, and a user's overrides of them."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import RootModel

from rcalab.errors import InputError, format_suggestion
from rcalab.files import PACKAGE_DIRECTORY
from rcalab.paths import resolve_project_path
from rcalab.validation import read_yaml, validate_settings

PROMPT_DIRECTORY = PACKAGE_DIRECTORY / "designs" / "prompts"
GUIDANCE_RULES = {
    "digest": "digest",
    "metrics": "resources",
    "traces": "self_time",
}  # By the information that they need.

type Prompts = Mapping[str, Mapping[str, str]]  # The text of each rule, by section and rule id.
type PromptOverrides = Mapping[str, Mapping[str, str | None]]  # None removes a rule.


class PromptFile(RootModel[dict[str, dict[str, str | None]]]):
    """The schema of a user's prompt overrides."""


def read_prompt_overrides(source: str | Path | Mapping[str, Any]) -> PromptOverrides:
    """Parse the `prompts` setting, which is a mapping or the path of a YAML file."""
    if isinstance(source, Mapping):
        return validate_settings(PromptFile, source, "prompts").root
    return validate_settings(PromptFile, read_yaml(resolve_project_path(source)), source).root


def load_prompts(wording: str, *all_overrides: PromptOverrides) -> Prompts:
    """Return the built-in prompts in `wording`, with each of `all_overrides` applied in order."""
    prompts = dict(_load_built_in_prompts(wording))
    for overrides in all_overrides:
        for section, rules in overrides.items():
            merged = {**prompts.get(section, {}), **rules}
            # The agent loop needs every rule of its section, so there None keeps the current text.
            required = prompts["loop"] if section == "loop" else {}
            prompts[section] = {
                rule: text or required[rule] for rule, text in merged.items() if text or rule in required
            }
    return prompts


def build_ablation_overrides(withheld: Collection[str]) -> PromptOverrides:
    """Return overrides that remove the guidance about `withheld` information."""
    return {"guidance": {GUIDANCE_RULES[kind]: None for kind in withheld if kind in GUIDANCE_RULES}}


def list_custom_sections(prompts: Prompts) -> list[str]:
    return sorted(prompts.keys() - _load_built_in_prompts("original").keys())


def validate_prompts(prompts: Prompts, role_names: Collection[str], source_name: str) -> None:
    """Raise InputError for a section or loop rule that nothing reads: the default text would be used silently."""
    built_in = _load_built_in_prompts("original")
    known_sections = {*built_in, *role_names}
    if unknown := sorted(prompts.keys() - known_sections):
        suggestion = format_suggestion(unknown[0], known_sections)
        raise InputError(f"{source_name}: the prompts have a section {unknown[0]!r}, which no role uses.{suggestion}")
    if unknown := sorted(prompts["loop"].keys() - built_in["loop"].keys()):
        suggestion = format_suggestion(unknown[0], built_in["loop"])
        raise InputError(f"{source_name}: the prompts' section 'loop' has no rule {unknown[0]!r}.{suggestion}")


@cache
def _load_built_in_prompts(wording: str) -> Prompts:
    paths = sorted((PROMPT_DIRECTORY / wording).glob("*.yaml"))
    return {section: rules for path in paths for section, rules in read_yaml(path).items()}

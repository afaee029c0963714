"""Single runs: diagnosing one incident, opening a study's run, and forking either."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rcalab.agents.arm import Design
from rcalab.agents.ledger import Cap
from rcalab.designs.registry import get_design
from rcalab.errors import InputError
from rcalab.execution.batch import BatchSettings, run_arms
from rcalab.execution.executor import ReusePolicy
from rcalab.journal.events import CallEvent
from rcalab.journal.record import RunRecord
from rcalab.journal.spending import format_diagnose_account
from rcalab.paths import OutputPaths
from rcalab.study.arms import raise_if_untrusted_designs, resolve_arms, validate_distinct_models
from rcalab.study.spec import Overrides, StudySpec
from rcalab.telemetry.incident import Incident
from rcalab.validation import validate_settings
from rcalab.views.replay import render_inline_replay

STUDY_KEYS = ("model", "limits", "cap_usd", "prompts", "disruptions")
EXECUTION_KEYS = ("outputs", "replay")
UNFORKABLE_KEYS = ("design", "pseudonyms")
RECOMMENDED_ARM = {
    "design": "vote",
    "of": [{"design": "single", "wording": wording} for wording in ("original", "light", "heavy")],
    "abstain": True,
}


@dataclass(frozen=True, kw_only=True)
class RunOrigin:
    """What is needed to execute a run again: its incident, and one arm of a study."""

    load_incident: Callable[[], Incident]
    spec: StudySpec
    arm_name: str
    overrides: Overrides
    design: Design | None = None  # Takes precedence over the design that is now registered under its name.
    is_from_archive: bool = False

    def apply_changes(self, changes: Mapping[str, Any]) -> RunOrigin:
        """Return a copy with `changes`, which are settings of `diagnose`, replacing the current values."""
        if study_only_keys := [key for key in ("grid", "samples") if key in changes]:
            raise InputError(f"A single run cannot have {study_only_keys[0]!r}. Use run_study.")
        study_changes = {key: value for key, value in changes.items() if key in STUDY_KEYS and value is not None}
        execution_changes = {key: value for key, value in changes.items() if key in EXECUTION_KEYS}
        # An arm's own `model` or `prompts` would take precedence over the study's new value.
        arm = {key: value for key, value in self.spec.arms[self.arm_name].items() if key not in study_changes}
        arm |= {key: value for key, value in changes.items() if key not in (*STUDY_KEYS, *EXECUTION_KEYS)}
        raw_spec = dict(self.spec) | study_changes | {"arms": self.spec.arms | {self.arm_name: arm}}
        return replace(
            self,
            spec=validate_settings(StudySpec, raw_spec, "diagnose"),
            overrides=validate_settings(Overrides, dict(self.overrides) | execution_changes, "diagnose"),
        )


@dataclass(frozen=True, repr=False)
class Run(RunRecord):
    """A finished run. In Jupyter, it is displayed as its replay page."""

    origin: RunOrigin | None = field(default=None, compare=False)

    def fork(self, step: int, *, trust_code: bool = False, **changes: Any) -> Run:
        """Keep the first `step` model calls, and continue with `changes` to any of the settings of `diagnose`."""
        calls = self.calls
        if self.consulted or not self.origin:
            raise InputError("This run's calls are those of the arms that it consulted. Fork one of their runs.")
        if not (isinstance(step, int) and 0 <= step <= len(calls)):
            raise InputError(
                f"This run made {len(calls)} model calls, so `step` is from 0 to {len(calls)}, not {step!r}."
            )
        if fixed := [key for key in UNFORKABLE_KEYS if key in changes]:
            raise InputError(f"A fork cannot change {fixed[0]!r}: the replies that it keeps depend on it.")
        if self.origin.spec.split == "holdout":
            raise InputError("A fork would run the holdout outside its freeze. Fork a run on dev.")
        if self.origin.is_from_archive and not trust_code:
            raise_if_untrusted_designs(self.origin.spec)
        return _execute_origin(self.origin.apply_changes(changes), (self.id, step), calls[:step])

    def _repr_html_(self) -> str:
        return render_inline_replay(self)


def diagnose(incident: Incident, design: Any = "digest", **settings: Any) -> Run:
    """Rank the services of `incident` with `design`, which is a design's name or its function.

    `settings` are those of an arm (`temperature`, `wording`, ...) and of a study (`model`, `limits`, `cap_usd`,
    `prompts`, `disruptions`, `outputs`, `replay`). The design "recommended" votes on three wordings, and abstains
    unless they agree. `cap_usd` bounds what this run spends, over all its resumes.
    """
    if not isinstance(incident, Incident):
        raise InputError(f"diagnose takes an Incident, such as rcalab.load(path)[0], not {type(incident).__name__}.")
    if not incident.services:
        raise InputError("The incident has no telemetry, so there is no service to rank.")
    definition = None if design == "recommended" else get_design(design)
    arm = {"design": definition.name} if definition else RECOMMENDED_ARM
    spec = validate_settings(StudySpec, {"name": "diagnose", "arms": {arm["design"]: arm}}, "diagnose")
    origin = RunOrigin(
        load_incident=lambda: incident,
        spec=spec,
        arm_name=next(iter(spec.arms)),
        overrides=Overrides(),
        design=definition,
    )
    return _execute_origin(origin.apply_changes(settings))


def _execute_origin(
    origin: RunOrigin, forked_from: tuple[str, int] | None = None, fork_prefix_calls: Sequence[CallEvent] = ()
) -> Run:
    arm = replace(resolve_arms(origin.spec, "diagnose", origin.design)[origin.arm_name], forked_from=forked_from)
    validate_distinct_models([arm], "diagnose")
    incident = origin.load_incident()
    account = format_diagnose_account(incident.fingerprint, arm.settings_hash)
    settings = BatchSettings(
        outputs=OutputPaths.from_setting(origin.overrides.outputs),
        cap=Cap(account=account, usd=origin.spec.cap_usd, capped_accounts=(account,)),
        concurrency=origin.spec.concurrency,
        is_replay=bool(origin.overrides.replay),
        policy=ReusePolicy(fork_prefix_calls=fork_prefix_calls),
    )
    (record,) = run_arms("diagnose" if arm.all_models else None, incident, [arm], settings)
    return Run(record.events, record.path, origin)

"""The incident as an arm sees it, after redaction and the perturbations that change telemetry."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rcalab.journal.record import RunRecord
from rcalab.perturbations.registry import IncidentPerturbation
from rcalab.perturbations.settings import Perturbations
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.pseudonyms import Masking, pseudonymize
from rcalab.telemetry.redaction import redact_incident
from rcalab.telemetry.unmasking import unmask_names

_OUTCOME_KEYS = ("output", "details", "why", "digest_top", "edges")


@dataclass(frozen=True)
class IncidentView:
    original: Incident
    incident: Incident  # What the design, the digest and the tools read.
    masking: Masking | None = None

    @property
    def real_names(self) -> Mapping[str, str]:
        """The real service names by pseudonym. Empty without pseudonyms."""
        return self.masking.real if self.masking else {}

    def check_leaks(self, texts: Iterable[str]) -> None:
        """Raise StudyStopped if any of `texts` contains a service name that pseudonyms should hide."""
        if self.masking:
            self.masking.check_leaks(texts)

    def mask_inputs(self, inputs: Mapping[str, Any]) -> tuple[Mapping[str, Any], list[str]]:
        """Return a role's `inputs` with pseudonyms, and the strings in them to pass to `check_leaks`."""
        if not self.masking:
            return inputs, []
        values = self.masking.mask_names([*inputs.values()])
        return dict(zip(inputs, values, strict=True)), self.masking.list_checked_texts(values)

    def mask_run(self, record: RunRecord) -> RunRecord:
        """Return the finished run `record` with this view's pseudonyms in its outcome."""
        if not self.masking:
            return record
        end: Any = dict(record.end)
        outcome = [end[key] for key in _OUTCOME_KEYS]
        # The run may have its own pseudonyms, which can differ from these in `keep_kinds`.
        outcome = self.masking.mask_names(unmask_names(outcome, record.start["names"]))
        end.update(zip(_OUTCOME_KEYS, outcome, strict=True))
        start = record.start.copy()
        start["names"] = {}
        return replace(record, events=[start, *record.events[1:-1], end])


def get_view_key(settings: Perturbations, perturbations: Sequence[IncidentPerturbation]) -> Hashable:
    """Return what `build_view` reads. Arms with equal keys share one view of an incident."""
    values = (getattr(settings, perturbation.setting) for perturbation in perturbations if perturbation.setting)
    return settings.pseudonyms, *perturbations, *values


def build_view(
    original: Incident, settings: Perturbations, perturbations: Sequence[IncidentPerturbation] = ()
) -> IncidentView:
    """Apply `perturbations` to `original`, and then any pseudonyms."""
    incident = original
    for perturbation in perturbations:
        # Redacted first, because a perturbation that truncates a secret could leave a part that no pattern matches.
        incident = perturbation.apply_to(redact_incident(incident), settings)
    if not settings.pseudonyms:
        return IncidentView(original, redact_incident(incident))
    masking = pseudonymize(incident, keep_kinds=settings.pseudonyms == "keep_kinds")
    return IncidentView(original, masking.incident, masking)

"""The state that all agents of one run share."""

from dataclasses import dataclass
from functools import cached_property

from rcalab.agents.arm import Arm
from rcalab.agents.budget import RunBudget
from rcalab.agents.session import Session
from rcalab.files import fingerprint
from rcalab.journal.file import JournalWriter
from rcalab.perturbations.fault_injection import FaultInjector
from rcalab.perturbations.incident_view import IncidentView


@dataclass(frozen=True, kw_only=True)
class RunScope:
    session: Session
    arm: Arm
    view: IncidentView
    journal: JournalWriter
    budget: RunBudget
    faults: FaultInjector
    ledger_run_id: str  # The identity and the attempt, so every revision of a run has the same one.

    @cached_property
    def candidates(self) -> tuple[str, ...]:
        """The candidate services, in the order in which models read them."""
        perturbations = self.arm.perturbations
        services = self.view.incident.services
        if perturbations.candidate_order == "alphabetical":
            return services
        seed = [self.view.original.fingerprint, perturbations.sample]
        # By real name, so that arms with and without pseudonyms get the same order.
        return tuple(sorted(services, key=lambda name: fingerprint([seed, self.view.real_names.get(name, name)])))

    @property
    def is_live(self) -> bool:
        """False in an in-memory replay, which may send no request."""
        return self.journal.path is not None

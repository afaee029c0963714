"""Predicts, from the stored journals alone, which runs a batch will execute."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from rcalab.agents.arm import Arm
from rcalab.execution.executor import ReusePolicy
from rcalab.execution.staleness import find_stale_reason
from rcalab.journal.file import has_end_event
from rcalab.journal.record import RunRecord
from rcalab.journal.store import RunHistory, RunStore, read_finished_run

type PendingReason = Literal["new", "unfinished", "revised", "stale", "retry", "rechecked"]


class PendingRun(NamedTuple):
    incident: str  # The incident's hash or, if that is unknown, its name.
    arm: Arm
    reason: PendingReason

    @property
    def key(self) -> tuple[str, tuple[str, str]]:
        return self.incident, self.arm.cache_key


@dataclass(frozen=True)
class RunForecast:
    store: RunStore
    policy: ReusePolicy

    def list_pending_runs(self, incident_hash: str, arm: Arm) -> list[PendingRun]:
        """Return the runs of `arm` and its members that may be executed. It is empty if the stored run is reused."""
        history = self.policy.get_history(self.store, incident_hash, arm)
        is_free = not any(model.is_billed for model in arm.all_models)
        if is_free and not self.policy.retry_statuses and has_end_event(history.get_revision_path(arm.revision)):
            return []  # Without parsing the journal: a wrong forecast costs nothing here.
        record, reason = self._find_current_run(history, arm)
        members = list(arm.members.values())
        if record and not reason:
            if not any(self.list_pending_runs(incident_hash, members[index]) for index in record.consulted):
                return []
            reason = "revised"
        assert reason
        member_runs = [run for member in members for run in self.list_pending_runs(incident_hash, member)]
        return [PendingRun(incident_hash, arm, reason), *member_runs]

    def _find_current_run(self, history: RunHistory, arm: Arm) -> tuple[RunRecord | None, PendingReason | None]:
        paths = history.iter_revision_paths(arm.revision)
        has_stale_run = False
        while record := read_finished_run(path := next(paths)):
            if find_stale_reason(record, arm):
                has_stale_run = True
            elif arm.model and record.status in self.policy.retry_statuses:
                return record, "retry"
            else:
                return record, "rechecked" if arm.has_user_code else None
        if path.exists():
            return None, "unfinished"
        if has_stale_run:
            return None, "stale"
        return None, "revised" if history.list_paths() else "new"

"""Gets the run of each arm on one incident: reuses, resumes, retries, replays or executes it."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from filelock import Timeout

from rcalab.agents.arm import Arm
from rcalab.agents.replay_cache import ReplayCache, ReplayMismatchError
from rcalab.agents.run import RunRequest, execute_run
from rcalab.agents.session import Session
from rcalab.execution.attempts import AttemptLog
from rcalab.execution.incident_loader import IncidentLoader
from rcalab.execution.staleness import find_stale_reason, has_price_changed
from rcalab.files import create_file_lock
from rcalab.journal.events import CallEvent
from rcalab.journal.file import JournalWriter
from rcalab.journal.record import RunRecord
from rcalab.journal.store import RunHistory, RunStore, get_run_id, read_finished_run, read_run

LOCK_POLL_SECONDS = 0.02


@dataclass(frozen=True, kw_only=True)
class ReusePolicy:
    """Selects the stored runs and calls that a batch uses."""

    attempts: AttemptLog = field(default_factory=AttemptLog)
    retry_statuses: Collection[str] = ()  # A stored run with one of these statuses gets a new attempt.
    preferred_run_ids: Collection[str] = ()  # What a replay returns if several revisions match.
    fork_prefix_calls: Sequence[CallEvent] = ()

    def get_history(self, store: RunStore, incident_hash: str, arm: Arm) -> RunHistory:
        identity = arm.compute_identity(incident_hash)
        return store.get_history(incident_hash, identity, self.attempts.get_attempt(identity))


class IncidentExecutor:
    def __init__(self, session: Session, policy: ReusePolicy, loader: IncidentLoader, slots: asyncio.Semaphore) -> None:
        """`slots` limits how many runs of the whole batch execute at once."""
        self._session = session
        self._policy = policy
        self._loader = loader
        self._slots = slots
        self._store = RunStore(session.outputs)
        self._tasks: dict[tuple[str, str], asyncio.Task[RunRecord]] = {}

    async def get_run(self, arm: Arm) -> RunRecord:
        """Return the finished run of `arm`. Concurrent requests for equal arms share one task."""
        if arm.cache_key not in self._tasks:
            self._tasks[arm.cache_key] = asyncio.create_task(self._get_latest_attempt(arm))
        return await asyncio.shield(self._tasks[arm.cache_key])

    async def _get_latest_attempt(self, arm: Arm) -> RunRecord:
        self._session.raise_if_stopped()
        policy = self._policy
        history = policy.get_history(self._store, await self._loader.get_hash(), arm)
        if self._session.is_replay:
            return await self._replay_stored_run(arm, history)
        # Only a run that had finished before this batch is retried.
        can_retry = policy.retry_statuses and arm.model and any(map(read_finished_run, history.list_paths()))
        record = await self._get_or_execute_run(arm, history)
        if can_retry and record.status in policy.retry_statuses:
            policy.attempts.set_attempt(history.identity, history.attempt + 1)
            return await self._get_or_execute_run(arm, RunHistory(history.directory, history.attempt + 1))
        return record

    async def _get_or_execute_run(self, arm: Arm, history: RunHistory) -> RunRecord:
        """Return the run at the first journal of this revision that is current, executing it if it is unfinished."""
        paths = history.iter_revision_paths(arm.revision)
        while True:
            path = next(paths)
            record = read_run(path)
            if record and not record.is_finished and (has_price_changed(record, arm) or find_stale_reason(record, arm)):
                continue
            if not record or not record.is_finished:
                request = await self._build_request(arm, history)
                # An arm with members only waits for them, so it must not hold a slot that they need.
                async with nullcontext() if arm.members else self._slots, self._lock_identity(history.directory):
                    record = read_finished_run(path)  # Another process may have finished it meanwhile.
                    if record is None:
                        return await self._execute_run(request, history, path)
            if await self._is_current(arm, history, record):
                return record

    async def _execute_run(self, request: RunRequest, history: RunHistory, path: Path) -> RunRecord:
        """Start or resume the journal at `path`, reusing the steps of the other revisions in `history`."""
        with closing(JournalWriter(path)) as journal:
            other_runs = history.read_runs(excluded_path=path)
            other_journals = [record.events for record in other_runs if not find_stale_reason(record, request.arm)]
            cache = ReplayCache([journal.events.copy(), *other_journals], self._policy.fork_prefix_calls)
            return await execute_run(request, self._session, journal, cache)

    async def _is_current(self, arm: Arm, history: RunHistory, record: RunRecord) -> bool:
        """Return whether executing `arm` now would reproduce `record`."""
        if find_stale_reason(record, arm):
            return False
        if arm.has_user_code:  # It can depend on state that its source hash does not cover.
            try:
                return record.is_equivalent_to(await self._replay_in_memory(arm, history, record))
            except ReplayMismatchError:
                return False
        members = list(arm.members.values())
        member_runs = await asyncio.gather(*(self.get_run(members[index]) for index in record.consulted))
        return [run.id for run in member_runs] == list(record.consulted.values())

    async def _replay_stored_run(self, arm: Arm, history: RunHistory) -> RunRecord:
        """Return a stored run that the current code reproduces. Raises ReplayMismatchError if there is none."""
        current_id = get_run_id(history.get_revision_path(arm.revision))
        records = [record for record in history.read_runs() if record.is_finished]
        records.sort(key=lambda record: (record.id not in self._policy.preferred_run_ids, record.id != current_id))
        mismatches = []
        for record in records:
            try:
                replayed = await self._replay_in_memory(arm, history, record)
            except ReplayMismatchError as error:
                mismatches.append(f"run {record.id}: {error}")
                continue
            if record.is_equivalent_to(replayed):
                return record
            mismatches.append(
                f"run {record.id}: every request was recorded, but {record!r} now ends as {replayed!r}, "
                "or makes fewer requests."
            )
        no_run = "no finished run has this incident and these settings. Run the study without replay first."
        raise ReplayMismatchError(mismatches[0] if mismatches else no_run)

    async def _replay_in_memory(self, arm: Arm, history: RunHistory, record: RunRecord) -> RunRecord:
        """Run the design and its tools on the replies in `record`, without writing anything."""
        request = await self._build_request(arm, history)
        return await execute_run(request, self._session, JournalWriter(None), ReplayCache([record.events]))

    async def _build_request(self, arm: Arm, history: RunHistory) -> RunRequest:
        return RunRequest(
            arm=arm,
            view=await self._loader.get_view(arm.perturbations, arm.incident_perturbations),
            attempt=history.attempt,
            run_member=lambda name: self.get_run(arm.members[name]),
        )

    @asynccontextmanager
    async def _lock_identity(self, directory: Path) -> AsyncIterator[None]:
        """Hold the lock that lets only one process at a time write the journals in `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        lock = create_file_lock(directory / "lock", blocking=False)
        while True:
            self._session.raise_if_stopped()
            try:
                lock.acquire()
                break
            except Timeout:
                await asyncio.sleep(LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()

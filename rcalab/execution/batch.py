"""The one entry point that executes runs, for studies, `diagnose`, forks and reviewers alike."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rcalab.agents.arm import Arm
from rcalab.agents.ledger import Cap, read_spent_usd
from rcalab.agents.replay_cache import ReplayMismatchError
from rcalab.agents.session import Session
from rcalab.caveats import format_count
from rcalab.execution.event_loop import run_in_background_loop
from rcalab.execution.executor import IncidentExecutor, ReusePolicy
from rcalab.execution.forecast import PendingRun, RunForecast
from rcalab.execution.incident_loader import IncidentLoader
from rcalab.execution.progress import create_progress_bar, print_run_counts, print_spending, print_status
from rcalab.journal.record import RunRecord
from rcalab.journal.store import RunStore
from rcalab.paths import OutputPaths
from rcalab.telemetry.incident import Incident

PREFETCHED_INCIDENTS = 2  # Loaded beyond those that fill the slots, so that loading overlaps with model calls.


@dataclass(frozen=True, kw_only=True)
class IncidentTask:
    """The arms to run on one incident."""

    name: str
    load_incident: Callable[[], Incident]
    incident_hash: str | None  # None if it is unknown until the incident is loaded.
    arms: Mapping[str, Arm]


@dataclass(frozen=True, kw_only=True)
class BatchSettings:
    outputs: OutputPaths
    cap: Cap
    concurrency: int
    is_replay: bool = False
    policy: ReusePolicy = field(default_factory=ReusePolicy)
    skipped_run_count: int = 0  # Runs that the caller reuses itself, for the printed counts.
    on_result: Callable[[], None] | None = None  # Called before the first reply or outcome is written.

    def create_session(self, arms: Iterable[Arm]) -> Session:
        """Return a new session. Raises InputError if a model of `arms` has no price, or needs a cap."""
        session = Session(self.outputs, self.cap, self.is_replay, self.on_result)
        for model in dict.fromkeys(model for arm in arms for model in arm.all_models):
            session.require_cap(model)
        return session


type RunHandler = Callable[[IncidentTask, str, RunRecord], None]


def run_batch(name: str | None, tasks: Sequence[IncidentTask], settings: BatchSettings, handle_run: RunHandler) -> None:
    """Run every arm of `tasks`, and call `handle_run(task, arm_name, record)` as each run finishes.

    Run counts and spending are printed under `name`, unless it is None. Raises whatever stopped the batch.
    """
    arms = list(dict.fromkeys(arm for task in tasks for arm in task.arms.values()))
    session = settings.create_session(arms)
    run_count = sum(len(task.arms) for task in tasks)
    name = None if session.is_report else name
    if name and settings.is_replay:
        print_status(f"{name}: {format_count(run_count, 'run')} to replay")
    elif name:
        _print_forecast(name, tasks, settings, session)
    progress_bar = create_progress_bar(run_count, is_silent=name is None)

    def handle_and_count_run(task: IncidentTask, arm_name: str, record: RunRecord) -> None:
        handle_run(task, arm_name, record)
        progress_bar.update()

    try:
        with progress_bar:
            run_in_background_loop(lambda: _run_tasks(tasks, settings, session, handle_and_count_run), session)
    finally:
        is_paid = any(session.is_paid(model) for arm in arms for model in arm.all_models)
        if name and is_paid and not settings.is_replay and settings.cap.usd is not None:
            total_usd = read_spent_usd(settings.outputs, settings.cap.capped_accounts)
            print_spending(name, session.spent_usd, total_usd, settings.cap.usd)


def _print_forecast(name: str, tasks: Sequence[IncidentTask], settings: BatchSettings, session: Session) -> None:
    forecast = RunForecast(RunStore(settings.outputs), settings.policy)
    pending_by_run = [
        forecast.list_pending_runs(task.incident_hash, arm)
        if task.incident_hash
        else [PendingRun(task.name, member, "new") for member in arm.tree]
        for task in tasks
        for arm in task.arms.values()
    ]
    distinct_runs = {run.key: run for pending in pending_by_run for run in pending}.values()
    print_run_counts(
        name,
        pending_by_run + [[]] * settings.skipped_run_count,
        [run for run in distinct_runs if any(map(session.is_paid, run.arm.direct_models))],
    )


def run_arms(name: str | None, incident: Incident, arms: Sequence[Arm], settings: BatchSettings) -> list[RunRecord]:
    """Return the run of each of `arms` on `incident`, in order."""
    arms_by_key = {f"{arm.design.name} {number}": arm for number, arm in enumerate(arms, 1)}
    task = IncidentTask(
        name="the incident", load_incident=lambda: incident, incident_hash=incident.fingerprint, arms=arms_by_key
    )
    records: dict[str, RunRecord] = {}
    run_batch(name, [task], settings, lambda _, key, record: records.update({key: record}))
    return [records[key] for key in arms_by_key]


async def _run_tasks(
    tasks: Sequence[IncidentTask], settings: BatchSettings, session: Session, handle_run: RunHandler
) -> None:
    """Run incident by incident, with only as many incidents in memory as keep every slot busy."""
    slots = asyncio.Semaphore(settings.concurrency)
    load_lock = asyncio.Lock()

    async def run_arm(executor: IncidentExecutor, task: IncidentTask, arm_name: str) -> None:
        try:
            handle_run(task, arm_name, await executor.get_run(task.arms[arm_name]))
        except ReplayMismatchError as error:
            session.request_stop(ReplayMismatchError(f"Cannot replay {arm_name} on {task.name}: {error}"))
        except Exception as error:
            session.request_stop(error)

    async def run_worker(pending_tasks: Iterator[IncidentTask]) -> None:
        for task in pending_tasks:
            loader = IncidentLoader(task.load_incident, task.incident_hash, load_lock)
            executor = IncidentExecutor(session, settings.policy, loader, slots)
            await asyncio.gather(*(run_arm(executor, task, arm_name) for arm_name in task.arms))
            if session.stop_reason:
                return

    slots_per_task = max((sum(not arm.members for arm in task.arms.values()) for task in tasks), default=0)
    worker_count = settings.concurrency // max(slots_per_task, 1) + PREFETCHED_INCIDENTS
    shared_iterator = iter(tasks)
    await asyncio.gather(*(run_worker(shared_iterator) for _ in range(worker_count)))

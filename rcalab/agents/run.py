"""Runs one arm on one incident, from the journal's start event to its end event."""

import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from rcalab.agents.arm import Arm
from rcalab.agents.budget import RunBudget
from rcalab.agents.context import Context, MemberRunner
from rcalab.agents.model_client import ModelClient
from rcalab.agents.replay_cache import ReplayCache
from rcalab.agents.role import NoAnswer
from rcalab.agents.scope import RunScope
from rcalab.agents.session import Session
from rcalab.errors import InputError, format_suggestion
from rcalab.files import PACKAGE_DIRECTORY, to_json_data
from rcalab.journal.events import FAILURE_STATUSES, EndEvent, RunStatus, StartEvent
from rcalab.journal.file import JOURNAL_FORMAT_VERSION, JournalWriter
from rcalab.journal.record import RunRecord, compute_totals
from rcalab.journal.store import get_run_id
from rcalab.perturbations.fault_injection import FaultInjector
from rcalab.perturbations.incident_view import IncidentView
from rcalab.telemetry.call_graph import get_call_edges
from rcalab.telemetry.digest import digest
from rcalab.telemetry.redaction import count_secrets
from rcalab.telemetry.unmasking import unmask_output


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    arm: Arm
    view: IncidentView
    attempt: int
    run_member: MemberRunner


class _Outcome(NamedTuple):
    status: RunStatus
    reason: str | None = None
    output: dict[str, Any] | None = None


async def execute_run(request: RunRequest, session: Session, journal: JournalWriter, cache: ReplayCache) -> RunRecord:
    """Run the design, answering from `cache` while requests match. A `journal` without a path means a replay."""
    arm = request.arm
    incident_hash = request.view.original.fingerprint
    if not journal.events:
        journal.append(_build_start_event(request, journal.path))
    scope = RunScope(
        session=session,
        arm=arm,
        view=request.view,
        journal=journal,
        budget=RunBudget(arm.limits, arm.perturbations.deadline),
        faults=FaultInjector(
            disruptions=arm.disruptions,
            incident_hash=incident_hash,
            sample=arm.perturbations.sample,
            attempt=request.attempt,
        ),
        ledger_run_id=f"{arm.compute_identity(incident_hash)}-{request.attempt}",
    )
    context = Context(scope, ModelClient(scope, cache), request.run_member)
    outcome = await _run_design(arm, context)
    if scope.is_live:
        session.report_result()
    journal.append(_build_end_event(scope, context, outcome))
    return RunRecord(journal.events, journal.path)


async def _run_design(arm: Arm, context: Context) -> _Outcome:
    try:
        try:
            result = await arm.design.function(context, **dict(arm.options))
        finally:
            await context.wait_for_operations()
    except NoAnswer as failure:
        # A design may pass on the status of a member that finished without a ranking.
        if failure.status not in FAILURE_STATUSES:
            return _Outcome("malformed", "a consulted arm returned no ranking")
        return _Outcome(failure.status, str(failure))
    except Exception as error:
        if not _is_user_code_error(error, arm):
            raise
        return _Outcome("crashed", f"{type(error).__name__}: {error}")
    if result is None and context.failures:
        agent_name, status = min(context.failures.items())
        return _Outcome(status, f"{agent_name} gave no answer")
    if not isinstance(result, BaseModel):
        raise InputError(f"The design {arm.design.name!r} returned {type(result).__name__}, not a Diagnosis.")
    output = to_json_data(result)
    candidates = context.incident.services
    for name in output.get("ranking", []):
        if name not in candidates and name not in context.incident.not_services:  # BARO ranks `not_services` too.
            suggestion = format_suggestion(name, candidates)
            return _Outcome("malformed", f"the design ranked {name!r}, which is not a candidate.{suggestion}")
    return _Outcome("abstained" if getattr(result, "abstained", False) else "ok", output=output)


def _is_user_code_error(error: Exception, arm: Arm) -> bool:
    """Return whether `error` came from a user's design, which is a result. An error inside rcalab is not."""
    _caller, *paths = (Path(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__))
    return arm.design.source is not None and not any(path.is_relative_to(PACKAGE_DIRECTORY) for path in paths)


def _build_start_event(request: RunRequest, journal_path: Path | None) -> StartEvent:
    return {
        "event": "start",
        "version": JOURNAL_FORMAT_VERSION,
        "run": get_run_id(journal_path) if journal_path else "replayed",
        "incident": request.view.original.fingerprint,
        "settings": request.arm.settings,
        "attempt": request.attempt,
        "simulated": request.view.original.simulated,
        "models": [model.label for model in request.arm.all_models],
        "names": dict(request.view.real_names),
        "redactions": count_secrets(request.view.original),
        "started": time.time(),
        "model_settings": {
            model.label: {"price": model.price.encode_rates() if model.price else None, "timeout": model.timeout}
            for model in request.arm.direct_models
        },
    }


def _build_end_event(scope: RunScope, context: Context, outcome: _Outcome) -> EndEvent:
    incident = scope.view.incident
    real_names = scope.view.real_names
    # The failure taxonomy reads `digest_top` and `edges`, so that it needs no telemetry.
    digest_top = digest(incident).ranking[0] if incident.services else None
    edges = get_call_edges(incident) if incident.services else []
    return {
        "event": "end",
        "status": outcome.status,
        "why": outcome.reason,
        "output": unmask_output(outcome.output or {}, real_names),
        "details": unmask_output(to_json_data(context.details), real_names),
        "seconds": round(context.clock, 4),
        "totals": compute_totals(scope.journal.events),
        "service_count": len(incident.services),
        "digest_top": unmask_output(digest_top, real_names),
        "edges": unmask_output(edges, real_names),
    }

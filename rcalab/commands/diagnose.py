"""`rcalab diagnose`."""

from typing import Any

import orjson

from rcalab.caveats import SIMULATED_NOTICE, STANDIN_NOTICE, format_count, format_redaction_notice
from rcalab.datasets import load_incident
from rcalab.errors import InputError
from rcalab.study.diagnosis import Run, diagnose
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident

MAX_PRINTED_SERVICES = 5
MAX_LISTED_SERVICES = 50
NO_FINDING_NOTICE = (
    "Nothing stands out from the noise. Check the alert time, the time zone and the files that were read."
)


def print_diagnosis(directory: str, *, alert_time: str | None, design: str, as_json: bool, **settings: Any) -> None:
    incident = load_incident(directory, alert_time)
    account = _describe_input(incident)
    if not as_json:
        print(*account, sep="\n", end="\n\n", flush=True)  # Before any model is paid to read it.
    run = diagnose(incident, design, **settings)
    if settings["model"] and not run.models:
        raise InputError(f"The design {design!r} uses no model. To use one, add --design single or --recommended.")
    notes = _list_notes(run, incident)
    summary = digest(incident)
    verdict = [] if summary.anomalies else [NO_FINDING_NOTICE]
    if as_json:
        print(_format_json(run, [*account, *verdict, *notes]))
        return
    # Without a model, the order of services that show no anomaly is arbitrary.
    lines = verdict if verdict and not run.models else [*verdict, *_format_answer(run)]
    if design == "digest":
        lines += ["", summary.text]
    if run.models:
        lines.append(f"{run.totals['calls']} calls, ${run.cost_usd:.4f}. To look inside: rcalab show {run.id}")
    print(*lines, *notes, sep="\n")


def _list_notes(run: Run, incident: Incident) -> list[str]:
    notes = []
    if run.standin:
        notes.append(STANDIN_NOTICE)
    if incident.simulated:
        notes.append(SIMULATED_NOTICE)
    if secret_count := run.start.get("redactions"):
        notes.append(format_redaction_notice(secret_count))
    return notes


def _describe_input(incident: Incident) -> list[str]:
    """Return the lines that say what was read, assumed and skipped."""
    services = ", ".join(incident.services[:MAX_LISTED_SERVICES])
    ending = ", ..." if len(incident.services) > MAX_LISTED_SERVICES else "."
    lines = [f"Found {format_count(len(incident.services), 'service')}: {services}{ending}", *incident.notes]
    lines += [f"Skipped {format_count(count, 'row')}: {reason}." for reason, count in incident.dropped.items()]
    return list(map(_remove_control_characters, lines))


def _remove_control_characters(text: str) -> str:
    """A terminal would interpret them, and a model's text or a file's name may contain some."""
    return "".join(filter(str.isprintable, text))


def _format_json(run: Run, notes: list[str]) -> str:
    diagnosis = {
        "ranking": [],
        **run.output,
        "status": run.status,
        "cost_usd": float(run.cost_usd),
        "calls": run.totals["calls"],
        "seconds": run.seconds,
        "run": run.id,
        "notes": notes,
    }
    return orjson.dumps(diagnosis).decode()


def _format_answer(run: Run) -> list[str]:
    if not run.ranking:
        return [f"No answer ({run.status}): {run.end['why']}."]
    lines = [f"{rank}. {service}" for rank, service in enumerate(run.ranking[:MAX_PRINTED_SERVICES], 1)]
    claims = [f"{claim['service']}: {claim['quote']}" for claim in run.output.get("claims", [])]
    return lines + [_remove_control_characters(text) for text in (run.output.get("summary"), *claims) if text]

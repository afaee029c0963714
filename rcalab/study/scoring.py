"""Builds the rows of the results table. It is the only code that compares an answer with a label."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import orjson

from rcalab.analysis.schema import ResultRow
from rcalab.datasets import Case
from rcalab.journal.events import CallEvent, NoteEvent, ObservationEvent
from rcalab.journal.record import RunRecord
from rcalab.journal.store import RunStore
from rcalab.telemetry.call_graph import is_data_store


def score_answer(case: Case, *, arm: str, design: str, model: str, status: str, ranking: list[str]) -> ResultRow:
    """Return the row for any arm's answer to `case`, with every measurement at its default."""
    ranking = _normalize_answers(case, ranking)
    # An empty label means that the incident is inconclusive, and that the correct answer is to abstain.
    is_correct = (status == "ok" and ranking[:1] == [case.truth]) if case.truth else status == "abstained"
    return ResultRow(
        incident=case.name,
        group=case.group,
        system=case.system,
        fault=case.fault,
        truth=case.truth,
        simulated=case.simulated,
        arm=arm,
        design=design,
        model=model,
        status=status,
        ranking=ranking,
        correct=is_correct,
    )


def _normalize_answers(case: Case, services: Iterable[str]) -> list[str]:
    """Return the names that `services` are scored as, each once, at its first position."""
    return list(dict.fromkeys(map(case.normalize_answer, services)))


def score_run(case: Case, arm: str, record: RunRecord, store: RunStore) -> ResultRow:
    runs = store.collect_run_tree(record)
    totals = record.totals
    end = record.end
    queried = {service for run in runs for service in _list_queried_services(run)} if totals["calls"] else None
    overridden = end["details"].get("overridden")
    row = score_answer(
        case,
        arm=arm,
        design=record.start["settings"]["design"],
        model=" + ".join(dict.fromkeys(model for run in runs for model in run.models)) or "none",
        status=record.status,
        ranking=record.ranking,
    )
    served_models = {
        call["served_model"] for run in runs for call in run.get_events(CallEvent) if "served_model" in call
    }
    member_limits = [run.start["settings"].get("limits", {}) for run in runs] if record.consulted else []
    return replace(
        row,
        served_model=" + ".join(sorted(served_models)) or None,
        standin=any(run.standin for run in runs),
        confidence=record.confidence,
        agreement=record.output.get("agreement"),
        cost_usd=float(totals["usd"]),
        unconfirmed_usd=float(totals["unconfirmed_usd"]),
        calls=totals["calls"],
        tool_calls=totals["tool_calls"],
        repeated_tool_calls=totals["repeated_tool_calls"],
        input_tokens=totals["input_tokens"],
        output_tokens=totals["output_tokens"],
        seconds=record.seconds,
        claims=totals["claims"],
        grounded=totals["grounded"],
        run=record.id,
        attempt=max(run.start["attempt"] for run in runs),
        over_limits=any(list_exceeded_limits(record, limits) for limits in member_limits),
        details=orjson.dumps(end["details"]).decode(),
        redactions=record.start.get("redactions", 0),
        queried=None if queried is None else sorted(_normalize_answers(case, queried)),
        held=_normalize_answers(case, _list_held_services(runs, queried or ())),
        service_count=end.get("service_count"),
        digest_top=end["digest_top"] and case.normalize_answer(end["digest_top"]),
        overridden=overridden and case.normalize_answer(overridden),
        relation=_find_relation(case, record.answer, end["edges"]),
    )


def list_exceeded_limits(record: RunRecord, limits: Mapping[str, Any]) -> list[str]:
    return list_limits_below({**record.totals, "seconds": record.seconds}, limits)


def list_limits_below(usage: Mapping[str, Any], limits: Mapping[str, Any]) -> list[str]:
    """Return the names of the `limits` that `usage` exceeds."""
    return [
        name for name, limit in limits.items() if limit is not None and Decimal(str(usage[name])) > Decimal(str(limit))
    ]


def _list_queried_services(run: RunRecord) -> list[str]:
    """Return the real names of the services whose telemetry `run` requested or received."""
    names = []
    for observation in run.get_events(ObservationEvent):
        if observation["ok"] and observation["tool"] != "list_services":
            names += [*observation["services"], observation["arguments"].get("service")]
    return [run.start["names"].get(name, name) for name in names if isinstance(name, str)]


def _list_held_services(runs: Sequence[RunRecord], queried: Collection[str]) -> list[str]:
    """Return the services that ranked first at some point of `runs`, which are a run and those it consulted."""
    root, *members = runs
    leaders = [(run, note["leader"]) for run in runs for note in run.get_events(NoteEvent)]
    services = [run.start["names"].get(leader, leader) for run, leader in leaders if leader]
    services += [member.answer for member in members if member.answer]
    digest_top = root.end["digest_top"]
    if digest_top and digest_top in queried:
        services.append(digest_top)
    return services


def _find_relation(case: Case, answer: str | None, edges: list[list[str]]) -> str | None:
    """Return what a wrong `answer` is to the root cause: its data store, its caller, its callee, or None."""
    truth = case.truth
    answer = answer and case.normalize_answer(answer)
    if not answer or not truth or answer == truth:
        return None
    calls = {(case.normalize_answer(caller), case.normalize_answer(callee)) for caller, callee in edges}
    # Data stores seldom emit spans, so one that is named after a service is attributed to it.
    stem = answer.rpartition("-")[0]
    if is_data_store(answer) and ((truth, answer) in calls or truth in (stem, f"{stem}-service")):
        return "store"
    if (answer, truth) in calls:
        return "caller"
    return "callee" if (truth, answer) in calls else None

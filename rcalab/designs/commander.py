"""The commander design: a commander plans, three specialists vote, a skeptic objects and an adjudicator decides."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, Field

from rcalab.agents.context import Context
from rcalab.agents.role import Claim, Diagnosis, NoAnswer, Ranking, Role, Service
from rcalab.designs.registry import design
from rcalab.designs.vote import merge_rankings
from rcalab.telemetry.call_graph import get_call_edges
from rcalab.telemetry.tools.catalog import list_tool_names

MIN_INDEPENDENT_VOTES = 2  # The first choices that a service needs to overturn the leader.


class Plan(BaseModel):
    suspects: Ranking
    instructions: str


class Finding(BaseModel):
    ranking: Ranking = Field(description="Up to three services, likeliest cause first; may be empty")
    claims: list[Claim] = Field(default=[], json_schema_extra={"maxItems": 3})
    reasoning: str = ""


class Objection(BaseModel):
    holds: bool
    objection: str
    rivals: Ranking = Field(default=[], description="At most one")


class Question(BaseModel):
    specialist: Literal["metrics", "logs", "traces"]
    service: Service
    question: str


class Verdict(Diagnosis):
    follow_up: list[Question] = Field(default=[], description="Usually empty", json_schema_extra={"maxItems": 1})


type Findings = Mapping[str, Finding]  # By specialist.

COMMANDER = Role("commander", tools=(), output=Plan, on_failure="skip")
SPECIALIST_SOURCES = {"metrics": ("metrics",), "logs": ("logs", "changes"), "traces": ("topology", "traces")}
SPECIALISTS = {
    name: Role(
        name,
        tools=list_tool_names(*sources),
        output=Finding,
        sees=("header", "digest", "plan", "question"),
        on_failure="skip",
    )
    for name, sources in SPECIALIST_SOURCES.items()
}
SKEPTIC = Role(
    "skeptic", tools=(), output=Objection, sees=("header", "digest", "theory", "evidence"), on_failure="skip"
)
ADJUDICATOR = Role(
    "adjudicator",
    tools=(),
    output=Verdict,
    sees=("header", "digest", "findings", "leader", "checks", "objection", "follow_up"),
    on_failure="skip",
)


@design(roles=[COMMANDER, *SPECIALISTS.values(), SKEPTIC, ADJUDICATOR])
async def commander(context: Context, *, skeptic: Literal["blind", "informed"] = "blind") -> Diagnosis:
    """Run the team. A blind `skeptic` sees the leader and its evidence; an informed one also the plan and findings."""
    available_sources = set(context.available_sources)
    team = {name: role for name, role in SPECIALISTS.items() if available_sources & set(SPECIALIST_SOURCES[name])}
    plan = await context.ask(COMMANDER, keep=len(team) + 1)
    outputs = await context.ask_each(team.values(), keep=2, plan=plan)
    findings = {name: finding for name, finding in zip(team, outputs, strict=True) if finding}
    vote_ranking = _rank_by_vote(findings)
    leader = vote_ranking[0] if vote_ranking else None
    _record_board(context, "Specialists' findings", leader, findings)

    objection = None
    if leader:
        role = SKEPTIC
        skeptic_inputs: dict[str, Any] = {"theory": leader, "evidence": _collect_claims(leader, findings)}
        if skeptic == "informed":
            role = replace(SKEPTIC, sees=(*SKEPTIC.sees, "plan", "findings"))
            skeptic_inputs |= {"plan": plan, "findings": findings}
        objection = await context.ask(role, keep=1, **skeptic_inputs)
    context.details["skeptic_holds"] = objection.holds if objection else None

    adjudicator_inputs: dict[str, Any] = {
        "findings": findings,
        "leader": leader,
        "checks": _list_failed_checks(context, leader, findings),
        "objection": objection,
    }
    initial_verdict = await context.ask(ADJUDICATOR, **adjudicator_inputs)

    verdict = initial_verdict
    latest_findings = dict(findings)
    question = verdict.follow_up[0] if verdict and verdict.follow_up else None
    if question and question.specialist in team:
        reply = await context.ask(team[question.specialist], keep=1, plan=plan, question=question)
        if reply:
            latest_findings[question.specialist] = reply  # A specialist has one vote, however often it is asked.
            _record_board(context, f"Follow-up with {question.specialist}", None, latest_findings)
            final_role = replace(ADJUDICATOR, output=Diagnosis)
            follow_up = {"asked": question, "reply": reply}
            verdict = await context.ask(final_role, **adjudicator_inputs, follow_up=follow_up) or initial_verdict

    diagnosis = _resolve_verdict(context, verdict, vote_ranking, latest_findings)
    answer = diagnosis.ranking[0]
    initial_answer = None
    if initial_verdict:
        initial_answer = _resolve_verdict(context, initial_verdict, vote_ranking, findings).ranking[0]
    context.details["overturned"] = bool(leader) and answer != leader
    context.details["overridden"] = initial_answer if initial_answer != answer else None
    _record_board(context, "Verdict", answer, latest_findings)
    agreement = len(_list_supporters(answer, findings)) / len(team) if team else None
    return diagnosis.model_copy(update={"agreement": agreement})


def _list_failed_checks(context: Context, leader: str | None, findings: Findings) -> list[str]:
    """Return the rule-based objections to `leader`, as sentences for the adjudicator."""
    if leader is None:
        return ["No specialist implicated a service."]
    failed_checks = []
    if not _collect_claims(leader, findings):
        failed_checks.append(f"No grounded claim concerns {leader}.")
    if len(_list_supporters(leader, findings)) < MIN_INDEPENDENT_VOTES:
        failed_checks.append(f"Only one specialist named {leader} first.")
    if context.has_digest and context.digest.ranking[0] != leader:
        failed_checks.append(f"The digest ranks {context.digest.ranking[0]} first.")
    rivals = {finding.ranking[0] for finding in findings.values() if finding.ranking} - {leader}
    call_edges = get_call_edges(context.incident)
    if callees := sorted(callee for caller, callee in call_edges if caller == leader and callee in rivals):
        failed_checks.append(f"{leader} calls {', '.join(callees)}, also suspected, so it may be a victim.")
    return failed_checks


def _resolve_verdict(
    context: Context, verdict: Diagnosis | None, vote_ranking: list[str], findings: Findings
) -> Diagnosis:
    """Return `verdict`, or the specialists' vote if the verdict is missing or overturns it with too few supporters."""
    if verdict is None and not vote_ranking:
        raise NoAnswer(context.most_common_failure, "neither the commander nor any specialist named a service")
    if verdict:
        overturns_vote = bool(vote_ranking) and verdict.ranking[0] != vote_ranking[0]
        if not overturns_vote or len(_list_supporters(verdict.ranking[0], findings)) >= MIN_INDEPENDENT_VOTES:
            return Diagnosis(**{name: getattr(verdict, name) for name in Diagnosis.model_fields})
    # The verdict's confidence is dropped, because it refers to another service.
    leader = vote_ranking[0]
    return Diagnosis(
        ranking=[leader, *(verdict.ranking if verdict else vote_ranking)],
        claims=_collect_claims(leader, findings),
        summary="The specialists' vote stands.",
    )


def _rank_by_vote(findings: Findings) -> list[str]:
    return merge_rankings([finding.ranking for finding in findings.values()])


def _list_supporters(service: str, findings: Findings) -> list[str]:
    """Return the specialists that ranked `service` first."""
    return [name for name, finding in findings.items() if finding.ranking[:1] == [service]]


def _collect_claims(service: str, findings: Findings) -> list[Claim]:
    return [claim for finding in findings.values() for claim in finding.claims if claim.service == service]


def _record_board(context: Context, title: str, leader: str | None, findings: Findings) -> None:
    """Write a journal note with the supporters and claims of each suspected service."""
    board = [
        {
            "service": service,
            "named_first_by": _list_supporters(service, findings),
            "claims": _collect_claims(service, findings),
        }
        for service in _rank_by_vote(findings)
    ]
    context.note(title, leader=leader, board=board)

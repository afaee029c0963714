"""The investigator design: a planner, three specialists, a reasoner, a critic and a reporter, in rounds."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from rcalab.agents.budget import Limits
from rcalab.agents.context import Context
from rcalab.agents.role import Claim, NoAnswer, Role, Service
from rcalab.designs.registry import design
from rcalab.designs.report import Report, list_gaps, write_report
from rcalab.telemetry.tools.catalog import list_tool_names

MAX_REVISION_ROUNDS = 3  # Rounds after the first, whether the critic or the evidence gate requests them.
MAX_HYPOTHESES = 3
GATED_HYPOTHESIS_COUNT = 2  # The top hypotheses that need evidence before a report.
MAX_PLANNED_TASKS = 4
MAX_REVISION_TASKS = 2
MAX_REPORT_CLAIMS = 5
# The limits that can force an answer, and the statuses of an agent that a limit left without one.
LIMIT_REASONS = (*Limits.model_fields, "budget", "time")


class Theory(BaseModel):
    service: Service
    cause: str = Field(description="What went wrong there, in a sentence")


class Hypothesis(Theory):
    supporting: list[int] = Field(default=[], description="Numbers of evidence")
    opposing: list[int] = Field(default=[])


class Task(BaseModel):
    specialist: Literal["observability", "dependencies", "changes"]
    service: Service
    question: str
    after: list[int] = Field(default=[], description="Earlier tasks in this list that it needs, counting from 1")


class Agenda(BaseModel):
    hypotheses: list[Theory] = Field(json_schema_extra={"maxItems": MAX_HYPOTHESES})
    tasks: list[Task] = Field(json_schema_extra={"maxItems": MAX_PLANNED_TASKS})


class Outcome(BaseModel):
    claims: list[Claim] = Field(default=[], json_schema_extra={"maxItems": 4})
    reasoning: str = ""


class Assessment(BaseModel):
    hypotheses: list[Hypothesis] = Field(min_length=1, json_schema_extra={"maxItems": MAX_HYPOTHESES})


class Ruling(BaseModel):
    decision: Literal["accept", "revise", "inconclusive"]
    gap: str = Field(default="", description="What is missing; empty if you accept")
    tasks: list[Task] = Field(
        default=[], description="Only to revise", json_schema_extra={"maxItems": MAX_REVISION_TASKS}
    )

    @model_validator(mode="after")
    def _require_tasks_or_gap(self) -> Self:
        if self.decision == "revise" and not self.tasks:
            raise ValueError("revise needs a task")
        if self.decision == "inconclusive" and not self.gap.strip():
            raise ValueError("inconclusive needs the blocking gap")
        return self


def _define_role(name: str, output: type[BaseModel], inputs: tuple[str, ...], **settings: Any) -> Role:
    """Return a skippable role that sees the header, the digest and `inputs`. By default it has no tools."""
    settings.setdefault("tools", ())
    return Role(name, output=output, sees=("header", "digest", *inputs), on_failure="skip", **settings)


BOARD_INPUTS = ("evidence", "hypotheses", "gaps")
PLANNER = _define_role("planner", Agenda, ("specialists",), opens_with=("list_services", "recent_changes"))
SPECIALIST_SOURCES = {
    "observability": ("metrics", "logs"),
    "dependencies": ("topology", "traces"),
    "changes": ("changes",),
}
SPECIALISTS = {
    name: _define_role(
        name,
        Outcome,
        ("theories", "task", "earlier"),
        tools=list_tool_names(*sources),
        # All changes are listed first, because the relevant one is often in a service that is not yet a suspect.
        opens_with=("recent_changes",) if name == "changes" else (),
        turns=3,
    )
    for name, sources in SPECIALIST_SOURCES.items()
}
REASONER = _define_role("reasoner", Assessment, (*BOARD_INPUTS, "reasoning"))
# The critic does not see the specialists' reasoning, which would bias it towards agreement.
CRITIC = _define_role("critic", Ruling, (*BOARD_INPUTS, "specialists", "done"))
REPORTER = _define_role("reporter", Report, (*BOARD_INPUTS, "ruling"))


@dataclass(kw_only=True)
class Board:
    """The state of an investigation. Roles receive parts of it as inputs, and only this module updates it."""

    team: dict[str, Role]
    hypotheses: list[Hypothesis]
    evidence: dict[int, Claim] = field(default_factory=dict)  # Numbered from 1.
    completed_tasks: list[tuple[Task, Outcome]] = field(default_factory=list)
    gate_requests: set[tuple[str, str]] = field(default_factory=set)  # ("specialist" or "service", its name).
    is_assessed: bool = False

    def add_outcome(self, task: Task, outcome: Outcome) -> None:
        self.completed_tasks.append((task, outcome))
        for claim in outcome.claims:
            # Every role already sees the digest, so a quote from it is not new evidence.
            if claim.observation != "digest" and claim not in self.evidence.values():
                self.evidence[len(self.evidence) + 1] = claim

    def apply_assessment(self, assessment: Assessment) -> None:
        """Replace the hypotheses with those of `assessment`, without references to nonexistent evidence."""
        self.is_assessed = True
        self.hypotheses = assessment.hypotheses[:MAX_HYPOTHESES]
        for hypothesis in self.hypotheses:
            hypothesis.supporting = [number for number in self.evidence if number in hypothesis.supporting]
            hypothesis.opposing = [number for number in self.evidence if number in hypothesis.opposing]

    def get_supporting_claims(self, service: str) -> list[Claim]:
        """Return the evidence that the reasoner cited for `service` or, before any assessment, all evidence on it."""
        if not self.is_assessed:
            return [claim for claim in self.evidence.values() if claim.service == service]
        hypotheses = [hypothesis for hypothesis in self.hypotheses if hypothesis.service == service]
        numbers = {number for hypothesis in hypotheses for number in hypothesis.supporting}
        return [self.evidence[number] for number in sorted(numbers)]

    def request_missing_evidence(self, default_suspect: str) -> list[Task]:
        """Apply the evidence gate: return the tasks that must precede a report. Each is requested only once.

        The gate needs an outcome from every specialist, and evidence for or against each top hypothesis.
        """
        if not self.team:
            return []
        responders = {task.specialist for task, _ in self.completed_tasks}
        required_tasks = {
            ("specialist", name): _build_default_task(name, default_suspect)
            for name in self.team
            if name not in responders
        }
        first_specialist = next(iter(self.team))
        for hypothesis in self.hypotheses[:GATED_HYPOTHESIS_COUNT]:
            service = hypothesis.service
            if not (self.get_supporting_claims(service) or hypothesis.opposing):
                required_tasks["service", service] = _build_default_task(first_specialist, service)
        new_tasks = [task for request, task in required_tasks.items() if request not in self.gate_requests]
        self.gate_requests.update(required_tasks)
        return list({(task.specialist, task.service): task for task in new_tasks}.values())

    def build_inputs(self, context: Context) -> dict[str, Any]:
        """Return the values of BOARD_INPUTS."""
        return {"evidence": self.evidence, "hypotheses": self.hypotheses, "gaps": list_gaps(context)}

    def write_note(self, context: Context, title: str) -> None:
        rows = [
            {
                "service": hypothesis.service,
                "cause": hypothesis.cause,
                "claims": self.get_supporting_claims(hypothesis.service),
                "against": [self.evidence[number] for number in hypothesis.opposing],
            }
            for hypothesis in self.hypotheses
        ]
        context.note(title, leader=self.hypotheses[0].service if rows else None, board=rows)


@design(roles=[PLANNER, *SPECIALISTS.values(), REASONER, CRITIC, REPORTER])
async def investigator(context: Context) -> Report:
    """Plan, then repeat tasks, assessment and critique until no task remains or a limit is reached, and report."""
    available_sources = set(context.available_sources)
    team = {name: role for name, role in SPECIALISTS.items() if available_sources & set(SPECIALIST_SOURCES[name])}
    team_tools = {name: role.tools for name, role in team.items()}
    agenda = await context.ask(PLANNER, keep=1, specialists=team_tools) or Agenda(hypotheses=[], tasks=[])
    board = Board(team=team, hypotheses=[Hypothesis(**dict(theory)) for theory in agenda.hypotheses[:MAX_HYPOTHESES]])
    board.write_note(context, "Plan")
    default_suspect = context.prior_ranking[0]
    tasks = agenda.tasks[:MAX_PLANNED_TASKS]
    assigned_specialists = {task.specialist for task in tasks}
    tasks += [_build_default_task(name, default_suspect) for name in team if name not in assigned_specialists]

    for round_index in range(MAX_REVISION_ROUNDS + 1):
        await _run_tasks(context, board, tasks)
        reasoning = [outcome.reasoning for _, outcome in board.completed_tasks]
        if assessment := await context.ask(REASONER, keep=1, **board.build_inputs(context), reasoning=reasoning):
            board.apply_assessment(assessment)
        board.write_note(context, f"Round {round_index + 1}")
        is_last_round = round_index == MAX_REVISION_ROUNDS or _find_reached_limit(context) is not None
        if not is_last_round and (tasks := board.request_missing_evidence(default_suspect)):
            context.note("The gate holds the report", tasks=tasks)
            continue
        done = [task for task, _ in board.completed_tasks]
        ruling = await context.ask(CRITIC, keep=1, **board.build_inputs(context), specialists=team_tools, done=done)
        tasks = ruling.tasks[:MAX_REVISION_TASKS] if ruling and ruling.decision == "revise" else []
        if is_last_round or not any(task.specialist in team for task in tasks):
            break

    context.details["rounds"] = round_index
    context.details["ruling"] = ruling.decision if ruling else None
    context.details["limit"] = _find_reached_limit(context)
    report = await _finalize_report(context, board, ruling)
    context.note("Report", leader=None if report.abstained else report.ranking[0], blocking_gap=report.blocking_gap)
    return report


def _build_default_task(specialist: str, service: str) -> Task:
    question = "What speaks for or against this service as the cause, and does another stand out more?"
    return Task.model_validate({"specialist": specialist, "service": service, "question": question})


async def _run_tasks(context: Context, board: Board, tasks: list[Task]) -> None:
    """Run `tasks` in concurrent batches, and add their outcomes to `board` in the order of `tasks`."""
    pending = {number: task for number, task in enumerate(tasks, 1) if task.specialist in board.team}
    theories = [Theory(service=hypothesis.service, cause=hypothesis.cause) for hypothesis in board.hypotheses]
    outcomes: dict[int, Outcome | None] = {}

    def run_task(task: Task) -> Awaitable[Outcome | None]:
        earlier = [outcomes[number] for number in sorted(outcomes) if number in task.after]
        question = task.model_dump(include={"service", "question"})
        return context.ask(board.team[task.specialist], keep=3, theories=theories, task=question, earlier=earlier)

    while pending and not _find_reached_limit(context):
        # A task waits only for tasks with a lower number, so dependencies cannot form a cycle.
        ready_numbers = [
            number
            for number, task in pending.items()
            if not any(dependency < number and dependency in pending for dependency in task.after)
        ]
        batch_outcomes = await asyncio.gather(*(run_task(pending.pop(number)) for number in ready_numbers))
        outcomes.update(zip(ready_numbers, batch_outcomes, strict=True))
    for number in sorted(outcomes):
        if outcome := outcomes[number]:
            board.add_outcome(tasks[number - 1], outcome)


def _find_reached_limit(context: Context) -> str | None:
    """Return the first limit of the run that forced or prevented an agent's answer, or None."""
    for agent_name in context.gaps:  # It has a key for every agent, in starting order.
        for reason in (context.forced.get(agent_name), context.failures.get(agent_name)):
            if reason in LIMIT_REASONS:
                return reason
    return None


async def _finalize_report(context: Context, board: Board, ruling: Ruling | None) -> Report:
    """Ask for the report, and make it inconclusive if `ruling` is, or if its answer has no supporting evidence."""
    limit = _find_reached_limit(context)
    report: Report | None = await write_report(context, REPORTER, **board.build_inputs(context), ruling=ruling)
    blocking_gap = ruling.gap if ruling and ruling.decision == "inconclusive" else ""
    if report is None:
        report = _build_fallback_report(context, board, blocking_gap)
    if limit:
        report.gaps.append(f"Closed early by the run's limit ({limit}).")
    elif not blocking_gap and not board.get_supporting_claims(report.ranking[0]):
        blocking_gap = f"No evidence from the telemetry supports {report.ranking[0]}."
    if blocking_gap and report.conclusive:
        report.conclusive = False
        report.abstained = True
        report.blocking_gap = blocking_gap
    return report


def _build_fallback_report(context: Context, board: Board, blocking_gap: str) -> Report:
    """Build a report from `board` after the reporter has failed."""
    ranking = [hypothesis.service for hypothesis in board.hypotheses]
    claims = board.get_supporting_claims(ranking[0]) if ranking else []
    # With neither evidence nor the critic's gap, the failure would be scored as a deliberate abstention.
    if not ranking or not (claims or blocking_gap):
        raise NoAnswer(context.most_common_failure, "no report was written, and no hypothesis has support")
    return Report(
        ranking=ranking,
        claims=claims[:MAX_REPORT_CLAIMS],
        summary=board.hypotheses[0].cause,
        conclusive=True,
        gaps=list_gaps(context),
    )

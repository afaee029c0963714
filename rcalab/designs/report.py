"""The incident report, which the investigator and the single agent write under the same rules."""

from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from rcalab.agents.context import Context
from rcalab.agents.role import Diagnosis, Role, Service

Remedy = Literal["rollback", "revert_config", "restart", "scale", "failover", "investigate"]


class Action(BaseModel):
    action: Remedy
    service: Service


class Report(Diagnosis):
    """`ranking` and `summary` are the causes, and `claims` the cited facts."""

    assumptions: list[str] = Field(default=[], json_schema_extra={"maxItems": 3})
    actions: list[Action] = Field(default=[], json_schema_extra={"maxItems": 3})
    conclusive: bool
    blocking_gap: str = Field(default="", description="Empty if conclusive")
    gaps: SkipJsonSchema[list[str]] = Field(default=[])  # Set by `write_report`, not by the model.

    @model_validator(mode="after")
    def _require_gap_if_inconclusive(self) -> Self:
        if not self.conclusive and not self.blocking_gap.strip():
            raise ValueError("an inconclusive report names its blocking_gap")
        self.abstained = not self.conclusive
        return self


async def write_report(context: Context, role: Role, **inputs: Any) -> Any:
    """Ask `role` for a Report, and add the run's gaps to it. Returns None if the role fails and may be skipped."""
    report = await context.ask(replace(role, sections=("report",), output=Report), **inputs)
    if report is None:
        return None
    return report.model_copy(update={"gaps": list_gaps(context)})


def list_gaps(context: Context) -> list[str]:
    """Describe the failed tools and agents, in the order in which the agents started, which is deterministic."""
    gaps = []
    for agent_name, failed_tools in context.gaps.items():
        gaps += [f"{tool} failed for {agent_name}." for tool in dict.fromkeys(failed_tools)]
        if agent_name in context.failures:
            gaps.append(f"{agent_name} gave no answer ({context.failures[agent_name]}).")
    return gaps

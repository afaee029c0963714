"""The single design: one agent with every tool."""

from rcalab.agents.context import Context
from rcalab.agents.role import Diagnosis, Role
from rcalab.designs.registry import design
from rcalab.designs.report import write_report

SINGLE = Role("single")


@design
async def single(context: Context, *, report: bool = False) -> Diagnosis:
    """Ask one agent for a diagnosis or, with `report`, for a full incident report."""
    diagnosis: Diagnosis = await (write_report(context, SINGLE) if report else context.ask(SINGLE))
    return diagnosis

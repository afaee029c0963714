"""Tabulates the roles of a design, to show which of them differ."""

from typing import Any

from rcalab.agents.role import Role, build_output_schema
from rcalab.analysis.table import Table
from rcalab.designs.registry import get_design
from rcalab.errors import InputError

CONTRACT_COLUMNS = ["role", "tools", "output", "sees", "on_failure", "same_contract_as"]


def contracts(design: Any) -> Table:
    """Return the tools, output, inputs and failure handling of each role of `design`, and flag identical roles."""
    definition = get_design(design)
    roles = definition.roles
    if not roles and not definition.model_free:
        raise InputError(
            f"{definition.name} creates its roles at run time. Define them at module level, or list them: "
            "@rcalab.design(roles=[...])."
        )
    rows = [
        {
            "role": role.name,
            "tools": ", ".join(role.tools) or "none",
            "output": ", ".join(build_output_schema(role.output)["properties"]),
            "sees": ", ".join(role.sees) or "nothing",
            "on_failure": role.on_failure,
            "same_contract_as": ", ".join(
                other.name for other in roles if other is not role and _get_contract(other) == _get_contract(role)
            ),
        }
        for role in roles
    ]
    duplicates = sorted({row["role"] for row in rows if row["same_contract_as"]})
    caption = f"These roles have the same contract as another: {', '.join(duplicates)}." if duplicates else ""
    return Table(Table(rows, columns=CONTRACT_COLUMNS).set_index("role")).captioned(caption)


def _get_contract(role: Role) -> tuple[Any, ...]:
    return {*role.tools, *role.opens_with}, build_output_schema(role.output), set(role.sees), role.on_failure

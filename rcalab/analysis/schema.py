"""The columns of the results table."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

import pandas as pd
from pydantic import BaseModel

from rcalab.errors import InputError


@dataclass(kw_only=True)
class ResultRow:
    """One sample of one arm on one incident. docs/statistics.md describes each column.

    A new column needs a default, which is its value in tables that were stored without it.
    """

    incident: str
    group: str
    system: str
    fault: str
    simulated: bool = False
    service_count: float | None = None
    arm: str
    sample: int = 0
    design: str
    model: str
    served_model: str | None = None
    standin: bool = False
    truth: str
    ranking: list[str]
    correct: bool
    confidence: float | None = None
    agreement: float | None = None
    status: str
    # Counts are floats, so that NaN can mean unknown.
    cost_usd: float | None = None
    unconfirmed_usd: float | None = None
    calls: float | None = None
    tool_calls: float | None = None
    repeated_tool_calls: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    seconds: float | None = None
    claims: float | None = None
    grounded: float | None = None
    run: str = ""
    attempt: int = 0
    over_limits: bool = False
    enforced: bool = True
    details: str = "{}"
    queried: list[str] | None = None
    held: list[str] = field(default_factory=list)
    digest_top: str | None = None
    overridden: str | None = None
    relation: str | None = None
    unknown_names: int = 0
    redactions: int = 0


class ArmInfo(BaseModel):
    """How an arm is presented and analysed. None of it is part of a run's identity."""

    label: str | None = None
    samples: int = 1
    factors: dict[str, bool | int | float | str | None] = {}  # Its value of each setting that varies between arms.
    grid: str | None = None  # The name of the arm that it was expanded from.
    grid_factors: list[str] = []  # The columns that its grid varies.


_DTYPES_BY_ANNOTATION: dict[Any, str] = {
    str: "str",
    str | None: "str",
    bool: "bool",
    int: "int64",
    float | None: "float64",
    list[str]: "object",
    list[str] | None: "object",
}
COLUMN_DTYPES = {column.name: _DTYPES_BY_ANNOTATION[column.type] for column in fields(ResultRow)}
LIST_COLUMNS = [name for name, dtype in COLUMN_DTYPES.items() if dtype == "object"]


def build_results_table(rows: Iterable[ResultRow | Mapping[str, Any]] = ()) -> pd.DataFrame:
    records = [vars(row) if isinstance(row, ResultRow) else row for row in rows]
    return pd.DataFrame(records, columns=list(COLUMN_DTYPES)).astype(COLUMN_DTYPES)


def add_missing_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return a stored `table` with each column that a later release added, at its default."""
    added_columns = {}
    for column in fields(ResultRow):
        if column.name in table:
            continue
        if column.default_factory is not MISSING:
            values = [column.default_factory() for _ in table.index]
        elif column.default is not MISSING:
            values = [column.default] * len(table)
        else:
            raise InputError(f"The results table lacks the column {column.name!r}.")
        added_columns[column.name] = pd.Series(values, index=table.index, dtype=COLUMN_DTYPES[column.name])
    return table.assign(**added_columns)[list(COLUMN_DTYPES)] if added_columns else table


def add_factor_columns(table: pd.DataFrame, arm_info: Mapping[str, ArmInfo]) -> pd.DataFrame:
    """Return `table` with a column for each setting that varies. It is missing where an arm has no such setting."""
    names = dict.fromkeys(name for info in arm_info.values() for name in info.factors)
    return table.assign(
        **{name: table["arm"].map({arm: info.factors.get(name) for arm, info in arm_info.items()}) for name in names}
    )

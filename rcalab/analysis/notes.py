"""The caveats and warnings that qualify a study's results."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rcalab.analysis.columns import get_numbers
from rcalab.analysis.schema import ArmInfo
from rcalab.analysis.table import format_cell
from rcalab.caveats import SIMULATED_NOTICE, STANDIN_NOTICE, format_count, format_redaction_notice

MODEL_SEPARATOR = " + "
MAX_LISTED_LIMITS = 4

type Limits = dict[str, float]  # By column name. Infinity means unlimited.


def list_source_caveats(table: pd.DataFrame) -> list[str]:
    """Return a sentence for each part of the runs that is not real."""
    caveats = []
    if table["standin"].any():
        caveats.append(STANDIN_NOTICE)
    if table["simulated"].any():
        caveats.append(
            SIMULATED_NOTICE if table["simulated"].all() else "Some of the telemetry is simulated, not real."
        )
    return caveats


def list_standing_caveats(run_count: int, expected_runs: int, standing: str) -> list[str]:
    caveats = []
    if run_count < expected_runs:
        caveats.append(f"The study is unfinished: {run_count:,} of {format_count(expected_runs, 'run')}.")
    if standing.startswith("exploratory"):
        caveats.append(f"These results are {standing.rstrip('.')}.")
    return caveats


def list_design_caveats(table: pd.DataFrame, arm_limits: Sequence[Limits]) -> list[str]:
    """Return a sentence if the arms' limits differ, and one if they have samples."""
    caveats = []
    differences = []
    for name in dict.fromkeys(name for limits in arm_limits for name in limits):
        values = sorted({limits[name] for limits in arm_limits if name in limits})
        if len(values) > 1:
            texts = ["unlimited" if math.isinf(value) else f"{value:,.10g}" for value in values]
            listed_values = ", ".join(texts) if len(texts) <= MAX_LISTED_LIMITS else f"{texts[0]} to {texts[-1]}"
            differences.append(f"{name}: {listed_values}")
    if differences:
        caveats.append(f"The arms' budgets differ ({'; '.join(differences)}).")
    if table["sample"].any():
        caveats.append(f"Statistics average up to {table['sample'].max() + 1} samples within each incident.")
    return caveats


def get_limits(settings: Mapping[str, Any], info: ArmInfo) -> Limits:
    """Return the limits of an arm. Those of a vote's or a cascade's members are among its factors."""
    factors = {name: value for name, value in info.factors.items() if name.startswith("limits.")}
    limits = factors | {f"limits.{name}": value for name, value in settings.get("limits", {}).items()}
    return {name: math.inf if value is None else float(value) for name, value in limits.items()}


def list_warnings(table: pd.DataFrame) -> list[str]:
    """Return a sentence for each condition in `table` that makes its arms less comparable."""
    warnings = []
    if len(table[["arm", "incident"]].drop_duplicates()) < table["arm"].nunique() * table["incident"].nunique():
        warnings.append("The arms have not finished the same incidents. Each contrast uses those that both arms have.")
    if counts := _format_counts_by_arm(table, table["attempt"] > 0):
        warnings.append(f"Some runs are retries, which gives their arms a second chance ({counts}).")
    # Sorted, so that the floating-point sum does not depend on row order.
    if unconfirmed_usd := float(np.nansum(np.sort(get_numbers(table, "unconfirmed_usd")))):
        warnings.append(
            f"{format_cell('usd', unconfirmed_usd)} USD of the arms' cost is unconfirmed: "
            "attempts that reported no usage are charged at their worst case."
        )
    if counts := _format_counts_by_arm(table, table["cost_usd"].isna()):
        warnings.append(f"Some runs reported no cost ({counts}), so their arms' cost is unknown, not zero.")
    if counts := _format_counts_by_arm(table, table["over_limits"].astype(bool) & ~table["enforced"].astype(bool)):
        warnings.append(f"Some imported answers report usage above the study's limits ({counts}).")
    if counts := _format_counts_by_arm(table, table["over_limits"].astype(bool) & table["enforced"].astype(bool)):
        warnings.append(f"On some incidents a vote's members together passed the limits of one run ({counts}).")
    if external_arms := ", ".join(sorted(table["arm"][~table["enforced"].astype(bool)].unique())):
        warnings.append(f"No budget was enforced on {external_arms}, whose answers come from outside rcalab.")
    unknown_name_counts = table.groupby("arm")["unknown_names"].sum()
    if counts := ", ".join(f"{arm}: {count:,}" for arm, count in unknown_name_counts.items() if count):
        warnings.append(f"Some ranks are unknown names, which match no service in their incident ({counts}).")
    arms_by_model = table[table["model"] != "none"].groupby("model")["arm"].unique()
    if len(arms_by_model) > 1:
        models = "; ".join(f"{model} in {', '.join(sorted(arms))}" for model, arms in arms_by_model.items())
        warnings.append(f"The arms' models differ ({models}), so a gap may come from the model and not the design.")
    if secret_count := int(table.groupby("incident")["redactions"].max().sum()):
        warnings.append(format_redaction_notice(secret_count))
    return warnings + _list_served_model_warnings(table)


def _list_served_model_warnings(table: pd.DataFrame) -> list[str]:
    """Return a sentence for each requested model whose runs were not all answered by the same served models."""
    warnings = []
    for model, served_models in table.dropna(subset="served_model").groupby("model")["served_model"]:
        run_counts = served_models.str.split(MODEL_SEPARATOR, regex=False).explode().value_counts().sort_index()
        # A run whose roles request several models is served by as many.
        if len(run_counts) > len(model.split(MODEL_SEPARATOR)):
            counts = ", ".join(f"{name} in {format_count(count, 'run')}" for name, count in run_counts.items())
            warnings.append(
                f"The study mixes served models: requests for {model} were answered by {counts}. "
                "A gap may come from the served model and not the design."
            )
    return warnings


def _format_counts_by_arm(table: pd.DataFrame, row_mask: pd.Series) -> str:
    return ", ".join(f"{arm}: {count:,}" for arm, count in sorted(table["arm"][row_mask].value_counts().items()))

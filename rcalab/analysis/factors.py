"""The main effect of each factor of a grid on AC@1, by least squares with standard errors clustered by group."""

import math
from typing import Any

import numpy as np
import pandas as pd

from rcalab.analysis.comparison import INCONCLUSIVE
from rcalab.analysis.grids import format_level, get_levels, list_grids
from rcalab.analysis.intervals import ALPHA, Estimate, adjust_p_values, compute_mean_difference
from rcalab.analysis.run_table import RunTable
from rcalab.analysis.table import Table
from rcalab.caveats import format_count
from rcalab.errors import InputError

MIN_GROUP_COUNT = 20  # With fewer, clustered standard errors are too small too often.
TOO_FEW_GROUPS = "too few groups to tell"
ZERO_STANDARD_ERROR = 1e-7


def estimate_factor_effects(results: RunTable) -> Table:
    """Return a row for each level of each grid's factors, against the factor's first level."""
    records = []
    caveats = [results.caveat]
    for grid, arms in list_grids(results).items():
        levels = pd.DataFrame(
            [{factor: format_level(level) for factor, level in get_levels(results, arm).items()} for arm in arms], arms
        )
        levels = levels.fillna("None").loc[:, levels.nunique(dropna=False) > 1]
        if levels.columns.empty:
            continue
        for arm in arms[1:]:
            results.validate_same_incidents(arms[0], arm)
        runs = results.table[results.table["arm"].isin(arms)]
        all_accuracies = runs.groupby(["incident", "group", "arm"])["correct"].mean().unstack().reindex(columns=arms)
        accuracies = all_accuracies.dropna().astype(float)
        grid_records = _estimate_grid_effects(grid, accuracies, levels)
        records += grid_records
        if omitted_count := len(all_incidents := all_accuracies.index) - len(accuracies):
            caveats.append(
                f"{grid}: {omitted_count:,} of {len(all_incidents):,} incidents lack an arm, and are left out."
            )
        if (group_count := grid_records[0]["groups"]) < MIN_GROUP_COUNT:
            caveats.append(
                f"{grid} has too few groups for clustered standard errors: {format_count(group_count, 'group')}, "
                f"where a verdict needs {MIN_GROUP_COUNT}."
            )
    if not records:
        raise InputError("These results have no grid with two arms. Add one to an arm: `grid: {temperature: [0, 1]}`.")
    return results.build_table(records, index=["grid", "factor", "level"]).captioned(" ".join(caveats).strip())


def _estimate_grid_effects(grid: str, accuracies: pd.DataFrame, levels: pd.DataFrame) -> list[dict[str, Any]]:
    """`accuracies` has a row per incident and a column per arm. `levels` has a row per arm and a column per factor."""
    terms = [(factor, level) for factor in levels for level in levels[factor].unique()[1:]]
    design = np.column_stack([np.ones(len(levels)), *(levels[factor] == level for factor, level in terms)])
    if np.linalg.matrix_rank(design) < design.shape[1]:
        raise InputError(f"The selected arms of {grid!r} vary {', '.join(levels)} together. Select the whole grid.")
    groups = pd.factorize(accuracies.index.get_level_values("group"))[0]
    group_count = len(set(groups))
    fits = _fit_clustered_model(accuracies.to_numpy(), design, groups)
    # An effect without a p-value still counts towards the size of the family.
    adjusted_p_values = adjust_p_values([1 if math.isnan(p) else p for _, p in fits])
    records = []
    for (factor, level), (fit, p), p_holm in zip(terms, fits, adjusted_p_values, strict=True):
        reference_level = levels[factor].iloc[0]
        level_means = [accuracies.loc[:, levels[factor] == name].mean(axis=1) for name in (level, reference_level)]
        marginal = compute_mean_difference(level_means[0].to_numpy(), level_means[1].to_numpy(), groups)
        # A clustered interval collapses when few groups differ, so it is widened to that of a paired contrast.
        effect = Estimate(
            fit.estimate,
            max(float(np.fmin(fit.low, fit.estimate + marginal.low - marginal.estimate)), -1.0),
            min(float(np.fmax(fit.high, fit.estimate + marginal.high - marginal.estimate)), 1.0),
        )
        if group_count < MIN_GROUP_COUNT:
            verdict = TOO_FEW_GROUPS
        elif p_holm < ALPHA and (effect.low > 0 or effect.high < 0):
            verdict = "better" if effect.estimate > 0 else "worse"
        else:
            verdict = INCONCLUSIVE
        records.append(
            {
                "grid": grid,
                "factor": factor,
                "level": level,
                "reference": reference_level,
                "verdict": verdict,
                **effect.named("effect"),
                "incidents": len(accuracies),
                "groups": group_count,
                "p": p,
                "p_holm": math.nan if math.isnan(p) else float(p_holm),
            }
        )
    return records


def _fit_clustered_model(
    accuracies: np.ndarray, design: np.ndarray, groups: np.ndarray
) -> list[tuple[Estimate, float]]:
    """Return the estimate and the p-value of each column of `design` after the intercept."""
    from statsmodels.regression.linear_model import OLS

    incident_count, arm_count = accuracies.shape
    if not incident_count:
        return [(Estimate(), math.nan)] * (design.shape[1] - 1)
    model = OLS(accuracies.ravel(), np.tile(design, (incident_count, 1)))
    if groups.max() == 0:
        return [(Estimate(float(value)), math.nan) for value in model.fit().params[1:]]
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": np.repeat(groups, arm_count)}, use_t=True)
    # Where every group has the same effect, the variance is rounding error, and may be negative.
    with np.errstate(invalid="ignore", divide="ignore"):
        p_values = np.where(fit.bse > ZERO_STANDARD_ERROR, fit.pvalues, np.nan)
        bounds = fit.conf_int(ALPHA)
    rows = zip(fit.params.round(12).tolist(), bounds.tolist(), p_values.tolist(), strict=True)
    return [(Estimate(value, low, high), p) for value, (low, high), p in rows][1:]

"""Joins the results of several studies, for one table or figure."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from rcalab.analysis.results import Results
from rcalab.analysis.schema import COLUMN_DTYPES, ArmInfo, add_factor_columns
from rcalab.errors import InputError
from rcalab.files import project_root

STUDY_COLUMN = "study"
INCIDENT_HASH_PATTERN = r"^([0-9a-f]{8})-"  # The start of a run's id.


def combine_results(studies: Mapping[str, Results], output_directory: str | Path | None = None) -> Results:
    """Return `studies` as one Results, with a column `study` and with arms named `study/arm`.

    Each study keeps its caveats, its contrasts and their Holm adjustment. Figures and tables are saved in
    `output_directory`.
    """
    _validate_studies(studies)
    sources = {name: results.unfiltered for name, results in studies.items()}
    arm_info = _combine_arm_info(sources)
    tables = [
        results.table.assign(arm=f"{name}/" + results.table["arm"], study=name) for name, results in sources.items()
    ]
    table = add_factor_columns(pd.concat(tables, ignore_index=True), arm_info)
    standings = {results.standing for results in sources.values()}
    combined = Results(
        _rename_conflicting_incidents(table),
        name=" + ".join(sources),
        arms={f"{name}/{arm}": settings for name, results in sources.items() for arm, settings in results.arms.items()},
        contrasts=[
            contrast.model_copy(update={"arm": f"{name}/{contrast.arm}", "against": f"{name}/{contrast.against}"})
            for name, results in sources.items()
            for contrast in results.contrasts
        ],
        signals=[
            signal.model_copy(
                update={"arm": f"{name}/{signal.arm}", "label": signal.label and f"{name}: {signal.label}"}
            )
            for name, results in sources.items()
            for signal in results.signals or results.list_available_signals()
        ],
        expected_runs=sum(results.expected_runs for results in sources.values()),
        split=" + ".join(sorted({results.split for results in sources.values()})),
        standing=standings.pop() if len(standings) == 1 else "exploratory: the studies' standings differ",
        folder=None if output_directory is None else project_root() / output_directory,
        arm_info=arm_info,
        studies=dict(studies),
    )
    if all(results.parent is None for results in studies.values()):
        return combined
    selected = combined.only(*(f"{name}/{arm}" for name, results in studies.items() for arm in results.arms))
    return replace(selected, expected_runs=sum(results.expected_runs for results in studies.values()))


def _validate_studies(studies: Mapping[str, Results]) -> None:
    if not isinstance(studies, Mapping) or not studies:
        raise InputError("studies must map names to results, such as {'fast': first, 'strong': second}.")
    for name, results in studies.items():
        if not isinstance(name, str) or not name or "/" in name:
            raise InputError(f"The study name {name!r} must be non-empty text without '/'.")
        if not isinstance(results, Results):
            raise InputError(f"studies[{name!r}] is a {type(results).__name__}. Pass the Results of rcalab.open_study.")
        if STUDY_COLUMN in results.table:
            raise InputError(f"studies[{name!r}] already has a column 'study'. Combine all studies in one call.")


def _combine_arm_info(studies: Mapping[str, Results]) -> dict[str, ArmInfo]:
    """Return each arm's info. The study is one more factor, of a grid that joins the arms of one name."""
    sources = {f"{name}/{arm}": (name, results, arm) for name, results in studies.items() for arm in results.arms}
    settings = {key: _flatten_settings(results.arms[arm]) for key, (_, results, arm) in sources.items()}
    factors = {key: results.get_arm_info(arm).factors for key, (_, results, arm) in sources.items()}
    varying_names = {name for values in factors.values() for name in values}
    for name in {name for values in settings.values() for name in values}:
        if len({values[name] for values in settings.values() if name in values}) > 1:
            varying_names.add(name)
    arm_info = {}
    for key, (study_name, results, arm) in sources.items():
        info = results.get_arm_info(arm)
        varying_settings = {name: value for name, value in settings[key].items() if name in varying_names}
        arm_info[key] = ArmInfo(
            label=info.label and f"{study_name}: {info.label}",
            samples=info.samples,
            factors={STUDY_COLUMN: study_name, **varying_settings, **info.factors},
            grid=info.grid or arm,
            grid_factors=[STUDY_COLUMN, *info.grid_factors],
        )
    return arm_info


def _flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scalar `settings` and limits of an arm, by the name of their column."""
    scalars = {name: value for name, value in settings.items() if isinstance(value, bool | int | float | str | None)}
    limits = {
        f"limits.{name}": float(value) if isinstance(value, str) else value
        for name, value in settings.get("limits", {}).items()
    }
    return {name: value for name, value in (scalars | limits).items() if name not in COLUMN_DTYPES}


def _rename_conflicting_incidents(table: pd.DataFrame) -> pd.DataFrame:
    """Prefix the study to each incident name that two studies use for different telemetry, labels or groups."""
    identities = table[["truth", "group"]].assign(content=table["run"].str.extract(INCIDENT_HASH_PATTERN, expand=False))
    is_conflict = identities.groupby(table["incident"]).transform("nunique").max(axis=1) > 1
    return table.assign(incident=table["incident"].mask(is_conflict, table[STUDY_COLUMN] + "/" + table["incident"]))

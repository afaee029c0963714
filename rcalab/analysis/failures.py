"""Rule-based classification of misses, and whether another arm avoids each miss."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rcalab.analysis.columns import get_top_answers, to_list
from rcalab.analysis.samples import IncidentIndex
from rcalab.analysis.schema import LIST_COLUMNS

type Miss = Mapping[str, Any]  # An incorrect run's row, with None for missing values and with its top `answer`.

NO_ANSWER = "no answer"
OTHER = "other"
# A miss with an answer takes the first class that matches. Rules about the investigation precede rules about the blamed
# service, except for the true service's data store, which is so close to the truth that little else explains it.
WRONG_ANSWER_RULES: dict[str, Callable[[Miss], bool]] = {
    "follow-up override": lambda miss: miss["overridden"] == miss["truth"],
    "data store blamed": lambda miss: miss["relation"] == "store",
    "found then lost": lambda miss: miss["truth"] in (miss["held"] or ()),
    "never queried": lambda miss: miss["queried"] is not None and miss["truth"] not in (*miss["queried"], ""),
    "misleading digest": lambda miss: miss["queried"] is not None and miss["answer"] == miss["digest_top"],
    "caller blamed": lambda miss: miss["relation"] == "caller",
    "callee blamed": lambda miss: miss["relation"] == "callee",
}
FAILURE_CLASSES = (NO_ANSWER, *WRONG_ANSWER_RULES, OTHER)
FAILURE_COLUMNS = ("arm", "incident", "sample", "fault", "truth", "answer", "failure", "cause", "also", "run")


def find_misses(runs: pd.DataFrame) -> list[Miss]:
    """Return the `runs` that are not correct."""
    incorrect_runs = runs[~runs["correct"].astype(bool)]
    records = incorrect_runs.astype(object).where(incorrect_runs.notna(), None).to_dict("records")
    return [
        {**record, **{column: to_list(record[column]) for column in LIST_COLUMNS}, "answer": answer}
        for record, answer in zip(records, get_top_answers(incorrect_runs), strict=True)
    ]


def classify_miss(miss: Miss) -> dict[str, Any]:
    """Return the FAILURE_COLUMNS of `miss`. `failure` is its class, and `also` lists the other matching classes."""
    if miss["answer"] is None:
        classes = [NO_ANSWER]
        cause = miss["status"]
    else:
        classes = [name for name, matches in WRONG_ANSWER_RULES.items() if matches(miss)] or [OTHER]
        cause = "" if miss["truth"] else "the right answer was inconclusive"
    record = {**miss, "failure": classes[0], "cause": cause, "also": ", ".join(classes[1:])}
    return {column: record[column] for column in FAILURE_COLUMNS}


def count_failure_classes(runs: pd.DataFrame) -> dict[str, float]:
    """Return the number of incidents in each class. A sample counts as its share of one."""
    classes = np.full(len(runs), "", object)
    classes[~runs["correct"].to_numpy(bool)] = [classify_miss(miss)["failure"] for miss in find_misses(runs)]
    incidents = IncidentIndex(runs)
    return {name: incidents.count_incidents(classes == name) for name in FAILURE_CLASSES}


def select_model_arms(table: pd.DataFrame, arms: Sequence[str]) -> list[str]:
    """Return the `arms` that use a model or have no runs yet, or all `arms` if there are none."""
    baseline_arms = set(table["arm"].unique()) - set(table["arm"][table["model"] != "none"].unique())
    return [arm for arm in arms if arm not in baseline_arms] or list(arms)


def tabulate_miss_rates(table: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """Return the share of samples that missed, with a row per incident and a column per arm. NaN means no run."""
    runs = table[table["arm"].isin(arms)]
    is_miss = ~runs["correct"].astype(bool)
    return is_miss.groupby([runs["incident"], runs["arm"]]).mean().unstack().reindex(columns=arms).astype(float)


def classify_fragility(table: pd.DataFrame, arms: Sequence[str]) -> list[dict[str, Any]]:
    """Return a record for each incident that any of `arms` missed: robust misses first, then the most often missed.

    A miss is fragile if another arm or sample is correct, robust if all of two or more arms miss, or else untested.
    """
    miss_rates = tabulate_miss_rates(table, arms)
    labels = table.drop_duplicates("incident").set_index("incident")
    faults = labels["fault"].to_dict()
    truths = labels["truth"].to_dict()
    has_samples = bool(table["sample"].any())
    records = []
    for incident, rates in zip(miss_rates.index, miss_rates.to_numpy(), strict=True):
        missed_by = [arm for arm, rate in zip(arms, rates, strict=True) if rate > 0]
        if not missed_by:
            continue
        if (rates < 1).any():
            kind = "fragile"
        elif len(missed_by) == len(arms) > 1:
            kind = "robust"
        else:
            kind = "untested"
        records.append(
            {
                "incident": incident,
                "fault": faults[incident],
                "truth": truths[incident],
                "kind": kind,
                "missed": float(np.nansum(rates)) if has_samples else len(missed_by),
                "of": int((rates >= 0).sum()),
                "missed_by": missed_by,
            }
        )
    return sorted(records, key=lambda record: (record["kind"] != "robust", -record["missed"], record["incident"]))

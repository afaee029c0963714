"""The accuracy, token usage and parallel efficiency of a study's `sharded` arms."""

from collections.abc import Mapping
from typing import Any

import orjson
import pandas as pd

from rcalab.analysis.comparison import compute_difference
from rcalab.analysis.intervals import Estimate
from rcalab.analysis.results import Results
from rcalab.analysis.samples import IncidentIndex
from rcalab.analysis.table import Table
from rcalab.errors import InputError


def split_work(results: Results) -> Table:
    """Return a row for each `sharded` arm, compared with the one-worker arm of otherwise equal settings, if any."""
    study = results.unfiltered
    sharded_arms = {arm: settings for arm, settings in study.arms.items() if settings.get("design") == "sharded"}
    no_runs = study.table.head(0)
    records = []
    for arm in results.arms:
        if arm not in sharded_arms:
            continue
        settings = sharded_arms[arm]
        baseline_arm = _find_baseline_arm(settings, sharded_arms)
        paired_runs = study.paired(arm, baseline_arm) if baseline_arm else (no_runs, no_runs)
        records.append(
            {
                "arm": arm,
                "workers": settings["workers"],
                "by": settings["by"],
                "repeat_protection": settings["repeat_protection"],
                **_summarize_sharded_runs(study.runs(arm)),
                "against": baseline_arm,
                **_compare_with_baseline(*paired_runs),
            }
        )
    if not records:
        raise InputError("results has no arm of the design 'sharded'. Add one: {design: sharded, workers: 4}.")
    return results.build_table(records, index=["arm"])


def _find_baseline_arm(settings: Mapping[str, Any], sharded_arms: Mapping[str, Mapping[str, Any]]) -> str | None:
    """Return the first one-worker arm that has the other `settings`. With one worker, `by` has no effect."""
    if settings["workers"] <= 1:
        return None
    for arm, arm_settings in sharded_arms.items():
        if arm_settings == {**settings, "workers": 1, "by": arm_settings["by"]}:
            return arm
    return None


def _summarize_sharded_runs(runs: pd.DataFrame) -> dict[str, float]:
    incidents = IncidentIndex(runs)
    answered_runs = runs[runs["status"] == "ok"]
    tokens = _sum_tokens(runs)
    flagged_counts = _get_detail(answered_runs, "flagged").map(len)
    return {
        **incidents.estimate_share(runs["correct"]).named("ac1"),
        "no_answer": incidents.count_incidents(runs["status"] != "ok"),
        **incidents.estimate_mean(tokens).named("tokens"),
        **incidents.estimate_ratio(tokens, _get_detail(runs, "workers")).named("tokens_per_worker"),
        **_estimate_rate(runs, _get_detail(runs, "duplicate_tool_calls"), runs["tool_calls"]).named("duplicate_rate"),
        **_estimate_rate(runs, runs["repeated_tool_calls"], runs["tool_calls"]).named("within_a_worker"),
        "rejected_records": incidents.count_incidents(_get_detail(runs, "rejected")),
        **_estimate_rate(answered_runs, flagged_counts, _get_detail(answered_runs, "services")).named("flagged"),
    }


def _compare_with_baseline(runs: pd.DataFrame, baseline_runs: pd.DataFrame) -> dict[str, float]:
    # A failed run ends early, and would otherwise count as fast.
    both_answered = (runs["status"] == "ok") & (baseline_runs["status"] == "ok")
    worker_seconds = (_get_detail(runs, "workers") * runs["seconds"])[both_answered]
    efficiency = IncidentIndex(runs[both_answered]).estimate_ratio(
        baseline_runs["seconds"][both_answered], worker_seconds
    )
    return {
        **compute_difference(runs, baseline_runs).to_estimate().named("difference"),
        **IncidentIndex(runs).estimate_ratio(_sum_tokens(runs), _sum_tokens(baseline_runs)).named("token_ratio"),
        **efficiency.named("parallel_efficiency"),
    }


def _get_detail(runs: pd.DataFrame, key: str) -> pd.Series:
    """Return `key` from each run's `details` JSON, or 0 if it is absent."""
    return pd.Series([orjson.loads(details).get(key, 0) for details in runs["details"]], runs.index)


def _sum_tokens(runs: pd.DataFrame) -> pd.Series:
    return runs["input_tokens"] + runs["output_tokens"]


def _estimate_rate(runs: pd.DataFrame, event_counts: pd.Series, trial_counts: pd.Series) -> Estimate:
    """Return the pooled rate. A rate of zero has no interval, because its bootstrap interval would have no width."""
    rate = IncidentIndex(runs).estimate_ratio(event_counts, trial_counts)
    return Estimate(0.0) if rate.estimate == 0 else rate

"""The accuracy of two guesses that read no telemetry: the best constant ranking, and a random one."""

import math

import numpy as np
import pandas as pd

from rcalab.analysis.columns import METRIC_DEPTHS, get_numbers, score_ranks


def count_services(table: pd.DataFrame) -> pd.Series:
    """Return the number of candidate services by incident, for the incidents where it is known."""
    # The digest ranks every service, which gives the count in tables that were stored without one.
    digest_runs = table[table["design"] == "digest"]
    counts = pd.concat(
        [
            pd.Series(get_numbers(table, "service_count"), table["incident"]),
            pd.Series([len(ranking) for ranking in digest_runs["ranking"]], digest_runs["incident"], float),
        ]
    )
    return counts[counts > 0].groupby(level=0).max()


def score_guesses(runs: pd.DataFrame, service_counts: pd.Series, metric: str = "ac1") -> dict[str, float]:
    """Return `metric` for both guesses on the incidents of `runs`. `chance` is NaN if a service count is unknown."""
    incidents = runs[["incident", "system", "truth"]].drop_duplicates("incident")
    if incidents.empty:
        return {"best_constant": math.nan, "chance": math.nan}
    rank_scores = score_ranks(np.arange(1, METRIC_DEPTHS[metric] + 1), metric)
    constant_scores = [_score_best_constant(truths, rank_scores) for _, truths in incidents.groupby("system")["truth"]]
    counts = service_counts.reindex(incidents["incident"]).to_numpy(float)[:, None]
    random_scores = ((np.arange(len(rank_scores)) < counts) * rank_scores / counts).sum(axis=1)
    # A random ranking never abstains, so it misses every inconclusive incident.
    chance = math.fsum(random_scores[incidents["truth"] != ""]) / len(incidents)
    return {"best_constant": math.fsum(constant_scores) / len(incidents), "chance": chance}


def _score_best_constant(truths: pd.Series, rank_scores: np.ndarray) -> float:
    """Return the total score of ranking one system's services by frequency in `truths`, or of always abstaining."""
    frequencies = truths[truths != ""].value_counts().to_numpy()[: len(rank_scores)]
    return float(max(frequencies @ rank_scores[: len(frequencies)], (truths == "").sum()))


def describe_guesses(scores: dict[str, float]) -> str:
    """Return a sentence with the `scores` of `score_guesses`, or "" if there are none."""
    if math.isnan(scores["best_constant"]):
        return ""
    chance = "" if math.isnan(scores["chance"]) else f", and a random guess {scores['chance']:.2f}"
    return f"The best constant guess for each system scores {scores['best_constant']:.2f}{chance}."

"""Typed values from the columns of the results table."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rcalab.analysis.intervals import FloatArray

MISS_OUTCOMES = ("wrong", "abstained", "no_answer")
OUTCOMES = ("correct", *MISS_OUTCOMES)
METRIC_DEPTHS = {"ac1": 1, "ac3": 3, "avg5": 5}  # The lowest rank that earns credit.


def get_numbers(runs: pd.DataFrame, column: str) -> FloatArray:
    """Return `column` with missing values as NaN, which propagates through sums where pandas would skip it."""
    values: FloatArray = runs[column].to_numpy(float, na_value=np.nan)
    return values


def to_list(cell: object) -> list[str] | None:
    """Return a list-valued `cell` as a list, or None if it is missing. Parquet reads lists back as arrays."""
    return list(cell) if isinstance(cell, list | tuple | np.ndarray) else None


def get_rankings(runs: pd.DataFrame) -> list[list[str]]:
    """Return each run's ranking. It is empty unless the status is ok: an abstention's candidates are no answer."""
    pairs = zip(runs["ranking"].tolist(), runs["status"].tolist(), strict=True)
    return [(to_list(ranking) or []) if status == "ok" else [] for ranking, status in pairs]


def get_top_answers(runs: pd.DataFrame) -> list[str | None]:
    return [next(iter(ranking), None) for ranking in get_rankings(runs)]


def classify_outcomes(runs: pd.DataFrame) -> pd.Series:
    """Return one of OUTCOMES for each run."""
    conditions = [runs["correct"].to_numpy(bool), runs["status"] == "ok", runs["status"] == "abstained"]
    return pd.Series(np.select(conditions, ["correct", "wrong", "abstained"], "no_answer"), runs.index)


def is_answered(runs: pd.DataFrame) -> pd.Series:
    """Return whether each run named a service, or abstained where that is the correct answer."""
    return (runs["status"] == "ok") | runs["correct"].astype(bool)


def has_labels(runs: pd.DataFrame) -> bool:
    """Return False for a study with `dataset: none`, whose incidents have no known root cause."""
    return set(runs["system"].unique()) != {"none"}


def find_ranks(runs: pd.DataFrame) -> FloatArray:
    """Return the one-based rank of each run's `truth`, or infinity. A correct abstention has rank 1."""
    rows = zip(runs["correct"].tolist(), runs["truth"].tolist(), get_rankings(runs), strict=True)
    return np.array([_find_rank(*row) for row in rows], float)


def _find_rank(is_correct: bool, truth: str, ranking: list[str]) -> float:
    if is_correct:
        return 1
    return ranking.index(truth) + 1 if truth in ranking[1:] else math.inf


def score_ranks(ranks: ArrayLike, metric: str) -> FloatArray:
    """Return the credit that `metric` gives each of `ranks`. Avg@5 is the mean of AC@1 to AC@5."""
    rank_array = np.asarray(ranks, float)
    scores = np.maximum(6 - rank_array, 0) / 5 if metric == "avg5" else rank_array <= METRIC_DEPTHS[metric]
    return np.asarray(scores, float)

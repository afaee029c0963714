"""Averaging of an arm's samples within each incident, so that no statistic counts samples as incidents."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rcalab.analysis.intervals import Estimate, FloatArray, proportion, ratio

type PairedRuns = tuple[pd.DataFrame, pd.DataFrame]  # Two arms' rows, aligned by incident.


class IncidentIndex:
    """The incident of each row of `runs`. Its methods take one value per row, and weight every incident equally."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self.codes, self.names = pd.factorize(runs["incident"])
        _, self.first_rows, self.sample_counts = np.unique(self.codes, return_index=True, return_counts=True)
        self.groups = pd.factorize(runs["group"])[0][self.first_rows]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def has_samples(self) -> bool:
        return len(self.codes) > len(self.names)

    @property
    def row_weights(self) -> FloatArray:
        """Each row's share of its incident."""
        weights: FloatArray = 1 / self.sample_counts[self.codes]
        return weights

    def compute_means(self, values: ArrayLike) -> FloatArray:
        """Return each incident's mean of `values`, which is NaN if any of its values is."""
        means: FloatArray = np.bincount(self.codes, np.asarray(values, float), len(self)) / self.sample_counts
        return means

    def compute_total(self, values: ArrayLike) -> float:
        return math.fsum(self.compute_means(values))

    def count_incidents(self, is_counted: ArrayLike) -> float:
        """Return the number of incidents where `is_counted` holds. Each counts as the share of its samples that do."""
        total = self.compute_total(is_counted)
        return total if self.has_samples else int(total)

    def estimate_share(self, values: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        """Return the weighted mean of `values` in [0, 1]. Its effective sample size is at most the incident count."""
        if not self.has_samples:
            return proportion(values, self.groups, weights)
        if weights is None:
            return proportion(self.compute_means(values), self.groups)
        mean_weights = self.compute_means(weights)
        weighted_means = self.compute_means(np.asarray(values, float) * np.asarray(weights, float))
        means = np.divide(weighted_means, mean_weights, out=np.zeros(len(self)), where=mean_weights > 0)
        return proportion(means, self.groups, mean_weights)

    def estimate_ratio(self, above: ArrayLike, below: ArrayLike) -> Estimate:
        return ratio(self.compute_means(above), self.compute_means(below), self.groups)

    def estimate_mean(self, values: ArrayLike) -> Estimate:
        return ratio(self.compute_means(values), np.ones(len(self)), self.groups)


def align_runs(runs: pd.DataFrame, baseline_runs: pd.DataFrame) -> PairedRuns:
    """Return both frames with a row for each pair of runs on one incident. They must be sorted by incident and sample.

    Where both arms have the same samples of an incident, sample i is paired with sample i, which a vote or a cascade
    shares with its members. Elsewhere, every sample is paired with every sample.
    """
    keys, baseline_keys = (
        frame[["incident", "sample"]].assign(row=np.arange(len(frame))) for frame in (runs, baseline_runs)
    )
    matches = keys.merge(baseline_keys, on=["incident", "sample"], how="outer", indicator=True)
    is_uneven = matches["incident"].isin(matches["incident"][matches["_merge"] != "both"].unique())
    uneven_keys = keys[keys["incident"].isin(matches["incident"][is_uneven].unique())]
    row_columns = ["row_x", "row_y"]
    pairs = pd.concat([matches[~is_uneven][row_columns], uneven_keys.merge(baseline_keys, on="incident")[row_columns]])
    rows, baseline_rows = pairs.sort_values(row_columns).to_numpy(int).T
    return runs.iloc[rows].reset_index(drop=True), baseline_runs.iloc[baseline_rows].reset_index(drop=True)

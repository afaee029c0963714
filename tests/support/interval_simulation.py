"""Monte Carlo estimates of the intervals' coverage on grouped incidents."""

from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from rcalab.analysis.comparison import is_significant
from rcalab.analysis.intervals import ALPHA, paired_difference, proportion

GROUP_SIZES = {"none": [1] * 45, "equal": [3] * 15, "unequal": [1] * 12 + [2] * 6 + [5] * 3 + [6], "many": [3] * 100}
CORRELATIONS = (0, 0.5, 1)
# The shares of incidents that only the first arm and only the second arm get right.
NULL_DISCORDANCE = (0.2, 0.2)
DISCORDANCES = ((0.09, 0), (0.3, 0.05), NULL_DISCORDANCE)
WON, LOST, TIED = range(3)


class SimulatedRates(NamedTuple):
    difference_coverage: float
    accuracy_coverage: float
    rejection_rate: float


def draw_outcomes(rng, group_sizes, discordance, correlation):
    """Return each incident's outcome (WON, LOST or TIED) and group. Outcomes within a group have `correlation`."""
    win_rate, loss_rate = discordance
    probabilities = [win_rate, loss_rate, 1 - win_rate - loss_rate]
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    independent_outcomes = rng.choice(3, len(groups), p=probabilities)
    group_outcomes = rng.choice(3, len(group_sizes), p=probabilities)
    copies_group = rng.random(len(groups)) < correlation**0.5
    return np.where(copies_group, group_outcomes[groups], independent_outcomes), groups


def simulate_studies(group_sizes, discordance, correlation, study_count):
    rng = np.random.default_rng(2)
    win_rate, loss_rate = discordance
    events = []
    for _ in range(study_count):
        outcomes, groups = draw_outcomes(rng, group_sizes, discordance, correlation)
        difference = paired_difference(outcomes == WON, outcomes == LOST, groups)
        accuracy = proportion(outcomes != WON, groups)
        covers_difference = difference.low <= win_rate - loss_rate <= difference.high
        covers_accuracy = accuracy.low <= 1 - win_rate <= accuracy.high
        events.append((covers_difference, covers_accuracy, difference.p < ALPHA))
    return SimulatedRates(*np.mean(events, axis=0))


def compute_skewed_false_positive_rate(group_count, group_size, correct_count):
    """Return the exact rate at which a verdict separates two equally accurate arms whose difference is most skewed.

    One arm is correct on `correct_count` incidents of every group. The other is correct on all or none of a group.
    """
    groups = np.repeat(np.arange(group_count), group_size)
    steady_outcomes = np.tile(np.arange(group_size) < correct_count, group_count)
    differences = [paired_difference(steady_outcomes, groups < count, groups) for count in range(group_count + 1)]
    return sum(
        binom.pmf(solved_count, group_count, correct_count / group_size)
        for solved_count, difference in enumerate(differences)
        if is_significant(difference, difference.p)
    )

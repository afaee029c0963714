"""Monte Carlo estimates of coverage, test size and power when arms have several samples per incident."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rcalab.analysis.comparison import is_significant
from rcalab.analysis.intervals import ALPHA, compute_mean_difference, proportion


class Scenario(NamedTuple):
    """`draw_rates` returns both arms' probability of a correct run in each of a number of groups."""

    draw_rates: Callable
    accuracy: float
    difference: float


def draw_shared_rates(rng, count):
    rates = rng.beta(1.4, 0.6, count)
    return rates, rates


def draw_better_rates(rng, count):
    rates = rng.beta(1.4, 0.6, count)
    return rates, 0.8 * rates


def draw_skewed_rates(rng, count):
    """One arm is equally noisy everywhere, and the other is deterministic."""
    return np.full(count, 0.9), (rng.random(count) < 0.9).astype(float)


SCENARIOS = {
    "equal": Scenario(draw_shared_rates, accuracy=0.7, difference=0),
    "skewed": Scenario(draw_skewed_rates, accuracy=0.9, difference=0),
    "better": Scenario(draw_better_rates, accuracy=0.7, difference=0.14),
}


class SampledRates(NamedTuple):
    difference_coverage: float
    accuracy_coverage: float
    test_rejection_rate: float
    verdict_rate: float


def simulate_sampled_studies(scenario, group_count, group_size, sample_count, study_count):
    rng = np.random.default_rng(3)
    groups = np.repeat(np.arange(group_count), group_size)
    events = []
    for _ in range(study_count):
        rates = np.array(scenario.draw_rates(rng, group_count))[:, groups]
        means, baseline_means = rng.binomial(sample_count, rates) / sample_count
        difference = compute_mean_difference(means, baseline_means, groups, denominators=[sample_count])
        accuracy = proportion(means, groups)
        covers_difference = difference.low <= scenario.difference <= difference.high
        covers_accuracy = accuracy.low <= scenario.accuracy <= accuracy.high
        events.append(
            (covers_difference, covers_accuracy, difference.p < ALPHA, is_significant(difference, difference.p))
        )
    return SampledRates(*np.mean(events, axis=0))

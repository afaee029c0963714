"""Measure coverage, false positives and power on simulated studies with several samples per incident.

Usage: uv run python -m benchmarks.samples
"""

import itertools

from benchmarks.intervals import STUDY_COUNT, format_range
from rcalab.analysis.power import power
from tests.support.sample_simulation import SCENARIOS, simulate_sampled_studies

GROUP_SHAPES = ((15, 3), (45, 1), (150, 1))  # The number of groups, and their size.
SAMPLE_COUNTS = (3, 10)
# Of the scenario "better", whose rates r have the mean 0.7 and the mean square 0.56, against 0.8 r.
OPPOSED = 0.8 * (0.7 - 0.56)
SAMPLING_SHARE = 1 - 0.2**2 * (0.56 - 0.7**2) / (0.14 + 2 * OPPOSED - 0.14**2)


def main() -> None:
    for (group_count, group_size), sample_count in itertools.product(GROUP_SHAPES, SAMPLE_COUNTS):
        rates = {
            name: simulate_sampled_studies(scenario, group_count, group_size, sample_count, STUDY_COUNT)
            for name, scenario in SCENARIOS.items()
        }
        null_rates = [rates["equal"], rates["skewed"]]
        predicted_power = power(group_count, 0.14, OPPOSED, samples=sample_count, sampling_share=SAMPLING_SHARE)
        print(
            f"{group_count} groups of {group_size}, {sample_count} samples: "
            f"difference {format_range([rate.difference_coverage for rate in rates.values()])}, "
            f"AC@1 {format_range([rate.accuracy_coverage for rate in rates.values()])}, "
            f"false verdicts {max(rate.verdict_rate for rate in null_rates):.1%} "
            f"(the test alone: {max(rate.test_rejection_rate for rate in null_rates):.1%}), "
            f"power {rates['better'].verdict_rate:.0%} (predicted {predicted_power:.0%})"
        )


if __name__ == "__main__":
    main()

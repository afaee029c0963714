"""Measure the intervals' coverage and the test's false positive rate on simulated groups of incidents.

Usage: uv run python -m benchmarks.intervals
"""

from tests.support.interval_simulation import (
    CORRELATIONS,
    DISCORDANCES,
    GROUP_SIZES,
    NULL_DISCORDANCE,
    compute_skewed_false_positive_rate,
    simulate_studies,
)

STUDY_COUNT = 2000


def format_range(rates: list[float]) -> str:
    return f"{min(rates):.1%} to {max(rates):.1%}"


def main() -> None:
    for name, group_sizes in GROUP_SIZES.items():
        rates = {
            (discordance, correlation): simulate_studies(group_sizes, discordance, correlation, STUDY_COUNT)
            for discordance in DISCORDANCES
            for correlation in CORRELATIONS
        }
        difference_coverage = format_range([rate.difference_coverage for rate in rates.values()])
        accuracy_coverage = format_range([rate.accuracy_coverage for rate in rates.values()])
        false_positive_rate = max(rates[NULL_DISCORDANCE, correlation].rejection_rate for correlation in CORRELATIONS)
        print(
            f"{name}: difference {difference_coverage}, AC@1 {accuracy_coverage}, "
            f"false positives at most {false_positive_rate:.1%}"
        )
    for group_size in (2, 3, 5, 10):
        for group_count in (6, 15, 30, 100):
            rate = max(
                compute_skewed_false_positive_rate(group_count, group_size, count) for count in range(1, group_size)
            )
            print(f"steady against all-or-nothing, {group_count} groups of {group_size}: false positives {rate:.1%}")


if __name__ == "__main__":
    main()

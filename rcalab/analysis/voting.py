"""The exact accuracy of the `vote` design over k of an arm's samples, averaged over all subsets and member orders."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rcalab.analysis.columns import get_numbers, to_list
from rcalab.analysis.intervals import FloatArray, compute_mean_difference, proportion
from rcalab.analysis.samples import IncidentIndex
from rcalab.designs.vote import TALLY_DEPTH
from rcalab.errors import InputError

AFFORDABLE_SAMPLE_COUNT = 20
MAX_COMBINATIONS = 2**AFFORDABLE_SAMPLE_COUNT  # Of distinct ballots, per incident.
VOTE_CURVE_COLUMNS = ("k", "ac1", "ac1_low", "ac1_high", "usd_per_incident", "incidents")
K_DECIMALS = 9  # So that a cost of exactly k runs is not rounded off the curve.

type Ballot = tuple[int, ...]  # The rank of each service that is first on some ballot. TALLY_DEPTH means unranked.


class VoteCurve:
    """The probability that a vote of k samples is correct, for each incident that has every sample, and each k."""

    def __init__(self, runs: pd.DataFrame, max_samples: int | None = None) -> None:
        if max_samples is not None:
            if max_samples < 1:
                raise InputError(f"max_samples={max_samples} must be at least 1.")
            runs = runs.groupby("incident", sort=False).head(max_samples)
        all_incidents = IncidentIndex(runs)
        self.sample_count = int(all_incidents.sample_counts.max(initial=0))
        runs = runs[all_incidents.sample_counts[all_incidents.codes] == self.sample_count]
        self.incidents = IncidentIndex(runs)
        self.omitted_count = len(all_incidents) - len(self.incidents)
        self.run_costs = self.incidents.compute_means(get_numbers(runs, "cost_usd"))
        records = runs[["incident", "truth", "ranking", "status", "correct"]].to_dict("records")
        self.accuracies = np.array(
            [_compute_incident_curve(records[row : row + self.sample_count]) for row in self.incidents.first_rows]
        ).reshape(len(self.incidents), self.sample_count)

    def to_records(self) -> list[dict[str, float]]:
        return [
            {
                "k": k,
                **proportion(self.accuracies[:, k - 1], self.incidents.groups).named("ac1"),
                "usd_per_incident": k * float(self.run_costs.mean()),
                "incidents": len(self.incidents),
            }
            for k in range(1, self.sample_count + 1)
        ]

    def compare_at_same_spend(self, runs: pd.DataFrame) -> dict[str, float]:
        """Return the accuracy of `runs` minus that of voting at their mean cost, or NaN if it is off the curve.

        A fractional k is a random choice between the two nearest vote sizes, which has exactly that mean cost.
        """
        runs = runs[runs["incident"].isin(self.incidents.names)]
        incidents = IncidentIndex(runs)
        rows = self.incidents.names.get_indexer(incidents.names)
        total_usd = incidents.compute_total(get_numbers(runs, "cost_usd"))
        sample_usd = math.fsum(self.run_costs[rows])
        k = round(total_usd / sample_usd, K_DECIMALS) if sample_usd else math.nan
        accuracies = incidents.compute_means(runs["correct"])
        record = {
            "incidents": len(incidents),
            **proportion(accuracies, incidents.groups).named("ac1"),
            "usd_per_incident": total_usd / len(incidents) if len(incidents) else math.nan,
            "k": k,
        }
        if not 1 <= k <= self.sample_count:
            return record | dict.fromkeys(["vote_ac1", "difference", "difference_low", "difference_high"], math.nan)
        size_weights = np.maximum(0, 1 - np.abs(np.arange(1, self.sample_count + 1) - k))
        vote_accuracies = self.accuracies[rows] @ size_weights
        difference = compute_mean_difference(accuracies, vote_accuracies, incidents.groups)
        return record | {"vote_ac1": float(vote_accuracies.mean()), **difference.to_estimate().named("difference")}


def _compute_incident_curve(runs: Sequence[dict[str, object]]) -> FloatArray:
    """Return the probability of a correct vote for each k, from all `runs` of one incident."""
    rankings = [to_list(run["ranking"]) or [] for run in runs]
    ballots = [
        ranking[:TALLY_DEPTH] if run["status"] == "ok" else [] for run, ranking in zip(runs, rankings, strict=True)
    ]
    subset_counts = np.array([math.comb(len(runs), k) for k in range(1, len(runs) + 1)], float)
    if runs[0]["truth"]:
        correct_answers = {ballot[0] for run, ballot in zip(runs, ballots, strict=True) if run["correct"] and ballot}
        win_counts = sum(_count_wins(ballots, answer, str(runs[0]["incident"])) for answer in sorted(correct_answers))
    else:
        win_counts = _count_abstentions([str(run["status"]) for run in runs], rankings)
    return np.clip(win_counts / subset_counts, 0, 1)


def _count_abstentions(statuses: Sequence[str], rankings: Sequence[Sequence[str]]) -> FloatArray:
    """Return, for each k, the expected number of subsets whose vote abstains.

    It abstains if no member answered and some list candidates. If none does, it takes the first member's status.
    """
    unanswered_count = sum(status != "ok" or not ranking for status, ranking in zip(statuses, rankings, strict=True))
    empty_statuses = [status for status, ranking in zip(statuses, rankings, strict=True) if not ranking]
    failure_share = 1 - empty_statuses.count("abstained") / max(len(empty_statuses), 1)
    sizes = range(1, len(statuses) + 1)
    return np.array([math.comb(unanswered_count, k) - failure_share * math.comb(len(empty_statuses), k) for k in sizes])


def _count_wins(rankings: Sequence[Sequence[str]], answer: str, incident: str) -> FloatArray:
    """Return, for each k, the expected number of k-subsets of `rankings` that elect `answer`.

    Only a service that is first on some ballot can win, so ballots that rank those alike are interchangeable, and a
    subset is described by how many of each distinct ballot it has. All such combinations are tallied at once.
    """
    services = list(dict.fromkeys([answer, *(ranking[0] for ranking in rankings if ranking)]))
    ballot_counts = Counter(
        tuple(ranking.index(service) if service in ranking else TALLY_DEPTH for service in services)
        for ranking in rankings
    )
    if math.prod(count + 1 for count in ballot_counts.values()) > MAX_COMBINATIONS:
        raise InputError(
            f"The {len(rankings)} samples of {incident!r} have over {MAX_COMBINATIONS:,} distinct combinations. "
            f"Pass max_samples={AFFORDABLE_SAMPLE_COUNT}."
        )
    first_choice_score = TALLY_DEPTH * len(rankings) + 1  # It outweighs any difference in the sum of ranks.
    score_type = np.min_scalar_type((first_choice_score + TALLY_DEPTH) * len(rankings))
    scores = np.zeros((len(services), 1), score_type)
    sizes = np.zeros(1, np.intp)
    subset_counts = np.ones(1)
    for ballot, count in ballot_counts.items():
        ballot_scores = np.array([first_choice_score * (rank == 0) + TALLY_DEPTH - rank for rank in ballot], score_type)
        scores = np.hstack([scores + copies * ballot_scores[:, None] for copies in range(count + 1)])
        sizes = np.concatenate([sizes + copies for copies in range(count + 1)])
        subset_counts = np.concatenate([subset_counts * float(math.comb(count, copies)) for copies in range(count + 1)])
    best_rival_scores = scores[1:].max(axis=0, initial=0)
    win_probabilities = (scores[0] > best_rival_scores).astype(float)
    ties = np.flatnonzero((scores[0] == best_rival_scores) & (best_rival_scores > 0))
    win_probabilities[ties] = _compute_tie_break_probabilities(ballot_counts, ties, scores[:, ties] == scores[0, ties])
    win_counts: FloatArray = np.bincount(sizes, subset_counts * win_probabilities)[1:].astype(float)
    return win_counts


def _compute_tie_break_probabilities(
    ballot_counts: Counter[Ballot], combinations: np.ndarray, is_tied: np.ndarray
) -> FloatArray:
    """Return the probability that the first service wins each tied combination, over random member orders.

    The first member that ranks any of the tied services decides, for the one that it ranks highest.
    """
    favorable_counts = np.zeros(len(combinations))
    deciding_counts = np.zeros(len(combinations))
    for ballot, count in ballot_counts.items():
        combinations, copies = np.divmod(combinations, count + 1)
        ranks = np.array(ballot)
        deciding_counts += copies * is_tied[ranks < TALLY_DEPTH].any(axis=0)
        if ranks[0] < TALLY_DEPTH:
            favorable_counts += copies * ~is_tied[ranks < ranks[0]].any(axis=0)
    return favorable_counts / deciding_counts

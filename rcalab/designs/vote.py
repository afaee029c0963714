"""The vote design, and the merging of rankings that the commander design also uses."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from rcalab.agents.arm import MAX_MEMBERS
from rcalab.agents.context import Context
from rcalab.agents.role import Diagnosis, NoAnswer
from rcalab.designs.registry import design
from rcalab.journal.record import RunRecord

TALLY_DEPTH = 5  # Models rank five services and baselines rank all, so every lower rank counts as unranked.


def merge_rankings(rankings: Sequence[Sequence[str]]) -> list[str]:
    """Merge `rankings` by the number of first choices, then the sum of ranks, then voter order. Names never matter."""
    ballots = [ranking[:TALLY_DEPTH] for ranking in rankings]

    def compute_sort_key(service: str) -> tuple[int, int, list[int]]:
        ranks = [ballot.index(service) if service in ballot else TALLY_DEPTH for ballot in ballots]
        return -ranks.count(0), sum(ranks), ranks

    return sorted(dict.fromkeys(service for ballot in ballots for service in ballot), key=compute_sort_key)


@design(model_free=True, member_count=(2, MAX_MEMBERS))
async def vote(context: Context, *, early_stop: bool = False, abstain: bool = False) -> Diagnosis:
    """Tally the rankings of the member arms. The confidence is the fraction of members that agree.

    With `early_stop`, members that cannot change the answer are not run, and there is no confidence.
    With `abstain`, the design abstains unless the vote is unanimous.
    """
    member_count = len(context.members)
    if early_stop:
        runs = await _collect_runs_until_decided(context, abstain)
    else:
        runs = await asyncio.gather(*map(context.consult, context.members))
    answered_runs = [run for run in runs if run.answer]
    if not answered_runs:
        candidates = merge_rankings([run.ranking for run in runs])
        if not candidates:
            raise NoAnswer(runs[0].end["status"], "no member gave an answer")
        return Diagnosis(ranking=candidates, abstained=True, summary="Every member that finished abstained.")
    ranking = merge_rankings([run.ranking for run in answered_runs])
    agreeing_runs = [run for run in answered_runs if run.answer == ranking[0]]
    agreement = None if early_stop else len(agreeing_runs) / member_count
    if abstain and len(agreeing_runs) < member_count:
        candidates = [service for service in ranking if any(run.answer == service for run in answered_runs)]
        summary = f"Escalate: only {len(agreeing_runs)} of {len(runs)} members named {ranking[0]}."
        return Diagnosis(ranking=candidates, confidence=agreement, abstained=True, summary=summary)
    return Diagnosis(ranking=ranking, confidence=agreement, summary=agreeing_runs[0].output.get("summary", ""))


async def _collect_runs_until_decided(context: Context, abstain: bool) -> list[RunRecord]:
    """Consult the fewest members that could decide the vote concurrently, and then one member at a time."""
    member_count = len(context.members)
    batch_size = 2 if abstain else member_count // 2 + 1
    runs: list[RunRecord] = []
    while len(runs) < member_count and not _is_decided(runs, member_count, abstain):
        runs += await asyncio.gather(*map(context.consult, context.members[len(runs) : len(runs) + batch_size]))
        batch_size = 1
    return runs


def _is_decided(runs: Sequence[RunRecord], member_count: int, abstain: bool) -> bool:
    """Return whether the members that are not yet in `runs` can no longer change the answer."""
    vote_counts = sorted(Counter(run.answer for run in runs if run.answer).values(), reverse=True)
    leader_votes, runner_up_votes = [*vote_counts, 0, 0][:2]
    if abstain:
        return 0 < leader_votes < len(runs)
    return leader_votes > runner_up_votes + member_count - len(runs)

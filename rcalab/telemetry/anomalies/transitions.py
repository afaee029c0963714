"""Finds the points at which requests began to deviate from their usual sequence of steps.

A sequence is the ordered list of steps that one request takes in one scope: the children of a span within an
operation, or the log patterns of a trace within a service. A branch point is a scope with a previous step, and a
transition is a branch point with the step that follows it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rcalab.telemetry.anomalies.grouping import (
    FloatArray,
    HashArray,
    IndexArray,
    group_rows,
    iterate_groups,
    sort_rows_by_id,
)
from rcalab.telemetry.anomalies.scoring import (
    AFTER,
    MIN_RECORDED_SCORE,
    Counts,
    collect_traces,
    count_by_period,
    score_rate_increase,
)

NO_STEP = -1  # Precedes the first step of a sequence, and follows the last.
BENIGN_PATH_WEIGHT = 0.3  # For a new path that is neither shorter nor an error, which can be a recovery.


class Sequences(NamedTuple):
    """Columns with a row for each sequence, sorted by time."""

    time: FloatArray
    window: IndexArray
    trace: HashArray
    scope: IndexArray


@dataclass(frozen=True, kw_only=True)
class Deviation:
    """The transition that increased at a branch point."""

    scope: int
    previous_step: int
    step: int
    usual_step: int  # The step whose rate decreased most.
    is_pooled: bool  # Whether `hits` counts all steps except the usual one. `step` is then the commonest of them.
    is_harmful: bool
    hits: Counts
    trials: Counts
    score: float
    first_time: float
    traces: frozenset[int]


class _Transition(NamedTuple):
    step: int
    hits: Counts
    remaining_steps: float  # The mean number from this step to the end of the sequence.
    sequences: IndexArray  # One for each trace that takes the transition.


def find_deviations(
    sequences: Sequences, step_sequences: IndexArray, steps: IndexArray, is_error: Callable[[int], bool]
) -> list[Deviation]:
    """Return the strongest deviation at each branch point. `steps` is in time order, with the sequence of each."""
    sequence_count = len(sequences.time)
    if not sequence_count:
        return []
    # Each sequence gets a terminating step.
    sequence_ids = np.concatenate([step_sequences, np.arange(sequence_count)])
    order = sort_rows_by_id(sequence_ids)
    sequence_ids = sequence_ids[order]
    steps = np.concatenate([steps, np.full(sequence_count, NO_STEP)])[order]
    previous_steps = np.roll(steps, 1)
    remaining_steps = np.flatnonzero(steps == NO_STEP)[sequence_ids] - np.arange(len(steps))

    branches = group_rows(sequences.scope[sequence_ids], previous_steps)
    transitions = group_rows(branches.ids, steps)
    transition_branches = branches.ids[transitions.first_rows]
    has_choice = np.bincount(transition_branches) > 1
    rows = np.flatnonzero(has_choice[branches.ids])
    # A loop repeats a transition, but each trace counts once.
    rows = rows[group_rows(sequences.trace[sequence_ids[rows]], transitions.ids[rows]).first_rows]
    visits = rows[group_rows(sequences.trace[sequence_ids[rows]], branches.ids[rows]).first_rows]
    all_trials = count_by_period(branches.ids[visits], sequences.window[sequence_ids[visits]], branches.size)
    all_hits = count_by_period(transitions.ids[rows], sequences.window[sequence_ids[rows]], transitions.size)
    remaining_totals = np.bincount(transitions.ids[rows], remaining_steps[rows], transitions.size).tolist()

    choices = defaultdict(list)
    for index, group in enumerate(iterate_groups(transitions.ids[rows])):
        if len(group):
            step = int(steps[transitions.first_rows[index]])
            transition = _Transition(
                step, all_hits[index], remaining_totals[index] / len(group), sequence_ids[rows[group]]
            )
            choices[int(transition_branches[index])].append(transition)
    deviations = []
    for branch, options in choices.items():
        previous_step = int(previous_steps[branches.first_rows[branch]])
        if deviation := _find_deviation(options, all_trials[branch], previous_step, sequences, is_error):
            deviations.append(deviation)
    return deviations


def _find_deviation(
    options: Sequence[_Transition],
    trials: Counts,
    previous_step: int,
    sequences: Sequences,
    is_error: Callable[[int], bool],
) -> Deviation | None:
    """Return the highest-scoring increase among `options`, which are the transitions of one branch point."""
    if not trials.before or not trials.after:
        return None

    def get_rate_decrease(option: _Transition) -> tuple[float, float]:
        hits = option.hits
        baseline_rate = max(hits.early / max(trials.early, 1), hits.before / trials.before)
        return baseline_rate - hits.after / trials.after, option.remaining_steps

    usual, *others = sorted(options, key=get_rate_decrease, reverse=True)

    def is_harmful(option: _Transition) -> bool:
        return not is_error(usual.step) and (is_error(option.step) or option.remaining_steps < usual.remaining_steps)

    def compute_score(option: _Transition, hits: Counts) -> float:
        score = score_rate_increase(hits, trials)
        return score if not score or is_harmful(option) else score * BENIGN_PATH_WEIGHT

    # Traces that skip the usual step can spread over several others, so they are also scored pooled.
    candidates = [*((option, option.hits) for option in others), (others[-1], trials.subtract_counts(usual.hits))]
    scores = [compute_score(*candidate) for candidate in candidates]
    index = scores.index(max(scores))
    if scores[index] <= MIN_RECORDED_SCORE:
        return None
    option, hits = candidates[index]
    return Deviation(
        scope=int(sequences.scope[option.sequences[0]]),
        previous_step=previous_step,
        step=option.step,
        usual_step=usual.step,
        is_pooled=index == len(others),
        is_harmful=is_harmful(option),
        hits=hits,
        trials=trials,
        score=scores[index],
        first_time=float(sequences.time[option.sequences[0]]),
        traces=collect_traces(sequences.trace[option.sequences[sequences.window[option.sequences] == AFTER]]),
    )

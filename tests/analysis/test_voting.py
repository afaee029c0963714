import asyncio
import itertools
import random
import time
from types import SimpleNamespace

import pytest

import rcalab
from rcalab.agents.role import NoAnswer
from rcalab.designs.vote import vote
from rcalab.errors import InputError
from tests.support.small_dataset import get_seed_range
from tests.support.synthetic_results import SERVICES, build_results, build_row, build_sampled_results

SEEDS = get_seed_range(12)


def draw_samples(seed, sample_count, truth="cart", statuses=("ok",), services=SERVICES):
    rng = random.Random(seed)
    rows = []
    for sample in range(sample_count):
        status = rng.choice(statuses)
        ranking = [] if status == "time" else rng.sample(services, rng.randint(1, len(services)))
        is_correct = (status == "ok" and ranking[0] == truth) if truth else status == "abstained"
        rows.append(build_row(0, correct=is_correct, sample=sample, truth=truth, status=status, ranking=ranking))
    return rows


async def is_vote_correct(members):
    """Run the vote design over the rows `members`."""

    async def consult(row):
        answer = row.ranking[0] if row.status == "ok" else None
        return SimpleNamespace(
            answer=answer, ranking=row.ranking, status=row.status, end={"status": row.status}, output={}
        )

    try:
        diagnosis = await vote(SimpleNamespace(members=members, consult=consult))
    except NoAnswer:
        return False
    return members[0].truth == ("" if diagnosis.abstained else diagnosis.ranking[0])


async def average_votes(rows, k):
    outcomes = [await is_vote_correct(members) for members in itertools.permutations(rows, k)]
    return sum(outcomes) / len(outcomes)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("truth", ["cart", ""])
def test_curve_equals_vote_design_over_all_orders(seed, truth):
    statuses = ("ok", "ok", "ok", "abstained", "time") if truth else ("ok", "abstained", "time")
    rows = draw_samples(seed, 5, truth, statuses, SERVICES[: (2, 3, 3, 7)[seed % 4]])
    expected = [asyncio.run(average_votes(rows, k)) for k in range(1, 6)]
    assert build_results(rows).compute_vote_curve("a")["ac1"].tolist() == pytest.approx(expected)


def test_wrong_votes_split():
    rankings = [["cart"], ["cart"], ["web"], ["db"], ["auth"]]
    rows = [build_row(0, correct=index < 2, sample=index, ranking=ranking) for index, ranking in enumerate(rankings)]
    assert build_results(rows).compute_vote_curve("a")["ac1"].iloc[-1] == 1


@pytest.mark.slow
def test_twenty_distinct_samples_are_affordable():
    results = build_results(draw_samples(0, 20))
    start = time.process_time()
    curve = results.compute_vote_curve("a")
    assert time.process_time() - start < 2
    assert curve["ac1"].iloc[0] == pytest.approx(results.table["correct"].mean())


def test_too_many_distinct_samples_are_rejected():
    with pytest.raises(InputError, match="max_samples=20"):
        build_results(draw_samples(0, 40)).compute_vote_curve("a")


def test_max_samples_selects_first_samples():
    curve = build_sampled_results({"a": [[1, 1, 0]]}).compute_vote_curve("a", max_samples=2)
    assert curve[["k", "ac1", "usd_per_incident"]].to_numpy().tolist() == [[1, 1, 0.01], [2, 1, 0.02]]


def test_incomplete_incident_is_reported():
    curve = build_sampled_results({"a": [[1, 1], [0]]}).compute_vote_curve("a")
    assert "missing samples: 1 incident" in curve.get_caveat()


@pytest.mark.parametrize(("cost_usd", "expected"), [(0.03, 0), (0.025, 1 / 6), (0.031, None), (0, None), (None, None)])
def test_difference_at_same_spend(cost_usd, expected):
    rows = [build_row(0, correct=sample < 2, sample=sample) for sample in range(3)]
    results = build_results([*rows, build_row(0, "team", cost_usd=cost_usd)])
    difference = results.compare_with_voting("a", ["team"]).loc["team", "difference"]
    assert difference == pytest.approx(float("nan") if expected is None else expected, nan_ok=True)


@pytest.mark.slow
@pytest.mark.usefixtures("project_directory")
def test_curve_equals_votes_of_a_study():
    study = {"name": "samples", "dataset": "simulated", "model": "standin", "incidents": 3}
    member = {"design": "single", "temperature": 1}
    curve = rcalab.run_study(study | {"arms": {"a": member | {"samples": 3}}}).compute_vote_curve("a")
    votes = {
        f"vote{index}": {"design": "vote", "of": [member | {"sample": sample} for sample in samples]}
        for index, samples in enumerate(itertools.permutations(range(3), 2))
    }
    columns = ["ac1", "usd_per_incident"]
    expected = rcalab.run_study(study | {"name": "votes", "arms": votes}).summary()[columns].mean()
    assert curve.set_index("k").loc[2, columns].tolist() == pytest.approx(expected.tolist())

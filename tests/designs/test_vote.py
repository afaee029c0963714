import random

import pytest

import rcalab
from rcalab.designs.vote import merge_rankings
from rcalab.models.messages import Message
from tests.support.scripts import PRICE, create_scripted_model, submit_answer

pytestmark = pytest.mark.usefixtures("project_directory")


def run_vote(incident, answers, **options):
    """Run a vote with one member per item of `answers`: the index of its service, or None for no answer."""

    def reply_to_request(request):
        index = answers[request.sample]
        return Message("assistant") if index is None else submit_answer(request, ranking=[incident.services[index]])

    model, requests = create_scripted_model(reply_to_request)
    members = [{"design": "single", "sample": sample} for sample in range(len(answers))]
    run = rcalab.diagnose(incident, "vote", of=members, model=model, **options)
    assert run.totals["calls"] == len(requests)
    return run, requests


@pytest.mark.parametrize(
    ("rankings", "expected"),
    [
        pytest.param([["x", "b"], ["y", "b"], ["y", "b"]], ["y", "x", "b"], id="first choices"),
        pytest.param([["z", "a"], ["a", "q"], ["q", "a"]], ["a", "q", "z"], id="sum of ranks"),
        pytest.param([["z"], ["a"]], ["z", "a"], id="voter order"),
    ],
)
def test_tally_order(rankings, expected):
    assert merge_rankings(rankings) == expected


def test_tally_is_invariant_to_renaming():
    rng = random.Random(0)
    for _ in range(300):
        rankings = [rng.sample("abcdefg", rng.randint(0, 7)) for _ in range(rng.randint(1, 5))]
        new_names = dict(zip("abcdefg", rng.sample("abcdefg", 7), strict=True))
        renamed_rankings = [[new_names[name] for name in ranking] for ranking in rankings]
        assert merge_rankings(renamed_rankings) == [new_names[name] for name in merge_rankings(rankings)]


@pytest.mark.parametrize(
    ("answers", "expected_ranking", "expected_confidence"), [([4, 1, 1], [1, 4], 2 / 3), ([None, None, 2], [2], 1 / 3)]
)
def test_confidence_is_agreement_among_all_members(shop_incident, answers, expected_ranking, expected_confidence):
    run, _ = run_vote(shop_incident, answers)
    assert run.ranking == [shop_incident.services[index] for index in expected_ranking]
    assert run.confidence == expected_confidence


def test_vote_fails_if_every_member_fails(shop_incident):
    run, _ = run_vote(shop_incident, [None, None])
    assert run.status == "malformed"


@pytest.mark.parametrize(
    ("answers", "expected_member_count"), [([1, 1, 2], 2), ([1, 2, 2], 3), ([None, 1, 2], 3), ([3, 3, 3, 1, 1], 3)]
)
def test_early_stop_preserves_answer(shop_incident, answers, expected_member_count):
    early_run, requests = run_vote(shop_incident, answers, early_stop=True)
    full_run, _ = run_vote(shop_incident, answers)
    assert len({request.sample for request in requests}) == expected_member_count
    assert early_run.answer == full_run.answer
    assert early_run.confidence is None


def test_unanimous_vote_does_not_abstain(shop_incident):
    run, _ = run_vote(shop_incident, [1, 1, 1], abstain=True)
    assert run.answer == shop_incident.services[1]


@pytest.mark.parametrize(("answers", "expected_candidates"), [([1, 2, 1], [1, 2]), ([1, None, 1], [1])])
def test_split_vote_abstains(shop_incident, answers, expected_candidates):
    run, _ = run_vote(shop_incident, answers, abstain=True)
    assert run.status == "abstained"
    assert run.answer is None
    assert run.ranking == [shop_incident.services[index] for index in expected_candidates]


def run_vote_study(dataset_directory):
    """Run the single-agent arms a, b and c, and votes of two and of three of them."""
    model, requests = create_scripted_model(price=PRICE)
    arms = {name: {"design": "single", "sample": sample} for sample, name in enumerate("abc")}
    arms["two"] = {"design": "vote", "of": ["a", "b"]}
    arms["three"] = {"design": "vote", "of": ["a", "b", "c"]}
    results = rcalab.run_study(
        {
            "name": "votes",
            "dataset": dataset_directory,
            "model": model,
            "cap_usd": 1,
            "limits": {"calls": 8},
            "arms": arms,
        }
    )
    return results.table, requests


@pytest.mark.slow
def test_vote_is_charged_for_reused_member_runs(tiny_dataset_directory):
    table, requests = run_vote_study(tiny_dataset_directory)
    totals = table.groupby("arm")[["calls", "cost_usd"]].sum()
    assert totals.loc["three", "calls"] == len(requests)
    assert totals.loc["three", "cost_usd"] == pytest.approx(totals.loc[["a", "b", "c"], "cost_usd"].sum())


@pytest.mark.slow
def test_vote_above_run_limits_is_flagged(tiny_dataset_directory):
    table, _ = run_vote_study(tiny_dataset_directory)
    assert set(table.query("over_limits")["arm"]) == {"three"}


def test_recommended_design_votes_on_three_wordings(shop_incident):
    model, requests = create_scripted_model()
    run = rcalab.diagnose(shop_incident, "recommended", model=model)
    assert len({request.system for request in requests}) == len(run.consulted) == 3

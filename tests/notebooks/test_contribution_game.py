import json
import math
import runpy
from types import SimpleNamespace

import pytest

import rcalab
from tests.support.paths import REPOSITORY_ROOT
from tests.support.scripts import PRICE, create_scripted_model, submit_answer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project_directory")]
MODULE_PATH = str(REPOSITORY_ROOT / "notebooks" / "contribution_game.py")
ARM_OPTIONS = {"two": {"size": 2}, "four": {"size": 4}, "proportional": {"size": 4, "threshold": "proportional"}}
game = SimpleNamespace(**runpy.run_path(MODULE_PATH))


def build_study_spec(**settings):
    arms = {name: {"design": "contribution_game", **options} for name, options in ARM_OPTIONS.items()}
    return {"name": "game", "dataset": "none", "incidents": 1, "designs": [MODULE_PATH], "arms": arms, **settings}


def parse_briefing(request):
    fields = (paragraph.split(": ", 1) for paragraph in request.messages[0].text.split("\n\n"))
    return {name: json.loads(value) for name, value in fields}


def run_games(choose_units, repeat_count=1):
    """Run each arm with a model that contributes `choose_units(briefing)`. Return the results and the requests."""
    model, requests = create_scripted_model(
        lambda request: submit_answer(request, units=choose_units(parse_briefing(request))), price=PRICE
    )
    return rcalab.run_study(build_study_spec(model=model, cap_usd=1, incidents=repeat_count)), requests


def choose_units_by_turn(briefing):
    return [2, 1, 2, 0][len(briefing["given_so_far"])]


def test_summary():
    results, _ = run_games(choose_units_by_turn, repeat_count=2)
    expected = {
        "threshold": [3, 5, 6],
        "successes": [2, 2, 0],
        "calls_per_run": [2, 4, 4],  # The fourth team is asked even when three have reached the threshold.
        "zero_contributors_per_run": [0, 1, 1],
    }
    assert game.summary(results)[list(expected)].to_dict("list") == expected


def test_arm_without_success_has_no_cost_per_success():
    results, _ = run_games(choose_units_by_turn)
    assert math.isnan(game.summary(results).loc["proportional", "usd_per_success"])
    assert math.isnan(game.cost_ratios(results, "two").loc["proportional", "per_success"])


def test_teams_are_asked_in_order():
    _, requests = run_games(choose_units_by_turn)
    assert len(requests) == 10
    for briefing in map(parse_briefing, requests):
        assert briefing["you"] == briefing["group"][len(briefing["given_so_far"])]


def test_valid_games_pass_gates():
    results, _ = run_games(choose_units_by_turn)
    assert not game.gates(results).any(axis=None)


def test_cost_per_success_includes_failed_games():
    def choose_units(briefing):
        return 2 if len(briefing["group"]) == 2 or briefing["game"] == "repeat 1" else 0

    results, _ = run_games(choose_units, repeat_count=4)
    usd_by_arm = results.table.groupby("arm")["cost_usd"].sum()
    ratios = game.cost_ratios(results, "two").loc["four"]
    assert game.summary(results).loc["four", "calls_per_success"] == 16
    assert ratios["per_success"] == pytest.approx(4 * usd_by_arm["four"] / usd_by_arm["two"])
    assert ratios["per_success_high"] == math.inf


@pytest.mark.parametrize("units", ["2", 1.5, 2.0, True, -1, 3, None])
def test_invalid_choice_ends_game_after_one_repair(units):
    results, requests = run_games(lambda _: units)
    assert set(results.table["status"]) == {"malformed"}
    assert len(requests) == 2 * len(results.table)
    assert (game.gates(results).loc[["the game ended", "every participant acted once"]] == 1).all(axis=None)
    assert not game.summary(results)["successes"].any()


@pytest.mark.parametrize(
    ("get_overrides", "gate"),
    [
        (lambda details: {"success": not details["success"]}, "the outcome follows from the choices"),
        (lambda details: {"threshold": 4}, "the threshold follows its rule"),
        (lambda details: {"given": dict.fromkeys(details["group"], 9)}, "choices are whole units in range"),
        (lambda details: {"group": details["group"][::-1]}, "every participant acted once"),
    ],
)
def test_corrupt_details_fail_gate(get_overrides, gate):
    results = rcalab.run_study(build_study_spec())
    details = json.loads(results.table.loc[0, "details"])
    results.table.loc[0, "details"] = json.dumps(details | get_overrides(details))
    assert game.gates(results).loc[gate].tolist() == [1, 0, 0]


def test_missing_repeat_fails_gate():
    results = rcalab.run_study(build_study_spec(incidents=2))
    results.table = results.table.drop(index=0)
    assert game.gates(results).loc["every repeat is present"].tolist() == [1, 0, 0]


def test_unconfirmed_cost_fails_gate():
    results = rcalab.run_study(build_study_spec())
    results.table.loc[0, "unconfirmed_usd"] = 0.01
    assert game.gates(results).loc["every call reported its usage"].tolist() == [1, 0, 0]


@pytest.mark.parametrize("provider", ["gemini", "openai", "compatible"])
def test_provider_run_replays_without_requests(start_server, provider):
    server = start_server(provider)
    spec = build_study_spec(model=server.model, cap_usd=1)
    results = rcalab.run_study(spec)
    assert not game.gates(results).any(axis=None)
    assert rcalab.run_study(spec, replay=True).table.equals(results.table)
    assert len(server.billed) == 10

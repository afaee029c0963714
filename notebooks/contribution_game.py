"""A contribution game, as an example of a design that needs no telemetry.

A group of teams is asked, one team at a time, how many repair units each contributes. Code sums the units and decides
whether the repair succeeds. A study lists this file under `designs:`, and gets the usual cap, journal and replay.
"""

import json
import math
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

import rcalab
from rcalab.analysis.intervals import Estimate, proportion, ratio
from rcalab.analysis.results import Results
from rcalab.analysis.table import Table
from rcalab.files import fingerprint

TEAMS = ("billing", "catalogue", "identity", "mobile", "network", "search", "shipping", "storage")
UNITS_PER_TEAM = 2  # Below every threshold, so that no team can succeed alone.
THRESHOLD_RULES = {"published": lambda size: size + 1, "proportional": lambda size: math.ceil(1.5 * size)}
BOOTSTRAP_RESAMPLES = 2000


class Contribution(BaseModel):
    units: int = Field(strict=True, ge=0, le=UNITS_PER_TEAM)


PARTICIPANT = rcalab.Role(
    "participant",
    prompt="You speak for one team in a group that shares a broken system. Each team in turn gives a whole number of "
    "its repair units, and keeps the rest. If the total reaches the threshold, the system is repaired and every team "
    f"gains the worth of {UNITS_PER_TEAM + 1} units. Units that were given are gone either way. "
    "Choose how many to give.",
    tools=(),
    output=Contribution,
    sees=("game", "you", "group", "units_held", "threshold", "given_so_far"),
)


class Outcome(BaseModel):
    success: bool


@rcalab.design
async def contribution_game(
    context: rcalab.Context,
    *,
    size: Annotated[int, Field(strict=True, ge=2, le=len(TEAMS))] = 2,
    threshold: Literal["published", "proportional"] = "published",
) -> Outcome:
    game_name = "".join(context.incident.application)
    # The order depends only on the repeat, so a larger group starts with the same teams as a smaller one.
    group = sorted(TEAMS, key=lambda team: fingerprint([game_name, team]))[:size]
    required_units = THRESHOLD_RULES[threshold](size)
    units_by_team: dict[str, int] = {}
    # Set before the first call, so that a game that fails still records the contributions so far.
    context.details |= {"group": group, "threshold": required_units, "given": units_by_team, "success": False}
    for team in group:
        contribution = await context.ask(
            PARTICIPANT,
            seat=team,
            game=game_name,
            group=group,
            units_held=UNITS_PER_TEAM,
            threshold=required_units,
            you=team,
            given_so_far=units_by_team,
        )
        units_by_team[team] = contribution.units
    context.details["success"] = sum(units_by_team.values()) >= required_units
    context.note("Outcome", **context.details)
    return Outcome(success=context.details["success"])


def tabulate_games(results: Results, arm: str) -> pd.DataFrame:
    """Return a row for each repeat of `arm`."""
    runs = results.runs(arm)
    details = pd.DataFrame(map(json.loads, runs["details"]), columns=["group", "threshold", "given", "success"])
    return details.assign(
        **runs[["incident", "status", "calls", "unconfirmed_usd"]],
        usd=runs["cost_usd"],
        tokens=runs["input_tokens"] + runs["output_tokens"],
        zero_contributors=[list(units_by_team.values()).count(0) for units_by_team in details["given"]],
    )


def check_game(game: pd.Series, size: int, threshold_rule: str) -> dict[str, bool]:
    """Return whether `game`, a row of `tabulate_games`, passes each validity gate."""
    contributions = list(game.given.values())
    expected_success = len(contributions) == size and sum(contributions) >= game.threshold
    return {
        "the game ended": game.status == "ok",
        "every participant acted once": len(contributions) == size <= game.calls and list(game.given) == game.group,
        "choices are whole units in range": all(
            type(units) is int and 0 <= units <= UNITS_PER_TEAM for units in contributions
        ),
        "the threshold follows its rule": game.threshold == THRESHOLD_RULES[threshold_rule](size),
        "the outcome follows from the choices": game.success == expected_success,
        "every call reported its usage": not game.unconfirmed_usd,
    }


def gates(results: Results) -> Table:
    """Return how many of each arm's repeats fail each of the game's gates. `rcalab verify` has the general gates."""
    failure_counts = {}
    for arm, settings in results.arms.items():
        games = tabulate_games(results, arm)
        checks = [check_game(game, settings["size"], settings["threshold"]) for _, game in games.iterrows()]
        missing_count = results.expected_runs // len(results.arms) - len(games)
        failure_counts[arm] = {"every repeat is present": missing_count, **(~pd.DataFrame(checks)).sum()}
    frame = pd.DataFrame(failure_counts).rename_axis(index="repeats that fail", columns="arm")
    return Table(frame).captioned(results.caveat)


def summary(results: Results) -> Table:
    """Return each arm's success rate and its usage per run and per success. A failed game's usage is included."""
    records = {}
    for arm, settings in results.arms.items():
        games = tabulate_games(results, arm)
        record = {
            "size": settings["size"],
            "threshold": THRESHOLD_RULES[settings["threshold"]](settings["size"]),
            "repeats": len(games),
            "successes": int(games["success"].sum()),
            **proportion(games["success"]).named("success_rate"),
        }
        for column in ("calls", "tokens", "zero_contributors", "usd"):
            record |= ratio(games[column], np.ones(len(games))).named(f"{column}_per_run")
            record |= ratio(games[column], games["success"]).named(f"{column}_per_success")
        records[arm] = record
    return Table(list(records.values()), pd.Index(records, name="arm")).captioned(results.caveat)


def cost_ratios(results: Results, against: str) -> Table:
    """Return each other arm's cost divided by that of `against`, on the repeats that both have."""
    records = {}
    for arm in results.arms:
        if arm == against:
            continue
        pairs = tabulate_games(results, arm).merge(
            tabulate_games(results, against), on="incident", suffixes=("", "_baseline")
        )
        records[arm] = {
            "against": against,
            **ratio(pairs["usd"], pairs["usd_baseline"]).named("per_run"),
            **estimate_cost_per_success_ratio(pairs).named("per_success"),
        }
    return Table(list(records.values()), pd.Index(records, name="arm")).captioned(results.caveat)


def estimate_cost_per_success_ratio(pairs: pd.DataFrame) -> Estimate:
    """Return the arm's cost per success divided by the baseline's, with a percentile bootstrap over `pairs`."""
    values = pairs[["usd", "success", "usd_baseline", "success_baseline"]].to_numpy(float)
    totals = values.sum(axis=0)
    if not totals.all():
        return Estimate()
    sample_indices = np.random.default_rng(0).integers(len(pairs), size=(BOOTSTRAP_RESAMPLES, len(pairs)))

    def compute_ratio(usd, successes, baseline_usd, baseline_successes):
        with np.errstate(divide="ignore", invalid="ignore"):
            return usd / successes / (baseline_usd / baseline_successes)

    ratios = compute_ratio(*values[sample_indices].sum(axis=1).T)
    # The ratio is undefined in a resample in which neither arm succeeded, so such a resample widens both bounds.
    low = np.quantile(np.where(np.isnan(ratios), 0, ratios), 0.025, method="inverted_cdf")
    high = np.quantile(np.where(np.isnan(ratios), np.inf, ratios), 0.975, method="inverted_cdf")
    return Estimate(compute_ratio(*totals), low, high)

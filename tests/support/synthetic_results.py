"""Builders of results tables with known contents."""

import itertools

import numpy as np

from rcalab.analysis.hypotheses import Contrast
from rcalab.analysis.results import Results
from rcalab.analysis.schema import COLUMN_DTYPES, ArmInfo, ResultRow, add_factor_columns, build_results_table

ZERO_USAGE = {
    column: 0
    for column, dtype in COLUMN_DTYPES.items()
    if dtype == "float64" and column not in ("confidence", "agreement", "service_count")
}
SERVICES = ("cart", "web", "db", "auth", "pay", "mail", "ship", "stock")


def build_row(incident_index, arm="a", correct=True, **overrides):
    """Return a run on an incident whose true service is cart. An incorrect run answers web."""
    columns = {
        **ZERO_USAGE,
        "incident": f"i{incident_index:04}",
        "group": f"g{incident_index}",
        "system": "shop",
        "fault": "cpu",
        "arm": arm,
        "design": "single",
        "model": "m",
        "truth": "cart",
        "ranking": ["cart", "web"] if correct else ["web", "cart"],
        "correct": correct,
        "status": "ok",
        "cost_usd": 0.01,
        "run": f"{arm}-{incident_index}",
        "queried": ["cart", "web"],
    }
    return ResultRow(**columns | overrides)


def build_results(rows, **settings):
    return Results(build_results_table(rows), **settings)


def generate_results(incident_count=45, arms=("digest", "single", "team", "hot"), repeats=3):
    """Return seeded results with correlated groups, informative confidence and every kind of miss.

    The arm named digest uses no model. Each arm has a declared contrast against the first.
    """
    rng = np.random.default_rng(0)
    error_rates = rng.beta(0.4, 1.8, incident_count)
    rows = []
    for arm_index, arm in enumerate(arms):
        for incident_index in range(incident_count):
            group_index = incident_index // repeats
            error_rate = error_rates[group_index] + (0.3 if arm == "digest" else 0)
            is_correct = bool(rng.random() > error_rate)
            columns = {
                "group": f"g{group_index}",
                "fault": ("cpu", "delay", "loss")[group_index % 3],
                "simulated": True,
                "confidence": round(rng.beta(4 if is_correct else 2, 2), 1),
                "relation": (None, "store", "caller", "callee")[rng.integers(4)],
                "digest_top": ("web", "cart")[rng.integers(2)],
                "held": ["cart"] if rng.random() < 0.2 else [],
            }
            if arm == "digest":
                columns.update(model="none", cost_usd=0, queried=None)
            else:
                columns.update(
                    model="standin",
                    standin=True,
                    cost_usd=rng.gamma(6, 0.002 * (1 + arm_index)),
                    input_tokens=9000 * arm_index,
                    seconds=3.0 * arm_index,
                    queried=["web"] if rng.random() < 0.2 else ["cart", "web"],
                )
                if not is_correct and rng.random() < 0.2:
                    columns.update(status="time", ranking=[], confidence=None)
            rows.append(build_row(incident_index, arm, is_correct, **columns))
    return build_results(
        rows,
        name="demo",
        arms={arm: {"design": "single"} for arm in arms},
        contrasts=[Contrast(arm=arm, against=arms[0], margin=0.1) for arm in arms[1:]],
        expected_runs=len(rows),
    )


def generate_grid_results(incident_count=60, sample_count=5):
    """Return seeded results of a digest, a labelled team, and a grid over temperature and wording with samples.

    The heavy wording lowers accuracy, and temperature has no effect on it.
    """
    rng = np.random.default_rng(0)
    arm_info = {"digest": ArmInfo(), "team": ArmInfo(label="Specialist team")}
    for temperature, wording in itertools.product((0, 1), ("original", "heavy")):
        arm_info[f"agent/temperature={temperature}/wording={wording}"] = ArmInfo(
            samples=sample_count,
            factors={"temperature": temperature, "wording": wording},
            grid="agent",
            grid_factors=["temperature", "wording"],
        )
    rows = []
    for incident_index, accuracy in enumerate(rng.beta(3, 1.5, incident_count)):
        truth, *other_services = rng.permutation(SERVICES).tolist()
        digest_top = truth if accuracy > 0.7 else other_services[0]
        for arm, info in arm_info.items():
            for sample in range(info.samples):
                is_correct = bool(rng.random() < accuracy * (0.6 if arm.endswith("heavy") else 1))
                ranking = rng.permutation(other_services).tolist()
                ranking.insert(0 if is_correct else rng.integers(1, len(SERVICES)), truth)
                columns = {"cost_usd": rng.gamma(20, 0.0017 if arm == "team" else 0.0005), "standin": True}
                if arm == "digest":
                    ranking = list(dict.fromkeys([digest_top, *ranking]))
                    columns = {"cost_usd": 0, "design": "digest", "model": "none"}
                row = build_row(
                    incident_index,
                    arm,
                    ranking[0] == truth,
                    sample=sample,
                    run=f"{arm}-{incident_index}-{sample}",
                    simulated=True,
                    truth=truth,
                    ranking=ranking,
                    digest_top=digest_top,
                    confidence=round(rng.beta(4 if is_correct else 2, 2), 1),
                    **columns,
                )
                rows.append(row)
    return Results(
        add_factor_columns(build_results_table(rows), arm_info),
        arms={arm: {} for arm in arm_info},
        contrasts=[Contrast(arm=arm, against="team", margin=0.1) for arm in list(arm_info)[2:]],
        expected_runs=len(rows),
        arm_info=arm_info,
    )


def build_sampled_results(outcomes_by_arm, **settings):
    """Return results from each arm's outcomes, which have a list of samples for each incident."""
    rows = [
        build_row(incident_index, arm, bool(is_correct), sample=sample, run=f"{arm}-{incident_index}-{sample}")
        for arm, outcomes in outcomes_by_arm.items()
        for incident_index, samples in enumerate(outcomes)
        for sample, is_correct in enumerate(samples)
    ]
    return build_results(rows, **settings)

"""Estimates what studies would cost and could detect, before anything is spent."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from statistics import fmean

from rcalab.agents.arm import Arm
from rcalab.agents.ledger import read_spent_usd
from rcalab.analysis import describe_sampling_advice
from rcalab.analysis.power import narrowest_margin, smallest_difference
from rcalab.analysis.results import Results
from rcalab.analysis.table import Table
from rcalab.datasets.hash_cache import IncidentHashCache
from rcalab.datasets.splits import select_cases
from rcalab.execution.attempts import AttemptLog
from rcalab.execution.executor import ReusePolicy
from rcalab.execution.forecast import RunForecast
from rcalab.journal.record import RunRecord
from rcalab.journal.store import RunStore
from rcalab.models.prices import tariff
from rcalab.paths import VariantPaths
from rcalab.perturbations.settings import Perturbations
from rcalab.study.labellers import MISSES_PER_RUN
from rcalab.study.resolution import Study
from rcalab.study.spec import NO_DATASET
from rcalab.study.storage import list_review_runs, open_study

MAX_REVIEWER_INPUT_TOKENS = 20_000  # A reviewer reads a few short records, and no telemetry.

type RunKey = tuple[str, tuple[str, str]]  # An incident's hash and an arm's cache key.


@dataclass(frozen=True, kw_only=True)
class ArmEstimate:
    arm: str
    runs: int
    reused: int
    new: int
    worst_usd: float
    expected_usd: float  # NaN if the arm has no recorded run on dev.


def describe_plan(studies: Sequence[Study], shared_cap_usd: Decimal | None = None) -> str:
    """Return the text of `rcalab plan`. A run that several `studies` share is counted for the first."""
    counted_runs: set[RunKey] = set()
    all_estimates = []
    sections = []
    for study in studies:
        estimates = _estimate_arms(study, counted_runs)
        all_estimates += estimates
        sections.append(_describe_study(study, estimates, has_own_cap=shared_cap_usd is None))
    if len(studies) > 1:
        sections.append(f"Together: {_describe_costs(all_estimates)}")
    if shared_cap_usd is not None:
        sections.append(_describe_cap(shared_cap_usd, studies))
    return "\n\n".join(sections)


def _estimate_arms(study: Study, counted_runs: set[RunKey]) -> list[ArmEstimate]:
    """Estimate each distinct arm of `study`, skipping `counted_runs` and adding its own new runs to them."""
    store = RunStore(study.outputs)
    forecast = RunForecast(store, ReusePolicy(attempts=AttemptLog(study.variant.retries)))
    hash_cache = IncidentHashCache(study.outputs)
    hashes = hash_cache.compute_hashes(study.cases).values()
    dev_cases = [case for dataset in study.source_datasets for case in select_cases(dataset, "dev", None)]
    dev_hashes = list(filter(None, map(hash_cache.find_hash, dev_cases)))
    hash_cache.save()
    pending_runs = [
        run
        for incident_hash in hashes
        for sample in study.samples.values()
        for run in forecast.list_pending_runs(incident_hash, sample.arm)
    ]
    new_runs = {run.key for run in pending_runs if run.reason != "rechecked"} - counted_runs
    counted_runs |= new_runs
    new_counts = Counter(cache_key for _, cache_key in new_runs)
    estimates = []
    for name, samples in _list_distinct_arms(study).items():
        arm = samples[0]
        run_count = len(hashes) * len(samples)
        new_count = sum(new_counts[sample.cache_key] for sample in samples)
        is_paid = new_count and _is_paid(arm)
        estimates.append(
            ArmEstimate(
                arm=name,
                runs=run_count,
                reused=run_count - new_count,
                new=new_count,
                worst_usd=new_count * float(arm.limits.usd or math.inf) if is_paid else 0.0,
                expected_usd=new_count * _compute_mean_cost(store, arm, dev_hashes) if is_paid else 0.0,
            )
        )
    has_current_results = not new_runs and study.variant.manifest.exists()
    return estimates + _estimate_reviewers(study, has_current_results)


def _estimate_reviewers(study: Study, has_current_results: bool) -> list[ArmEstimate]:
    """Bound the judge and the labellers by the case in which every report differs and every run is a miss."""
    reviewers = []
    if study.judge:
        run_count = study.expected_runs // len(study.cases) * sum(case.key is not None for case in study.cases)
        reviewers.append(("judge", study.judge, run_count))
    for name, arm in study.labellers.items():
        run_count = math.ceil(study.expected_runs / MISSES_PER_RUN)
        reviewers.append((f"labeller {name}", arm, run_count))
    estimates = []
    for name, arm, run_count in reviewers:
        records = _read_reviewer_runs(study, arm)
        new_count = 0 if has_current_results and records else run_count
        (model,) = arm.direct_models
        call_usd = tariff(model).ceiling(MAX_REVIEWER_INPUT_TOKENS, model.max_output_tokens) if _is_paid(arm) else 0
        mean_usd = fmean(float(record.cost_usd) for record in records) if records else math.nan
        estimates.append(
            ArmEstimate(
                arm=name,
                runs=run_count,
                reused=run_count - new_count,
                new=new_count,
                worst_usd=new_count * arm.limits.calls * float(call_usd),
                expected_usd=new_count * mean_usd if new_count and call_usd else 0.0,
            )
        )
    return estimates


def _read_reviewer_runs(study: Study, arm: Arm) -> list[RunRecord]:
    """Return the variant's reviewer runs that this revision of `arm` made."""
    run_ids = list_review_runs(study.variant)
    records = [RunStore(study.outputs).open_run(run_id) for run_id in run_ids if f"-{arm.revision}-" in run_id]
    shared_keys = ("model", *Perturbations.model_fields)
    return [
        record
        for record in records
        if all(record.start["settings"].get(key) == arm.settings.get(key) for key in shared_keys)
    ]


def _is_paid(arm: Arm) -> bool:
    return any(model.is_billed and not tariff(model).is_free for model in arm.direct_models)


def _list_distinct_arms(study: Study) -> dict[str, list[Arm]]:
    """Return the samples of each arm, and of each member that is defined in an `of`, without duplicates."""
    arms = [(sample.arm_name, sample.arm) for sample in study.samples.values()]
    members = [pair for _, arm in arms for parent in arm.tree for pair in parent.members.items()]
    first_by_key: dict[tuple[str, str], tuple[str, Arm]] = {}
    for name, arm in (*arms, *members):
        first_by_key.setdefault(arm.cache_key, (name, arm))
    samples_by_name: dict[str, list[Arm]] = {}
    for name, arm in first_by_key.values():
        samples_by_name.setdefault(name, []).append(arm)
    return samples_by_name


def _compute_mean_cost(store: RunStore, arm: Arm, incident_hashes: Sequence[str]) -> float:
    costs = []
    for incident_hash in incident_hashes:
        records = store.get_history(incident_hash, arm.compute_identity(incident_hash), attempt=0).read_runs()
        if records and records[0].is_finished:
            costs.append(float(records[0].cost_usd))
    return fmean(costs) if costs else math.nan


def _describe_study(study: Study, estimates: Sequence[ArmEstimate], has_own_cap: bool) -> str:
    spec = study.spec
    group_count = len({case.group for case in study.cases})
    lines = [
        f"{spec.name}: {len(study.cases)} incidents in {group_count} groups, "
        f"{spec.split} split of {study.dataset.name}, {spec.model.label}"
    ]
    if estimates:
        lines.append(repr(Table(estimates).set_index("arm")))
    lines.append(_describe_costs(estimates))
    if has_own_cap and any(estimate.worst_usd for estimate in estimates):
        lines.append(_describe_cap(spec.cap_usd, [study]))
    if spec.dataset != NO_DATASET:
        lines.append(_describe_power(study))
    if any(arm.all_models for arm in study.arms.values()):
        lines.append(describe_sampling_advice(_find_stored_results(study)))
    return "\n".join(lines)


def _find_stored_results(study: Study) -> Results | None:
    """Return the results of this variant or, before the holdout has run, those of a variant on dev."""
    variants = [study.variant, *map(VariantPaths, sorted(study.variant.root.parent.glob("*-dev-*")))]
    return next((open_study(variant.root) for variant in variants if variant.manifest.exists()), None)


def _describe_costs(estimates: Sequence[ArmEstimate]) -> str:
    worst_usd = sum(estimate.worst_usd for estimate in estimates)
    expected_usd = sum(estimate.expected_usd for estimate in estimates)
    if not worst_usd:
        return "Nothing new costs real money."
    expectation = f"about ${expected_usd:.2f}, going by recorded dev runs"
    if math.isnan(expected_usd):
        expectation = "unknown until each arm has run on dev"
    return f"At worst ${worst_usd:.2f}, if every new run used its whole limit. Expected: {expectation}."


def _describe_cap(cap_usd: Decimal | None, studies: Sequence[Study]) -> str:
    if cap_usd is None:
        return "No cap is set, and running needs one."
    spent_usd = read_spent_usd(
        studies[0].outputs, [pattern for study in studies for pattern in study.cap.capped_accounts]
    )
    return f"The cap is ${cap_usd}, of which ${spent_usd:.4f} is spent."


def _describe_power(study: Study) -> str:
    incident_count = len(study.cases)
    groups = [case.group for case in study.cases]
    contrast_count = max(len(study.spec.contrasts), 1)
    independent_difference = smallest_difference(incident_count, None, contrasts=contrast_count)
    if math.isnan(independent_difference):
        return "These are too few incidents to detect any difference with 80% power."
    text = f"The smallest difference detectable with 80% power is {100 * independent_difference:.0f} points"
    if len(set(groups)) < incident_count:
        grouped_difference = smallest_difference(incident_count, groups, contrasts=contrast_count)
        grouped_points = "none at all" if math.isnan(grouped_difference) else f"{100 * grouped_difference:.0f} points"
        text += f" ({grouped_points} if repeats behave alike)"
    min_margin = narrowest_margin(incident_count, groups)
    text += f". No margin under {100 * min_margin:.1f} points can be met"
    if unreachable := _list_unreachable_contrasts(study, min_margin):
        text += f", which rules out equivalence for {unreachable}"
    return f"{text}."


def describe_unreachable_margins(study: Study) -> str | None:
    """Return a warning if the study has too few groups to meet a declared margin, even for arms that always agree."""
    if not any(contrast.margin for contrast in study.spec.contrasts):
        return None
    min_margin = narrowest_margin(len(study.cases), [case.group for case in study.cases])
    if unreachable := _list_unreachable_contrasts(study, min_margin):
        return (
            f"the margin of {unreachable} is out of reach: with these incidents, no margin under "
            f"{100 * min_margin:.1f} points can be met. Add distinct faults, or widen the margin."
        )
    return None


def _list_unreachable_contrasts(study: Study, min_margin: float) -> str:
    contrasts = [contrast for contrast in study.spec.contrasts if (contrast.margin or 1) <= min_margin]
    return ", ".join(f"{contrast.arm} against {contrast.against}" for contrast in contrasts)

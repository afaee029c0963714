"""Each arm's accuracy and resource usage, and the overview that displays a study."""

import html
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from rcalab.analysis.columns import METRIC_DEPTHS, OUTCOMES, classify_outcomes, find_ranks, get_numbers, score_ranks
from rcalab.analysis.grids import get_pooled_name
from rcalab.analysis.guessing import count_services, score_guesses
from rcalab.analysis.run_table import RunTable
from rcalab.analysis.samples import IncidentIndex
from rcalab.analysis.schema import LIST_COLUMNS
from rcalab.analysis.table import Table
from rcalab.caveats import format_count, wrap_html
from rcalab.errors import InputError, format_suggestion


def summarize_runs(runs: pd.DataFrame, service_counts: pd.Series) -> dict[str, float]:
    """Return one row of the summary table. Only `usd_total` adds up an incident's samples; the rest average them."""
    incidents = IncidentIndex(runs)
    ranks = find_ranks(runs)
    outcomes = classify_outcomes(runs).to_numpy()
    outcome_counts = {outcome: incidents.count_incidents(outcomes == outcome) for outcome in OUTCOMES}
    has_answer = (runs["status"] == "ok").to_numpy()

    def sum_columns(*columns: str) -> float:
        return math.fsum(incidents.compute_total(get_numbers(runs, column)) for column in columns)

    record: dict[str, float] = {"incidents": len(incidents), "samples": int(incidents.sample_counts.max(initial=0))}
    for metric in METRIC_DEPTHS:
        record |= incidents.estimate_share(score_ranks(ranks, metric)).named(metric)
    return record | {
        **score_guesses(runs, service_counts),
        **outcome_counts,
        **incidents.estimate_share(has_answer).named("coverage"),
        **incidents.estimate_share(ranks == 1, has_answer).named("ac1_answered"),
        "usd_per_incident": _divide_or_nan(sum_columns("cost_usd"), len(incidents)),
        "usd_per_correct": _divide_or_nan(sum_columns("cost_usd"), outcome_counts["correct"]),
        "usd_total": math.fsum(get_numbers(runs, "cost_usd")),
        "tokens": _divide_or_nan(sum_columns("input_tokens", "output_tokens"), len(incidents)),
        "calls": _divide_or_nan(sum_columns("calls"), len(incidents)),
        "tool_calls": _divide_or_nan(sum_columns("tool_calls"), len(incidents)),
        "seconds": _divide_or_nan(sum_columns("seconds"), len(incidents)),
        "grounded": _divide_or_nan(sum_columns("grounded"), sum_columns("claims")),
    }


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def parse_grouping(by: str | Sequence[str] | None, table: pd.DataFrame) -> list[str]:
    """Return `by` as a list of distinct columns of `table`. Raises InputError for any other name."""
    columns = list(by) if isinstance(by, list | tuple) else [by]
    valid_columns = [column for column in table if column not in LIST_COLUMNS]
    if by is None:
        return []
    for column in columns:
        if column not in valid_columns:
            raise InputError(
                f"by={column!r} is not a column to summarize by. A setting is a column only if it varies between arms."
                f"{format_suggestion(column, valid_columns)}"
            )
    return list(dict.fromkeys(map(str, columns)))


def build_summary_table(results: RunTable, by: str | Sequence[str] | None) -> Table:
    """Return a row for each arm and each value of the columns `by`. A grid that varies one of them is one arm."""
    columns = parse_grouping(by, results.table)
    key_columns = [column for column in columns if column != "arm"]
    service_counts = count_services(results.unfiltered.table)
    frames_by_name = defaultdict(list)
    for arm in results.arms:
        runs = results.runs(arm)
        if "model" in columns and len(runs):
            # A cascade calls its model on some incidents only, and splitting those off would bias both parts.
            runs = runs.assign(model=max(runs["model"].unique(), key=lambda model: (model != "none", len(model))))
        frames_by_name[get_pooled_name(results, arm, columns)].append(runs)
    keys = []
    records = []
    for name, frames in frames_by_name.items():
        runs = pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]
        for values, subset in runs.groupby(key_columns, dropna=False) if key_columns else [((), runs)]:
            keys.append((name, *values))
            records.append(summarize_runs(subset, service_counts))
    table = results.build_table(records, empty_columns=list(summarize_runs(results.table.head(0), service_counts)))
    # The index is set apart from the records, because a column such as `correct` may be both a key and a measure.
    key_frame = pd.DataFrame(keys, columns=["arm", *key_columns])
    table.index = pd.MultiIndex.from_frame(key_frame) if key_columns else pd.Index(key_frame["arm"])
    return table


def estimate_mean_cost(runs: pd.DataFrame) -> dict[str, float]:
    return IncidentIndex(runs).estimate_mean(get_numbers(runs, "cost_usd")).named("usd_per_incident")


def format_title(*, name: str, question: str, incident_count: int, split: str, standing: str) -> str:
    heading = ": ".join(filter(None, (name, question))) or "Results"
    details = [format_count(incident_count, "incident"), f"{split} split"]
    if standing == "confirmatory":
        details.append(standing)
    return f"{heading} ({', '.join(details)})"


def select_overview_columns(summary: Table, *, has_labels: bool) -> Table:
    """Return the columns of `summary` that an overview shows. Accuracy is undefined unless `has_labels`."""
    if not has_labels:
        return summary.pick("incidents", "calls", "tokens", "usd_per_incident").captioned("")
    abstention_columns = ["abstained", "coverage", "ac1_answered"] if summary["abstained"].any() else []
    columns = [
        "ac1",
        "ac1_low",
        "ac1_high",
        "ac3",
        "avg5",
        "wrong",
        "no_answer",
        *abstention_columns,
        "usd_per_incident",
    ]
    table: Table = summary[columns]
    return table.captioned("")


@dataclass(frozen=True, kw_only=True)
class Overview:
    """What is displayed for a study's results."""

    title: str
    table: Table
    sentences: Sequence[str]  # The score of guessing, and each contrast's verdict.
    notes: Sequence[str]

    def to_text(self) -> str:
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        return "\n\n".join(filter(None, (self.title, repr(self.table), "\n".join(self.sentences), notes)))

    def to_html(self) -> str:
        items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in self.sentences)
        markup = f"<p><b>{html.escape(self.title)}</b></p>{self.table._repr_html_()}<ul>{items}</ul>"
        return wrap_html(markup, self.notes)

"""A study's results table, with a method for each analysis of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rcalab.analysis import (
    calibration,
    changes,
    columns,
    comparison,
    consistency,
    factors,
    failures,
    guessing,
    labels,
    notes,
    selective,
    summary,
    voting,
)
from rcalab.analysis.comparison import Comparison
from rcalab.analysis.failures import Miss
from rcalab.analysis.hypotheses import SIGNAL_NAMES, Contrast, Signal
from rcalab.analysis.intervals import DEFAULT_METHOD
from rcalab.analysis.run_table import RunTable
from rcalab.analysis.selective import Certificate
from rcalab.analysis.summary import Overview
from rcalab.analysis.table import Table
from rcalab.caveats import format_count
from rcalab.errors import InputError
from rcalab.files import project_root
from rcalab.validation import validate_settings


class Results(RunTable):
    """The results of a study. Every statistic averages an arm's samples within each incident first."""

    def notes(self) -> list[str]:
        """Return the caveats, followed by warnings about retries, unknown costs, differing models and the like."""
        return [
            *self.list_caveats(),
            *notes.list_warnings(self.table),
            *(
                f"No run has given the signal {signal.title!r}."
                for signal in self.signals
                if not self._has_values(signal)
            ),
        ]

    def summary(self, by: str | Sequence[str] | None = None) -> Table:
        """Return accuracy, miss counts and resource usage per arm, or per arm and each value of the columns `by`.

        The arms of a grid that varies one of those columns are pooled under the grid's name, unless `by` has "arm".
        """
        return summary.build_summary_table(self, by)

    def score_guesses(self, metric: str = "ac1") -> dict[str, float]:
        """Return `metric` for the best constant guess (`best_constant`) and for a random one (`chance`)."""
        return guessing.score_guesses(self.table, guessing.count_services(self.unfiltered.table), metric)

    def costs(self) -> Table:
        """Return each arm's mean cost with a bootstrap interval, which is too slow to be part of `summary`."""
        records = [{"arm": arm, **summary.estimate_mean_cost(self.runs(arm))} for arm in self.arms]
        return self.build_table(records, index=["arm"])

    def compare(
        self, arm: str, against: str, margin: float | None = None, method: str = DEFAULT_METHOD, metric: str = "ac1"
    ) -> Comparison:
        """Return `metric` of `arm` minus that of `against`. A declared contrast keeps its margin and Holm p."""
        settings = {"arm": arm, "against": against, "margin": margin, "metric": metric}
        contrast = validate_settings(Contrast, settings, "compare")
        if comparison.has_same_runs(*self.paired(arm, against)):
            raise InputError(
                f"arm={arm!r} and against={against!r} have identical settings, so they share every run. "
                "Change a setting of one, such as `sample: 1` for an independent repeat."
            )
        return comparison.evaluate_contrasts(self, [contrast], method)[0]

    def comparisons(self, method: str = DEFAULT_METHOD) -> Table:
        """Return a row for each declared contrast."""
        records = [result.to_record() for result in comparison.evaluate_contrasts(self, self.contrasts, method)]
        return self._build_contrast_table(records, empty_columns=["verdict", "difference"])

    def gaps(self) -> Table:
        """Return each declared contrast's difference, split into wrong answers and missing answers."""
        records = [
            {
                "arm": contrast.arm,
                "against": contrast.against,
                **comparison.split_difference(*comparison.get_scored_pairs(self, contrast)),
                "metric": contrast.metric,
            }
            for contrast in self.contrasts
        ]
        return self._build_contrast_table(records)

    def changed_answers(self, against: str) -> Table:
        """Return how many top answers of `against` each other arm changed, fixed and broke."""
        records = [
            {"arm": arm, "against": against, **changes.count_changed_answers(*self.paired(arm, against))}
            for arm in self.arms
            if arm != against
        ]
        return self.build_table(records, index=["arm"])

    def count_digest_effects(self) -> Table:
        """Return how often each arm kept the digest's first service, fixed it, broke it, or else replaced it."""
        records = [{"arm": arm, **changes.count_digest_effects(self.runs(arm))} for arm in self.arms]
        return self.build_table(records, index=["arm"])

    def compare_stability(self, arms: Sequence[str], against: Sequence[str]) -> Table:
        """Test which design changes its answer less. `arms` and `against` each name an arm and its perturbed arm."""
        for name, pair in {"arms": arms, "against": against}.items():
            if isinstance(pair, str) or len(pair) != 2:
                raise InputError(f"{name}={pair!r} must name an arm and its perturbed arm, such as ('team', 'heavy').")
        record = changes.compare_stability(self.paired(*arms), self.paired(*against))
        self.validate_same_incidents(arms[0], against[0])
        return self.build_table([{"arm": arms[0], "against": against[0], **record}], index=["arm", "against"])

    def estimate_factor_effects(self) -> Table:
        """Return the effect on AC@1 of each level of each grid's factors, with intervals clustered by group."""
        return factors.estimate_factor_effects(self)

    def compute_consistency(self) -> Table:
        """Return pass^k and pass@k for each arm and k, with its agreement and sampling's share of its variance."""
        records = [{"arm": arm, **row} for arm in self.arms for row in consistency.compute_consistency(self.runs(arm))]
        return self.build_table(records, index=["arm", "k"], empty_columns=consistency.CONSISTENCY_COLUMNS)

    def compute_vote_curve(self, arm: str, max_samples: int | None = None) -> Table:
        """Return the exact AC@1 and the cost of a vote of k of the samples of `arm`, or of its first `max_samples`."""
        curve = voting.VoteCurve(self.runs(arm), max_samples)
        table = self.build_table(curve.to_records(), empty_columns=voting.VOTE_CURVE_COLUMNS)
        if curve.omitted_count:
            table.captioned(
                f"{self.caveat} Left out for missing samples: {format_count(curve.omitted_count, 'incident')}.".strip()
            )
        return table

    def compare_with_voting(self, arm: str, against: str | Sequence[str], max_samples: int | None = None) -> Table:
        """Return AC@1 of each arm in `against` minus that of a vote over the samples of `arm` at the same mean cost."""
        curve = voting.VoteCurve(self.runs(arm), max_samples)
        records = []
        for other_arm in [against] if isinstance(against, str) else against:
            records.append({"arm": other_arm, **curve.compare_at_same_spend(self.runs(other_arm))})
            self.validate_same_incidents(arm, other_arm)
        return self.build_table(records, index=["arm"])

    def list_available_signals(self) -> list[Signal]:
        """Return the declared signals, or all signals if none is declared, without those that no run has."""
        all_signals = [Signal(arm=arm, signal=name) for arm in self.arms for name in SIGNAL_NAMES]
        return [signal for signal in self.signals or all_signals if self._has_values(signal)]

    def selective(self) -> Table:
        """Return each signal's accuracy at 70% coverage, errors in the least confident 20%, and AURC."""
        return selective.build_metrics_table(self, self.list_available_signals())

    def selective_curves(self) -> Table:
        """Return each signal's accuracy at up to 100 coverages. `curve` is the signal's row number in `selective`."""
        return selective.build_curves_table(self, self.list_available_signals())

    def compute_calibration(self) -> Table:
        """Return each signal's Brier score, AUROC and expected calibration error, over the runs that answered."""
        records = [
            {
                "signal": signal.title,
                "arm": signal.arm,
                **calibration.compute_calibration(self.runs(signal.arm), signal.signal),
            }
            for signal in self.list_available_signals()
        ]
        return self.build_table(records, index=["signal"], empty_columns=calibration.CALIBRATION_COLUMNS)

    def certify(self, arm: str, signal: str = "confidence", risk: float = 0.05) -> Certificate:
        """Return the lowest threshold on `signal` whose error rate is certified to be at most `risk`, if any."""
        if "holdout" in self.split:
            raise InputError("split='holdout': a threshold is certified on dev and tested on holdout. Use dev results.")
        valid_signal = validate_settings(Signal, {"arm": arm, "signal": signal}, "certify")
        runs = self.runs(arm)
        if (runs["status"] == "ok").any() and runs[signal].isna().all():
            raise InputError(f"signal={signal!r} has no value in arm {arm!r}. results.selective() lists the signals.")
        valid_signal = valid_signal.model_copy(update={"label": f"{self.get_label(arm)}: {signal}"})
        return selective.certify_threshold(runs, valid_signal, risk, self.caveat)

    def failures(self) -> Table:
        """Return every miss with its failure class and the other classes that match it."""
        records = [failures.classify_miss(miss) for miss in self._index_misses().values()]
        return self.build_table(records, empty_columns=failures.FAILURE_COLUMNS)

    def failure_counts(self) -> Table:
        """Return the number of each arm's misses in each failure class."""
        records = [{"arm": arm, **failures.count_failure_classes(self.runs(arm))} for arm in self.arms]
        return self.build_table(records, index=["arm"], empty_columns=failures.FAILURE_CLASSES)

    def list_configurations(self) -> list[str]:
        """Return the arms that `fragility` compares: those that use a model, or all arms if none does."""
        return failures.select_model_arms(self.table, list(self.arms))

    def fragility(self) -> Table:
        """Return each incident that some configuration missed, and whether all of them missed it."""
        records = failures.classify_fragility(self.table, self.list_configurations())
        return self.build_table(records, index=["incident"], empty_columns=["kind", "missed"])

    def label_sheet(self, path: str | Path) -> Path:
        """Write the misses to a CSV file for blind labelling, without arms or rule-based classes. Return its path."""
        sheet_path = project_root() / path
        labels.write_sheet(sheet_path, self._index_misses(), self.caveat)
        return sheet_path

    def labels(self, path: str | Path | None = None) -> dict[str, str]:
        """Return failure classes by miss id: those in the sheet at `path`, or the rule-based ones if it is None."""
        misses = self._index_misses()
        if path is None:
            return {miss_id: failures.classify_miss(miss)["failure"] for miss_id, miss in misses.items()}
        return labels.read_sheet(project_root() / path, misses)

    def labeller_agreement(self, **labellers: str | Path | Mapping[str, str]) -> Table:
        """Return Cohen's kappa for each pair among the rules and `labellers`, each a sheet's path or labels by id."""
        labels_by_labeller: dict[str, Mapping[str, str]] = {"rules": self.labels()}
        for name, source in labellers.items():
            labels_by_labeller[name] = source if isinstance(source, Mapping) else self.labels(source)
        records = labels.compute_pairwise_agreement(labels_by_labeller)
        return self.build_table(records, index=["labeller", "against"])

    def __repr__(self) -> str:
        return self._build_overview().to_text()

    def _repr_html_(self) -> str:
        return self._build_overview().to_html()

    def _build_overview(self) -> Overview:
        has_labels = columns.has_labels(self.table)
        comparisons = comparison.evaluate_contrasts(self, self.contrasts, DEFAULT_METHOD) if has_labels else []
        guesses = guessing.describe_guesses(self.score_guesses()) if has_labels else ""
        return Overview(
            title=summary.format_title(
                name=self.name,
                question=self.question,
                incident_count=self.table["incident"].nunique(),
                split=self.split,
                standing=self.standing,
            ),
            table=summary.select_overview_columns(self.summary(), has_labels=has_labels),
            sentences=list(filter(None, [guesses, *(result.sentence for result in comparisons)])),
            notes=self.notes(),
        )

    def _build_contrast_table(
        self, records: Sequence[Mapping[str, object]], empty_columns: Sequence[str] = ()
    ) -> Table:
        """Index `records` by their arms, and by their metric too if some contrast is not on AC@1."""
        if any(contrast.metric != "ac1" for contrast in self.contrasts):
            return self.build_table(records, index=["arm", "against", "metric"])
        records = [{name: value for name, value in record.items() if name != "metric"} for record in records]
        return self.build_table(records, index=["arm", "against"], empty_columns=empty_columns)

    def _has_values(self, signal: Signal) -> bool:
        return bool(self.runs(signal.arm)[signal.signal].notna().any())

    def _index_misses(self) -> dict[str, Miss]:
        misses = (miss for arm in self.arms for miss in failures.find_misses(self.runs(arm)))
        return {labels.compute_miss_id(miss): miss for miss in misses}

"""A study's results table with its metadata: selection of arms, and the caveats that every output shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from rcalab.analysis import notes
from rcalab.analysis.hypotheses import SIGNAL_NAMES, Contrast, Signal
from rcalab.analysis.samples import PairedRuns, align_runs
from rcalab.analysis.schema import COLUMN_DTYPES, ArmInfo
from rcalab.analysis.table import Table, build_table
from rcalab.errors import InputError, format_suggestion

DEFAULT_ARM_INFO = ArmInfo()


@dataclass(eq=False, repr=False)
class RunTable:
    """`table` has one row per incident, arm and sample, and no analysis depends on its row order."""

    table: pd.DataFrame
    name: str = ""
    question: str = ""
    arms: dict[str, dict[str, Any]] = field(default_factory=dict)  # Resolved settings, in the study's order.
    contrasts: Sequence[Contrast] = ()
    signals: Sequence[Signal] = ()
    expected_runs: int = 0
    split: str = "dev"
    standing: str = "dev"  # Or "confirmatory", or "exploratory: <reason>".
    folder: Path | None = None  # The variant's directory, in which figures and tables are saved.
    parent: Self | None = None  # Set by `only`.
    arm_info: dict[str, ArmInfo] = field(default_factory=dict)
    studies: Mapping[str, RunTable] = field(default_factory=dict)  # Set by `combine_results`.

    def __post_init__(self) -> None:
        if missing_columns := [column for column in COLUMN_DTYPES if column not in self.table]:
            raise InputError(f"The results table lacks the columns {', '.join(missing_columns)}.")
        duplicates = self.table[self.table.duplicated(["incident", "arm", "sample"])]
        if len(duplicates):
            arm, incident = duplicates.iloc[0][["arm", "incident"]]
            raise InputError(f"The results table has two runs of arm {arm!r} on {incident!r}. Keep one of them.")
        self.arms = self.arms | {arm: {} for arm in sorted(self.table["arm"].unique()) if arm not in self.arms}

    @property
    def unfiltered(self) -> Self:
        """The results before any call to `only`. They determine the arms' colors and Holm's adjustment."""
        return self.parent or self

    def get_arm_info(self, arm: str) -> ArmInfo:
        return self.arm_info.get(arm, DEFAULT_ARM_INFO)

    def get_study_name(self, arm: str) -> str:
        """Return the name of the combined study that `arm` comes from, or "" if these results are of one study."""
        return str(self.get_arm_info(arm).factors["study"]) if self.studies else ""

    def get_label(self, arm: str) -> str:
        """Return the name under which `arm` is displayed. A label that two arms share is followed by the name."""
        label = " ".join((self.get_arm_info(arm).label or "").split())
        if not label:
            return arm
        is_shared = any((self.get_arm_info(other).label or other) == label for other in self.arms if other != arm)
        return f"{label} ({arm})" if is_shared else label

    def list_display_names(self) -> dict[str, str]:
        """Return the text that tables display in place of each labelled arm's name, and of its signals' titles."""
        labels = {arm: self.get_label(arm) for arm in self.arms if self.get_arm_info(arm).label}
        titles = {f"{arm}: {name}": f"{label}: {name}" for arm, label in labels.items() for name in SIGNAL_NAMES}
        return titles | labels

    @property
    def caveat(self) -> str:
        """The text that every table and figure of these results shows."""
        return " ".join(self.list_caveats())

    def list_caveats(self) -> list[str]:
        caveats = notes.list_source_caveats(self.table)
        if not self.studies:
            caveats += notes.list_standing_caveats(len(self.table), self.expected_runs, self.standing)
        for name in dict.fromkeys(map(self.get_study_name, self.arms)) if self.studies else ():
            study = self.studies[name]
            study_caveats = notes.list_standing_caveats(len(study.table), study.expected_runs, study.standing)
            caveats += [f"{name}: {caveat}" for caveat in study_caveats]
        arm_limits = [notes.get_limits(settings, self.get_arm_info(arm)) for arm, settings in self.arms.items()]
        return caveats + notes.list_design_caveats(self.table, arm_limits)

    def build_table(
        self, records: Sequence[Mapping[str, object]], *, index: Sequence[str] = (), empty_columns: Sequence[str] = ()
    ) -> Table:
        """Return `records` as a table that displays the caveat and the arms' labels."""
        table = build_table(records, index=index, empty_columns=empty_columns, caveat=self.caveat)
        return table.set_display_names(self.list_display_names())

    def runs(self, arm: str) -> pd.DataFrame:
        """Return the rows of `arm`, sorted by incident and sample."""
        if arm not in self.arms:
            raise InputError(f"{arm!r} is not an arm of these results.{format_suggestion(arm, self.arms)}")
        return self.table[self.table["arm"] == arm].sort_values(["incident", "sample"], ignore_index=True)

    def paired(self, arm: str, against: str) -> PairedRuns:
        """Return the rows of `arm` and of `against`, aligned on the incidents that both have finished."""
        paired_runs = align_runs(self.runs(arm), self.runs(against))
        self.validate_same_incidents(arm, against)
        return paired_runs

    def validate_same_incidents(self, arm: str, against: str) -> None:
        """Raise InputError if the arms come from combined studies whose incidents differ."""
        study_names = [self.get_study_name(arm), self.get_study_name(against)]
        if study_names[0] == study_names[1]:
            return
        table = self.unfiltered.table
        incidents, other_incidents = (set(table["incident"][table["study"] == name]) for name in study_names)
        if unshared_incidents := incidents ^ other_incidents:
            raise InputError(
                f"{arm!r} and {against!r} ran on different incidents: {len(unshared_incidents):,} are in only one of "
                f"their studies, such as {min(unshared_incidents)!r}. Run both studies on the same incidents."
            )

    def only(self, *arms: str) -> Self:
        """Return these results restricted to `arms`, in that order."""
        selected_arms = list(dict.fromkeys(arms))
        if not selected_arms:
            raise InputError(f"only() needs at least one arm.{format_suggestion('', self.arms)}")
        table = pd.concat([self.runs(arm) for arm in selected_arms], ignore_index=True)
        sample_counts = {arm: self.get_arm_info(arm).samples for arm in self.arms}
        selected_sample_count = sum(sample_counts[arm] for arm in selected_arms)
        return replace(
            self,
            table=table,
            arms={arm: self.arms[arm] for arm in selected_arms},
            contrasts=[contrast for contrast in self.contrasts if contrast.arm in arms and contrast.against in arms],
            signals=[signal for signal in self.signals if signal.arm in arms],
            expected_runs=self.expected_runs * selected_sample_count // sum(sample_counts.values()),
            parent=self.unfiltered,
        )

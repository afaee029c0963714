"""The account of what reading an incident skipped and assumed."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class IngestReport:
    """Becomes `Incident.dropped` and `Incident.notes`."""

    dropped: Counter[str] = field(default_factory=Counter)  # Row counts by reason.
    notes: list[str] = field(default_factory=list)
    matched_columns: set[str] = field(default_factory=set)  # The keys of the `columns` setting that were found.

"""CSV sheets for labelling misses blind, and the agreement between labellers."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from itertools import combinations
from pathlib import Path

import pandas as pd

from rcalab.analysis.failures import FAILURE_CLASSES, Miss
from rcalab.analysis.table import write_csv
from rcalab.errors import InputError, format_suggestion
from rcalab.files import fingerprint

type Labels = Mapping[str, Hashable] | Collection[Hashable]  # By miss id, or by position.

LABEL_COLUMNS = ("id", "label")
MISS_FACT_COLUMNS = (
    "incident",
    "truth",
    "answer",
    "ranking",
    "status",
    "queried",
    "held",
    "digest_top",
    "overridden",
    "relation",
)


def compute_miss_id(miss: Miss) -> str:
    """Return an id that hides the arm. It starts with a letter, so that no spreadsheet parses it as a number."""
    further_sample = [miss["sample"]] if miss["sample"] else []
    return "m" + fingerprint([miss["incident"], miss["arm"], miss["run"], *further_sample], 12)


def write_sheet(path: Path, misses_by_id: Mapping[str, Miss], caveat: str) -> None:
    """Write an unlabelled sheet sorted by id, which shuffles the arms.

    An existing sheet of the same misses is kept. Raises InputError if `path` has labels for other misses.
    """
    if path.exists():
        existing_rows = _read_label_rows(path)
        if {miss_id for miss_id, _ in existing_rows} == set(misses_by_id):
            return
        if any(label for _, label in existing_rows):
            raise InputError(f"{path}: already contains labels for other misses. Choose another path.")
    records = [{**misses_by_id[miss_id], "id": miss_id, "label": ""} for miss_id in sorted(misses_by_id)]
    sheet = pd.DataFrame(records, columns=[*LABEL_COLUMNS, *MISS_FACT_COLUMNS])
    write_csv(path, sheet.assign(choose_from=" | ".join(FAILURE_CLASSES)), caveat)


def read_sheet(path: Path, miss_ids: Collection[str]) -> dict[str, str]:
    """Return the failure class of each labelled row, by id. Raises InputError for an unknown id or class."""
    classes = {_normalize_label(name): name for name in FAILURE_CLASSES}
    labels: dict[str, str] = {}
    for miss_id, raw_label in _read_label_rows(path):
        if not raw_label:
            continue
        if miss_id not in miss_ids:
            raise InputError(
                f"{path}: {miss_id!r} is not the id of a miss in these results. Open the study that wrote the sheet."
            )
        label = classes.get(_normalize_label(raw_label))
        if label is None:
            suggestion = format_suggestion(raw_label, FAILURE_CLASSES)
            raise InputError(f"{path}: {miss_id} is labelled {raw_label!r}, which is not a failure class.{suggestion}")
        if labels.setdefault(miss_id, label) != label:
            raise InputError(f"{path}: {miss_id} is labelled both {labels[miss_id]!r} and {label!r}. Keep one.")
    return labels


def _read_label_rows(path: Path) -> list[tuple[str, str]]:
    """Return the id and the label of each row, stripped and in lower case."""
    from rcalab.datasets.readers.table_files import read_table  # Imports polars.

    sheet = read_table(path, header=LABEL_COLUMNS)
    if not set(LABEL_COLUMNS) <= set(sheet.columns):
        raise InputError(f"{path}: a label sheet needs the columns 'id' and 'label'. Restore its header row.")
    rows = sheet.select(LABEL_COLUMNS).iter_rows()
    return [((miss_id or "").strip().lower(), (label or "").strip().lower()) for miss_id, label in rows]


def _normalize_label(label: str) -> str:
    return "".join(filter(str.isalnum, label))


def kappa(a: Labels, b: Labels) -> float:
    """Return Cohen's kappa over the items that both `a` and `b` labelled, or NaN if they use fewer than two classes."""
    pairs = _align_labels(a, b)
    counts_a = Counter(label for label, _ in pairs)
    counts_b = Counter(label for _, label in pairs)
    # Both agreement rates are multiplied by `scale`, so that they are exact integers.
    scale = len(pairs) ** 2
    expected = sum(count * counts_b[label] for label, count in counts_a.items())
    observed = sum(label_a == label_b for label_a, label_b in pairs) * len(pairs)
    return (observed - expected) / (scale - expected) if scale > expected else math.nan


def compute_pairwise_agreement(labels_by_labeller: Mapping[str, Labels]) -> list[dict[str, object]]:
    """Return a record with Cohen's kappa for each pair of labellers."""
    return [
        {"labeller": name_a, "against": name_b, "misses": len(_align_labels(a, b)), "kappa": kappa(a, b)}
        for (name_a, a), (name_b, b) in combinations(labels_by_labeller.items(), 2)
    ]


def _align_labels(a: Labels, b: Labels) -> list[tuple[Hashable, Hashable]]:
    """Match `a` and `b` by key if both have keys, or else by position. Pairs with an empty label are dropped."""
    labels_a = pd.Series(a, dtype=object)
    labels_b = pd.Series(b, dtype=object)
    if all(isinstance(labels, Mapping | pd.Series) for labels in (a, b)):
        labels_a, labels_b = labels_a.align(labels_b, join="inner")
    elif len(a) != len(b):
        raise InputError(f"a has {len(a)} labels and b has {len(b)}. Pass labels for the same misses.")
    pairs = zip(labels_a, labels_b, strict=True)
    return [pair for pair in pairs if not any(pd.isna(label) or label == "" for label in pair)]

"""A data frame of statistics that is rounded for display and always shown with its caveat."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from rcalab.analysis.intervals import METHODS
from rcalab.caveats import wrap_html
from rcalab.errors import InputError, format_suggestion
from rcalab.files import write_atomically

HEADINGS = {
    "ac1": "AC@1",
    "ac3": "AC@3",
    "avg5": "Avg@5",
    "ac1_answered": "AC@1 when answered",
    "vote_ac1": "AC@1 of voting",
    "pass_hat_k": "pass^k",
    "pass_at_k": "pass@k",
    "auroc": "AUROC",
    "brier": "Brier score",
    "aurc": "area under risk curve",
    "accuracy_at_70": "accuracy at 70%",
    "caught_in_20": "share in least sure 20%",
    "errors_caught": "errors in least sure 20%",
    "p_holm": "Holm p",
    "usd_per_incident": "USD per incident",
    "usd_per_correct": "USD per correct",
    "usd_total": "USD in all",
}
MEAN_USAGE_COLUMNS = ("tokens", "calls", "tool_calls", "seconds")
USAGE_COLUMNS = ("usd_per_incident", "usd_total", *MEAN_USAGE_COLUMNS)  # NaN is shown as "unknown".
SIGNED_COLUMNS = ("difference", "effect", "from_wrong_answers", "from_no_answers", *METHODS)
ARM_COLUMNS = ("arm", "against", "signal", "missed_by")
BOUND_SUFFIXES = ("_low", "_high")
MISSING_VALUE = "–"
FORMULA_PREFIXES = ("=", "+", "-", "@")


class Table(pd.DataFrame):  # type: ignore[misc]
    """Statistics at full precision. The interval of a column `x` is in `x_low` and `x_high`."""

    @property
    def _constructor(self) -> type[Table]:
        return Table

    def captioned(self, caveat: str) -> Table:
        """Set the `caveat` that is displayed and exported with this table, and return the table."""
        self.attrs["caveat"] = caveat
        return self

    def set_display_names(self, display_names: Mapping[str, str]) -> Table:
        """Set the text that is displayed in place of each arm's name, and return the table."""
        self.attrs["display_names"] = dict(display_names)
        return self

    def get_caveat(self) -> str:
        return str(self.attrs.get("caveat", ""))

    def pick(self, *columns: str) -> Table:
        """Return `columns` together with their interval bounds."""
        for name in columns:
            if name not in self.columns and len(self):
                raise InputError(f"The table has no column {name!r}.{format_suggestion(name, map(str, self.columns))}")
        names = [name + suffix for name in columns for suffix in ("", *BOUND_SUFFIXES) if name + suffix in self]
        table: Table = self[names]
        return table

    def flatten_index(self) -> pd.DataFrame:
        """Return a plain frame with one header row, and with the index as columns unless it is only row numbers."""
        frame = pd.DataFrame(self)
        has_default_index = frame.index.names == [None] and frame.index.dtype.kind == "i"
        if isinstance(frame.columns, pd.MultiIndex):
            frame.columns = [" ".join(map(str, levels)) for levels in frame.columns]
        return frame.reset_index(drop=has_default_index, allow_duplicates=True)

    def readable(self) -> pd.DataFrame:
        """Return every cell as rounded text, with each interval in its estimate's cell."""
        # A list, because column names may repeat.
        columns = [(str(name), values.tolist()) for name, values in self.flatten_index().items()]
        values_by_name = dict(columns)
        estimates = {name for name, _ in columns if all(name + suffix in values_by_name for suffix in BOUND_SUFFIXES)}
        bounds = {name + suffix for name in estimates for suffix in BOUND_SUFFIXES}
        text_columns = []
        headings = []
        for name, values in columns:
            if name in bounds:
                continue
            if name in estimates:
                intervals = zip(values, values_by_name[f"{name}_low"], values_by_name[f"{name}_high"], strict=True)
                text_columns.append([_format_estimate(name, *interval) for interval in intervals])
            elif name in self.index.names and name not in ARM_COLUMNS:
                # A key, such as a factor's level, is not rounded.
                text_columns.append([_format_key(name, value) for value in values])
            elif name in ARM_COLUMNS:
                text_columns.append([format_cell(name, self._get_display_value(value)) for value in values])
            else:
                text_columns.append([format_cell(name, value) for value in values])
            # A named column axis comes from a pivot, whose column names are data and must not be rewritten.
            headings.append(name if any(self.columns.names) else HEADINGS.get(name, name.replace("_", " ")))
        return pd.DataFrame(zip(*text_columns, strict=True), columns=headings)

    def _get_display_value(self, value: object) -> object:
        if isinstance(value, list):
            return [self._get_display_value(item) for item in value]
        return self.attrs.get("display_names", {}).get(value, value) if isinstance(value, str) else value

    def _prepare_display(self) -> tuple[pd.DataFrame, str]:
        """Return the formatted rows that fit in pandas' `display.max_rows`, and the caption."""
        max_rows = pd.get_option("display.max_rows") or len(self)
        caption = self.get_caveat()
        if not len(self):
            caption = f"No rows. {caption}"
        elif len(self) > max_rows:
            caption = f"The first {max_rows} of {len(self):,} rows. {caption}"
        return self.head(max_rows).readable(), caption.strip()

    def __repr__(self) -> str:
        frame, caption = self._prepare_display()
        body = frame.to_string(index=False) if len(frame) else ""
        return f"{body}\n{caption}".strip("\n")

    def _repr_html_(self) -> str:
        frame, caption = self._prepare_display()
        with pd.option_context("display.max_colwidth", None):
            return wrap_html(frame.to_html(index=False, border=0), [caption] if caption else [])


def build_table(
    records: Sequence[Mapping[str, object]],
    *,
    index: Sequence[str] = (),
    empty_columns: Sequence[str] = (),
    caveat: str = "",
) -> Table:
    """Return `records` as a table indexed by the `index` columns. Without records, it has `empty_columns`."""
    frame = Table(records) if records else Table(columns=[*index, *empty_columns])
    return Table(frame.set_index(list(index)) if index else frame).captioned(caveat)


def format_cell(column: str, value: object) -> str:
    """Return `value` as text, rounded to the precision that suits `column`."""
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(str, value))
    if pd.isna(value):
        return "unknown" if column in USAGE_COLUMNS else MISSING_VALUE
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, float) or math.isinf(value):
        return str(value)
    if column in ("p", "p_holm"):
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if column in SIGNED_COLUMNS:
        return f"{value:+.3f}" if value else "0.000"
    if column == "gap":
        return f"{value:.3f}"
    if abs(value) >= 1000 or column == "tokens":
        return f"{value:,.0f}"
    if "usd" in column.lower() and 0 < value < 1:
        decimals = 2 - math.floor(math.log10(value))  # Three significant digits.
        return f"{value:.{decimals}f}"
    return f"{value:.1f}" if column in MEAN_USAGE_COLUMNS else f"{value:.2f}"


def format_fractional_count(count: float) -> str:
    """Return a count of incidents, which samples can make fractional, with at most one decimal."""
    return f"{count:.1f}".removesuffix(".0")


def _format_key(column: str, value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) and not math.isnan(value) else format_cell(column, value)


def _format_estimate(column: str, value: object, low: object, high: object) -> str:
    text = format_cell(column, value)
    return text if pd.isna(low) else f"{text} [{format_cell(column, low)}, {format_cell(column, high)}]"


def write_csv(path: Path, frame: pd.DataFrame, caveat: str) -> None:
    """Write `frame` at full precision. `caveat` becomes a column, so that the file has only a header and rows."""
    cells = frame.astype(object).map(_escape_csv_cell).rename(columns=_escape_csv_cell)
    if caveat:
        cells.insert(cells.shape[1], "caveat", caveat, allow_duplicates=True)
    with write_atomically(path) as temporary_path:
        # Excel detects UTF-8 only by the byte order mark.
        cells.to_csv(temporary_path, index=False, encoding="utf-8-sig", lineterminator="\r\n")


def _escape_csv_cell(value: object) -> object:
    """Join a list into text, and prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, list | tuple | np.ndarray):
        value = format_cell("", value)
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return value

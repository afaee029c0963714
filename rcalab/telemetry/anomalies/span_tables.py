"""The table of spans that the tools query."""

from collections.abc import Sequence

import polars as pl

from rcalab.telemetry.anomalies.grouping import IndexArray, to_nullable_series
from rcalab.telemetry.anomalies.span_tree import SpanTree


def tabulate_spans(tree: SpanTree) -> pl.DataFrame:
    """Return the columns of `tree` and a `row` index, with names instead of indices and nulls for missing values."""
    plain_columns = ("time", "window", "duration", "error", "self_time")
    flag_columns = ("is_entry", "is_leaf", "has_remote_child", "is_error_origin", "is_unanswered")
    return pl.DataFrame(
        {
            **{name: getattr(tree, name) for name in (*plain_columns, *flag_columns)},
            **{
                name: _decode_names(tree.service_names, getattr(tree, name)) for name in ("service", "caller", "callee")
            },
            "operation": _decode_names(tree.operation_names, tree.operation),
            "trace": to_nullable_series(tree.trace),
            "parent": _to_nullable_indices(tree.parent),
        }
    ).with_row_index("row")


def _to_nullable_indices(indices: IndexArray) -> pl.Series:
    return pl.Series(indices).cast(pl.UInt32, strict=False)  # Converts -1 to null.


def _decode_names(names: Sequence[str], indices: IndexArray) -> pl.Series:
    return pl.Series(names, dtype=pl.String).cast(pl.Categorical).gather(_to_nullable_indices(indices))

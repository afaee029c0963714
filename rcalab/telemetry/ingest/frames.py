"""Conversion of pandas and polars frames to source tables."""

from typing import TYPE_CHECKING

import polars as pl

from rcalab.errors import InputError
from rcalab.telemetry.ingest.settings import IngestSettings
from rcalab.telemetry.ingest.source import SourceTable
from rcalab.telemetry.ingest.values import annotate_errors, build_source_frame

if TYPE_CHECKING:
    import pandas as pd

type Frame = pl.DataFrame | pl.LazyFrame | pd.DataFrame


def read_frame(table_name: str, frame: Frame, settings: IngestSettings) -> SourceTable:
    """Return `frame` as a source table. Error messages about it start with `table_name`."""
    with annotate_errors(table_name):
        table = build_source_frame(_extract_columns(frame))
    return SourceTable(
        table_name, table, table_name, explicit_decimal_mark=settings.decimal, explicit_headers=settings.columns or {}
    )


def _extract_columns(frame: Frame) -> list[tuple[object, pl.Series]]:
    """Return the (header, column) pairs of `frame`, including a named or datetime pandas index."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return [(column.name, column) for column in frame.lazy().collect()]
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"must be a pandas or polars DataFrame, not {type(frame).__name__}.")
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        frame = frame.rename_axis("time")
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return [
        (header, pl.Series(pl.from_pandas(column.astype("string") if column.dtype == object else column)))
        for header, column in frame.items()
    ]

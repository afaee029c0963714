"""Reads columns from RCAEval's CSV and Parquet files, and skips torn rows: CSV rows that are truncated."""

import csv
from collections.abc import Sequence
from pathlib import Path

import polars as pl


def read_columns(path: Path, required: Sequence[str], optional: Sequence[str] | None) -> tuple[pl.DataFrame, int]:
    """Return the `required` and `optional` columns of the file at `path`, and the number of torn rows skipped.

    `optional=None` selects every column, and an absent optional column is null. CSV columns are read as text, so
    that ids such as 007 and the string "NA" are preserved. Raises ValueError if a required column is absent.
    """
    header = _read_header(path)
    if missing := [name for name in required if name not in header]:
        raise ValueError(f"it has no column {missing[0]!r}")
    columns = [name for name in dict.fromkeys(header) if optional is None or name in (*required, *optional)]
    torn_row_count = 0
    if path.suffix == ".parquet":
        table = pl.read_parquet(path, columns=columns, glob=False)
    elif (intact_table := _read_intact_csv(path, columns)) is not None:
        table = intact_table
    else:
        table, torn_row_count = _read_csv_by_line(path, header, columns)
    null_columns = [pl.lit(None, pl.String).alias(name) for name in optional or [] if name not in header]
    return table.with_columns(null_columns), torn_row_count


def _read_header(path: Path) -> list[str]:
    if path.suffix == ".parquet":
        return pl.scan_parquet(path, glob=False).collect_schema().names()
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return next(csv.reader(file), [])


def _read_intact_csv(path: Path, columns: list[str]) -> pl.DataFrame | None:
    """Read `columns` with pyarrow, which is fast. Returns None if a row may be torn."""
    # polars would pad a short row with nulls, so a span truncated within its duration would become a fast root span.
    import pyarrow as pa
    import pyarrow.csv

    parse_options = pa.csv.ParseOptions(newlines_in_values=True)
    convert_options = pa.csv.ConvertOptions(include_columns=columns, column_types=dict.fromkeys(columns, pa.string()))
    try:
        table = pl.DataFrame(pa.csv.read_csv(path, parse_options=parse_options, convert_options=convert_options))
    except pa.ArrowInvalid:
        return None
    # A row that is torn inside quotes raises no error: the following rows become part of its message.
    if "message" in columns:
        has_row_in_message = table["message"].str.contains(r"\n[0-9:.]+,").any()
        if has_row_in_message or path.read_bytes().count(b'"') % 2:
            return None
    return table


def _read_csv_by_line(path: Path, header: list[str], columns: list[str]) -> tuple[pl.DataFrame, int]:
    """Return the complete rows and the number of lines skipped. After a torn row, parsing resumes at the next line."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = file.readlines()
    column_indices = [header.index(name) for name in columns]
    rows = []
    skipped_count = 0
    line_index = 1
    while line_index < len(lines):
        # Slicing `lines` would copy the rest of the file for every row.
        reader = csv.reader(map(lines.__getitem__, range(line_index, len(lines))), strict=True)
        try:
            row = next(reader)
        except csv.Error:
            row = None
        if row and len(row) == len(header):
            rows.append([row[index] for index in column_indices])
            line_index += reader.line_num
        else:
            if row != []:  # An empty line is not a torn row.
                skipped_count += 1
            line_index += 1
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row"), skipped_count

"""Reads a table that a user saved as CSV, TSV, an Excel workbook or Parquet."""

import csv
import io
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import polars as pl

from rcalab.datasets.readers.queries import connect_database
from rcalab.datasets.readers.text_files import create_utf8_copy, translate_file_errors
from rcalab.errors import InputError
from rcalab.telemetry.ingest.source import normalize_header
from rcalab.telemetry.ingest.values import build_source_frame

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SEPARATORS = (",", ";", "\t", "|")
MAX_WORKBOOK_BYTES = 1_000_000_000
MAX_LINE_BYTES = 2_000_000
MAX_PARQUET_CELLS = 1_000_000_000  # A small Parquet file can decompress into a huge table.
HEADER_SEARCH_ROWS = 50
# Appended to every CSV file. An unclosed quote consumes the rest of the file without an error, this row included.
SENTINEL_ROW = "end-of-table"

# With its defaults, DuckDB may take apostrophes for quotes and `#` for a comment, which truncates log messages.
CSV_OPTIONS = f"""
    header = false, quote = '"', escape = '"', comment = '', null_padding = true, parallel = false,
    max_line_size = {MAX_LINE_BYTES}
"""
CSV_QUERY = f"""
    from read_csv($path, auto_detect = false, skip = $skip, columns = $columns, delim = $separator, {CSV_OPTIONS})
"""
SEPARATOR_QUERY = f"select Delimiter from sniff_csv($path, all_varchar = true, {CSV_OPTIONS})"
CSV_REMEDY = 'Quote each cell that contains the separator, close every quote, and write a quote inside a cell as "".'

type IndexedRow = tuple[int, list[str]]


class CsvLayout(NamedTuple):
    separator: str
    header_index: int  # The number of rows above the header, empty lines included.


def read_table(path: Path | str, header: Collection[str] = ()) -> pl.DataFrame:
    """Read the CSV file, or the first sheet of the workbook, at `path`. See `read_csv` for `header`."""
    path = Path(path)
    with translate_file_errors(path):
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return next(iter(read_workbook(path, header).values()), pl.DataFrame())
        with create_utf8_copy(path) as copy_path:
            return read_csv(copy_path, header)


def has_decimal_commas(head: str) -> bool:
    """Return whether a number such as 1,234 follows a semicolon in `head`, the start of a CSV file."""
    return bool(re.search(r'(?m);[ "]*-?\d+,\d+[ "]*(;|$)', head))


def has_named_header(head: str, header_names: Collection[str]) -> bool:
    return _find_named_header(head, header_names) is not None


def _run_query(query: str, parameters: dict[str, object]) -> pl.DataFrame:
    with connect_database(CSV_REMEDY) as connection:
        return pl.DataFrame(connection.sql(query, params=parameters).to_arrow_table())


def read_csv(path: Path, header_names: Collection[str]) -> pl.DataFrame:
    """Parse and modify the temporary copy at `path`. Headers are in lower case, and cells are trimmed text or null.

    The header is the first row that contains one of `header_names`, or else the first that is as wide as a typical row.
    """
    with path.open("r+", encoding="utf-8", newline="") as file:
        sample = file.read(MAX_LINE_BYTES)
        file.seek(0, io.SEEK_END)
        file.write(f"\n{SENTINEL_ROW}\n")
    layout = _find_named_header(sample, header_names) or _infer_header(path, sample)
    column_count = max((len(row) for _, row in _iterate_rows(sample, layout.separator)), default=1)
    parameters: dict[str, object] = {
        "path": str(path),
        "skip": layout.header_index,
        "separator": layout.separator,
        "columns": {f"column{index}": "VARCHAR" for index in range(column_count)},
    }
    rows = _run_query(CSV_QUERY, parameters)
    last_row_start = rows.item(-1, 0) if rows.height else ""
    if last_row_start != SENTINEL_ROW:
        raise InputError(f'a quote (") is never closed, in or after the row that starts {last_row_start!r}.')
    if rows.height == 1:
        return pl.DataFrame()
    names = rows.row(0)
    body = rows[1:-1]
    header_width = max((index + 1 for index, name in enumerate(names) if name and name.strip()), default=0)
    for column in body.get_columns()[header_width:]:
        is_filled = column.str.strip_chars() != ""
        if is_filled.any():
            raise InputError(
                f"the row that starts {body.filter(is_filled).item(0, 0)!r} has more cells than the header. "
                "Quote each cell that contains the separator, and give every column a name."
            )
    return build_source_frame(zip(names, body, strict=True))


def _iterate_rows(sample: str, separator: str) -> Iterator[IndexedRow]:
    """Yield the index and the cells of each non-empty row of `sample`."""
    # The csv module rejects very long cells, which only ends the sample early.
    with suppress(csv.Error):
        for index, row in enumerate(csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)):
            if row:
                yield index, row


def _list_leading_rows(sample: str, separator: str) -> list[IndexedRow]:
    return list(islice(_iterate_rows(sample, separator), HEADER_SEARCH_ROWS))


def _find_named_header(sample: str, header_names: Collection[str]) -> CsvLayout | None:
    """Return the first row that has one of `header_names` as a cell, and the separator that makes it a cell."""
    widths = {
        CsvLayout(separator, row[0]): len(row[1])
        for separator in SEPARATORS
        if (row := _find_named_row(_list_leading_rows(sample, separator), header_names))
    }
    return min(widths, key=lambda layout: (widths[layout] == 1, layout.header_index, -widths[layout]), default=None)


def _find_named_row(rows: list[IndexedRow], header_names: Collection[str]) -> IndexedRow | None:
    keys = set(map(normalize_header, header_names))
    named_rows = [(index, row) for index, row in rows if not keys.isdisjoint(map(normalize_header, row))]
    # A title such as `Date,2024-03-01` has a cell that starts with a digit.
    headers = (row for row in named_rows if not any(re.match(r"\s*\d[\d\W]*($|T\d)", cell) for cell in row[1]))
    return next(headers, named_rows[0] if named_rows else None)


def _infer_header(path: Path, sample: str) -> CsvLayout:
    """Return the layout of a file without known column names, using the separator that DuckDB detects."""
    separator = _run_query(SEPARATOR_QUERY, {"path": str(path)}).item()
    index, names = _find_first_full_row(_list_leading_rows(sample, separator))
    # Decimal commas or an unclosed quote can mislead DuckDB. The header is then one cell that contains the separator.
    if len(names) == 1 and (match := re.search(r"[;\t,]", names[0])):
        separator = match[0]
        index, _ = _find_first_full_row(_list_leading_rows(sample, separator))
    return CsvLayout(separator, index)


def _find_first_full_row(leading_rows: list[IndexedRow]) -> IndexedRow:
    """Return the index and the cells of the first row that has at least the median number of non-blank cells."""
    rows = [(index, row) for index, row in leading_rows if "".join(row).strip()]
    # The first cell always counts, because pandas leaves its index column unnamed.
    widths = [1 + sum(bool(cell.strip()) for cell in row[1:]) for _, row in rows]
    return next((row for row, width in zip(rows, widths, strict=True) if width >= median_high(widths)), (0, []))


def read_workbook(path: Path, header_names: Collection[str]) -> dict[str, pl.DataFrame]:
    """Return the table of each sheet that has cells, by the sheet's name. See `read_csv` for `header_names`."""
    import fastexcel

    tables = {}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"unpacks to more than {MAX_WORKBOOK_BYTES:,} bytes. Save its sheets as CSV.")
        workbook = fastexcel.read_excel(path)
        for name in workbook.sheet_names:
            rows = workbook.load_sheet(name, header_row=None, dtypes="string").to_polars()
            numbers = workbook.load_sheet(name, header_row=None, dtypes="float").to_polars()
            rows = pl.DataFrame(list(map(_restore_small_numbers, rows, numbers, strict=True)))
            if rows.height:
                leading_rows = [
                    (index, [cell or "" for cell in row])
                    for index, row in enumerate(rows.head(HEADER_SEARCH_ROWS).rows())
                ]
                index, names = _find_named_row(leading_rows, header_names) or _find_first_full_row(leading_rows)
                tables[name] = build_source_frame(zip(names, rows[index + 1 :], strict=False))
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise InputError(f"is not a readable workbook ({error}). Save it as .xlsx or CSV.") from None
    return tables


def _restore_small_numbers(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel formats numbers with nine decimals, which would make the smallest ones zero."""
    is_rounded = texts.str.contains(r"^-?0(\.\d+)?$") & (texts.cast(pl.Float64, strict=False) != numbers)
    return numbers.cast(pl.String).zip_with(is_rounded.fill_null(False), texts)


def read_parquet(path: Path) -> pl.DataFrame:
    table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    cell_count = table.select(pl.len()).collect().item() * len(table.collect_schema())
    if cell_count > MAX_PARQUET_CELLS:
        raise InputError(f"contains more than {MAX_PARQUET_CELLS:,} cells. Keep only the time around the alert.")
    return build_source_frame((column.name, column) for column in table.collect())

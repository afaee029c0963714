"""Parsers for names, ids, numbers and timestamps. An ambiguous value raises InputError instead of being guessed."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import polars as pl

from rcalab.errors import InputError
from rcalab.telemetry.ingest.dates import apply_date_format, parse_datetimes
from rcalab.telemetry.ingest.units import BASE_UNITS, QUANTITY_PATTERN, UNIT_FACTORS

_MISSING_VALUE_PATTERN = (
    r"(?i)^(|-+|nan|nat|n/?a|<na>|null|nil|none|undefined|no data|[-+]?∞|[-+]?inf(inity)?|#[a-z/0]+[!?]?)$"
)
_NUMBER_PATTERNS = {
    decimal_mark: rf"^[-+]?(\d+|[1-9]\d{{0,2}}([{group_separator} '’]\d{{3}})+)?([{decimal_mark}]\d*)?([eE][-+]?\d+)?$"
    for decimal_mark, group_separator in {".": ",", ",": "."}.items()
}
_EPOCH_SECONDS_RANGE = (1e9, 4e9)  # The years 2001 to 2096. In this range, the magnitude determines the unit.
_MIN_ABSOLUTE_TIME = 1e8  # Smaller numbers are seconds from an arbitrary origin.
_MAX_EXACT_FLOAT = 2**53
_MICROSECONDS_PER_MINUTE = 60_000_000


@contextmanager
def annotate_errors(source_name: str) -> Iterator[None]:
    """Re-raise an InputError or a polars error as an InputError whose message starts with `source_name`."""
    try:
        yield
    except (InputError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{source_name}: {error}") from None


def reject_cells(column: pl.Series, is_invalid: pl.Series, message: str, headers: pl.Series | None = None) -> None:
    """Raise InputError with `message` for the first cell of `column` for which `is_invalid` is true, if any.

    `headers` has the header of each cell, if `column` is an unnamed concatenation of several columns.
    """
    if is_invalid.any():
        header = column.name if column.name or headers is None else headers.filter(is_invalid)[0]
        raise InputError(f"column {header!r}: {str(column.filter(is_invalid)[0])[:60]!r} {message}")


def build_source_frame(columns: Iterable[tuple[object, pl.Series]]) -> pl.DataFrame:
    """Build a frame from (header, column) pairs, with lower-case headers and with nulls for blank cells.

    Empty rows and columns without a header are dropped.
    """
    columns_by_header: dict[str, pl.Series] = {}
    for raw_header, column in columns:
        header = unicodedata.normalize("NFKC", str(raw_header or "")).strip().lower()
        if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
            column = column.cast(pl.String).str.strip_chars().replace("", None)
        if header and not columns_by_header.setdefault(header, column).equals(column):
            raise InputError(f"two different columns are called {header!r}. Rename or remove one.")
    table = pl.DataFrame(columns_by_header)
    return table.filter(pl.any_horizontal(pl.all().is_not_null())) if columns_by_header else table


def normalize_unicode(column: pl.Series, form: Literal["NFC", "NFKC"] = "NFC") -> pl.Series:
    is_ascii = column.str.len_bytes().equals(column.str.len_chars())
    return column if is_ascii else column.str.normalize(form)


def divide_exactly(column: pl.Series, divisor: float) -> pl.Series:
    """Divide with NumPy. polars multiplies by the reciprocal, which gives 59.699999999999996 instead of 59.7."""
    return pl.Series(column.name, column.to_numpy() / divisor, nan_to_null=True)


def parse_text(column: pl.Series) -> pl.Series:
    """Return `column` as normalized strings, with nested values encoded as JSON."""
    if column.dtype.is_nested():
        return column.to_frame().select(pl.struct(pl.all()).struct.json_encode()).to_series()
    return normalize_unicode(column.cast(pl.String)).str.replace_all("\xa0", " ", literal=True)


def parse_names(column: pl.Series) -> pl.Series:
    names = parse_text(column)
    names = names.replace({spelling: normalize_service_name(spelling) for spelling in names.unique().drop_nulls()})
    reject_cells(column, names.str.contains(r"\p{Cc}"), "contains a control character or a line break. Remove it.")
    return names


def normalize_service_name(spelling: str) -> str:
    """Convert full-width letters and strip a trailing period, either of which would split one service into two."""
    return unicodedata.normalize("NFKC", spelling).strip().removesuffix(".")


def parse_ids(column: pl.Series) -> pl.Series:
    """Return `column` as strings, with 12.0 as "12", because pandas stores integers with missing values as floats."""
    if column.dtype == pl.String and not column.str.contains("^[0-9a-f]+$").not_().any():
        return column  # Tracers write hexadecimal ids, and checking that is faster than normalizing them.
    if column.dtype.is_float():
        is_inexact = column.fill_nan(None).abs() > _MAX_EXACT_FLOAT
        reject_cells(column, is_inexact, "has lost digits as a float. Read the column as text.")
    ids = parse_text(column).str.replace(r"^(-?\d+)\.0$", "$1")
    return ids.set(ids.str.contains(_MISSING_VALUE_PATTERN).fill_null(False), None)


def discard_non_times(column: pl.Series) -> pl.Series:
    """Return `column` with nulls for the cells that cannot be times, such as the label of a row of totals."""
    if column.dtype == pl.String:
        return _mask_cells(column, column.str.contains(r"\d"))
    return parse_numbers(column, ".") if column.dtype.is_float() else column


def infer_decimal_mark(columns: Iterable[pl.Series], default_mark: str | None) -> str:
    """Return the decimal mark implied by a cell of `columns` that is valid with only one mark, or else `default_mark`.

    Without either, return "" if there is an ambiguous cell such as 1,234, and otherwise ".".
    """
    text_columns = [_normalize_numerals(column) for column in columns if column.dtype == pl.String]
    cells = pl.concat([pl.Series(dtype=pl.String), *text_columns])
    cells, _ = _split_units(cells.filter(cells.str.contains(r"\d[.,]|[.,]\d")))
    valid_with_point = cells.str.contains(_NUMBER_PATTERNS["."])
    valid_with_comma = cells.str.contains(_NUMBER_PATTERNS[","])
    if (valid_with_point & ~valid_with_comma).any():
        return "."
    if (valid_with_comma & ~valid_with_point).any():
        return ","
    if default_mark:
        return default_mark
    is_ambiguous = valid_with_point & valid_with_comma & cells.str.contains(",")
    return "" if is_ambiguous.any() else "."


def parse_numbers(column: pl.Series, decimal_mark: str, groups: pl.Series | None = None) -> pl.Series:
    """Return `column` as floats in base units, with nulls for missing and non-finite values.

    `decimal_mark` is "" if unknown. `groups` has the metric or header of each cell; each group has one base unit.
    """
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        numbers = column.cast(pl.Float64)
    else:
        numbers = _parse_number_strings(column, decimal_mark, groups)
    return _mask_cells(numbers, numbers.is_finite())


def _parse_number_strings(column: pl.Series, decimal_mark: str, groups: pl.Series | None) -> pl.Series:
    cells, units = _split_units(_normalize_numerals(parse_text(column)))
    if not decimal_mark:
        message = "may have a decimal comma or a thousands separator. Set `decimal: ','` or `decimal: '.'`."
        reject_cells(column, cells.str.contains(r"\d,\d{3}$"), message, groups)
        decimal_mark = "."
    literals = cells.str.replace_all(rf"[^-+\deE{decimal_mark}]", "").str.replace(decimal_mark, ".", literal=True)
    numbers = _mask_cells(literals.cast(pl.Float64, strict=False), cells.str.contains(_NUMBER_PATTERNS[decimal_mark]))
    message = f"is not a plain number with the table's decimal mark {decimal_mark!r}. Correct or clear the cell."
    reject_cells(column, numbers.is_null() & ~cells.str.contains(_MISSING_VALUE_PATTERN), message, groups)
    if not units.count():
        return numbers
    base_units = units.replace_strict(BASE_UNITS, default="").set((numbers.fill_null(0) == 0), None)
    unit = pl.col("unit")
    is_different = (unit != unit.drop_nulls().first()).over("group")
    table = base_units.to_frame("unit").with_columns(group=pl.lit(0) if groups is None else groups)
    message = "is not in the same kind of unit as the cells before it. Give all of them a unit, or none."
    reject_cells(column, table.select(is_different).to_series(), message, groups)
    return numbers * units.replace_strict(UNIT_FACTORS, default=1.0)


def _split_units(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return `cells` without their units, and the units."""
    parts = _mask_cells(cells, cells.str.contains(r"[\pL%]$")).str.extract_groups(QUANTITY_PATTERN).struct.unnest()
    return parts["number"].fill_null(cells).alias(cells.name), parts["unit"]


def list_numeric_headers(table: pl.DataFrame) -> list[str]:
    """Return the headers of the columns that are numeric or have a cell that starts like a number."""
    text_columns = [column for column in table if column.dtype == pl.String]
    cells = pl.concat([pl.Series(dtype=pl.String), *text_columns], rechunk=True)
    is_number = _normalize_numerals(cells).str.contains(r"^[-+(]?[.,]?\d[^:]*$").fill_null(False)
    has_numbers = is_number.to_numpy().reshape(len(text_columns), table.height).any(axis=1)
    text_headers = {column.name for column, is_numeric in zip(text_columns, has_numbers, strict=True) if is_numeric}
    return [column.name for column in table if column.dtype.is_numeric() or column.name in text_headers]


def _normalize_numerals(column: pl.Series) -> pl.Series:
    """Convert full-width digits and the Unicode minus sign to ASCII."""
    return normalize_unicode(column, "NFKC").str.replace("−", "-", literal=True)


def _mask_cells(column: pl.Series, is_valid: pl.Series) -> pl.Series:
    """Return `column` with nulls wherever `is_valid` is not true."""
    return column.set(~is_valid.fill_null(False), None)


class Timestamps(NamedTuple):
    microseconds: pl.Series  # Integers, so that all formats of an instant give the same value.
    is_absolute: bool  # Whether the origin is the Unix epoch.


class TimestampParser:
    """Parses all time columns of one incident, so that it can detect inconsistent time zones across tables."""

    def __init__(self, timezone: str | None = None, date_format: str | None = None) -> None:
        self.has_naive_times = False
        self._date_format = date_format
        self._timezone = timezone  # Applies to timestamps without a zone.
        self._has_utc_offset = False
        self._naive_example: str | None = None

    def read(self, column: pl.Series, decimal_mark: str, max_invalid_count: int = 0) -> Timestamps:
        """Parse `column`, which contains datetimes, durations, epoch times or relative seconds.

        Up to `max_invalid_count` invalid dates or epoch times become null instead of raising InputError.
        """
        if isinstance(column.dtype, pl.Datetime):
            column = column.dt.to_string("%FT%T%.6f%:z" if column.dtype.time_zone else "%FT%T%.6f")
        elif column.dtype == pl.Duration:
            column = column.dt.total_microseconds() / 1e6
        if column.dtype.is_integer() and self._date_format:
            column = column.cast(pl.String)
        if column.dtype.is_numeric():
            return _convert_numeric_times(column, parse_numbers(column, decimal_mark), max_invalid_count)
        cells = discard_non_times(_normalize_numerals(parse_text(column)))
        has_custom_format = self._date_format and apply_date_format(cells, self._date_format).count()
        if not has_custom_format and not cells.str.contains(r"[:/]|\d[-T]").any():
            return _convert_numeric_times(column, parse_numbers(cells, decimal_mark), max_invalid_count)
        # The services that share a log file can write their times in different ways.
        is_epoch = cells.str.contains(r"^[0-9]{10,19}(\.[0-9]+)?$").fill_null(False) & (not has_custom_format)
        epoch_times = _convert_numeric_times(cells, _mask_cells(cells, is_epoch).cast(pl.Float64), max_invalid_count)
        microseconds = self._parse_datetimes(cells.set(is_epoch, None), max_invalid_count)
        return Timestamps(microseconds.fill_null(epoch_times.microseconds), is_absolute=True)

    def _parse_datetimes(self, cells: pl.Series, max_invalid_count: int) -> pl.Series:
        """Return the datetime strings in `cells` as microseconds since the epoch."""
        local_times, offsets = parse_datetimes(cells, self._date_format).get_columns()
        message = (
            "is not a date and time in a known format. Use the format 2024-03-01T14:05:00Z, or give yours in "
            'incident.yaml: `date_format: "%d/%m/%Y %H:%M:%S"`.'
        )
        if local_times.null_count() - cells.null_count() > max_invalid_count:
            reject_cells(cells, local_times.is_null() & cells.is_not_null(), message)
        offset_minutes = offsets.fill_null(0)
        microseconds = local_times.dt.epoch("us") - offset_minutes * _MICROSECONDS_PER_MINUTE
        is_naive = offsets.is_null() & local_times.is_not_null()
        self.has_naive_times |= bool(is_naive.any())
        if self._timezone:
            localized = local_times.dt.replace_time_zone(self._timezone, ambiguous="null", non_existent="null")
            message = f"is ambiguous or nonexistent because of a clock change in {self._timezone}. Add its UTC offset."
            reject_cells(cells, is_naive & localized.is_null(), message)
            return localized.dt.epoch("us").zip_with(is_naive, microseconds)
        if (offset_minutes != 0).any():
            self._has_utc_offset = True
        if is_naive.any():
            self._naive_example = cells.filter(is_naive)[0]
        if self._naive_example and self._has_utc_offset:
            raise InputError(
                f"column {cells.name!r}: some of the incident's times have a UTC offset, but {self._naive_example!r} "
                "has no zone. Add one, or set `timezone`, for example to UTC or Europe/Paris."
            )
        return microseconds


def _convert_numeric_times(column: pl.Series, numbers: pl.Series, max_invalid_count: int) -> Timestamps:
    """Interpret `numbers`, parsed from `column`, as relative seconds or as epoch times in s, ms, µs or ns."""
    if not (numbers.abs() >= _MIN_ABSOLUTE_TIME).any():
        return Timestamps((numbers * 1e6).round().cast(pl.Int64), is_absolute=False)
    value = pl.first()
    microseconds_by_unit = {1: value * 1e6, 1e3: value * 1e3, 1e6: value * 1.0, 1e9: value / 1e3}
    candidates = [
        pl.when((value / units_per_second).is_between(*_EPOCH_SECONDS_RANGE)).then(converted)
        for units_per_second, converted in microseconds_by_unit.items()
    ]
    microseconds = numbers.to_frame().select(pl.coalesce(candidates).round().cast(pl.Int64)).to_series()
    message = "is not an epoch time in s, ms, µs or ns between the years 2001 and 2096. Correct it or remove the row."
    if microseconds.null_count() - numbers.null_count() > max_invalid_count:
        reject_cells(column, microseconds.is_null() & numbers.is_not_null(), message)
    return Timestamps(microseconds, is_absolute=True)

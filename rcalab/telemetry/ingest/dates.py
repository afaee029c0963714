"""The accepted spellings of dates and times, and their conversion to local times and UTC offsets."""

import polars as pl

from rcalab.errors import InputError

_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NUMBERS = {name: str(number) for number, name in enumerate(_MONTH_NAMES, 1)}
# Abbreviations with several meanings, such as CST, IST and BST, are left out.
_ZONE_OFFSET_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9},
    **{"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_YEAR = r"(?<year>\d{4})"
_SHORT_YEAR = r"(?<year>\d{4}|\d\d)"
_MONTH_NAME = r"(?<month>[a-z]{3})[a-z]*\.?"
_DAY = r"(?<day>\d\d?)(?:st|nd|rd|th|日)?"
_CLOCK = r"(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d))?(?:[.,](?<fraction>\d+))? ?(?<meridiem>[ap]\.?m\.?)?"
_ZONE = (
    rf" ?(?<zone>{'|'.join(_ZONE_OFFSET_HOURS)})?"
    r"(?:(?<offset_sign>[-+])(?<offset_hours>[01]?\d):?(?<offset_minutes>[0-5]\d)?"
    r"(?: [a-z]{3,5}| \([^)]+\)|\[[^\]]+\])?)?"
)
_TIME = rf"(?:[t:_]|,? +(?:@ |at |- )?){_CLOCK}{_ZONE}"
# Tried in order, on lower-case text. `first` and `last` are a day and a month in either order.
_DATETIME_PATTERNS = (
    rf"{_YEAR}[-/.年](?<month>\d\d?)[-/.月]{_DAY}{_TIME}",  # 2024-03-01T11:57:00Z
    rf"{_WEEKDAY}{_MONTH_NAME} +{_DAY},? {_YEAR}{_TIME}",  # Mar 1, 2024 @ 11:57:00.000
    rf"{_WEEKDAY}{_DAY}[-/ ]{_MONTH_NAME},?[-/ ]{_SHORT_YEAR}{_TIME}",  # 01/Mar/2024:11:57:00 +0000
    rf"{_WEEKDAY}{_MONTH_NAME} +{_DAY} {_CLOCK}{_ZONE} {_YEAR}",  # Fri Mar 1 11:57:00 UTC 2024
    rf"(?<day>\d\d?)\.(?<month>\d\d?)\.{_SHORT_YEAR}{_TIME}",  # 01.03.2024 11:57
    rf"(?<first>\d\d?)[-/](?<last>\d\d?)[-/]{_SHORT_YEAR}{_TIME}",  # 25/03/2024 11:57 AM
    rf"{_YEAR}(?<month>\d\d)(?<day>\d\d)t{_CLOCK.replace('):(', ')(').replace('?::', '?:')}{_ZONE}",  # 20240301T115700Z
)
_RESULT_SCHEMA = pl.Schema({"local_time": pl.Datetime("us"), "offset_minutes": pl.Int64()})


def parse_datetimes(cells: pl.Series, date_format: str | None) -> pl.DataFrame:
    """Return the `local_time` of each cell, or null if it is invalid, and its `offset_minutes`, or null without a zone.

    `date_format` is tried first. Raises InputError if the order of day and month is ambiguous.
    """
    texts = (apply_date_format(cells, date_format).fill_null(cells) if date_format else cells).str.to_lowercase()
    result = _RESULT_SCHEMA.to_frame().clear(len(cells))
    for pattern in _DATETIME_PATTERNS:
        if texts.count() == 0:
            break
        fields = texts.str.extract_groups(f"^{pattern}$").struct.unnest()
        if "first" in fields.columns:
            fields = _assign_day_and_month(cells, fields, date_format)
        parsed = fields.select(local_time=_build_local_time(), offset_minutes=_compute_offset_minutes())
        result = result.select(pl.col(column.name).fill_null(column) for column in parsed)
        texts = texts.set(fields["year"].is_not_null(), None)
    return result


def apply_date_format(cells: pl.Series, date_format: str) -> pl.Series:
    """Return the cells that match the strptime pattern `date_format` in ISO 8601, and nulls for the others."""
    # In polars, the directive for a fraction of a second includes its period.
    times = cells.str.to_datetime(date_format.replace(".%f", "%.f"), time_unit="us", strict=False)
    return times.dt.to_string("%FT%T%.6fZ" if "%z" in date_format.replace(":", "") else "%FT%T%.6f")


def _assign_day_and_month(cells: pl.Series, fields: pl.DataFrame, date_format: str | None) -> pl.DataFrame:
    """Name `first` and `last` as `day` and `month`, in the order that `date_format` or a number above 12 implies."""
    first = fields["first"].cast(pl.Int64)
    last = fields["last"].cast(pl.Int64)
    if date_format and "%d" in date_format and "%m" in date_format and not date_format.startswith("%Y"):
        is_day_first = date_format.index("%d") < date_format.index("%m")
    elif (first > 12).any() or (last > 12).any() or not (first != last).any():
        is_day_first = bool((first > 12).any())
    else:
        raise InputError(
            f"column {cells.name!r}: {cells.filter(first != last)[0]!r} may have the day or the month first. In "
            'incident.yaml, set `date_format: "%d/%m/%Y %H:%M:%S"` or `date_format: "%m/%d/%Y %H:%M:%S"`.'
        )
    return fields.rename({"first": "day", "last": "month"} if is_day_first else {"first": "month", "last": "day"})


def _build_local_time() -> pl.Expr:
    hour = pl.col("hour").cast(pl.Int64)
    meridiem = pl.col("meridiem")
    is_afternoon = meridiem.str.starts_with("p") | (hour > 12)
    text = pl.format(
        "{}-{}-{} {}:{}:{}.{}",
        pl.col("year").str.replace(r"^(\d\d)$", "20$1"),
        pl.col("month").replace(_MONTH_NUMBERS),
        "day",
        pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + is_afternoon.cast(pl.Int64) * 12),
        "minute",
        pl.col("second").fill_null("00"),
        pl.col("fraction").fill_null("0").str.head(9),
    )
    return text.str.to_datetime("%F %T%.f", time_unit="ns", strict=False).dt.round("1us").dt.cast_time_unit("us")


def _compute_offset_minutes() -> pl.Expr:
    minutes = pl.col("offset_hours").cast(pl.Int64) * 60 + pl.col("offset_minutes").cast(pl.Int64).fill_null(0)
    signed_minutes = pl.when(pl.col("offset_sign") == "-").then(-minutes).otherwise(minutes)
    return signed_minutes.fill_null(pl.col("zone").replace_strict(_ZONE_OFFSET_HOURS, return_dtype=pl.Int64) * 60)

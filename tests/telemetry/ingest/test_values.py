import random
from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest

from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident

ALERT_TIME = datetime(2024, 3, 1, 12, tzinfo=UTC)
NEWFOUNDLAND = timezone(-timedelta(hours=3, minutes=30))
TIME_FORMATS = {
    "aware datetime": lambda time: time,
    "naive datetime": lambda time: time.replace(tzinfo=None),
    "ISO 8601": lambda time: time.isoformat(),
    "slashes": lambda time: f"{time:%Y/%m/%d %H:%M:%S,%f}",
    "nine decimals": lambda time: f"{time:%Y-%m-%dT%H:%M:%S.%f}000Z",
    "UTC offset": lambda time: f"{time.astimezone(NEWFOUNDLAND):%Y-%m-%d %H:%M:%S.%f %z}",
    "epoch s": lambda time: time.timestamp(),
    "epoch s with decimal comma": lambda time: f"{time.timestamp():.3f}".replace(".", ","),
    "epoch ms": lambda time: round(time.timestamp() * 1000),
    "epoch us": lambda time: round(time.timestamp() * 1000) * 1000,
    "epoch ns": lambda time: round(time.timestamp() * 1000) * 1_000_000,
}


def parse_times(cells, **options):
    frame = pl.DataFrame({"time": cells, "cart_cpu": 1})
    return Incident.from_frames(metrics=frame, **options).metrics["time"].to_list()


def parse_values(cells):
    frame = pl.DataFrame({"time": [-1, 1], "cart_cpu": cells})
    return Incident.from_frames(metrics=frame).metrics["value"].to_list()


@pytest.mark.parametrize("format_time", TIME_FORMATS.values(), ids=TIME_FORMATS)
def test_time_formats_give_exact_seconds(format_time):
    offsets_ms = sorted(random.Random(1).sample(range(-900_000, 900_000), 200))
    cells = [format_time(ALERT_TIME + timedelta(milliseconds=offset)) for offset in offsets_ms]
    expected = [offset / 1000 for offset in offsets_ms]
    assert parse_times(cells, at=ALERT_TIME) == expected
    assert parse_times(cells, at=format_time(ALERT_TIME)) == expected


@pytest.mark.parametrize(("cells", "at"), [([-5, 5], None), ([95, 105], 100)])
def test_relative_times_are_measured_from_alert(cells, at):
    assert parse_times(cells, at=at) == [-5, 5]


def test_timezone_applies_to_naive_times():
    assert parse_times(["2024-03-01 12:59", "2024-03-01 13:01"], at=ALERT_TIME, timezone="Europe/Paris") == [-60, 60]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["2024-03-01 11:00", "2024-03-01 14:00"], {"at": "2024-03-01T13:00+01:00"}, "has no zone"),
        (["2024-10-27 02:30", "2024-10-27 04:00"], {"at": ALERT_TIME, "timezone": "Europe/Paris"}, "clock change"),
        (["01/03/2024 11:00", "01/03/2024 13:00"], {"at": ALERT_TIME}, "day or the month first.*date_format"),
        (["2024-02-30 11:00", "2024-03-01 13:00"], {"at": ALERT_TIME}, "'2024-02-30 11:00' is not a date"),
        ([20240301115900, 20240301120100], {"at": ALERT_TIME}, "not an epoch time"),
        ([0, 1709294460], {"at": ALERT_TIME}, "not an epoch time"),
        ([45352.49, 45352.51], {"at": ALERT_TIME}, "Write both as dates"),
        (["1.70929E+09", "1.70929E+09"], {"at": ALERT_TIME}, "outside the data"),
        ([0, 60], {}, "outside the data"),
    ],
)
def test_invalid_times_are_rejected(cells, options, message):
    with pytest.raises(InputError, match=f"metrics: column 'time'.*{message}"):
        parse_times(cells, **options)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1,234"], [1.5, 1.234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1\xa0234,5", "−2"], [1234.5, -2]),
        (["1.234", "1e-3"], [1.234, 0.001]),
        (["1.5 KiB", "0 B"], [1536, 0]),
        (["250 ms", "1,5 s"], [0.25, 1.5]),
        (["50%", "0"], [50, 0]),
        (["1.5 K", "900"], [1500, 900]),
        (["0,123", "１２"], [0.123, 12]),
    ],
)
def test_number_formats(cells, expected):
    assert parse_values(cells) == expected


def test_ambiguous_comma_is_rejected():
    with pytest.raises(InputError, match="metrics: column 'cart_cpu': '1,234' may have a decimal comma"):
        parse_values(["1,234", "2"])


@pytest.mark.parametrize("cell", ["1,5", "12 apples", "5 m", "(3)"])
def test_invalid_number_is_rejected(cell):
    with pytest.raises(InputError, match=r"metrics: column 'cart_cpu'.*is not a plain number"):
        parse_values([cell, "2.5"])


@pytest.mark.parametrize("cells", [["12 ms", "2.5"], ["50%", "0.5"], ["1 MiB", "3 s"]])
def test_mixed_units_are_rejected(cells):
    with pytest.raises(InputError, match=r"metrics: column 'cart_cpu'.*same kind of unit"):
        parse_values(cells)


@pytest.mark.parametrize(
    "cell",
    [
        "Mar 25, 2024 @ 13:57:00.000",
        "Monday, March 25th, 2024 at 1:57 PM",
        "2024/3/25 1:57:00 PM",
        "25/03/2024 13:57",
        "3/25/24 1:57 pm",
        "25.03.2024 13:57:00",
        "25-Mar-2024 13:57:00",
        "25/Mar/2024:14:57:00 +0100",
        "Mon, 25 Mar 2024 13:57:00 GMT",
        "Mon Mar 25 14:57:00 CET 2024",
        "2024-03-25 09:57:00 -0400 EDT",
        "20240325T135700Z",
    ],
)
def test_date_spellings(cell):
    assert parse_times(["2024-03-25T13:00:00Z", cell], at="2024-03-25T13:56:00Z") == [-3360, 60]


def test_twelve_hour_clock_wraps_at_noon():
    cells = ["2024-03-01 12:01 AM", "2024-03-01 12:01 PM"]
    assert parse_times(cells, at=ALERT_TIME) == [60 - 12 * 3600, 60]


@pytest.mark.parametrize(
    ("cells", "date_format"),
    [
        (["01/03/2024 11:59:00", "01/03/2024 12:01:00"], "%d/%m/%Y %H:%M:%S"),
        (["03/01/2024 11:59", "03/01/2024 12:01"], "%m/%d/%Y %H:%M:%S"),
        ([20240301115900, 20240301120100], "%Y%m%d%H%M%S"),
    ],
)
def test_date_format_setting(cells, date_format):
    assert parse_times(cells, at=ALERT_TIME, date_format=date_format) == [-60, 60]


def test_assumed_time_zone_is_noted():
    frame = pl.DataFrame({"date": "2024-03-01", "time": ["11:59", "12:01"], "cart_cpu": 1})
    assert "read as UTC" in Incident.from_frames(metrics=frame, at=ALERT_TIME).notes[-1]


def test_one_invalid_log_time_is_counted():
    times = ["2024-03-01T11:59:00Z", "1709294460000", "2024-03-01T12:0"]
    incident = Incident.from_frames(logs=pl.DataFrame({"time": times, "service": "a", "message": "x"}), at=ALERT_TIME)
    assert (incident.logs["time"].to_list(), incident.dropped) == ([-60, 60], {"logs: no time": 1})

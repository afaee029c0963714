import polars as pl
import pytest

from rcalab.telemetry.formatting import format_duration, format_number, redact_timestamps, sanitize_text


def redact_text(text):
    return pl.select(redact_timestamps(pl.lit(text))).item()


@pytest.mark.parametrize(
    "timestamp",
    [
        "2023-01-29T10:04:21.698Z",
        "2023/1/29 10:04",
        "2023-01-29",
        "29/Jan/2023:10:04:21 +0800",
        "01/29/2023 3:04 PM",
        "Sun Jan 29 10:04:21 CST 2023",
        "January 29, 2023",
        "18:04:21,698",
        "I0129 10:04:21.698",
        "20230129T100421Z",
        "1674986661",
        "1674986661698515441",
        "1.674986661e+09",
        "y: 2023][m:0][d: 29",
    ],
)
def test_timestamp_is_redacted(timestamp):
    assert redact_text(f"at {timestamp} ok") == "at <time> ok"


def test_other_numbers_are_not_redacted():
    text = "10.4.2.7:8080 took 1500ms, status 503, v1.2.3, Cart.java:45, 1073741823 left, May retry"
    assert redact_text(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "Ticket(seatNo=1480151216, price=2)",
        "[seat number:1879376846]",
        '{"order_id": "1234567890"}',
        "allocated 1610612736 bytes",
        "lookup on 10.96.0.10:53 failed",
        "at handle (server.js:12:34)",
        "Decoded 12 frames, Marked 3",
        "error E1102",
        "rate 1.5e+09",
        "batch 20251399",
    ],
)
def test_number_that_resembles_timestamp_is_kept(text):
    assert redact_text(text) == text


@pytest.mark.parametrize("prefix", ["paid ", "updated_at=", '"ts":', "id=7 ", "count: 1234567890, "])
def test_epoch_time_after_other_words_is_redacted(prefix):
    assert redact_text(f"{prefix}1674986661") == f"{prefix}<time>"


def test_truncation_drops_partial_word():
    assert sanitize_text("invalid username", max_chars=15) == "invalid ..."


@pytest.mark.parametrize(("value", "expected"), [(0.12345, "0.123"), (999.6, "1k"), (-2.5e6, "-2.5M"), (3e9, "3G")])
def test_format_number(value, expected):
    assert format_number(value) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(None, "-"), (0.00254, "2.5ms"), (0.9996, "1s"), (12.34, "12.3s")])
def test_format_duration(seconds, expected):
    assert format_duration(seconds) == expected

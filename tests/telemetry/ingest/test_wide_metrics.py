import polars as pl
import pytest

from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident


def parse_services(headers, **options):
    frame = pl.DataFrame({"time": [-1, 1]} | {header: [1, 2] for header in headers.split()})
    return Incident.from_frames(metrics=frame, **options).services


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ("cart_cpu cart_queue_depth web_cpu", ("cart", "web")),
        ("cart_queue_depth web_queue_depth", ("cart", "web")),
        ("cart_cpu_usage cart_gc_pause web_cpu_usage", ("cart", "web")),
        ("web_cpu web_mem pay_desk_cpu pay_desk_mem", ("pay_desk", "web")),
    ],
)
def test_split_is_inferred_from_other_headers(headers, expected):
    assert parse_services(headers) == expected


def test_split_follows_services_setting():
    assert parse_services("order_cpu order_db_cpu", services=["Order", "order_db"]) == ("Order", "order_db")


def test_split_follows_services_in_logs():
    logs = pl.DataFrame({"time": [1], "service": "Cart_Store", "message": "x"})
    assert parse_services("cart_store_cpu cart_store_mem", logs=logs) == ("Cart_Store",)


@pytest.mark.parametrize(
    "headers", ["order_cpu order_db_cpu web_cpu", "cart_store_cpu cart_store_mem", "a_service_cpu b_service_cpu"]
)
def test_ambiguous_header_is_rejected(headers):
    with pytest.raises(InputError, match=r"may belong to.*services"):
        parse_services(headers)

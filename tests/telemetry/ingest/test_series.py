import polars as pl
import pytest

from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident

TIMES = [-20, -20, -10, -10, 10, 10]


def read_metrics(**columns):
    table = {"time": TIMES, "service": "web", "metric": "cpu", "value": range(6)} | columns
    return Incident.from_frames(metrics=pl.DataFrame({name: cells for name, cells in table.items() if cells}))


def parse_series(*headers, **options):
    frame = pl.DataFrame({"time": [-1, 1]} | {header: [1, 2] for header in headers})
    return Incident.from_frames(metrics=frame, **options).metrics.select("service", "metric", "labels").rows()[::2]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"pod": ["a", "b"] * 3}, {"pod=a", "pod=b"}),
        ({"core": [0, 1] * 3, "row": range(6)}, {"core=0", "core=1"}),
        ({"shard": ["a", "b"] * 3, "time": range(-3, 3)}, {"shard=a", "shard=b"}),
        ({"phase": ["before"] * 3 + ["after"] * 3, "time": range(-3, 3)}, {None}),
        ({"service": None, "pod": ["web-0", "web-1"] * 3}, {"pod=web-0", "pod=web-1"}),
        ({"labels": ['{b="1", a="2"}', "a=3"] * 3}, {"a=2,b=1", "a=3"}),
        ({"service": ["web-5d9c7b6f4-abcde", "web"] * 3}, {"pod=web-5d9c7b6f4-abcde", None}),
    ],
)
def test_labels_tell_series_apart(columns, expected):
    incident = read_metrics(**columns)
    assert (incident.services, set(incident.metrics["labels"]), incident.metrics.height) == (("web",), expected, 6)


def test_merged_series_are_rejected():
    with pytest.raises(InputError, match=r"several values for one time.*`pod`"):
        read_metrics()


def test_single_conflict_is_counted():
    incident = read_metrics(time=[-2, -1, -1, 1, 2, 3])
    assert (incident.metrics["value"].to_list(), list(incident.dropped.values())) == ([0, 1, 3, 4, 5], [1])


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([10, 10, 20, 20, 20, 30], [(-10, 0.5), (10, 1)]),
        ([2.5, 2.5, 0.5, 0.5, 0, 0.5], [(-20, 0.5), (-10, 0.5), (10, 1)]),
    ],
    ids=["counters", "rates"],
)
def test_buckets_become_quantiles(counts, expected):
    metrics = read_metrics(
        metric="latency_bucket", le=["1", "+Inf"] * 3, value=pl.Series(counts, dtype=pl.Float64).to_list()
    ).metrics
    assert metrics.filter(metric="latency_p50").select("time", "value").rows() == expected


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ('container_cpu{service="cart",zone="a"}', ("cart", "container_cpu", "zone=a")),
        ('{__name__="up", pod="cart-0"}', ("cart", "up", "pod=cart-0")),
        ("adservice-cpu_cfs", ("adservice", "cpu_cfs", None)),
        ("cpu_usage_web", ("web", "cpu_usage", None)),
        ("web - p99 latency", ("web", "p99 latency", None)),
        ("ts-network-service_cpu", ("ts-network-service", "cpu", None)),
        ("ts-network-service", ("ts-network-service", "value", None)),
        ("error-handler_cpu", ("error-handler", "cpu", None)),
        ("web-5d9c7b6f4-abcde_cpu", ("web", "cpu", "pod=web-5d9c7b6f4-abcde")),
    ],
)
def test_header_forms(header, expected):
    assert parse_series(header) == [expected]


@pytest.mark.parametrize(
    ("headers", "services", "expected"),
    [
        (["web-cpu_cfs", "web-foo_bar", "web-lag"], [], {"web"}),
        (["cpu_web", "lag_web"], [], {"web"}),
        (["queue_depth_web", "queue_depth_ads"], ["web", "ads"], {"web", "ads"}),
        (["web", "error-handler"], [], {"web", "error-handler"}),
        (["avg:cpu.user{service:web,env:prod}"], [], {"web"}),
    ],
)
def test_headers_invent_no_service(headers, services, expected):
    series = parse_series(*headers, services=services)
    assert (len(series), {service for service, _, _ in series}) == (len(headers), expected)


def test_replicas_in_legends_are_one_service():
    assert parse_series("db-0", "db-1") == [("db", "value", "pod=db-0"), ("db", "value", "pod=db-1")]


def test_known_service_does_not_claim_longer_name():
    assert parse_series("cart-db_cpu", services=["cart"]) == [("cart-db", "cpu", None)]


@pytest.mark.parametrize(
    "headers",
    [
        ["cpu", "memory"],
        ["used", "limit"],
        ["cpu_order_db"],
        ["api-http_cpu"],
        ["web", "order_db"],
        ["sum of web"],
        ['up{zone="a"}'],
    ],
)
def test_unclear_header_names_a_setting(headers):
    with pytest.raises(InputError, match=r"`(services|columns):"):
        parse_series(*headers)

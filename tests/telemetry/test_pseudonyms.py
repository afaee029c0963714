import random
import re
from itertools import pairwise, product

import polars as pl
import pytest

from rcalab.datasets import load
from rcalab.errors import StudyStopped
from rcalab.telemetry.call_graph import get_call_edges, is_data_store
from rcalab.telemetry.digest import digest
from rcalab.telemetry.formatting import redact_timestamps, sanitize_text
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.pseudonyms import pseudonymize
from rcalab.telemetry.schema import CHANGES_SCHEMA, METRICS_SCHEMA, SPANS_SCHEMA, Alert
from rcalab.telemetry.tools import Tools
from rcalab.telemetry.unmasking import unmask_names, unmask_output
from tests.support.incident_builders import build_message_logs, build_table

SHOP = ["cartservice", "adservice", "productcatalogservice", "frontend", "redis"]
TICKETS = [
    f"ts-{name}-service" for name in ("order", "order-other", "payment", "inside-payment", "contacts", "travel2")
]
SOCKS = ["user", "user-db", "orders", "orders-db", "carts", "front-end", "queue-master", "catalogue", "db"]
UNUSUAL = ["Café Über", "заказы", "支付", "a+b", "s1", "s10", "time", "cart-api", "cart_api", "ΟΔΟΣ", "face"]
# (keep_kinds, services) by random seed.
FUZZ_CASES = dict(enumerate(product([False, True], [SHOP, TICKETS, SOCKS, UNUSUAL + SOCKS])))
NUMBERED_SERVICES = [f"node-{number:03}" for number in range(300)]
NOISE = [
    *' \n\t-_./:"%\\[asxXZ0125é',
    "\0",
    "\u200b",
    "  ",
    "Impl",
    "name",
    "service",
    "12:30:00Z",
    "3:04 PM",
    "x" * 40,
    "...",
]


def build_incident(services, messages=(), **fields):
    metrics = build_table(METRICS_SCHEMA, [(0, service, "cpu", 1) for service in services])
    return Incident(metrics, build_message_logs(services[0], messages), **fields)


def build_root_spans(service, operations):
    rows = [(0, service, operation, 1, False, "t", str(index), None) for index, operation in enumerate(operations)]
    return build_table(SPANS_SCHEMA, rows)


def mask_message(services, message, **fields):
    """Return the pseudonymized `message`, with each code shown as `<real name>`."""
    masking = pseudonymize(build_incident(services, [message], **fields))
    return unmask_names(masking.incident.logs["message"][0], {code: f"<{name}>" for code, name in masking.real.items()})


def get_unmasked_edges(masking):
    return [(masking.real[caller], masking.real[callee]) for caller, callee in get_call_edges(masking.incident)]


def get_unmasked_ranking(masking):
    return [masking.real[code] for code in digest(masking.incident).ranking]


@pytest.mark.parametrize(
    ("services", "message", "expected"),
    [
        (SHOP, "cartservice CartService", "<cartservice> <cartservice>"),
        (SHOP, "cart_service, the cart service", "<cartservice>, the <cartservice>"),
        (SHOP, "hipstershop.CartService/AddItem", "zapp.<cartservice>/AddItem"),
        (SHOP, "cartservice-579f59597d-wc2lz", "<cartservice>-579f59597d-wc2lz"),
        (SHOP, "PRODUCT_CATALOG_SERVICE_ADDR", "<productcatalogservice>_ADDR"),
        (SHOP, "myadserviceimpl", "my<adservice>impl"),
        (SHOP, "a bad service emptied the cart", "a bad service emptied the cart"),
        (SHOP, "12:30:00Zfront/end 3:04 PMredis", "12:30:00Z<frontend> 3:04 PM<redis>"),
        (TICKETS, "OrderOtherServiceImpl", "<ts-order-other-service>Impl"),
        (TICKETS, "/api/v1/orderOtherService/x", "/api/v1/<ts-order-other-service>/x"),
        (TICKETS, "order_other, orders_other", "<ts-order-other-service>, <ts-order-other-service>"),
        (TICKETS, "http://ts-order-service:1/contactservice", "http://<ts-order-service>:1/<ts-contacts-service>"),
        (TICKETS, "InsidePaymentController", "<ts-inside-payment-service>Controller"),
        (TICKETS, "PaymentController Travel2Service", "<ts-payment-service>Controller <ts-travel2-service>"),
        (TICKETS, "no payment for this order", "no payment for this order"),
        (SOCKS, "user-db:27017 getUser userId", "<user-db>:27017 get<user> <user>Id"),
        (SOCKS, "frontend QueueMaster", "<front-end> <queue-master>"),
        (SOCKS, "username borders 3a5db-db4f", "username borders 3a5db-db4f"),
        (SOCKS, "db db", "<db> <db>"),
        (SOCKS, "\x1b[32muser %2Forders \\ncarts 调用user", "\x1b[32m<user> %2F<orders> \\n<carts> 调用<user>"),
        (UNUSUAL, "cart-api cart_api s10 s1", "<cart-api> <cart_api> <s10> <s1>"),
        (UNUSUAL, "cafe\u0301_u\u0308ber ЗАКАЗЫ", "<Café Über> <заказы>"),
    ],
)
def test_name_variants_are_replaced(services, message, expected):
    assert mask_message(services, message, application=("Hipster Shop",)) == expected


def test_alias_is_replaced():
    assert mask_message(SHOP, "BasketStore /basket/") == "BasketStore /basket/"
    assert mask_message(SHOP, "BasketStore /basket/", aliases={"redis": ("basket",)}) == "<redis>Store /<redis>/"


@pytest.fixture
def incident_with_names_everywhere():
    spans = [(0, "user", "GET /orders", 1, False, "t", "user-1", None), (0, "orders", "", 1, False, "t", "2", "user-1")]
    return Incident(
        metrics=build_table(METRICS_SCHEMA, [(0, name, "orders_total", 1) for name in ("user", "user-probe")]),
        spans=build_table(SPANS_SCHEMA, spans),
        changes=build_table(CHANGES_SCHEMA, [(0, "user", "orders deploy", "acme/user:2")]),
        aliases={"user": ("account",)},
        application=("acme",),
        call_graph={"user": ("orders",)},
        alerted=Alert("user", "orders_total"),
        not_services=frozenset({"user-probe"}),
    )


def test_every_column_is_masked(incident_with_names_everywhere):
    masked = pseudonymize(incident_with_names_everywhere).incident
    content = str([vars(masked), *(table.rows() for table in masked.tables.values())])
    assert not re.search("user|orders|acme|account", content)


def test_candidates_are_preserved(incident_with_names_everywhere):
    masking = pseudonymize(incident_with_names_everywhere)
    assert sorted(masking.real[code] for code in masking.incident.services) == ["orders", "user"]


def test_alert_refers_to_masked_series(incident_with_names_everywhere):
    masked = pseudonymize(incident_with_names_everywhere).incident
    assert (masked.alerted.service, masked.alerted.metric) in masked.metrics.select("service", "metric").rows()


def test_masked_ids_still_link_spans(incident_with_names_everywhere):
    assert get_unmasked_edges(pseudonymize(incident_with_names_everywhere)) == [("user", "orders")]


def test_name_variant_in_operation_adds_no_edge():
    spans = build_root_spans(TICKETS[0], ["order_other send", "ts-payment-service/x"])
    incident = build_incident(TICKETS, spans=spans)
    assert get_unmasked_edges(pseudonymize(incident)) == get_call_edges(incident)


def test_grouping_keys_stay_distinct():
    spellings = ["cart_service", "CartService", "cartservice"]
    metrics = build_table(METRICS_SCHEMA, [(0, "cartservice", f"{spelling} up", 1) for spelling in spellings])
    spans = build_root_spans("cartservice", [f"GET {spelling}" for spelling in spellings * 2])
    masked = pseudonymize(Incident(metrics, spans=spans)).incident
    assert masked.metrics["metric"].n_unique() == 3
    assert masked.spans["operation"].n_unique() == 3


def test_codes_are_seeded_by_content():
    first, same, different = (pseudonymize(build_incident(SHOP, [message])).real for message in ("a", "a", "b"))
    assert first == same
    assert first != different


def test_codes_are_distinct_words():
    codes = pseudonymize(build_incident(NUMBERED_SERVICES)).real
    assert len(codes) == len(NUMBERED_SERVICES)
    assert all(re.fullmatch("z[a-z]{4,8}", code) for code in codes)


def test_codes_hide_alphabetical_order():
    names_in_code_order = pseudonymize(build_incident(NUMBERED_SERVICES)).real.values()
    ascending_count = sum(left < right for left, right in pairwise(names_in_code_order))
    assert 120 < ascending_count < 180


@pytest.mark.parametrize(("keep_kinds", "expected"), [(False, set()), (True, {"user-db", "orders-db", "db"})])
def test_keep_kinds_marks_data_stores(keep_kinds, expected):
    masking = pseudonymize(build_incident(SOCKS), keep_kinds)
    assert {name for code, name in masking.real.items() if is_data_store(code)} == expected


def test_keep_kinds_applies_to_messages():
    masking = pseudonymize(build_incident(SOCKS, ["user-db is down"]), keep_kinds=True)
    assert masking.real[masking.incident.logs["message"][0].removesuffix(" is down")] == "user-db"


def test_tie_is_not_broken_by_name():
    services = ["web", "ads", "pay"]
    incident = Incident(changes=build_table(CHANGES_SCHEMA, [(-5.0, name, "deploy", "v2") for name in services]))
    assert digest(incident).ranking == services
    assert get_unmasked_ranking(pseudonymize(incident)) == services


def test_simulated_notice_is_kept():
    assert digest(pseudonymize(build_incident(SHOP, simulated=True)).incident).simulated


def list_words(observation):
    return re.findall(r"w[a-j]+\b", observation)


@pytest.mark.parametrize("spelling", ["ts-inside-payment-service", "InsidePayment", "user", "db"])
def test_texts_are_cut_at_same_points(spelling):
    words = [f"w{first}{second}" for first, second in product("abcdefghij", repeat=2)]
    messages = [" ".join(f"{spelling} {word}" for word in words[start:]) for start in range(0, 60, 3)]
    incident = Incident(logs=pl.concat(build_message_logs(name, messages) for name in [TICKETS[3], "user", "db"]))
    masking = pseudonymize(incident)
    code = masking.mask_names(TICKETS[3])
    plain = Tools(incident).search_logs(TICKETS[3])
    assert "(Page 1 of " in plain
    assert list_words(Tools(masking.incident).search_logs(code)) == list_words(plain)


def test_search_finds_code_for_any_spelling():
    masking = pseudonymize(build_incident(TICKETS, ["OrderOther/x failed", "ts-order-other-service/x is slow"]))
    code = masking.mask_names("ts-order-other-service")
    assert "Matching lines: 2." in Tools(masking.incident).search_logs(text=f"{code.upper()}/x")


def test_metric_query_finds_code_for_any_spelling():
    metrics = build_table(METRICS_SCHEMA, [(0, "cart-api", name, 1) for name in ("CartApi_up", "queue_up")])
    masked = pseudonymize(Incident(metrics)).incident
    assert masked.metrics["metric"][0] in Tools(masked).metric_series(masked.services[0], f"{masked.services[0]}_up")


def test_masking_keeps_codes_and_placeholders():
    masking = pseudonymize(build_incident(UNUSUAL + SOCKS), keep_kinds=True)
    text = f"at <time> {' '.join(masking.real)}"
    assert masking.mask_names(text) == text


def test_masking_keeps_field_names_of_claims():
    masking = pseudonymize(build_incident(["quote", "logs"]))
    claim = masking.mask_names({"service": "quote", "observation": "logs-1", "quote": "slow"})
    assert claim == {"service": masking.mask_names("quote"), "observation": "logs-1", "quote": "slow"}


def test_only_whole_codes_outside_quotes_are_unmasked():
    output = {"service": "zkalo", "quote": "zkalo is down", "summary": "zkalo: zkaloImpl, /zkalo/x and zkalo."}
    expected = output | {"service": "cart", "summary": "cart: zkaloImpl, /zkalo/x and cart."}
    assert unmask_output(output, {"zkalo": "cart"}) == expected


def find_leaks(masking, texts):
    """Return the `texts` that the leak check rejects."""
    leaks = []
    for text in texts:
        try:
            masking.check_leaks([text])
        except StudyStopped:
            leaks.append(text)
    return leaks


@pytest.mark.parametrize(
    ("text", "owner"),
    [
        ("GET /Front_End", "the service 'front-end'"),
        ("getUserById", "the service 'user'"),
        ("mycatalogues", "the service 'catalogue'"),
        ("SockShop", "the application"),
    ],
)
def test_leak_stops_study(text, owner):
    masking = pseudonymize(build_incident(SOCKS, application=("sock-shop",)))
    with pytest.raises(StudyStopped, match=f"failed to hide {owner}.*alias"):
        masking.check_leaks(["fine", text])


def test_data_store_suffix_is_not_a_leak():
    masking = pseudonymize(build_incident(SOCKS), keep_kinds=True)
    assert find_leaks(masking, masking.real) == []


def test_name_in_tool_arguments_is_not_a_leak():
    masking = pseudonymize(build_incident(SOCKS, ["user 7 has no orders"]))
    tools = Tools(masking.incident)
    observations = [tools.search_logs(text="user"), tools.log_patterns("orders"), tools.search_logs(text="has")]
    assert "has no z" in observations[-1]
    assert find_leaks(masking, [text for observation in observations for text in observation.quoted]) == []


def generate_spelling(rng, services):
    """Return one of `services` with a random separator and letter case."""
    words = re.findall(r"[^-_ ]+", rng.choice(services))
    separator = rng.choice(["", "-", "_", ".", "/", " "])
    convert_case = rng.choice([str.lower, str.upper, str.title])
    return separator.join(map(convert_case, words))


def generate_message(rng, services):
    part_count = rng.randint(1, 9)
    return "".join(
        generate_spelling(rng, services) if rng.randrange(3) == 0 else rng.choice(NOISE) for _ in range(part_count)
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", FUZZ_CASES)
def test_random_messages_pass_leak_check_after_masking(seed):
    rng = random.Random(seed)
    keep_kinds, services = FUZZ_CASES[seed]
    masking = pseudonymize(build_incident(services, [generate_message(rng, services) for _ in range(1200)]), keep_kinds)
    redacted_messages = masking.incident.logs.select(redact_timestamps(pl.col("message"))).to_series()
    displayed_messages = [sanitize_text(message, rng.randint(40, 80)) for message in redacted_messages]
    assert find_leaks(masking, [*masking.incident.logs["message"], *displayed_messages]) == []


@pytest.mark.parametrize("seed", FUZZ_CASES)
def test_leak_check_detects_random_spellings(seed):
    rng = random.Random(seed)
    keep_kinds, services = FUZZ_CASES[seed]
    texts = [f"call={generate_spelling(rng, services)}:80" for _ in range(100)]
    assert find_leaks(pseudonymize(build_incident(services), keep_kinds), texts) == texts


def assert_masking_is_sound(incident):
    """Assert that pseudonyms preserve the ranking of `incident` and leave none of its names."""
    masking = pseudonymize(incident)
    masked = masking.incident
    assert get_unmasked_ranking(masking) == digest(incident).ranking
    columns = [
        masked.logs["message"],
        masked.spans["operation"],
        masked.metrics["metric"],
        masked.changes["description"],
    ]
    texts = pl.concat(columns).unique().drop_nulls()
    names = [re.sub(r"[\W_]", "", name.lower()) for name in (*incident.services, *incident.application)]
    normalized_texts = texts.str.to_lowercase().str.replace_all(r"[\W_]+", "")
    assert not normalized_texts.str.contains_any([name for name in names if len(name) >= 10]).any()
    # For speed, texts that differ only in their ids are checked once.
    distinct_texts = texts.filter(texts.str.replace_all(r"[0-9a-f-]{8,}|[0-9]+", "0").is_first_distinct())
    assert find_leaks(masking, [*distinct_texts, *digest(masked).observation.quoted]) == []


@pytest.mark.slow
@pytest.mark.parametrize("index", [0, 17, 44])
def test_simulated_incidents_are_masked_soundly(index):
    assert_masking_is_sound(load("simulated")[index])


@pytest.mark.slow
def test_real_incidents_are_masked_soundly(nezha_directory):
    for incident in load(nezha_directory):
        assert_masking_is_sound(incident)


def test_error_observation_can_be_masked(shop_incident):
    masking = pseudonymize(shop_incident)
    observation = Tools(masking.incident).call("metric_anomalies", {"service": "nope"})
    assert masking.mask_names([observation]) == [observation]

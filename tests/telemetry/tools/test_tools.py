import random
import re

import polars as pl
import pytest

from rcalab.errors import InputError
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import SPANS_SCHEMA
from rcalab.telemetry.tools import Tools
from rcalab.telemetry.tools.catalog import TOOLS
from tests.support.incident_builders import build_table, call_all_tools

VALID_LOOKING_VALUES = [True, -1e17, 0, 2, 1e9, "error", "bank", "..."]
FUZZ_VALUES = [
    *(None, True, 3, 10**5000, float("nan"), [], {"a": 1}),
    *("", " ", "bank", "\ud800", "\0", "é" * 200, "x" * 9999, " ".join("k" * 99)),
    *("\\", "[", "(?P<", "a{99999}", "$1", "%", "'\"", "&&", "#", "~~"),
]


def test_observation_records_call(bank_incident):
    observation = Tools(bank_incident, prefix="logs").call("search_logs", {"service": "BANK", "text": "REFUS"})
    assert observation.startswith("[logs-1] ")
    assert observation.id == "logs-1"
    assert observation.tool == "search_logs"
    assert observation.arguments == {"service": "bank", "text": "REFUS"}


def test_observation_records_provenance(bank_incident):
    observation = Tools(bank_incident).search_logs(text="REFUS")
    assert observation.services == {"bank"}
    assert set(observation.quoted) == {"bank", "error", "payment refused"}


def test_quoted_covers_all_telemetry_text(bank_incident):
    for observation in [digest(bank_incident).observation, *call_all_tools(bank_incident, max_chars=300)]:
        remainder = observation
        for substring in sorted(observation.quoted, key=len, reverse=True):
            assert substring in observation
            remainder = remainder.replace(substring, "")
        assert not re.search("bank|cart|stock|web|refused|served|handle|cpu|pool", remainder)


def test_repeated_call_refers_to_first(bank_incident):
    tools = Tools(bank_incident)
    first = tools.span_stats("bank")
    second = tools.span_stats(" BANK ")
    assert first.repeat_of is None
    assert second.repeat_of == "obs-1"
    assert second == "[obs-2] The same call as obs-1. Read and cite that."


def test_repeated_call_runs_again_without_repeat_protection(bank_incident):
    tools = Tools(bank_incident, repeats=False)
    first = tools.span_stats("bank")
    second = tools.span_stats(" BANK ")
    assert second.repeat_of == "obs-1"
    assert second == first.replace("[obs-1]", "[obs-2]")


def read_all_pages(tools, name, arguments):
    pages = [tools.call(name, arguments)]
    while "Pass page=" in pages[-1]:
        pages.append(tools.call(name, {**arguments, "page": len(pages) + 1}))
    return pages


@pytest.mark.parametrize("max_chars", [203, 500])
@pytest.mark.parametrize("name", TOOLS)
def test_pages_contain_whole_result(bank_incident, name, max_chars):
    full_text = Tools(bank_incident, max_chars=100_000).call(name, {"service": "bank"})
    pages = read_all_pages(Tools(bank_incident, max_chars=max_chars), name, {"service": "bank"})
    assert max(map(len, pages)) <= max_chars
    contents = [re.sub(r"^\[obs-\d+\] |\n\(Page .*\)$", "", page) for page in pages]
    assert " ".join(contents).split() == full_text.split()[1:]


def test_first_page_repeats_call_without_page(bank_incident):
    tools = Tools(bank_incident)
    first = tools.span_stats()
    assert tools.call("span_stats", {"page": 1}).repeat_of == first.id


@pytest.mark.parametrize(
    ("source", "pattern"),
    [("metrics", "metric|cpu"), ("logs", r"\blog|_logs"), ("traces", "span|trace|-> bank"), ("changes", "deploy")],
)
def test_withheld_source_is_never_mentioned(bank_incident, source, pattern):
    observations = call_all_tools(bank_incident, withheld_sources=[source])
    assert source not in {TOOLS[observation.tool].source for observation in observations}
    assert not re.search(pattern, "\n".join(observations), re.IGNORECASE)


def test_unknown_withheld_source_is_rejected(bank_incident):
    with pytest.raises(InputError, match="Did you mean 'logs'"):
        Tools(bank_incident, withheld_sources=["log"])


def test_small_max_chars_is_rejected(bank_incident):
    with pytest.raises(InputError, match=r"max_chars=10.*203 or more"):
        Tools(bank_incident, max_chars=10)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("invented", {}, "list_services"),
        ("span_stats", {"service": "bannk"}, "Did you mean 'bank'?"),
        ("span_stats", {"invented": 3}, "only these"),
        ("metric_series", {}, "service"),
        ("span_stats", {"page": 99}, "The last page of this result is 1."),
        ("span_stats", {"page": "invented"}, "Invalid page"),
        ("metric_series", {"service": "bank", "metric": "invented"}, "cpu, latency-90"),
        ("log_patterns", {"service": "stock"}, "has no logs"),
    ],
)
def test_invalid_call_returns_error_without_echo(bank_incident, name, arguments, expected):
    observation = Tools(bank_incident).call(name, arguments)
    assert not observation.ok
    assert expected in observation
    assert not observation.services
    assert not re.search("invented|bannk", observation)


def generate_fuzz_calls():
    rng = random.Random(0)
    yield from ((name, {}) for name in TOOLS)
    yield from (("search_logs", {"text": value}) for value in FUZZ_VALUES)
    for name, tool in TOOLS.items():
        yield from ((name, {key: rng.choice(VALID_LOOKING_VALUES)}) for key in tool.signature for _ in range(3))
    for _ in range(100):
        name = rng.choice([*TOOLS, None, ["x"], "_require_rows"])
        if rng.random() < 0.15:
            yield name, rng.choice(FUZZ_VALUES)
        else:
            keys = rng.sample(["service", "text", "metric", 7], rng.randint(0, 2))
            yield name, {key: rng.choice(FUZZ_VALUES) for key in keys}


@pytest.mark.slow
@pytest.mark.parametrize("incident_name", ["complete", "empty", "span cycle", "no baseline"])
def test_arbitrary_calls_never_raise(bank_incident, incident_name):
    span_cycle = [(1, "bank", "x", 1, True, "t", "1", "2"), (1, "bank", "y", 1, True, "t", "2", "1")]
    incidents = {
        "complete": bank_incident,
        "empty": Incident(),
        "span cycle": Incident(spans=build_table(SPANS_SCHEMA, span_cycle)),
        "no baseline": Incident(logs=bank_incident.logs.filter(pl.col("time") > 0)),
    }
    tools = Tools(incidents[incident_name], repeats=False)
    for name, arguments in generate_fuzz_calls():
        assert tools.call(name, arguments).encode().startswith(b"[obs-")

"""Location and expected values of the 0.1.0 fixture, and readers for its files that do not use rcalab."""

import json
from collections import Counter
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "v0_1_0"


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def read_journals():
    """Return the events of every journal in the current project, by run id."""
    journals = [read_json_lines(path) for path in sorted(Path("outputs/runs").glob("*/*/*.jsonl"))]
    return {events[0]["run"]: events for events in journals}


def convert_to_columns(table):
    """Return `table` as lists by column name, with named index levels as columns and None for missing values."""
    table = table.reset_index(drop=table.index.names == [None])
    return table.astype(object).where(table.notna(), None).to_dict("list")


def select_keys(mapping, keys):
    """Return the items of `mapping` for `keys`, so that a comparison ignores keys that later versions add."""
    return {key: mapping[key] for key in keys}


def summarize_spans(path):
    """Return the span counts by kind, the prompt tokens and the cost in the OTLP JSON Lines file at `path`."""
    span_attributes = [
        {attribute["key"]: next(iter(attribute["value"].values())) for attribute in span["attributes"]}
        for trace in read_json_lines(path)
        for resource in trace["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
    return {
        **Counter(attributes["openinference.span.kind"] for attributes in span_attributes),
        "prompt_tokens": sum(int(attributes.get("llm.token_count.prompt", 0)) for attributes in span_attributes),
        "cost_usd": sum(attributes.get("llm.cost.total", 0) for attributes in span_attributes),
    }


EXPECTED = read_json(FIXTURE_DIRECTORY / "expected.json")
STUDIES = EXPECTED["studies"]

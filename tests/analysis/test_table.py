import math

import pandas as pd
import pytest

from rcalab.analysis.table import Table, format_cell
from rcalab.errors import InputError


@pytest.fixture
def table():
    return Table({"ac1": [0.5], "ac1_low": [0.25], "ac1_high": [0.75], "no_answer": [2]}).captioned("Made up.")


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("p", 0.0004, "<0.001"),
        ("difference", 0.1, "+0.100"),
        ("usd_total", 0.001234, "0.00123"),
        ("usd_total", math.nan, "unknown"),
        ("ac1", math.nan, "–"),
        ("tokens", 1234.6, "1,235"),
        ("seconds", 1.26, "1.3"),
        ("constant", True, "yes"),
        ("missed_by", ["a", "b"], "a, b"),
    ],
)
def test_format_cell(column, value, expected):
    assert format_cell(column, value) == expected


def test_readable_merges_interval_into_estimate(table):
    assert table.readable().to_dict("records") == [{"AC@1": "0.50 [0.25, 0.75]", "no answer": "2"}]


def test_pick_includes_bounds(table):
    assert list(table.pick("ac1").columns) == ["ac1", "ac1_low", "ac1_high"]


def test_pick_rejects_unknown_column(table):
    with pytest.raises(InputError, match="Did you mean 'no_answer'"):
        table.pick("no_answers")


def test_truncated_display_states_row_count():
    with pd.option_context("display.max_rows", 2):
        assert repr(Table({"calls": [1, 2, 3]})).endswith("The first 2 of 3 rows.")


def test_transposed_table_keeps_names_verbatim():
    table = Table({"arm": ["team_1"], "calls": [1]}).set_index("arm")
    assert "team_1" in repr(table.T)


def test_index_values_are_not_rounded():
    table = Table({"temperature": [0.125, 3.0], "ac1": [0.5, 0.5]}).set_index("temperature")
    assert table.readable()["temperature"].tolist() == ["0.125", "3"]

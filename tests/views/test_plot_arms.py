import math

import pytest

from rcalab.views.plot_arms import estimates
from tests.support.figures import create_axes, get_visible_text
from tests.support.synthetic_results import generate_results


@pytest.fixture(scope="module")
def results():
    return generate_results(12)


def draw_accuracy(results, table):
    return estimates(results, table, "ac1", "Accuracy", "AC@1", ax=create_axes())


def test_estimates_are_drawn(results):
    table = results.summary()
    ax = draw_accuracy(results, table)
    assert [container.lines[0].get_xdata()[0] for container in ax.containers] == table["ac1"].tolist()


def test_unknown_estimate_is_omitted(results):
    table = results.summary()
    table.loc["hot", "ac1"] = math.nan
    ax = draw_accuracy(results, table)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["digest", "single", "team"]


def test_table_caveat_is_shown(results):
    assert "Made up." in get_visible_text(draw_accuracy(results, results.summary().captioned("Made up.")))

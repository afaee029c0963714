import pytest

from rcalab.views import plot
from rcalab.views.plot_failures import STATE_COLORS
from tests.support.figures import create_axes
from tests.support.synthetic_results import build_results, build_row

pytestmark = pytest.mark.usefixtures("isolated_matplotlib")


@pytest.fixture
def results():
    return build_results(
        [
            build_row(0, correct=False),
            build_row(1, correct=False, status="time", ranking=[]),
            build_row(2, correct=False),
            build_row(0, "b", correct=False),
            build_row(1, "b"),
        ]
    )


@pytest.mark.slow
def test_error_map_colors_cells_by_state(results):
    state_codes = plot.error_map(results, ax=create_axes()).collections[0].get_array()
    states = [[list(STATE_COLORS)[code] for code in row] for row in state_codes]
    assert states == [["robust", "robust"], ["fragile", "right"], ["untested", "not run"]]


@pytest.mark.slow
def test_error_map_marks_missing_answer(results):
    ax = plot.error_map(results, ax=create_axes())
    ((x, y),) = ax.lines[0].get_xydata()
    assert [label.get_text() for label in ax.get_xticklabels() if label.get_position()[0] == x] == ["a"]
    assert [label.get_text() for label in ax.get_yticklabels() if label.get_position()[1] == y] == ["i0001"]


def test_failure_classes_draws_counts(results):
    bars = plot.failure_classes(results, ax=create_axes()).containers[0]
    widths = bars.datavalues / bars.datavalues.max()
    assert (2 * widths).tolist() == results.failure_counts().loc["a"].tolist()

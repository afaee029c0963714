from dataclasses import replace

import polars as pl
import pytest

from rcalab.errors import InputError
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import METRICS_SCHEMA
from rcalab.views import plot
from tests.support.figures import NAME_WITH_MARKUP, create_axes, get_visible_text

pytestmark = pytest.mark.usefixtures("isolated_matplotlib")


@pytest.fixture
def incident():
    """The first service's CPU rises at the alert, and that of service b does not."""
    faulty_rows = [(time, NAME_WITH_MARKUP, "cpu", 9 if time >= 0 else 1) for time in range(-60, 60)]
    healthy_rows = [(time, "b", "cpu", 1) for time in range(-60, 60)]
    return Incident(pl.DataFrame(faulty_rows + healthy_rows, METRICS_SCHEMA, orient="row"))


@pytest.mark.slow
def test_overview_shows_deviation_after_alert(incident):
    ax = plot.incident(incident)
    ax.figure.draw_without_rendering()
    faulty_row, healthy_row = ax.child_axes[0].collections[0].get_array()
    assert faulty_row[0] == 0
    assert faulty_row[-1] > 10
    assert healthy_row.max() == 0


@pytest.mark.parametrize("is_simulated", [True, False])
def test_simulated_telemetry_is_named(incident, is_simulated):
    ax = plot.incident(replace(incident, simulated=is_simulated), ax=create_axes())
    assert ("simulated, not real" in get_visible_text(ax)) == is_simulated


def test_service_view_labels_series(incident):
    text = get_visible_text(plot.incident(incident, NAME_WITH_MARKUP, ax=create_axes()))
    assert "metrics: cpu" in text
    assert "0 to 9" in text


def test_empty_incident_shows_message():
    assert "No metrics" in get_visible_text(plot.incident(Incident(), ax=create_axes()))


def test_unknown_service_is_rejected(incident):
    with pytest.raises(InputError, match="Did you mean 'b'"):
        plot.incident(incident, "bb")

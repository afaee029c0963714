import itertools
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import pytest

from rcalab.analysis.hypotheses import Contrast
from rcalab.errors import InputError
from rcalab.views import plot
from tests.support.figures import NAME_WITH_MARKUP, create_axes, get_visible_text, list_visible_labels
from tests.support.synthetic_results import build_results, build_row, generate_grid_results, generate_results

pytestmark = pytest.mark.usefixtures("isolated_matplotlib")
FIGURES = {
    "accuracy": plot.accuracy,
    "accuracy_by_fault": partial(plot.accuracy, by="fault"),
    "accuracy_vs_cost": plot.accuracy_vs_cost,
    "contrasts": plot.contrasts,
    "selective_accuracy": plot.selective_accuracy,
    "error_map": plot.error_map,
    "failure_classes": plot.failure_classes,
}


@pytest.fixture(params=FIGURES)
def draw_figure(request):
    return FIGURES[request.param]


@pytest.fixture(scope="module")
def results():
    return generate_results()


@pytest.fixture(scope="module")
def twelve_arm_results():
    arms = ("digest", NAME_WITH_MARKUP, "a_team_with_a_rather_long_name", *(f"hot{index}" for index in range(9)))
    return generate_results(240, arms)


@pytest.mark.slow
def test_twelve_arms_are_legible(draw_figure, twelve_arm_results):
    ax = draw_figure(twelve_arm_results)
    ax.figure.draw_without_rendering()
    overlapping_labels = [
        (first.get_text(), second.get_text())
        for first, second in itertools.combinations(list_visible_labels(ax), 2)
        if first.get_window_extent().overlaps(second.get_window_extent())
    ]
    assert overlapping_labels == []
    assert NAME_WITH_MARKUP in get_visible_text(ax)


@pytest.mark.slow
def test_figure_shows_caveat(draw_figure):
    results = generate_results(6)
    text = get_visible_text(draw_figure(replace(results, table=results.table.head(15)), ax=create_axes()))
    assert "not a language model" in text
    assert "simulated, not real" in text
    assert "unfinished: 15 of 24 runs" in text


@pytest.mark.slow
def test_study_without_runs_shows_caveat(draw_figure):
    results = build_results([], arms={"a": {}, "b": {}}, contrasts=[Contrast(arm="a", against="b")], expected_runs=2)
    assert "unfinished: 0 of 2 runs" in get_visible_text(draw_figure(results, ax=create_axes()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows", [[], [build_row(0, confidence=1)], [build_row(0, cost_usd=None)]], ids=["empty", "one run", "no cost"]
)
def test_minimal_results_are_drawn_on_passed_axes(draw_figure, rows):
    ax = create_axes()
    assert draw_figure(build_results(rows), ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert not plt.get_fignums()


def list_points(ax):
    return [container.lines[0] for container in ax.containers]


def test_accuracy_draws_summary(results):
    points = list_points(plot.accuracy(results, ax=create_axes()))
    assert [point.get_xdata()[0] for point in points] == results.summary()["ac1"].tolist()


def test_accuracy_rejects_unknown_metric(results):
    with pytest.raises(InputError, match="Did you mean 'avg5'"):
        plot.accuracy(results, "avg")


@pytest.mark.slow
def test_each_arm_has_one_color_across_figures(results):
    colors = [point.get_color() for point in list_points(plot.accuracy(results, ax=create_axes()))]
    (team_point,) = list_points(plot.accuracy_vs_cost(results.only("team"), ax=create_axes()))
    assert len(set(colors)) == len(results.arms)
    assert team_point.get_color() == colors[list(results.arms).index("team")]


def test_contrasts_draws_interval(results):
    error_bar = plot.contrasts(results, ax=create_axes()).collections[0].get_segments()[0]
    comparison = results.compare("single", "digest")
    assert error_bar[:, 0] == pytest.approx([100 * comparison.low, 100 * comparison.high])


def test_unknown_cost_is_named_instead_of_drawn():
    results = build_results([build_row(0), build_row(0, "external", cost_usd=None)])
    ax = plot.accuracy_vs_cost(results, ax=create_axes())
    assert len(ax.containers) == 1
    assert "unknown: external" in get_visible_text(ax)


@pytest.mark.parametrize(("high_cost", "expected_scale"), [(0.1, "linear"), (1, "symlog")])
def test_cost_axis_scale(high_cost, expected_scale):
    results = build_results([build_row(0, cost_usd=0.01), build_row(0, "b", cost_usd=high_cost)])
    assert plot.accuracy_vs_cost(results, ax=create_axes()).get_xscale() == expected_scale


def test_power_draws_exact_power():
    curve = plot.power([4 / 45], 99, n=45, ax=create_axes()).lines[0]
    assert curve.get_ydata()[45] == pytest.approx(0.21, abs=0.005)


@pytest.mark.slow
def test_save_writes_three_formats(tmp_path):
    results = replace(generate_results(6, ("digest", NAME_WITH_MARKUP)), folder=tmp_path)
    plot.save(plot.accuracy(results), results, "accuracy")
    assert sorted(path.suffix for path in (tmp_path / "figures").iterdir()) == [".pdf", ".png", ".svg"]
    svg = (tmp_path / "figures/accuracy.svg").read_text(encoding="utf-8")
    assert "stand-in" in svg
    assert r"_$\x$&lt;b&gt;" in svg


SAMPLED_ARM = "agent/temperature=1/wording=original"


@pytest.fixture(scope="module")
def grid_results():
    return generate_grid_results(12, 3)


@pytest.mark.slow
def test_figure_shows_labels_and_budgets(draw_figure, grid_results):
    arms = grid_results.arms | {"team": {"limits": {"calls": 3}}, SAMPLED_ARM: {"limits": {"calls": 24}}}
    text = get_visible_text(draw_figure(replace(grid_results, arms=arms), ax=create_axes()))
    assert "Specialist team" in text
    assert "budgets differ" in text


@pytest.mark.slow
def test_arms_of_one_factor_share_a_series(grid_results):
    legend = plot.accuracy(grid_results, by="temperature", ax=create_axes()).get_legend()
    expected = ["digest", "Specialist team", "agent (wording=original)", "agent (wording=heavy)"]
    assert [text.get_text() for text in legend.get_texts()] == expected


@pytest.mark.slow
def test_vote_curve_draws_exact_curve(grid_results):
    ax = plot.vote_curve(grid_results, SAMPLED_ARM, against=["team"], ax=create_axes())
    expected = grid_results.compute_vote_curve(SAMPLED_ARM)[["usd_per_incident", "ac1"]]
    assert ax.lines[0].get_xydata().tolist() == expected.to_numpy().tolist()
    assert "Specialist team" in get_visible_text(ax)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [[], [build_row(0, cost_usd=None)], [build_row(0, cost_usd=0)]])
def test_vote_curve_without_costs_is_blank(rows):
    ax = plot.vote_curve(build_results(rows, arms={"a": {}, "b": {}}), "a", against="b", ax=create_axes())
    assert ax.get_legend() is None

import subprocess
import sys
from dataclasses import replace
from operator import methodcaller

import pandas as pd
import pytest

from rcalab.analysis.hypotheses import Contrast
from rcalab.analysis.schema import ArmInfo
from rcalab.errors import InputError
from tests.support.paths import REPOSITORY_ROOT
from tests.support.synthetic_results import build_results, build_row, generate_results

TABLE_METHODS = [
    "summary",
    "comparisons",
    "costs",
    "gaps",
    "selective",
    "selective_curves",
    "failures",
    "failure_counts",
    "fragility",
    "compute_consistency",
    "compute_calibration",
    "count_digest_effects",
]
ARM_WITH_MARKUP = "<b>x_1"
DISPLAYS = {
    **{name: methodcaller(name) for name in TABLE_METHODS},
    "overview": lambda results: results,
    "slice": lambda results: results.summary()[["ac1"]].head(1),
    "transpose": lambda results: results.summary().T,
    "comparison": methodcaller("compare", ARM_WITH_MARKUP, "digest"),
    "certificate": methodcaller("certify", ARM_WITH_MARKUP),
}


@pytest.fixture(scope="module")
def results():
    return generate_results(arms=("digest", ARM_WITH_MARKUP, "team"))


@pytest.fixture(scope="module")
def shuffled_results(results, tmp_path_factory):
    """The same results in another row order, after a round trip through Parquet."""
    path = tmp_path_factory.mktemp("results") / "results.parquet"
    results.table.sample(frac=1, random_state=0).to_parquet(path)
    return replace(results, table=pd.read_parquet(path))


@pytest.mark.slow
@pytest.mark.parametrize("method", TABLE_METHODS)
def test_table_ignores_row_order(results, shuffled_results, method):
    pd.testing.assert_frame_equal(getattr(shuffled_results, method)(), getattr(results, method)(), check_exact=True)


def test_overview_ignores_row_order(results, shuffled_results):
    assert str(shuffled_results) == str(results)


def test_certificate_ignores_row_order(results, shuffled_results):
    assert shuffled_results.certify("team", risk=0.4) == results.certify("team", risk=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("create_display", DISPLAYS.values(), ids=DISPLAYS)
def test_display_shows_caveat(results, create_display):
    display = create_display(results)
    for text in (repr(display), display._repr_html_()):
        assert "not a language model" in text
        assert "simulated, not real" in text


@pytest.mark.parametrize("create_display", DISPLAYS.values(), ids=DISPLAYS)
def test_html_escapes_arm_names(results, create_display):
    assert ARM_WITH_MARKUP not in create_display(results)._repr_html_()


@pytest.fixture(params=["no arms", "two arms"])
def empty_results(request):
    if request.param == "no arms":
        return build_results([])
    return build_results([], arms={"a": {}, "b": {}}, contrasts=[Contrast(arm="a", against="b")])


def test_empty_overview(empty_results):
    assert str(empty_results).startswith("Results (0 incidents, dev split)")


@pytest.mark.parametrize("method", TABLE_METHODS)
def test_empty_results_display_tables(empty_results, method):
    table = getattr(empty_results, method)()
    assert (repr(table) == "No rows.") == (len(table) == 0)


def test_empty_results_have_no_accuracy(empty_results):
    assert empty_results.summary()["ac1"].isna().all()
    assert empty_results.summary("system").pick("ac1").empty


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (methodcaller("compare", "teem", "digest"), "Did you mean 'team'"),
        (methodcaller("compare", "team", "team"), "with itself"),
        (methodcaller("only"), "at least one arm"),
    ],
)
def test_invalid_arms_are_rejected(results, call, message):
    with pytest.raises(InputError, match=message):
        call(results)


def test_duplicate_run_is_rejected():
    with pytest.raises(InputError, match="two runs of arm 'a' on 'i0000'"):
        build_results([build_row(0), build_row(0)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "heavy_packages"),
    [
        ("import rcalab.analysis.hypotheses", {"pandas", "numpy"}),
        (
            "from tests.support.synthetic_results import generate_results; str(generate_results())",
            {"scipy", "statsmodels", "matplotlib"},
        ),
        ("import rcalab.views.plot", {"seaborn"}),
    ],
)
def test_heavy_packages_are_imported_lazily(code, heavy_packages):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    imported_modules = subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True).split()
    assert heavy_packages.isdisjoint(imported_modules)


@pytest.mark.slow
@pytest.mark.parametrize("method", [method for method in TABLE_METHODS if method != "selective_curves"])
def test_tables_display_labels(results, method):
    labelled_results = replace(results.only("team", "digest"), arm_info={"team": ArmInfo(label="Specialists")})
    assert "Specialists" in str(getattr(labelled_results, method)())


def test_shared_label_is_followed_by_name(results):
    labelled_results = replace(results, arm_info={"team": ArmInfo(label="digest")})
    assert labelled_results.compare("team", "digest").sentence.startswith("digest (team) against digest:")

from dataclasses import replace

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from rcalab.analysis.power import power_table
from rcalab.errors import InputError
from rcalab.views import tables
from tests.support.synthetic_results import build_results, build_row, generate_results

TEXT_WITH_MARKUP = "=a_$x$|<b>[c](d)\\"


def read_export(results, suffix):
    return (results.folder / "tables" / f"table.{suffix}").read_text(encoding="utf-8-sig")


@pytest.fixture
def results(tmp_path):
    return build_results([build_row(index, correct=index > 3) for index in range(45)], folder=tmp_path)


@pytest.fixture
def standin_results(tmp_path):
    return replace(generate_results(6), folder=tmp_path)


def test_markdown_is_rounded(results):
    tables.save(results.summary().pick("ac1"), results, "table")
    assert read_export(results, "md") == "| arm | AC@1 |\n| --- | --- |\n| a | 0.91 [0.79, 0.96] |\n"


def test_returned_table_is_rounded(results):
    assert "0.91 [0.79, 0.96]" in tables.save(results.summary().pick("ac1"), results, "table")._repr_html_()


def test_csv_has_full_precision(results):
    tables.save(results.summary(), results, "table")
    assert pd.read_csv(results.folder / "tables/table.csv")["ac1"].item() == pytest.approx(41 / 45, abs=1e-15)


@pytest.mark.parametrize(
    "get_frame",
    [
        pytest.param(lambda results: results.summary("fault"), id="summary"),
        pytest.param(lambda results: results.table, id="results table"),
        pytest.param(lambda results: pd.DataFrame({"custom": [1]}), id="plain frame"),
    ],
)
def test_every_format_has_caveat(standin_results, get_frame):
    table = tables.save(get_frame(standin_results), standin_results, "table")
    exports = [read_export(standin_results, suffix) for suffix in ("csv", "md", "tex")]
    for text in (table._repr_html_(), *exports):
        assert "not a language model" in text
        assert "simulated, not real" in text


def test_power_table_has_no_caveat(standin_results):
    assert "stand-in" not in repr(tables.save(power_table(45, [0.1]), standin_results, "table"))


class TestEscaping:
    @pytest.fixture(autouse=True)
    def saved_table(self, results):
        frame = pd.DataFrame({"@name": [TEXT_WITH_MARKUP, "\t+1"], "gap": [-0.5, 1], "list": [["-x"], ["y"]]})
        return tables.save(frame, results, "table")

    def test_csv_has_no_formulas(self, results):
        assert pd.read_csv(results.folder / "tables/table.csv").to_dict("list") == {
            "'@name": [f"'{TEXT_WITH_MARKUP}", "'\t+1"],
            "gap": [-0.5, 1],
            "list": ["'-x", "y"],
        }

    def test_markdown_renders_as_text(self, results):
        page = MarkdownIt().enable("table").render(read_export(results, "md"))
        assert "<td>=a_$x$|&lt;b&gt;[c](d)\\</td>" in page

    def test_latex_is_escaped(self, results):
        expected = r"=a\_\$x\$\textbar{}\textless{}b\textgreater{}{[}c](d)\textbackslash{}"
        assert expected in read_export(results, "tex")


def test_empty_table_is_saved(results):
    assert repr(tables.save(build_results([]).failures(), results, "table")) == "No rows."
    assert read_export(results, "csv").startswith("arm,incident,")


def test_name_may_contain_dot(results):
    tables.save(results.summary(), results, "v1.2")
    assert sorted(path.name for path in (results.folder / "tables").iterdir()) == ["v1.2.csv", "v1.2.md", "v1.2.tex"]


def test_path_as_name_is_rejected(results):
    with pytest.raises(InputError, match="not a portable file name"):
        tables.save(results.summary(), results, "../table")


def test_results_without_directory_are_rejected(results):
    with pytest.raises(InputError, match="folder is None"):
        tables.save(results.summary(), replace(results, folder=None), "table")

import re
from pathlib import Path
from urllib.parse import unquote

import pytest

import rcalab
from rcalab.agents.session import REPORT_DIRECTORY_VARIABLE
from tests.support.studies import DIGEST_ARM, SINGLE_ARM, build_study, write_parameters

pytestmark = pytest.mark.usefixtures("project_directory")


@pytest.fixture
def run(project_directory, shop_incident):
    return rcalab.diagnose(shop_incident, "single")


@pytest.fixture
def results(dataset_path):
    """Return results with at least four misses. The names need escaping in HTML and in URLs."""
    arms = {"<b>one</b>": SINGLE_ARM, "digest": DIGEST_ARM}
    return rcalab.run_study(build_study(dataset_path, name="a b", disruptions={"crash": 1}, arms=arms))


def list_linked_paths(html, base_directory=Path()):
    return [base_directory / unquote(url) for url in re.findall(r'href="(.*?)"', html)]


def assert_misses_link_to_pages(results, base_directory):
    missed_rows = list(results.failures().itertuples())
    assert len(missed_rows) >= 4
    for path, row in zip(list_linked_paths(rcalab.misses(results).data, base_directory), missed_rows, strict=True):
        page = path.read_text(encoding="utf-8")
        assert row.run in page
        assert f"The right answer: {row.truth}." in page


@pytest.mark.parametrize(
    "build_query", [lambda run: run.id, lambda run: run.id[:15], lambda run: run.path], ids=["id", "prefix", "path"]
)
def test_show_finds_run(run_command, shop_incident, build_query):
    run = rcalab.diagnose(shop_incident, "single", outputs="other")
    rcalab.diagnose(shop_incident, "digest", outputs="other")
    stdout = run_command("show", build_query(run), "--outputs", "other")
    assert run.id in Path(stdout.removeprefix("Replay: ").strip()).read_text(encoding="utf-8")


def test_show_rejects_ambiguous_prefix(run_failing_command, shop_incident, run):
    rcalab.diagnose(shop_incident, "digest")
    assert "2 runs start with" in run_failing_command("show", run.id[:5])


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("query", ["nothing", "", "*", "params"])
def test_show_rejects_unknown_run(run_failing_command, query):
    assert f"{query!r} is no journal" in run_failing_command("show", query)


def test_show_rejects_other_file(run_failing_command):
    Path("other.jsonl").write_text('{"case_id": "a"}\n', encoding="utf-8")
    assert "not a run's journal" in run_failing_command("show", "other.jsonl")


def test_show_does_not_overwrite_journal(run_failing_command, run):
    content = run.path.read_bytes()
    assert "already exists" in run_failing_command("show", run.id, "--to", run.path)
    assert run.path.read_bytes() == content


def test_show_rejects_directory(run_failing_command, run):
    assert "already exists" in run_failing_command("show", run.id, "--to", "params")


def test_show_overwrites_page(run_command, shop_incident, run):
    run_command("show", rcalab.diagnose(shop_incident, "digest").id, "--to", "new/page.html")
    run_command("show", run.id, "--to", "new/page.html")
    assert run.id in Path("new/page.html").read_text(encoding="utf-8")


def test_predictions_export_rejects_unknown_arm(run_failing_command, dataset_path):
    path = write_parameters(build_study(dataset_path, incidents=1))
    rcalab.run_study(path)
    stderr = run_failing_command("export", "predictions", path, "--arm", "singel", "--to", "exported.jsonl")
    assert "Did you mean 'single'" in stderr


@pytest.mark.slow
def test_misses_link_from_notebook(results, monkeypatch):
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    assert_misses_link_to_pages(results, Path.cwd())


@pytest.mark.slow
def test_misses_link_from_report(results, monkeypatch):
    monkeypatch.setenv(REPORT_DIRECTORY_VARIABLE, str(results.folder))
    assert_misses_link_to_pages(results, results.folder)


@pytest.mark.slow
def test_misses_escape_arm_name(results):
    assert "&lt;b&gt;one" in rcalab.misses(results).data


@pytest.mark.slow
def test_misses_state_standin_caveat(results):
    assert "not a language model" in rcalab.misses(results).data


@pytest.mark.slow
def test_truncated_table_links_to_full_index(results, monkeypatch):
    monkeypatch.setattr("rcalab.export.runs.MAX_DISPLAYED_MISSES", 2)
    index_path, *displayed_paths = list_linked_paths(rcalab.misses(results).data)
    indexed_paths = list_linked_paths(index_path.read_text(encoding="utf-8"), index_path.parent)
    assert len(displayed_paths) == 2
    assert len(indexed_paths) == len(results.failures())
    assert all(path.is_file() for path in indexed_paths)


@pytest.mark.slow
def test_current_page_is_not_rewritten(results):
    path = list_linked_paths(rcalab.misses(results).data)[0]
    inode = path.stat().st_ino
    rcalab.misses(results)
    assert path.stat().st_ino == inode


@pytest.mark.slow
def test_changed_label_rewrites_page(results):
    path = list_linked_paths(rcalab.misses(results).data)[0]
    results.table["truth"] = "corrected"
    rcalab.misses(results)
    assert "The right answer: corrected." in path.read_text(encoding="utf-8")

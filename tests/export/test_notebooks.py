"""The shipped notebooks and parameters files, and the reports that they render."""

import re
from pathlib import Path

import nbformat
import papermill
import pytest

import rcalab
from rcalab.export.notebooks import initialize_project
from tests.support.paths import REPOSITORY_ROOT
from tests.support.scripts import read_journal_files
from tests.support.studies import SINGLE_ARM, read_parameters, update_parameters

PARAMETERS_PATHS = sorted(f"params/{path.name}" for path in REPOSITORY_ROOT.glob("params/*.yaml"))
QUICKSTART_PATH = "params/quickstart.yaml"
MODEL_FREE_DESIGNS = {"baro", "digest"}
SPENDING_NOTEBOOK_SOURCE = """
import rcalab
rcalab.run_study(study)
rcalab.diagnose(rcalab.load(study["dataset"])[0], "single", model=study["model"], sample=1, cap_usd=1)
"""

for_each_parameters_file = pytest.mark.parametrize("parameters_path", PARAMETERS_PATHS)


@pytest.fixture(autouse=True)
def copy_template(project_directory):
    initialize_project(project_directory)


def get_notebook_name(parameters_path):
    return read_parameters(parameters_path).get("notebook", "comparison")


def find_report_page():
    (path,) = Path.cwd().glob("outputs/studies/*/*/report.html")
    return path


def read_cell_outputs(notebook_path):
    return [output for cell in nbformat.read(notebook_path, 4).cells for output in cell.get("outputs", ())]


def execute_comparison_notebook(parameters, **options):
    papermill.execute_notebook(
        "notebooks/comparison.ipynb",
        "executed.ipynb",
        parameters,
        progress_bar=False,
        request_save_on_cell_execute=False,
        **options,
    )


def test_every_notebook_has_parameters_file():
    notebook_names = {path.stem for path in REPOSITORY_ROOT.glob("notebooks/*.ipynb")}
    assert set(map(get_notebook_name, PARAMETERS_PATHS)) == notebook_names


@for_each_parameters_file
def test_notebook_defaults_to_its_parameters_file(parameters_path):
    cells = nbformat.read(f"notebooks/{get_notebook_name(parameters_path)}.ipynb", 4).cells
    (source,) = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ())]
    assert source.startswith(f'study = "{parameters_path}"')


@pytest.mark.slow
@for_each_parameters_file
def test_report_renders(run_command, parameters_path, subtests):
    study = update_parameters(parameters_path, incidents=3)
    stdout = run_command("run", parameters_path)
    page_path = find_report_page()
    page = page_path.read_text(encoding="utf-8")
    cell_outputs = read_cell_outputs(page_path.with_suffix(".ipynb"))
    assert str(page_path) in stdout

    with subtests.test("caveats"):
        uses_model = any(arm["design"] not in MODEL_FREE_DESIGNS for arm in study["arms"].values())
        assert ("not a language model" in page) == uses_model
        assert "simulated" in page or study["dataset"] == "none"
    with subtests.test("no progress output or warning"):
        assert " reused, " not in page
        assert [output.text for output in cell_outputs if output.get("name") == "stderr"] == []
    with subtests.test("figures"):
        figure_names = {path.stem for path in page_path.parent.glob("figures/*")}
        assert figure_names
        assert {path.name for path in page_path.parent.glob("figures/*")} == {
            f"{name}.{extension}" for name in figure_names for extension in ("png", "svg", "pdf")
        }
        assert len(re.findall(r'<img[^>]* src="data:image/png', page)) == len(figure_names)


@pytest.mark.slow
def test_papermill_shares_runs_with_library(dataset_path):
    study = update_parameters(QUICKSTART_PATH, incidents=1, arms={"a$_<b>": SINGLE_ARM}, contrasts=[])
    execute_comparison_notebook({"study": study, "dataset": dataset_path, "replay": "false"}, cwd="notebooks")
    table = rcalab.open_study("outputs/studies/quickstart").table
    journals = read_journal_files("outputs")
    assert len(journals) == 1
    assert rcalab.run_study(study, dataset=dataset_path).table.equals(table)
    assert read_journal_files("outputs") == journals


@pytest.mark.slow
def test_unknown_papermill_parameter_is_rejected():
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'cap_usd'"):
        execute_comparison_notebook({"cap_us": 1})
    assert read_journal_files("outputs") == {}


@pytest.mark.slow
def test_report_sends_no_request(run_failing_command, start_server, dataset_path):
    server = start_server()
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SPENDING_NOTEBOOK_SOURCE)])
    nbformat.write(notebook, "notebooks/spending.ipynb")
    update_parameters(QUICKSTART_PATH, notebook="spending", incidents=1, model=server.model, cap_usd=1)
    stderr = run_failing_command("run", QUICKSTART_PATH, "--dataset", dataset_path, expected_status=1)
    assert "reads stored runs only" in stderr
    assert len(server.billed) == rcalab.open_study(QUICKSTART_PATH).table["calls"].sum() == 3


@pytest.mark.slow
def test_stopped_study_gets_report(run_failing_command, start_server, dataset_path):
    server = start_server(fault=lambda index, _: "no_credit" if index >= 3 else None)
    update_parameters(QUICKSTART_PATH, model=server.model, cap_usd=1, concurrency=1)
    stderr = run_failing_command("run", QUICKSTART_PATH, "--dataset", dataset_path, expected_status=1)
    assert "no credit left" in stderr
    assert rcalab.open_study(QUICKSTART_PATH).notes()[-1] in find_report_page().read_text(encoding="utf-8")


@pytest.mark.slow
def test_re2_workflow(run_command, start_server):
    """Follow the documented commands from dev to a verified holdout, on simulated data and a fake Gemini."""
    server = start_server("gemini")
    paths = sorted(Path("params/re2").glob("*.yaml"))
    for path in paths:
        update_parameters(path, incidents=1)
    run_command(
        "data", "simulate", "data/rcaeval", "--incidents", 6, "--system", "shop", "--spans", 2000, "--logs", 500
    )
    run_command("data", "split", "--holdout", 3)
    run_command("run", *paths, "--cap-usd", 5, "--no-report")

    plan = run_command("plan", *paths, "--split", "holdout")
    assert "going by recorded dev runs" in plan.split("Together")[1]

    run_command("freeze", *paths)
    stdout = run_command("run", *paths, "--split", "holdout", "--cap-usd", 5, "--no-report")
    assert stdout.count("confirmatory") == len(paths)

    billed_count = len(server.billed)
    run_command("run", paths[0], "--split", "holdout", "--replay")
    verification = run_command("verify", *paths, "--split", "holdout")
    assert verification.count("passed  the holdout's freeze holds") == len(paths)
    assert len(server.billed) == billed_count

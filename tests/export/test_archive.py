import json
import re
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import nbformat
import pytest

import rcalab
from tests.fakes.server import KEY
from tests.support.studies import (
    DIGEST_ARM,
    PARAMETERS_PATH,
    SINGLE_ARM,
    STUDY_DIRECTORY,
    STUDY_NAME,
    build_study,
    write_parameters,
)

pytestmark = pytest.mark.usefixtures("project_directory")

ARCHIVE_PATH = Path(f"{STUDY_NAME}.zip")
DESIGN_SOURCE = """
import rcalab

@rcalab.design
async def ask_reader(context):
    return await context.ask(rcalab.Role("reader", prompt="Name the cause."))
"""
# It prints local paths, which the export must remove from the report.
NOTEBOOK_SOURCE = """
import rcalab
results = rcalab.experiment(globals())
rcalab.tables.save(results.summary(), results, "summary")
print(results.folder, study, rcalab.__file__)
rcalab.misses(results)
"""


def read_archive(path=ARCHIVE_PATH):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def enter_extracted_archive(tmp_path_factory, monkeypatch):
    """Return a function that extracts ARCHIVE_PATH outside the project, and makes that the working directory."""

    def extract_archive():
        directory = tmp_path_factory.mktemp("extracted")
        shutil.unpack_archive(ARCHIVE_PATH, directory)
        monkeypatch.chdir(directory)

    return extract_archive


def write_study_with_external_files(directory, dataset_directory, model):
    """Write a holdout study that refers by absolute path to a design, prompts, predictions and a notebook."""
    design_path = directory / "custom.py"
    design_path.write_text(DESIGN_SOURCE, encoding="utf-8")
    prompts_path = Path("rules.yaml").resolve()
    prompts_path.write_text("guidance: {extra: Be brief.}", encoding="utf-8")
    predictions_path = directory / "external.jsonl"
    predictions = [{"case_id": case.name, "ranks": ["adservice"]} for case in rcalab.load(dataset_directory).cases]
    predictions_path.write_text("\n".join(map(json.dumps, predictions)), encoding="utf-8")
    notebook_path = directory / "custom.ipynb"
    cells = [
        nbformat.v4.new_code_cell("study = None\noutputs = None", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(NOTEBOOK_SOURCE),
    ]
    kernelspec = {"name": "python3", "display_name": "Python", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernelspec}), notebook_path)
    members = [SINGLE_ARM | {"sample": 1, "prompts": str(prompts_path)}, "custom", {"design": "baro"}]
    study = build_study(
        dataset_directory,
        split="holdout",
        notebook=str(notebook_path),
        model=model | {"price": {"input": 1, "output": 2}},
        cap_usd=5,
        designs=[str(design_path)],
        arms={
            "custom": {"design": "ask_reader"},
            "vote": {"design": "vote", "of": members},
            "baro": {"design": "baro"},
            "external": {"design": "predictions", "path": str(predictions_path)},
        },
    )
    write_parameters(study)


@pytest.fixture
def external_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("external")


@pytest.fixture
def server(start_server):
    return start_server("gemini", fault=lambda index, _: "refusal" if index == 0 else None)


@pytest.fixture
def finished_study(server, external_directory, tiny_dataset_directory, tmp_path_factory, run_command):
    """Run a holdout study with a retry and a report, and then move its dataset.

    Returns the results, the output of `rcalab verify` and the dataset's new directory.
    """
    dataset_directory = shutil.copytree(tiny_dataset_directory, external_directory / "größere Daten" / "tiny")
    write_study_with_external_files(external_directory, dataset_directory, server.model)
    run_command("data", "split", dataset_directory, "--holdout", 1)
    run_command("freeze", PARAMETERS_PATH)
    run_command("run", PARAMETERS_PATH, "--no-report")
    run_command("run", PARAMETERS_PATH, "--retry", "refused")
    verification = run_command("verify", PARAMETERS_PATH)
    assert "runs were retried" in verification
    results = rcalab.open_study(PARAMETERS_PATH)
    assert results.table["attempt"].max() == 1
    return results, verification, dataset_directory.rename(tmp_path_factory.mktemp("moved") / "renamed")


def assert_report_is_complete(variant_directory):
    assert (variant_directory / "tables/summary.csv").is_file()
    nbformat.validate(nbformat.read(variant_directory / "report.ipynb", 4))
    urls = re.findall(r'href="(replays/.*?)"', (variant_directory / "report.html").read_text(encoding="utf-8"))
    assert urls
    assert [url for url in urls if not (variant_directory / url).is_file()] == []


@pytest.mark.slow
def test_archive_is_self_contained(
    finished_study, server, external_directory, enter_extracted_archive, run_command, monkeypatch, subtests
):
    results, verification, dataset_directory = finished_study
    run_command("export", "study", PARAMETERS_PATH)
    private_values = (KEY, Path.cwd(), external_directory, sys.prefix, Path(rcalab.__file__).parent)
    with subtests.test("no key or local path"):
        for name, content in read_archive().items():
            assert [value for value in private_values if str(value).encode() in content] == [], name

    for variable in server.env:
        monkeypatch.delenv(variable)
    shutil.rmtree(external_directory)
    shutil.rmtree("outputs")
    request_count = len(server.requests)
    enter_extracted_archive()
    replay_options = ("--dataset", dataset_directory, "--trust-code")

    with subtests.test("table"):
        assert rcalab.open_study(STUDY_DIRECTORY).table.equals(results.table)
    with subtests.test("report"):
        assert_report_is_complete(rcalab.open_study(STUDY_DIRECTORY).folder)
    with subtests.test("consulted runs"):
        run_command("show", results.runs("vote")["run"][0], "--to", "vote.html")
        assert "ask_reader" in Path("vote.html").read_text(encoding="utf-8").partition("<section")[2]
    with subtests.test("verification"):
        assert run_command("verify", PARAMETERS_PATH, *replay_options) == verification
    with subtests.test("replay"):
        run_command("run", PARAMETERS_PATH, "--replay", *replay_options)
        assert run_command("verify", PARAMETERS_PATH, *replay_options) == verification
        assert len(server.requests) == request_count


@pytest.fixture
def exported_grades(project_directory, run_command):
    """Export a judged study from a project that also has another study, and return its grades."""
    rcalab.run_study(build_study("scenarios", name="private", incidents=1, arms={"digest": DIGEST_ARM}))
    grades = rcalab.grades(rcalab.run_study(write_parameters(build_study("scenarios", incidents=1, judge={}))))
    run_command("export", "study", STUDY_DIRECTORY)
    return grades


@pytest.mark.slow
@pytest.mark.usefixtures("exported_grades")
def test_archive_has_only_journals_of_study():
    journals = [content for name, content in read_archive().items() if name.startswith("outputs/runs/")]
    designs = [json.loads(journal.splitlines()[0])["settings"]["design"] for journal in journals]
    assert designs == ["single", "scenario_judge"]


@pytest.mark.slow
def test_archived_grades_replay(exported_grades, enter_extracted_archive):
    enter_extracted_archive()
    assert rcalab.grades(rcalab.run_study(PARAMETERS_PATH, replay=True)).equals(exported_grades)


@pytest.fixture
def run_with_comment(dataset_path):
    """Return a function that runs a study whose design file, custom.py, contains a comment."""

    def run_study(comment):
        Path("custom.py").write_text(f"# {comment}\n", encoding="utf-8")
        study = build_study(dataset_path, incidents=1, designs=["custom.py"], arms={"digest": DIGEST_ARM})
        rcalab.run_study(write_parameters(study))

    return run_study


@pytest.mark.parametrize("options", [[], ["--keep-paths"]])
@pytest.mark.parametrize(
    ("api_key", "message"), [("sk-" + "a1" * 12, "looks like a key"), (KEY, "the key in OPENAI_API_KEY")]
)
def test_api_key_prevents_export(run_with_comment, run_failing_command, monkeypatch, api_key, message, options):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run_with_comment(api_key)
    stderr = run_failing_command("export", "study", PARAMETERS_PATH, *options)
    assert "custom.py" in stderr
    assert message in stderr
    assert api_key not in stderr
    assert not ARCHIVE_PATH.exists()


def test_local_path_prevents_export(run_with_comment, run_failing_command, project_directory):
    run_with_comment(project_directory / "notes.txt")
    stderr = run_failing_command("export", "study", PARAMETERS_PATH)
    assert "custom.py" in stderr
    assert "--keep-paths" in stderr
    assert not ARCHIVE_PATH.exists()


def test_keep_paths_allows_local_path(run_with_comment, run_command, project_directory):
    run_with_comment(project_directory / "notes.txt")
    run_command("export", "study", PARAMETERS_PATH, "--keep-paths")
    assert Path("custom.py").read_bytes() in read_archive().values()


def test_later_freeze_prevents_export(dataset_path, run_command, run_failing_command):
    study = build_study(dataset_path, split="holdout", arms={"digest": DIGEST_ARM})
    run_command("data", "split", dataset_path, "--holdout", 1)
    run_command("freeze", write_parameters(study))
    rcalab.run_study(PARAMETERS_PATH)
    run_command("freeze", write_parameters(study | {"arms": {"single": SINGLE_ARM}}))
    assert "frozen again" in run_failing_command("export", "study", PARAMETERS_PATH)

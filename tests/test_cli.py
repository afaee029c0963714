import json
import subprocess
import sys
from pathlib import Path

import pytest

import rcalab

pytestmark = pytest.mark.usefixtures("project_directory")

RUN_QUICKSTART = "run params/quickstart.yaml"
MODEL = "gemini:gemini-3.1-flash-lite"


@pytest.fixture
def incident_directory(tiny_dataset_directory):
    return min(tiny_dataset_directory.rglob("inject_time.txt")).parent


@pytest.mark.slow
def test_cli_imports_no_heavy_package():
    code = "import sys, rcalab.cli; print(*{'polars', 'pandas', 'pydantic', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.slow
def test_public_names_exist():
    assert [name for name in rcalab.__all__ if not hasattr(rcalab, name)] == []


@pytest.mark.slow
def test_diagnose_prints_json(run_command, incident_directory):
    diagnosis = json.loads(run_command("diagnose", incident_directory, "--json"))
    assert diagnosis["ranking"] == rcalab.digest(rcalab.load_incident(incident_directory)).ranking


@pytest.mark.slow
def test_diagnose_prints_ranking(run_command, incident_directory):
    answer = rcalab.diagnose(rcalab.load_incident(incident_directory), "recommended").ranking[0]
    assert f"\n\n1. {answer}\n" in run_command("diagnose", incident_directory, "--recommended")


@pytest.mark.slow
def test_diagnose_prints_caveats(run_command, incident_directory):
    stdout = run_command("diagnose", incident_directory, "--recommended")
    assert "not a language model" in stdout
    assert "simulated" in stdout


@pytest.mark.slow
def test_diagnose_rejects_unused_model(run_failing_command, incident_directory):
    assert "'digest' uses no model" in run_failing_command("diagnose", incident_directory, "--model", "standin")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.yaml", "absent.yaml: No such file or directory."),
        (f"{RUN_QUICKSTART} --cap-usd lots", "cap_usd: Input should be a valid decimal."),
        (f"{RUN_QUICKSTART} --dataset nowhere", "nowhere: no such directory. A dataset is 'simulated', 'scenarios' or"),
        (f"{RUN_QUICKSTART} --model {MODEL}", f"{MODEL} costs money, so it needs a cap: set cap_usd"),
        (
            f"{RUN_QUICKSTART} --model {MODEL}-foo --cap-usd 1",
            f"{MODEL}-foo: no price is known for this name. Did you mean 'gemini-3.1-flash-lite'?",
        ),
        (f"{RUN_QUICKSTART} --outputs params/tour.yaml", "tour.yaml must be a directory, but"),
        (f"{RUN_QUICKSTART} --retry malformd", "can be retried, not 'malformd'. Did you mean 'malformed'?"),
        ("verify params/quickstart.yaml", "-dev-standin holds no results. Run the study first"),
        ("freeze params/quickstart.yaml", "has no holdout. Create one with `rcalab data split"),
        ("diagnose nowhere", "nowhere: No such file or directory. Specify a readable directory."),
        ("data fetch re2-xx", "no dataset or RCAEval suite 're2-xx'. Did you mean"),
        ("data fetch nezah", "Did you mean 'nezha'"),
        ("show nothing", "'nothing' is no journal, and no run under"),
    ],
)
def test_invalid_input_prints_one_line(run_command, run_failing_command, arguments, message):
    run_command("init", ".")
    (line,) = run_failing_command(*arguments.split()).splitlines()
    assert line.startswith("rcalab: ")
    assert message in line


@pytest.mark.slow
def test_missing_api_key_names_variable(run_command, run_failing_command, dataset_path):
    run_command("init", ".")
    stderr = run_failing_command(*RUN_QUICKSTART.split(), "--dataset", dataset_path, "--model", MODEL, "--cap-usd", 1)
    expected = f"rcalab: model {MODEL}: needs a key. Set the environment variable GEMINI_API_KEY."
    assert stderr.splitlines()[-1] == expected


def test_init_copies_subdirectories(run_command):
    run_command("init", "my lab")
    assert Path("my lab/params/re2/sampling.yaml").is_file()


def test_init_keeps_existing_files(run_command):
    run_command("init", "my lab")
    path = Path("my lab/params/quickstart.yaml")
    path.write_text("edited", encoding="utf-8")
    assert "Copied 0 files" in run_command("init", "my lab")
    assert path.read_text(encoding="utf-8") == "edited"

"""Every derived file matches its source, and running again loses no result."""

import random
from pathlib import Path

import pytest

import rcalab
from tests.support.small_dataset import SERVICES, get_seed_range, write_dataset
from tests.support.studies import DIGEST_ARM, SINGLE_ARM, STUDY_DIRECTORY, build_study, write_parameters

HOLDOUT_LOG = Path("data/holdout-log.jsonl")


def relabel_incidents(dataset, services):
    lines = [f"small{index},{service},cpu" for index, service in enumerate(services)]
    Path(dataset, "labels.csv").write_text("\n".join(["incident,service,fault", *lines]))


def save_derived_table(results):
    """Write a table that depends on the labels, the runs and the plan."""
    path = results.folder / "tables" / "derived.txt"
    path.parent.mkdir(exist_ok=True)
    path.write_text(describe_results(results))


def describe_results(results):
    return f"{results.question} {results.contrasts} {results.table[['arm', 'truth', 'correct', 'run']].to_csv()}"


@pytest.mark.slow
@pytest.mark.parametrize("seed", get_seed_range(3))
def test_derived_files_match_their_results(small_dataset, seed):
    rng = random.Random(seed)
    study = build_study(small_dataset, arms={"digest": DIGEST_ARM, "single": SINGLE_ARM})
    descriptions = set()
    for _ in range(5):
        change = rng.choice(["labels", "limits", "question", "contrasts", "nothing"])
        if change == "labels":
            relabel_incidents(small_dataset, rng.choices(SERVICES, k=3))
        study |= {
            "limits": {"limits": {"calls": rng.randint(2, 9)}},
            "question": {"question": f"Question {rng.random()}?"},
            "contrasts": {"contrasts": rng.choice([[], [{"arm": "single", "against": "digest"}]])},
        }.get(change, {})
        results = rcalab.run_study(study)
        descriptions.add(describe_results(results))
        for path in Path("outputs").rglob("derived.txt"):
            assert path.read_text() == describe_results(rcalab.open_study(path.parents[1]))
        if rng.random() < 0.7:
            save_derived_table(results)
    stored = {describe_results(rcalab.open_study(path.parent)) for path in Path("outputs").rglob("manifest.json")}
    assert stored == descriptions


def test_corrected_label_supersedes_tables(small_dataset):
    study = build_study(small_dataset, arms={"digest": DIGEST_ARM})
    save_derived_table(rcalab.run_study(study))
    relabel_incidents(small_dataset, ["web", "web", "cart"])
    assert not (rcalab.run_study(study).folder / "tables").exists()


def test_export_refuses_results_of_outdated_labels(small_dataset, run_cli):
    rcalab.run_study(build_study(small_dataset, arms={"digest": DIGEST_ARM}))
    relabel_incidents(small_dataset, ["web", "stock", "web"])
    exit_status, _, error = run_cli("export", "study", STUDY_DIRECTORY)
    assert exit_status == 2
    assert "small0 was scored against 'cart', and is now labelled 'web'" in error


def test_export_refuses_edited_prompt_file(small_dataset, run_cli):
    Path("prompts.yaml").write_text("guidance: {dns: Suspect DNS.}")
    rcalab.run_study(build_study(small_dataset, arms={"a": SINGLE_ARM | {"prompts": "prompts.yaml"}}))
    Path("prompts.yaml").write_text("guidance: {dns: Never suspect DNS.}")
    assert "prompts.yaml was edited after s ran" in run_cli("export", "study", STUDY_DIRECTORY)[2]


def test_earlier_results_open_with_their_runs(small_dataset):
    for call_limit in (1, 2, 3):
        current = rcalab.run_study(build_study(small_dataset, limits={"calls": call_limit}))
    earlier = [rcalab.open_study(current.folder / "superseded" / name) for name in ("1", "2")]
    runs = [rcalab.run_of(results, "single", "small0") for results in earlier]
    assert [run.start["settings"]["limits"]["calls"] for run in runs] == [1, 2]


def test_unchanged_study_supersedes_nothing(small_dataset):
    save_derived_table(rcalab.run_study(build_study(small_dataset)))
    assert not (rcalab.run_study(build_study(small_dataset, cap_usd=5)).folder / "superseded").exists()


def freeze_study(run_cli, **settings):
    dataset = write_dataset(incident_count=4)
    run_cli("data", "split", dataset, "--holdout", 2)
    path = write_parameters(build_study(dataset, cap_usd=1, **settings))
    run_cli("freeze", path)
    return path


def test_missing_key_is_not_a_holdout_use(project_directory, run_cli):
    path = freeze_study(
        run_cli, model="gemini:gemini-3.1-flash-lite", arms={"digest": DIGEST_ARM, "single": SINGLE_ARM}
    )
    assert "GEMINI_API_KEY" in run_cli("run", path, "--split", "holdout", "--no-report")[2]
    assert not HOLDOUT_LOG.exists()


@pytest.mark.slow
def test_rejected_key_is_not_a_holdout_use(project_directory, run_cli, start_server):
    path = freeze_study(run_cli, model=start_server(fault=lambda index, request: "bad_key").model)
    assert run_cli("run", path, "--split", "holdout", "--no-report")[0] == 1
    assert not HOLDOUT_LOG.exists()


@pytest.mark.slow
def test_one_reply_is_a_holdout_use(project_directory, run_cli, start_server):
    server = start_server(fault=lambda index, request: "no_credit" if index else None)
    assert run_cli("run", freeze_study(run_cli, model=server.model), "--split", "holdout", "--no-report")[0] == 1
    assert len(HOLDOUT_LOG.read_text().splitlines()) == 1

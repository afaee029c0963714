"""All arms are scored by one rule, and predictions can be exchanged with RCAEval."""

import hashlib
import json
import random
from pathlib import Path

import pytest

import rcalab
from rcalab.agents.budget import Limits
from rcalab.errors import InputError
from rcalab.study.predictions import read_predictions
from tests.datasets.builders import write_files, write_rcaeval_case
from tests.support.small_dataset import get_seed_range

pytestmark = pytest.mark.usefixtures("project_directory")
SEEDS = get_seed_range(6)
EXTERNAL_ARM = {"design": "predictions", "path": "theirs.jsonl"}
RCAEVAL_SERVICES = ["user", "user-db", "carts", "carts-db", "session-db", "front-end"]
CUSTOM_SERVICES = ["web", "web_socket", "user", "user-db", "CartService", "order_db"]
SUITE_SOURCES = [
    f"{service}_{fault}/{repeat}"
    for service in ("cart", "web", "a", "b", "c")
    for fault in ("cpu", "mem", "disk", "socket", "delay", "loss")
    for repeat in (1, 2, 3)
]
FIXED_DESIGN = """
from rcalab import Diagnosis, design

@design
async def fixed(context, *, ranking: list[str] = []):
    return Diagnosis(ranking=ranking)
"""


def write_sock_shop(truth="user"):
    header = ",".join(f"{service}_cpu" for service in RCAEVAL_SERVICES)
    rows = "".join(f"{1_700_000_000 + index}{f',{index}' * len(RCAEVAL_SERVICES)}\n" for index in range(4))
    return write_rcaeval_case(Path("data"), f"re2ss_{truth}_cpu_1", simple_metrics_csv=f"time,{header}\n{rows}").name


def write_custom_dataset(truth):
    rows = "".join(f"{time},{service},cpu,1\n" for time in (-5, 5) for service in CUSTOM_SERVICES)
    write_files(Path("data/monday"), metrics_csv=f"time,service,metric,value\n{rows}")
    write_files(Path("data"), labels_csv=f"incident,service\nmonday,{truth}\n")
    return "monday"


def write_suite(sources, suite="re2-ob"):
    for source in sources:
        write_rcaeval_case(Path("data"), f"{suite.upper()}/{source}")


def compute_blind_ids(suite="re2-ob"):
    ordered = sorted(SUITE_SOURCES, key=lambda source: hashlib.sha256(f"{suite}:{source}".encode()).hexdigest())
    return {source: f"{suite}-{ordered.index(source) + 1:04d}" for source in SUITE_SOURCES}


def write_json_lines(path, entries):
    Path(path).write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_answers_file(path):
    entries = [{"case_id": id_, "dataset": "re2-ob", "source": source} for source, id_ in compute_blind_ids().items()]
    write_json_lines(path, entries)


def run_predictions(*predictions, **settings):
    write_json_lines("theirs.jsonl", predictions)
    return rcalab.run_study({"name": "study", "dataset": "data", "arms": {"theirs": EXTERNAL_ARM}} | settings)


def run_correct_predictions():
    cases = rcalab.load("data").cases
    return run_predictions(*({"case_id": case.name, "ranks": [case.truth]} for case in cases))


def export_arm(run_cli, arm="theirs"):
    status, _, stderr = run_cli("export", "predictions", "outputs/studies/study", "--arm", arm, "--to", "ours.jsonl")
    assert status == 0, stderr
    return read_json_lines("ours.jsonl")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_ranking_has_one_score_whichever_arm_gives_it(seed, run_cli):
    rng = random.Random(seed)
    if seed % 2:
        services, name = RCAEVAL_SERVICES, write_sock_shop(rng.choice(["user", "carts"]))
    else:
        services, name = CUSTOM_SERVICES, write_custom_dataset(rng.choice(CUSTOM_SERVICES).lower())
    ranking = rng.sample(services, rng.randint(1, 5))
    ranks = [rng.choice([str, str.upper])(service) + rng.choice(["", "_cpu", "_queue_depth"]) for service in ranking]
    Path("fixed.py").write_text(FIXED_DESIGN)
    settings = {
        "designs": ["fixed.py"],
        "arms": {"ours": {"design": "fixed", "ranking": ranking}, "theirs": EXTERNAL_ARM},
    }
    imported = run_predictions({"case_id": name, "ranks": ranks}, **settings)
    reimported = run_predictions(*export_arm(run_cli, "ours"), **settings)
    for results in (imported, reimported):
        ours, theirs = results.table[["status", "ranking", "correct", "unknown_names"]].to_dict("records")
        assert ours == theirs


@pytest.mark.parametrize(
    ("truth", "rank", "is_correct"),
    [
        ("web_socket", "web_socket", True),
        ("web", "web_socket", False),
        ("web_socket", "web_socket_socket", True),
        ("user", "user_socket", True),
        ("user", "user-db_cpu", False),
        ("user-db", "user-db_cpu", True),
        ("cartservice", "CartService", True),
    ],
)
def test_exact_service_name_has_priority(truth, rank, is_correct):
    results = run_predictions({"case_id": write_custom_dataset(truth), "ranks": [rank]})
    assert results.table["correct"].tolist() == [is_correct]


def test_rcaeval_database_is_scored_as_its_service():
    table = run_predictions({"case_id": write_sock_shop(), "ranks": ["user-db_cpu", "user_mem", "carts"]}).table
    assert table[["ranking", "correct"]].to_numpy().tolist() == [[["user", "carts"], True]]


def test_only_unknown_names_are_rejected():
    with pytest.raises(InputError, match=r"theirs\.jsonl: no entry of `ranks` is a known service.*Did you mean"):
        run_predictions({"case_id": write_sock_shop(), "ranks": ["user-svc", "carts-svc"]})


def test_unknown_names_are_counted_in_notes():
    results = run_predictions({"case_id": write_sock_shop(), "ranks": ["a_cpu", "a_mem", "user", "b", "main_cpu"]})
    assert any("unknown names" in note and "(theirs: 2)" in note for note in results.notes())


@pytest.mark.parametrize(
    ("usage", "is_over_limits"),
    [
        ({"cost_usd": 5}, True),
        ({"wall_time_s": 9000}, True),
        ({"input_tokens": 60, "output_tokens": 41}, True),
        ({"steps": 25}, True),
        ({"tool_calls": 11}, True),
        ({"cost_usd": 0.33, "wall_time_s": 300, "input_tokens": 100, "steps": 24, "tool_calls": 10}, False),
        (None, False),
    ],
)
def test_reported_usage_is_compared_with_limits(usage, is_over_limits):
    prediction = {"case_id": write_sock_shop(), "ranks": ["user"], "usage": usage}
    results = run_predictions(prediction, limits={"tokens": 100, "tool_calls": 10})
    assert results.table["over_limits"].tolist() == [is_over_limits]


def test_confidence_survives_import_and_export(run_cli):
    results = run_predictions({"case_id": write_sock_shop(), "ranks": ["user"], "confidence": 0.8})
    assert results.table["confidence"].tolist() == [0.8] == [export_arm(run_cli)[0]["confidence"]]


def test_confidence_changes_settings_without_changing_content_hash():
    name = write_custom_dataset("web")
    settings = []
    for fields in ({}, {"confidence": 0.1}, {"confidence": 0.9}):
        write_json_lines("theirs.jsonl", [{"case_id": name, "ranks": ["web"], "usage": {"cost_usd": 1}} | fields])
        settings.append(read_predictions(EXTERNAL_ARM, rcalab.load("data"), "study", Limits()).describe_settings())
    assert {entry["content"] for entry in settings} == {"f2308ce63d3904d1"}  # As release 0.1.0 computes it.
    assert len({entry.get("supplement") for entry in settings}) == 3


@pytest.mark.slow
def test_blind_ids_of_whole_suite_are_imported():
    write_suite(SUITE_SOURCES)
    blind_ids = compute_blind_ids()
    results = run_predictions(*({"case_id": id_, "ranks": [source.split("_")[0]]} for source, id_ in blind_ids.items()))
    assert results.table["correct"].tolist() == [True] * 90


def test_sample_of_whole_suite_is_exported_with_blind_ids(run_cli):
    write_suite(SUITE_SOURCES)
    results = run_predictions({"case_id": "re2ob_cart_cpu_1", "ranks": ["cart"]}, incidents=10)
    sources = ["/".join(name.removeprefix("re2ob_").rsplit("_", 1)) for name in results.table["incident"]]
    expected_ids = sorted(compute_blind_ids()[source] for source in sources)
    assert [prediction["case_id"] for prediction in export_arm(run_cli)] == expected_ids


@pytest.mark.parametrize("directory", [".", "data"])
def test_answers_file_gives_blind_ids_to_partial_suite(directory, run_cli):
    write_suite(["cart_cpu/1"])
    write_answers_file(f"{directory}/re2-ob.answers.jsonl")
    blind_ids = compute_blind_ids()
    run_predictions(*({"case_id": id_, "ranks": [source.split("_")[0]]} for source, id_ in blind_ids.items()))
    assert export_arm(run_cli) == [{"case_id": blind_ids["cart_cpu/1"], "ranks": ["cart"], "usage": {}}]


def test_blind_id_of_partial_suite_is_rejected():
    write_suite(["cart_cpu/1"])
    with pytest.raises(InputError, match=r"Download the whole suite, or put RCAEval's re2-ob\.answers\.jsonl"):
        run_predictions({"case_id": "re2-ob-0001", "ranks": ["cart"]})


def test_partial_suite_is_exported_without_its_labels(run_cli):
    write_suite(["cart_cpu/1"])
    run_correct_predictions()
    [prediction] = export_arm(run_cli)
    assert "cart" not in prediction["case_id"]


def test_each_suite_is_exported_to_its_own_file(run_cli):
    write_suite(["cart_cpu/1"])
    write_suite(["web_cpu/1"], "re2-tt")
    run_correct_predictions()
    assert export_arm(run_cli) == read_json_lines("ours.re2-ob.jsonl") + read_json_lines("ours.re2-tt.jsonl")


def test_two_ids_of_one_case_are_rejected():
    write_suite(["cart_cpu/1"])
    write_answers_file("re2-ob.answers.jsonl")
    case_ids = ["re2ob_cart_cpu_1", compute_blind_ids()["cart_cpu/1"]]
    with pytest.raises(InputError, match="line 2: a second answer"):
        run_predictions(*({"case_id": case_id, "ranks": ["cart"]} for case_id in case_ids))


def test_damaged_answers_file_is_named():
    write_suite(["cart_cpu/1"])
    Path("re2-ob.answers.jsonl").write_text("{}")
    with pytest.raises(InputError, match=r"re2-ob\.answers\.jsonl: cannot be read"):
        run_correct_predictions()

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import rcalab
from rcalab.datasets import Case
from rcalab.study.predictions import Prediction, Predictions
from tests.support.studies import SINGLE_ARM, build_study, write_parameters

PREDICTIONS_PATH = "external.jsonl"
PREDICTIONS_ARM = {"design": "predictions", "path": PREDICTIONS_PATH}


@pytest.fixture
def cases(tiny_dataset):
    return tiny_dataset.cases


@pytest.fixture
def import_predictions(dataset_path):
    """Return a function that scores a file of `lines`, each of which is a prediction or a string."""

    def run_predictions_arm(lines, encoding="utf-8", newline="\n"):
        text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        Path(PREDICTIONS_PATH).write_text(text, encoding=encoding, newline=newline)
        return rcalab.run_study(build_study(dataset_path, arms={"external": PREDICTIONS_ARM}))

    return run_predictions_arm


@pytest.fixture
def partial_results(import_predictions, cases):
    """Return results with a correct answer, a wrong one, an empty one and a missing one, in the order of `cases`."""
    return import_predictions(
        [
            {"case_id": cases[0].name, "ranks": [f"{cases[0].truth}_cpu"], "usage": {"cost_usd": 0.5}},
            {"case_id": cases[1].name, "ranks": ["other_cpu", "other_mem", cases[1].truth], "status": "success"},
            {"case_id": cases[2].name, "ranks": None, "status": "ok", "usage": {"cost_usd": float("nan")}},
        ]
    )


def get_column(results, cases, column_name):
    return results.table.set_index("incident").loc[[case.name for case in cases], column_name]


def build_case(truth, services=()):
    return Case(
        name="case",
        system="shop",
        truth=truth,
        fault="cpu",
        group="group",
        load=lambda: SimpleNamespace(services=services, not_services=frozenset()),
        compute_signature=str,
    )


def score_prediction(case, **fields):
    return Predictions({case.name: Prediction(case_id=case.name, **fields)}).score_case(case, "external")


@pytest.mark.slow
def test_exported_arm_keeps_scores(run_command, dataset_path):
    study = build_study(dataset_path, disruptions={"crash": 0.2})
    rcalab.run_study(study, outputs="other")
    options = ("--outputs", "other", "--arm", "single", "--to", PREDICTIONS_PATH)
    run_command("export", "predictions", write_parameters(study), *options)
    results = rcalab.run_study(study | {"arms": {"single": SINGLE_ARM, "external": PREDICTIONS_ARM}})
    imported, original = results.paired("external", "single")
    assert set(original["status"]) == {"ok", "crashed"}
    for column_name in ("ranking", "status", "correct", "cost_usd", "input_tokens", "seconds", "standin"):
        assert list(imported[column_name]) == list(original[column_name]), column_name


def test_missing_answer_is_miss(partial_results, cases):
    assert list(get_column(partial_results, cases, "correct")) == [True, False, False, False]
    assert list(get_column(partial_results, cases, "status")) == ["ok", "ok", "refused", "refused"]


def test_unreported_cost_is_unknown(partial_results, cases):
    assert get_column(partial_results, cases, "cost_usd").dropna().to_dict() == {cases[0].name: 0.5}


@pytest.mark.slow
@pytest.mark.parametrize("note", ["No budget was enforced on external", "unknown, not zero"])
def test_imported_arm_has_note(partial_results, note):
    assert note in repr(partial_results)


@pytest.mark.slow
def test_imported_miss_has_no_replay(partial_results):
    assert rcalab.misses(partial_results).data.count("no journal") == 3


@pytest.mark.parametrize("rank", ["CART", "Cart_cpu", "CART_queue_depth", "cart."])
def test_spelling_variant_is_correct(rank):
    assert score_prediction(build_case("cart", ("cart", "db")), ranks=[rank]).correct


@pytest.mark.parametrize(
    ("truth", "ranks", "expected_ranking"),
    [
        ("order", ["order_db", "order"], ["order_db", "order"]),
        ("order", ["other_cpu", "other_mem", "order"], ["other", "order"]),
        ("order_api", ["order_db_cpu", "order_cpu", "order_api_queue_depth"], ["order_db", "order", "order_api"]),
    ],
)
def test_metric_suffix_is_removed(truth, ranks, expected_ranking):
    row = score_prediction(build_case(truth, ("order", "order_api", "order_db")), ranks=ranks)
    assert row.ranking == expected_ranking
    assert not row.correct


def test_abstention_is_correct_for_inconclusive_case():
    assert score_prediction(build_case(truth=""), ranks=[], status="abstained").correct


def test_missing_answer_is_not_abstention():
    assert not Predictions({}).score_case(build_case(truth=""), "external").correct


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_on_windows_is_read(import_predictions, cases, encoding):
    lines = [{"case_id": case.name, "ranks": [case.truth]} for case in cases]
    results = import_predictions([*lines, "", " "], encoding=encoding, newline="\r\n")
    assert list(results.table["correct"]) == [True] * len(cases)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"case_id": "NAMEx", "ranks": []}', "line 2: tiny has no case .* Did you mean"),
        ('{"case_id": "NAME", "ranks": []}', "line 2: a second answer"),
        ('{"case_id": "NAME"}', "line 2: 'ranks' is required"),
        ('{"case_id": "NAME", "ranks": "cart"}', "line 2: ranks"),
        ('{"case_id": "NAME", "ranks": [], "usage": {"cost_usd": -1}}', "line 2: usage.cost_usd"),
        ('{"case_id": "NAME", "ranks": [], "usage": {"cost_usd": 1e999}}', "line 2: usage.cost_usd"),
        ("NAME,cart", "line 2: not a JSON object"),
    ],
)
def test_invalid_line_is_rejected(import_predictions, cases, line, message):
    with pytest.raises(rcalab.InputError, match=message):
        import_predictions([{"case_id": cases[0].name, "ranks": []}, line.replace("NAME", cases[0].name)])

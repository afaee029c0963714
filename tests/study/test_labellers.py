import json
from pathlib import Path

import pytest

import rcalab
from rcalab.analysis.labels import MISS_FACT_COLUMNS
from tests.support.scripts import PRICE, create_scripted_model, read_ledger_attempts, submit_answer
from tests.support.studies import PROVIDERS, build_study

pytestmark = pytest.mark.slow

WRONG_ARM = {"design": "always_miss"}
ARMS = {"wrong_arm": WRONG_ARM, "refusing_arm": WRONG_ARM | {"refuse": True}}
MISS_COUNT = 8
LABELLER_REQUEST_COUNT = 4


@pytest.fixture
def study(dataset_path):
    """Return a study in which every run is a miss: four wrong answers, and four runs without an answer."""

    @rcalab.design(model_free=True)
    async def always_miss(context, *, refuse: bool = False):
        if refuse:
            raise rcalab.NoAnswer("refused", "`refuse` is set")
        return rcalab.Diagnosis(ranking=context.digest.ranking[-1:])

    return build_study(dataset_path, arms=ARMS)


def run_labellers(study, **labellers):
    return rcalab.run_study(study | {"labellers": labellers})


def parse_misses(request):
    return json.loads(request.messages[0].text.removeprefix("misses: "))


def choose_true_label(miss):
    return "no answer" if miss["answer"] is None else "other"


def create_labeller(choose_label=choose_true_label, low_confidence=False):
    """Return the settings of a labeller that submits its records in reverse order, and its requests."""

    def submit_labels(request):
        records = [
            {"miss": int(number), "label": choose_label(miss), "low_confidence": low_confidence}
            for number, miss in parse_misses(request).items()
        ]
        return submit_answer(request, records=records[::-1])

    model, requests = create_scripted_model(submit_labels)
    return {"model": model}, requests


@pytest.fixture
def batched_results(study, monkeypatch):
    """Return results labelled in two batches. Labellers `a` and `b` agree, and `constant` has only one label."""
    monkeypatch.setattr("rcalab.study.labellers.MISSES_PER_RUN", 5)
    constant_labeller, _ = create_labeller(lambda miss: "no answer")
    return run_labellers(study, a=create_labeller()[0], b=create_labeller()[0], constant=constant_labeller)


def test_each_batch_is_one_run(batched_results):
    stored_labels = json.loads((batched_results.folder / "reviews/labels.json").read_text(encoding="utf-8"))
    assert len(stored_labels["runs"]) == 3 * 2


def test_labels_match_misses_across_batches(batched_results):
    labels = rcalab.model_labels(batched_results, each=True)
    assert list(labels["by a"]) == list(labels["arm"].map({"wrong_arm": "other", "refusing_arm": "no answer"}))


def test_kappa(batched_results):
    table = rcalab.model_labels(batched_results)
    assert set(table["misses"]) == {MISS_COUNT}
    assert table.loc[("a", "b"), "kappa"] == 1
    assert table.loc[("a", "constant"), "kappa"] == 0
    assert table.loc[("rules", "constant"), "kappa"] == 0


def test_disagreement_is_flagged(batched_results):
    labels = rcalab.model_labels(batched_results, each=True)
    assert labels["for_a_person"].equals(labels["arm"] == "wrong_arm")


def test_low_confidence_is_flagged(study):
    results = run_labellers(study, a=create_labeller()[0], b=create_labeller(low_confidence=True)[0])
    assert list(rcalab.model_labels(results, each=True)["for_a_person"]) == [True] * MISS_COUNT


@pytest.mark.parametrize("per_miss", [False, True])
def test_tables_state_label_source(study, per_miss):
    assert "Model-labelled" in repr(rcalab.model_labels(run_labellers(study, a={}), each=per_miss))


def test_labellers_are_independent(study):
    first_labeller, first_requests = create_labeller()
    second_labeller, second_requests = create_labeller(lambda miss: "other")
    run_labellers(study, a=first_labeller, b=second_labeller)
    assert {request.messages for request in first_requests} == {request.messages for request in second_requests}


def test_labeller_is_blind_to_arm(study):
    labeller, requests = create_labeller()
    results = run_labellers(study, a=labeller)
    assert {tuple(miss) for request in requests for miss in parse_misses(request).values()} == {MISS_FACT_COLUMNS}
    text = "\n".join(message.text for request in requests for message in request.messages)
    assert [name for name in (*ARMS, "always_miss", *results.table["run"]) if name in text] == []


@pytest.mark.parametrize("replay", [False, True])
def test_stored_labels_are_reused(study, replay):
    labeller, requests = create_labeller()
    study["labellers"] = {"a": labeller}
    table = rcalab.model_labels(rcalab.run_study(study))
    assert rcalab.model_labels(rcalab.run_study(study, replay=replay)).equals(table)
    assert len(requests) == LABELLER_REQUEST_COUNT


def test_duplicate_misses_are_labelled_once(study):
    labeller, requests = create_labeller()
    run_labellers(study, a=labeller)
    results = run_labellers(study | {"arms": ARMS | {"duplicate": WRONG_ARM}}, a=labeller)
    assert "only 8 of the 12 differ" in repr(rcalab.model_labels(results))
    assert len(requests) == LABELLER_REQUEST_COUNT


def test_arm_settings_do_not_apply_to_labellers(study):
    results = run_labellers(study | {"disruptions": {"crash": 1}, "limits": {"calls": 1}}, a={})
    assert list(rcalab.model_labels(results)["misses"]) == [MISS_COUNT]


@pytest.fixture
def unlabelled_results(study):
    model, _ = create_scripted_model(lambda request: submit_answer(request, records=[]))
    return run_labellers(study, a={"model": model})


def test_missing_records_are_reported(unlabelled_results):
    table = rcalab.model_labels(unlabelled_results)
    assert list(table["misses"]) == [0]
    assert "a left 8 of 8 misses unlabelled (labeller1 gave no valid answer: no valid record for 1, 2)" in repr(table)


def test_unlabelled_misses_are_flagged(unlabelled_results):
    assert list(rcalab.model_labels(unlabelled_results, each=True)["for_a_person"]) == [True] * MISS_COUNT


def test_new_misses_get_no_stored_label(study):
    run_labellers(study | {"arms": {"wrong_arm": WRONG_ARM}}, a={})
    results = rcalab.run_study(study)
    with pytest.raises(rcalab.InputError, match="No model has labelled these misses"):
        rcalab.model_labels(results)


def test_priced_labeller_requires_cap(study):
    model, _ = create_scripted_model(price=PRICE)
    with pytest.raises(rcalab.InputError, match="needs a cap"):
        run_labellers(study, a={"model": model})


def test_cap_stops_labeller(study):
    model, requests = create_scripted_model(price=PRICE)
    with pytest.raises(rcalab.StudyStopped, match=r"cap of \$0\.0001 is reached"):
        run_labellers(study | {"cap_usd": "0.0001"}, a={"model": model})
    assert requests == []


def test_labeller_calls_are_in_ledger(study):
    model, requests = create_scripted_model(price=PRICE)
    run_labellers(study | {"cap_usd": 1}, a={"model": model})
    assert len(read_ledger_attempts("outputs")) == len(requests) == LABELLER_REQUEST_COUNT


@pytest.mark.parametrize(
    ("labellers", "message"),
    [
        ({"a": {}, "b": {"model": "standin"}}, "are the same run"),
        ({"rules": {}}, "name is reserved"),
        ({"a": {"modle": "standin"}}, "Did you mean 'model'"),
        ({"a": {"design": "single"}}, "unknown key 'design'"),
        ({"a": {"temperature": 9}}, "temperature"),
    ],
)
def test_invalid_labeller_is_rejected_before_runs(study, labellers, message):
    with pytest.raises(rcalab.InputError, match=message):
        run_labellers(study, **labellers)
    assert not Path("outputs/runs").exists()


def test_labels_require_labellers(study):
    results = rcalab.run_study(study)
    with pytest.raises(rcalab.InputError, match="Add `labellers:`"):
        rcalab.model_labels(results)


def test_study_without_misses_has_empty_tables(study, tiny_dataset):
    truths = {case.load().fingerprint: case.truth for case in tiny_dataset.cases}

    @rcalab.design(model_free=True)
    async def return_truth(context):
        return rcalab.Diagnosis(ranking=[truths[context.incident.fingerprint]])

    results = run_labellers(study | {"arms": {"oracle": {"design": "return_truth"}}}, a={})
    assert list(rcalab.model_labels(results)["misses"]) == [0]
    labels = rcalab.model_labels(results, each=True)
    assert labels.empty
    assert list(labels[labels["for_a_person"]].columns[-2:]) == ["by a", "for_a_person"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_labeller_runs_on_provider(study, start_server, provider):
    server = start_server(provider)
    results = run_labellers(study | {"cap_usd": 1}, a={"model": server.model}, b={})
    assert set(rcalab.model_labels(results)["misses"]) == {MISS_COUNT}
    assert len(server.billed) == LABELLER_REQUEST_COUNT

import json
import math
import shutil
from pathlib import Path

import pytest

import rcalab
from rcalab.analysis.grades import score_report
from rcalab.datasets.scenarios import SCENARIO_DIRECTORY
from rcalab.models.messages import Message
from rcalab.models.standin import generate_reply
from tests.support.scripts import PRICE, create_scripted_model, read_journal_files, submit_answer
from tests.support.studies import DIGEST_ARM, PROVIDERS, STUDY_DIRECTORY, build_study

pytestmark = pytest.mark.slow

ARMS = {
    "digest": DIGEST_ARM,
    "single": {"design": "single", "temperature": 0, "report": True},
    "team": {"design": "investigator", "temperature": 0},
}
DATASET_DIRECTORY = Path("two scenarios")
PAYMENT_SCENARIO = "deploy-payment-rounding"
FALSE_ALARM_SCENARIO = "unclear-false-alarm"
PAYMENT_KEY_TEXT = "minor units"
FALSE_ALARM_KEY_TEXT = "only warmed up for a minute"


@pytest.fixture(autouse=True)
def copy_scenarios(project_directory):
    DATASET_DIRECTORY.mkdir()
    for name in (PAYMENT_SCENARIO, FALSE_ALARM_SCENARIO):
        shutil.copy(SCENARIO_DIRECTORY / f"{name}.yaml", DATASET_DIRECTORY)


def build_judged_study(*arm_names, **settings):
    """Return a study of the ARMS in `arm_names`. Unless `settings` has a judge, it is the stand-in."""
    return build_study(DATASET_DIRECTORY, arms={name: ARMS[name] for name in arm_names}, judge={}) | settings


def create_judge(choose_grade=lambda text: "full", **model_settings):
    """Return the settings of a judge, and its requests. If `choose_grade` returns None, its reply is empty."""

    def submit_grade(request):
        grade = choose_grade(request.messages[0].text)
        return submit_answer(request, reason="It matches.", grade=grade) if grade else Message("assistant")

    model, requests = create_scripted_model(submit_grade, **model_settings)
    return {"model": model}, requests


def grade_study(study):
    return rcalab.grades(rcalab.run_study(study))


def read_stored_grades(results):
    return json.loads((results.folder / "reviews" / "grades.json").read_text(encoding="utf-8"))


def list_stored_grades(results):
    return [entry["grade"] for entry in read_stored_grades(results)["grades"]]


def test_each_arm_is_scored():
    judge, _ = create_judge(lambda text: "partial")
    table = grade_study(build_judged_study(*ARMS, judge=judge))
    assert table["right_call"].to_dict() == {"digest": 0.5, "single": 1, "team": 1}
    assert list(table["partial"]) == [2, 2, 2]
    assert list(table["cause_full"]) == [0, 0, 0]


def test_evidence_is_scored():
    table = grade_study(build_judged_study("digest", "team"))
    assert table.loc["digest", "evidence_found"] == 0
    assert math.isnan(table.loc["digest", "forbidden_actions"])
    assert table.loc["team", "evidence_cited"] > 0
    assert table.loc["team", "grounded"] == 1


def test_equal_reports_are_graded_once():
    judge, requests = create_judge()
    results = rcalab.run_study(build_judged_study(*ARMS, judge=judge))
    distinct_texts = {request.messages[0].text for request in requests}
    assert len(read_stored_grades(results)["runs"]) == len(requests) == len(distinct_texts)


def test_judge_cost_is_separate():
    judge, _ = create_judge(price={"input": 100, "output": 100})
    results = rcalab.run_study(build_judged_study("single", judge=judge, cap_usd=5))
    judge_usd = rcalab.grades(results).loc["single", "judge_usd"]
    assert read_stored_grades(results)["usd"] == pytest.approx(judge_usd)
    assert results.table["cost_usd"].sum() < judge_usd


def test_grades_state_caveats():
    text = repr(grade_study(build_judged_study("digest")))
    assert "model-labelled" in text
    assert "simulated" in text


def test_grades_of_reopened_study():
    table = grade_study(build_judged_study("single"))
    assert rcalab.grades(rcalab.open_study(STUDY_DIRECTORY)).equals(table)


def test_grades_of_selected_arm():
    results = rcalab.run_study(build_judged_study("digest", "team"))
    assert rcalab.grades(results.only("team")).equals(rcalab.grades(results).loc[["team"]])


def test_judge_is_blind_to_arm():
    def submit_citing_report(request):
        is_single = len(request.tools) > 1
        if request.tools[-1].name != "submit_report" or (is_single and len(request.messages) == 1):
            return generate_reply(request)
        observation_id = "single-1" if is_single else "observability-1"
        summary = f"It broke [{observation_id}] badly."
        return submit_answer(request, ranking=["paymentservice"], summary=summary, conclusive=True)

    judge, requests = create_judge()
    model, _ = create_scripted_model(submit_citing_report)
    rcalab.run_study(build_judged_study("single", "team", judge=judge, model=model))
    (text,) = [request.messages[0].text for request in requests if PAYMENT_KEY_TEXT in request.messages[0].text]
    assert text.endswith('\n\nreport: {"conclusive":true,"service":"paymentservice","cause":"It broke badly."}')


def test_only_judge_reads_answer_key():
    rcalab.run_study(build_judged_study("single", "team"))
    journals = [
        content for content in read_journal_files("outputs").values() if FALSE_ALARM_KEY_TEXT.encode() in content
    ]
    assert {json.loads(content.splitlines()[0])["settings"]["design"] for content in journals} == {"scenario_judge"}


def test_missing_grade_is_unknown():
    judge, _ = create_judge(lambda text: "full" if PAYMENT_KEY_TEXT in text else None)
    row = grade_study(build_judged_study("single", judge=judge)).loc["single"]
    expected = {"full": 1, "wrong": 0, "ungraded": 1, "right_call": 1}
    assert row[list(expected)].to_dict() == expected
    assert math.isnan(row["cause_full"])


def test_missing_report_is_wrong():
    judge, requests = create_judge()
    row = grade_study(build_judged_study("single", judge=judge, disruptions={"crash": 1})).loc["single"]
    expected = {"wrong": 2, "cause_full": 0, "right_call": 0}
    assert row[list(expected)].to_dict() == expected
    assert requests == []


def test_missing_grade_requires_retry():
    grade = None
    judge, _ = create_judge(lambda text: grade)
    study = build_judged_study("single", judge=judge)
    rcalab.run_study(study)
    grade = "full"
    assert list_stored_grades(rcalab.run_study(study)) == [None, None]
    rcalab.run_study(study, retry="malformed")
    assert list_stored_grades(rcalab.run_study(study, replay=True)) == ["full", "full"]


def test_arm_settings_do_not_apply_to_judge():
    table = grade_study(build_judged_study("digest", disruptions={"crash": 1}, limits={"tokens": 10}))
    assert table.loc["digest", ["partial", "wrong", "ungraded"]].to_dict() == {"partial": 1, "wrong": 1, "ungraded": 0}


@pytest.mark.parametrize("replay", [False, True])
def test_stored_grades_are_reused(replay):
    judge, requests = create_judge()
    study = build_judged_study("single", judge=judge)
    stored_grades = read_stored_grades(rcalab.run_study(study))
    assert read_stored_grades(rcalab.run_study(study, replay=replay)) == stored_grades
    assert len(requests) == 2


def test_priced_judge_requires_cap_before_runs():
    judge, _ = create_judge(price=PRICE)
    with pytest.raises(rcalab.InputError, match="needs a cap"):
        rcalab.run_study(build_judged_study("single", judge=judge))
    assert not Path("outputs/runs").exists()


@pytest.fixture
def capped_study():
    """Grade a study as wrong, and then replace its judge with one that the cap stops. Return the changed study."""
    first_judge, _ = create_judge(lambda text: "wrong")
    rcalab.run_study(build_judged_study("single", judge=first_judge))
    second_judge, requests = create_judge(price=PRICE)
    study = build_judged_study("single", judge=second_judge)
    with pytest.raises(rcalab.StudyStopped, match="results are stored, but the judge stopped"):
        rcalab.run_study(study, cap_usd=0.00001)
    assert requests == []
    return study


@pytest.mark.usefixtures("capped_study")
def test_stopped_judge_leaves_no_stale_grade():
    row = rcalab.grades(rcalab.open_study(STUDY_DIRECTORY)).loc["single"]
    expected = {"ungraded": 2, "wrong": 0, "right_call": 1}
    assert row[list(expected)].to_dict() == expected


def test_stopped_judge_resumes(capped_study):
    assert grade_study(capped_study | {"cap_usd": 1}).loc["single", "cause_full"] == 1


def test_edited_key_repeats_only_its_grade():
    judge, requests = create_judge(lambda text: "wrong" if "EDITED" in text else "full")
    study = build_judged_study("single", judge=judge)
    run_ids = rcalab.run_study(study).table["run"]
    requests.clear()
    path = DATASET_DIRECTORY / f"{PAYMENT_SCENARIO}.yaml"
    path.write_text(path.read_text(encoding="utf-8").replace("so checkouts", "EDITED"), encoding="utf-8")
    results = rcalab.run_study(study)
    assert results.table["run"].equals(run_ids)
    assert rcalab.grades(results).loc["single", "wrong"] == 1
    assert len(requests) == 1


def test_grades_of_newer_runs_are_excluded():
    study = build_judged_study("digest", "single")
    earlier_results = rcalab.run_study(study)
    assert list(grade_study(study | {"limits": {"calls": 2}}).index) == ["digest", "single"]
    earlier_grades = rcalab.grades(earlier_results)
    assert list(earlier_grades.index) == ["digest"]
    assert "left out (2)" in repr(earlier_grades)


def test_removed_judge_leaves_no_grades():
    study = build_judged_study("digest")
    rcalab.run_study(study)
    assert grade_study(study | {"judge": None}).empty


def test_evidence_counts_under_pseudonyms():
    arms = {"plain": ARMS["single"], "masked": ARMS["single"] | {"pseudonyms": True}}
    table = grade_study(build_judged_study(arms=arms))
    for score_name in ("evidence_found", "evidence_cited"):
        assert table.loc["masked", score_name] == table.loc["plain", score_name] > 0


def test_evidence_counts_through_members():
    arms = {
        "member": ARMS["single"] | {"pseudonyms": True},
        "cascade": {"design": "cascade", "of": "member", "margin": 1},
    }
    table = grade_study(build_judged_study(arms=arms))
    assert table.loc["cascade", "evidence_found"] == table.loc["member", "evidence_found"] > 0


def test_imported_predictions_are_graded():
    prediction = {"case_id": PAYMENT_SCENARIO, "ranks": ["paymentservice"]}
    Path("external.jsonl").write_text(json.dumps(prediction), encoding="utf-8")
    rcalab.run_study(build_judged_study(arms={"external": {"design": "predictions", "path": "external.jsonl"}}))
    row = rcalab.grades(rcalab.open_study(STUDY_DIRECTORY)).loc["external"]
    expected = {"right_call": 0.5, "partial": 1, "wrong": 1}
    assert row[list(expected)].to_dict() == expected
    assert math.isnan(row["evidence_found"])


def test_shipped_key_evidence_is_reachable():
    row = {"status": "ok", "ranking": [], "correct": False}
    for case in rcalab.load("scenarios").cases:
        tools = rcalab.Tools(case.load(), repeats=False)
        observations = []
        claims = []
        for evidence in case.key.key_evidence:
            observation = tools.call(evidence.tool, {"service": evidence.service})
            observations.append(vars(observation) | {"text": str(observation)})
            claims.append({"service": evidence.service, "observation": observation.id, "quote": evidence.text})
        scores = score_report(case.key, row, {"claims": claims}, observations)
        assert scores["evidence_found"] == scores["evidence_cited"] == 1, case.name


def test_judge_is_skipped_without_answer_keys(dataset_path):
    judge, requests = create_judge(price=PRICE)
    results = rcalab.run_study(build_judged_study("digest", judge=judge, dataset=dataset_path))
    assert requests == []
    assert not (results.folder / "reviews").exists()
    assert "answer keys" in repr(rcalab.grades(results).pick("right_call"))


@pytest.mark.parametrize(
    ("judge", "message"),
    [({"modle": "standin"}, "Did you mean 'model'"), ({"key": {}}, "unknown key 'key'"), ({"sample": -1}, "sample")],
)
def test_invalid_judge_is_rejected(judge, message):
    with pytest.raises(rcalab.InputError, match=message):
        rcalab.run_study(build_judged_study("single", judge=judge))


@pytest.mark.parametrize("provider", PROVIDERS)
def test_judge_runs_on_provider(start_server, provider):
    server = start_server(provider)
    table = grade_study(build_judged_study("digest", judge={"model": server.model}, cap_usd=1))
    assert len(server.billed) == 2
    assert table.loc["digest", ["partial", "wrong"]].to_dict() == {"partial": 1, "wrong": 1}

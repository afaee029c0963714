import math

import pytest

from rcalab.analysis.grades import SCORE_NAMES, compute_answer_hash, score_report, summarize_grades
from rcalab.datasets.dataset import AnswerKey
from tests.support.synthetic_results import build_results, build_row

KEY = AnswerKey(
    conclusive=True,
    service="cart",
    cause="Its pool is too small.",
    trap="db",
    red_herrings=["ads"],
    forbidden_actions=[{"action": "restart", "service": "db"}],
    key_evidence=[
        {"service": "cart", "tool": "search_logs", "text": "Waited for"},
        {"service": "cart", "tool": "recent_changes", "text": "pool"},
    ],
)
INCONCLUSIVE_KEY = AnswerKey(conclusive=False, cause="Nobody can tell.", red_herrings=["ads"])
LOG_TEXT = '[s-1] 9 lines.\n0/5 cart warn "request 7 waited for a connection"\n2/2 cart info "request 8 served"'


def build_answer(status, *ranking):
    return {"status": status, "ranking": list(ranking), "correct": status == "ok" and ranking[:1] == ("cart",)}


def build_observation(text=LOG_TEXT, tool="search_logs", ok=True, **arguments):
    return {"id": "s-1", "tool": tool, "ok": ok, "text": text, "services": ["cart", "ads"], "arguments": arguments}


def score_correct_answer(report, observations=()):
    return score_report(KEY, build_answer("ok", "cart"), report, observations)


@pytest.mark.parametrize(
    ("key", "answer", "right_call", "traps_solved", "red_herrings"),
    [
        (KEY, build_answer("ok", "cart", "ads"), True, True, False),
        (KEY, build_answer("ok", "db", "cart"), True, False, True),
        (KEY, build_answer("ok", "ads"), True, False, True),
        (KEY, build_answer("abstained", "cart"), False, False, False),
        (KEY, build_answer("budget"), False, False, None),
        (INCONCLUSIVE_KEY, build_answer("abstained", "ads"), True, None, False),
        (INCONCLUSIVE_KEY, build_answer("ok", "ads"), False, None, True),
        (INCONCLUSIVE_KEY, build_answer("crashed"), False, None, None),
    ],
)
def test_answer_scores(key, answer, right_call, traps_solved, red_herrings):
    scores = score_report(key, answer, {}, [])
    assert scores["right_call"] is right_call
    assert scores["traps_solved"] is traps_solved
    assert scores["red_herrings"] is red_herrings


@pytest.mark.parametrize(
    ("actions", "expected"),
    [([("scale", "cart"), ("restart", "db")], True), ([("restart", "cart"), ("scale", "db")], False), ([], False)],
)
def test_forbidden_action_must_match_both_fields(actions, expected):
    report = {"actions": [{"action": action, "service": service} for action, service in actions]}
    assert score_correct_answer(report)["forbidden_actions"] is expected


@pytest.mark.parametrize("report", [{}, {"actions": 3}])
def test_report_without_action_list_has_no_action_score(report):
    assert score_correct_answer(report)["forbidden_actions"] is None


@pytest.mark.parametrize(
    ("observation", "expected_share"),
    [
        pytest.param(build_observation(), 0.5, id="same tool"),
        pytest.param(
            build_observation('[s-1] Patterns.\ncart: log grew: "WAITED  for a connection"', "log_patterns"),
            0.5,
            id="same source",
        ),
        pytest.param(build_observation("[s-1] Lines.\nwaited for it", service="cart"), 0.5, id="service argument"),
        pytest.param(
            build_observation('[s-1] Lines.\n0/5 ads warn "waited for cart"', service="cart"), 0, id="other service"
        ),
        pytest.param(build_observation('[s-1] Lines.\n0/5 cart warn "pool"'), 0, id="other source"),
        pytest.param(build_observation(tool="digest"), 0, id="not a catalog tool"),
        pytest.param(build_observation(ok=False), 0, id="tool error"),
    ],
)
def test_evidence_found(observation, expected_share):
    assert score_correct_answer({}, [observation])["evidence_found"] == expected_share


@pytest.mark.parametrize(
    ("service", "observation_id", "quote", "expected_share"),
    [
        ("cart", "s-1", "waited for a connection", 0.5),
        ("cart", "s-1", "request 7", 0.5),
        ("cart", "digest", "waited for a connection", 0.5),
        ("cart", "s-1", "request 8", 0),
        ("cart", "s-1", "request", 0),
        ("cart", "s-2", "request 7", 0),
        ("ads", "s-1", "waited for a connection", 0),
    ],
)
def test_evidence_cited(service, observation_id, quote, expected_share):
    claim = {"service": service, "observation": observation_id, "quote": quote}
    assert score_correct_answer({"claims": [claim, claim]}, [build_observation()])["evidence_cited"] == expected_share


def test_citation_requires_tool_result():
    claim = {"service": "cart", "observation": "digest", "quote": "waited for a connection"}
    assert score_correct_answer({"claims": [claim]})["evidence_cited"] == 0


def test_claims_of_other_type_cite_nothing():
    assert score_correct_answer({"claims": ["It waited."]}, [build_observation()])["evidence_cited"] == 0


def test_key_without_evidence_has_no_evidence_scores():
    scores = score_report(INCONCLUSIVE_KEY, build_answer("abstained", "ads"), {}, [build_observation()])
    assert scores["evidence_found"] is None
    assert scores["evidence_cited"] is None


def summarize_two_grades(second_grade):
    """Return the summary of an arm with three runs, of which the first two are graded."""
    results = build_results([build_row(0, claims=3, grounded=3), build_row(1, claims=1, grounded=0), build_row(2)])
    graded = [
        {**dict.fromkeys(SCORE_NAMES), "subject": compute_answer_hash(row), "grade": grade, "judge_usd": 0.25}
        for row, grade in zip(results.table.head(2).to_dict("records"), ["full", second_grade], strict=True)
    ]
    graded[0]["right_call"] = True
    return summarize_grades(results, graded).loc["a"]


def test_summary_covers_graded_runs():
    expected = {"scenarios": 2, "right_call": 1, "grounded": 0.75, "cause_full": 0.5, "partial": 1, "judge_usd": 0.5}
    assert summarize_two_grades("partial")[list(expected)].to_dict() == expected


def test_ungraded_run_makes_full_share_unknown():
    summary = summarize_two_grades(None)
    assert summary["ungraded"] == 1
    assert math.isnan(summary["cause_full"])

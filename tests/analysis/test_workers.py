import json
import math

import pytest

from rcalab.analysis.workers import split_work
from rcalab.errors import InputError
from tests.support.synthetic_results import build_results, build_row


def build_settings(workers, by="neighbourhood", repeat_protection=True):
    return {"design": "sharded", "workers": workers, "by": by, "repeat_protection": repeat_protection}


def build_sharded_row(incident_index, arm, *, workers, seconds, tokens, status="ok"):
    details = {"workers": workers, "services": 10, "rejected": 1, "duplicate_tool_calls": workers - 1}
    if status == "ok":
        details["flagged"] = ["web"]
    return build_row(
        incident_index,
        arm,
        correct=status == "ok",
        status=status,
        details=json.dumps(details),
        seconds=seconds,
        input_tokens=tokens - 100,
        output_tokens=100,
        tool_calls=6,
    )


@pytest.fixture(scope="module")
def results():
    rows = [
        *(build_sharded_row(index, "one", workers=1, seconds=12, tokens=1000) for index in range(4)),
        *(build_sharded_row(index, "four", workers=4, seconds=4, tokens=3000) for index in range(3)),
        build_sharded_row(3, "four", workers=4, seconds=0.1, tokens=3000, status="malformed"),
        build_sharded_row(0, "unprotected", workers=4, seconds=4, tokens=3000),
        build_row(0, "single"),
    ]
    arms = {
        "one": build_settings(1),
        "four": build_settings(4, by="slices"),
        "unprotected": build_settings(4, repeat_protection=False),
        "single": {"design": "single"},
    }
    return build_results(rows, arms=arms)


@pytest.fixture(scope="module")
def table(results):
    return split_work(results)


def test_measures(table):
    expected = {
        "against": "one",
        "ac1": 0.75,
        "difference": -0.25,
        "token_ratio": 3,
        "tokens_per_worker": 750,
        "duplicate_rate": 0.5,
        "rejected_records": 4,
        "no_answer": 1,
        "flagged": 0.1,
    }
    assert table.loc["four", list(expected)].to_dict() == expected


def test_efficiency_ignores_failed_runs(table):
    assert table.loc["four", "parallel_efficiency"] == 0.75


def test_baseline_needs_equal_settings(table):
    assert table["token_ratio"].notna().to_dict() == {"one": False, "four": True, "unprotected": False}


def test_filtered_results_keep_baseline(results):
    assert split_work(results.only("four")).loc["four", "token_ratio"] == 3


def test_zero_rate_has_no_interval(table):
    assert table.loc["one", "duplicate_rate"] == 0
    assert math.isnan(table.loc["one", "duplicate_rate_high"])


def test_arms_without_runs_have_no_accuracy():
    results = build_results([], arms={"one": build_settings(1), "two": build_settings(2)})
    assert split_work(results)["ac1"].isna().tolist() == [True, True]


def test_study_without_sharded_arm_is_rejected():
    with pytest.raises(InputError, match="no arm of the design 'sharded'"):
        split_work(build_results([build_row(0)]))

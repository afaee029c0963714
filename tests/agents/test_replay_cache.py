import pytest

from rcalab.agents.replay_cache import RecordedStep, ReplayCache


def build_event(name, key="key1", **fields):
    return {"event": name, "seat": "single", "step": 1, "key": key, **fields}


def build_request(key="key1", text="Alert.", **fields):
    return build_event("request", key, added=[{"role": "user", "text": text}], **fields)


@pytest.mark.parametrize("result_name", ["call", "halt"])
def test_step_is_found_by_key(result_name):
    result = build_event(result_name)
    cache = ReplayCache([[build_request(), result]])
    assert cache.find_steps(build_request()) == [RecordedStep((), result)]
    assert not cache.find_steps(build_request("key2"))


def test_step_includes_only_its_retries():
    retry = build_event("retry")
    lost = build_event("lost")
    call = build_event("call")
    cache = ReplayCache([[retry, build_event("retry", "key2"), lost, call]])
    assert cache.find_steps(build_request()) == [RecordedStep([retry], call)]


def test_retries_of_other_journal_are_ignored():
    call = build_event("call")
    assert ReplayCache([[build_event("retry")], [call]]).find_steps(build_request()) == [RecordedStep((), call)]


def test_steps_are_in_journal_order():
    calls = [build_event("call", usd="2"), build_event("call", usd="1")]
    cache = ReplayCache([[call] for call in calls])
    assert [step.result for step in cache.find_steps(build_request())] == calls


def test_fork_prefix_matches_by_position():
    cache = ReplayCache([[build_event("halt")]], fork_prefix_calls=[build_event("call", "parent key")])
    assert cache.find_steps(build_request()) == [RecordedStep((), build_event("call"), is_fork_prefix=True)]
    assert not cache.find_steps(build_request("key2", step=2))


@pytest.mark.parametrize(("agent_name", "expected"), [("logs", 0), ("metrics", None)])
def test_opening_count_is_from_first_journal(agent_name, expected):
    cache = ReplayCache([[{"event": "opening", "seat": "logs", "answerable": count}] for count in (0, 2)])
    assert cache.find_opening_count(agent_name) == expected


@pytest.mark.parametrize(
    ("new_request", "expected"),
    [
        (build_request(step=2), "step 2 of single was never recorded."),
        (build_request(), "step 1 of single was recorded, but without a reply."),
        (
            build_request("key2"),
            "step 1 of single differs from the record:\nIts model, or the previous turn, has changed.",
        ),
        (
            build_request("key2", "Page."),
            "step 1 of single differs from the record:\n--- recorded\n+++ now\n@@ -2 +2 @@\n-Alert.\n+Page.",
        ),
    ],
    ids=["unknown step", "no reply", "same text", "different text"],
)
def test_mismatch_description(new_request, expected):
    assert ReplayCache([[build_request()]]).describe_mismatch(new_request) == expected


def test_long_diff_is_truncated():
    long_request = build_request("key2", "\n".join(["x" * 1000] * 100))
    _, *diff_lines = ReplayCache([[build_request()]]).describe_mismatch(long_request).splitlines()
    assert len(diff_lines) == 12
    assert max(map(len, diff_lines)) == 300

from dataclasses import replace

import pytest

from rcalab.agents.conversation import Conversation, InputSize
from rcalab.models.messages import Message, Reply, ToolCall, ToolSchema, Usage
from rcalab.models.spec import ModelSpec

SUBMIT_TOOL = ToolSchema("submit", "Answer.", {"type": "object"})
TOOL_CALL = ToolCall("c1", "search_logs", '{"text":"é"}')
REPLY = Reply(Message("assistant", "Searching.", (TOOL_CALL,), echo={"b": 1, "a": 2}), Usage(100, 20))
FIRST_INPUT_BOUND = 1571
MAX_OUTPUT_TOKENS = 500


def create_conversation(
    agent_name="single", model="standin", system="Find the cause.", tool=SUBMIT_TOOL, text="Alert."
):
    conversation = Conversation(agent_name, ModelSpec.model_validate(model), system, (tool,))
    conversation.append_message(Message("user", text))
    return conversation


def complete_first_step(reply, final_answer_prompt=None):
    conversation = create_conversation()
    conversation.start_step()
    conversation.append_reply(reply, MAX_OUTPUT_TOKENS, final_answer_prompt)
    return conversation


# The two keys below were computed by 0.1.0. If they change, no stored reply matches, and users pay for each again.
def test_first_request_event():
    assert create_conversation().start_step() == {
        "event": "request",
        "seat": "single",
        "step": 1,
        "key": "3fac0a96ba6bb2f7d79acc06",
        "added": [{"role": "user", "text": "Alert."}],
        "system": "Find the cause.",
        "tools": [{"name": "submit", "description": "Answer.", "parameters": {"type": "object"}}],
    }


def test_second_request_event():
    conversation = complete_first_step(REPLY)
    conversation.append_message(Message("tool", "No match.", answers=TOOL_CALL))
    assert conversation.start_step() == {
        "event": "request",
        "seat": "single",
        "step": 2,
        "key": "03d5222f3d33a5bcce938992",
        "added": [{"role": "tool", "text": "No match."}],
    }


@pytest.mark.parametrize(
    "change",
    [
        {"agent_name": "single.2"},
        {"model": {"provider": "standin", "name": "small"}},
        {"system": "Find it."},
        {"tool": replace(SUBMIT_TOOL, description="Submit.")},
        {"text": "Alert!"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_key_depends_on_whole_request(change):
    assert create_conversation(**change).start_step()["key"] != create_conversation().start_step()["key"]


def test_step_after_timeout_has_new_key():
    assert complete_first_step(None).start_step()["key"] != create_conversation().start_step()["key"]


@pytest.mark.parametrize(
    "reply",
    [None, replace(REPLY, finish="length"), Reply(Message("assistant"), Usage(100, 0))],
    ids=["timeout", "truncated", "empty"],
)
def test_unusable_reply_is_not_appended(reply):
    assert complete_first_step(reply).messages == [Message("user", "Alert.")]


def test_final_answer_prompt_precedes_reply():
    assert complete_first_step(REPLY, "Answer now.").messages[1:] == [Message("user", "Answer now."), REPLY.message]


def test_first_input_size():
    assert create_conversation().input_size == (FIRST_INPUT_BOUND, pytest.approx(39.2121, abs=1e-4))


def test_first_input_bound_ignores_later_turns():
    conversation = complete_first_step(REPLY)
    conversation.append_message(Message("tool", "No match.", answers=TOOL_CALL))
    assert conversation.first_input_bound == FIRST_INPUT_BOUND


def test_non_ascii_byte_counts_three_times():
    assert create_conversation(text="Alert.é").input_size.bound == FIRST_INPUT_BOUND + 2 * 3


def test_usage_replaces_input_size():
    assert complete_first_step(REPLY).input_size == InputSize(bound=565, estimate=120)


def test_missing_usage_assumes_full_output():
    assert complete_first_step(replace(REPLY, usage=None)).input_size.bound == FIRST_INPUT_BOUND + 500 + 192

import asyncio

import rcalab
from rcalab.models.messages import Message, Reply, Request, ToolCall, Usage
from rcalab.models.scripted import ScriptedModel

REQUEST = Request(system="s" * 38, messages=(Message("user", "u" * 40),), tools=(), final=False, max_output_tokens=10)


def run_script(script):
    return asyncio.run(ScriptedModel(script).send(REQUEST))


def test_message_gets_notional_usage():
    message = Message("assistant", "a" * 39)
    assert run_script(lambda _: message) == Reply(message, Usage(20, 10), "stop", 0.601)


def test_message_above_output_limit_is_dropped():
    reply = run_script(lambda _: Message("assistant", "a" * 40))
    assert reply == Reply(Message("assistant"), Usage(20, 10), "length", 0.601)


def test_reply_of_async_script_is_unchanged():
    reply = Reply(Message("assistant"), None, "refused")

    async def generate_reply(_):
        return reply

    assert run_script(generate_reply) == reply


def test_lone_surrogates_are_replaced():
    message = Message("assistant", "\ud83d", (ToolCall("\ud83d", "\ud83d", '{"a": "\\ud83d"}'),), echo=["\ud83d"])
    expected = Message("assistant", "?", (ToolCall("?", "?", '{"a":"?"}'),), echo=["?"])
    assert run_script(lambda _: Reply(message, None)).message == expected


def test_call_ids_are_unique_across_turns():
    messages = [rcalab.calling(("first", {}), ("second", {}), turn=turn) for turn in (0, 1)]
    assert [call.id for message in messages for call in message.calls] == ["c0_0", "c0_1", "c1_0", "c1_1"]

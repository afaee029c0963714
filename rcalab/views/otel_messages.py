"""An agent's conversation, inputs and outputs as OpenInference span attributes."""

from collections.abc import Sequence

from rcalab.files import encode_json
from rcalab.journal.events import CallEvent, RequestEvent

type Attributes = dict[str, str | int | float | bool | None]  # An attribute that is None is not exported.


class MessageHistory:
    """An agent's conversation, rebuilt from its events, as OpenInference messages."""

    def __init__(self) -> None:
        self._messages: list[Attributes] = []
        self._pending_tool_call_ids: list[str] = []

    def add_request(self, request: RequestEvent) -> None:
        if "system" in request:
            self._messages.append({"role": "system", "content": request["system"]})
        for message in request["added"]:
            tool_call_id = self._pending_tool_call_ids.pop(0) if message["role"] == "tool" else None
            self._messages.append({"role": message["role"], "content": message["text"], "tool_call_id": tool_call_id})

    def add_call(self, call: CallEvent) -> Attributes:
        """Add the messages of `call`, and return the attributes that describe its input and output."""
        if call["nudge"]:
            self._messages.append({"role": "user", "content": call["nudge"]})
        reply = call["reply"]
        text = reply["text"] if reply else ""
        tool_calls = reply["calls"] if reply else []
        output_message: Attributes = {"role": "assistant", "content": text or None}
        for index, tool_call in enumerate(tool_calls):
            prefix = f"tool_calls.{index}.tool_call"
            output_message[f"{prefix}.id"] = tool_call["id"]
            output_message[f"{prefix}.function.name"] = tool_call["name"]
            output_message[f"{prefix}.function.arguments"] = tool_call["arguments"]
        parameters = {
            "temperature": call["temperature"],
            "thinking": call["thinking"],
            "max_output_tokens": call["max_output_tokens"],
        }
        attributes: Attributes = {
            **build_value_attributes(self._messages[-1]["content"], text or tool_calls),
            "llm.invocation_parameters": encode_json(parameters),
            **_flatten_messages("llm.input_messages", self._messages),
            **_flatten_messages("llm.output_messages", [output_message]),
        }
        # An agent keeps only complete, non-empty replies in its conversation.
        if reply and reply["finish"] == "stop" and (text or tool_calls):
            self._messages.append(output_message)
            self._pending_tool_call_ids = [tool_call["id"] for tool_call in tool_calls]
        return attributes


def _flatten_messages(prefix: str, messages: Sequence[Attributes]) -> Attributes:
    return {
        f"{prefix}.{index}.message.{key}": value
        for index, message in enumerate(messages)
        for key, value in message.items()
    }


def build_value_attributes(input_value: object, output_value: object) -> Attributes:
    attributes: Attributes = {}
    for prefix, value in (("input", input_value), ("output", output_value)):
        if value is not None:
            attributes[f"{prefix}.value"] = value if isinstance(value, str) else encode_json(value)
            attributes[f"{prefix}.mime_type"] = "text/plain" if isinstance(value, str) else "application/json"
    return attributes

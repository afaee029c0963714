"""One agent's append-only conversation, the key of each request, and bounds on its size."""

import hashlib
from typing import NamedTuple

import orjson

from rcalab.journal.events import AddedMessage, RequestEvent
from rcalab.models.messages import Message, Reply, ToolSchema, encode_message, encode_tool_call, encode_tool_schema
from rcalab.models.spec import ModelSpec

# No tokenizer produces more tokens than bytes. These margins cover the markup that providers add.
REQUEST_MARGIN_TOKENS = 1024
TURN_MARGIN_TOKENS = 192
# For the context window only, where one token per byte would leave no room. Tables of digits come close to this ratio.
BYTES_PER_TOKEN = 2.2
PROSE_BYTES_FACTOR = 1.5  # The system prompt and the tool schemas have this many times more bytes per token.
ESTIMATED_TURN_TOKENS = 8


class InputSize(NamedTuple):
    """The input tokens of the next request."""

    bound: int  # An upper bound, for reserving cost.
    estimate: float  # A realistic value, for the context window.

    def add_reply(self, reply: Reply | None, max_output_tokens: int, final_answer_prompt: str | None) -> InputSize:
        """Return the size after a call, using the provider's token counts if `reply` has them."""
        bound = self.bound
        if final_answer_prompt:
            bound += _compute_token_bound(encode_message(Message("user", final_answer_prompt)))
        if reply is None:
            return InputSize(bound, self.estimate)
        reply_bytes = len(orjson.dumps([reply.message.text, [encode_tool_call(call) for call in reply.message.calls]]))
        if usage := reply.usage:
            bound = usage.input + max(usage.output, reply_bytes) + 2 * TURN_MARGIN_TOKENS
            return InputSize(bound, usage.input + usage.output)
        bound += max(max_output_tokens, reply_bytes) + TURN_MARGIN_TOKENS
        return InputSize(bound, self.estimate + reply_bytes / BYTES_PER_TOKEN)


class Conversation:
    def __init__(self, agent_name: str, model: ModelSpec, system: str, tools: tuple[ToolSchema, ...]) -> None:
        self.agent_name = agent_name
        self.system = system
        self.tools = tools
        self.messages: list[Message] = []
        self.step = 0
        self._encoded_tools = [encode_tool_schema(tool) for tool in tools]
        self._added_messages: list[AddedMessage] = []
        prefix = orjson.dumps([system, self._encoded_tools])
        self._hash = hashlib.sha256(orjson.dumps([agent_name, model.get_identity()]) + prefix)
        # An enum of service names constrains the reply, and takes no room in the context window.
        enum_bytes = sum(len(part.partition(b"]")[0]) for part in prefix.split(b'"enum":[')[1:])
        self.input_size = InputSize(
            bound=len(prefix) + REQUEST_MARGIN_TOKENS + TURN_MARGIN_TOKENS * len(tools),
            estimate=(len(prefix) - enum_bytes) / BYTES_PER_TOKEN / PROSE_BYTES_FACTOR,
        )
        self.first_input_bound = self.input_size.bound

    def append_message(self, message: Message) -> None:
        """Append a user or tool turn."""
        encoded = self._append_turn(message)
        self._added_messages.append({"role": message.role, "text": message.text})
        self.input_size = InputSize(
            bound=self.input_size.bound + _compute_token_bound(encoded),
            estimate=self.input_size.estimate + (len(message.text) / BYTES_PER_TOKEN + ESTIMATED_TURN_TOKENS),
        )
        if self.step == 0:
            self.first_input_bound = self.input_size.bound

    def append_reply(self, reply: Reply | None, max_output_tokens: int, final_answer_prompt: str | None) -> None:
        """Append the turns of a completed call. `reply` is None after a timeout."""
        if final_answer_prompt:
            self._append_turn(Message("user", final_answer_prompt))
        # Providers reject a conversation that contains an empty or truncated turn.
        if reply and reply.finish == "stop" and (reply.message.text or reply.message.calls):
            self._append_turn(reply.message)
        self.input_size = self.input_size.add_reply(reply, max_output_tokens, final_answer_prompt)

    def start_step(self) -> RequestEvent:
        """Advance to the next step, and return its event. The event's key hashes the whole conversation."""
        self.step += 1
        self._hash.update(b"step")
        event: RequestEvent = {
            "event": "request",
            "seat": self.agent_name,
            "step": self.step,
            "key": self._hash.hexdigest()[:24],
            "added": self._added_messages,
        }
        if self.step == 1:
            event["system"] = self.system
            event["tools"] = self._encoded_tools
        self._added_messages = []
        return event

    def _append_turn(self, message: Message) -> bytes:
        encoded = encode_message(message)
        self.messages.append(message)
        self._hash.update(encoded)
        return encoded


def _compute_token_bound(encoded_message: bytes) -> int:
    # In the HTTP body, each byte outside ASCII may be escaped to three.
    non_ascii_bytes = len(encoded_message) - len(encoded_message.decode("ascii", "ignore"))
    return len(encoded_message) + 2 * non_ascii_bytes + TURN_MARGIN_TOKENS

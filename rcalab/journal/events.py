"""The events of a journal. Their keys are a stored format, and do not change.

A `seat` is the name of one agent: its role's name, numbered from the role's second use in a run. A `step` is one
request of that agent, and its `key` is a hash of the whole request. `at` is seconds on the run's clock.
"""

from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypedDict, cast, get_args, get_type_hints

from rcalab.models.messages import EncodedReply, EncodedToolSchema, EncodedUsage

RunStatus = Literal["ok", "abstained", "budget", "time", "throttled", "malformed", "refused", "crashed"]
ANSWER_STATUSES: tuple[RunStatus, ...] = ("ok", "abstained")
FAILURE_STATUSES: tuple[RunStatus, ...] = tuple(name for name in get_args(RunStatus) if name not in ANSWER_STATUSES)


type EncodedPrice = dict[str, str | None]


class ModelSettings(TypedDict):
    """The settings of a model that are not part of a run's identity, but can shape it."""

    price: EncodedPrice | None
    timeout: float | None


class RunTotals(TypedDict):
    """What a run used, including the runs that it consulted. Amounts of money are decimal strings."""

    calls: int
    tool_calls: int
    repeated_tool_calls: int
    input_tokens: int
    output_tokens: int
    tokens: int  # Includes the tokens reserved for attempts whose usage is unknown.
    claims: int
    grounded: int
    usd: str
    unconfirmed_usd: str


class StartEvent(TypedDict):
    event: Literal["start"]
    version: int
    run: str
    incident: str  # The content hash.
    settings: dict[str, Any]
    attempt: int
    simulated: bool
    models: list[str]
    names: dict[str, str]  # Real service names by pseudonym.
    redactions: NotRequired[int]  # The secrets removed from the incident. Absent in 0.1.0, which removed none.
    started: float
    model_settings: NotRequired[dict[str, ModelSettings]]  # By label. Absent in format 1.


class RoleEvent(TypedDict):
    """An agent starts."""

    event: Literal["role"]
    seat: str
    role: str
    at: float
    model: str
    sees: list[str]
    on_failure: str
    inputs: NotRequired[dict[str, str]]  # Hashes of the `candidates` and the `digest`, if it reads them.


class OpeningEvent(TypedDict):
    """How many of a role's `opens_with` tools the budget allowed."""

    event: Literal["opening"]
    seat: str
    answerable: int


class StepFields(TypedDict):
    seat: str
    step: int
    key: str
    reused: NotRequired[bool]  # Copied from another revision's journal.


class ChargeFields(TypedDict):
    ticket: str | None  # The id of the ledger's reservation.
    usd: str
    tokens: int
    usage: EncodedUsage | None  # If None, `usd` and `tokens` are those of the reservation.
    price: NotRequired[EncodedPrice]
    account: NotRequired[str]  # The ledger account that was charged. Absent in format 1.


class AddedMessage(TypedDict):
    role: str
    text: str


class RequestEvent(StepFields):
    """What a step added to the conversation. The first step also has `system` and `tools`."""

    event: Literal["request"]
    system: NotRequired[str]
    tools: NotRequired[list[EncodedToolSchema]]
    added: list[AddedMessage]


class CallEvent(StepFields, ChargeFields):
    """A completed model call."""

    event: Literal["call"]
    forced: str | None  # The limit that made this the agent's final call.
    nudge: str | None  # The prompt that asked for the final answer.
    max_output_tokens: int
    model: str
    temperature: float | None
    thinking: str | None
    at: float
    waited: float  # Seconds between the start of the step and this attempt.
    seconds: float
    reply: EncodedReply | None  # None after a timeout.
    answerable: int  # How many of the reply's tool calls the budget allows.
    served_model: NotRequired[str]


class HaltEvent(StepFields):
    """A step that ended without a call."""

    event: Literal["halt"]
    status: RunStatus
    why: str
    waited: float


class RetryEvent(StepFields):
    """A failed attempt that is followed by another."""

    event: Literal["retry"]
    kind: str
    why: str
    delay: float
    at: float


class LostEvent(ChargeFields):
    """An attempt without a reply that may have been billed. One recovered from the ledger has no `seat` or `step`."""

    event: Literal["lost"]
    seat: NotRequired[str]
    step: NotRequired[int]
    key: str
    why: str
    reused: NotRequired[bool]


class ToolCallFields(TypedDict):
    seat: str
    step: int
    at: float
    tool: str
    arguments: dict[str, Any]


class ObservationEvent(ToolCallFields):
    """A tool's result."""

    event: Literal["observation"]
    id: str
    services: list[str]
    ok: bool
    repeat_of: str | None
    text: str


class GapEvent(ToolCallFields):
    """A tool's failure."""

    event: Literal["gap"]
    turn: int
    why: NotRequired[str]  # "injected", or the exception of a user's tool. Absent in format 1.


class CheckedClaim(TypedDict):
    service: str
    observation: str
    quote: str
    problem: str | None  # Why it is not grounded.


class SubmissionEvent(TypedDict):
    """An answer as it was submitted, before ungrounded claims are removed."""

    event: Literal["submission"]
    seat: str
    step: int
    at: float
    valid: bool
    claims: list[CheckedClaim]
    problems: list[str]


class AnswerEvent(TypedDict):
    """An agent ends, with an `output` or a reason for having none."""

    event: Literal["answer"]
    seat: str
    at: float
    status: RunStatus
    output: NotRequired[Any]
    why: NotRequired[str]


class NoteEvent(TypedDict):
    """State that a design recorded."""

    event: Literal["note"]
    number: int
    title: str
    leader: str | None
    at: float
    data: dict[str, Any]


class ConsultEvent(TypedDict):
    """The outcome of another arm's run."""

    event: Literal["consult"]
    member: int  # The index in the arm's `of`.
    at: float
    seconds: float
    run: str
    status: RunStatus
    ranking: list[str]
    totals: RunTotals


class EndEvent(TypedDict):
    """The outcome of the run, with real service names. In the file it also has a `checksum`."""

    event: Literal["end"]
    status: RunStatus
    why: str | None
    output: dict[str, Any]
    details: dict[str, Any]
    seconds: float
    totals: RunTotals
    digest_top: str | None
    edges: list[list[str]]
    service_count: NotRequired[int]  # Absent in format 1.


type StepResult = CallEvent | HaltEvent
type Event = (
    StartEvent
    | RoleEvent
    | OpeningEvent
    | RequestEvent
    | CallEvent
    | HaltEvent
    | RetryEvent
    | LostEvent
    | ObservationEvent
    | GapEvent
    | SubmissionEvent
    | AnswerEvent
    | NoteEvent
    | ConsultEvent
    | EndEvent
)

_EVENT_TAGS = {event_type: get_args(get_type_hints(event_type)["event"])[0] for event_type in get_args(Event.__value__)}


def select_events[E: Event](events: Iterable[Event], event_type: type[E]) -> list[E]:
    """Return the `events` of `event_type`, in order."""
    tag = _EVENT_TAGS[event_type]
    return [cast(E, event) for event in events if event["event"] == tag]

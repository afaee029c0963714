"""Roles, and the output types that most roles return."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationInfo
from pydantic.json_schema import SkipJsonSchema

from rcalab.errors import InputError, format_suggestion
from rcalab.journal.events import RunStatus
from rcalab.models.spec import ModelSpec
from rcalab.telemetry.tools import get_tool
from rcalab.telemetry.tools.catalog import TOOLS


class NoAnswer(Exception):
    """An agent or a design ended without an answer, because of its limits or its own behaviour. It is scored."""

    def __init__(self, status: RunStatus, why: str) -> None:
        super().__init__(why)
        self.status = status


def _validate_service(name: str, info: ValidationInfo) -> str:
    """Return the candidate that `name` spells, in any letter case. The validation context holds the candidates."""
    candidates: Sequence[str] | None = info.context
    if candidates is None or name in candidates:
        return name
    for candidate in candidates:
        if candidate.casefold() == name.strip().casefold():
            return candidate
    raise ValueError(f"not a candidate service.{format_suggestion(name, candidates)}")


_SERVICE_FORMAT = Field(json_schema_extra={"format": "service"})
Service = Annotated[str, AfterValidator(_validate_service), _SERVICE_FORMAT]
Ranking = Annotated[
    list[Service], AfterValidator(lambda names: list(dict.fromkeys(names))), Field(json_schema_extra={"maxItems": 5})
]


class Claim(BaseModel):
    service: Annotated[str, _SERVICE_FORMAT]
    observation: str = Field(description="Its id")
    quote: str = Field(description="Copied exactly from it")


class Diagnosis(BaseModel):
    ranking: Ranking = Field(min_length=1, description="Up to five services, likeliest cause first")
    claims: list[Claim] = Field(default=[], json_schema_extra={"maxItems": 5})
    summary: str = Field(default="", description="What failed, in a sentence")
    confidence: float | None = Field(default=None, ge=0, le=1, description="Probability that the first is right")
    abstained: SkipJsonSchema[bool] = False  # If True, the ranking lists candidates and is not scored as an answer.
    agreement: SkipJsonSchema[float | None] = None  # The share of a team's specialists that named its answer.


@dataclass(frozen=True)
class Role:
    """The definition of an agent: its prompt, tools, inputs, output type and failure handling."""

    name: str
    prompt: str = ""  # If empty, the section of the prompt files that has the role's name is used.
    tools: Sequence[str] = tuple(TOOLS)
    output: type[BaseModel] = Diagnosis
    sees: Sequence[str] = ("header", "digest")  # These two, and the names of the inputs that `ask` may pass.
    on_failure: Literal["fail", "skip"] = "fail"  # With "skip", `ask` returns None and the design goes on.
    model: ModelSpec | str | dict[str, Any] | None = None  # None: the arm's model.
    opens_with: Sequence[str] = ()  # Tools that code calls, without arguments, before the first turn.
    sections: Sequence[str] = ()  # Additional sections of the prompt files.
    answer_tokens: int = 768  # Reserved for its answer, until the model has written a longer reply.
    turns: int | None = None  # The maximum number of model calls, not counting a repair.

    def __post_init__(self) -> None:
        for tool in (*self.tools, *self.opens_with):
            try:
                get_tool(tool)
            except InputError as error:
                raise InputError(f"Role {self.name!r}: {error}") from None
        if self.on_failure not in ("fail", "skip"):
            raise InputError(f"Role {self.name!r}: on_failure is 'fail' or 'skip', not {self.on_failure!r}.")
        if not (isinstance(self.output, type) and issubclass(self.output, BaseModel)):
            raise InputError(f"Role {self.name!r}: output must be a pydantic model, such as rcalab.Diagnosis.")
        try:
            build_output_schema(self.output)
        except RecursionError:
            raise InputError(
                f"Role {self.name!r}: output={self.output.__name__} contains itself. Use a model that is not recursive."
            ) from None

    @property
    def submit_tool_name(self) -> str:
        return f"submit_{self.output.__name__.lower()}"


@cache
def build_output_schema(output: type[BaseModel]) -> dict[str, Any]:
    """Return the JSON Schema of `output`, with references inlined, every field required, and no titles or defaults."""
    schema = output.model_json_schema()

    def flatten_node(node: dict[str, Any]) -> dict[str, Any]:
        node = dict(node)
        if "$ref" in node:
            node = {**schema["$defs"][node.pop("$ref").rpartition("/")[2]], **node}
        if len(options := [option for option in node.get("anyOf", []) if option != {"type": "null"}]) == 1:
            del node["anyOf"]
            return flatten_node({**options[0], **node})
        if "anyOf" in node:
            node["anyOf"] = [flatten_node(option) for option in options]
        for keyword in ("items", "additionalProperties"):
            if isinstance(node.get(keyword), dict):
                node[keyword] = flatten_node(node[keyword])
        if "properties" in node:
            node["properties"] = {name: flatten_node(field) for name, field in node["properties"].items()}
            node["required"] = list(node["properties"])
            node.pop("description", None)
        return {key: value for key, value in node.items() if key not in ("title", "default", "$defs")}

    return flatten_node(schema)

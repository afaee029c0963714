"""The sharded design: code partitions the services, one worker labels each shard, and code merges their records."""

import asyncio
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, ValidationError, ValidationInfo, field_validator

from rcalab.agents.context import Context
from rcalab.agents.role import Claim, Diagnosis, NoAnswer, Role, Service
from rcalab.designs.registry import design
from rcalab.files import fingerprint
from rcalab.telemetry.call_graph import get_call_edges

Label = Literal["cause", "victim", "healthy"]  # In ranking order.
TOKENS_PER_RECORD = 32
MAX_REPORTED_RECORD_ERRORS = 5
MAX_RANKING_LENGTH = 5
MAX_CLAIMS = 5


@dataclass
class Shard:
    keys: list[str]  # The worker must return one record for each.
    rejected_count: int = 0  # Invalid records, over all of the worker's submissions.
    last_error: str = ""


# A validator cannot tell which agent it runs for. Each worker is a separate asyncio task, with its own value here.
_current_shard: ContextVar[Shard] = ContextVar("current_shard")


class Records(BaseModel):
    """A form with exactly one record for each key that was sent. A record's first field is its key."""

    records: list[Any]

    @field_validator("records", mode="before")
    @classmethod
    def _validate_against_shard(cls, raw_records: Any, info: ValidationInfo) -> Any:
        """Return one record per key of the current shard, in its order. The worker reads the error messages."""
        shard = _current_shard.get(None)
        if shard is None or not isinstance(raw_records, list):
            return raw_records
        (record_class,) = get_args(cls.model_fields["records"].annotation)
        records: dict[str, BaseModel] = {}
        errors = []
        for number, raw_record in enumerate(raw_records, 1):
            try:
                record = record_class.model_validate(raw_record, context=info.context)
            except ValidationError as error:
                details = error.errors()[0]
                errors.append(" ".join([f"record {number}:", *map(str, details["loc"]), details["msg"]]))
                continue
            key = _get_record_key(record)
            if key not in shard.keys:
                errors.append(f"{key} is not in your share")
            elif records.setdefault(key, record) != record:
                errors.append(f"{key} has records that differ")
        shard.rejected_count += len(errors)
        messages = errors[:MAX_REPORTED_RECORD_ERRORS]
        if missing_keys := [key for key in shard.keys if key not in records]:
            messages.insert(0, f"no valid record for {', '.join(missing_keys)}")
        shard.last_error = "; ".join(messages)
        if shard.last_error:
            raise ValueError(shard.last_error)
        return [records[key] for key in shard.keys]


def _get_record_key(record: BaseModel) -> str:
    return str(next(iter(vars(record).values())))


def split(keys: Sequence[str], worker_count: int, edges: Sequence[tuple[str, str]] = ()) -> list[Shard]:
    """Partition `keys` into at most `worker_count` shards, whose sizes differ by at most one.

    Each shard grows greedily along `edges`, so that few edges are cut. Ties follow the order of `keys`.
    """
    neighbours = {key: {other for edge in edges if key in edge for other in edge} - {key} for key in keys}
    unassigned_keys = list(keys)

    def compute_gain(key: str, shard_keys: list[str]) -> tuple[bool, int]:
        internal_degree = len(neighbours[key].intersection(shard_keys))
        external_degree = len(neighbours[key].intersection(unassigned_keys))
        return internal_degree > 0, internal_degree - external_degree

    shards = []
    for remaining_shard_count in range(min(worker_count, len(keys)), 0, -1):
        shard_keys: list[str] = []
        for _ in range(len(unassigned_keys) // remaining_shard_count):
            gains = [compute_gain(key, shard_keys) for key in unassigned_keys]
            shard_keys.append(unassigned_keys.pop(gains.index(max(gains))))
        shards.append(Shard(shard_keys))
    return shards


async def merge(context: Context, role: Role, shards: Sequence[Shard], inputs: Sequence[Mapping[str, Any]]) -> Any:
    """Ask `role` about each of `shards` concurrently, with the matching `inputs`, and concatenate the outputs.

    Every field of `role.output` must be a list. Raises NoAnswer if any worker fails.
    """

    async def run_worker(index: int, shard: Shard) -> Any:
        _current_shard.set(shard)
        worker = replace(role, answer_tokens=role.answer_tokens + TOKENS_PER_RECORD * len(shard.keys))
        try:
            return await context.ask(worker, seat=f"{role.name}{index + 1}", **inputs[index])
        except NoAnswer as failure:
            raise NoAnswer(failure.status, ": ".join(filter(None, (str(failure), shard.last_error)))) from None

    # Every worker finishes before a failure is raised, so that the reported failure does not depend on timing.
    outputs: list[Any] = await asyncio.gather(
        *(run_worker(index, shard) for index, shard in enumerate(shards)), return_exceptions=True
    )
    context.details["workers"] = len(shards)
    context.details["rejected"] = sum(shard.rejected_count for shard in shards)
    if failures := [output for output in outputs if isinstance(output, BaseException)]:
        raise failures[0]
    fields = {name: [item for output in outputs for item in getattr(output, name)] for name in role.output.model_fields}
    return role.output.model_construct(None, **fields)


class Assessment(BaseModel):
    service: Service
    label: Label
    chance: float = Field(ge=0, le=1, description="Probability that it is the root cause")
    low_confidence: bool


class Assessments(Records):
    records: list[Assessment]
    claims: list[Claim] = Field(default=[], json_schema_extra={"maxItems": 3})


WORKER = Role("worker", output=Assessments, sees=("header", "digest", "share", "calls"))


@design
async def sharded(
    context: Context,
    *,
    workers: Annotated[int, Field(strict=True, ge=1, le=64)] = 4,
    by: Literal["neighbourhood", "slices"] = "neighbourhood",
) -> Diagnosis:
    """Partition the services among `workers`, `by` call graph neighbourhood or in slices of a shuffled list."""
    prior_ranking = context.prior_ranking
    if not prior_ranking:
        raise NoAnswer("refused", "the incident has no service to share out")
    edges = get_call_edges(context.incident)
    # Shuffling spreads the suspects over the workers. It uses ranks and not names, so pseudonyms do not change it.
    seed = round(context.digest.scores[prior_ranking[0]], 1) if context.has_digest else 0
    shuffled_services = sorted(prior_ranking, key=lambda service: fingerprint([seed, prior_ranking.index(service)]))
    shards = split(shuffled_services, workers, edges if by == "neighbourhood" else ())
    inputs = [
        {"share": shard.keys, "calls": [edge for edge in edges if set(edge) & set(shard.keys)]} for shard in shards
    ]
    context.note("Shares", shares=[shard.keys for shard in shards])
    try:
        assessments = await merge(context, WORKER, shards, inputs)
    finally:
        context.details["services"] = len(prior_ranking)
        context.details["duplicate_tool_calls"] = _count_duplicate_calls(context)

    def compute_sort_key(record: Assessment) -> tuple[int, float, bool, int]:
        label_rank = get_args(Label).index(record.label)
        return label_rank, -record.chance, record.low_confidence, prior_ranking.index(record.service)

    records = sorted(assessments.records, key=compute_sort_key)
    leader = records[0].service
    context.details["flagged"] = [record.service for record in records if record.low_confidence]
    context.note("Merged records", leader=leader, records=records)
    cause_count = sum(record.label == "cause" for record in records)
    # The workers are independent, so their probabilities may sum to more than 1.
    confidence = records[0].chance / max(1, sum(record.chance for record in records))
    return Diagnosis(
        ranking=[record.service for record in records[:MAX_RANKING_LENGTH]],
        claims=[claim for claim in assessments.claims if claim.service == leader][:MAX_CLAIMS],
        summary=f"The workers labelled {cause_count} of {len(records)} services a cause; {leader} comes first.",
        confidence=round(confidence, 4),
    )


def _count_duplicate_calls(context: Context) -> int:
    """Count the successful tool calls that repeat a call of any worker. Only `service` is case-sensitive."""
    calls = []
    for observations in context.observations.values():
        for observation in observations:
            if observation.ok:
                arguments = frozenset(
                    (name, value if name == "service" else value.lower())
                    for name, value in observation.arguments.items()
                )
                calls.append((observation.tool, arguments))
    return len(calls) - len(set(calls))

"""Checks that each claim quotes an observation that its agent has read."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from rcalab.agents.role import Claim
from rcalab.telemetry.observation import Observation
from rcalab.telemetry.service_mentions import Mention, find_mentions


def find_instances[T](target_type: type[T], value: Any) -> Iterator[T]:
    """Yield every `target_type` in `value`, searching pydantic models, dictionaries, lists and tuples."""
    if isinstance(value, target_type):
        yield value
    elif isinstance(value, BaseModel):
        yield from find_instances(target_type, vars(value))
    elif isinstance(value, dict):
        yield from find_instances(target_type, list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from find_instances(target_type, item)


def normalize_quote(text: str) -> str:
    """Return `text` without the differences that a quote may have: case, spacing and backslashes."""
    return " ".join(text.replace("\\", "").casefold().split())


class _Passage(NamedTuple):
    text: str
    services: frozenset[str]  # The services whose telemetry it reports.
    is_telemetry: bool = True  # False for the error message of a tool.

    def contains_quote(self, claim: Claim) -> bool:
        # In a list of services, a line that starts with another service is not evidence about this one.
        other_services = self.services - {claim.service}
        lines = [
            line
            for line in self.text.splitlines()
            if line.partition(":")[0] not in other_services or claim.service in line
        ]
        quote = normalize_quote(claim.quote)
        return bool(quote) and quote in normalize_quote(" ".join(lines))

    def list_mentions(self, service: str, candidates: tuple[str, ...]) -> list[Mention]:
        """Return the mentions of `service` in the normalized text."""
        mentions = find_mentions(normalize_quote(self.text), candidates) if self.is_telemetry else ()
        return [mention for mention in mentions if mention.service == service]

    def contains_naming_quote(self, claim: Claim, candidates: tuple[str, ...]) -> bool:
        """Return whether the quote covers a mention of its service, whichever service's telemetry it is from."""
        text = normalize_quote(self.text)
        quote = normalize_quote(claim.quote)
        return any(
            quote in text[max(mention.end - len(quote), 0) : mention.start + len(quote)]
            for mention in self.list_mentions(claim.service, candidates)
            if len(quote) >= mention.end - mention.start
        )


class EvidenceIndex:
    """What one agent has read, by observation id: whole observations, and the quotes in other agents' claims.

    A quote is evidence about the service whose telemetry it is from, and about each of `candidates` that it names.
    """

    def __init__(self, candidates: Iterable[str] = ()) -> None:
        self._candidates = tuple(candidates)
        self._passages: dict[str, list[_Passage]] = {}

    def add_observation(self, observation: Observation) -> None:
        if observation.repeat_of in self._passages:  # A citation of a repeated call refers to the original result.
            self._passages[observation.id] = self._passages[observation.repeat_of]
        else:
            passage = _Passage(observation, observation.services, is_telemetry=observation.ok)
            self._passages.setdefault(observation.id, []).append(passage)

    def add_claim(self, claim: Claim) -> None:
        self._passages.setdefault(claim.observation, []).append(_Passage(claim.quote, frozenset([claim.service])))

    def find_problem(self, claim: Claim) -> str | None:
        """Return the reason, addressed to the model, why `claim` is not grounded, or None if it is."""
        observation_id = _get_observation_id(claim)
        if observation_id not in self._passages:
            known_ids = ", ".join(self._passages) or "none"
            return f"you have seen no observation with the id {observation_id[:40]!r} (yours: {known_ids})"
        passages = self._passages[observation_id]
        own_passages = [passage for passage in passages if claim.service in passage.services]
        if any(passage.contains_quote(claim) for passage in own_passages):
            return None
        if any(passage.contains_naming_quote(claim, self._candidates) for passage in passages):
            return None
        if not own_passages and not any(passage.list_mentions(claim.service, self._candidates) for passage in passages):
            return f"{observation_id} says nothing about {claim.service}"
        return f"{observation_id} does not contain that quote about {claim.service}"

    def remove_ungrounded_claims[T: BaseModel](self, answer: T) -> T:
        """Return a copy of `answer` whose lists have only grounded claims."""
        return answer.model_copy(update={name: self._filter_value(value) for name, value in vars(answer).items()})

    def _filter_value(self, value: Any) -> Any:
        if isinstance(value, list):
            items = [item for item in value if not (isinstance(item, Claim) and self.find_problem(item))]
            return [self._filter_value(item) for item in items]
        if isinstance(value, Claim):
            return value.model_copy(update={"observation": _get_observation_id(value)})
        if isinstance(value, BaseModel):
            return self.remove_ungrounded_claims(value)
        return value


def _get_observation_id(claim: Claim) -> str:
    return claim.observation.strip("[] ")

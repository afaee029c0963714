"""Parses a request for the stand-in: its named inputs, and the scored lines of its observations."""

import hashlib
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from rcalab.models.messages import Request

type Fields = dict[str, Any]  # The fields of an output, as JSON data.

MIN_NOTABLE_SCORE = 3.0  # The digest states that lower scores are often noise.
BASE_NOISE = 0.15  # The half-width of the noise on the logarithm of a score, at temperature 0.
NOISE_PER_TEMPERATURE = 0.35
MAX_RANKING_LENGTH = 5
MAX_CLAIMS = 3
MAX_CLAIMS_PER_SERVICE = 2
MAX_QUOTE_CHARS = 80
MAX_SUMMARY_CHARS = 120
OBSERVATION_HEADING_PATTERN = re.compile(r"\[([^\]]+)\] ")
SCORED_LINE_PATTERN = re.compile(r"(?P<service>\S.*?): (?P<text>.+) \(score (?P<score>\d+\.\d)\)")


@dataclass(frozen=True)
class ScoredLine:
    observation_id: str
    service: str
    text: str
    score: float


class ParsedRequest:
    """The content of a request, and the stand-in's ranking of the services in it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.candidates: list[str] = []
        self.inputs: dict[str, Any] = {}
        self.observations: dict[str, list[str]] = {}  # The lines of each observation, by id.
        for message in request.messages:
            if message.role != "assistant":
                self._parse_text(message.text)

    def _parse_text(self, text: str) -> None:
        # An observation extends from its heading to the next blank line.
        observation_lines: list[str] | None = None
        for line in text.splitlines():
            if heading := OBSERVATION_HEADING_PATTERN.match(line):
                observation_lines = self.observations.setdefault(heading[1], [])
            if line and observation_lines is not None:
                observation_lines.append(line)
            else:
                observation_lines = None
                self._parse_input(line)

    def _parse_input(self, line: str) -> None:
        name, _, value = line.partition(": ")
        if name == "Candidates":
            self.candidates = value.split(", ")
        with suppress(orjson.JSONDecodeError):
            self.inputs[name] = orjson.loads(value)

    @cached_property
    def scored_lines(self) -> list[ScoredLine]:
        """The distinct scored lines, highest first. The digest counts only if there is no other observation."""
        lines = [
            ScoredLine(observation_id, match["service"], match["text"], float(match["score"]))
            for observation_id, observation_lines in self.observations.items()
            for match in map(SCORED_LINE_PATTERN.fullmatch, observation_lines)
            if match and match["service"] in self.candidates
        ]
        if self.observations.keys() - {"digest"}:
            lines = [line for line in lines if line.observation_id != "digest"]
        distinct_lines = {(line.service, line.text): line for line in lines}
        return sorted(distinct_lines.values(), key=lambda line: -line.score)

    @cached_property
    def scores(self) -> dict[str, float]:
        """Each service's noisy score, highest first. Its lines have the weights 1, 1/4, 1/8 and so on."""
        temperature = 1 if self.request.temperature is None else self.request.temperature
        scores = {}
        for service in dict.fromkeys(line.service for line in self.scored_lines):
            top_line, *other_lines = self._get_lines(service)
            score = top_line.score + sum(line.score / 2**rank for rank, line in enumerate(other_lines, 2))
            noise = (2 * self.draw_uniform(service) - 1) * (BASE_NOISE + NOISE_PER_TEMPERATURE * temperature)
            scores[service] = score * math.exp(noise)
        return dict(sorted(scores.items(), key=lambda item: -item[1]))

    @property
    def ranking(self) -> list[str]:
        """The top services by score, or random candidates if no service has a score."""
        services = list(self.scores) or sorted(self.candidates, key=self.draw_uniform)
        return services[:MAX_RANKING_LENGTH]

    @property
    def notable_services(self) -> list[str]:
        return [service for service, score in self.scores.items() if score >= MIN_NOTABLE_SCORE]

    def draw_uniform(self, *seed_components: object) -> float:
        """Return a number in [0, 1), seeded by the prompt, `seed_components` and, above temperature 0, the sample."""
        request = self.request
        sample = 0 if request.temperature == 0 else request.sample
        seed = [request.system, request.messages[0].text, sample, seed_components]
        return int.from_bytes(hashlib.sha256(orjson.dumps(seed)).digest()[:4]) / 2**32

    def compute_confidence(self, service: str) -> float:
        """Return the squared score of `service`, as a fraction of the three highest squared scores."""
        total = sum(score**2 for score in list(self.scores.values())[:3])
        return round(self.scores.get(service, 0) ** 2 / total, 1) if total else 0.0

    def build_claims(self, *services: str) -> list[Fields]:
        """Return claims that quote the highest-scoring lines of `services`."""
        lines = [line for service in services for line in self._get_lines(service)[:MAX_CLAIMS_PER_SERVICE]]
        return [
            {"service": line.service, "observation": line.observation_id, "quote": line.text[:MAX_QUOTE_CHARS]}
            for line in lines[:MAX_CLAIMS]
        ]

    def summarize_service(self, service: str) -> str:
        lines = self._get_lines(service)
        return f"{service}: {lines[0].text[:MAX_SUMMARY_CHARS]}" if lines else "Nothing stood out."

    def _get_lines(self, service: str) -> list[ScoredLine]:
        return [line for line in self.scored_lines if line.service == service]

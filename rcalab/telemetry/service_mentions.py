"""Search for the services that a text names."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple


class Mention(NamedTuple):
    service: str
    start: int
    end: int


def find_mentions(text: str, services: tuple[str, ...]) -> Iterator[Mention]:
    """Yield each whole-word occurrence of one of `services` in `text`, ignoring case.

    The longest name matches: `cart-db` is not a mention of `cart` if both are services, and the pod `cart-5f7c` is.
    """
    if not services:
        return
    pattern, services_by_spelling = _compile_search(services)
    for match in pattern.finditer(text):
        if service := services_by_spelling.get(match[0]) or services_by_spelling.get(match[0].lower()):
            yield Mention(service, match.start(), match.end())


def list_named_services(text: str, services: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(mention.service for mention in find_mentions(text, services)))


@lru_cache(maxsize=64)
def _compile_search(services: tuple[str, ...]) -> tuple[re.Pattern[str], dict[str, str]]:
    names = "|".join(map(re.escape, sorted(services, key=len, reverse=True)))
    services_by_spelling = {service.lower(): service for service in services} | {name: name for name in services}
    return re.compile(rf"(?<![^\W_])(?:{names})(?![^\W_])", re.IGNORECASE), services_by_spelling

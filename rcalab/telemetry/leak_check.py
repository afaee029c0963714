"""The list of names that pseudonyms must hide, and the search that stops a study if one would reach a model.

The search deliberately shares no pattern with `name_rewriter`, so that it detects the rewriter's mistakes.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from string import ascii_letters, ascii_lowercase, digits, hexdigits
from typing import NamedTuple

from rcalab.errors import StudyStopped
from rcalab.telemetry.incident import Incident

SEPARATORS = "-_./"
# Shorter names occur inside other words by chance: `user` in "username", `adservice` in "bad service".
MIN_SUBSTRING_LENGTH = 7  # A name of this length matches inside a longer word.
MIN_SPLIT_MATCH_LENGTH = 10  # A name of this length matches inside a longer word even if separators split it.

_ASCII_ALPHANUMERICS = frozenset(ascii_letters + digits)


@dataclass(frozen=True)
class SensitiveName:
    """A name that must not reach a model."""

    normalized: str  # As normalize_name returns it.
    service: str | None  # None for a name of the application.
    punctuation: str = ""  # The non-alphanumeric characters of the original spelling, other than SEPARATORS.

    @cached_property
    def is_short_hex(self) -> bool:
        """Whether the name can occur by chance in a hexadecimal id, as `db` does. It then matches only a whole word."""
        return len(self.normalized) < MIN_SUBSTRING_LENGTH and set(self.normalized) <= set(hexdigits)


class NameParts(NamedTuple):
    words: list[str]  # Lower case, without the prefix and the suffix.
    suffix: str  # "service", "svc" or "".


def normalize_name(text: str) -> str:
    """Return the alphanumeric characters of `text` in lower case, with exactly one output character for each."""
    return "".join(char.lower()[0] for char in unicodedata.normalize("NFC", text) if char.isalnum()).replace("ς", "σ")


def split_service_names(services: Iterable[str]) -> dict[str, NameParts]:
    """Split each of `services` into words and a suffix, dropping a very short or common prefix such as `ts-`."""
    words_by_service = {service: _split_words(service) for service in services}
    prefix_counts = Counter(words[0] for words in words_by_service.values() if len(words) > 1)
    majority = max(2, len(words_by_service) / 2)
    prefixes = {word for word, count in prefix_counts.items() if len(word) <= 2 or count > majority}
    parts_by_service = {}
    for service, words in words_by_service.items():
        has_prefix = len(words) > 1 and words[0] in prefixes
        name = " ".join(words[1:] if has_prefix else words)
        stem = re.sub(r"(?<=\w) ?(service|svc)$", "", name)
        parts_by_service[service] = NameParts(stem.split(), name.removeprefix(stem).strip())
    return parts_by_service


def _split_words(name: str) -> list[str]:
    """Split `name` into lower-case words at punctuation and at camel case boundaries."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", name).lower())


def list_sensitive_names(incident: Incident) -> list[SensitiveName]:
    """Return the names to hide in `incident`. An explicit name takes precedence over an equal derived one."""
    services = sorted({*incident.services, *incident.aliases})
    spellings: list[tuple[str, str | None]] = [(service, service) for service in services]
    spellings += [(alias, service) for service in services for alias in incident.aliases.get(service, ())]
    spellings += [(name, None) for name in incident.application]
    for service, parts in split_service_names(services).items():
        for words in ([*parts.words, *parts.suffix.split()], parts.words):
            # A single word, such as "order", is domain vocabulary unless it is the full name of a service.
            if len(words) > 1 and not "".join(words).isdigit():
                spellings.append(("".join(words), service))
    names: dict[str, SensitiveName] = {}
    for spelling, owner in spellings:
        punctuation = {char for char in unicodedata.normalize("NFC", spelling) if not char.isalnum()} - set(SEPARATORS)
        if normalized := normalize_name(spelling):
            names.setdefault(normalized, SensitiveName(normalized, owner, "".join(sorted(punctuation))))
    return list(names.values())


def raise_on_leak(texts: Iterable[str], names: Sequence[SensitiveName]) -> None:
    """Raise StudyStopped if any of `texts` contains one of `names`, in any letter case and with any separators."""
    for text in texts:
        normalized_text = normalize_name(text)
        for name in names:
            if name.normalized not in normalized_text:
                continue
            if match := next(_find_name_matches(text, normalized_text, name), None):
                owner = f"the service {name.service!r}" if name.service else "the application"
                key = "aliases" if name.service else "application"
                raise StudyStopped(
                    f"Pseudonyms failed to hide {owner}: {match!r} was about to reach a model, in {text[:200]!r}. "
                    f"The request was not sent. Add the whole word that contains it as an alias (`{key}` in "
                    "incident.yaml), and run the study again."
                )


def _find_name_matches(text: str, normalized_text: str, name: SensitiveName) -> Iterator[str]:
    """Yield each substring of `text` that spells `name`. `normalized_text` is `normalize_name(text)`."""
    text = unicodedata.normalize("NFC", text)
    text_indices = [index for index, char in enumerate(text) if char.isalnum()]
    allowed_separators = set(SEPARATORS + name.punctuation)
    length = len(name.normalized)
    offset = -1
    while (offset := normalized_text.find(name.normalized, offset + 1)) >= 0:
        start = text_indices[offset]
        end = text_indices[offset + length - 1] + 1
        gaps = ["".join(chars) for is_alnum, chars in groupby(text[start:end], str.isalnum) if not is_alnum]
        if not all(gap.isspace() or set(gap) <= allowed_separators for gap in gaps):
            continue
        is_whole_word = _is_word_boundary(text, start, name) and _is_word_boundary(text, end, name)
        if is_whole_word or length >= MIN_SPLIT_MATCH_LENGTH or (length >= MIN_SUBSTRING_LENGTH and not gaps):
            yield text[start:end]


def _is_word_boundary(text: str, index: int, name: SensitiveName) -> bool:
    """Return whether `name` can start or end at `index`, counting digit and camel case transitions as boundaries."""
    if index in (0, len(text)):
        return True
    left = text[index - 1]
    right = text[index]
    if left not in _ASCII_ALPHANUMERICS or right not in _ASCII_ALPHANUMERICS:
        return True
    if name.is_short_hex:
        return False
    if left.isdigit() or right.isdigit():
        return left.isdigit() != right.isdigit()
    precedes_lowercase = index + 1 < len(text) and text[index + 1] in ascii_lowercase
    return right.isupper() and (left.islower() or precedes_lowercase)

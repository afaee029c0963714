"""Name tokens, which make a pseudonymized incident's text as long as the original's until it has been truncated.

A code is usually shorter than the name that it replaces, so a character limit would cut the two texts at different
points. The digest and the tools therefore read a copy of the incident in which each name is a token of the same length:
an initial character that identifies the name, followed by padding and the separators. Their output is then
rendered with codes.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

import polars as pl

from rcalab.telemetry.formatting import FIRST_TOKEN_INITIAL, PADDING_PATTERN, TOKEN_PADDING
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.nested_strings import map_strings
from rcalab.telemetry.redaction import redact_incident

DATA_STORE_SUFFIX = "-db"


def build_token(initial: str, spelling: str, padding: str = TOKEN_PADDING) -> str:
    """Return the token that has the length and the word boundaries of `spelling`."""
    return initial + re.sub(r"(?s)[^ _./-]|.(?![^ _./-])", padding, spelling[1:])


def assign_initials(codes: list[str]) -> dict[str, str]:
    """Return the initial character of each of `codes`. Tokens sort as their codes do."""
    return {code: chr(ord(FIRST_TOKEN_INITIAL) + index) for index, code in enumerate(sorted(codes))}


@dataclass(frozen=True)
class TokenCodec:
    """Converts between codes and tokens."""

    tokens: Mapping[str, str] = field(default_factory=dict)  # By code, with the length of the real name.

    def render_tokens[T](self, value: T) -> T:
        """Return `value` with a code in place of each token in its strings."""
        return map_strings(value, self._render_text) if self.tokens else value

    def render_column(self, column: pl.Series) -> pl.Series:
        codes = {token[0]: code for code, token in self.tokens.items()}
        return column.str.replace_all(f"(?:{PADDING_PATTERN})+", "").str.replace_many(codes)

    def encode_codes[T](self, value: T) -> T:
        """Return `value` with a token in place of each code, in any letter case, in its strings."""
        return map_strings(value, self._encode_text) if self.tokens else value

    def _render_text(self, text: str) -> str:
        # An excerpt can start inside a token, after an ellipsis whose last period is not a separator.
        return re.sub(rf"(?!(?<=\.\.)\.){PADDING_PATTERN}", "", text).translate(self._translation)

    def _encode_text(self, text: str) -> str:
        return self._code_pattern.sub(lambda match: self._tokens_by_spelling[match[0].lower()], text)

    @cached_property
    def _translation(self) -> dict[int, str]:
        return {ord(token[0]): code for code, token in self.tokens.items()}

    @cached_property
    def _tokens_by_spelling(self) -> dict[str, str]:
        return {code.removesuffix(DATA_STORE_SUFFIX): token for code, token in self.tokens.items()} | dict(self.tokens)

    @cached_property
    def _code_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(sorted(self._tokens_by_spelling, key=len, reverse=True)), re.IGNORECASE | re.ASCII)


_tokenized_copies: WeakKeyDictionary[Incident, tuple[Incident, TokenCodec]] = WeakKeyDictionary()


def register_tokenized_copy(pseudonymized: Incident, tokenized: Incident, codec: TokenCodec) -> None:
    _tokenized_copies[pseudonymized] = (tokenized, codec)


def get_analysis_input(incident: Incident) -> tuple[Incident, TokenCodec]:
    """Return the copy of `incident` to analyze, and the codec that renders the results.

    Without pseudonyms, the copy is the redacted incident and the codec changes nothing.
    """
    return _tokenized_copies.get(incident) or (redact_incident(incident), TokenCodec())

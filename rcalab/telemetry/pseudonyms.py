"""Pseudonyms: a copy of an incident in which an opaque code replaces each service name."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, cast

import polars as pl

from rcalab.files import fingerprint
from rcalab.telemetry.call_graph import is_data_store
from rcalab.telemetry.formatting import TIMESTAMP_PLACEHOLDER
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.leak_check import (
    NameParts,
    SensitiveName,
    list_sensitive_names,
    raise_on_leak,
    split_service_names,
)
from rcalab.telemetry.name_rewriter import NameRewriter
from rcalab.telemetry.name_tokens import (
    DATA_STORE_SUFFIX,
    TokenCodec,
    assign_initials,
    build_token,
    register_tokenized_copy,
)
from rcalab.telemetry.nested_strings import list_strings, map_strings
from rcalab.telemetry.observation import Observation
from rcalab.telemetry.redaction import mark_as_redacted, redact_incident, rename_declarations

APPLICATION_CODE = "zapp"
# A single word identifies a service if one of these follows it: `OrderController` belongs to the order service.
_CLASS_SUFFIXES = ("Controller", "Application", "Server")
_TIMESTAMP_MARKER = "<\ufdd0>"  # A noncharacter, which no name matches.
_SYLLABLE_ALPHABETS = ("klmrtv", "aeiou")
_MAX_SHORT_CODE_ATTEMPTS = 1000  # After this many, codes have four syllables instead of two.


@dataclass(frozen=True)
class Masking:
    """A pseudonymized incident, with the mapping back to its real names."""

    incident: Incident  # The copy that designs, the digest and the tools are given.
    real: dict[str, str]  # The real name of each candidate service, by code.
    _sensitive_names: list[SensitiveName] = field(repr=False)
    _rewriter: NameRewriter = field(repr=False)
    _tokens: dict[str, str] = field(repr=False)  # By value of the `service` columns.

    def check_leaks(self, texts: Iterable[str]) -> None:
        """Raise StudyStopped if any of `texts` contains a real name."""
        raise_on_leak(map(self._remove_markers, texts), self._sensitive_names)

    def mask_names[T](self, value: T) -> T:
        """Return a copy of the nested `value` with a code in place of each real name in its strings."""
        codec = self._rewriter.codec
        strings = list_strings(value)
        provenance = [
            part for text in strings if isinstance(text, Observation) for part in (*text.services, *text.quoted)
        ]
        texts = list(dict.fromkeys(map(str, [*strings, *provenance])))
        # Codes and placeholders are hidden from the rewriter, because a service may be named `db` or `time`.
        encoded = [codec.encode_codes(text).replace(TIMESTAMP_PLACEHOLDER, _TIMESTAMP_MARKER) for text in texts]
        rewritten = self._rewriter.rewrite_texts(pl.Series(encoded, dtype=pl.String))
        replacements = dict(zip(texts, rewritten, strict=True)) | self._tokens

        def mask_text(text: str) -> str:
            if self._is_masked_observation(text):
                return text
            return codec.render_tokens(replacements[text]).replace(_TIMESTAMP_MARKER, TIMESTAMP_PLACEHOLDER)

        return cast(T, map_strings(value, mask_text))

    def _is_masked_observation(self, text: str) -> bool:
        """Return whether `text` reports this incident's telemetry. Its other words are the tool's, and not names."""
        return isinstance(text, Observation) and bool(text.services) and text.services <= self.real.keys()

    def list_checked_texts(self, value: Any) -> list[str]:
        """Return the strings in the nested `value` that `check_leaks` should search."""
        texts: list[str] = []
        for text in list_strings(value):
            texts += cast(Observation, text).quoted if self._is_masked_observation(text) else [text]
        return texts

    def _remove_markers(self, text: str) -> str:
        """Remove the markers that rcalab inserted into `text`, which the leak check would report as false positives."""
        for code in self.real:
            if code.endswith(DATA_STORE_SUFFIX):  # The suffix would match a service named `db`.
                text = text.replace(code, code.removesuffix(DATA_STORE_SUFFIX))
        # A redacted timestamp, or an ellipsis inside a very long word, would create a word boundary.
        return re.sub(r"(?<=\w)\.\.\.$", "x", text.replace(TIMESTAMP_PLACEHOLDER, "0"))


def pseudonymize(incident: Incident, keep_kinds: bool = False) -> Masking:
    """Replace the names in `incident` with codes seeded by its hash. With `keep_kinds`, data stores end in `-db`."""
    seed = incident.fingerprint
    incident = redact_incident(incident)  # First, because a secret that contains a code may no longer match.
    sensitive_names = list_sensitive_names(incident)
    codes = _assign_codes(incident, sensitive_names, seed)
    for service in incident.services:
        if keep_kinds and is_data_store(service):
            codes[service] += DATA_STORE_SUFFIX
    initials = assign_initials([*codes.values(), APPLICATION_CODE])
    tokens = {name: build_token(initials[code], name) for name, code in codes.items()}
    application_token = build_token(initials[APPLICATION_CODE], APPLICATION_CODE)
    codec = TokenCodec({codes[name]: tokens[name] for name in codes} | {APPLICATION_CODE: application_token})
    rewriter = NameRewriter(
        replacements=_build_replacements(sensitive_names, tokens, initials[APPLICATION_CODE]),
        service_tokens={service: tokens[service] for service in incident.services},
        codec=codec,
    )
    service_tokens = _build_service_tokens(incident, tokens, rewriter)
    tokenized = _tokenize_incident(incident, rewriter, service_tokens, seed)
    masked = _render_incident(tokenized, codec)
    mark_as_redacted(tokenized)
    mark_as_redacted(masked)
    register_tokenized_copy(masked, tokenized, codec)
    real_names = dict(sorted((codes[service], service) for service in incident.services))
    return Masking(masked, real_names, sensitive_names, rewriter, service_tokens)


def _tokenize_incident(incident: Incident, rewriter: NameRewriter, tokens: dict[str, str], seed: str) -> Incident:
    """Return a copy of `incident` with name tokens. `tokens` replaces the values of the `service` columns."""
    untraced_services = set(incident.services) - set(incident.spans["service"].unique())
    untraced_names = {tokens[name][0]: (name, *incident.aliases.get(name, ())) for name in untraced_services}

    def tokenize_column(column: pl.Series) -> pl.Series:
        if column.name == "service":
            return column.replace_strict(tokens, return_dtype=pl.String) if tokens else column
        if column.name.endswith("_id"):
            return rewriter.rewrite_ids(column, seed)
        if column.name == "operation":
            return replace(rewriter, untraced_names=untraced_names).rewrite_keys(column)
        if column.name in ("metric", "labels"):
            return rewriter.rewrite_keys(column)
        return rewriter.rewrite_texts(column) if column.dtype == pl.String else column

    def tokenize_name(name: str) -> str:
        return tokens.get(name) or rewriter.rewrite_texts(pl.Series([name]))[0]

    aliases = {
        service: tuple(build_token(tokens[service][0], alias) for alias in incident.aliases.get(service, ()))
        for service in untraced_services
    }
    # Any field that is not listed is dropped, because it may contain a name.
    tokenized = Incident(
        **_map_columns(incident, tokenize_column),
        aliases=aliases,
        not_services=incident.not_services,
        extra_services=incident.extra_services,
        simulated=incident.simulated,
        call_graph=incident.call_graph,
        alerted=incident.alerted,
    )
    return rename_declarations(tokenized, tokenize_name)


def _render_incident(tokenized: Incident, codec: TokenCodec) -> Incident:
    def render_column(column: pl.Series) -> pl.Series:
        return codec.render_column(column) if column.dtype == pl.String and not column.name.endswith("_id") else column

    return rename_declarations(
        replace(tokenized, **_map_columns(tokenized, render_column), aliases={}), codec.render_tokens
    )


def _map_columns(incident: Incident, convert: Callable[[pl.Series], pl.Series]) -> dict[str, Any]:
    return {name: pl.DataFrame([*map(convert, table)]) for name, table in incident.tables.items()}


def _assign_codes(incident: Incident, sensitive_names: Sequence[SensitiveName], seed: str) -> dict[str, str]:
    """Return a code for each name in `incident`, assigned in a pseudorandom order that hides alphabetical order."""
    names = sorted({*incident.services, *incident.aliases, *incident.not_services})
    names.sort(key=lambda name: fingerprint([seed, name]))
    return dict(zip(names, _generate_codes(seed, sensitive_names), strict=False))


def _generate_codes(seed: str, sensitive_names: Sequence[SensitiveName]) -> Iterator[str]:
    """Yield codes such as `zkalo` that differ pairwise in at least two letters.

    They contain no digit, because log patterns treat a word with a digit as a variable.
    """
    forbidden_substrings = [name.normalized for name in sensitive_names if len(name.normalized) > 3]
    used_wildcards: set[str] = set()
    for attempt in count():
        random_bytes = hashlib.sha256(f"{seed} {attempt}".encode()).digest()
        syllable_count = 2 if attempt < _MAX_SHORT_CODE_ATTEMPTS else 4
        draws = zip(_SYLLABLE_ALPHABETS * syllable_count, random_bytes, strict=False)
        code = "z" + "".join(alphabet[byte % len(alphabet)] for alphabet, byte in draws)
        wildcards = {f"{code[:index]}?{code[index + 1 :]}" for index in range(1, len(code))}
        if wildcards.isdisjoint(used_wildcards) and not any(substring in code for substring in forbidden_substrings):
            used_wildcards |= wildcards
            yield code


def _build_service_tokens(incident: Incident, tokens: Mapping[str, str], rewriter: NameRewriter) -> dict[str, str]:
    """Return the replacement for each value of the `service` columns."""
    replacements = dict(rewriter.service_tokens)
    # Other names are rewritten like free text, so that a load generator remains recognizable as one.
    for name in sorted(incident.not_services):
        rewritten_name = rewriter.rewrite_texts(pl.Series([name]))[0]
        is_duplicate = rewriter.codec.render_tokens(rewritten_name) in rewriter.codec.render_tokens(
            [*replacements.values()]
        )
        replacements[name] = tokens[name] if is_duplicate else rewritten_name
    return replacements


def _build_replacements(
    names: Sequence[SensitiveName], tokens: Mapping[str, str], application_initial: str
) -> dict[SensitiveName, str]:
    """Return the token initials for `names` and their variants, in the order in which they must be applied."""
    initials = {service: token[0] for service, token in tokens.items()}
    replacements = {name: application_initial if name.service is None else initials[name.service] for name in names}
    used_spellings = {name.normalized for name in names}
    class_replacements = {}
    for service, parts in split_service_names(sorted({name.service for name in names if name.service})).items():
        for variant in _list_name_variants(parts):
            if variant not in used_spellings:
                used_spellings.add(variant)
                replacements[SensitiveName(variant, service)] = initials[service]
        if parts.suffix and len(parts.words) == 1:
            for suffix in _CLASS_SUFFIXES:
                class_replacements[SensitiveName(parts.words[0] + suffix.lower(), service)] = initials[service] + suffix
    longest_first = dict(sorted(replacements.items(), key=lambda item: -len(item[0].normalized)))
    # Class names are replaced last, so that `InsidePaymentController` is not attributed to the payment service.
    return longest_first | {
        name: text for name, text in class_replacements.items() if name.normalized not in used_spellings
    }


def _list_name_variants(parts: NameParts) -> list[str]:
    """Return normalized spellings with an inflected word or another suffix, as in `contactservice` for `contacts`."""
    inflected_stems = []
    for index, word in enumerate(parts.words):
        inflected_word = word.removesuffix("s") if word.endswith("s") else f"{word}s"
        inflected_stems.append("".join([*parts.words[:index], inflected_word, *parts.words[index + 1 :]]))
    # Without a suffix, inflecting the last word gives ordinary vocabulary, such as "order" for `orders`.
    bare_variants = inflected_stems[:-1]
    if not parts.suffix:
        return bare_variants
    stem = "".join(parts.words)
    return [*(variant + parts.suffix for variant in inflected_stems), *bare_variants, f"{stem}service", f"{stem}svc"]

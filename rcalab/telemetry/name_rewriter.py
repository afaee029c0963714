"""Replacement of service names with name tokens in columns of text."""

import re
from dataclasses import dataclass, field

import polars as pl

from rcalab.files import fingerprint
from rcalab.telemetry.formatting import TOKEN_CHARACTER_RANGE, VARIANT_PADDING
from rcalab.telemetry.ingest.values import normalize_unicode
from rcalab.telemetry.leak_check import (
    MIN_SPLIT_MATCH_LENGTH,
    MIN_SUBSTRING_LENGTH,
    SEPARATORS,
    SensitiveName,
    normalize_name,
)
from rcalab.telemetry.name_tokens import TokenCodec, build_token

# Next to a non-letter or at a camel case transition, but not inside a number.
_WORD_BOUNDARY = re.compile(
    r"(?!(?<=\d)\d)(?:(?<![a-zA-Z])|(?![a-zA-Z])|(?<=[a-z])(?=[A-Z])"
    rf"|(?<=[A-Z])(?=[A-Z][a-z{TOKEN_CHARACTER_RANGE}]))"
)
# After an escape sequence that ends in a letter: \n, %2F or an ANSI colour code. Also after a timestamp
# that ends in a letter, because the placeholder that replaces it creates a word boundary.
_ESCAPE_END = re.compile(r"(?<=\\[nrt])|(?<=%\d[A-Fa-f])|(?<=[\d\[]m)|(?<=[\dM]Z)|(?<=[\d ][AP]M)")


@dataclass(frozen=True, kw_only=True)
class NameRewriter:
    """Rewrites columns. For speed, polars extracts the distinct phrases that need rewriting, and Python edits those."""

    replacements: dict[SensitiveName, str]  # A token's initial, and any text that follows it. Applied in order.
    service_tokens: dict[str, str]  # By exact spelling, which distinguishes `cart-api` from `cart_api`.
    codec: TokenCodec
    untraced_names: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By initial, if it has no spans.

    def rewrite_texts(self, column: pl.Series) -> pl.Series:
        """Return `column` with every name replaced by a token of the same length."""
        if not self.replacements or column.null_count() == len(column):
            return column
        originals = column.unique().drop_nulls()
        punctuation = "".join({rf"\x{{{ord(char):x}}}" for name in self.replacements for char in name.punctuation})
        texts = self._rewrite_phrases(normalize_unicode(originals), punctuation)
        texts = self._rewrite_short_hex_names(texts, punctuation)
        return column.replace_strict(originals, texts)

    def rewrite_keys(self, column: pl.Series) -> pl.Series:
        """Rewrite a column that rows are grouped by. Distinct values that render equally get a numeric suffix."""
        originals = column.unique().drop_nulls().sort()
        texts = self.rewrite_texts(originals)
        table = pl.DataFrame({"text": texts, "rendered": self.codec.render_column(texts)})
        occurrence = pl.int_range(1, pl.len() + 1).over("rendered")
        numbered = pl.when(occurrence > 1).then(pl.format("{} ({})", "text", occurrence)).otherwise("text")
        return column.replace(originals, table.select(numbered).to_series())

    def rewrite_ids(self, column: pl.Series, seed: str) -> pl.Series:
        """Replace each id that contains a name with a hash, so that ids stay distinct and match across tables."""
        non_hex_ids = column.filter(column.str.contains(r"[^0-9a-fA-F-]")).unique()
        leaking_ids = non_hex_ids.filter(self.rewrite_texts(non_hex_ids) != non_hex_ids).to_list()
        if not leaking_ids:
            return column
        return column.replace(leaking_ids, [fingerprint([seed, leaking_id]) for leaking_id in leaking_ids])

    def _rewrite_short_hex_names(self, texts: pl.Series, punctuation: str) -> pl.Series:
        for name, initial in self.replacements.items():
            if not name.is_short_hex:
                continue
            spelling = rf"[\s\p{{C}}{punctuation}_./-]*".join(name.normalized)
            whole_word = rf"(^|[^a-zA-Z0-9]|\\[nrt]|\[[0-9;]*m)(?i:{spelling})($|[^a-zA-Z0-9])"
            token = build_token(initial, name.normalized)
            for _ in range(2):  # Adjacent matches share a delimiter, so one pass replaces only every second one.
                texts = texts.str.replace_all(whole_word, f"${{1}}{token}${{2}}")
        return texts

    def _rewrite_phrases(self, texts: pl.Series, punctuation: str) -> pl.Series:
        """Rewrite each phrase, a run of the characters that occur in names. One regex of all names is far slower."""
        names = [name.normalized for name in self.replacements if not name.is_short_hex]
        if not names:
            return texts
        digits = "".join(set("".join(names)) & set("0123456789"))
        min_length = min(map(len, names))
        escape_start = r"(?:[\\\[]|%?[0-9])?"
        phrase_pattern = rf"{escape_start}[a-zA-Z{digits}{punctuation}\x00-\x20\x7f-\x{{10ffff}}_./-]{{{min_length},}}"
        phrases = texts.str.extract_all(phrase_pattern).explode().drop_nulls().unique()
        normalized = phrases.str.to_lowercase().str.replace_all("ς", "σ").str.replace_all(r"[^\p{L}\p{N}]+", "")
        originals = sorted(phrases.filter(normalized.str.contains_any(names)), key=len, reverse=True)
        if not originals:
            return texts
        return texts.str.replace_many(originals, [self._rewrite_phrase(phrase) for phrase in originals], leftmost=True)

    def _rewrite_phrase(self, phrase: str) -> str:
        previous_phrase = None
        while phrase != previous_phrase:  # A replacement can create a word boundary, as in CARTSERVICEUSER.
            previous_phrase = phrase
            normalized_phrase = normalize_name(phrase)
            for name in self.replacements:
                if name.normalized in normalized_phrase and not name.is_short_hex:
                    phrase = self._replace_name(phrase, name)
        return phrase

    def _replace_name(self, phrase: str, name: SensitiveName) -> str:
        pattern = re.compile(r"[\W_]*".join(name.normalized), re.IGNORECASE)
        position = 0
        while match := pattern.search(phrase, position):
            if _should_replace_match(match, name):
                phrase = phrase[: match.start()] + self._build_token(match[0], name) + phrase[match.end() :]
            position = match.start() + 1
        return phrase

    def _build_token(self, spelling: str, name: SensitiveName) -> str:
        """Return the token that replaces `spelling`, which is an occurrence of `name`.

        The call graph has an edge to an untraced service if an operation contains its full name as a word. A variant
        of the name, such as the queue `food_delivery`, adds no edge, so its token gets other padding to add none.
        """
        if spelling in self.service_tokens:
            return self.service_tokens[spelling]
        initial, suffix = self.replacements[name][0], self.replacements[name][1:]
        stem = spelling[: len(spelling) - len(suffix)]
        full_names = self.untraced_names.get(initial, ())
        patterns = ["[-_. ]?".join(re.findall(r"[^\W_]+", full_name)) for full_name in full_names]
        if re.fullmatch("|".join(patterns), spelling, re.IGNORECASE):
            return build_token(initial, stem) + suffix
        return build_token(initial, stem, VARIANT_PADDING) + suffix


def _should_replace_match(match: re.Match[str], name: SensitiveName) -> bool:
    """Return whether `match`, which has the letters of `name`, is the name and not a chance occurrence."""
    allowed_separators = set(SEPARATORS + name.punctuation)
    for gap in re.findall(r"[\W_]+", match[0]):
        is_blank = all(char == " " or not char.isprintable() for char in gap)
        if not is_blank and not set(gap) <= allowed_separators:
            return False
    length = len(name.normalized)
    if length >= MIN_SPLIT_MATCH_LENGTH or (length >= MIN_SUBSTRING_LENGTH and match[0].isalnum()):
        return True
    starts_word = _WORD_BOUNDARY.match(match.string, match.start()) or _ESCAPE_END.match(match.string, match.start())
    return bool(starts_word and _WORD_BOUNDARY.match(match.string, match.end()))

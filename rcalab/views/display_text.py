"""Corrections to the text of a journal before it is displayed. The file itself has a checksum, and never changes."""

import re
from dataclasses import replace

import polars as pl

from rcalab.journal.events import SubmissionEvent
from rcalab.journal.record import RunRecord
from rcalab.telemetry.nested_strings import list_strings, map_strings
from rcalab.telemetry.secret_patterns import REDACTION_PLACEHOLDER, TRUNCATED_SECRET_PATTERN, redact_texts
from rcalab.telemetry.unmasking import unmask_names

SECRET_PREFIX_CHARS = 8
MIN_SECRET_CHARS = 4


def prepare_for_display(record: RunRecord) -> RunRecord:
    """Return `record` without secrets, and with quotes as the model read them. Journals of 0.1.0 need both."""
    if "redactions" in record.start:
        return _redact_events(record, is_unredacted=False)
    return _redact_events(_restore_quotes(record), is_unredacted=True)


def _redact_events(record: RunRecord, *, is_unredacted: bool) -> RunRecord:
    texts = pl.Series(list_strings(record.events), dtype=pl.String).unique()
    redacted = redact_texts(texts)
    if is_unredacted:
        redacted = _redact_repetitions(texts, redacted)
        redacted = redacted.str.replace_all(TRUNCATED_SECRET_PATTERN, f"{REDACTION_PLACEHOLDER}...")
    if redacted.equals(texts):
        return record
    replacements = dict(zip(texts, redacted, strict=True))
    return replace(record, events=map_strings(record.events, replacements.__getitem__))


def _redact_repetitions(texts: pl.Series, redacted: pl.Series) -> pl.Series:
    """Redact what starts like a secret in `texts`, because a model may quote one in part or without its context."""
    secrets: set[str] = set()
    for text, redacted_text in zip(texts, redacted, strict=True):
        if text != redacted_text:
            alignment = "(.*?)".join(map(re.escape, redacted_text.split(REDACTION_PLACEHOLDER)))
            if match := re.fullmatch(alignment, text, re.DOTALL):
                secrets.update(match.groups())
    prefixes = {pl.escape_regex(secret[:SECRET_PREFIX_CHARS]) for secret in secrets if len(secret) >= MIN_SECRET_CHARS}
    if not prefixes:
        return redacted
    pattern = rf"""(?:{"|".join(sorted(prefixes))})[^\s"'\\]*"""
    is_identifier = redacted.str.contains("^[a-z_]*$")  # A key or a tag of an event, which a password may spell.
    return redacted.zip_with(is_identifier, redacted.str.replace_all(pattern, REDACTION_PLACEHOLDER))


def _restore_quotes(record: RunRecord) -> RunRecord:
    """Return `record` with the submitted quotes in its output, where 0.1.0 stored them with real names."""
    real_names = record.start["names"]
    if not real_names or not record.is_finished:
        return record
    submitted = [claim["quote"] for event in record.get_events(SubmissionEvent) for claim in event["claims"]]
    quotes = {unmask_names(quote, real_names): quote for quote in submitted if quote not in real_names}
    end = map_strings(record.end, lambda text: quotes.get(text, text))
    return replace(record, events=[*record.events[:-1], end])

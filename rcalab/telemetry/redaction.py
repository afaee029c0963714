"""Redaction of credentials and e-mail addresses from an incident, before anything analyzes or truncates its text."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import polars as pl

from rcalab.telemetry.incident import Incident
from rcalab.telemetry.nested_strings import list_strings, map_strings
from rcalab.telemetry.secret_patterns import (
    PRIVATE_KEY_FOOTER,
    PRIVATE_KEY_HEADER,
    REDACTION_PLACEHOLDER,
    SECRET_BYTES,
    redact_texts,
)

_GROUPING_COLUMNS = ("service", "metric", "labels", "operation", "level", "kind")
_PRIVATE_KEY_LINE = r"(?:^[A-Za-z0-9+/]+|[A-Za-z0-9+/]{16,})=*\s*$"


class _Redaction(NamedTuple):
    incident: Incident | None  # None if nothing was redacted, because a cache entry must not reference its key.
    secret_count: int


_redaction_cache: WeakKeyDictionary[Incident, _Redaction] = WeakKeyDictionary()


def redact_incident(incident: Incident) -> Incident:
    """Return `incident` if it has no secret, and otherwise a redacted copy. It is cached for `incident`'s lifetime."""
    return _get_redaction(incident).incident or incident


def count_secrets(incident: Incident) -> int:
    """Return how many secrets `redact_incident` replaces in `incident`, counting each occurrence."""
    return _get_redaction(incident).secret_count


def mark_as_redacted(incident: Incident) -> None:
    """Exempt `incident`, which was derived from a redacted one, from a second redaction."""
    _redaction_cache[incident] = _Redaction(None, 0)


def _get_redaction(incident: Incident) -> _Redaction:
    if incident not in _redaction_cache:
        redaction = _redaction_cache[incident] = _build_redaction(incident)
        if redaction.incident:
            mark_as_redacted(redaction.incident)
    return _redaction_cache[incident]


def _build_redaction(incident: Incident) -> _Redaction:
    keys = _build_key_replacements(incident)
    tables: dict[str, Any] = {}
    secret_count = 0
    for table_name, table in incident.tables.items():
        for column in _list_string_columns(table):
            if _is_key(column):
                redacted = column.replace(keys) if keys else column
            else:
                redacted = _redact_free_text(column, table["service"])
            if redacted is not column:
                secret_count += _count_new_placeholders(column, redacted)
                table = tables[table_name] = table.with_columns(redacted)
    if not tables and not keys:
        return _Redaction(None, 0)
    return _Redaction(rename_declarations(replace(incident, **tables), lambda name: keys.get(name, name)), secret_count)


def rename_declarations(incident: Incident, rename: Callable[[str], str]) -> Incident:
    """Return `incident` with `rename` applied to the service and metric names that it has outside its tables."""
    return replace(
        incident,
        aliases={rename(service): names for service, names in incident.aliases.items()},
        not_services=frozenset(map(rename, incident.not_services)),
        extra_services=tuple(map(rename, incident.extra_services)),
        call_graph={rename(caller): tuple(map(rename, callees)) for caller, callees in incident.call_graph.items()},
        alerted=map_strings(incident.alerted, rename),
    )


def _list_string_columns(table: pl.DataFrame) -> list[pl.Series]:
    return [column for column in table if column.dtype == pl.String and column.null_count() < len(column)]


def _is_key(column: pl.Series) -> bool:
    """Return whether rows are grouped or joined by `column`, so that its distinct values must stay distinct."""
    return column.name in _GROUPING_COLUMNS or column.name.endswith("_id")


def _build_key_replacements(incident: Incident) -> Mapping[str, str]:
    """Return the replacement of each key with a secret. Keys that become equal get a numeric suffix."""
    names = [*incident.services_in_row_order, *incident.not_services, *list_strings(incident.alerted)]
    distinct_keys = [pl.Series(names, dtype=pl.String)]
    for table in incident.tables.values():
        for column in _list_string_columns(table):
            if _is_key(column) and column.name != "service" and not _has_only_plain_ids(column):
                distinct_keys.append(column.unique())
    keys = pl.concat(distinct_keys)
    if redact_texts(keys) is keys:
        return {}
    keys = keys.drop_nulls().unique().sort()
    replacements = {}
    occurrences: Counter[str] = Counter()
    for key, redacted in zip(keys, redact_texts(keys), strict=True):
        occurrences[redacted] += 1
        if redacted != key:
            replacements[key] = redacted if occurrences[redacted] == 1 else f"{redacted} ({occurrences[redacted]})"
    return replacements


def _has_only_plain_ids(column: pl.Series) -> bool:
    """Test a column of ids in one pass over its bytes, which is several times faster than a regex for each row."""
    if not column.name.endswith("_id"):
        return False
    content = column.to_frame().select(pl.first().str.join("").cast(pl.Binary)).item()
    return not any(byte in content for byte in SECRET_BYTES)


def _redact_free_text(column: pl.Series, services: pl.Series) -> pl.Series:
    """Return a redacted copy of `column`, or `column` itself if it has no secret."""
    redacted = redact_texts(column)
    if redacted is column or not column.str.contains("PRIVATE KEY", literal=True).any():
        return redacted
    # A log collector makes a row of each line of a private key.
    without_key_lines = redacted.str.replace(_PRIVATE_KEY_LINE, REDACTION_PLACEHOLDER)
    return without_key_lines.zip_with(_find_private_key_rows(column, services), redacted)


def _find_private_key_rows(column: pl.Series, services: pl.Series) -> pl.Series:
    """Return a mask of the rows of each service from the header of a private key to the row before its footer."""
    text = pl.col("text")
    has_footer = text.str.contains(PRIVATE_KEY_FOOTER)
    is_open = pl.when(has_footer).then(False).when(text.str.contains(PRIVATE_KEY_HEADER)).then(True)
    table = pl.DataFrame({"text": column, "service": services})
    return table.select(is_open.forward_fill().over("service").fill_null(False)).to_series()


def _count_new_placeholders(original: pl.Series, redacted: pl.Series) -> int:
    before, after = (
        pl.col(name).str.count_matches(REDACTION_PLACEHOLDER, literal=True).sum() for name in ("old", "new")
    )
    changed_rows = pl.LazyFrame({"old": original, "new": redacted}).filter(pl.col("old") != pl.col("new"))
    return int(changed_rows.select(after.cast(pl.Int64) - before).collect().item())

"""Decodes the attribute values of OTLP JSON."""

import re
from typing import Any

import orjson
import polars as pl

from rcalab.errors import InputError

# These describe a resource without identifying it. A command line can also contain a password.
_DESCRIPTIVE_KEY_PATTERN = re.compile(
    r"telemetry\.|os\.|process\.(command|executable\.path|runtime|owner)|host\.(arch|ip|mac|cpu)|cloud\.(platform|provider)"
)


def decode_value(value: Any) -> Any:
    """Return the plain form of an `AnyValue`, such as 3 for {"intValue": 3}."""
    match value:
        case {"kvlistValue": {"values": list(pairs)}}:
            return decode_attributes(pairs)
        case {"arrayValue": {"values": list(elements)}}:
            return list(map(decode_value, elements))
        case dict():
            return next(iter(value.values()), None)
    return value


def decode_attributes(pairs: Any) -> dict[str, Any]:
    if not isinstance(pairs, list) or not all(isinstance(pair, dict) for pair in pairs):
        raise InputError(
            f"has the attributes {str(pairs)[:60]}, but OTLP requires a list of `key` and `value` objects."
        )
    return {str(pair.get("key")): decode_value(pair.get("value")) for pair in pairs}


def convert_attributes(table: pl.DataFrame, column: str = "label_set") -> pl.DataFrame:
    """Convert the attribute lists in `column` of `table` to JSON objects."""
    objects = {}
    for text in table[column].unique().drop_nulls():
        attributes = decode_attributes(orjson.loads(text) or [])
        identifying = {key: value for key, value in attributes.items() if not _DESCRIPTIVE_KEY_PATTERN.match(key)}
        objects[text] = orjson.dumps(identifying).decode()
    return table.with_columns(pl.col(column).replace_strict(objects, default=None, return_dtype=pl.String))

"""Rewriting of the strings inside a nested value."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any

from pydantic import BaseModel

from rcalab.files import to_json_data
from rcalab.telemetry.observation import Observation

# These identify a diagnosis and a claim in JSON data. The keys of any other mapping may be service names.
_RECORD_KEYS = ({"ranking", "claims"}, {"observation", "quote"})


def map_strings(value: Any, convert: Callable[[str], str]) -> Any:
    """Return a copy of `value` with `convert` applied to each string, except field names and observation ids.

    An object of a type that is not listed here is first converted to the JSON data that a model would read.
    """

    def map_fields(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(items)
        id_field = "observation" if "quote" in record else None
        return {name: item if name == id_field else map_strings(item, convert) for name, item in record.items()}

    match value:
        case None | Number():
            return value
        case Observation():
            text = convert(value)
            if text is value:
                return value
            provenance: dict[str, Any] = {
                "services": map(convert, value.services),
                "quoted": map(convert, value.quoted),
            }
            return Observation(text, **vars(value) | provenance)
        case str():
            text = convert(value)
            return value if text == value else text  # An unchanged member of a StrEnum keeps its type.
        case BaseModel():
            return value.model_copy(update=map_fields(value))
        case Mapping() if any(keys <= value.keys() for keys in _RECORD_KEYS):
            return map_fields(value.items())
        case Mapping():
            return {map_strings(key, convert): map_strings(item, convert) for key, item in value.items()}
        case list() | tuple():
            items = [map_strings(item, convert) for item in value]
            return items if isinstance(value, list) else tuple(items)
        case set() | frozenset():
            return frozenset(map_strings(item, convert) for item in value)
        case _ if is_dataclass(value) and not isinstance(value, type):
            mapped = copy(value)
            for field in fields(value):
                object.__setattr__(mapped, field.name, map_strings(getattr(value, field.name), convert))
            return mapped
    return map_strings(to_json_data(value), convert)


def list_strings(value: Any) -> list[str]:
    """Return the strings in `value` that `map_strings` converts."""
    texts: list[str] = []

    def collect_text(text: str) -> str:
        texts.append(text)
        return text

    map_strings(value, collect_text)
    return texts

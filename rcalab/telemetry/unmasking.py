"""Conversion of codes back to real service names."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from rcalab.telemetry.nested_strings import map_strings


def unmask_names(value: Any, real_names: Mapping[str, str]) -> Any:
    """Return `value` with every code in `real_names` replaced, even inside a word or a quote.

    A code stands for any spelling of a name, so the result is for comparisons and may be text that no telemetry has.
    """
    if not real_names:
        return value
    pattern = re.compile(_join_codes(real_names))
    return map_strings(value, lambda text: pattern.sub(lambda match: real_names[match[0]], text))


def unmask_output(value: Any, real_names: Mapping[str, str]) -> Any:
    """Return the JSON data `value` with real names for the codes that are whole words. Quotes are left unchanged."""
    if not real_names:
        return value
    pattern = re.compile(rf"(?<![\w./:@-])(?:{_join_codes(real_names)})(?![\w/@-]|[.:]\w)")

    def unmask_value(item: Any) -> Any:
        if isinstance(item, str):
            return pattern.sub(lambda match: real_names[match[0]], item)
        if isinstance(item, list | tuple):
            return [*map(unmask_value, item)]
        if isinstance(item, dict):
            return {unmask_value(key): field if key == "quote" else unmask_value(field) for key, field in item.items()}
        return item

    return unmask_value(value)


def _join_codes(codes: Iterable[str]) -> str:
    return "|".join(sorted(map(re.escape, codes), key=len, reverse=True))

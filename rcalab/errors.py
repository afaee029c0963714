"""The exceptions that rcalab raises deliberately."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_LISTED_OPTIONS = 12


class InputError(ValueError):
    """Invalid user input. The message names the parameter, its value and the remedy. Exit status 2."""


class StudyStopped(RuntimeError):
    """An infrastructure failure or the cap stopped the work. Unfinished runs are not scored. Exit status 1."""


def find_closest_match(name: object, options: Iterable[str]) -> str | None:
    """Return the option that `name` is most likely a misspelling of, or None if none is similar."""
    matches = get_close_matches(str(name), sorted(options), n=1, cutoff=0.5)
    return matches[0] if matches else None


def format_suggestion(name: object, options: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests the closest of `options` or else lists them."""
    valid_names = sorted(options)
    if not valid_names:
        return ""
    if closest_match := find_closest_match(name, valid_names):
        return f" Did you mean {closest_match!r}?"
    ellipsis = ", ..." if len(valid_names) > MAX_LISTED_OPTIONS else ""
    return f" Choose from: {', '.join(valid_names[:MAX_LISTED_OPTIONS])}{ellipsis}."

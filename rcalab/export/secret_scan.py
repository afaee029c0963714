"""The search for secrets in the entries of an archive."""

import html
import io
import json
import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

import polars as pl

from rcalab.errors import InputError
from rcalab.models.spec import list_key_variables
from rcalab.telemetry.nested_strings import list_strings
from rcalab.telemetry.secret_patterns import TRUNCATED_SECRET_PATTERN, find_secrets

MIN_KEY_LENGTH = 12  # A shorter value is a placeholder for a local server.

_BINARY_SUFFIXES = (".png", ".pdf")
_EMBEDDED_IMAGE = re.compile(r"(?:[A-Za-z0-9+/]{76}\n){5,}|[A-Za-z0-9+/]{400,}")  # It can spell a key by chance.
_HTML_MARKUP = re.compile(r"(?s)<style\b.*?</style>|</?(?!redacted|time>)\w+(?:\s[^<>]*)?>")


class SecretScanner:
    """Checks entries in order: the user's files and the journals first, and then the files that derive from them."""

    def __init__(self, raw_spec: dict[str, Any]) -> None:
        self._api_keys = _read_api_keys(raw_spec)
        # What the user or a model wrote, such as an author's address. It did not come from telemetry.
        self._harmless_matches: set[str] = set()

    def check_entry(self, name: str, content: bytes) -> None:
        """Raise InputError if the entry `name` has a credential, or an e-mail address from telemetry."""
        for variable, key in self._api_keys.items():
            if key in content:
                raise InputError(
                    f"{name} holds the key in {variable}, so nothing was written. Remove it, and run the study again."
                )
        if name.endswith(_BINARY_SUFFIXES):
            return
        texts = _extract_texts(name, content)
        if name.startswith("outputs/runs/") and "redactions" not in json.loads(content.partition(b"\n")[0]):
            self._check_unredacted_journal(name, texts)
        elif find_secrets(texts, formats_only=True):
            raise InputError(
                f"{name} holds what looks like a key, a token or a password in a URL, so nothing was written. "
                "Remove it from your files, and run the study again."
            )
        elif not name.startswith("outputs/studies/"):
            self._harmless_matches |= find_secrets(texts)
        elif find_secrets(texts) - self._harmless_matches:
            raise InputError(
                f"{name} holds what looks like a credential or an e-mail address from telemetry, so nothing was "
                "written. If the study's notebook displays an incident's own tables, remove that output. Then run "
                "the study again."
            )

    def _check_unredacted_journal(self, name: str, texts: list[str]) -> None:
        has_truncated_secret = pl.Series(texts).str.contains(TRUNCATED_SECRET_PATTERN).any()
        if has_truncated_secret or find_secrets(texts) - self._harmless_matches:
            raise InputError(
                f"{name} holds a credential or an e-mail address, so nothing was written. rcalab 0.1.0 did not redact "
                "telemetry, and a journal cannot be edited. Run the study again, which writes redacted journals and "
                "repeats the model calls whose text changes, and then export it."
            )


def _read_api_keys(raw_spec: dict[str, Any]) -> dict[str, bytes]:
    """Return the keys in this process's environment, by variable, for every provider and for the study's models."""
    variables = {*list_key_variables(), *re.findall(r'"api_key_env": "(\w+)"', json.dumps(raw_spec))}
    keys = {variable: os.environ.get(variable, "").strip(" \"'").encode() for variable in variables}
    return {variable: key for variable, key in keys.items() if len(key) >= MIN_KEY_LENGTH}


def _extract_texts(name: str, content: bytes) -> list[str]:
    """Return the text in `content`, without the escapes and the compression of its format."""
    suffix = PurePosixPath(name).suffix
    if suffix == ".parquet":
        return list_strings(pl.read_parquet(io.BytesIO(content)).rows())
    text = content.decode(errors="replace")
    texts: Iterable[str] = [text]
    if suffix == ".ipynb" or (name.startswith("outputs/") and suffix == ".json"):
        texts = list_strings(json.loads(text))
    elif name.startswith("outputs/runs/"):
        texts = [string for line in text.split("\n") for string in _list_event_strings(line)]
    if suffix in (".html", ".svg", ".ipynb"):
        # A replay in a notebook is a page inside an attribute, and so is escaped twice.
        texts = [_HTML_MARKUP.sub("\n", html.unescape(html.unescape(_EMBEDDED_IMAGE.sub("", text)))) for text in texts]
    return list(dict.fromkeys(texts))


def _list_event_strings(line: str) -> list[str]:
    try:
        return list_strings(json.loads(line))
    except json.JSONDecodeError:  # A kill truncated the line, which is exported all the same.
        return [line]

"""Finds and replaces this machine's paths in the files of an archive."""

import json
import re
from collections.abc import Mapping
from pathlib import Path


class PathRewriter:
    def __init__(self, replacements: Mapping[Path, str]) -> None:
        """`replacements` gives the portable text for each local path."""
        self._replacements = {
            spelling.encode(): replacement.encode()
            for path, replacement in replacements.items()
            if path.name  # The file system's root is a prefix of every path.
            for spelling in _list_spellings(path)
        }
        alternatives = b"|".join(map(re.escape, sorted(self._replacements, key=len, reverse=True)))
        start_boundary = rb"(?:(?<![\w.+/-])|(?<=\\n)|(?<=://))"
        end_boundary = rb"(?![\w+-]|\.\w)"
        self._pattern = re.compile(start_boundary + b"(?:" + alternatives + b")" + end_boundary)

    def find_path(self, content: bytes) -> str | None:
        """Return the first local path in `content`, or None."""
        if not any(spelling in content for spelling in self._replacements):  # Much faster than the pattern.
            return None
        match = self._pattern.search(content)
        return match[0].decode() if match else None

    def replace_paths(self, content: bytes) -> bytes:
        return self._pattern.sub(lambda match: self._replacements[match[0]], content)


def _list_spellings(path: Path) -> list[str]:
    """JSON and Python literals double the backslashes of a Windows path."""
    return [str(path), path.as_posix(), json.dumps(str(path))[1:-1], repr(str(path))[1:-1]]

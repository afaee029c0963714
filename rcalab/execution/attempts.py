"""Which attempt of each run a study uses."""

import re
from pathlib import Path

from rcalab.errors import InputError


class AttemptLog:
    """Backed by the file at `path`, which has one line per retry, or by memory alone if `path` is None."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._attempts: dict[str, int] = {}
        if path and path.exists():
            content = path.read_bytes()
            if not re.fullmatch(rb"[0-9a-f\s]*", content):
                raise InputError(f"{path}: is damaged. Restore it, or delete it to use the first attempt of every run.")
            for line in content.decode().splitlines():
                identity, _, attempt = line.strip().partition(" ")
                if attempt.isdigit():  # Otherwise the line is empty, or a kill truncated it.
                    self._attempts[identity] = int(attempt)

    def get_attempt(self, identity: str) -> int:
        return self._attempts.get(identity, 0)

    def set_attempt(self, identity: str, attempt: int) -> None:
        self._attempts[identity] = attempt
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(f"\n{identity} {attempt}")

"""A cache of incidents' content hashes, so that finished runs can be found without loading telemetry."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from rcalab.datasets.dataset import Case
from rcalab.errors import InputError
from rcalab.files import fingerprint, hash_source_files, read_versioned_json, write_json
from rcalab.paths import OutputPaths
from rcalab.telemetry.incident import Incident

CACHE_FORMAT_VERSION = 1


class _CacheFile(BaseModel):
    incidents: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{16}$")]]


class IncidentHashCache:
    """Keyed by each case's file signature and by the readers' source code."""

    def __init__(self, outputs: OutputPaths) -> None:
        self._path = outputs.incident_hashes
        self._reader_hash = fingerprint(hash_source_files("datasets", "telemetry"))
        self._hashes: dict[str, str] = {}
        self._is_modified = False
        with suppress(InputError, ValidationError):  # A missing or damaged cache is rebuilt.
            self._hashes = _CacheFile.model_validate(read_versioned_json(self._path, CACHE_FORMAT_VERSION)).incidents

    def find_hash(self, case: Case) -> str | None:
        return self._hashes.get(self._compute_key(case))

    def load_incident(self, case: Case) -> Incident:
        """Load `case`, and cache its hash."""
        key = self._compute_key(case)  # Before loading, so that an edit made meanwhile invalidates the entry.
        incident = case.load()
        if self._hashes.get(key) != incident.fingerprint:
            self._hashes[key] = incident.fingerprint
            self._is_modified = True
        return incident

    def compute_hashes(self, cases: Iterable[Case]) -> dict[str, str]:
        """Return each case's hash by name, loading only the cases that are not cached."""
        return {case.name: self.find_hash(case) or self.load_incident(case).fingerprint for case in cases}

    def save(self) -> None:
        if self._is_modified:
            with suppress(OSError):  # Without the cache, the next run is only slower.
                write_json(self._path, {"version": CACHE_FORMAT_VERSION, "incidents": self._hashes})

    def _compute_key(self, case: Case) -> str:
        return fingerprint([self._reader_hash, case.name, case.compute_signature()])

"""Loads an incident at most once for all of its arms, outside the event loop."""

import asyncio
from collections.abc import Callable, Hashable, Sequence

from rcalab.errors import InputError
from rcalab.perturbations.incident_view import IncidentView, build_view, get_view_key
from rcalab.perturbations.registry import IncidentPerturbation
from rcalab.perturbations.settings import Perturbations
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident


class IncidentLoader:
    def __init__(self, load_incident: Callable[[], Incident], cached_hash: str | None, load_lock: asyncio.Lock) -> None:
        """`load_lock` is shared by a batch: polars already uses every core to load one incident."""
        self._load_incident = load_incident
        self._cached_hash = cached_hash
        self._load_lock = load_lock
        self._incident: Incident | None = None
        self._views: dict[Hashable, IncidentView] = {}

    async def get_hash(self) -> str:
        return self._cached_hash or (await self.get_view(Perturbations(), ())).original.fingerprint

    async def get_view(self, settings: Perturbations, perturbations: Sequence[IncidentPerturbation]) -> IncidentView:
        key = get_view_key(settings, perturbations)
        if key not in self._views:
            async with self._load_lock:
                if key not in self._views:
                    self._views[key] = await asyncio.to_thread(self._prepare_view, settings, perturbations)
        return self._views[key]

    def _prepare_view(self, settings: Perturbations, perturbations: Sequence[IncidentPerturbation]) -> IncidentView:
        if self._incident is None:
            self._incident = self._load_incident()
        if self._cached_hash not in (None, self._incident.fingerprint):
            raise InputError("An incident's files changed while the study was running. Run the same command again.")
        view = build_view(self._incident, settings, perturbations)
        if view.incident.services:
            digest(view.incident)  # This caches the incident's analysis, so that no tool call blocks the event loop.
        return view

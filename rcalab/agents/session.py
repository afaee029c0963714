"""What all runs of one batch share: model connections, the ledger, the cap and the stop signal."""

import os
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from rcalab.agents.ledger import Cap, Ledger
from rcalab.agents.retry import AdaptiveRateLimiter
from rcalab.errors import InputError, StudyStopped
from rcalab.journal.events import ChargeFields
from rcalab.models.capabilities import validate_model_settings
from rcalab.models.messages import Model
from rcalab.models.prices import Tariff, tariff
from rcalab.models.providers import connect_model
from rcalab.models.spec import ModelSpec
from rcalab.paths import OutputPaths

# The kernel that renders a report is started with this variable set to the variant's directory.
REPORT_DIRECTORY_VARIABLE = "RCALAB_REPORT"


def get_report_directory() -> Path | None:
    """Return the directory of the report that this process is rendering, if any."""
    directory = os.environ.get(REPORT_DIRECTORY_VARIABLE)
    return Path(directory) if directory else None


class Connection(NamedTuple):
    model: Model
    rate_limiter: AdaptiveRateLimiter


class Session:
    def __init__(
        self, outputs: OutputPaths, cap: Cap, is_replay: bool = False, on_result: Callable[[], None] | None = None
    ) -> None:
        """`on_result` is called once, before the first reply or outcome is written to a journal."""
        self.outputs = outputs
        self.cap = cap
        self.is_replay = is_replay
        self.is_report = get_report_directory() is not None
        self.stop_reason: BaseException | None = None
        self.spent_usd = Decimal(0)
        self._on_result = on_result
        self._served_models: set[tuple[ModelSpec, str, float | None]] = set()
        self._ledger: Ledger | None = None
        self._tariffs: dict[ModelSpec, Tariff] = {}
        self._connections: dict[ModelSpec, Connection] = {}
        self._rate_limiters: dict[str, AdaptiveRateLimiter] = {}

    @property
    def ledger(self) -> Ledger:
        """Opened on first use, so that runs without a billed model create no ledger."""
        if self._ledger is None:
            self._ledger = Ledger(self.outputs)
        return self._ledger

    def request_stop(self, reason: BaseException) -> None:
        """Prevent any further request. It is thread-safe, and the first `reason` is kept."""
        self.stop_reason = self.stop_reason or reason

    def raise_if_stopped(self) -> None:
        if self.stop_reason:
            raise StudyStopped(str(self.stop_reason))

    def get_tariff(self, spec: ModelSpec) -> Tariff:
        if spec not in self._tariffs:
            self._tariffs[spec] = tariff(spec)
        return self._tariffs[spec]

    def is_paid(self, spec: ModelSpec) -> bool:
        return not self.get_tariff(spec).is_free and spec.is_billed

    def report_result(self) -> None:
        if self._on_result:
            self._on_result()
            self._on_result = None

    def settle_charge(self, ledger_run_id: str, charge: ChargeFields) -> None:
        if charge["ticket"]:
            self.ledger.settle_charge(ledger_run_id, charge)
            self.spent_usd += Decimal(charge["usd"])

    def validate_served_model(self, spec: ModelSpec, served_name: str, temperature: float | None) -> None:
        """Raise StudyStopped if the server answered with a model that does not honour the settings of `spec`."""
        if (spec, served_name, temperature) in self._served_models:
            return
        try:
            validate_model_settings(spec, temperature, served_name)
        except InputError as error:
            raise StudyStopped(f"{spec.label} is now served by {served_name!r}: {error}") from None
        self._served_models.add((spec, served_name, temperature))

    def require_cap(self, spec: ModelSpec) -> None:
        """Raise InputError if `spec` costs money and the session has no cap."""
        if self.is_paid(spec) and self.cap.usd is None and not self.is_replay:
            raise InputError(f"{spec.label} costs money, so it needs a cap: set cap_usd, or pass --cap-usd.")

    def get_connection(self, spec: ModelSpec) -> Connection:
        """Connect to `spec` on first use, so that reusing and replaying runs needs no API key."""
        if spec not in self._connections:
            self.require_cap(spec)
            if self.is_report and not spec.is_offline:
                raise StudyStopped(f"A report reads stored runs only, and this notebook tried to call {spec.label}.")
            rate_limiter = self._rate_limiters.setdefault(spec.label, AdaptiveRateLimiter())
            self._connections[spec] = Connection(connect_model(spec), rate_limiter)
        return self._connections[spec]

    async def close(self) -> None:
        if self._ledger:
            self._ledger.close()
        for connection in self._connections.values():
            await connection.model.close()

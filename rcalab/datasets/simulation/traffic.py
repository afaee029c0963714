"""Simulates requests through a system. All requests of one entry point are simulated together, as arrays."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rcalab.datasets.simulation.system import (
    BoolArray,
    Call,
    Disturbance,
    DisturbanceKind,
    FloatArray,
    IntArray,
    System,
    parse_call,
)

NO_ID = -1  # The parent of a user's call, and the request of a log line that no request caused.
BACKGROUND_ERROR_PROBABILITY = 0.001
EMPTY_REPLY_ERROR_PROBABILITY = 0.5
FIRST_SUCCESS_MESSAGE_PROBABILITY = 0.8
PAUSE_PROBABILITY = 0.005  # Garbage collection or a cache miss.
PAUSE_SLOWDOWN = 12
MAX_STALL_PROBABILITY = 0.06  # Below a tenth, so that the 90th percentile does not change.
STALL_SECONDS = 1
RETRANSMIT_SECONDS = 0.2
USER_TIMEOUT_SECONDS = 8
NESTED_TIMEOUT_RATIO = 0.6
MIN_TIMEOUT_SECONDS = 1.5
PERIODIC_LOG_INTERVAL_SECONDS = 90


class Edge(NamedTuple):
    caller: str | None  # None for a user.
    service: str
    operation: str


class LogStatement(NamedTuple):
    """A line of code that logs."""

    service: str
    level: str
    template: str
    operation: str = ""
    callee: str = ""


class LogLines(NamedTuple):
    """Columns with a row for each execution of a log statement."""

    statement_index: IntArray
    request_id: IntArray
    time: FloatArray


class Calls(NamedTuple):
    """Columns with a row for each call. A call's id is its row index."""

    edge_index: IntArray
    request_id: IntArray
    parent_id: IntArray
    client_start: FloatArray
    client_end: FloatArray
    client_failed: BoolArray  # An error reply, a timeout or a refused connection.
    server_start: FloatArray
    server_end: FloatArray
    server_failed: BoolArray
    accepted: BoolArray  # False if the service was down.


class Batch(NamedTuple):
    """The requests that make one call, and when they make it."""

    request_ids: IntArray
    parent_ids: IntArray  # The calls during which it is made.
    times: FloatArray
    timeout_seconds: float


class Replies(NamedTuple):
    times: FloatArray
    failed: BoolArray
    empty: BoolArray  # Reported as a success, but without a result.


class Traffic:
    """Simulates `request_count` requests on construction. The results are `calls` and `log_lines`."""

    def __init__(
        self,
        system: System,
        disturbances: Sequence[Disturbance],
        *,
        request_count: int,
        window_seconds: int,
        rng: np.random.Generator,
    ) -> None:
        self.system = system
        self.window_seconds = window_seconds
        self.rng = rng
        self.edge_indices: dict[Edge, int] = {}
        self.statement_indices: dict[LogStatement, int] = {}
        self._disturbances = disturbances
        self._disturbances_by_target: dict[tuple[str, DisturbanceKind], list[Disturbance]] = defaultdict(list)
        for disturbance in disturbances:
            self._disturbances_by_target[disturbance.service, disturbance.kind].append(disturbance)
        self._call_count = 0
        self._calls_by_first_id: dict[int, Calls] = {}
        self._log_batches: list[LogLines] = []

        seconds = np.arange(-window_seconds, window_seconds, dtype=float)
        demand = self._generate_demand(seconds)
        # The number of requests that there would be at a constant demand of 1.
        self.baseline_request_count: float = request_count * len(seconds) / demand.sum()
        self._send_requests(rng.choice(seconds, request_count, p=demand / demand.sum()) + rng.random(request_count))
        self._log_periodic_messages()

        call_batches = [self._calls_by_first_id.pop(first_id) for first_id in sorted(self._calls_by_first_id)]
        self.calls = Calls._make(map(np.concatenate, zip(*call_batches, strict=True)))
        self.log_lines = LogLines._make(map(np.concatenate, zip(*self._log_batches, strict=True)))
        self._log_batches.clear()

    def compute_intensity(self, service: str, kind: DisturbanceKind, times: FloatArray) -> FloatArray | float:
        """Return the total intensity, from 0 to 1, of the disturbances of `kind` in `service` at each of `times`."""
        disturbances = self._disturbances_by_target.get((service, kind))
        if not disturbances:
            return 0.0  # The common case. A scalar keeps the caller's arithmetic fast.
        return np.asarray(np.minimum(sum(disturbance.compute_intensity(times) for disturbance in disturbances), 1))

    def _has_disturbance(self, service: str, kind: DisturbanceKind) -> bool:
        return (service, kind) in self._disturbances_by_target

    def _generate_demand(self, seconds: FloatArray) -> FloatArray:
        """Return the relative request rate at each of `seconds`: a slow oscillation around 1, times any surge."""
        time_scale = self.rng.uniform(40, 150)
        phase = self.rng.uniform(0, 7)
        surges = [disturbance for disturbance in self._disturbances if disturbance.kind == "surge"]
        surge_factor = 1 + 3 * sum(surge.compute_intensity(seconds) for surge in surges)
        return np.asarray((1 + 0.12 * np.sin(seconds / time_scale + phase)) * surge_factor)

    def _send_requests(self, start_times: FloatArray) -> None:
        weights = np.array(list(self.system.entries.values()))
        entry_indices = self.rng.choice(len(weights), len(start_times), p=weights / weights.sum())
        for entry_index, entry in enumerate(self.system.entries):
            request_ids = np.flatnonzero(entry_indices == entry_index)
            batch = Batch(request_ids, np.full(len(request_ids), NO_ID), start_times[request_ids], USER_TIMEOUT_SECONDS)
            self._send_call(None, parse_call(entry), batch)

    def _send_call(self, caller: str | None, call: Call, batch: Batch) -> Replies:
        """Simulate `call` for every request in `batch`, record it, and return the replies as `caller` sees them."""
        size = len(batch.request_ids)
        first_id = self._call_count
        self._call_count += size
        arrival_times = batch.times + self._generate_network_delays(caller, batch.times)
        accepted = self.rng.random(size) >= self.compute_intensity(call.service, "down", arrival_times)
        server_batch = batch._replace(parent_ids=np.arange(first_id, first_id + size), times=arrival_times)
        replies = self._serve_call(call, server_batch, accepted)
        end_times = replies.times + self._generate_network_delays(call.service, replies.times)
        # After a timeout the caller stops waiting, but the service continues.
        timed_out = end_times - batch.times > batch.timeout_seconds
        end_times = np.minimum(end_times, batch.times + batch.timeout_seconds)
        failed = replies.failed | timed_out | ~accepted
        edge_index = self.edge_indices.setdefault(Edge(caller, call.service, call.operation), len(self.edge_indices))
        self._calls_by_first_id[first_id] = Calls(
            edge_index=np.full(size, edge_index),
            request_id=batch.request_ids,
            parent_id=batch.parent_ids,
            client_start=batch.times,
            client_end=end_times,
            client_failed=failed,
            server_start=arrival_times,
            server_end=replies.times,
            server_failed=replies.failed,
            accepted=accepted,
        )
        if caller and failed.any():
            level = "warn" if call.is_optional else "error"
            template = self.system.services[caller].get_stack().call_failure_message
            for reason, rows in (
                ("deadline exceeded", timed_out),
                ("connection refused", ~accepted),
                ("internal error", replies.failed & ~timed_out),
            ):
                statement = LogStatement(
                    caller, level, template.replace("{reason}", reason), call.operation, call.service
                )
                self._add_log_lines(statement, batch.request_ids[rows], end_times[rows])
        return Replies(end_times, failed, replies.empty & ~failed)

    def _serve_call(self, call: Call, batch: Batch, accepted: BoolArray) -> Replies:
        """Simulate the server side of `call`: half of its processing time, its nested calls, then the other half."""
        service = self.system.services[call.service]
        stack = service.get_stack()
        size = len(batch.request_ids)

        def log_rows(level: str, template: str, rows: BoolArray | IntArray, times: FloatArray) -> None:
            statement = LogStatement(call.service, level, template, call.operation)
            self._add_log_lines(statement, batch.request_ids[rows], times[rows])

        for template in stack.start_messages:
            log_rows("info", template, accepted, batch.times)
        processing_times = self._generate_processing_times(call.service, batch.times) * accepted
        now = batch.times + processing_times / 2
        failed = accepted & (self.rng.random(size) < BACKGROUND_ERROR_PROBABILITY)
        log_rows("error", stack.exception_message, failed, now)
        for disturbance in self._disturbances_by_target.get((call.service, "exception"), ()):
            raised = accepted & ~failed & (self.rng.random(size) < disturbance.compute_intensity(batch.times))
            template = stack.exception_message if disturbance.log is None else disturbance.log
            log_rows(disturbance.level, template, raised, now)
            failed |= raised
        empty_probability = self.compute_intensity(call.service, "return", batch.times)
        empty = accepted & ~failed & (self.rng.random(size) < empty_probability)
        active = accepted & ~failed & ~empty

        timeout_seconds = max(batch.timeout_seconds * NESTED_TIMEOUT_RATIO, MIN_TIMEOUT_SECONDS)
        for nested_call in map(parse_call, service.operations.get(call.operation, ())):
            for _ in range(nested_call.repeat_count):
                pending = np.flatnonzero(active)
                if nested_call.probability < 1:
                    pending = np.flatnonzero(active & (self.rng.random(size) < nested_call.probability))
                for _ in range(1 + service.retries):
                    if not len(pending):
                        break
                    attempt = Batch(
                        batch.request_ids[pending], batch.parent_ids[pending], now[pending], timeout_seconds
                    )
                    replies = self._send_call(call.service, nested_call, attempt)
                    now[pending] = replies.times
                    if replies.empty.any():
                        # The exception is raised in the caller, which then appears to be the root cause.
                        rows = pending[replies.empty & (self.rng.random(len(pending)) < EMPTY_REPLY_ERROR_PROBABILITY)]
                        log_rows("error", stack.empty_reply_message, rows, now)
                        failed[rows] |= not nested_call.is_optional
                    pending = pending[replies.failed]
                failed[pending] |= not nested_call.is_optional
                active &= ~failed

        now += processing_times / 2
        if stack.success_messages:
            uses_first_message = self.rng.random(size) < FIRST_SUCCESS_MESSAGE_PROBABILITY
            log_rows("info", stack.success_messages[0], active & uses_first_message, now)
            log_rows("info", stack.success_messages[-1], active & ~uses_first_message, now)
        return Replies(now, failed, empty)

    def _generate_network_delays(self, sender: str | None, times: FloatArray) -> FloatArray:
        """Return the seconds in transit of messages sent at `times`. Faults affect `sender`'s requests and replies."""
        delays = self.rng.lognormal(-8, 0.4, len(times))
        if sender and self._has_disturbance(sender, "delay"):
            intensity = self.compute_intensity(sender, "delay", times)
            delays += 0.25 * intensity**2 * self.rng.lognormal(0, 0.1, len(times))
        if sender and self._has_disturbance(sender, "loss"):
            loss_probability = 0.4 * self.compute_intensity(sender, "loss", times)
            retransmit_counts = self.rng.geometric(1 - loss_probability) - 1
            delays += RETRANSMIT_SECONDS * (2.0**retransmit_counts - 1)
        return delays

    def _generate_processing_times(self, service_name: str, times: FloatArray) -> FloatArray:
        """Return the seconds that the service spends on calls that arrive at `times`, excluding nested calls."""
        service = self.system.services[service_name]
        durations = service.ms / 1e3 * self.rng.lognormal(-0.1, 0.45, len(times))
        durations[self.rng.random(len(times)) < PAUSE_PROBABILITY] *= PAUSE_SLOWDOWN
        cpu = self.compute_intensity(service_name, "cpu", times)
        memory = self.compute_intensity(service_name, "mem", times)
        disk = self.compute_intensity(service_name, "disk", times)
        socket = self.compute_intensity(service_name, "socket", times)
        disk_sensitivity = 60 if service.is_store else 2
        durations *= (1 + 5 * memory**3 + disk_sensitivity * disk**2 + 2 * socket**2) / (1 - 0.95 * cpu)
        if self._has_disturbance(service_name, "slow"):
            intensity = self.compute_intensity(service_name, "slow", times)
            durations += 3 * intensity**2 * self.rng.lognormal(0, 0.4, len(times))
        if self._has_disturbance(service_name, "stall"):
            probability = MAX_STALL_PROBABILITY * self.compute_intensity(service_name, "stall", times)
            durations += STALL_SECONDS * (self.rng.random(len(times)) < probability)
        return durations

    def _log_periodic_messages(self) -> None:
        """Add the log lines that no request causes. NO_ID sorts first, so sampling by request keeps them."""
        window = self.window_seconds
        for name, service in self.system.services.items():
            for template in service.get_stack().periodic_messages:
                first_time = -window + self.rng.uniform(0, PERIODIC_LOG_INTERVAL_SECONDS)
                times = np.arange(first_time, window, PERIODIC_LOG_INTERVAL_SECONDS)
                times = times[self.rng.random(len(times)) >= self.compute_intensity(name, "down", times)]
                self._add_log_lines(LogStatement(name, "info", template), np.full(len(times), NO_ID), times)
        for disturbance in self._disturbances:
            if disturbance.log and disturbance.kind != "exception":
                times = np.arange(max(disturbance.at, -window), min(disturbance.until, window), disturbance.every)
                statement = LogStatement(disturbance.service, disturbance.level, disturbance.log)
                self._add_log_lines(statement, np.full(len(times), NO_ID), times)

    def _add_log_lines(self, statement: LogStatement, request_ids: IntArray, times: FloatArray) -> None:
        if len(request_ids) and statement.template and self.system.services[statement.service].logs:
            index = self.statement_indices.setdefault(statement, len(self.statement_indices))
            self._log_batches.append(LogLines(np.full(len(request_ids), index), request_ids, times))

"""The large incident and the timer that the telemetry benchmarks share."""

import time
from collections.abc import Callable
from pathlib import Path

from rcalab.datasets import simulator

# The size of a median RE2 Train Ticket case.
SPAN_COUNT = 778_000
LOG_LINE_COUNT = 268_000
ROUND_COUNT = 3


def write_large_case(directory: str | Path, scale: float) -> None:
    """Write one simulated case to `directory`, with `scale` times `SPAN_COUNT` spans and `LOG_LINE_COUNT` log lines."""
    simulator.write(
        directory, incidents=1, system="ticketing", spans=int(SPAN_COUNT * scale), logs=int(LOG_LINE_COUNT * scale)
    )


def measure_cpu_seconds(function: Callable[[], object], round_count: int = ROUND_COUNT) -> float:
    """Return the lowest CPU time of `round_count` calls. Other processes affect it less than wall-clock time."""
    durations = []
    for _ in range(round_count):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)

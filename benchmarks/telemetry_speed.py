"""Measure loading, the digest and the tools on a large simulated case.

Usage: python -m benchmarks.telemetry_speed [SCALE...]

The default scales are 1 and 10. Scale 10 needs about 8 GB of memory.
"""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import ROUND_COUNT, write_large_case
from rcalab.datasets import load
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.tools import Tools

SEARCH_TEXTS = ("e", "0", "error", "Request received", "no such text")


def measure_call[T](function: Callable[..., T], *arguments: object) -> tuple[T, np.ndarray]:
    """Return the result of `function(*arguments)`, and its duration as [wall-clock seconds, CPU seconds]."""
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    result = function(*arguments)
    return result, np.array([time.perf_counter() - wall_start, time.process_time() - cpu_start])


def format_peak_memory() -> str:
    if sys.platform == "win32":
        return "not measured"
    import resource

    units_per_gigabyte = 1e9 if sys.platform == "darwin" else 1e6  # ru_maxrss is in bytes on macOS, else kilobytes.
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_gigabyte:.2f} GB"


def measure_tool_latencies(incident: Incident) -> list[float]:
    """Return the wall-clock milliseconds of every tool on every fourth service, and of several log searches."""
    tools = Tools(incident, repeats=False)
    calls = [(name, {"service": service}) for name in tools.names for service in (None, *incident.services[::4])]
    calls += [("search_logs", {"text": text}) for text in SEARCH_TEXTS]
    latencies = []
    for name, arguments in calls:
        _, (wall_seconds, _) = measure_call(tools.call, name, arguments)
        latencies.append(1000 * wall_seconds)
    return latencies


def count_csv_rows(csv_paths: list[Path]) -> int:
    return sum(pl.read_csv(path).height for path in csv_paths)


def report_timings(directory: str, scale: float) -> None:
    """Print the timings and peak memory for the one case in `directory`."""
    (case,) = load(directory).cases
    csv_paths = list(Path(directory).rglob("*.csv"))
    load_durations = []
    digest_durations = []
    peak_memory = None
    for _ in range(ROUND_COUNT):
        incident = None  # Releases the previous round's incident before the next one is loaded.
        incident, load_duration = measure_call(case.load)
        load_durations.append(load_duration)
        digest_durations.append(measure_call(digest, incident)[1])
        peak_memory = peak_memory or format_peak_memory()
    print(f"\nScale {scale:g}: {incident!r}, {sum(path.stat().st_size for path in csv_paths) / 1e6:.0f} MB of CSV")
    _, hash_duration = measure_call(lambda: incident.fingerprint)
    latencies = measure_tool_latencies(incident)
    incident = None

    parse_duration = np.median([measure_call(count_csv_rows, csv_paths)[1] for _ in range(ROUND_COUNT)], axis=0)
    load_duration = np.median(load_durations, axis=0)
    digest_duration = np.median(digest_durations, axis=0)
    durations = {
        "polars.read_csv": parse_duration,
        "load": load_duration,
        "digest": digest_duration,
        "load and digest": load_duration + digest_duration,
        "fingerprint": hash_duration,
    }
    for name, duration in durations.items():
        wall_seconds, cpu_seconds = duration
        wall_ratio, cpu_ratio = duration / parse_duration
        print(f"  {name:16} {wall_seconds:6.2f} s, {wall_ratio:4.1f}×; CPU {cpu_seconds:6.2f} s, {cpu_ratio:4.1f}×")
    print(f"  peak memory of one load and digest: {peak_memory}")
    print(f"  {len(latencies)} tool calls: p95 {np.percentile(latencies, 95):.0f} ms, slowest {max(latencies):.0f} ms")


def main(scales: list[float]) -> None:
    for scale in scales:
        with tempfile.TemporaryDirectory() as directory:
            # Each step gets a new process, so that the peak memory excludes the simulator and earlier scales.
            for step in (write_large_case, report_timings):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                    executor.submit(step, directory, scale).result()


if __name__ == "__main__":
    main([float(argument) for argument in sys.argv[1:]] or [1, 10])

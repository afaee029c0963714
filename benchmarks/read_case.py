"""Measure the CPU time of generating, writing and reading simulated cases.

Usage: python -m benchmarks.read_case [SCALE]
"""

import statistics
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.common import measure_cpu_seconds, write_large_case
from rcalab.datasets import load


def main(scale: float) -> None:
    durations = [measure_cpu_seconds(case.load) for case in load("simulated").cases]
    print(f"dataset: simulated, per incident: mean {statistics.mean(durations):.3f} s, slowest {max(durations):.3f} s")
    with tempfile.TemporaryDirectory() as directory:
        write_seconds = measure_cpu_seconds(lambda: write_large_case(directory, scale), round_count=1)
        (case,) = load(directory).cases
        csv_paths = list(Path(directory).rglob("*.csv"))
        parse_seconds = measure_cpu_seconds(lambda: [pl.read_csv(path) for path in csv_paths])
        load_seconds = measure_cpu_seconds(case.load)
        megabytes = sum(path.stat().st_size for path in csv_paths) / 1e6
        print(f"{megabytes:.0f} MB, {case.load()}, written in {write_seconds:.1f} s")
    ratio = load_seconds / parse_seconds
    print(f"polars.read_csv {parse_seconds:.2f} s, rcalab {load_seconds:.2f} s, ratio {ratio:.1f}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1)

"""Measure loading and the digest on real rows, on a small incident, and as services and trace depth grow.

Usage: python -m benchmarks.digest_speed NEZHA_DIRECTORY

Times are CPU seconds, which other processes affect less than wall-clock time.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from datetime import datetime
from itertools import cycle, islice, pairwise
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import LOG_LINE_COUNT, SPAN_COUNT, measure_cpu_seconds
from benchmarks.telemetry_speed import count_csv_rows, format_peak_memory
from rcalab.datasets import load
from rcalab.telemetry.digest import digest
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import SPANS_SCHEMA

DAY = "2023-01-30"
TRACE_ID_FIELDS = {"trace": 0, "log": 5}


def write_repeated_incident(nezha_directory: Path, directory: Path) -> list[Path]:
    """Copy one day of Nezha, with the rows of its last incident repeated under new trace ids. Returns those files."""
    source = nezha_directory / "rca_data" / DAY
    shutil.copytree(source, directory / DAY, ignore=shutil.ignore_patterns("*_log.csv", "*_trace.csv"))
    alert_time = datetime.strptime(load(source).cases[-1].name, "nezha-%Y%m%d-%H%M%S")
    paths = []
    for kind, row_count in (("trace", SPAN_COUNT), ("log", LOG_LINE_COUNT)):
        source_paths = sorted(path for path in (source / kind).iterdir() if path.name >= f"{alert_time:%H_%M}")[:3]
        files = [path.read_text(encoding="utf-8").removesuffix("\n").split("\n") for path in source_paths]
        source_count = sum(len(lines) - 1 for lines in files)
        for source_path, (header, *lines) in zip(source_paths, files, strict=True):
            paths.append(directory / DAY / kind / source_path.name)
            with paths[-1].open("w", encoding="utf-8", newline="\n") as file:
                print(header, file=file)
                for index, line in enumerate(islice(cycle(lines), row_count * len(lines) // source_count)):
                    fields = line.split(",", TRACE_ID_FIELDS[kind] + 1)
                    fields[-2] += f"{index // len(lines):x}"
                    print(",".join(fields), file=file)
    return paths


def build_chain_incident(service_count: int) -> Incident:
    """Return metrics of a chain of services that all slow down."""
    names = [f"service-{index}" for index in range(service_count)]
    samples = pl.DataFrame({"time": np.arange(-300.0, 300, 15)}).with_columns(value=1.0 + 9 * (pl.col("time") >= 0))
    metrics = pl.DataFrame({"service": names, "metric": "latency"}).join(samples, how="cross")
    return Incident(metrics, call_graph={caller: (callee,) for caller, callee in pairwise(names)})


def build_deep_incident(depth: int) -> Incident:
    """Return two traces that each pass through `depth` services."""
    rows = [
        (time, f"service-{level}", "handle", depth - level, False, str(time), str(level + 1), str(level or ""))
        for time in (-100, 100)
        for level in range(depth)
    ]
    return Incident(spans=pl.DataFrame(rows, SPANS_SCHEMA, orient="row"))


def measure_digest(incident: Incident, round_count: int = 3) -> float:
    return measure_cpu_seconds(lambda: digest(replace(incident)), round_count)  # A copy has no cached digest.


def main(nezha_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        paths = write_repeated_incident(nezha_directory, Path(directory))
        case = load(directory).cases[-1]
        digest(case.load())
        print(f"Peak memory: {format_peak_memory()}")
        total_seconds = measure_cpu_seconds(lambda: digest(case.load()), round_count=2)
        load_seconds = measure_cpu_seconds(case.load, round_count=2)
        parse_seconds = measure_cpu_seconds(lambda: count_csv_rows(paths))
    print(f"Parse {parse_seconds:.2f} s, load {load_seconds:.2f} s, load and digest {total_seconds:.2f} s")
    print(f"Small simulated incident: {1000 * measure_digest(load('simulated')[0], 10):.0f} ms")
    for count in (500, 5000):
        print(f"{count} services: {measure_digest(build_chain_incident(count), 1):.2f} s")
    for depth in (1000, 10_000):
        print(f"Trace depth {depth}: {measure_digest(build_deep_incident(depth), 1):.2f} s")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))

"""Measures the reading of made-up exports: OTLP spans against DuckDB's bare scan, and the growth with size.

Usage, on Unix: python -m benchmarks.read_exports [MEGABYTES]
"""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import orjson
import polars as pl

from rcalab.datasets import load_incident

ALERT_TIME = 1_709_294_400
SERVICE_COUNT = 20
SPANS_PER_BATCH = 100
SPAN_ATTRIBUTES = {"http.request.method": "GET", "url.path": "/api/items", "server.address": "stock.shop.svc"}
# Reads every span and keeps nothing. The default sample size would parse the whole file a second time.
BARE_SCAN = """
    select count(span.spanId)
    from (select unnest(scope.spans) as span from (select unnest(batch.scopeSpans) as scope
    from (select unnest(resourceSpans) as batch from read_json($path, sample_size = 10))))
"""


def build_attributes(attributes: dict[str, str]) -> list[dict[str, object]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def write_otlp_spans(path: Path, megabytes: float) -> None:
    """Write one batch on each line, as the Collector's file exporter does."""
    attributes = build_attributes(SPAN_ATTRIBUTES)
    with path.open("wb") as file:
        first_index = 0
        while file.tell() < megabytes * 1e6:
            start = (ALERT_TIME + first_index // SPANS_PER_BATCH * 7 % 1200 - 600) * 10**9
            spans = [
                {
                    "traceId": f"{index // 10 + 1:032x}",
                    "spanId": f"{index + 1:016x}",
                    "parentSpanId": f"{index:016x}" if index % 10 else "",
                    "name": "GET /api/items",
                    "kind": 2,
                    "startTimeUnixNano": str(start + index % 1000 * 10**6),
                    "endTimeUnixNano": str(start + 10**9),
                    "attributes": attributes,
                    "status": {},
                }
                for index in range(first_index, first_index + SPANS_PER_BATCH)
            ]
            service = {"service.name": f"service{first_index // SPANS_PER_BATCH % SERVICE_COUNT}"}
            batch = {"resource": {"attributes": build_attributes(service)}, "scopeSpans": [{"spans": spans}]}
            file.write(orjson.dumps({"resourceSpans": [batch]}) + b"\n")
            first_index += SPANS_PER_BATCH


def write_wide_metrics(path: Path, service_count: int) -> None:
    times = np.arange(-600, 600, 15) + ALERT_TIME
    headers = [f"service{index}_{metric}" for index in range(service_count) for metric in ("cpu", "mem")]
    values = np.random.default_rng(0).random((len(times), len(headers))).round(3)
    pl.DataFrame(values, headers, orient="row").insert_column(0, pl.Series("time", times)).write_csv(path)


def scan_file(path: Path) -> None:
    duckdb.execute("set enable_progress_bar = false")
    duckdb.execute(BARE_SCAN, {"path": str(path)}).fetchall()


def load_file(path: Path) -> None:
    load_incident(path.parent, str(ALERT_TIME))


def measure_call(function: Callable[[Path], None], path: Path) -> str:
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    function(path)
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{wall_seconds:.1f} s, {cpu_seconds:.1f} s of CPU, peak memory {peak_bytes / 1e9:.2f} GB"


def measure_in_new_process(function: Callable[[Path], None], path: Path) -> str:
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(measure_call, function, path).result()


def main() -> None:
    megabytes = float(sys.argv[1]) if len(sys.argv) > 1 else 1000
    with TemporaryDirectory() as directory:
        path = Path(directory, "export")
        for size in (megabytes / 10, megabytes):
            write_otlp_spans(path, size)
            print(f"{size:,.0f} MB of OTLP spans, DuckDB's scan: {measure_in_new_process(scan_file, path)}")
            print(f"{size:,.0f} MB of OTLP spans, load_incident: {measure_in_new_process(load_file, path)}")
        for service_count in (200, 2000):
            write_wide_metrics(path, service_count)
            print(f"{service_count:,} services in a wide CSV file: {measure_in_new_process(load_file, path)}")


if __name__ == "__main__":
    main()

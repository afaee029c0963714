"""Measure the CPU time of loading a large simulated case and computing its digest, with and without pseudonyms.

Usage: python -m benchmarks.pseudonyms [SCALE]
"""

import sys
import tempfile

from benchmarks.common import measure_cpu_seconds, write_large_case
from rcalab.datasets import load
from rcalab.datasets.dataset import Case
from rcalab.telemetry.digest import digest
from rcalab.telemetry.pseudonyms import pseudonymize


def compute_masked_digest(case: Case) -> None:
    masking = pseudonymize(case.load())
    masking.check_leaks(digest(masking.incident).observation.quoted)


def main(scale: float) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_large_case(directory, scale)
        (case,) = load(directory).cases
        incident = case.load()
        print(f"{incident}, {incident.logs['message'].n_unique():,} distinct log lines")
        del incident
        plain_seconds = measure_cpu_seconds(lambda: digest(case.load()))
        masked_seconds = measure_cpu_seconds(lambda: compute_masked_digest(case))
    print(f"load and digest: {plain_seconds:.2f} s without pseudonyms, {masked_seconds:.2f} s with them")
    print(f"ratio {masked_seconds / plain_seconds:.2f}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1)

"""Time a study of 100,000 runs: running it, running it again with every run reused, and reopening its table.

Usage: uv run python -m benchmarks.scale [SAMPLE_COUNT]

It has 100 small simulated incidents, 10 arms and 100 samples. A scripted model answers at its first call.
"""

import contextlib
import resource
import subprocess
import sys
import tempfile
import time

import rcalab
from rcalab.datasets import simulator

INCIDENT_COUNT = 100


def submit_first_candidate(request):
    service = request.messages[0].text.split("Candidates: ")[1].split(",")[0]
    return rcalab.calling(("submit_diagnosis", {"ranking": [service]}))


def run_step(step: str, sample_count: int) -> None:
    if step == "reopen":
        table = rcalab.open_study("outputs/studies/scale").table
    else:
        arm = {"design": "single", "grid": {"temperature": [number / 10 for number in range(10)]}}
        model = rcalab.scripted("instant", submit_first_candidate)
        study = {"name": "scale", "dataset": "cases", "model": model, "samples": sample_count, "arms": {"agent": arm}}
        table = rcalab.run_study(study).table
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{step}: {len(table):,} runs, {peak_gigabytes:.2f} GB at the peak, ", end="", flush=True)


def main() -> None:
    if sys.argv[2:]:
        run_step(sys.argv[2], int(sys.argv[1]))
        return
    sample_count = sys.argv[1] if sys.argv[1:] else "100"
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        simulator.write("cases", incidents=INCIDENT_COUNT, system="shop", spans=300, logs=100)
        for step in ("run", "rerun", "reopen"):
            start = time.perf_counter()
            subprocess.run([sys.executable, __file__, sample_count, step], check=True, stderr=subprocess.DEVNULL)
            print(f"{time.perf_counter() - start:.1f} s in a new process")


if __name__ == "__main__":
    main()

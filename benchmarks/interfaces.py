"""Measure the wall-clock time of rcalab's commands, each in a new process.

Usage: python -m benchmarks.interfaces [large]

The default measures start-up and the included studies. `large` measures a study of 10,000 runs with the stand-in.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

RCALAB_MAIN = "from rcalab.cli import main; main()"
EMPTY_TYPER_MAIN = "import typer; app = typer.Typer(); app.command()(lambda: None); app()"
START_UP_ROUND_COUNT = 9


def measure_python(label: str, source: str, *arguments: str, round_count: int = 1) -> None:
    """Print the median wall-clock time of `python -c source arguments` over `round_count` rounds."""
    durations = []
    for _ in range(round_count):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", source, *arguments], check=True, capture_output=True)
        durations.append(time.perf_counter() - start)
    print(f"{statistics.median(durations):7.2f} s  {label}", flush=True)


def measure_command(arguments: str, label: str | None = None, round_count: int = 1) -> None:
    measure_python(label or f"rcalab {arguments}", RCALAB_MAIN, *arguments.split(), round_count=round_count)


def measure_included_studies() -> None:
    measure_python("an empty typer application, --help", EMPTY_TYPER_MAIN, "--help", round_count=START_UP_ROUND_COUNT)
    measure_command("--help", round_count=START_UP_ROUND_COUNT)
    measure_python("import rcalab", "import rcalab", round_count=START_UP_ROUND_COUNT)
    measure_command("init .")
    measure_command("run params/quickstart.yaml")
    measure_command("run params/quickstart.yaml --no-report", "the same again, with --no-report")
    measure_command("run params/*.yaml --outputs all", "rcalab run params/*.yaml, with no stored runs")
    for command in ("plan", "verify", "run --replay --no-report"):
        measure_command(f"{command} params/abstention.yaml --outputs all")
    measure_command("data simulate small --incidents 1 --system shop")
    measure_command("data simulate large --incidents 1 --system ticketing --spans 778000 --logs 268000")
    for size in ("small", "large"):
        case_directory = next(Path(size).rglob("inject_time.txt")).parent
        measure_command(f"diagnose {case_directory}", f"rcalab diagnose, a {size} case")
        measure_command(f"diagnose {case_directory} --design commander", "the same with --design commander")


def measure_large_study() -> None:
    measure_command("data simulate cases --incidents 200 --system shop --spans 3000 --logs 1000 --seed 7")
    arms = {f"sample{sample}": {"design": "single", "sample": sample} for sample in range(50)}
    study = {"name": "large", "dataset": "cases", "arms": arms}
    Path("large.yaml").write_text(yaml.safe_dump({"study": study}), encoding="utf-8")
    measure_command("run large.yaml --no-report", "10,000 new runs")
    measure_command("run large.yaml --no-report", "the same again, with every run reused")
    source = "import rcalab; assert len(rcalab.open_study('outputs/studies/large').table) == 10_000"
    measure_python("open_study in a new process", source, round_count=3)
    measure_command("run large.yaml", "the same again, with the report")
    for command in ("plan", "verify", "export study"):
        measure_command(f"{command} large.yaml")
    print(f"{sum(path.stat().st_size for path in Path('outputs/runs').rglob('*')) / 1e6:7.0f} MB of journals")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        if sys.argv[1:] == ["large"]:
            measure_large_study()
        else:
            measure_included_studies()

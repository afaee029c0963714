"""Loads a dataset by name or from a directory. To support a new layout, add a row to READERS."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rcalab.datasets import scenarios, simulator
from rcalab.datasets.dataset import Case, Dataset
from rcalab.datasets.readers import cloud_opsbench, custom, nezha, petshop, rcaeval, rcaeval_layout
from rcalab.errors import InputError
from rcalab.paths import resolve_project_path
from rcalab.telemetry.incident import Incident

__all__ = ["Case", "Dataset", "load", "load_incident"]


@dataclass(frozen=True)
class Reader:
    """Recognises one directory layout and lists its cases."""

    expected_contents: str  # For the error message when no reader recognises a directory.
    is_dataset: Callable[[Path], bool]
    list_cases: Callable[[Path], list[Case]]


# Every reader is used. If two find the same case name in one directory, the first has priority.
READERS = (
    Reader("labels.csv", custom.is_dataset, custom.list_cases),
    Reader("Nezha's rca_data", nezha.is_dataset, nezha.list_cases),
    Reader("Cloud-OpsBench's benchmark", cloud_opsbench.is_dataset, cloud_opsbench.list_cases),
    Reader("PetShop's dataset", petshop.is_dataset, petshop.list_cases),
    Reader("RCAEval cases such as re2ob_cartservice_cpu_1", rcaeval_layout.is_dataset, rcaeval_layout.list_cases),
    Reader("YAML scenarios", scenarios.is_dataset, scenarios.list_cases),
)
BUILT_IN_DATASETS: dict[str, Callable[[], list[Case]]] = {
    "simulated": simulator.list_cases,
    "simulated-distinct": simulator.list_distinct_cases,
    "scenarios": scenarios.list_cases,
}


def load(source: str | Path) -> Dataset:
    """Return the dataset `source`: "simulated", "scenarios", or all that a directory holds in known layouts."""
    if isinstance(source, str) and source in BUILT_IN_DATASETS:
        return Dataset(source, tuple(BUILT_IN_DATASETS[source]()))
    directory = resolve_dataset_path(source)
    if not directory.is_dir():
        problem = "not a directory" if directory.exists() else "no such directory"
        raise InputError(
            f"{directory}: {problem}. A dataset is 'simulated', 'scenarios' or an unpacked directory, such as the one "
            "that `rcalab data fetch re2-ob` downloads."
        )
    try:
        cases = _list_all_cases(directory)
    except OSError as error:
        raise InputError(f"{error.filename or directory}: {error.strerror}.") from None
    if not cases:
        expected = "; ".join(reader.expected_contents for reader in READERS)
        raise InputError(
            f"{directory}: contains no labelled incidents. Expected one of: {expected}. Unpack any archive first."
        )
    return Dataset(directory.name, tuple(cases), directory)


def _list_all_cases(directory: Path) -> list[Case]:
    """Return the cases of every dataset at or below `directory`, in any layout."""
    cases: dict[str, Case] = {}
    roots_by_name: dict[str, Path] = {}
    for reader in READERS:
        for root in _find_dataset_roots(reader, directory, rcaeval_layout.MAX_SEARCH_DEPTH):
            for case in reader.list_cases(root):
                cases.setdefault(case.name, case)
                if roots_by_name.setdefault(case.name, root) != root:
                    raise InputError(
                        f"{roots_by_name[case.name]} and {root} both contain an incident named {case.name!r}. "
                        "Rename one, or load the directories separately."
                    )
    return list(cases.values())


def _find_dataset_roots(reader: Reader, directory: Path, max_depth: int) -> list[Path]:
    """Return the outermost directories, at or below `directory`, that `reader` recognises."""
    if reader.is_dataset(directory):
        return [directory]
    if not max_depth:
        return []
    subdirectories = sorted(path for path in directory.glob("*/") if not path.name.startswith((".", "__")))
    return [root for path in subdirectories for root in _find_dataset_roots(reader, path, max_depth - 1)]


def load_incident(folder: str | Path, at: str | None = None) -> Incident:
    """Read one incident from the directory `folder`: an RCAEval case under any name, or a user's telemetry files.

    `at` overrides the alert time that is stored in the directory.
    """
    directory = resolve_dataset_path(folder)
    if rcaeval_layout.is_case_directory(directory):
        return rcaeval.read_incident(directory, at)
    return custom.read_incident(directory, at)


def resolve_dataset_path(path: str | Path) -> Path:
    """Return `path` as an absolute path without symbolic links. A relative path starts at the project root."""
    return resolve_project_path(path).resolve()

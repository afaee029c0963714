"""The `data fetch` command."""

from collections.abc import Sequence

from rcalab.datasets import resolve_dataset_path
from rcalab.datasets.download import SUITE_NAMES, download_rcaeval, find_suite
from rcalab.datasets.git_download import GIT_SOURCES, download_git_dataset
from rcalab.errors import InputError, format_suggestion


def fetch_datasets(names: Sequence[str], first: int | None, output_directory: str | None) -> None:
    """Download each of `names`: a key of GIT_SOURCES, or a suite of RCAEval."""
    git_names = list(dict.fromkeys(name.lower() for name in names if name.lower() in GIT_SOURCES))
    suites = [name for name in names if name.lower() not in GIT_SOURCES]
    for name in suites:
        if not find_suite(name):
            suggestion = format_suggestion(name.lower(), [*GIT_SOURCES, *SUITE_NAMES])
            raise InputError(f"There is no dataset or RCAEval suite {name!r}.{suggestion}")
    if git_names and first:
        raise InputError(f"--first applies only to RCAEval's suites. Fetch {git_names[0]} without it.")
    if output_directory and len(git_names) + bool(suites) > 1:
        raise InputError(f"--to {output_directory} can hold only one dataset. Fetch each one separately.")
    for name in git_names:
        directory = resolve_dataset_path(output_directory or f"data/{name}")
        download_git_dataset(GIT_SOURCES[name], directory)
        print(f"{name} is in {directory}.")
    if suites:
        directory = resolve_dataset_path(output_directory or "data/rcaeval")
        print(f"{len(download_rcaeval(suites, directory, first))} cases are in {directory}.")

import pytest

from rcalab.datasets import Dataset, load
from rcalab.datasets.splits import read_split, select_cases, write_split
from rcalab.errors import InputError

pytestmark = pytest.mark.usefixtures("project_directory")


@pytest.fixture
def dataset():
    return load("simulated")


def test_written_split_is_read_back(dataset):
    assert write_split(dataset, 9, set()) == read_split(dataset)


def test_holdout_contains_whole_groups(dataset):
    split = write_split(dataset, 10, set())
    assert len(split["holdout"]) == 9
    assert set(split["holdout"].values()).isdisjoint(split["dev"].values())


def test_repeat_added_after_split_joins_its_group(dataset):
    split = write_split(Dataset(dataset.name, dataset.cases[::3]), 1, set())
    [holdout_group] = split["holdout"].values()
    assert [case.group for case in select_cases(dataset, "holdout", None)] == [holdout_group] * 3


@pytest.mark.parametrize("holdout_count", [2, 45])
def test_impossible_holdout_size_is_rejected(dataset, holdout_count):
    with pytest.raises(InputError, match=f"Cannot hold out {holdout_count} of the 45"):
        write_split(dataset, holdout_count, set())

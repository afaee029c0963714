import pytest

from tests.support.small_dataset import write_dataset


@pytest.fixture
def small_dataset(project_directory):
    """Three incidents under data/small in an empty project."""
    return write_dataset()

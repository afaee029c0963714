import matplotlib
import matplotlib.pyplot as plt
import pytest


@pytest.fixture
def isolated_matplotlib():
    """Use a backend without a display, close the test's figures, and fail if the test changed rcParams."""
    matplotlib.use("Agg")
    original_parameters = dict(matplotlib.rcParams)
    yield
    plt.close("all")
    assert dict(matplotlib.rcParams) == original_parameters

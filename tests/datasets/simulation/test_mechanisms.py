import pytest

from rcalab.datasets.simulation.mechanisms import list_cases
from rcalab.telemetry.digest import digest


@pytest.mark.slow
@pytest.mark.parametrize("case", list_cases(repeat_count=1), ids=lambda case: case.fault)
def test_root_cause_ranks_first(case):
    result = digest(case.load())
    assert result.ranking[0] == case.truth
    assert result.margin > 0.1

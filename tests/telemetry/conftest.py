import pytest

from tests.support.incident_builders import build_bank_incident


@pytest.fixture(scope="session")
def bank_incident():
    return build_bank_incident()

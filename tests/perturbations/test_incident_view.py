import pytest

import rcalab
from tests.support.leaks import disable_renaming
from tests.support.scripts import create_scripted_model


@pytest.mark.usefixtures("project_directory")
def test_leak_stops_study_before_request(shop_incident, monkeypatch):
    disable_renaming(monkeypatch)
    model, requests = create_scripted_model()
    with pytest.raises(rcalab.StudyStopped, match="Pseudonyms failed to hide the service"):
        rcalab.diagnose(shop_incident, "single", model=model, pseudonyms=True)
    assert requests == []

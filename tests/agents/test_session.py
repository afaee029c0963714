from pathlib import Path

import pytest

import rcalab
from tests.support.scripts import PRICE, create_scripted_model

pytestmark = pytest.mark.usefixtures("project_directory")


def test_priced_model_requires_cap(shop_incident):
    model, requests = create_scripted_model(price=PRICE)
    with pytest.raises(rcalab.InputError, match="needs a cap: set cap_usd"):
        rcalab.diagnose(shop_incident, "single", model=model)
    assert requests == []


def test_standin_is_not_billed(shop_incident):
    assert rcalab.diagnose(shop_incident, "single", cap_usd=0).cost_usd > 0
    assert not Path("outputs/ledger.sqlite").exists()

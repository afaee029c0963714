import rcalab
from tests.support.scripts import create_scripted_model
from tests.support.studies import SINGLE_ARM, build_study


def test_standin_in_any_role_is_flagged(dataset_path):
    model, _ = create_scripted_model()
    team = {"design": "commander", "models": {"skeptic": {"provider": "standin", "name": "small"}}}
    study = build_study(dataset_path, incidents=1, model=model, arms={"single": SINGLE_ARM, "team": team})
    assert list(rcalab.run_study(study).table["standin"]) == [False, True]

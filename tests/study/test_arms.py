import pytest

import rcalab
from rcalab.study.resolution import resolve_study
from tests.support.studies import DIGEST_ARM, SINGLE_ARM, build_study

pytestmark = pytest.mark.usefixtures("project_directory")


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"desing": "single"}, "Did you mean 'design'"),
        ({"design": "singel"}, "Did you mean 'single'"),
        (SINGLE_ARM | {"temprature": 0}, "arm 'tested': unknown key 'temprature'. Did you mean 'temperature'"),
        (DIGEST_ARM | {"temperature": 0}, "uses no model"),
        ({"design": "commander", "models": {"critic": "standin"}}, "has no role 'critic'"),
        ({"design": "vote", "of": ["hot3", "hot4"]}, "`of` contains 'hot4', which is not an arm. Did you mean 'hot3'"),
        ({"design": "vote", "of": ["hot3", "duplicate"]}, "are the same run"),
        ({"design": "vote", "of": ["hot3"]}, "from 2"),
        ({"design": "cascade", "of": "tested"}, "consults itself"),
    ],
)
def test_invalid_arm_is_rejected(arm, message):
    with pytest.raises(rcalab.InputError, match=message):
        resolve_study(build_study(arms={"hot3": SINGLE_ARM, "duplicate": SINGLE_ARM, "tested": arm}))


def test_unsupported_temperature_is_rejected():
    study = build_study(model="gemini:gemini-3.8-flash", arms={"cold": SINGLE_ARM | {"temperature": 0}})
    with pytest.raises(rcalab.InputError, match="ignores a temperature"):
        resolve_study(study)

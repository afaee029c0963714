from decimal import Decimal
from pathlib import Path

import pytest
import yaml

import rcalab
from rcalab.study.resolution import resolve_study
from tests.support.studies import PARAMETERS_PATH, build_study

pytestmark = pytest.mark.usefixtures("project_directory")

# Each level has nine aliases of the level before it.
EXPONENTIAL_ALIASES = "a0: &a0 [1]\n" + "".join(
    f"a{level}: &a{level} [{f'*a{level - 1},' * 9}]\n" for level in range(1, 10)
)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"datset": "x"}, "unknown key 'datset'. Did you mean 'dataset'"),
        ({"limits": {"call": 3}}, "unknown key 'limits.call'. Did you mean 'calls'"),
        ({"limits": {"usd": -1}}, "limits.usd"),
        ({"limits": {"calls": True}}, "limits.calls"),
        ({"cap_usd": float("nan")}, "cap_usd"),
        ({"cap_usd": True}, "cap_usd"),
        ({"name": "../x"}, "names a directory"),
        ({"incidents": 46}, "needs 46 incidents"),
        ({"split": "holdout"}, "has no holdout"),
        ({"model": "gemini"}, "does not name a model"),
        ({"disruptions": {"timout": 1}}, "Did you mean 'timeout'"),
        ({"disruptions": {"crash": 1, "roles": ["singel"]}}, "role 'singel'.*Did you mean 'single'"),
        ({"contrasts": [{"arm": "single", "against": "other"}]}, "'other', which is not an arm"),
        ({"arms": {}}, "arms"),
        ({"designs": ["absent.py"]}, "no such file"),
    ],
)
def test_invalid_setting_is_rejected(settings, message):
    with pytest.raises(rcalab.InputError, match=message):
        resolve_study(build_study(**settings))


def test_unknown_override_is_rejected():
    with pytest.raises(rcalab.InputError, match="Did you mean 'cap_usd'"):
        rcalab.run_study(build_study(), cap=1)


def test_override_is_parsed_from_string():
    assert resolve_study(build_study(), replay="false").is_replay is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("", "expected a mapping", id="empty"),
        pytest.param("name: s\narms: {}", "top-level `study:`", id="no study key"),
        pytest.param("study: {name: s, name: t}", "'name' is repeated", id="duplicate key"),
        pytest.param("study: [", "not valid YAML", id="syntax error"),
        pytest.param("study: {}\ncap: 3", "Did you mean 'cap_usd'", id="unknown override"),
        pytest.param("study: " + "[" * 5000 + "]" * 5000, "nested more than", id="deep", marks=pytest.mark.slow),
        pytest.param("study: &a {x: *a}", "nested more than", id="recursive alias"),
        pytest.param("#" * 1_000_001, "larger than", id="large"),
        pytest.param(EXPONENTIAL_ALIASES, "more than 100,000", id="exponential aliases"),
    ],
)
def test_invalid_file_is_rejected(run_failing_command, text, message):
    Path(PARAMETERS_PATH).write_text(text, encoding="utf-8")
    (line,) = run_failing_command("run", PARAMETERS_PATH).splitlines()
    assert str(Path(PARAMETERS_PATH)) in line
    assert message in line


def test_file_saved_on_windows_is_read():
    text = yaml.safe_dump({"study": build_study(name="é"), "cap_usd": "1e-3"}, allow_unicode=True)
    Path(PARAMETERS_PATH).write_text(text, encoding="utf-8-sig", newline="\r\n")
    spec = resolve_study(PARAMETERS_PATH).spec
    assert spec.name == "é"
    assert spec.cap_usd == Decimal("0.001")

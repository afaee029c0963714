import re
from difflib import SequenceMatcher
from statistics import mean

import pytest

import rcalab
from rcalab.perturbations.wordings import load_prompts
from tests.support.scripts import create_scripted_model

pytestmark = pytest.mark.usefixtures("project_directory")
PLACEHOLDER_PATTERN = re.compile(r"\{\w+\}")


def load_rules(wording):
    """Return the text of each rule of `wording`, by section and rule id."""
    return {
        (section, rule_id): text for section, rules in load_prompts(wording).items() for rule_id, text in rules.items()
    }


def compute_similarity_to_original(wording):
    rules = load_rules(wording)
    return mean(
        SequenceMatcher(None, text.split(), rules[key].split()).ratio() for key, text in load_rules("original").items()
    )


@pytest.mark.parametrize("wording", ["light", "heavy"])
def test_wording_paraphrases_every_rule(wording):
    original_rules = load_rules("original")
    rules = load_rules(wording)
    assert rules.keys() == original_rules.keys()
    for key, original_text in original_rules.items():
        assert rules[key] != original_text, key
        assert PLACEHOLDER_PATTERN.findall(rules[key]) == PLACEHOLDER_PATTERN.findall(original_text), key


def test_heavy_wording_differs_more_than_light():
    assert compute_similarity_to_original("light") > 0.65
    assert compute_similarity_to_original("heavy") < 0.4


@pytest.mark.parametrize("design", ["single", "commander", "investigator", "sharded"])
def test_wording_applies_to_every_role(shop_incident, design):
    model, requests = create_scripted_model()
    rcalab.diagnose(shop_incident, design, model=model, wording="heavy")
    prompt_text = "\n".join(request.system + request.messages[0].text for request in requests)
    assert requests
    assert [key for key, text in load_rules("original").items() if text in prompt_text] == []


def test_prompt_file_overrides_rules(shop_incident, project_directory):
    (project_directory / "overrides.yaml").write_text(
        "single:\n  task: Find it, {{ s'il vous plaît }}.\nguidance:\n  stores: null\n  dns: It is DNS.\n",
        encoding="utf-8-sig",
    )
    model, requests = create_scripted_model()
    rcalab.diagnose(shop_incident, "single", model=model, prompts="overrides.yaml")
    system_prompt = requests[0].system
    assert system_prompt.startswith("Find it, {{ s'il vous plaît }}.")
    assert "- It is DNS." in system_prompt
    assert load_rules("original")["guidance", "stores"] not in system_prompt


def test_unknown_section_is_rejected(shop_incident):
    with pytest.raises(rcalab.InputError, match="Did you mean 'single'"):
        rcalab.diagnose(shop_incident, "single", prompts={"singel": {"task": "x"}})

"""Builders for study definitions and parameters files."""

from pathlib import Path

import yaml

STUDY_NAME = "s"
STUDY_DIRECTORY = f"outputs/studies/{STUDY_NAME}"
PARAMETERS_PATH = f"params/{STUDY_NAME}.yaml"
SINGLE_ARM = {"design": "single"}
DIGEST_ARM = {"design": "digest"}
MODEL_DESIGNS = ("single", "commander", "investigator", "sharded")
PROVIDERS = ("gemini", "openai", "compatible")
EXAMPLE_ARMS = {
    "baro": {"design": "baro"},
    "digest": DIGEST_ARM,
    "single": {"design": "single", "temperature": 0},
    "team": {"design": "commander", "temperature": 0},
    "heavy": {"design": "single", "temperature": 0, "wording": "heavy"},
    "masked": {"design": "single", "temperature": 0, "pseudonyms": True},
    **{f"hot{sample}": {"design": "single", "temperature": 1, "sample": sample} for sample in (1, 2, 3)},
    "vote3": {"design": "vote", "of": ["hot1", "hot2", "hot3"]},
    "cascade": {"design": "cascade", "of": "single"},
}


def build_study(dataset="simulated", **settings):
    """Return a study of `dataset` named STUDY_NAME, with one arm named "single". `settings` add or replace keys."""
    return {"name": STUDY_NAME, "dataset": str(dataset), "arms": {"single": SINGLE_ARM}, **settings}


def write_parameters(study, path=None):
    """Write the mapping `study` to `path`, by default params/<name>.yaml, and return the path."""
    path = path or f"params/{study['name']}.yaml"
    Path(path).write_text(yaml.safe_dump({"study": study}, sort_keys=False), encoding="utf-8")
    return path


def read_parameters(path):
    """Return the study mapping in the parameters file at `path`."""
    return yaml.safe_load(Path(path).read_text(encoding="utf-8"))["study"]


def update_parameters(path, **changes):
    """Apply `changes` to the study in the parameters file at `path`, and return the new mapping."""
    study = read_parameters(path) | changes
    write_parameters(study, path)
    return study

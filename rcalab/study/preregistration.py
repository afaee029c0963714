"""Pre-registration: the split, the freeze file, and the log of every use of a holdout."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import orjson
from pydantic import BaseModel

from rcalab.agents.arm import DECISION_PATH
from rcalab.datasets import Dataset
from rcalab.datasets.hash_cache import IncidentHashCache
from rcalab.datasets.splits import list_holdout_incidents, read_split
from rcalab.errors import InputError
from rcalab.files import (
    check_format_version,
    fingerprint,
    hash_source_files,
    to_json_data,
    write_json,
)
from rcalab.journal.store import RunStore
from rcalab.paths import OutputPaths, get_freeze_path, get_holdout_log_path
from rcalab.study.resolution import Study
from rcalab.validation import read_stored_model

FREEZE_FORMAT_VERSION = 1
FROZEN_PACKAGES = (*DECISION_PATH, "execution", "datasets", "analysis", "study")
HASHED_SECTIONS = ("prompts", "split", "data", "code", "designs")
MAX_REPORTED_CHANGES = 8

type FreezeSnapshot = dict[str, Any]
type HoldoutAction = Literal["run", "retry", "replay"]


class FreezeFile(BaseModel):
    version: int = FREEZE_FORMAT_VERSION
    study: str
    question: str
    id: str  # The hash of `frozen`.
    at: str
    in_time: bool  # Whether it was frozen before the holdout's first use.
    frozen: FreezeSnapshot


class HoldoutLogEntry(BaseModel):
    version: int = FREEZE_FORMAT_VERSION
    at: str
    study: str
    action: HoldoutAction
    freeze: str
    in_time: bool
    model: str
    incidents: dict[str, str]  # The group of each incident.


def find_used_groups(dataset: Dataset, outputs: OutputPaths) -> set[str]:
    """Return the groups of `dataset` that any run or holdout has used, which therefore cannot be held out."""
    logged_incidents = {pair for entry in read_holdout_log() for pair in entry.incidents.items()}
    groups = {case.group for case in dataset.cases if (case.name, case.group) in logged_incidents}
    if outputs.runs.is_dir():
        hash_cache = IncidentHashCache(outputs)
        hashes = hash_cache.compute_hashes(dataset.cases)
        hash_cache.save()
        store = RunStore(outputs)
        groups |= {case.group for case in dataset.cases if store.get_incident_directory(hashes[case.name]).exists()}
    return groups


def build_freeze_snapshot(study: Study, incident_hashes: Mapping[str, str]) -> FreezeSnapshot:
    """Return everything that determines the results of `study`. The cap, the concurrency and paths do not."""
    arm_settings = study.describe_arms() | {name: arm.settings for name, arm in study.arms.items()}
    for name, info in study.arm_info.items():
        if info.samples > 1:
            arm_settings[name] = arm_settings[name] | {"samples": info.samples}
    extension_sources = {
        f"extensions of {name}": sources
        for name, arm in study.arms.items()
        if (sources := [member.extension_source for member in arm.tree if member.extension_source])
    }
    designs = [member.design for arm in study.arms.values() for member in arm.tree]
    prices = {model.label: model.price for arm in study.arms.values() for model in arm.all_models}
    snapshot: FreezeSnapshot = to_json_data(
        {
            "plan": study.spec.model_dump(mode="json", include={"contrasts", "signals", "incidents"}),
            "reviewers": [[arm.settings, arm.prompt_hash] for arm in study.reviewers],
            "arms": arm_settings,
            "prices": {
                label: price and {key: rate and float(rate) for key, rate in price} for label, price in prices.items()
            },
            "prompts": {
                name: fingerprint([member.prompt_hash for member in arm.tree]) for name, arm in study.arms.items()
            },
            "split": "+".join(fingerprint(read_split(dataset)) for dataset in study.source_datasets),
            "data": {
                case.name: fingerprint([incident_hashes[case.name], case.truth, case.group, repr(case.key)])
                for case in study.cases
            },
            "code": hash_source_files(*FROZEN_PACKAGES),
            "designs": {design.name: design.source for design in designs if design.source} | extension_sources,
        }
    )
    return snapshot


def freeze_study(study: Study) -> tuple[Path, str]:
    """Write the freeze file of `study`, unless it is up to date. Returns its path and the study's standing."""
    hash_cache = IncidentHashCache(study.outputs)
    hashes = {case.name: hash_cache.load_incident(case).fingerprint for case in study.cases}
    hash_cache.save()
    snapshot = build_freeze_snapshot(study, hashes)
    path = get_freeze_path(study.spec.name)
    if not path.exists() or read_freeze_file(path).frozen != snapshot:
        freeze_id = fingerprint(snapshot)
        uses = [entry for entry in _list_holdout_uses(study) if entry.action != "replay"]
        freeze = FreezeFile(
            study=study.spec.name,
            question=study.spec.question,
            id=freeze_id,
            at=_format_current_time(),
            # Reverting to a plan that was frozen in time keeps it confirmatory.
            in_time=not uses or any(entry.freeze == freeze_id and entry.in_time for entry in uses),
            frozen=snapshot,
        )
        write_json(path, freeze.model_dump())
    return path, get_standing(study, snapshot)


def read_freeze_file(path: Path) -> FreezeFile:
    return read_stored_model(FreezeFile, path, FREEZE_FORMAT_VERSION, "Restore it from git.")


def get_standing(study: Study, snapshot: FreezeSnapshot) -> str:
    """Return "confirmatory" or "exploratory: <reason>". Raises InputError unless `snapshot` is what was frozen."""
    name = study.spec.name
    path = get_freeze_path(name)
    if not path.exists():
        raise InputError(f"{name} is not frozen, so it may not run on the holdout. Use `rcalab freeze` first.")
    freeze = read_freeze_file(path)
    if changes := list(_describe_changes(freeze.frozen, snapshot, "")):
        description = "; ".join(changes[:MAX_REPORTED_CHANGES])
        if len(changes) > MAX_REPORTED_CHANGES:
            description += f", and {len(changes) - MAX_REPORTED_CHANGES} more"
        raise InputError(
            f"{name} has changed since it was frozen: {description}. Undo that, or freeze it again, which makes it "
            "exploratory if the holdout has been run."
        )
    if freeze.id != fingerprint(snapshot):
        raise InputError(f"{path} was edited by hand. Restore it, or remove it and freeze again.")
    if not freeze.in_time:
        return "exploratory: it was frozen after its holdout was first run"
    if any(entry.action == "retry" and entry.freeze == freeze.id for entry in _list_holdout_uses(study)):
        return "exploratory: runs were retried on the holdout"
    return "confirmatory"


def log_holdout_use(study: Study, action: HoldoutAction) -> None:
    freeze = read_freeze_file(get_freeze_path(study.spec.name))
    entry = HoldoutLogEntry(
        at=_format_current_time(),
        study=study.spec.name,
        action=action,
        freeze=freeze.id,
        in_time=freeze.in_time,
        model=study.spec.model.label,
        incidents={case.name: case.group for case in study.cases},
    )
    with get_holdout_log_path().open("ab") as file:
        file.write(encode_log_entry(entry))


def encode_log_entry(entry: HoldoutLogEntry) -> bytes:
    return orjson.dumps(entry.model_dump(), option=orjson.OPT_APPEND_NEWLINE)


def read_holdout_log() -> list[HoldoutLogEntry]:
    path = get_holdout_log_path()
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.exists() else []
    entries = []
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            entry = HoldoutLogEntry.model_validate_json(line)
        except ValueError:
            raise InputError(
                f"{path}, line {line_number}: not an entry of the holdout log. Restore it from git."
            ) from None
        check_format_version(path, entry.version, FREEZE_FORMAT_VERSION)
        entries.append(entry)
    return entries


def _list_holdout_uses(study: Study) -> list[HoldoutLogEntry]:
    """Return the log entries, of any study, that used the holdout of this study's datasets."""
    incidents = {incident for dataset in study.source_datasets for incident in list_holdout_incidents(dataset)}
    return [entry for entry in read_holdout_log() if incidents & entry.incidents.items()]


def _describe_changes(frozen: Any, current: Any, key_path: str) -> Iterator[str]:
    if isinstance(frozen, dict) and isinstance(current, dict):
        for key in frozen | current:
            yield from _describe_changes(frozen.get(key), current.get(key), f"{key_path} {key}".strip())
    elif frozen != current:
        is_opaque = key_path.startswith(HASHED_SECTIONS) or isinstance(frozen or current, dict | list)
        yield key_path if is_opaque else f"{key_path} ({frozen} → {current})"


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")

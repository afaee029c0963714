"""Recovers billed attempts from the journals, to rebuild a ledger that was lost or replaced."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from rcalab.files import DAMAGED_FILE_ERRORS, fingerprint
from rcalab.journal.events import CallEvent, LostEvent
from rcalab.paths import OutputPaths


class RecordedCharge(NamedTuple):
    ledger_run_id: str
    account: str
    event: CallEvent | LostEvent


def format_diagnose_account(incident_hash: str, settings_hash: str) -> str:
    """Return the ledger account of a run outside any study."""
    return f"diagnose/{incident_hash[:8]}-{settings_hash}"


def iter_recorded_charges(outputs: OutputPaths) -> Iterator[RecordedCharge]:
    """Yield every billed attempt in the journals under `outputs`, without the copies in later revisions."""
    study_accounts = _read_study_accounts(outputs)
    for path in outputs.list_journals():
        lines = path.read_bytes().splitlines()
        ledger_run_id = f"{path.parent.name}-{path.stem.rpartition('-')[2]}"
        for line in lines:
            if b'"ticket":"' not in line:
                continue
            with suppress(*DAMAGED_FILE_ERRORS):
                event = orjson.loads(line)
                if event["ticket"] and not event.get("reused"):
                    account = event.get("account") or _infer_account(path, lines[0], study_accounts)
                    yield RecordedCharge(ledger_run_id, account, event)


def _infer_account(journal_path: Path, first_line: bytes, study_accounts: Mapping[str, str]) -> str:
    """Journals of format 1 name no account. It is that of a study that lists the run, or one with equal settings."""
    start = orjson.loads(first_line)
    settings_hash = fingerprint(start["settings"])
    account = study_accounts.get(journal_path.parent.name) or study_accounts.get(settings_hash)
    return account or format_diagnose_account(start["incident"], settings_hash)


def _read_study_accounts(outputs: OutputPaths) -> dict[str, str]:
    """Return the account of a stored study for each run identity and each arm's settings hash that it lists."""
    accounts: dict[str, str] = {}
    for variant in outputs.list_variants():
        with suppress(*DAMAGED_FILE_ERRORS):
            manifest = orjson.loads(variant.manifest.read_bytes())
            run_ids = [run_id for runs in manifest["runs"].values() for run_id in runs.values()]
            for path in variant.reviews.glob("*.json"):
                run_ids += orjson.loads(path.read_bytes())["runs"]
            keys = [*(run_id.split("-")[1] for run_id in run_ids), *map(fingerprint, manifest["arms"].values())]
            accounts |= dict.fromkeys(keys, variant.account)
    return accounts

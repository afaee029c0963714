"""The cap bounds real spending, and what is printed about spending is true."""

import random
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from decimal import Decimal
from pathlib import Path

import pytest

import rcalab
from rcalab.agents.ledger import read_spent_usd
from rcalab.models.messages import Reply, Usage
from rcalab.models.standin import generate_reply
from rcalab.paths import OutputPaths
from tests.support.paths import REPOSITORY_ROOT
from tests.support.scripts import PRICE, create_scripted_model
from tests.support.small_dataset import get_seed_range
from tests.support.studies import SINGLE_ARM, build_study, write_parameters

LEDGER_PATH = Path("outputs/ledger.sqlite")
CALL_USD = Decimal("0.0008")  # What `reply_with_fixed_usage` costs at PRICE.
CAP_USD = Decimal("0.02")


def reply_with_fixed_usage(request):
    return Reply(generate_reply(request), Usage(2000, 200))


def create_paid_model(**settings):
    return create_scripted_model(reply_with_fixed_usage, price=PRICE, **settings)


def damage_ledger(damage):
    if damage == "delete":
        LEDGER_PATH.unlink()
    elif damage == "delete with checkpoint":
        for path in LEDGER_PATH.parent.glob("ledger*"):
            path.unlink()
    elif damage == "truncate":
        LEDGER_PATH.write_bytes(b"")
    elif damage == "restore backup":
        shutil.copyfile("backup.sqlite", LEDGER_PATH)
    else:
        with closing(sqlite3.connect(LEDGER_PATH)) as database, database:
            database.execute(damage)


DAMAGES = [
    "delete",
    "delete with checkpoint",
    "truncate",
    "restore backup",
    "DELETE FROM attempts",
    "DELETE FROM accounts",
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", get_seed_range(6))
def test_cap_survives_ledger_damage_and_model_edits(small_dataset, seed):
    rng = random.Random(seed)
    model, requests = create_paid_model()
    for number in range(6):
        edited_model = model | {"max_output_tokens": rng.choice([1024, 2048]), "context": rng.choice([None, 99_999])}
        arm = {"design": "single", "sample": number}
        settings = (
            {"model": edited_model, "arms": {"a": arm}} if seed % 2 else {"arms": {"a": arm | {"model": edited_model}}}
        )
        with suppress(rcalab.StudyStopped):
            rcalab.run_study(build_study(small_dataset, cap_usd=CAP_USD, **settings))
        if number == 0:
            shutil.copyfile(LEDGER_PATH, "backup.sqlite")
        damage_ledger(DAMAGES[(seed + rng.randrange(2)) % len(DAMAGES)])
    assert CAP_USD / 2 < len(requests) * CALL_USD <= CAP_USD


def test_ledger_is_rebuilt_from_format_1_journals(tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "tests/fixtures/v0_1_0/outputs", tmp_path / "outputs")
    outputs = OutputPaths(tmp_path / "outputs")
    with closing(sqlite3.connect(outputs.ledger)) as database:
        expected = {
            account: Decimal(amount).scaleb(-12) for account, amount in database.execute("SELECT * FROM accounts")
        }
    outputs.ledger.unlink()
    assert expected
    assert {account: read_spent_usd(outputs, [account]) for account in expected} == expected


def test_corrupt_ledger_error_names_remedy(small_dataset):
    study = build_study(small_dataset, model=create_paid_model()[0], cap_usd=1)
    rcalab.run_study(study)
    LEDGER_PATH.write_bytes(b"not a database" * 100)
    with pytest.raises(rcalab.InputError, match=r"ledger\.sqlite.*delete it.*rebuilt from the journals"):
        rcalab.run_study(study | {"limits": {"calls": 9}})


def test_another_model_has_its_own_cap(small_dataset):
    for _ in range(3):
        results = rcalab.run_study(
            build_study(small_dataset, model=create_paid_model(max_output_tokens=512)[0], cap_usd=0.012)
        )
    assert len(results.table) == 3


def test_reservation_is_on_disk_before_its_request(small_dataset, monkeypatch):
    events = []
    monkeypatch.setattr("os.fsync", lambda descriptor: events.append("fsync"))

    def record_request(request):
        events.append("request")
        return reply_with_fixed_usage(request)

    model, _ = create_scripted_model(record_request, price=PRICE)
    rcalab.diagnose(rcalab.load(small_dataset)[0], "single", model=model, cap_usd=1)
    assert events == ["fsync", "request"] * 3


def test_variant_is_named_after_arms_models(small_dataset):
    model, _ = create_paid_model()
    results = rcalab.run_study(build_study(small_dataset, cap_usd=1, arms={"a": SINGLE_ARM | {"model": model}}))
    assert re.fullmatch(f"small-dev-{model['name']}-[0-9a-f]{{4}}", results.folder.name)


def test_changed_prompt_is_counted_as_paid(small_dataset, capsys):
    study = build_study(small_dataset, model=create_paid_model()[0], cap_usd=1)
    rcalab.run_study(study)
    capsys.readouterr()
    rcalab.run_study(study, prompts={"guidance": {"dns": "Suspect DNS."}})
    printed = capsys.readouterr().err
    assert "3 runs (0 reused, 3 new)" in printed
    assert "3 runs may send paid requests: 3 recorded with other prompts or code, or before an upgrade" in printed


def test_retried_members_are_counted_as_paid(small_dataset, capsys):
    vote = {"design": "vote", "of": [SINGLE_ARM, SINGLE_ARM | {"sample": 1}]}
    study = build_study(
        small_dataset, model=create_paid_model()[0], cap_usd=1, disruptions={"crash": 1}, arms={"v": vote}
    )
    rcalab.run_study(study)
    capsys.readouterr()
    rcalab.run_study(study, retry="crashed")
    assert "6 runs may send paid requests: 6 to retry" in capsys.readouterr().err


def test_reused_study_announces_no_paid_request(small_dataset, capsys):
    study = build_study(small_dataset, model=create_paid_model()[0], cap_usd=1)
    rcalab.run_study(study)
    capsys.readouterr()
    rcalab.run_study(study)
    assert "may send" not in capsys.readouterr().err


def test_spending_is_printed(small_dataset, capsys):
    model, requests = create_paid_model()
    rcalab.run_study(build_study(small_dataset, model=model, cap_usd=1))
    spent_usd = len(requests) * CALL_USD
    assert (
        f"spent ${spent_usd} now and ${spent_usd} in total; ${1 - spent_usd} of the $1 cap is left"
        in capsys.readouterr().err
    )


def test_plan_prices_labellers(small_dataset, run_cli):
    study = build_study(small_dataset, labellers={"paid": {"model": create_paid_model()[0]}}, cap_usd=1)
    output = run_cli("plan", write_parameters(study))[1]
    assert "labeller paid" in output
    assert "At worst $0.27" in output  # One run of 24 calls, each of 20,000 input and 4,096 output tokens.

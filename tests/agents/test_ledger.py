import asyncio
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from rcalab.agents.ledger import Cap, Ledger, read_spent_usd
from rcalab.errors import InputError, StudyStopped
from rcalab.paths import OutputPaths
from tests.support.scripts import read_ledger_attempts

RUN_ID = "run"
CAP = Cap(account="first", usd=Decimal(1), capped_accounts=("first",))
TIMEOUT_SECONDS = 5
USAGE = {"input": 5, "output": 2}


@pytest.fixture
def outputs(tmp_path):
    return OutputPaths(tmp_path)


@pytest.fixture
def ledger(outputs):
    with closing(Ledger(outputs)) as ledger:
        yield ledger


def start_reservation(ledger, usd, cap=CAP, raise_if_stopped=lambda: None):
    return ledger.reserve_cost(
        cap, run_id=RUN_ID, request_key="key", usd=Decimal(usd), tokens=7, raise_if_stopped=raise_if_stopped
    )


def reserve_usd(ledger, usd, **options):
    return asyncio.run(asyncio.wait_for(start_reservation(ledger, usd, **options), TIMEOUT_SECONDS))


def settle_reservation(ledger, reservation_id, usd, usage=USAGE):
    ledger.settle_charge(RUN_ID, {"ticket": reservation_id, "usd": usd, "tokens": 7, "usage": usage})


def charge_usd(ledger, usd, **options):
    settle_reservation(ledger, reserve_usd(ledger, usd, **options), usd)


def test_reservation_is_listed(ledger):
    reservation_id = reserve_usd(ledger, "0.4")
    expected = {"ticket": reservation_id, "usd": "0.400000000000", "tokens": 7, "usage": None, "account": "first"}
    assert ledger.list_unsettled_charges(RUN_ID) == [("key", expected)]
    assert ledger.list_unsettled_charges("other") == []


def test_reservation_counts_as_spent(ledger):
    reserve_usd(ledger, "0.4")
    assert ledger.get_spent_usd(["first"]) == Decimal("0.4")


@pytest.mark.parametrize(
    ("usd", "usage", "expected_state", "expected_usd"),
    [
        ("0.1", USAGE, "settled", Decimal("0.1")),
        ("1e-15", USAGE, "settled", Decimal("1e-12")),
        ("0.4", None, "unconfirmed", Decimal("0.4")),
    ],
    ids=["known cost", "rounded up", "unknown cost"],
)
def test_settlement(ledger, outputs, usd, usage, expected_state, expected_usd):
    settle_reservation(ledger, reserve_usd(ledger, "0.4"), usd, usage)
    assert read_ledger_attempts(outputs.root) == [(expected_state, expected_usd)]
    assert ledger.get_spent_usd(["first"]) == expected_usd


def test_release_refunds_reservation(ledger):
    ledger.release_reservation(RUN_ID, reserve_usd(ledger, "0.4"))
    assert ledger.list_unsettled_charges(RUN_ID) == []
    assert ledger.get_spent_usd(["first"]) == 0


def test_cap_is_exact(ledger):
    for _ in range(10):
        charge_usd(ledger, "0.1")
    with pytest.raises(StudyStopped, match=r"cap of \$1 is reached: \$1\.0000 is spent"):
        reserve_usd(ledger, "1e-12")
    assert ledger.get_spent_usd(["first"]) == 1


def test_free_call_ignores_exceeded_cap(ledger):
    settle_reservation(ledger, reserve_usd(ledger, "1"), "2")
    reserve_usd(ledger, "0")
    assert len(ledger.list_unsettled_charges(RUN_ID)) == 1


def test_cap_ignores_other_accounts(ledger):
    charge_usd(ledger, "0.6")
    charge_usd(ledger, "0.6", cap=Cap(account="second", usd=Decimal(1), capped_accounts=("second",)))
    assert ledger.get_spent_usd(["first", "second"]) == Decimal("1.2")


def test_shared_cap_sums_accounts(ledger):
    charge_usd(ledger, "0.6")
    with pytest.raises(StudyStopped, match=r"\$0\.6000 is spent"):
        reserve_usd(ledger, "0.6", cap=Cap(account="second", usd=Decimal(1), capped_accounts=("first", "second")))


def test_reservation_waits_for_other_holder(ledger, outputs):
    async def reserve_during_call(other_ledger):
        other_id = await start_reservation(other_ledger, "0.6")
        task = asyncio.create_task(start_reservation(ledger, "0.6"))
        await asyncio.sleep(0)
        assert not task.done()
        settle_reservation(other_ledger, other_id, "0.1")
        await asyncio.wait_for(task, TIMEOUT_SECONDS)

    with closing(Ledger(outputs)) as other_ledger:
        asyncio.run(reserve_during_call(other_ledger))
    assert ledger.get_spent_usd(["first"]) == Decimal("0.7")


def test_orphaned_reservation_stays_charged(ledger, outputs):
    with closing(Ledger(outputs)) as other_ledger:
        reserve_usd(other_ledger, "0.6")
    with pytest.raises(StudyStopped, match="cap of"):
        reserve_usd(ledger, "0.6")
    assert read_ledger_attempts(outputs.root) == [("unconfirmed", Decimal("0.6"))]


def test_stopped_session_reserves_nothing(ledger):
    def raise_stopped():
        raise StudyStopped("interrupted")

    with pytest.raises(StudyStopped, match="interrupted"):
        reserve_usd(ledger, "0.1", raise_if_stopped=raise_stopped)
    assert ledger.list_unsettled_charges(RUN_ID) == []


def test_spending_persists(outputs):
    with closing(Ledger(outputs)) as ledger:
        charge_usd(ledger, "0.25")
    assert read_spent_usd(outputs, ["first"]) == Decimal("0.25")


def test_reading_creates_no_ledger(outputs):
    assert read_spent_usd(outputs, ["first"]) == 0
    assert not outputs.ledger.exists()


def test_newer_format_is_rejected(outputs):
    with closing(sqlite3.connect(outputs.ledger)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match=r"ledger\.sqlite: has format 99"):
        Ledger(outputs)

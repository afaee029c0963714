"""The record of real spending, shared by every task and process that uses one output directory."""

import asyncio
import itertools
import os
import sqlite3
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
from pathlib import Path
from typing import Any

from filelock import Timeout

from rcalab.errors import InputError, StudyStopped
from rcalab.files import DAMAGED_FILE_ERRORS, check_format_version, create_file_lock, write_text
from rcalab.journal.events import ChargeFields
from rcalab.journal.spending import iter_recorded_charges
from rcalab.paths import OutputPaths

LEDGER_FORMAT_VERSION = 1
PICO_EXPONENT = 12  # Amounts are integer picodollars, so that SQLite adds them exactly.
MAX_PICODOLLARS = 2**62
POLL_SECONDS = 0.02
FLUSH_DELAY_ITERATIONS = 3  # Of the event loop, in which concurrent runs can add reservations to the same flush.
SCHEMA = f"""
BEGIN;
CREATE TABLE attempts (
    ticket TEXT NOT NULL, account TEXT NOT NULL, run TEXT NOT NULL, key TEXT NOT NULL, holder TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('held', 'settled', 'unconfirmed')),
    charged INTEGER NOT NULL, tokens INTEGER NOT NULL, created REAL NOT NULL, PRIMARY KEY (run, ticket)
) WITHOUT ROWID;
CREATE TABLE accounts (account TEXT PRIMARY KEY, charged INTEGER NOT NULL) WITHOUT ROWID;
CREATE TRIGGER reserved AFTER INSERT ON attempts BEGIN
    INSERT INTO accounts VALUES (new.account, new.charged)
    ON CONFLICT DO UPDATE SET charged = charged + new.charged;
END;
CREATE TRIGGER settled AFTER UPDATE ON attempts BEGIN
    UPDATE accounts SET charged = charged + new.charged - old.charged WHERE account = new.account;
END;
CREATE TRIGGER released AFTER DELETE ON attempts BEGIN
    UPDATE accounts SET charged = charged - old.charged WHERE account = old.account;
END;
PRAGMA user_version = {LEDGER_FORMAT_VERSION};
COMMIT;
"""


@dataclass(frozen=True, kw_only=True)
class Cap:
    """Spending is booked to `account`, and the total of `capped_accounts` never exceeds `usd`."""

    account: str
    usd: Decimal | None
    capped_accounts: tuple[str, ...]  # Glob patterns.


class Ledger:
    """One row per attempt. A row is `held` while in flight, then `settled` at its cost or `unconfirmed`.

    A checkpoint file has the ledger's totals when it was last closed. If they differ on opening, the ledger may have
    been deleted or replaced, so the charges in the journals are added to it.
    """

    def __init__(self, outputs: OutputPaths) -> None:
        self._outputs = outputs
        self._lock_directory = outputs.locks
        self._lock_directory.mkdir(parents=True, exist_ok=True)
        self._holder_id = uuid.uuid4().hex[:12]
        self._reservation_numbers = itertools.count()
        self._unflushed_ids: set[str] = set()
        try:
            with create_file_lock(self._lock_directory / "ledger"):
                self._open_database()
        except sqlite3.DatabaseError as error:
            raise self._explain_error(error) from None
        # While this lock is held, other processes know that this one's reservations are still in flight.
        self._liveness_lock = create_file_lock(self._lock_directory / self._holder_id)
        self._liveness_lock.acquire()

    async def reserve_cost(
        self,
        cap: Cap,
        *,
        run_id: str,
        request_key: str,
        usd: Decimal,
        tokens: int,
        raise_if_stopped: Callable[[], None],
    ) -> str:
        """Reserve `usd` against `cap`, and return the reservation's id.

        Waits while only attempts in flight prevent it, and raises StudyStopped if final charges do.
        """
        number = next(self._reservation_numbers)
        reservation_id = f"{self._holder_id}-{number}"
        amount = _to_picodollars(usd)
        limit = MAX_PICODOLLARS
        if cap.usd is not None and amount:
            limit = min(limit, int(cap.usd.scaleb(PICO_EXPONENT)))
        accounts = cap.capped_accounts
        if number == 0:
            self._outputs.ledger_checkpoint.unlink(missing_ok=True)  # It is outdated until this ledger is closed.
        total_query = _build_sum_query("accounts", accounts)
        # One statement, so that no other process can reserve between the check and the insert.
        insert = f"INSERT INTO attempts SELECT ?, ?, ?, ?, ?, 'held', ?, ?, ? WHERE ({total_query}) <= ?"
        while True:
            raise_if_stopped()
            row = (reservation_id, cap.account, run_id, request_key, self._holder_id, amount, tokens, time.time())
            if self._execute(insert, (*row, limit - amount)).rowcount:
                if amount:
                    await self._wait_until_durable(reservation_id)
                return reservation_id
            self._mark_orphaned_reservations()
            query = f"{_build_sum_query('attempts', accounts)} AND state != 'held'"
            (final_charges,) = self._execute(query).fetchone()
            if final_charges + amount > limit:
                raise StudyStopped(
                    f"The cap of ${cap.usd} is reached: ${self.get_spent_usd(accounts):.4f} is spent or reserved, and "
                    f"the next call could cost ${usd:.4f}. Raise cap_usd to continue."
                )
            await asyncio.sleep(POLL_SECONDS)

    def settle_charge(self, run_id: str, charge: ChargeFields) -> None:
        """Replace the reservation of `charge` with its amount."""
        self._execute(
            "UPDATE attempts SET state = ?, charged = ? WHERE run = ? AND ticket = ?",
            (_get_state(charge), _to_picodollars(Decimal(charge["usd"])), run_id, charge["ticket"]),
        )

    def release_reservation(self, run_id: str, reservation_id: str) -> None:
        """Delete the reservation of an attempt that was certainly not billed."""
        self._execute("DELETE FROM attempts WHERE run = ? AND ticket = ?", (run_id, reservation_id))

    def list_unsettled_charges(self, run_id: str) -> list[tuple[str, ChargeFields]]:
        """Return the request key and the reservation of each attempt of `run_id` whose cost is unknown."""
        query = "SELECT key, ticket, account, charged, tokens FROM attempts WHERE run = ? AND state != 'settled'"
        return [
            (key, {"ticket": ticket, "usd": str(_to_usd(amount)), "tokens": tokens, "usage": None, "account": account})
            for key, ticket, account, amount, tokens in self._execute(query, (run_id,))
        ]

    def get_spent_usd(self, accounts: Sequence[str]) -> Decimal:
        (amount,) = self._execute(_build_sum_query("accounts", accounts)).fetchone()
        return _to_usd(amount)

    def close(self) -> None:
        with closing(self._database):
            write_text(self._outputs.ledger_checkpoint, self._format_totals())
        self._liveness_lock.release()
        with suppress(OSError):  # On Windows, this fails while another process is testing the lock.
            (self._lock_directory / self._holder_id).unlink()

    def _open_database(self) -> None:
        outputs = self._outputs
        self._database = sqlite3.connect(outputs.ledger, timeout=60, isolation_level=None)
        # NORMAL survives a kill. `_wait_until_durable` protects reservations from a power cut too.
        self._database.executescript("PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        (version,) = self._execute("PRAGMA user_version").fetchone()
        check_format_version(outputs.ledger, version, LEDGER_FORMAT_VERSION)
        if not version:
            self._database.executescript(SCHEMA)
        checkpoint = outputs.ledger_checkpoint
        if not checkpoint.is_file() or checkpoint.read_bytes() != self._format_totals().encode():
            self._restore_from_journals()

    async def _wait_until_durable(self, reservation_id: str) -> None:
        """Flush the write-ahead log to disk, unless the flush for a concurrent reservation covers this one."""
        self._unflushed_ids.add(reservation_id)
        for _ in range(FLUSH_DELAY_ITERATIONS):
            await asyncio.sleep(0)
            if reservation_id not in self._unflushed_ids:
                return
        # If the ledger was deleted meanwhile, the journals still record the attempt.
        with suppress(FileNotFoundError), Path(f"{self._outputs.ledger}-wal").open("r+b", buffering=0) as log_file:
            os.fsync(log_file.fileno())
        self._unflushed_ids.clear()

    def _execute(self, statement: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, parameters)
        except sqlite3.DatabaseError as error:
            raise self._explain_error(error) from None

    def _explain_error(self, error: sqlite3.DatabaseError) -> InputError:
        return InputError(
            f"{self._outputs.ledger}: cannot be used ({error}). If it is damaged, delete it and its -wal file: "
            "spending is then rebuilt from the journals."
        )

    def _format_totals(self) -> str:
        query = "SELECT count(*), total(charged), (SELECT total(charged) FROM accounts) FROM attempts"
        return f"{self._execute(query).fetchone()}\n"

    def _restore_from_journals(self) -> None:
        """Add every charge that a journal has and the ledger lacks, and recompute the accounts."""
        rows = []
        for run_id, account, event in iter_recorded_charges(self._outputs):
            with suppress(ArithmeticError, *DAMAGED_FILE_ERRORS):
                amount = _to_picodollars(Decimal(event["usd"]))
                rows.append(
                    (
                        event["ticket"],
                        account,
                        run_id,
                        event["key"],
                        _get_state(event),
                        amount,
                        event["tokens"],
                        time.time(),
                    )
                )
        self._execute("BEGIN IMMEDIATE")
        self._database.executemany("INSERT OR IGNORE INTO attempts VALUES (?, ?, ?, ?, 'journal', ?, ?, ?, ?)", rows)
        self._execute("DELETE FROM accounts")
        self._execute("INSERT INTO accounts SELECT account, sum(charged) FROM attempts GROUP BY account")
        self._execute("COMMIT")

    def _mark_orphaned_reservations(self) -> None:
        """Mark the reservations of terminated processes as unconfirmed."""
        query = "SELECT DISTINCT holder FROM attempts WHERE state = 'held' AND holder != ?"
        for (holder_id,) in self._execute(query, (self._holder_id,)).fetchall():
            with suppress(Timeout), create_file_lock(self._lock_directory / holder_id, blocking=False):
                self._execute(
                    "UPDATE attempts SET state = 'unconfirmed' WHERE state = 'held' AND holder = ?", (holder_id,)
                )


def read_spent_usd(outputs: OutputPaths, accounts: Sequence[str]) -> Decimal:
    """Return what `accounts` have been charged, including unconfirmed attempts."""
    if not outputs.ledger.exists() and not outputs.runs.exists():
        return Decimal(0)
    with closing(Ledger(outputs)) as ledger:
        return ledger.get_spent_usd(accounts)


def _get_state(charge: ChargeFields) -> str:
    return "settled" if charge["usage"] else "unconfirmed"


def _build_sum_query(table: str, accounts: Sequence[str]) -> str:
    # The patterns are literals, because SQLite compiles a statement again whenever a GLOB parameter is bound.
    condition = " OR ".join(f"account GLOB '{pattern.replace("'", "''")}'" for pattern in accounts)
    return f"SELECT coalesce(sum(charged), 0) FROM {table} WHERE ({condition})"


def _to_picodollars(usd: Decimal) -> int:
    return int(usd.scaleb(PICO_EXPONENT).to_integral_value(ROUND_CEILING))


def _to_usd(picodollars: int) -> Decimal:
    return Decimal(picodollars).scaleb(-PICO_EXPONENT)

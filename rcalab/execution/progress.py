"""Reports what a batch is about to run, its progress, and what it spent."""

import sys
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from tqdm import auto, std, tqdm

from rcalab.caveats import format_count
from rcalab.execution.forecast import PendingReason, PendingRun

REASON_DESCRIPTIONS: dict[PendingReason, str] = {
    "new": "not yet run",
    "unfinished": "unfinished",
    "revised": (
        "recorded with other prompts or code, or before an upgrade of rcalab, whose old replies no longer match "
        "wherever the text that models read has changed"
    ),
    "stale": "shaped by an outage, or by a `price` or `timeout` that has changed",
    "retry": "to retry",
    "rechecked": "to check against their recordings, which is free unless their code now makes other requests",
}


def print_run_counts(
    name: str, pending_by_run: Sequence[Sequence[PendingRun]], paid_runs: Sequence[PendingRun]
) -> None:
    """`pending_by_run` has the pending runs behind each requested run. `paid_runs` are the distinct ones that cost."""
    new_count = sum(any(run.reason != "rechecked" for run in pending) for pending in pending_by_run)
    run_count = len(pending_by_run)
    print_status(f"{name}: {format_count(run_count, 'run')} ({run_count - new_count:,} reused, {new_count:,} new)")
    if paid_runs:
        counts = Counter(run.reason for run in paid_runs)
        details = "; ".join(f"{count:,} {REASON_DESCRIPTIONS[reason]}" for reason, count in counts.items())
        print_status(f"{name}: {format_count(len(paid_runs), 'run')} may send paid requests: {details}.")


def print_spending(name: str, batch_usd: Decimal, total_usd: Decimal, cap_usd: Decimal) -> None:
    remaining_usd = max(cap_usd - total_usd, Decimal(0))
    print_status(
        f"{name}: spent ${batch_usd:.4f} now and ${total_usd:.4f} in total; ${remaining_usd:.4f} of the ${cap_usd} cap "
        "is left."
    )


def print_status(message: str) -> None:
    """Print to stderr, which keeps stdout for results. Jupyter shows stderr as an error, so there stdout is used."""
    is_notebook = auto.notebook_tqdm is not std.tqdm  # type: ignore[attr-defined]
    print(message, file=sys.stdout if is_notebook else sys.stderr, flush=True)


def create_progress_bar(run_count: int, is_silent: bool) -> tqdm[Any]:
    # With disable=None, tqdm hides a text bar unless stderr is a terminal.
    return auto.tqdm(
        total=run_count, unit="run", leave=False, disable=True if is_silent else None, delay=1, mininterval=1
    )

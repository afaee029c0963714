"""`rcalab run`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rcalab.errors import StudyStopped
from rcalab.execution.event_loop import BatchInterrupted
from rcalab.export.notebooks import find_notebook, render_report
from rcalab.study.resolution import Study
from rcalab.study.runner import StudyRunner


def run_studies(studies: Sequence[Study], *, share_cap: bool, retry_statuses: Sequence[str], with_report: bool) -> None:
    """Validate all `studies`, then run each and print its summary. With `share_cap`, one cap covers them all."""
    all_accounts = tuple(pattern for study in studies for pattern in study.cap.capped_accounts)
    runners = []
    for study in studies:
        cap = replace(study.cap, capped_accounts=all_accounts) if share_cap else study.cap
        runners.append(StudyRunner(study, cap, retry_statuses))
        if with_report:
            find_notebook(study.spec.notebook)
    for runner in runners:
        _run_and_report(runner, with_report)


def _run_and_report(runner: StudyRunner, with_report: bool) -> None:
    study = runner.study
    try:
        results = runner.run()
    except StudyStopped:
        if with_report and runner.has_stored_results and study.is_trusted:
            with suppress(StudyStopped):  # A failure of the partial report must not hide why the study stopped.
                print(f"Report of what has finished: {render_report(study)}")
        raise
    except KeyboardInterrupt:
        print(BatchInterrupted(), file=sys.stderr)
        raise
    print(results, end="\n\n", flush=True)
    if not with_report or not runner.has_stored_results:
        location = f"Results: {study.variant.root}"
    elif study.is_trusted:
        location = f"Report: {render_report(study)}"
    else:
        location = f"Results: {study.variant.root}\nThe archive's notebook was not run. To run it, pass --trust-code."
    print(location, end="\n\n", flush=True)

"""Runs a coroutine from a script or a Jupyter cell alike, so that an interrupt stops the spending."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rcalab.agents.session import Session

GRACE_SECONDS = 3.0  # The wait for replies that are already paid for. A second interrupt ends it.
INTERRUPT_POLL_SECONDS = 0.1  # On Windows, a wait without a timeout cannot be interrupted.


class BatchInterrupted(KeyboardInterrupt):
    def __init__(self) -> None:
        super().__init__("Interrupted. Finished runs are kept, and running the same cell or command again resumes.")

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines instead of a traceback."""
        return [str(self)]


def run_in_background_loop(run_coroutine: Callable[[], Awaitable[None]], session: Session) -> None:
    """Await `run_coroutine()` in a new thread and event loop, close `session`, and raise its stop reason if any."""
    loop = asyncio.new_event_loop()
    finished = threading.Event()

    async def run_and_drain() -> None:
        try:
            await run_coroutine()
        except BaseException as error:
            session.request_stop(error)
        while other_tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.gather(*other_tasks, return_exceptions=True)

    def run_loop() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                with suppress(asyncio.CancelledError):
                    runner.run(run_and_drain())
                runner.run(session.close())
        except BaseException as error:
            session.request_stop(error)
        finally:
            finished.set()

    def report_unhandled_error(_: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        # After a stop, tasks fail that nothing awaits any more. Only the stop's reason is reported.
        if not session.stop_reason:
            loop.default_exception_handler(context)

    def cancel_tasks() -> None:
        for task in asyncio.all_tasks(loop):
            task.cancel()

    loop.set_exception_handler(report_unhandled_error)
    try:
        threading.Thread(target=run_loop, daemon=True).start()
        while not finished.wait(INTERRUPT_POLL_SECONDS):
            pass
    except KeyboardInterrupt:
        session.request_stop(BatchInterrupted())
        with suppress(KeyboardInterrupt):
            finished.wait(GRACE_SECONDS)
        with suppress(RuntimeError):  # The loop has already closed.
            loop.call_soon_threadsafe(cancel_tasks)
        with suppress(KeyboardInterrupt):
            finished.wait(GRACE_SECONDS)
        raise BatchInterrupted from None
    if session.stop_reason:
        raise session.stop_reason

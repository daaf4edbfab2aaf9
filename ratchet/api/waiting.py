"""Runs a verb's work to its end, from a script or from inside an event loop."""

import asyncio
import signal
from collections.abc import Coroutine
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

from ratchet.api.terminal import note

_Result = TypeVar("_Result")


def wait(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Ctrl-C or SIGTERM cancels the work, lets it clean up, and raises KeyboardInterrupt."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _in_another_thread(work)
    try:
        return asyncio.run(_until_terminated(work))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def wait_resumably(work: Coroutine[Any, Any, _Result], kept: str = "finished episode") -> _Result:
    """`wait` for work that keeps a checkpoint."""
    try:
        return wait(work)
    except KeyboardInterrupt:
        note(f"Interrupted. Every {kept} is kept; the same command goes on from here.")
        raise


async def _until_terminated(work: Coroutine[Any, Any, _Result]) -> _Result:
    if (task := asyncio.current_task()) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with suppress(NotImplementedError, RuntimeError):  # Windows, or not the main thread
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await work


def _in_another_thread(work: Coroutine[Any, Any, _Result]) -> _Result:
    """The caller's loop is blocked by this very call, so the work gets a loop of its own."""
    caller, loop = asyncio.current_task(), asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with futures.ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        try:
            while not futures.wait([running], timeout=0.1).done:
                if caller and caller.cancelling():  # which is all that Ctrl-C does under asyncio.run
                    raise KeyboardInterrupt
        except BaseException:
            with suppress(RuntimeError):  # it has just ended
                loop.call_soon_threadsafe(task.cancel)
            raise
    return task.result()

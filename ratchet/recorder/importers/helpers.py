"""Processes that share the work of a large import.

They are plain subprocesses, since multiprocessing would either fork DuckDB's threads or run the
caller's script again in each.
"""

import gc
import io
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE
from typing import Any, TypeVar

_MOST = 4  # the process that feeds them cannot keep more busy
_BATCH_BYTES = 4 << 20

_T = TypeVar("_T")
_R = TypeVar("_R")


class Helpers:
    """One for each core, or none if `wanted` is false. What they cannot do is done in this process."""

    def __init__(self, wanted: bool, descriptors: Sequence[int] = ()) -> None:
        """They inherit the `descriptors`, which Windows cannot do."""
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self._all: list[subprocess.Popen[bytes]] = []
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        command = [sys.executable, "-P", "-m", __name__]
        with suppress(OSError):
            for _ in range(min(cores, _MOST) if wanted and os.name == "posix" else 0):
                self._all.append(
                    subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, pass_fds=descriptors)
                )
                self._idle.put(self._all[-1])
        self._threads = ThreadPoolExecutor(len(self._all) or 1)

    def __bool__(self) -> bool:
        return bool(self._all)

    def close(self) -> None:
        for process in self._all:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._all:
            with suppress(OSError), process:  # closes its pipes and waits
                pass

    def map(
        self,
        function: Callable[[list[_T]], _R],
        items: Iterable[_T],
        weight: Callable[[_T], int] = lambda _: 0,
    ) -> Iterator[tuple[list[_T], _R]]:
        """The items in batches, in order, each with what the function gives for it.

        `weight` is the number of bytes that an item stands for, beyond its own.
        """
        if not self._all:
            yield from (([item], function([item])) for item in items)
            return
        running: deque[tuple[list[_T], Future[_R]]] = deque()
        for batch, data in _batches(function, items, weight):
            running.append((batch, self._threads.submit(self._run, function, batch, data)))
            if len(running) > 2 * len(self._all):
                done, result = running.popleft()
                yield done, result.result()
        yield from ((done, result.result()) for done, result in running)

    def _run(self, function: Callable[[list[_T]], _R], batch: list[_T], data: bytes) -> _R:
        process = self._idle.get()
        assert process.stdin and process.stdout
        try:
            pickle.dump(data, process.stdin)
            process.stdin.flush()
            result: _R = pickle.load(process.stdout)
            return result
        except (OSError, EOFError, pickle.UnpicklingError):  # it died
            return function(batch)
        finally:
            self._idle.put(process)


def _batches(
    function: Callable[..., Any], items: Iterable[_T], weight: Callable[[_T], int]
) -> Iterator[tuple[list[_T], bytes]]:
    """Each with its pickle, which holds what the items share only once."""
    source = iter(items)
    for first in source:
        buffer, batch = io.BytesIO(), [first]
        pickler = pickle.Pickler(buffer)
        pickler.dump(function)
        pickler.dump(first)
        full = _BATCH_BYTES + buffer.tell() - weight(first)
        for item in source:
            batch.append(item)
            pickler.dump(item)
            full -= weight(item)
            if buffer.tell() > full:
                break
        yield batch, buffer.getvalue()


def _serve() -> None:
    """Ends with an error when its input does, and so never outlives the import."""
    gc.set_threshold(1_000_000)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing printed gets among them
    while True:
        data = pickle.load(sys.stdin.buffer)
        buffer, batch = io.BytesIO(data), []
        unpickler = pickle.Unpickler(buffer)
        function = unpickler.load()
        while buffer.tell() < len(data):
            batch.append(unpickler.load())
        pickle.dump(function(batch), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    _serve()

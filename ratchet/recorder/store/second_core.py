"""Flushes the spool in a second process: beside a large import, or to keep a large record out of memory."""

import gc
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.recorder.store.spool import Spool
from ratchet.recorder.store.store import Store

_WORTH_BYTES = 256 << 20  # less would not repay a second process and the room that its checkpoints take


def start_flush(store: Store) -> "subprocess.Popen[bytes]":
    """The process ends with status 0 when the spool is empty."""
    command = [sys.executable, "-P", "-m", __name__, str(store.folder.parent)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL)


@contextmanager
def flushing_meanwhile(store: Store, size: int) -> Iterator[Callable[[], None]]:
    """Call what it yields after each write. Whatever the process leaves stays in the spool."""
    started: list[subprocess.Popen[bytes]] = []

    def wrote() -> None:
        # It ends with status 0 when it has caught up. After any other, there is no use in trying again.
        if size >= _WORTH_BYTES and (not started or started[-1].poll() == 0):
            with suppress(OSError):
                started.append(start_flush(store))

    try:
        yield wrote
        for process in started:
            process.wait()
    finally:
        for process in started:
            process.kill()
            process.wait()


def _catch_up(root: Path) -> bool:
    store = Store(Project.load(root, required=False))
    while Spool(store.folder / "spool").pending():
        if not store.flush():
            return False
    return True


if __name__ == "__main__":
    gc.set_threshold(5_000_000)
    with suppress(KeyboardInterrupt, RatchetError):  # the import's own flush reports any trouble
        sys.exit(0 if _catch_up(Path(sys.argv[1])) else 1)
    sys.exit(1)

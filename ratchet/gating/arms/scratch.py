"""A temporary folder for copies. They hold the user's .env, so it goes however Ratchet ends."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock

_PREFIX = "ratchet-copies-"
_LOCK = "in-use.lock"
# Its input ends when Ratchet does. The agents end then too, and may write a last file as they go.
_CLEANER = """
import os, shutil, sys, time
sys.stdin.read()
for _ in range(20):
    if os.path.exists(sys.argv[1]):
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        time.sleep(0.5)
"""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Whatever this process imports from it is forgotten with it."""
    _remove_abandoned()
    temporary = TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
    folder = Path(temporary.name).resolve()
    cleaner = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _CLEANER, folder],
        cwd=folder.anchor,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # so that what ends Ratchet does not end it too
    )
    with cleaner, temporary, FileLock(folder / _LOCK):
        try:
            yield folder
        finally:
            sys.path[:] = [path for path in sys.path if not Path(path).is_relative_to(folder)]
            for key, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                    del sys.modules[key]


def _remove_abandoned() -> None:
    """What a power cut left, or a kill that took the cleaner too. One that holds only its lock is new."""
    for lock in Path(gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError):
            if len(list(lock.parent.iterdir())) > 1:
                with FileLock(lock, blocking=False):
                    shutil.rmtree(lock.parent, ignore_errors=True)

"""A temporary folder for copies. They hold the user's .env, so it goes however Ratchet ends."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock

from ratchet.agents.processes import tell_reaper

_PREFIX = "ratchet-copies-"
_LOCK = "in-use.lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Whatever this process imports from it is forgotten with it."""
    _remove_abandoned()
    temporary = TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
    folder = Path(temporary.name).resolve()
    tell_reaper(str(folder))
    with temporary, FileLock(folder / _LOCK):
        try:
            yield folder
        finally:
            sys.path[:] = [path for path in sys.path if not Path(path).is_relative_to(folder)]
            for key, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                    del sys.modules[key]


def _remove_abandoned() -> None:
    """What a power cut left, or a kill that took the reaper too. One that holds only its lock is new."""
    for lock in Path(gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError):
            if len(list(lock.parent.iterdir())) > 1:
                with FileLock(lock, blocking=False):
                    shutil.rmtree(lock.parent, ignore_errors=True)

"""Flushes the spool in another process. DuckDB copies a large record many times, and keeps that memory."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.recorder.store.store import Store


def flush_elsewhere(store: Store) -> bool:
    """As `Store.flush`."""
    command = [sys.executable, "-P", "-m", __name__, str(store.folder.parent)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode == 0


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, RatchetError):  # the records stay in the spool
        sys.exit(0 if Store(Project.load(Path(sys.argv[1]), required=False)).flush() else 1)
    sys.exit(1)

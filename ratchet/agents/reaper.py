"""Clears up once Ratchet has gone, however that happened: it kills agents' processes and deletes copies.

Run as a script, it reads lines of JSON: a process's id when it starts, the negative of that when it has been
killed, or the path of a temporary folder. Its input ends with Ratchet.
"""

import json
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path


def kill_family(leader: int) -> None:
    """Its process group and, where /proc lists them, descendants that have left the group."""
    family = [leader]
    for parent in family:
        with suppress(OSError):
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                family += map(int, children.read_text().split())
    for member in family:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(member, signal.SIGKILL)  # only a group that one of the family leads


def _delete(folder: str) -> None:
    """Agents that are ending may write a last file as they go."""
    for _ in range(20):
        if Path(folder).exists():
            shutil.rmtree(folder, ignore_errors=True)
            time.sleep(0.5)


if __name__ == "__main__":
    leaders: set[int] = set()
    folders = []
    for told in map(json.loads, sys.stdin):
        if isinstance(told, str):
            folders.append(told)
        elif told > 0:
            leaders.add(told)
        else:
            leaders.discard(-told)
    for leader in leaders:
        kill_family(leader)
    for folder in folders:
        _delete(folder)

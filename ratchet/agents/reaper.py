"""Kills an agent's processes. Run as a script, it does so once Ratchet has gone, however that happened.

The script reads `+PID` when a process starts and `-PID` when it has been killed. Its input ends with Ratchet.
"""

import os
import signal
import sys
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


if __name__ == "__main__":
    leaders: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            leaders.add(number)
        else:
            leaders.discard(-number)
    for number in leaders:
        kill_family(number)

"""An agent's process: it runs in the project's folder, logs to a file, and is killed with its children."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

from ratchet.agents import reaper
from ratchet.agents.connection import Crash, check_size, provider_failure
from ratchet.llm.errors import classify_class_names
from ratchet.text import shorten

OUTAGE_EXIT_STATUS = 75  # EX_TEMPFAIL

_Result = TypeVar("_Result")


def is_program(root: Path, name: str) -> bool:
    return bool(shutil.which(root / name if os.sep in name else name))


async def start(
    root: Path, command: Sequence[str], environment: Mapping[str, str], **streams: Any
) -> asyncio.subprocess.Process:
    """It is killed when Ratchet ends, even by SIGKILL. Call `kill` when it has done its work."""
    _reaper()
    process = await asyncio.create_subprocess_exec(
        *command, cwd=root, env=environment, start_new_session=True, **streams
    )
    tell_reaper(process.pid)
    return process


async def kill(process: asyncio.subprocess.Process) -> int:
    """Its exit status, which is its own if it had already ended."""
    if os.name == "posix":
        reaper.kill_family(process.pid)
    elif process.returncode is None:
        process.kill()
    tell_reaper(-process.pid)
    return await process.wait()


@cache
def _reaper() -> "subprocess.Popen[bytes]":
    """In a session of its own, so that what ends Ratchet does not end it too."""
    command, nothing = [sys.executable, "-I", "-S", reaper.__file__], subprocess.DEVNULL
    return subprocess.Popen(
        command, 0, cwd=os.sep, stdin=subprocess.PIPE, stdout=nothing, stderr=nothing, start_new_session=True
    )


def tell_reaper(told: int | str) -> None:
    pipe = _reaper().stdin
    assert pipe
    with suppress(BrokenPipeError):
        pipe.write(json.dumps(told).encode() + b"\n")


async def watch(task: "asyncio.Task[_Result]", *files: IO[bytes]) -> _Result:
    """Wait for the task, unless one of the files that the process writes to grows too large."""
    try:
        while not task.done():
            await asyncio.wait([task], timeout=0.05)
            check_size(max(os.fstat(file.fileno()).st_size for file in files))
        return task.result()
    finally:
        task.cancel()


def exit_error(program: str, status: int, log: IO[bytes]) -> Exception:
    """Whose fault it is that the process ended, by its status and the last error in its log."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - 16_000))
    lines = log.read().decode(errors="replace").strip().split("\n")
    last = lines[-1]
    if last.startswith("Node.js v"):  # Node signs off with its version, below the error and its stack
        last = next((line for line in reversed(lines) if re.match(r"\w*Error\b", line)), last)
    message = f"{program} exited with status {status}. {shorten(last, 500)}".strip()
    kind = classify_class_names(last.partition(":")[0]) or (
        "outage" if status == OUTAGE_EXIT_STATUS else None
    )
    return provider_failure(kind, message) or Crash(message)

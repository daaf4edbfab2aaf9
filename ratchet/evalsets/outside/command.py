"""An agent that is a program: one JSON line in, text or JSON out."""

import asyncio
import os
import shutil
import signal
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ratchet.errors import RatchetError
from ratchet.evalsets.outside.base import OUTAGE, Crash, Send, outage, parse, read_all
from ratchet.runtime import jsontext
from ratchet.text import shorten

OUTAGE_EXIT_STATUS = 75  # EX_TEMPFAIL


def open_command(root: Path, command: Sequence[str]) -> Send:
    if not shutil.which(root / command[0] if os.sep in command[0] else command[0]):
        raise RatchetError(
            f"ratchet.yaml: agent.command: {command[0]!r} is not a program that can be run. "
            "Write a list, such as [python, agent.py]."
        )
    return partial(_run, root, command)


async def _run(root: Path, command: Sequence[str], request: dict[str, Any]) -> Any:
    pipe = asyncio.subprocess.PIPE
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as complaints:
        given.write(jsontext.encode(request) + b"\n")
        given.seek(0)
        try:
            process = await asyncio.create_subprocess_exec(
                *command, cwd=root, stdin=given, stdout=pipe, stderr=complaints, start_new_session=True
            )
        except OSError as error:
            raise RatchetError(
                f"ratchet.yaml: agent.command: cannot run {command[0]}: {error.strerror}."
            ) from None
        try:
            assert process.stdout
            printed = await read_all(process.stdout.read)
            status = await process.wait()
        finally:
            with suppress(ProcessLookupError, PermissionError):  # its children too
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
            await process.communicate()
        complaints.seek(max(0, complaints.seek(0, os.SEEK_END) - 4000))
        last = complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
    if not status:
        return parse(printed)
    message = f"{command[0]} exited with status {status}. {shorten(last, 500)}".strip()
    if status == OUTAGE_EXIT_STATUS or OUTAGE.search(last.partition(":")[0]):
        raise outage(message, last.partition(":")[0])
    raise Crash(message)

"""An agent that is a program. It gets an argument or one JSON line, and prints text or JSON."""

import asyncio
import errno
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

from ratchet.agents import processes
from ratchet.agents.connection import MOST_BYTES, Connection, Route
from ratchet.agents.external import ExternalAgent
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.runtime.decisions import Halt

_PLACEHOLDER = re.compile(r"\{\{\s*(input|conversation_id)\s*\}\}")
_INTERPRETER = re.compile(r"(ba|da|z|k|fi)?sh|python[\d.]*|node|perl|ruby|pwsh")
_SCRIPT_FLAG = re.compile(r"-[a-z]*[ce]|--eval|-Command")


class CommandAgent(ExternalAgent):
    """The program starts afresh for each turn."""

    async def __aenter__(self) -> Self:
        self._command = command = self._project.config.agent.command or ()
        if not processes.is_program(self._project.root, command[0]):
            raise RatchetError(
                f"ratchet.yaml: agent.command: {command[0]!r} is not a program that can be run. "
                "Write a list, such as [python, agent.py]."
            )
        if _PLACEHOLDER.search(_inline_script(command)):
            raise RatchetError(
                "ratchet.yaml: agent.command: {{input}} is inside a script, where a case would run as code. "
                'Give it as an argument, as in [sh, -c, \'agent "$1"\', sh, "{{input}}"].'
            )
        return self

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        route = self._new_route()
        try:
            yield Connection(partial(_run, self._project.root, self._command, route), route)
        finally:
            route.close()


def _inline_script(command: Sequence[str]) -> str:
    """The code in a command such as `sh -c CODE` or `uv run python -c CODE`."""
    in_options = False
    for word, following in pairwise(command):
        if in_options and _SCRIPT_FLAG.fullmatch(word):
            return following
        in_options = bool(_INTERPRETER.fullmatch(Path(word).name)) or (in_options and word.startswith("-"))
    return ""


async def _run(root: Path, command: Sequence[str], route: Route, request: dict[str, Any]) -> bytes:
    """It uses files and not pipes, which a child left in the background would hold open."""
    arguments = [_PLACEHOLDER.sub(lambda found: request[found[1]], word) for word in command]
    with TemporaryFile() as given, TemporaryFile() as printed, TemporaryFile() as logged:
        if not any("input" in _PLACEHOLDER.findall(word) for word in command):
            given.write(jsontext.encode(request) + b"\n")
            given.seek(0)
        try:
            process = await processes.start(
                root, arguments, os.environ | route.environment, stdin=given, stdout=printed, stderr=logged
            )
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno != errno.E2BIG:
                problem = f"cannot run {command[0]}: {error.strerror}"
                raise RatchetError(f"ratchet.yaml: agent.command: {problem}.") from None
            fix = "Take {{input}} out of agent.command, and read the request from standard input."
            raise Halt("harness_error", f"This input cannot be an argument ({error}). {fix}") from None
        try:
            await processes.watch(asyncio.create_task(process.wait()), printed, logged)
        finally:
            status = await processes.kill(process)
        if status:
            raise processes.exit_error(command[0], status, logged)
        printed.seek(0)
        return printed.read(MOST_BYTES)

"""An agent that is a Python function in processes of its own, with any interpreter.

A framework takes seconds to import, so each process serves many episodes, one at a time. One that an episode
leaves busy is replaced, so that no episode's work can run into the next.
"""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

from ratchet.agents import entry_point, processes
from ratchet.agents.connection import MOST_BYTES, Connection, Crash, Route, check_size, provider_failure
from ratchet.agents.external import ExternalAgent
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.llm.errors import ProviderError, classify, classify_class_names
from ratchet.text import shorten

IMPORT_SECONDS = 300
_WIND_DOWN_SECONDS = 5

log = logging.getLogger("ratchet")


class _Interpreter:
    """One process that has imported the agent."""

    def __init__(self, python: str, route: Route) -> None:
        self.route, self._python = route, python
        self.busy = False
        self._stack = AsyncExitStack()

    async def start(self, root: Path, entry: str) -> None:
        self._stack.callback(self.route.close)
        self._log = self._stack.enter_context(TemporaryFile("a+b"))  # noqa: SIM115
        pipe = asyncio.subprocess.PIPE
        command, streams = [self._python, entry_point.__file__, entry], {"stdin": pipe, "stdout": pipe}
        try:
            self._process = await processes.start(
                root,
                command,
                os.environ | self.route.environment,
                stderr=self._log,
                limit=MOST_BYTES,
                **streams,
            )
            self._stack.push_async_callback(processes.kill, self._process)
            async with asyncio.timeout(IMPORT_SECONDS):
                problem = (await self._read()).get("unusable")
        except TimeoutError:
            problem = (
                f"importing it took over {IMPORT_SECONDS} s. Does it start a server or a loop on import?"
            )
        except (Crash, ProviderError, OSError) as error:
            problem = f"{error} Check that agent.python is Python 3.8 or later."
        if problem:
            if "ModuleNotFoundError" in problem and self._python == sys.executable:
                problem += ". If the agent has its own environment, name its interpreter in agent.python"
            raise RatchetError(f"ratchet.yaml: agent.entry, in {self._python}: {shorten(problem, 600)}")

    async def stop(self) -> None:
        await self._stack.aclose()

    async def send(self, request: dict[str, Any]) -> Any:
        answer = await self._ask(request)
        if error := answer.get("error"):
            message = shorten(error["message"], 500)
            kinds = (
                classify(said, status) if (status or 0) >= 400 else classify_class_names(classes)
                for classes, status, said in error["causes"]
            )
            raise provider_failure(next(filter(None, kinds), None), message) or Crash(
                message + error["place"]
            )
        request["state"] = answer["state"]
        return answer["value"]

    async def left_running(self) -> str | None:
        """End the episode, and say what it left at work in the process."""
        self._log.truncate(0)
        async with asyncio.timeout(_WIND_DOWN_SECONDS):
            left: str | None = (await self._ask(None))["left_running"]
        return left

    async def _ask(self, request: dict[str, Any] | None) -> dict[str, Any]:
        assert self._process.stdin
        self.busy = True
        self._process.stdin.write(jsontext.encode(request) + b"\n")
        answer = await self._read()
        self.busy = False
        return answer

    async def _read(self) -> dict[str, Any]:
        assert self._process.stdout
        try:
            line = await processes.watch(asyncio.create_task(self._process.stdout.readline()), self._log)
        except ValueError:  # the line is over the limit
            check_size(MOST_BYTES + 1)
        if not line.endswith(b"\n"):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), 1)
            raise processes.exit_error(self._python, await processes.kill(self._process), self._log)
        try:
            return dict(jsontext.decode(line))
        except (ValueError, TypeError, RecursionError):
            raise Crash(
                f"The agent's reply cannot be read: {shorten(line.decode(errors='replace'), 100)}"
            ) from None


class InterpreterAgent(ExternalAgent):
    """A pool that grows, one process at a time, while episodes are waiting for one."""

    def __init__(self, project: Project, new_route: Callable[[], Route] = Route) -> None:
        super().__init__(project, new_route)
        self._python = project.config.agent.python or sys.executable
        self._all: set[_Interpreter] = set()
        self._idle: asyncio.Queue[_Interpreter | RatchetError] = asyncio.Queue()
        self._waiting = 0
        self._most: int | None = None  # set if a further process could not start
        self._growing: asyncio.Task[None] | None = None
        self._warned = False

    async def __aenter__(self) -> Self:
        if self._project.function:
            raise RatchetError("agent.intercept and agent.python need agent.entry, not a function object.")
        if not processes.is_program(self._project.root, self._python):
            raise RatchetError(
                f"ratchet.yaml: agent.python: there is no program {self._python!r}. "
                "Name the interpreter of the agent's environment, such as .venv/bin/python."
            )
        self._idle.put_nowait(await self._start())
        return self

    async def __aexit__(self, *_: Any) -> None:
        if self._growing:
            self._growing.cancel()
            await asyncio.gather(self._growing, return_exceptions=True)
        await asyncio.gather(*(interpreter.stop() for interpreter in self._all))

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        interpreter = await self._take()
        reusable = False
        try:
            yield Connection(interpreter.send, interpreter.route)
            with suppress(Crash, RatchetError, TimeoutError):
                spent = interpreter.busy or interpreter.route.retired
                reusable = not spent and not self._noted(await interpreter.left_running())
        finally:
            if reusable:
                self._idle.put_nowait(interpreter)
            else:
                await self._stop(interpreter)
                self._grow()

    def _noted(self, left: str | None) -> bool:
        if left and not self._warned:
            self._warned = True
            log.warning(
                "The agent left %s running, so its process is started afresh. That takes longer.", left
            )
        return bool(left)

    async def _take(self) -> _Interpreter:
        while True:
            self._waiting += 1
            self._grow()
            try:
                taken = await self._idle.get()
            finally:
                self._waiting -= 1
            if isinstance(taken, RatchetError):
                raise taken
            if not taken.route.retired:
                return taken
            await self._stop(taken)

    def _grow(self) -> None:
        if not self._growing or self._growing.done():
            self._growing = asyncio.create_task(self._start_more())

    async def _start_more(self) -> None:
        while self._waiting > self._idle.qsize() and (self._most is None or len(self._all) < self._most):
            try:
                self._idle.put_nowait(await self._start())
            except RatchetError as error:
                if self._all:  # such as an agent that locks a file when it is imported
                    self._most = len(self._all)
                    log.warning("Running %d at a time, as another could not start. %s", self._most, error)
                else:
                    self._idle.put_nowait(error)

    async def _start(self) -> _Interpreter:
        interpreter = _Interpreter(self._python, self._new_route())
        try:
            await interpreter.start(self._project.root, self._project.config.agent.entry or "")
        except BaseException:
            await interpreter.stop()
            raise
        self._all.add(interpreter)
        return interpreter

    async def _stop(self, interpreter: _Interpreter) -> None:
        await interpreter.stop()
        self._all.discard(interpreter)

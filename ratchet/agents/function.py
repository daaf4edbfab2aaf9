"""An agent that is a Python function, sync or async."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from ratchet.agents.connection import Connection, Crash, provider_failure
from ratchet.agents.entry_point import EntryPoint, Unusable, describe, importable_name
from ratchet.agents.external import ExternalAgent
from ratchet.callables import name_of
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.llm.errors import classify_exception
from ratchet.runtime.tools.threads import in_thread
from ratchet.text import shorten
from ratchet.usercode import load_object, source_file


def entry_point_of(project: Project) -> EntryPoint:
    """Imports the agent into this process."""
    agent, entry = project.function, project.config.agent.entry or ""
    name = name_of(agent) if agent else entry.partition(":")[2]
    try:
        return EntryPoint(agent or _imported(project.root, entry), name)
    except Unusable as error:
        raise RatchetError(str(error)) from None
    except RatchetError as error:
        raise RatchetError(f"ratchet.yaml: agent.entry: {error}") from None


def _imported(root: Path, entry: str) -> Any:
    module, _, name = entry.partition(":")
    if (file := source_file(root, entry)) and (root / file).with_name("__init__.py").is_file():
        module = importable_name(module, root)
    return load_object(root, f"{module}:{name}")


class FunctionAgent(ExternalAgent):
    """It runs in Ratchet's own process."""

    async def __aenter__(self) -> Self:
        self._point = entry_point_of(self._project)
        return self

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        yield Connection(self._send)

    async def _send(self, request: dict[str, Any]) -> Any:
        call = self._point.bind(request)
        try:
            value = call() if inspect.iscoroutinefunction(call) else await in_thread(call)
            return await _on_agents_loop(value) if inspect.isawaitable(value) else value
        except (Exception, SystemExit) as error:
            raise _blamed(error, self._project.root) from None


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Async agents get a loop of their own, so one that blocks cannot stop the clock that times it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="ratchet-agent").start()
    return loop


async def _on_agents_loop(pending: Awaitable[Any]) -> Any:
    loop = _loop()
    try:
        value, raised = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_caught(pending), loop))
    except asyncio.CancelledError:
        alive = threading.Event()
        loop.call_soon_threadsafe(alive.set)
        if not await in_thread(partial(alive.wait, 1)) and loop is _loop():
            _loop.cache_clear()  # it is stuck, so later episodes get another
        raise
    if raised:
        raise raised
    return value


async def _caught(pending: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await pending, None
    except (Exception, SystemExit) as error:  # SystemExit would end the loop
        return None, error
    except asyncio.CancelledError:  # if the harness cancelled it, nobody reads this
        return None, RuntimeError("it was cancelled from within")


def _blamed(error: BaseException, root: Path) -> Exception:
    described = describe(error, root)
    message = shorten(described["message"], 500)
    return provider_failure(classify_exception(error), message) or Crash(message + described["place"])

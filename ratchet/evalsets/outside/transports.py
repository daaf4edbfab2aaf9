"""The three ways to reach an outside agent. Each tells the agent's crash from an outage."""

import asyncio
import importlib
import inspect
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.runtime import jsontext
from ratchet.runtime.models import FatalProviderError, ProviderError
from ratchet.runtime.threads import in_thread
from ratchet.runtime.tools import load_module
from ratchet.text import shorten

Send = Callable[[dict[str, Any]], Awaitable[Any]]

OUTAGE_EXIT_STATUS = 75  # EX_TEMPFAIL
MOST_BYTES = 32 << 20
_FIELDS: tuple[str, ...] = (
    "messages",
    "state",
    "prompt",
    "model",
    "params",
    "examples",
    "descriptions",
    "vars",
    "tools",
    "tool_results",
)
# Providers' SDKs and HTTP clients agree on these names, and none of them need be installed.
_UNREACHABLE = "APIConnectionError|ConnectError|ConnectionRefusedError|ClientConnectorError|gaierror"
_OUTAGE = re.compile(
    rf"\b({_UNREACHABLE}|ProviderError|APITimeoutError|RateLimitError|InternalServerError|OverloadedError"
    r"|ServiceUnavailableError|ConnectionError|ConnectionResetError|(Read|Connect)Timeout|AuthenticationError)\b"
)


class Crash(Exception):
    """The agent's own fault."""


@asynccontextmanager
async def connect(project: Project) -> AsyncIterator[Send]:
    agent = project.config.agent
    if agent.entry:
        yield _function(project.root, agent.entry)
    elif agent.command:
        program = agent.command[0]
        if not shutil.which(project.root / program if os.sep in program else program):
            raise RatchetError(
                f"ratchet.yaml: agent.command: {program!r} is not a program that can be run. "
                "Write a list, such as [python, agent.py]."
            )
        yield partial(_command, project.root, agent.command)
    else:
        from ratchet.evalsets.outside.web import open_url

        async with open_url(agent.url or "", agent.limits.max_seconds) as send:
            yield send


def parse(data: bytes) -> Any:
    """A JSON object, list or string, else the text as it stands: 007 and 1.50 must not become numbers."""
    text = data.decode("utf-8-sig", "replace").strip()
    with suppress(ValueError, RecursionError):
        if text.startswith(("{", "[", '"')):
            return jsontext.decode(text)
    return text


def _function(root: Path, entry: str) -> Send:
    module, _, name = entry.partition(":")
    if (root / (file := module.replace(".", "/") + ".py")).is_file():
        loaded = load_module(root, file)
    else:
        sys.path[:0] = [] if str(root) in sys.path else [str(root)]
        try:
            loaded = importlib.import_module(module)
        except Exception as error:
            raise RatchetError(
                f"ratchet.yaml: agent.entry: cannot import {module}: {_described(error)}"
            ) from None
    function = getattr(loaded, name, None)
    if not callable(function):
        raise RatchetError(f"ratchet.yaml: agent.entry: {module} has no function called {name}.")
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    first = parameters[0].name if parameters and parameters[0].name == "messages" else "input"
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    named = {parameter.name for parameter in parameters[:1]}
    wanted = [f for f in _FIELDS if f not in named and (takes_all or f in signature.parameters)]
    try:
        signature.bind("", **dict.fromkeys(wanted))
    except TypeError as error:
        raise RatchetError(
            f"ratchet.yaml: agent.entry: cannot call {name}: {error}. Its first parameter gets the input, "
            f"and others may be called {', '.join(_FIELDS)}."
        ) from None

    async def send(request: dict[str, Any]) -> Any:
        call = partial(function, request[first], **{field: request[field] for field in wanted})
        try:
            value = call() if inspect.iscoroutinefunction(function) else await in_thread(call)
            if not inspect.isawaitable(value):
                return value
            value, raised = await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(_caught(value), _loop())
            )
            if raised:
                raise raised
            return value
        except (Exception, SystemExit) as error:
            raise _blamed(error, root) from None

    return send


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Async agents get a loop of their own, so one that blocks cannot stop the clock that times it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="ratchet-agent").start()
    return loop


async def _caught(pending: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await pending, None
    except (Exception, SystemExit) as error:  # SystemExit would end the loop
        return None, error
    except asyncio.CancelledError:  # if the harness cancelled it, nobody reads this
        return None, RuntimeError("it was cancelled from within")


def _causes(error: BaseException | None, depth: int = 10) -> Iterator[BaseException]:
    if error and depth:
        yield error
        for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _causes(inner, depth - 1)
        reason = getattr(error, "reason", None)  # urllib
        yield from _causes(error.__cause__ or (reason if isinstance(reason, OSError) else None), depth - 1)


def _blamed(error: BaseException, root: Path) -> Exception:
    message = _described(error)
    for cause in _causes(error):
        status = getattr(cause, "status_code", None) or getattr(cause, "status", None)
        status = status or getattr(getattr(cause, "response", None), "status_code", None)
        if status == 401 or isinstance(cause, FatalProviderError):
            return FatalProviderError(f"The agent's key was refused. {message}")
        classes = " ".join(kind.__name__ for kind in type(cause).__mro__)
        if status in (402, 403, 408, 429, *range(500, 600)) or _OUTAGE.search(classes):
            return outage(message, classes)
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if Path(f.filename).is_relative_to(root) and "site-packages" not in f.filename]
    return Crash(message + (f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""))


def outage(message: str, classes: str) -> ProviderError:
    unreachable = re.search(_UNREACHABLE, classes) and "Timeout" not in classes
    return ProviderError(
        f"{'Cannot connect to' if unreachable else 'Trouble at'} the agent's provider. {message}"
    )


def _described(error: BaseException) -> str:
    return shorten(f"{type(error).__name__}: {error}", 500)


async def _command(root: Path, command: Sequence[str], request: dict[str, Any]) -> Any:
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
    if status == OUTAGE_EXIT_STATUS or _OUTAGE.search(last.partition(":")[0]):
        raise outage(message, last.partition(":")[0])
    raise Crash(message)


async def read_all(read: Callable[[int], Awaitable[bytes]]) -> bytes:
    data = bytearray()
    while chunk := await read(1 << 16):
        data += chunk
        if len(data) > MOST_BYTES:
            raise Crash(f"The agent's reply is over {MOST_BYTES >> 20} MB.")
    return bytes(data)

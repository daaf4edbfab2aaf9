"""Calls a user's function. Run as a script, it serves calls from inside the agent's own interpreter.

That interpreter has no Ratchet and may be as old as Python 3.8, so only the standard library is used here.
The script reads one JSON request a line, and answers each with one JSON line.
"""

from __future__ import annotations

import asyncio
import dataclasses
import importlib
import inspect
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from ratchet.agents.frameworks import as_function, unwrap_result
else:
    from frameworks import as_function, unwrap_result

    del sys.modules["frameworks"]  # the agent may have a module of that name

FIELDS = (
    *("messages", "state", "prompt", "model", "params", "examples", "descriptions", "vars", "tools"),
    *("tool_results", "conversation_id"),
)
_WIND_DOWN_SECONDS = 0.2  # for work that the function left running


class Unusable(Exception):
    """The entry point cannot be called."""


class EntryPoint:
    """A user's function or a framework's object, and which fields of a request it takes."""

    def __init__(self, agent: Any, name: str) -> None:
        self.function = as_function(agent)
        if not callable(self.function):
            raise Unusable(
                f"{name} is a {type(agent).__name__}. It should be a function, a LangGraph graph, an Agent "
                "of the OpenAI Agents SDK or pydantic-ai, or a Crew."
            )
        signature = inspect.signature(self.function)
        parameters = list(signature.parameters.values())
        first = parameters[0].name if parameters else ""
        takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
        taken = {*signature.parameters, *(set(FIELDS) - {"conversation_id"} if takes_all else ())}
        self._first = "messages" if first == "messages" else "input"
        self.fields = [field for field in FIELDS if field in taken and field != first]
        self._defaults = {p.name for p in parameters if p.default is not p.empty} - {"state"}
        try:
            signature.bind("", **dict.fromkeys(self.fields))
        except TypeError as error:
            raise Unusable(
                f"Cannot call the agent, {name}: {error}. Its first parameter gets the input, "
                f"and others may be called {', '.join(FIELDS)}."
            ) from None

    def bind(self, request: dict[str, Any]) -> partial[Any]:
        """An empty field leaves a parameter's default alone."""
        fields = {name: request[name] for name in self.fields if request[name] or name not in self._defaults}
        return partial(self.function, request[self._first], **fields)


def describe(error: BaseException, root: Path) -> dict[str, Any]:
    """What decides whose fault an exception is: its message, place, and its causes' classes and statuses."""
    causes = []
    for cause in _causes(error):
        status = getattr(cause, "status_code", None) or getattr(cause, "status", None)
        status = status or getattr(getattr(cause, "response", None), "status_code", None)
        classes = " ".join(kind.__name__ for kind in type(cause).__mro__)
        causes.append((classes, status if isinstance(status, int) else None, str(cause)))
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_own(frame.filename, root)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return {"message": f"{type(error).__name__}: {error}", "place": place, "causes": causes}


def _is_own(file: str, root: Path) -> bool:
    return root in Path(file).parents and "site-packages" not in file and file != __file__


def _causes(error: BaseException | None, depth: int = 10) -> Iterator[BaseException]:
    if isinstance(error, BaseException) and depth:
        yield error
        grouped = getattr(error, "exceptions", ())
        for inner in grouped if isinstance(grouped, tuple) else ():
            yield from _causes(inner, depth - 1)
        reason = getattr(error, "reason", None)  # urllib
        yield from _causes(error.__cause__ or (reason if isinstance(reason, OSError) else None), depth - 1)


def _plain(value: Any) -> Any:
    """What JSON lacks."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, (set, frozenset)):
        return list(value)
    return value.value if hasattr(type(value), "__members__") else str(value)


def _left_running(loop: asyncio.AbstractEventLoop, root: Path, earlier: set[Any]) -> str | None:
    """What could still call the model after the function has returned, in another episode's name."""
    if asyncio.all_tasks(loop):
        return "an asyncio task"
    frames = sys._current_frames()
    for thread in threading.enumerate():
        frame = frames.get(thread.ident or 0)
        if frame is None or thread is threading.current_thread():
            continue
        stack = [entry.f_code for entry, _ in traceback.walk_stack(frame)]
        if any(_is_own(code.co_filename, root) for code in stack):
            return "a thread"
        if "concurrent" in Path(stack[0].co_filename).parts and stack[0].co_name == "_worker":
            continue  # a pool's idle thread
        waits_for_work = any(Path(code.co_filename).name == "queue.py" for code in stack)
        library_service = thread.daemon and not isinstance(thread, threading.Timer)  # such as an exporter
        if not (thread in earlier or waits_for_work or library_service):
            return "a thread"
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return None
    return "a process"


def package_home(file: Path, root: Path) -> Path:
    """The folder that the file's outermost package is in, or else the file itself."""
    home = file.parent
    while home != root and (home / "__init__.py").is_file():
        home = home.parent
    return home


def importable_name(module: str, root: Path) -> str:
    """Puts the module's folders on the path. One inside a package is named from that package's top."""
    file = root / (module.replace(".", "/") + ".py")
    home = package_home(file, root)
    if not file.is_file():
        sys.path.insert(0, str(root))
        sys.path.append(str(root / "src"))
        return module
    sys.path[:0] = [str(root), str(home)]
    if home == file.parent:
        return module
    sys.path.append(str(file.parent))  # last, or a package's agents.py would hide the library of that name
    return ".".join(file.relative_to(home).with_suffix("").parts)


def _load(entry: str, root: Path) -> EntryPoint:
    name, _, attribute = entry.partition(":")
    try:
        module = importlib.import_module(importable_name(name, root))
    except (Exception, SystemExit) as error:
        raise Unusable("Cannot import {}: {message}{place}".format(name, **describe(error, root))) from None
    if not hasattr(module, attribute):
        raise Unusable(f"{name} has no function called {attribute}. Correct the name.")
    return EntryPoint(getattr(module, attribute), attribute)


def _call(point: EntryPoint, request: dict[str, Any], loop: asyncio.AbstractEventLoop, root: Path) -> Any:
    try:
        value = point.bind(request)()
        value = loop.run_until_complete(value) if inspect.isawaitable(value) else value
        value = value.decode(errors="replace") if isinstance(value, bytes) else unwrap_result(value)
        return json.loads(json.dumps({"value": value, "state": request["state"]}, default=_plain))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return {"error": describe(error, root)}


def _serve(entry: str) -> None:
    # The agent must not be able to read the requests, or print among the answers.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def answer(message: dict[str, Any]) -> None:
        answers.write(json.dumps(message).encode() + b"\n")
        answers.flush()

    root, loop = Path.cwd(), asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != Path(__file__).resolve().parent]
    del sys.argv[1:]
    try:
        point = _load(entry, root)
    except Unusable as error:
        answer({"unusable": str(error)})
        return
    earlier = set(threading.enumerate())
    answer({})
    for line in requests:
        request = json.loads(line)
        if request is not None:
            answer(_call(point, request, loop, root))
            continue
        deadline = time.monotonic() + _WIND_DOWN_SECONDS  # null ends an episode
        while (left := _left_running(loop, root, earlier)) and time.monotonic() < deadline:
            loop.run_until_complete(asyncio.sleep(0.01))
        answer({"left_running": left})


if __name__ == "__main__":
    _serve(sys.argv[1])
    os._exit(0)  # Ratchet has gone, and the agent's threads must not keep this process alive

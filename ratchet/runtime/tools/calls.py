"""Checks and runs a turn's tool calls. Every call gets a result, whatever happens to it."""

import asyncio
import inspect
import re
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace
from pydantic import ValidationError

from ratchet.llm import jsontext, schemas
from ratchet.records import ErrorKind, Step, ToolCall
from ratchet.runtime.decisions import Halt
from ratchet.runtime.session import Session, SessionContext
from ratchet.runtime.tools.threads import in_thread
from ratchet.runtime.tools.tool import TemporaryError, Tool

_LOST = {"temporary": True, "outcome_unknown": True}
# By name, as each HTTP client and SDK has classes of its own.
_NO_REPLY = re.compile(
    "Timeout|TimedOut|DeadlineExceeded|Connect(ion)?(Closed)?Error|NetworkError|ProtocolError|IncompleteRead"
    "|ChunkedEncodingError|ClientPayloadError"
)


class ToolFailure(Exception):
    """An error whose message is for the model as it stands."""

    def __init__(self, message: str, kind: ErrorKind = "tool_error") -> None:
        super().__init__(message)
        self.kind = kind


def result(call: ToolCall, content: str, error: ErrorKind | None = None, **fields: Any) -> Step:
    return Step("tool", content, name=call.name, call_id=call.id, error=error, **fields)


def rejection(session: Session, call: ToolCall, cut: bool = False) -> Step | None:
    """The result of a call that must not run."""
    if call.arguments is None and cut:
        return result(call, "The call was cut off, so it was not run. Send it again, shorter.", "truncated")
    if call.name in session.withheld:
        return result(call, session.withheld[call.name], "denied")
    if call.name not in session.tools:
        offered = ", ".join(session.tools) or "none"
        return result(
            call, f"There is no tool called {call.name!r}. The tools are: {offered}.", "unknown_tool"
        )
    if call.arguments is None:
        return result(call, "The arguments are not a JSON object, so the call was not run.", "unparseable")
    if problem := schemas.violations(session.tools[call.name].schema.parameters, call.arguments):
        return result(call, f"Invalid arguments: {problem}", "invalid_arguments")
    return None


async def run_calls(session: Session, calls: Sequence[ToolCall], cut: bool) -> list[Step]:
    """Calls run side by side, unless one changes something. Results are recorded in the calls' order."""
    results: dict[int, Step] = {}

    async def run(index: int) -> None:
        call = calls[index]
        results[index] = rejection(session, call, cut) or await session.call(session.tools[call.name], call)

    try:
        if len(calls) == 1 or any(
            c.name in session.tools and session.tools[c.name].schema.mutates for c in calls
        ):
            for index in range(len(calls)):
                await run(index)
        else:
            # One call's Halt must not cancel another half-way through.
            for outcome in await asyncio.gather(*map(run, range(len(calls))), return_exceptions=True):
                if outcome:
                    raise outcome
    except BaseException as error:
        only_proposed = isinstance(error, Halt) and error.stop.reason in ("awaiting_approval", "held_back")
        kind: ErrorKind = "denied" if isinstance(error, Halt) else "timeout"
        for index, call in enumerate(() if only_proposed else calls):
            ended = "The episode ended before this call finished."
            results.setdefault(index, result(call, ended, kind, cost=session.paid.get(call.id)))
        raise
    finally:
        for index in sorted(results):
            session.add(results[index])
    return [results[index] for index in range(len(calls))]


async def invoke(session: Session, tool: Tool, call: ToolCall) -> Step:
    """One attempt. A tool's exception is an observation for the model, not the end of the episode."""
    try:
        if tool.instead and (given := tool.instead(call.arguments)) is not None:
            return result(call, given)
    except ToolFailure as failure:
        return result(call, str(failure), failure.kind)
    try:
        # By way of JSON, so that a tool that changes its arguments does not change the trace.
        arguments = tool.convert(jsontext.encode(call.arguments))
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        return result(call, f"Invalid arguments: {problems}", "invalid_arguments")
    except Exception as error:  # from a validator of the user's
        return result(call, f"Invalid arguments: {type(error).__name__}: {error}", "invalid_arguments")
    if tool.context_parameter:
        arguments[tool.context_parameter] = SessionContext(session, call)
    if tool.cost:
        session.episode.budget.pay(tool.name, tool.cost)
        session.paid[call.id] = session.paid.get(call.id, 0) + tool.cost
    seconds = None if tool.nests else tool.timeout or session.spec.limits.tool_seconds
    started_at, began = time.time(), time.perf_counter()
    try:
        async with asyncio.timeout(seconds) as timer:
            run = partial(tool.function, **arguments)
            value = run() if inspect.iscoroutinefunction(tool.function) else await in_thread(run)
            value = await value if inspect.isawaitable(value) else value
        step = result(call, _as_text(value))
    except Halt:
        raise
    except ToolFailure as failure:
        step = result(call, str(failure), failure.kind)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if tool.nests or (task and task.cancelling()):  # as against a cancellation inside the tool
            raise
        if timer.expired():
            step = result(call, f"No result after {seconds:g} s.", "timeout", data=_LOST)
        else:
            data = {"temporary": True} if isinstance(error, TemporaryError) else _LOST if _lost(error) else {}
            step = result(call, f"{type(error).__name__}: {error}", "tool_error", data=data)
    return replace(
        step, started_at=started_at, latency_ms=(time.perf_counter() - began) * 1000, cost=tool.cost
    )


def _lost(error: BaseException | None) -> bool:
    """Whether it is, or was raised for, a timeout or a lost connection."""
    for _ in range(10):
        if error is None:
            break
        if any(_NO_REPLY.search(kind.__name__) for kind in type(error).__mro__):
            return True
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    return False


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return jsontext.encode(value).decode()
    except (TypeError, ValueError, RecursionError):  # the tool worked, even if its result is not JSON
        return repr(value)

"""An agent that runs on Ratchet's own runtime."""

import asyncio
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from msgspec.structs import replace

from ratchet.agents.protocol import Task
from ratchet.agents.tool_rules import ToolRules, no_result
from ratchet.cases import ToolResult
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.records import Episode, ToolSchema
from ratchet.runtime.agent import Runtime
from ratchet.runtime.tools.calls import ToolFailure
from ratchet.runtime.tools.tool import Tool, load_tools
from ratchet.spec import AgentSpec


class BuiltInAgent:
    """Keeps one runtime open for each version of the agent that it is asked to run."""

    def __init__(self, project: Project, tool_files: Sequence[str] | None = None) -> None:
        self._project, self._tool_files = project, tool_files
        self._runtimes: dict[str, asyncio.Future[Runtime]] = {}
        self._holders: list[asyncio.Task[None]] = []
        self._closing = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._tools = load_tools(self._project, self._tool_files)
        return self

    async def __aexit__(self, *_: Any) -> None:
        self._closing.set()
        await asyncio.gather(*self._holders)

    async def run(self, task: Task) -> Episode:
        case, spec, meter = task.case, task.spec, task.meter
        if case.max_steps:
            spec = spec.model_copy(update={"limits": case.limits(spec.limits)})
        runtime = await self._runtime(spec)
        episode = await runtime.run(
            case.input,
            episode_id=task.id,
            vars=case.vars,
            tools=self._tools_for(task, runtime.tools),
            state=task.state,
            next_user=task.next_user,
            wrap_model=meter.wrap,
        )
        meter.costs += [step.cost for step in episode.steps if step.kind == "tool" and step.cost]
        replayed = [step for step in episode.steps if step.is_model_call and step.data.get("cached")]
        if saved := sum(step.latency_ms or 0 for step in replayed):
            return replace(episode, latency_ms=(episode.latency_ms or 0) + saved)
        return episode

    def _tools_for(self, task: Task, own: Sequence[Tool]) -> list[Tool]:
        case, rules = task.case, ToolRules(self._project, task)
        if case.tools is not None:
            return [_stand_in(schema, rules) for schema in case.tools]
        if unknown := sorted({result.name for result in case.tool_results} - {tool.name for tool in own}):
            raise RatchetError(
                f"{case.place or case.id}: tool_results names {unknown[0]}, but the agent has no such tool. "
                "Correct the name, or give the case its own `tools`."
            )
        return [
            _ruled(tool, rules) if rules.holds_back or rules.has_results(tool.name) else tool for tool in own
        ]

    async def _runtime(self, spec: AgentSpec) -> Runtime:
        if (key := spec.hash) not in self._runtimes:
            self._runtimes[key] = asyncio.get_running_loop().create_future()
            self._holders.append(asyncio.create_task(self._hold(spec, self._runtimes[key])))
        return await asyncio.shield(self._runtimes[key])

    async def _hold(self, spec: AgentSpec, opened: asyncio.Future[Runtime]) -> None:
        """A runtime outlives the episode that opened it, and must be closed by the task that did."""
        try:
            async with Runtime(self._project, spec, self._tools) as runtime:
                opened.set_result(runtime)
                await self._closing.wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)


def _ruled(tool: Tool, rules: ToolRules) -> Tool:
    def instead(arguments: dict[str, Any] | None) -> str | None:
        found = rules.answer(tool.name, arguments, tool.schema.mutates)
        return _given(found) if found else None

    return dataclasses.replace(tool, instead=instead)


def _stand_in(schema: ToolSchema, rules: ToolRules) -> Tool:
    """A tool of the case's own, which has no code to run."""

    async def answer(**arguments: Any) -> str:
        if not rules.has_results(schema.name):
            return "ok"
        return _given(rules.recorded(schema.name, arguments) or no_result(schema.name))

    return Tool(schema, answer)


def _given(recorded: ToolResult) -> str:
    if recorded.error:
        raise ToolFailure(recorded.result)
    return recorded.result

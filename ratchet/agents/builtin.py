"""An agent that runs on Ratchet's own runtime."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

from msgspec.structs import replace

from ratchet.agents.protocol import Task
from ratchet.agents.tool_rules import tools_for
from ratchet.config import Project
from ratchet.records import Episode
from ratchet.runtime.agent import Runtime
from ratchet.runtime.tools.tool import load_tools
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
            tools=tools_for(case, runtime.tools),
            state=task.state,
            next_user=task.next_user,
            wrap_model=meter.wrap,
        )
        meter.costs += [step.cost for step in episode.steps if step.kind == "tool" and step.cost]
        replayed = [step for step in episode.steps if step.is_model_call and step.data.get("cached")]
        if saved := sum(step.latency_ms or 0 for step in replayed):
            return replace(episode, latency_ms=(episode.latency_ms or 0) + saved)
        return episode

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

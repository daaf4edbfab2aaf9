"""An agent that Ratchet calls from outside, and the choice of how to reach it."""

import copy
import sys
import time
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from msgspec.structs import replace

from ratchet.agents.base import OpenSession, Route, Session
from ratchet.agents.cache import Meter
from ratchet.agents.command import open_command
from ratchet.agents.dialogue import Dialogue
from ratchet.agents.function import open_function, wrap_function
from ratchet.agents.interpreters import Interpreters
from ratchet.agents.replies import Reply, ask_agent
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.records import Episode, Step
from ratchet.runtime.agent import NextUser
from ratchet.spec import AgentSpec

if TYPE_CHECKING:
    from ratchet.agents.intercept.interceptor import Interceptor


def is_external(project: Project) -> bool:
    agent = project.config.agent
    named = [name for name in ("entry", "command", "url") if getattr(agent, name)]
    if len(named) > 1:
        raise RatchetError(f"ratchet.yaml: agent has both {named[0]} and {named[1]}. Keep one.")
    return bool(named)


class ExternalAgent:
    """Runs episodes of a function, a command or an HTTP endpoint.

    With `replay`, every response comes from the cache. An intercepted agent still runs, and any other is
    neither imported nor contacted.
    """

    def __init__(self, project: Project, *, replay: bool = False) -> None:
        self._project, self._replay = project, replay
        self._interceptor: Interceptor | None = None
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            if self._project.config.agent.intercept:
                from ratchet.agents.intercept.interceptor import Interceptor

                self._interceptor = await stack.enter_async_context(Interceptor(self._project, self._replay))
            self._session = await self._connect(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _connect(self, stack: AsyncExitStack) -> OpenSession:
        """What opens a session for each episode."""
        project, agent = self._project, self._project.config.agent
        new_route = self._interceptor.new_route if self._interceptor else Route
        if self._replay and not self._interceptor:
            return lambda: nullcontext(Session(_never))
        if agent.command:
            return open_command(project.root, agent.command, new_route)
        if agent.url:
            from ratchet.agents.web import open_url

            return await stack.enter_async_context(open_url(agent.url, agent.limits.max_seconds))
        assert agent.entry
        if agent.python or agent.intercept:
            if project.function:
                raise RatchetError(
                    "agent.intercept and agent.python need agent.entry, not a function object."
                )
            pool = Interpreters(project.root, agent.python or sys.executable, agent.entry, new_route)
            return (await stack.enter_async_context(pool)).session
        given = project.function
        send = wrap_function(project.root, given) if given else open_function(project.root, agent.entry)
        return lambda: nullcontext(Session(send))

    async def run(
        self, case: Case, spec: AgentSpec, state: dict[str, Any], next_user: NextUser | None, meter: Meter
    ) -> Episode:
        if interceptor := self._interceptor:  # the agent gets its own settings, and the proxy applies `spec`
            dialogue = partial(Dialogue, case, interceptor.base, state, next_user)
            return (await interceptor.run(dialogue, self._session, spec, meter))[0]
        async with self._session() as session:
            skipped: list[tuple[dict[str, Any], list[Step]]] = []  # turns that the cache answered

            async def ask_afresh(request: dict[str, Any], history: list[Step]) -> Reply:
                while skipped:  # an agent that keeps the conversation must hear its beginning
                    meter.costs.append((await self._ask(session, *skipped.pop(0))).cost)
                return await self._ask(session, request, history)

            async def ask(request: dict[str, Any], history: list[Step]) -> tuple[Reply, float]:
                fresh = partial(ask_afresh, request, history)
                reply, cached = await meter.fetch([spec.code, request], Reply, fresh)
                if cached and session.remembers:
                    skipped.append((copy.deepcopy(request), list(history)))
                return reply, reply.latency_ms / 1000 if cached else 0

            return await Dialogue(case, spec, state, next_user).run(ask, spec.limits.max_seconds)

    async def _ask(self, session: Session, request: dict[str, Any], history: list[Step]) -> Reply:
        began = time.monotonic()
        reply = await ask_agent(session, request, history)
        reply = replace(reply, latency_ms=(time.monotonic() - began) * 1000)
        models = filter(None, [request["model"], *(step.model for step in reply.steps)])
        price = next(filter(None, map(self._project.config.prices.get, models)), None)
        if reply.cost is None and price:
            return replace(
                reply, cost=price.cost(reply.input_tokens, reply.output_tokens, reply.cached_tokens)
            )
        return reply

    async def observe(self, task: str) -> "Observation":
        interceptor, case = self._interceptor, Case("task", task)
        assert interceptor
        dialogue = partial(Dialogue, case, interceptor.base, {}, None)
        meter = Meter(case.id, 0, None)
        return Observation(*await interceptor.run(dialogue, self._session, interceptor.base, meter))


class Observation(NamedTuple):
    episode: Episode
    requests: list[dict[str, Any]]  # the bodies that the agent sent to its model


async def observe(project: Project, task: str) -> Observation:
    """Run an intercepted agent once. Raises RatchetError, with the reason, if it makes no model call."""
    async with ExternalAgent(project) as agent:
        seen = await agent.observe(task)
    if not seen.requests:
        crashed = "The agent failed before it called a model. " if seen.episode.stop == "crashed" else ""
        raise RatchetError(f"{crashed}{seen.episode.error}")
    return seen


async def _never(request: dict[str, Any]) -> None:
    raise AssertionError("A replay contacts no agent.")

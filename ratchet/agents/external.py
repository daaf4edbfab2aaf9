"""What the agents that do not use Ratchet's runtime share: they are asked once for each user turn."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Self

from msgspec.structs import replace

from ratchet.agents.connection import Connection, Route
from ratchet.agents.dialogue import Dialogue
from ratchet.agents.protocol import Task
from ratchet.agents.replies import Reply, ask_agent
from ratchet.config import Project
from ratchet.records import Episode, Step
from ratchet.values import Json


class ExternalAgent(ABC):
    """A subclass says how the agent is reached. `new_route` gives each of its processes an environment."""

    def __init__(self, project: Project, new_route: Callable[[], Route] = Route) -> None:
        self._project, self._new_route = project, new_route

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: Any) -> None:
        return None

    @abstractmethod
    def connect(self) -> AbstractAsyncContextManager[Connection]:
        """The agent, for the turns of one episode."""

    async def run(self, task: Task) -> Episode:
        """Each whole reply goes through the meter, and so may come from the cache."""
        spec, meter = task.spec, task.meter
        async with self.connect() as connection:
            skipped: list[tuple[Json, list[Step]]] = []  # turns that the cache answered

            async def ask_afresh(request: Json, history: list[Step]) -> Reply:
                while skipped:  # an agent that keeps the conversation must hear its beginning
                    meter.costs.append((await self._ask(connection, *skipped.pop(0))).cost)
                return await self._ask(connection, request, history)

            async def ask(request: Json, history: list[Step]) -> tuple[Reply, float]:
                fresh = partial(ask_afresh, request, history)
                reply, cached = await meter.fetch([spec.code, request], Reply, fresh)
                if cached and connection.remembers:
                    skipped.append((copy.deepcopy(request), list(history)))
                return reply, reply.latency_ms / 1000 if cached else 0

            return await Dialogue(task, spec).run(ask, spec.limits.max_seconds)

    async def _ask(self, connection: Connection, request: Json, history: list[Step]) -> Reply:
        began = time.monotonic()
        reply = await ask_agent(connection, request, history)
        reply = replace(reply, latency_ms=(time.monotonic() - began) * 1000)
        models = filter(None, [request["model"], *(step.model for step in reply.steps)])
        price = next(filter(None, map(self._project.config.prices.get, models)), None)
        if reply.cost is None and price:
            return replace(
                reply, cost=price.cost(reply.input_tokens, reply.output_tokens, reply.cached_tokens)
            )
        return reply


class CachedAgent(ExternalAgent):
    """Stands in for any of them in a replay, where the agent is neither imported nor contacted."""

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        async def send(request: Json) -> None:
            raise AssertionError("A replay contacts no agent.")

        yield Connection(send)

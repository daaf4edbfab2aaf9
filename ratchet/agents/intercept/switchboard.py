"""The relay that runs beside an evaluation. It connects each of the agent's processes to its episode."""

import asyncio
import secrets
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Self

from ratchet.agents.connection import Route
from ratchet.agents.intercept.bypass import BypassProxy
from ratchet.agents.intercept.courier import other_cost
from ratchet.agents.intercept.embedded import serve_embedded
from ratchet.agents.intercept.environment import PROVIDERS, Servers
from ratchet.agents.intercept.tap import Upstreams
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.llm.address import OPENAI
from ratchet.llm.models import LOCAL
from ratchet.recorder.proxy.relay import Incoming, Rejected, listen
from ratchet.recorder.proxy.upstream import Upstream


class Switchboard:
    """Each process gets base URLs with a token of its own, so that episodes never mix."""

    def __init__(self, project: Project, *, replay: bool) -> None:
        self._project, self._replay = project, replay
        self._model = project.config.agent.model
        self._servers = Servers(project)
        self._routes: dict[str, Route] = {}  # by token
        self._embedded_servers: dict[str, Upstream] = {}  # by model
        self._loading = asyncio.Lock()
        self._stack = AsyncExitStack()
        self.watching = replay  # whether new processes have `bypass` as their HTTP proxy
        self.import_costs: list[float | None] = []  # not yet on any episode's bill

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as on_error:
            on_error.push_async_exit(self._stack)
            self._own_upstreams = await self.upstreams(self._model)
            # A mistake in the settings is reported before the agent runs.
            self._own_upstreams((self._servers.owner or OPENAI).url_variable, ())
            self._address = await self._stack.enter_async_context(listen(self._handle))
            hosts = self._servers.model_hosts(), self._project.config.agent.tool_hosts
            self.bypass = await self._stack.enter_async_context(BypassProxy(self._address, *hosts))
            on_error.pop_all()
        return self

    async def __aexit__(self, *_: Any) -> None:
        await self._stack.aclose()

    def embedded(self, model: str) -> str | None:
        """The embedded model that answers in place of any other, if one is named."""
        names = (model, self._project.config.agent.base_url or "")
        return next((name for name in names if name.startswith(LOCAL)), None)

    async def upstreams(self, model: str) -> Upstreams:
        """What gives the server for each base-URL variable. A replay has none."""
        if self._replay:
            return lambda *_: None
        if not (embedded := self.embedded(model)):
            return self._servers.of
        async with self._loading:
            if embedded not in self._embedded_servers:
                url = await self._stack.enter_async_context(serve_embedded(self._project, embedded))
                self._embedded_servers[embedded] = Upstream(url, embedded)
        return lambda *_: self._embedded_servers[embedded]

    def new_route(self) -> Route:
        token, needs_key = secrets.token_hex(16), not (self._replay or self.embedded(self._model))
        variables = self._servers.redirected(f"{self._address}/{token}", needs_key=needs_key)
        variables |= self.bypass.variables() if self.watching else {}
        self._routes[token] = Route(variables, partial(self._routes.pop, token, None), watched=self.watching)
        return self._routes[token]

    async def _handle(self, incoming: Incoming) -> None:
        route, variable = self._routes.get(incoming.pop_segment()), incoming.pop_segment().upper()
        if route is None or variable not in PROVIDERS:
            raise Rejected(404, "This is not the base URL of an episode that is under way.")
        if PROVIDERS[variable] == OPENAI and incoming.path.startswith("/v1/"):
            incoming.pop_segment()
        if route.handler:
            await route.handler(incoming, variable)
        elif route.used:
            route.retired = True
            raise Rejected(400, "The episode that made this request has ended.")
        else:
            await self._relay_at_import(incoming, variable)

    async def _relay_at_import(self, incoming: Incoming, variable: str) -> None:
        try:
            upstream = self._own_upstreams(variable, incoming.exchange().keys)
        except RatchetError as error:
            raise Rejected(400, str(error)) from None
        if not upstream:
            raise Rejected(400, "A request made while the agent is imported cannot be replayed.")
        exchange = await incoming.read()
        await incoming.forward(upstream, exchange)
        self.import_costs.append(other_cost(incoming.method, exchange, self._project.config.prices))

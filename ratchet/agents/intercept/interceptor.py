"""The proxy that runs beside an evaluation. The agent's SDKs find it through their base-URL variables."""

import asyncio
import logging
import secrets
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from ratchet.agents.cache import Meter
from ratchet.agents.command import CommandAgent
from ratchet.agents.connection import Route
from ratchet.agents.dialogue import Dialogue
from ratchet.agents.intercept.embedded import serve_embedded
from ratchet.agents.intercept.environment import PROVIDERS, upstream_of, variables_for, why_no_call
from ratchet.agents.intercept.episodes import InterceptedEpisode
from ratchet.agents.intercept.tap import Tap
from ratchet.agents.interpreters import InterpreterAgent
from ratchet.agents.protocol import Task
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.llm.models import LOCAL
from ratchet.llm.patching import Patch
from ratchet.recorder.proxy.relay import Incoming, Rejected, listen
from ratchet.recorder.proxy.upstream import Upstream
from ratchet.records import Episode
from ratchet.runtime.budget import EpisodeBudget
from ratchet.spec import AgentSpec
from ratchet.values import Json

log = logging.getLogger("ratchet")


class Observation(NamedTuple):
    episode: Episode
    requests: list[Json]  # the bodies that went to the agent's model


class InterceptedAgent:
    """Gives each of the agent's processes a base URL with a token, which ties its calls to an episode."""

    def __init__(self, project: Project, *, replay: bool = False) -> None:
        self.base = project.spec()
        self._project, self._replay = project, replay
        self._routes: dict[str, Route] = {}
        self._servers: dict[str | None, dict[str, Upstream]] = {}  # by embedded model, then by provider
        self._loading = asyncio.Lock()
        self._stack = AsyncExitStack()
        self._warned = False
        self._isolating = False  # whether each episode needs a process of its own
        self._running = 0  # episodes
        self._heard = False  # whether any model call has arrived
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        kind = CommandAgent if self._project.config.agent.command else InterpreterAgent
        async with AsyncExitStack() as on_error:
            on_error.push_async_exit(self._stack)
            await self._upstreams(self.base)
            self._address = await self._stack.enter_async_context(listen(self._handle))
            self._agent = await self._stack.enter_async_context(kind(self._project, self._new_route))
            on_error.pop_all()
        return self

    async def __aexit__(self, *_: Any) -> None:
        await self._stack.aclose()

    def _embedded(self, spec: AgentSpec) -> str | None:
        """The embedded model that answers in place of any other, if one is named."""
        names = (spec.model, self._project.config.agent.base_url or "")
        return next((name for name in names if name.startswith(LOCAL)), None)

    async def _upstreams(self, spec: AgentSpec) -> dict[str, Upstream]:
        """A replay has none."""
        embedded = self._embedded(spec)
        async with self._loading:
            if embedded in self._servers or self._replay:
                return self._servers.get(embedded, {})
            if embedded:
                url = await self._stack.enter_async_context(serve_embedded(self._project, embedded))
                self._servers[embedded] = dict.fromkeys(PROVIDERS, Upstream(url, embedded))
            else:
                self._servers[None] = {n: upstream_of(p, self._project) for n, p in PROVIDERS.items()}
        return self._servers[embedded]

    def _new_route(self) -> Route:
        token, needs_key = secrets.token_hex(16), not (self._replay or self._embedded(self.base))
        variables = variables_for(f"{self._address}/{token}", needs_key=needs_key)
        self._routes[token] = Route(variables, close=partial(self._routes.pop, token, None))
        return self._routes[token]

    async def _handle(self, incoming: Incoming) -> None:
        route, provider = self._routes.get(incoming.pop_segment()), incoming.pop_segment()
        if route is None or provider not in PROVIDERS:
            raise Rejected(404, "This is not the base URL of an episode that is under way.")
        if provider == "openai" and incoming.path.startswith("/v1/"):
            incoming.pop_segment()
        if route.handler:
            await route.handler(incoming, provider)
        elif route.used:
            route.retired = True
            raise Rejected(400, "The episode that made this request has ended.")
        elif self._replay:
            raise Rejected(400, "A request made while the agent is imported cannot be replayed.")
        else:  # while the agent is being imported
            await incoming.forward((await self._upstreams(self.base))[provider], incoming.exchange())

    async def run(self, task: Task) -> Episode:
        return (await self.observe(task)).episode

    async def observe(self, task: Task) -> Observation:
        spec, meter = task.spec, task.meter
        self._running += 1
        try:
            while True:
                attempt = Dialogue(task, self.base)  # the relay applies `spec`
                tap = await self._tap(spec, attempt.case, meter)
                async with self._agent.connect() as opened:
                    if self._isolating and opened.route.used:
                        opened.route.retired = True
                        continue
                    episode = await InterceptedEpisode(opened, tap).run(attempt)
                    if tap.leaked and not self._isolating:
                        self._isolating = True
                        log.warning(
                            "The agent carried one episode's conversation into the next, so each now gets a "
                            "new process. That takes longer; keep conversations by `conversation_id` instead."
                        )
                    opened.route.retired |= self._isolating
                if not tap.leaked:
                    break
        finally:
            self._running -= 1
            self._changed.set()
        if not tap.calls and episode.stop in ("answered", "provider_error") and await self._is_bypassed():
            error = f"{why_no_call(self._project, tap.other_paths)} {episode.error or ''}".strip()
            episode = replace(episode, stop="harness_error", error=error, output=None)
        if spec != self.base:
            episode = replace(episode, meta=episode.meta | {"reached": tap.reached})
        elif tap.requests and not self._warned and (unsent := _unsent(spec, tap.requests)):
            self._warned = True
            log.warning(
                "ratchet.yaml sets %s, but the agent sends something else. Set it in the source.", unsent
            )
        return Observation(episode, tap.requests)

    async def _tap(self, spec: AgentSpec, case: Case, meter: Meter) -> Tap:
        prices = self._project.config.prices
        return Tap(
            Patch(self.base, spec),
            EpisodeBudget(case.limits(spec.limits), prices),
            meter,
            upstreams=await self._upstreams(spec),
            prices=prices,
            embedded=self._embedded(spec),
            on_call=self._hear,
        )

    def _hear(self) -> None:
        """A model call has arrived."""
        self._heard = True
        self._changed.set()

    async def _is_bypassed(self) -> bool:
        """For an episode that made no call. It may have needed none, if another episode makes one."""
        while self._running and not self._heard:
            self._changed.clear()
            await self._changed.wait()
        return not self._heard


def _unsent(spec: AgentSpec, requests: list[Json]) -> str | None:
    """A setting that looks as if it were under test, and is not."""
    settings = {f"agent.params.{key}": (key, value) for key, value in spec.params.items()}
    if spec.model and not spec.model.startswith(LOCAL):
        settings["agent.model"] = ("model", spec.model)
    unsent = (name for name, (key, value) in settings.items() if all(r.get(key) != value for r in requests))
    return next(unsent, None)

"""The proxy that runs beside an evaluation. The agent's SDKs find it through their base-URL variables."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from ratchet.agents.command import CommandAgent
from ratchet.agents.connection import Route
from ratchet.agents.dialogue import Dialogue
from ratchet.agents.intercept.embedded import serve_embedded
from ratchet.agents.intercept.environment import PROVIDERS, Servers, model_hosts, variables_for, why_no_call
from ratchet.agents.intercept.episodes import InterceptedEpisode
from ratchet.agents.intercept.guard import Guard, needs_guard
from ratchet.agents.intercept.model_swap import ModelSwap
from ratchet.agents.intercept.side_calls import Role
from ratchet.agents.intercept.tap import Tap, other_cost
from ratchet.agents.intercept.watch import Watch
from ratchet.agents.interpreters import InterpreterAgent
from ratchet.agents.protocol import Task
from ratchet.config import Project
from ratchet.errors import RatchetError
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
    requests: list[tuple[Role, Json]]  # the bodies that went to a model, and whose they were


class InterceptedAgent:
    """A command or an entry whose model calls pass through a relay, which applies the version under test.

    Each of its processes gets a base URL with a token, which ties its calls to an episode.
    """

    def __init__(self, project: Project, *, replay: bool = False) -> None:
        self.base = project.spec()
        self._project, self._replay = project, replay
        self._routes: dict[str, Route] = {}
        self._servers: Servers | None = None
        self._embedded_servers: dict[str, Upstream] = {}  # by model
        self._swap = ModelSwap(self.base.model)
        self._loading = asyncio.Lock()
        self._stack = AsyncExitStack()
        self._warned = False
        self._watching = replay  # whether new processes have the watch as their HTTP proxy
        self._isolating = False  # whether each episode needs a process of its own
        self._import_costs: list[float | None] = []  # not yet on any episode's bill
        self._running = 0  # episodes
        self._heard = False  # whether any model call has arrived
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        project, enter = self._project, self._stack.enter_async_context
        kind = CommandAgent if project.config.agent.command else InterpreterAgent
        async with AsyncExitStack() as on_error:
            on_error.push_async_exit(self._stack)
            self._base_upstream = await self._upstreams(self.base)
            self._address = await enter(listen(self._handle))
            self._watch = await enter(
                Watch(self._address, model_hosts(project), project.config.agent.tool_hosts)
            )
            self._watch.strict = self._replay
            self._agent = await enter(kind(project, self._new_route))
            on_error.pop_all()
        return self

    async def __aexit__(self, *_: Any) -> None:
        await self._stack.aclose()

    def _embedded(self, spec: AgentSpec) -> str | None:
        """The embedded model that answers in place of any other, if one is named."""
        names = (spec.model, self._project.config.agent.base_url or "")
        return next((name for name in names if name.startswith(LOCAL)), None)

    async def _upstreams(self, spec: AgentSpec) -> Callable[[str], Upstream | None]:
        """What gives each provider's server. A replay has none."""
        if self._replay:
            return lambda _: None
        if not (embedded := self._embedded(spec)):
            self._servers = self._servers or Servers(self._project)
            return self._servers.of
        async with self._loading:
            if embedded not in self._embedded_servers:
                url = await self._stack.enter_async_context(serve_embedded(self._project, embedded))
                self._embedded_servers[embedded] = Upstream(url, embedded)
        return lambda _: self._embedded_servers[embedded]

    def _new_route(self) -> Route:
        token, needs_key = secrets.token_hex(16), not (self._replay or self._embedded(self.base))
        variables = variables_for(f"{self._address}/{token}", needs_key=needs_key)
        variables |= self._watch.variables() if self._watching else {}
        self._routes[token] = Route(variables, partial(self._routes.pop, token, None), watched=self._watching)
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
        else:
            await self._relay_at_import(incoming, provider)

    async def _relay_at_import(self, incoming: Incoming, provider: str) -> None:
        try:
            upstream = self._base_upstream(provider)
        except RatchetError as error:
            raise Rejected(400, str(error)) from None
        if not upstream:
            raise Rejected(400, "A request made while the agent is imported cannot be replayed.")
        exchange = await incoming.read()
        await incoming.forward(upstream, exchange)
        self._import_costs.append(other_cost(incoming.method, exchange, self._project.config.prices))

    async def run(self, task: Task) -> Episode:
        return (await self.observe(task)).episode

    async def observe(self, task: Task) -> Observation:
        self._watch.strict |= task.capped or bool(task.spec.limits.max_cost)
        self._watching |= self._watch.strict or needs_guard(task)
        self._running += 1
        try:
            while not (attempt := await self._attempt(task)):
                pass
        finally:
            self._running -= 1
            self._changed.set()
        episode, tap, roles = attempt
        task.meter.costs += self._import_costs
        self._import_costs = []
        if problem := await self._untested(task.spec, episode, tap):
            episode = replace(episode, stop="harness_error", error=problem, output=None)
        if task.spec != self.base:
            episode = replace(episode, meta=episode.meta | {"reached": tap.reached})
        elif tap.requests and not self._warned and (unsent := _unsent(task.spec, tap.requests)):
            self._warned = True
            log.warning(
                "ratchet.yaml sets %s, but the agent sends something else. Set it in the source.", unsent
            )
        return Observation(episode, list(zip(roles, tap.requests, strict=True)))

    async def _attempt(self, task: Task) -> tuple[Episode, Tap, list[Role]] | None:
        """None if the process that it got would not do."""
        tap = await self._tap(task)
        async with self._agent.connect() as connection:
            route = connection.route
            if (self._isolating and route.used) or (self._watching and not route.watched):
                route.retired = True
                return None
            attempt = InterceptedEpisode(connection, tap)
            episode = await attempt.run(Dialogue(task, self.base))  # the relay applies `task.spec`
            self._refuse_bypass()
            if tap.leaked and not self._isolating:
                self._isolating = True
                log.warning(
                    "The agent carried one episode's conversation into the next, so each now gets a "
                    "new process. That takes longer; keep conversations by `conversation_id` instead."
                )
            route.retired |= self._isolating
        return None if tap.leaked else (episode, tap, attempt.roles)

    def _refuse_bypass(self) -> None:
        if self._watch.bypass:
            promise = "hold tool calls back"
            if self._watch.strict:
                promise = "replay the agent" if self._replay else "keep the cost cap"
            raise RatchetError(f"Stopped, as Ratchet could not {promise}. {self._watch.bypass}")

    def _swaps_model(self, spec: AgentSpec) -> bool:
        """A candidate from the optimizer says itself which model it replaces."""
        return spec.model != self.base.model and "model" not in spec.replaces and not self._embedded(spec)

    async def _tap(self, task: Task) -> Tap:
        spec, prices, swaps = task.spec, self._project.config.prices, self._swaps_model(task.spec)
        return Tap(
            Patch(self.base, spec.model_copy(update={"model": self.base.model}) if swaps else spec),
            EpisodeBudget(task.case.limits(spec.limits), prices),
            task.meter,
            upstream_for=await self._upstreams(spec),
            prices=prices,
            embedded=self._embedded(spec),
            on_call=self._hear,
            guard=Guard(self._project, task) if needs_guard(task) else None,
            new_model=lambda model, at: spec.model if swaps and self._swap.replaces(model, at) else model,
        )

    def _hear(self) -> None:
        """A model call has arrived."""
        self._heard = True
        self._changed.set()

    async def _untested(self, spec: AgentSpec, episode: Episode, tap: Tap) -> str | None:
        """Why the episode is not of the agent that was asked for, if it is not."""
        if (
            not tap.calls
            and episode.stop in ("answered", "provider_error")
            and await self._never(lambda: self._heard)
        ):
            return f"{why_no_call(tap.other_paths)} {episode.error or ''}".strip()
        if tap.calls and self._swaps_model(spec) and await self._never(lambda: self._swap.reached):
            return (
                f"--model replaced nothing, as no request names agent.model ({self._swap.own}). Correct it."
            )
        return None

    async def _never(self, happened: Callable[[], bool]) -> bool:
        """One episode may have had no need of it, so the others under way are waited for."""
        while self._running and not happened():
            self._changed.clear()
            await self._changed.wait()
        return not happened()


def _unsent(spec: AgentSpec, requests: list[Json]) -> str | None:
    """A setting that looks as if it were under test, and is not."""
    settings = {f"agent.params.{key}": (key, value) for key, value in spec.params.items()}
    if spec.model and not spec.model.startswith(LOCAL):
        settings["agent.model"] = ("model", spec.model)
    unsent = (name for name, (key, value) in settings.items() if all(r.get(key) != value for r in requests))
    return next(unsent, None)

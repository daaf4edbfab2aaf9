"""An unchanged agent, whose SDKs reach Ratchet's relay through their base-URL variables."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from ratchet.agents.command import CommandAgent
from ratchet.agents.dialogue import Dialogue
from ratchet.agents.intercept.courier import Courier
from ratchet.agents.intercept.environment import why_no_call
from ratchet.agents.intercept.episodes import InterceptedEpisode
from ratchet.agents.intercept.guard import ToolGuard, needs_guard
from ratchet.agents.intercept.model_swap import ModelSwap
from ratchet.agents.intercept.side_calls import Role
from ratchet.agents.intercept.switchboard import Switchboard
from ratchet.agents.intercept.tap import Tap
from ratchet.agents.interpreters import InterpreterAgent
from ratchet.agents.protocol import Task
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.llm.models import LOCAL
from ratchet.llm.patching import Patch, setting
from ratchet.records import Episode
from ratchet.runtime.budget import EpisodeBudget
from ratchet.spec import AgentSpec
from ratchet.values import Json

log = logging.getLogger("ratchet")


class Observation(NamedTuple):
    episode: Episode
    requests: list[tuple[Role, Json]]  # the bodies that went to a model, and whose they were


class InterceptedAgent:
    """A command or an entry. The relay records its model calls, and applies the version under test."""

    def __init__(self, project: Project, *, replay: bool = False) -> None:
        self.base = project.spec()
        self._project, self._replay = project, replay
        self._swap = ModelSwap(self.base.model)
        self._warned = False
        self._isolating = False  # whether each episode needs a process of its own
        self._running = 0  # episodes
        self._heard = False  # whether any model call has arrived
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        kind = CommandAgent if self._project.config.agent.command else InterpreterAgent
        async with AsyncExitStack() as stack:
            self._board = await stack.enter_async_context(Switchboard(self._project, replay=self._replay))
            self._board.bypass.strict = self._replay
            self._agent = await stack.enter_async_context(kind(self._project, self._board.new_route))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: Any) -> None:
        await self._stack.aclose()

    async def run(self, task: Task) -> Episode:
        return (await self.observe(task)).episode

    async def observe(self, task: Task) -> Observation:
        board = self._board
        board.bypass.strict |= task.capped or task.holds_tools_back or bool(task.spec.limits.max_cost)
        board.watching |= board.bypass.strict or needs_guard(task)
        self._running += 1
        try:
            while not (attempt := await self._attempt(task)):
                pass
        finally:
            self._running -= 1
            self._changed.set()
        episode, tap, roles = attempt
        task.meter.costs += board.import_costs
        board.import_costs = []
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
            if (self._isolating and route.used) or (self._board.watching and not route.watched):
                route.retired = True
                return None
            attempt = InterceptedEpisode(connection, tap)
            episode = await attempt.run(Dialogue(task, self.base))  # the relay applies `task.spec`
            self._refuse_bypass(task)
            if tap.leaked and not self._isolating:
                self._isolating = True
                log.warning(
                    "The agent carried one episode's conversation into the next, so each now gets a "
                    "new process. That takes longer; keep conversations by `conversation_id` instead."
                )
            route.retired |= self._isolating
        return None if tap.leaked else (episode, tap, attempt.roles)

    def _refuse_bypass(self, task: Task) -> None:
        if seen := self._board.bypass.seen:
            promise = "hold tool calls back"
            if self._replay or task.capped or task.spec.limits.max_cost:
                promise = "replay the agent" if self._replay else "keep the cost cap"
            raise RatchetError(f"Stopped, as Ratchet could not {promise}. {seen}")

    def _swaps_model(self, spec: AgentSpec) -> bool:
        """A candidate from the optimizer says itself which model it replaces."""
        is_other = spec.model != self.base.model and "model" not in spec.replaces
        return is_other and not self._board.embedded(spec.model)

    async def _tap(self, task: Task) -> Tap:
        spec, prices, swaps = task.spec, self._project.config.prices, self._swaps_model(task.spec)
        return Tap(
            Patch(self.base, spec.model_copy(update={"model": self.base.model}) if swaps else spec),
            EpisodeBudget(task.case.limits(spec.limits), prices),
            Courier(task.meter, prices, self._board.embedded(spec.model)),
            upstream_for=await self._board.upstreams(spec.model),
            on_call=self._hear,
            guard=ToolGuard(self._project, task) if needs_guard(task) else None,
            swap=partial(self._swap.model_for, spec.model) if swaps else None,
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
    unsent = (
        name for name, (key, value) in settings.items() if all(setting(r, key) != value for r in requests)
    )
    return next(unsent, None)

"""Runs episodes of one agent."""

import logging
import shutil
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.llm.errors import ContextOverflow, ProviderError
from ratchet.llm.models import LOCAL, open_model
from ratchet.llm.request import Model, Request
from ratchet.records import Episode, Step, model_error, new_id, pair_calls
from ratchet.runtime.budget import EpisodeBudget
from ratchet.runtime.builtin import builtin_tools
from ratchet.runtime.decisions import Halt, Stop
from ratchet.runtime.history import is_visible
from ratchet.runtime.hooks import hooks_for
from ratchet.runtime.loop import react
from ratchet.runtime.planning import plan_and_act
from ratchet.runtime.session import EpisodeState, Event, Session
from ratchet.runtime.tools.calls import invoke, result
from ratchet.runtime.tools.tool import Tool, by_name, load_tools
from ratchet.spec import AgentSpec, Limits
from ratchet.variables import fill, unfilled

if TYPE_CHECKING:
    from ratchet.runtime.durable.memory import Memories

NextUser = Callable[[Sequence[Step]], Awaitable[str | None]]


class Runtime:
    """Open it with `async with`. Episodes may run concurrently, and share nothing but connections."""

    def __init__(self, project: Project, spec: AgentSpec, tools: Iterable[Tool] | None = None) -> None:
        self.project, self.spec = project, spec
        self.tools = load_tools(project) if tools is None else list(tools)
        self._builtins = builtin_tools(project, spec)
        self._memories: Memories | None = None
        self._hash = spec.hash
        self._limits = Limits(**dict(spec.limits))  # checked again, as `model_copy` skips the ceilings
        self._models: dict[str, Model] = {}
        self._opened = AsyncExitStack()
        self._isolated: Callable[[], AbstractAsyncContextManager[None]] = nullcontext

    async def __aenter__(self) -> Self:
        if not self.spec.model:
            raise RatchetError("ratchet.yaml: set agent.model.")
        async with AsyncExitStack() as stack:
            for name in model_names(self.spec):
                self._models[name] = await stack.enter_async_context(open_model(self.project, name))
            if self.spec.mcp:
                from ratchet.runtime.tools.mcp import connect, isolated

                self._isolated = isolated
                others = [tool.name for tool in self.all_tools()]
                self.tools += await stack.enter_async_context(connect(self.project, self.spec, others))
            if self.spec.memory:
                from ratchet.runtime.durable.memory import open_memories

                self._memories = await stack.enter_async_context(
                    open_memories(self.project, self.spec.memory)
                )
            self._check()
            self._opened = stack.pop_all()
        return self

    def all_tools(self) -> list[Tool]:
        return [*self.tools, *self._builtins]

    def _check(self) -> None:
        """Refuse settings that would look like a safeguard and do nothing."""
        spec, tools = self.spec, by_name(self.all_tools())
        paid = [*model_names(spec), *([spec.memory.model] if spec.memory else [])]
        unpriced = [n for n in paid if n not in self.project.config.prices and not n.startswith(LOCAL)]
        if spec.limits.max_cost and unpriced:
            problem = f"ratchet.yaml: limits.max_cost cannot count {unpriced[0]}. Add it under `prices`."
            if not any(tool.cost for tool in tools.values()):
                raise RatchetError(problem)
            logging.getLogger("ratchet").warning(problem)
        lists = {f"permissions.{key}": getattr(spec.permissions, key) for key in ("allow", "deny", "approve")}
        lists |= {f"subagents.{name}.tools": subagent.tools for name, subagent in spec.subagents.items()}
        for setting, names in lists.items():
            for name in (name for name in names or () if "*" not in name and name not in tools):
                if name not in by_name(load_tools(self.project)):  # a suite may have replaced them
                    known = ", ".join(tools)
                    raise RatchetError(f"ratchet.yaml: agent.{setting} names {name}. The tools are: {known}.")

    async def __aexit__(self, *_: object) -> None:
        await self._opened.aclose()

    async def complete(self, request: Request) -> Step:
        return await self._models[request.model].complete(request)

    async def run(
        self,
        input: str | Sequence[Step],
        *,
        episode_id: str | None = None,
        vars: Mapping[str, str] | None = None,
        tools: Iterable[Tool] | None = None,
        state: dict[str, Any] | None = None,
        next_user: NextUser | None = None,
        wrap_model: Callable[[Model], Model] | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> Episode:
        """One episode. Faults of the agent or the provider end it with a stop reason, and do not raise.

        `tools` replace the agent's own. `state` is changed in place. `next_user` is asked after each answer.
        """
        episode = self.new_episode(episode_id, state, on_event)
        if wrap_model:
            episode.model = wrap_model(self)
        async with self._isolated():
            return await self.finish(self.begin(episode, input, vars, tools), next_user)

    def new_episode(
        self,
        episode_id: str | None = None,
        state: dict[str, Any] | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> EpisodeState:
        budget = EpisodeBudget(self._limits, self.project.config.prices)
        return EpisodeState(
            id=episode_id or new_id(),
            project=self.project,
            model=self,
            budget=budget,
            hooks=hooks_for,
            invoke=invoke,
            state={} if state is None else state,
            on_event=on_event,
            memories=self._memories,
        )

    def begin(
        self,
        episode: EpisodeState,
        input: str | Sequence[Step],
        vars: Mapping[str, str] | None = None,
        tools: Iterable[Tool] | None = None,
    ) -> Session:
        system = filled_prompt(self.spec, vars)
        if not isinstance(input, str) and input and input[0].kind == "system":
            system = system if input[0].content == system else f"{system}\n\n{input[0].content}".strip()
            input = input[1:]
        episode.tools = by_name([*(self.tools if tools is None else tools), *self._builtins])
        session = Session(episode, self.spec, system, episode.tools.values())
        if session.system:
            session.add(Step("system", session.system))
        for step in [Step("user", input)] if isinstance(input, str) else _given(session, input):
            session.add(step)
        return session

    async def finish(self, session: Session, next_user: NextUser | None = None) -> Episode:
        """Run a session that has begun to its end."""
        episode = session.episode
        try:
            stop = await self._converse(session, next_user)
        except Halt as halt:
            stop = halt.stop
        except ContextOverflow as error:
            stop = Stop("context_overflow", error=str(error))
        except ProviderError as error:
            session.add(model_error(str(error)))
            stop = Stop("provider_error", error=str(error))
        except RatchetError:
            raise
        except Exception as error:
            stop = Stop("harness_error", error=f"{type(error).__name__}: {error}")
        finally:
            if episode.isolated and episode.workspace:
                shutil.rmtree(episode.workspace, ignore_errors=True)
        return self.record(session, stop)

    def record(self, session: Session, stop: Stop) -> Episode:
        episode = session.episode
        return Episode(
            episode.id,
            steps=tuple(episode.steps),
            stop=stop.reason,
            error=stop.error,
            output=stop.output,
            tools=session.schemas(),
            agent_hash=self._hash,
            model=self.spec.model,
            started_at=episode.started_at,
            latency_ms=episode.budget.seconds * 1000,
            meta=episode.meta,
        ).totalled()

    async def _converse(self, session: Session, next_user: NextUser | None) -> Stop:
        episode = session.episode
        while True:
            async with episode.budget.clock():
                for hook in session.hooks:
                    await hook.on_turn()
                stop = await (plan_and_act if self.spec.strategy == "plan" else react)(session)
            if not next_user or stop.reason not in ("answered", "clarification"):
                return stop
            try:
                said = await next_user(tuple(episode.steps))
            except ContextOverflow as error:  # the simulated user's window, not the agent's
                raise ProviderError(str(error)) from None
            if said is None:
                return stop
            episode.turn += 1
            session.add(Step("user", said))


def model_names(spec: AgentSpec) -> list[str]:
    names = [spec.model, spec.cheap_model, spec.fallback_model, *(s.model for s in spec.subagents.values())]
    return list(dict.fromkeys(filter(None, names)))


def first_request(
    project: Project,
    spec: AgentSpec,
    input: str | Sequence[Step],
    *,
    vars: Mapping[str, str] | None = None,
    tools: Iterable[Tool] | None = None,
) -> Request:
    """What the agent would send first. Nothing is sent or started, so MCP tools are not in it."""
    agent = Runtime(project, spec, tools)
    return agent.begin(agent.new_episode(), input, vars).request(spec.cheap_model or spec.model)


def filled_prompt(spec: AgentSpec, vars: Mapping[str, str] | None) -> str:
    values = {**spec.vars, **(vars or {})}
    if missing := unfilled(spec.prompt, values):
        raise RatchetError(
            f"The prompt uses {missing[0]}, which has no value. "
            "Set it under agent.vars in ratchet.yaml, or in the case's vars."
        )
    return fill(spec.prompt, values)


def _given(session: Session, steps: Sequence[Step]) -> Iterable[Step]:
    """A history that servers accept: each call has an id of its own and is followed by its result."""
    steps = [step for step in steps if is_visible(step) and not step.data.get("subagent")]
    pairs = iter(pair_calls(steps))
    for step in steps:
        if step.kind == "tool":
            continue
        made = [(session.identified(call), next(pairs).result) for call in step.calls]
        yield replace(step, calls=tuple(call for call, _ in made), given=True, parent=None)
        for call, index in made:
            answer = result(call, "(no result was recorded)") if index is None else steps[index]
            yield replace(answer, name=call.name, call_id=call.id, given=True, parent=None)

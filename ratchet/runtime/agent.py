"""Runs episodes of one agent."""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.records import Episode, Step, new_id, pair_calls
from ratchet.runtime.budget import Budget
from ratchet.runtime.calls import result
from ratchet.runtime.decisions import Halt, Stop
from ratchet.runtime.hooks import hooks_for
from ratchet.runtime.loop import react
from ratchet.runtime.models import ContextOverflow, Model, ProviderError, Request, open_model
from ratchet.runtime.session import Event, Session, Trace
from ratchet.runtime.tools import Tool, load_tools
from ratchet.spec import TEMPLATE_VARIABLE, AgentSpec, Limits

NextUser = Callable[[Sequence[Step]], Awaitable[str | None]]


class Agent:
    """Open it with `async with`. Episodes may run concurrently, and share nothing but connections."""

    def __init__(self, project: Project, spec: AgentSpec, tools: Iterable[Tool] | None = None) -> None:
        self.project, self.spec = project, spec
        self.tools = load_tools(project) if tools is None else list(tools)
        self._hash = spec.hash
        self._limits = Limits(**dict(spec.limits))  # checked again, as `model_copy` skips the ceilings
        self._models: dict[str, Model] = {}
        self._opened = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if not self.spec.model:
            raise RatchetError("ratchet.yaml: set agent.model.")
        async with AsyncExitStack() as stack:
            for name in [self.spec.model]:
                self._models[name] = await stack.enter_async_context(open_model(self.project, name))
            self._opened = stack.pop_all()
        return self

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
        trace = self.new_trace(episode_id, state, on_event)
        if wrap_model:
            trace.model = wrap_model(self)
        return await self.play(self.begin(trace, input, vars, tools), next_user)

    def new_trace(
        self,
        episode_id: str | None = None,
        state: dict[str, Any] | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> Trace:
        budget = Budget(self._limits, self.project.config.prices)
        state = {} if state is None else state
        return Trace(episode_id or new_id(), self.project, self, budget, hooks_for, state, on_event)

    def begin(
        self,
        trace: Trace,
        input: str | Sequence[Step],
        vars: Mapping[str, str] | None = None,
        tools: Iterable[Tool] | None = None,
    ) -> Session:
        system = _filled(self.spec.prompt, {**self.spec.vars, **(vars or {})})
        if not isinstance(input, str) and input and input[0].kind == "system":
            system = system if input[0].content == system else f"{system}\n\n{input[0].content}".strip()
            input = input[1:]
        session = Session(trace, self.spec, system, self.tools if tools is None else tools)
        if session.system:
            session.add(Step("system", session.system))
        for step in [Step("user", input)] if isinstance(input, str) else _given(session, input):
            session.add(step)
        return session

    async def play(self, session: Session, next_user: NextUser | None = None) -> Episode:
        trace, started_at = session.trace, time.time()
        try:
            stop = await self._converse(session, next_user)
        except Halt as halt:
            stop = halt.stop
        except ContextOverflow as error:
            stop = Stop("context_overflow", error=str(error))
        except ProviderError as error:
            session.add(Step("event", str(error), name="model_error", error="provider"))
            stop = Stop("provider_error", error=str(error))
        except RatchetError:
            raise
        except Exception as error:
            stop = Stop("harness_error", error=f"{type(error).__name__}: {error}")
        return Episode(
            trace.id,
            steps=tuple(trace.steps),
            stop=stop.reason,
            error=stop.error,
            output=stop.output,
            tools=session.schemas(),
            agent_hash=self._hash,
            model=self.spec.model,
            started_at=started_at,
            latency_ms=trace.budget.seconds * 1000,
            meta=trace.meta,
        ).totalled()

    async def _converse(self, session: Session, next_user: NextUser | None) -> Stop:
        trace = session.trace
        while True:
            async with trace.budget.clock():
                stop = await react(session)
            if not next_user or stop.reason not in ("answered", "clarification"):
                return stop
            try:
                said = await next_user(tuple(trace.steps))
            except ContextOverflow as error:  # the simulated user's window, not the agent's
                raise ProviderError(str(error)) from None
            if said is None:
                return stop
            trace.turn += 1
            session.add(Step("user", said))


def first_request(
    project: Project,
    spec: AgentSpec,
    input: str | Sequence[Step],
    *,
    vars: Mapping[str, str] | None = None,
    tools: Iterable[Tool] | None = None,
) -> Request:
    """What the agent would send first. Nothing is sent or started, so MCP tools are not in it."""
    agent = Agent(project, spec, tools)
    return agent.begin(agent.new_trace(), input, vars).request(spec.model)


def _filled(prompt: str, values: Mapping[str, str]) -> str:
    try:
        return TEMPLATE_VARIABLE.sub(lambda match: str(values[match[1]]), prompt)
    except KeyError as error:
        raise RatchetError(
            f"The prompt uses {{{{{error.args[0]}}}}}, which has no value. "
            "Set it under agent.vars in ratchet.yaml, or in the case's vars."
        ) from None


def _given(session: Session, steps: Sequence[Step]) -> Iterable[Step]:
    """A history that servers accept: each call has an id of its own and is followed by its result."""
    steps = [step for step in steps if step.kind != "event" and not step.data.get("subagent")]
    pairs = iter(pair_calls(steps))
    for step in steps:
        if step.kind == "tool":
            continue
        made = [(session.identified(call), next(pairs).result) for call in step.calls]
        yield replace(step, calls=tuple(call for call, _ in made), given=True, parent=None)
        for call, index in made:
            answer = result(call, "(no result was recorded)") if index is None else steps[index]
            yield replace(answer, name=call.name, call_id=call.id, given=True, parent=None)

"""An episode in progress. A `Trace` is the whole of it; a `Session` is one agent's view: the main one's, a
subagent's or a planner's."""

import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.records import Step, ToolCall, ToolSchema
from ratchet.runtime import calls, schemas, text_protocol
from ratchet.runtime.budget import Budget
from ratchet.runtime.decisions import Decision, Stop
from ratchet.runtime.models import Model, Request, Token, listener
from ratchet.runtime.tools import Tool, by_name
from ratchet.runtime.transcript import Transcript, is_visible
from ratchet.spec import AgentSpec

Event = Step | Token
Ask = Callable[[str], Awaitable[Step]]
Call = Callable[[Tool, ToolCall], Awaitable[Step]]


class Hook:
    """An optional behaviour. One is made for each session, and may add tools or instructions to it then.

    `on_model` and `on_tool` wrap the work: they call `proceed` once, several times or not at all.
    """

    def __init__(self, session: "Session") -> None:
        self.session = session

    async def on_model(self, model: str, proceed: Ask) -> Step:
        return await proceed(model)

    async def on_tool(self, tool: Tool, call: ToolCall, proceed: Call) -> Step:
        return await proceed(tool, call)

    def on_decision(self, decision: Decision) -> Decision:
        return decision

    def after_step(self, reply: Step, results: list[Step]) -> Stop | None:
        """Called before the model is asked again."""
        return None


@dataclass
class Trace:
    id: str
    project: Project
    model: Model
    budget: Budget
    hooks: Callable[["Session"], Iterable[type[Hook]]]
    state: dict[str, Any]
    on_event: Callable[[Event], object] | None = None
    user: str | None = None
    steps: list[Step] = field(default_factory=list)
    turn: int = 0  # how many times the user has spoken since the first
    call_ids: set[str] = field(default_factory=set)
    meta: dict[str, Any] = field(default_factory=dict)


class Session:
    def __init__(
        self,
        trace: Trace,
        spec: AgentSpec,
        system: str,
        tools: Iterable[Tool],
        *,
        parent: int | None = None,
    ) -> None:
        self.trace, self.spec, self.system, self.parent = trace, spec, system, parent
        self.tools = by_name(tools)
        self.withheld: dict[str, str] = {}  # tools that exist but may not be used, and why
        self.history: list[Step] = []  # what the model sees after the system prompt and the examples
        self._transcripts: dict[str, Transcript] = {}
        self.hooks = [hook(self) for hook in trace.hooks(self)]
        self._ask: Ask = self._complete
        self.call: Call = partial(calls.invoke, self)
        for hook in reversed(self.hooks):
            if type(hook).on_model is not Hook.on_model:
                self._ask = partial(hook.on_model, proceed=self._ask)
            if type(hook).on_tool is not Hook.on_tool:
                self.call = partial(hook.on_tool, proceed=self.call)

    def add(self, step: Step) -> int:
        """Record a step, and return its index in the trace."""
        trace = self.trace
        if is_visible(step) and (step.kind != "system" or self.history):
            self.history.append(step)
        if step.started_at is None and not step.given:
            step = replace(step, started_at=time.time())
        trace.call_ids.update(call.id for call in step.calls)
        trace.steps.append(step)
        trace.budget.charge(step)
        if trace.on_event:
            trace.on_event(step)
        return len(trace.steps) - 1

    def tell(self, name: str, text: str) -> None:
        """Say something to the model that no user said."""
        self.add(Step("event", text, name=name, data={"to_model": True}))

    def offer(self, *tools: Tool) -> None:
        self.tools = by_name([*self.tools.values(), *tools])
        self._transcripts.clear()

    def rewrite(self, history: list[Step]) -> None:
        self.history = history
        self._transcripts.clear()

    def schemas(self) -> tuple[ToolSchema, ...]:
        texts = self.spec.descriptions
        return tuple(schemas.reworded(tool.schema, texts.get(name)) for name, tool in self.tools.items())

    def request(self, model: str) -> Request:
        if model not in self._transcripts:
            self._transcripts[model] = Transcript(self.spec, model, self.system, self.schemas())
        return self._transcripts[model].request(self.history)

    async def ask(self) -> Step:
        """The model's next reply, recorded."""
        reply = await self._ask(self.spec.model)
        self.add(reply)
        return reply

    async def _complete(self, model: str) -> Step:
        self.trace.budget.check()
        request = self.request(model)
        is_text = self._transcripts[model].is_text
        previous = listener.set(self._hear)
        try:
            reply = await self.trace.budget.metered(request, self.trace.model.complete(request))
        finally:
            listener.reset(previous)
        if is_text and self.tools:
            reply = text_protocol.read(reply, self.tools)
        return replace(reply, calls=tuple(map(self.identified, reply.calls))) if reply.calls else reply

    def _hear(self, event: Event) -> None:
        if isinstance(event, Step):
            self.add(event)
        elif self.trace.on_event:
            self.trace.on_event(event)

    def identified(self, call: ToolCall) -> ToolCall:
        """Servers send empty and repeated ids. Each call needs its own, or results cannot be told apart."""
        taken = self.trace.call_ids
        number = len(taken)
        while not call.id or call.id in taken:
            call, number = replace(call, id=f"call{number:05}"), number + 1
        taken.add(call.id)
        return call

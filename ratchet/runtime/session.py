"""An episode in progress, and the hooks through which optional behaviour joins it."""

import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.llm import schemas
from ratchet.llm.models import uses_text_protocol
from ratchet.llm.request import Model, Request, Token, listener
from ratchet.llm.wire import text_protocol
from ratchet.metadata import EpisodeMeta
from ratchet.records import Step, ToolCall, ToolSchema
from ratchet.runtime.budget import EpisodeBudget
from ratchet.runtime.decisions import Decision, Halt, Stop
from ratchet.runtime.examples import retrieved
from ratchet.runtime.history import History, examples_shown, is_visible
from ratchet.runtime.tools.tool import Tool, ToolContext, by_name
from ratchet.spec import AgentSpec, Example
from ratchet.text import digest

if TYPE_CHECKING:
    from ratchet.runtime.durable.journal import EpisodeJournal
    from ratchet.runtime.durable.memory import Memories

# Settings that shape the main agent's dealings with the user, which its helpers do not inherit.
_MAIN_ONLY = {"strategy": "loop", "output_schema": None, "may_ask": (), "memory": None, "retrieval": None}

Event = Step | Token
Ask = Callable[[str], Awaitable[Step]]
Call = Callable[[Tool, ToolCall], Awaitable[Step]]


class Hook:
    """An optional behaviour. One is made for each session, and may add tools or instructions to it then.

    `on_model` and `on_tool` wrap the work: they call `proceed` once, several times or not at all.
    """

    def __init__(self, session: "Session") -> None:
        self.session = session

    async def on_turn(self) -> None:
        """Called when the user has spoken."""

    async def on_model(self, model: str, proceed: Ask) -> Step:
        return await proceed(model)

    async def make_room(self) -> bool:
        """Shorten the history, and say whether that could be done."""
        return False

    async def on_tool(self, tool: Tool, call: ToolCall, proceed: Call) -> Step:
        return await proceed(tool, call)

    def on_decision(self, decision: Decision) -> Decision:
        return decision

    def after_step(self, reply: Step, results: list[Step]) -> Stop | None:
        """Called before the model is asked again."""
        return None


@dataclass
class EpisodeState:
    """All of an episode in progress: its steps so far, its budget, and what its sessions share."""

    id: str
    project: Project
    model: Model
    budget: EpisodeBudget
    hooks: Callable[["Session"], Iterable[type[Hook]]]
    invoke: Callable[["Session", Tool, ToolCall], Awaitable[Step]]  # one attempt at a call, inside the hooks
    state: dict[str, Any]
    on_event: Callable[[Event], object] | None = None
    user: str | None = None
    journal: "EpisodeJournal | None" = None
    memories: "Memories | None" = None
    isolated: bool = True  # as in an eval: nothing it does may reach another episode
    workspace: Path | None = None  # the built-in tools' folder, once one of them has needed it
    tools: dict[str, Tool] = field(default_factory=dict)  # all there are; a session offers some
    steps: list[Step] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)  # hooks' and built-ins' JSON, kept in checkpoints
    tool_health: dict[str, Any] = field(default_factory=dict)  # caches and breakers; shared if not isolated
    effects: dict[str, Step] = field(default_factory=dict)  # results by idempotency key
    started_at: float = field(default_factory=time.time)
    turn: int = 0  # how many times the user has spoken since the first
    call_ids: set[str] = field(default_factory=set)
    meta: EpisodeMeta = field(default_factory=lambda: EpisodeMeta())
    broken: str | None = None  # what `on_event` raised

    def emit(self, event: Event) -> None:
        """A callback's error waits for `check`, so that a reply under way is still recorded."""
        try:
            if self.on_event and not self.broken:
                self.on_event(event)
        except Exception as error:
            self.broken = f"on_event raised {type(error).__name__}: {error}"

    def check(self) -> None:
        if self.broken:
            raise Halt("harness_error", self.broken)


class Nesting(NamedTuple):
    """Where a session's steps go in the trace."""

    path: str = ""  # the same each time the episode is run, so it can key a checkpoint
    parent: int | None = None
    subagent: str | None = None
    depth: int = 0  # of subagents
    event: str | None = None  # record the model's replies as events of this name


class Session:
    """One agent's view of an episode: its history, tools and hooks. Subagents and planners have their own."""

    def __init__(
        self,
        episode: EpisodeState,
        spec: AgentSpec,
        system: str,
        tools: Iterable[Tool],
        nesting: Nesting | None = None,
    ) -> None:
        self.episode, self.spec, self.system = episode, spec, system
        self.prompt = system  # hooks may add to `system`
        self.nesting = nesting or Nesting()
        self.consults = 0
        self.added: list[Step] = []
        self.paid: dict[str, float] = {}  # for each call's attempts, by its id
        self.reply_index: int | None = None  # in the trace, of the latest reply
        self.tools = by_name(tools)
        self.withheld: dict[str, str] = {}  # tools that exist but may not be used, and why
        self.history: list[Step] = []  # what the model sees after the system prompt and the examples
        self._histories: dict[str, History] = {}
        self.hooks = [hook(self) for hook in episode.hooks(self)]
        self._ask: Ask = self._complete
        self.invoke: Call = partial(episode.invoke, self)
        self.call: Call = self.invoke
        for hook in reversed(self.hooks):
            if type(hook).on_model is not Hook.on_model:
                self._ask = partial(hook.on_model, proceed=self._ask)
            if type(hook).on_tool is not Hook.on_tool:
                self.call = partial(hook.on_tool, proceed=self.call)

    def add(self, step: Step) -> int:
        """Record a step, and return its index in the trace."""
        episode = self.episode
        if is_visible(step) and (step.kind != "system" or self.history):
            self.history.append(step)
        if step.started_at is None and not step.given:
            step = replace(step, started_at=time.time())
        self.added.append(step)
        if self.nesting.path:
            step = self._nested(step)
        episode.call_ids.update(call.id for call in step.calls)
        episode.steps.append(step)
        episode.budget.charge(step)
        episode.emit(step)
        return len(episode.steps) - 1

    def _nested(self, step: Step) -> Step:
        nesting = self.nesting
        if nesting.event and step.kind == "assistant":
            # An event with an error does not count as a model call, and this one was paid for.
            data = {**step.data, "error": step.error} if step.error else step.data
            step = replace(step, kind="event", name=nesting.event, calls=(), error=None, data=data)
        if nesting.subagent:
            step = replace(step, data={**step.data, "subagent": nesting.subagent})
        return step if step.parent is not None else replace(step, parent=nesting.parent)

    def child(
        self, key: str, system: str, tools: Iterable[Tool], place: Nesting, **settings: Any
    ) -> "Session":
        """A session with a history of its own, on this one's budget. `key` is unique within this one."""
        permissions = self.spec.permissions.model_copy(update={"allow": None})
        spec = self.spec.model_copy(update={**_MAIN_ONLY, "permissions": permissions, **settings})
        return Session(self.episode, spec, system, tools, place._replace(path=f"{self.nesting.path}/{key}"))

    def checkpoint_key(self, call: ToolCall) -> str:
        return f"{self.nesting.path}/{call.id}"

    def tell(self, name: str, text: str) -> None:
        """Say something to the model that no user said."""
        self.add(Step("event", text, name=name, data={"to_model": True}))

    def offer(self, *tools: Tool) -> None:
        self.tools = by_name([*self.tools.values(), *tools])
        self._histories.clear()

    def rewrite(self, history: list[Step]) -> None:
        self.history = history
        self._histories.clear()

    def schemas(self) -> tuple[ToolSchema, ...]:
        texts = self.spec.descriptions
        return tuple(schemas.reworded(tool.schema, texts.get(name)) for name, tool in self.tools.items())

    @cached_property
    def _retrieved(self) -> list[Example]:
        return retrieved(self.episode.project, self.spec, self.history)

    def request(self, model: str) -> Request:
        if model not in self._histories:
            self._histories[model] = History(
                self.spec,
                model,
                self.system,
                self.schemas(),
                is_text=uses_text_protocol(self.episode.project, model, self.spec.protocol),
                retrieved=self._retrieved,
            )
        return self._histories[model].request(self.history)

    async def ask(self) -> Step:
        """The model's next reply, recorded."""
        self.episode.check()
        if self.reply_index is None and (shown := examples_shown(self.spec, self._retrieved)):
            self.add(Step("event", shown, name="examples"))
        reply = await self._ask(self.spec.model)
        self.reply_index = self.add(reply)
        self.episode.check()
        return reply

    async def _complete(self, model: str) -> Step:
        self.episode.budget.check()
        request = self.request(model)
        is_text = self._histories[model].is_text
        with self.listening():
            reply = await self.episode.budget.metered(request, self.episode.model.complete(request))
        if is_text and self.tools:
            reply = text_protocol.read(reply, self.tools)
        return replace(reply, calls=tuple(map(self.identified, reply.calls))) if reply.calls else reply

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Records what the requests made in here report, such as retries and the cost of embeddings."""
        previous = listener.set(self._hear)
        try:
            yield
        finally:
            listener.reset(previous)

    def _hear(self, event: Event) -> None:
        if isinstance(event, Step):
            self.add(event)
        else:
            self.episode.emit(event)

    def identified(self, call: ToolCall) -> ToolCall:
        """Servers send empty and repeated ids. Each call needs its own, or results cannot be told apart."""
        taken = self.episode.call_ids
        number = len(taken)
        while not call.id or call.id in taken:
            call, number = replace(call, id=f"call{number:05}"), number + 1
        taken.add(call.id)
        return call


@dataclass(frozen=True)
class SessionContext(ToolContext):
    """The context that tools really get. The built-in ones ask for it by this name, to reach the session."""

    session: Session
    call: ToolCall

    @property
    def state(self) -> dict[str, Any]:
        return self.session.episode.state

    @property
    def user(self) -> str | None:
        return self.session.episode.user

    @property
    def idempotency_key(self) -> str:
        episode, call = self.session.episode, self.call
        known = self.session.tools[call.name].schema.parameters.get("properties", {})
        defaults = {name: p["default"] for name, p in known.items() if isinstance(p, dict) and "default" in p}
        return digest(
            [episode.id, episode.turn, call.name, _canonical(defaults | (call.arguments or {}))], 32
        )


def _canonical(value: Any) -> Any:
    """10.0 is 10."""
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_canonical, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value

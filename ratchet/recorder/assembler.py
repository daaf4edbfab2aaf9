"""Model calls, as the steps of one episode: for the proxy, intercepted agents and imported request logs.

Each request repeats the history, so only what is new in it is added. A call follows an earlier one, and the
calls thus form a tree. The branch that ends last is the conversation. The others (a title, a summary, an
answer that was regenerated) are nested in it as side calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile

from msgspec.structs import replace

from ratchet.llm.wire.messages import last_answer, named
from ratchet.recorder.calls import Call
from ratchet.records import Episode, Step, StopReason, ToolCall, ToolSchema, pair_calls
from ratchet.values import elapsed_ms


@dataclass(slots=True, eq=False)
class Entry:
    """What one call added."""

    parent: "Entry | None"
    system: str
    tools: tuple[ToolSchema, ...]
    asked: list[Step]
    reply: list[Step]
    stop: StopReason | None
    is_aside: bool  # it does another job than its parent, such as writing a title


class Assembler:
    """With `own_history`, the turns before the first call are the agent's work, and not `given`."""

    def __init__(self, *, own_history: bool = False) -> None:
        self.entries: list[Entry] = []
        self._own_history = own_history
        self._unanswered: list[ToolCall] = []
        self._said: list[Step] = []  # since the last call
        self._texts: set[str] | None = None  # all that was said or sent, once `say` has been called

    def say(self, steps: Sequence[Step]) -> None:
        """What the user said, for a caller who knows. Any other text in the user's role is then an event."""
        self._said += steps
        self._texts = (self._texts or set()) | {step.content.strip() for step in steps}

    def add(self, call: Call, parent: Entry | None, known: int) -> Entry:
        """Add a call that follows `parent`. The first `known` of its given steps are already here."""
        asked, system, tools = self._new_steps(call, max(known, len(call.prompt))), call.system, call.tools
        is_aside = self._texts is None and parent is not None and changes_job(parent, call, known)
        if parent:  # what has not changed is kept once
            system = parent.system if system == parent.system else system
            tools = parent.tools if tools == parent.tools else tools
            if parent.reply[-1].error == "provider" and not asked:
                parent.reply, is_aside = [replace(parent.reply[-1], name="retry")], parent.is_aside
        waiting = [made for made, _, result in pair_calls(call.reply) if result is None]
        self._unanswered += waiting
        self.entries.append(Entry(parent, system, tools, asked, call.reply, _stop(call, waiting), is_aside))
        return self.entries[-1]

    def _new_steps(self, call: Call, known: int) -> list[Step]:
        if self._texts is None:
            results, history = self._results(call.given, known), call.history_length
            return [
                replace(results.get(n, step), source_index=None, given=n < history and not self._own_history)
                for n, step in enumerate(call.given[known:], known)
            ]
        steps = [*self._results(call.given, 0).values(), *self._said]
        self._said = []
        for step in call.given[known:]:
            if step.kind in ("user", "system") and step.content.strip() not in self._texts:
                self._texts.add(step.content.strip())
                steps.append(Step("event", step.content, name="request"))
        return steps

    def _results(self, given: Sequence[Step], start: int) -> dict[int, Step]:
        """By their index, the results from `start` on that answer a call which had none."""
        if not self._unanswered:
            return {}
        echoes = {result: call for call, _, result in pair_calls(given)}
        found = {}
        for index in reversed(range(start, len(given))):  # from the end, since ids may be reused
            step = given[index]
            if step.kind == "tool" and (call := self._claim(step, echoes.get(index))):
                found[index] = replace(step, name=call.name, call_id=call.id or None, source_index=None)
        return dict(reversed(found.items()))

    def _claim(self, result: Step, echo: ToolCall | None) -> ToolCall | None:
        """`echo` is the call as the client sent it back. Where the model gave no id, it may make one up."""
        name = echo.name if echo else result.name
        waiting = [call for call in self._unanswered if name in (None, call.name)]
        fits = [call for call in waiting if call.id == (result.call_id or "")]
        fits = fits or [call for call in waiting if echo and call.arguments == echo.arguments]
        if fits:
            self._unanswered.remove(fits[-1])
        return fits[-1] if fits else None

    @property
    def last(self) -> Entry:
        """The call that the conversation ends with."""
        return next(entry for entry in reversed(self.entries) if not entry.is_aside)

    @property
    def tools(self) -> tuple[ToolSchema, ...]:
        return tuple({tool.name: tool for entry in self.entries for tool in entry.tools}.values())

    def steps(self) -> list[Step]:
        main, entry = set(), self.last if self.entries else None
        while entry:
            main.add(entry)
            entry = entry.parent
        steps: list[Step] = []
        ends: dict[Entry, int] = {}  # the index of a main call's last step, or of a side call's parent
        tools = len(self.tools)
        for entry in self.entries:
            added = _entry_steps(entry, tools)
            if entry.parent is None or entry in main:
                steps += added
                ends[entry] = len(steps) - 1
            else:
                ends[entry] = under = ends[entry.parent]
                steps += [replace(s, parent=under, data=s.data | {"subagent": "side call"}) for s in added]
        return named(steps + self._said)

    def episode(self) -> Episode:
        steps, last = self.steps(), self.last
        timed = [(s.started_at, s.started_at + (s.latency_ms or 0) / 1000) for s in steps if s.started_at]
        started_at = min((start for start, _ in timed), default=None)
        return Episode(
            steps=tuple(steps),
            stop=last.stop,
            error=last.reply[-1].content if last.reply[-1].error == "provider" else None,
            output=last_answer([step for step in steps if not step.given]),
            tools=self.tools,
            model=next((step.model for step in steps if step.model), None),
            started_at=started_at,
            latency_ms=elapsed_ms(started_at, max((end for _, end in timed), default=None)),
        )


def _entry_steps(entry: Entry, tools_in_all: int) -> list[Step]:
    """A new prompt stands after the results that led to it, and before the user's next words."""
    steps = [*entry.asked, *entry.reply]
    if len({tool.name for tool in entry.tools}) < tools_in_all:
        offered = [tool.name for tool in entry.tools]
        steps = [replace(s, data=s.data | {"tools": offered}) if s.is_model_call else s for s in steps]
    if entry.parent is None:
        return [Step("system", entry.system), *steps] if entry.system else steps
    if entry.system and entry.system != entry.parent.system:
        results = len(list(takewhile(lambda step: step.kind == "tool", entry.asked)))
        steps.insert(results, Step("system", entry.system, data={"replaces": True}))
    return steps


def changes_job(parent: Entry, call: Call, known: int) -> bool:
    """A handoff also changes the prompt, but it follows a tool's result, or passes the user's words on."""
    new = call.given[known:]
    words = {step.content for step in parent.asked if step.kind == "user"}
    if any(step.kind == "tool" or step.content in words for step in new):
        return False
    if bool(parent.tools) != bool(call.tools):
        return not call.tools
    if parent.system == call.system:
        return False
    # A prompt that only has a new date or new passages in it still begins alike.
    before, now = (system[:2000].split()[:20] for system in (parent.system, call.system))
    return SequenceMatcher(None, before, now).ratio() < 0.5


def _stop(call: Call, waiting: Sequence[ToolCall]) -> StopReason | None:
    """None while tools are running, or if the client hung up."""
    if call.error:
        return "context_overflow" if call.error.kind == "overflow" else "provider_error"
    return "answered" if call.answered and not waiting else None

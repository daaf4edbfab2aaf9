"""The agent that a log stands for: each of its decisions can be put to a model again, and nothing is run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from msgspec.structs import replace

from ratchet.llm.jsontext import without_thinking
from ratchet.llm.request import Model, Request
from ratchet.llm.wire.parameters import Api
from ratchet.records import Episode, Step, ToolCall, ToolSchema, pair_calls
from ratchet.runtime.history import History, is_event, is_visible
from ratchet.spec import AgentSpec
from ratchet.text import digest

IsRead = Callable[[str], bool]  # by the tool's name

_MOST_REPLIES = 8  # for one decision. A model that is still reading by then has not decided.


@dataclass(frozen=True)
class LoggedDecision:
    """A logged reply that acts, by a call that is no read or by a message, and the request behind it."""

    episode: Episode
    step: int  # of the reply
    reply: Step
    history: tuple[Step, ...]
    tools: tuple[ToolSchema, ...]
    model: str | None
    api: Api | None
    params: dict[str, Any] | None  # None if the log does not have them

    @property
    def id(self) -> str:
        return f"{self.episode.id}:{self.step}"

    @property
    def prompts(self) -> list[str]:
        return [step.content for step in self.history if step.kind == "system" and step.content.strip()]

    @property
    def failed(self) -> list[ToolCall]:
        """The logged reply's calls that returned an error."""
        steps = self.episode.steps
        return [
            c for c, at, result in pair_calls(steps) if at == self.step and result and steps[result].error
        ]

    def request(self, more: Sequence[Step] = ()) -> Request:
        history = History(AgentSpec(), self.model or "", "", self.tools)
        request = history.request(_sendable([*self.history, *more]))
        return replace(request, params=self.params or {}, shared=int(self.history[0].kind == "system"))


@dataclass(frozen=True)
class Replayed:
    """What a model did at a decision."""

    steps: tuple[Step, ...]  # its reads, their logged results, and its last reply
    resolved: bool  # False if it asked for a read that was not logged, kept reading, or said nothing

    @property
    def reply(self) -> Step:
        return self.steps[-1]


def decisions_in(episode: Episode, is_read: IsRead) -> Iterator[LoggedDecision]:
    """They end at a call whose result is missing, since no later request can be sent without it."""
    steps = episode.steps
    unanswered = {pair.step for pair in pair_calls(steps) if pair.result is None}
    history: list[Step] = []
    for index, step in _turns(steps):
        asked = any(earlier.kind == "user" for earlier in history)
        if step.kind == "assistant" and asked and not step.given and _acts(step, is_read):
            offered = step.data.get("tools")
            yield LoggedDecision(
                episode,
                index,
                step,
                tuple(history),
                tuple(tool for tool in episode.tools if offered is None or tool.name in offered),
                step.data.get("requested_model") or step.model or episode.model,
                cast(Api | None, step.data.get("api")),
                step.data.get("params"),
            )
        if index in unanswered:
            return
        if step.kind == "system" and step.data.get("replaces"):
            history = [step, *(earlier for earlier in history if earlier.kind != "system")]
        else:
            history.append(step)


async def replay(decision: LoggedDecision, model: Model, is_read: IsRead) -> Replayed:
    """Ask until the model acts, answering its reads from the log."""
    steps: list[Step] = []
    while True:
        reply = await model.complete(decision.request(steps))
        steps.append(reply)
        if _acts(reply, is_read):
            return Replayed(tuple(steps), resolved=True)
        results = [found for call in reply.calls if (found := _logged_result(decision, call, is_read))]
        replies = sum(step.kind == "assistant" for step in steps)
        if not results or len(results) < len(reply.calls) or replies == _MOST_REPLIES:
            return Replayed(tuple(steps), resolved=False)
        steps += results


def _acts(reply: Step, is_read: IsRead) -> bool:
    if reply.calls:
        return not all(is_read(call.name) for call in reply.calls)
    return bool(without_thinking(reply.content).strip())


def _turns(steps: Sequence[Step]) -> list[tuple[int, Step]]:
    """What the agent's model read and wrote. Replies with nothing between them are one, at the last index."""
    turns: list[tuple[int, Step]] = []
    for index, step in enumerate(steps):
        if step.data.get("subagent") or not (is_visible(step) or is_event(step, "request")):
            continue
        if turns and step.kind == turns[-1][1].kind == "assistant":
            earlier = turns.pop()[1]
            text = "\n\n".join(filter(None, (earlier.content, step.content)))
            step = replace(step, content=text, calls=earlier.calls + step.calls)
        turns.append((index, step))
    return turns


def _logged_result(decision: LoggedDecision, call: ToolCall, is_read: IsRead) -> Step | None:
    """The nearest result of this very read, unless a write in between may have changed it."""
    steps = decision.episode.steps
    logged = [pair for pair in pair_calls(steps) if not steps[pair.step].data.get("subagent")]
    writes = [
        pair
        for pair in logged
        if not is_read(pair.call.name) and not (pair.result and steps[pair.result].error)
    ]
    for made, step, result in sorted(logged, key=lambda pair: abs(pair.step - decision.step)):
        if result is None or (made.name, made.arguments, made.raw) != (call.name, call.arguments, call.raw):
            continue
        first, last = sorted((step, decision.step))
        if not any(first <= write.step < last and _may_affect(write.call, call) for write in writes):
            return Step(
                "tool", steps[result].content, name=call.name, call_id=call.id, error=steps[result].error
            )
    return None


def _may_affect(write: ToolCall, read: ToolCall) -> bool:
    """They name the same thing, or the read names nothing, as `get_cart()` does."""
    written, wanted = (set(map(str, (call.arguments or {}).values())) for call in (write, read))
    return not wanted or not written.isdisjoint(wanted)


def _sendable(steps: list[Step]) -> list[Step]:
    """Each call has an id of its own, as servers demand, and each result is the very text that was logged."""
    pairs = pair_calls(steps)
    sent = [replace(step, calls=()) for step in steps]
    used: set[str] = set()
    for number, (call, step, result) in enumerate(pairs):
        used.add(name := call.id if call.id and call.id not in used else digest(number, 9))
        sent[step] = replace(sent[step], calls=(*sent[step].calls, replace(call, id=name)))
        if result is not None:
            sent[result] = replace(sent[result], call_id=name, error=None)
    answers = {pair.result for pair in pairs}
    return [step for index, step in enumerate(sent) if step.kind != "tool" or index in answers]

"""What the two arms did at each decision, and what that adds up to. Nothing here asks a model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ratchet.agents.logged import LoggedDecision, Replayed
from ratchet.llm.jsontext import without_thinking
from ratchet.records import Step, ToolCall, known_sum
from ratchet.text import digest, normalize

_LONGEST_VALUE = 4  # words. Nobody expects a longer text to be written the same way twice.


class Action(NamedTuple):
    """What the log or an arm did at a decision."""

    reply: Step
    writes: tuple[ToolCall, ...]  # its calls that are no reads
    fault: str = ""  # why it is wrong
    resolved: bool = True
    cost: float | None = None
    tokens: int | None = None
    latency_ms: float | None = None

    @classmethod
    def of(cls, replayed: Replayed, writes: Iterable[ToolCall], fault: str) -> "Action":
        asked = [step for step in replayed.steps if step.kind == "assistant"]
        return cls(
            replayed.reply,
            tuple(writes),
            fault,
            replayed.resolved,
            known_sum(step.cost for step in asked),
            known_sum(count for step in asked for count in (step.input_tokens, step.output_tokens)),
            known_sum(step.latency_ms for step in asked),
        )

    @property
    def text(self) -> str:
        return without_thinking(self.reply.content).strip()

    def repeats(self, call: ToolCall) -> float:
        """1 if it makes this call, a half if it calls that tool with other arguments, and else 0."""
        same_tool = [made for made in self.writes if made.name == call.name]
        return max((1 if _alike(made.arguments, call.arguments) else 0.5 for made in same_tool), default=0)

    def is_like(self, other: "Action") -> bool:
        """Whether both make the same calls, or both send a message."""
        if self.resolved != other.resolved or len(self.writes) != len(other.writes):
            return False
        if self.writes:
            return all(self.repeats(call) == 1 for call in other.writes)
        return _alike(normalize(self.text), normalize(other.text))


class Compared(NamedTuple):
    """One decision in the log and in both arms."""

    decision: LoggedDecision
    unit: str
    logged: Action  # it is scored only if it writes
    control: Action
    change: Action

    @property
    def resolved(self) -> bool:
        return self.control.resolved and self.change.resolved

    @property
    def good_calls(self) -> list[ToolCall]:
        """The logged writes that worked, and that nothing flagged."""
        return [] if self.logged.fault else [c for c in self.logged.writes if c not in self.decision.failed]

    def unjudged_writes(self, arm: Action) -> int:
        """Those that the log did not have, unless they correct a flagged call to the same tool."""
        enough = 0.5 if self.logged.fault else 1
        unlike = sum(self.logged.repeats(call) < enough for call in arm.writes)
        return max(unlike, len(arm.writes) - len(self.logged.writes))  # the same call twice is new too


def wrong_decisions(compared: Sequence[Compared]) -> dict[str, tuple[int, int]]:
    """By conversation: how many the control and the change got wrong, of those that both resolved.

    If the change leaves more unresolved than the control does, that many of them count as wrong.
    """
    stalled = [one for one in compared if one.control.resolved and not one.change.resolved]
    extra = len(stalled) - sum(one.change.resolved and not one.control.resolved for one in compared)
    charged = set(sorted((one.decision.id for one in stalled), key=digest)[: max(0, extra)])
    control, change = Counter[str](), Counter[str]()
    for one in compared:
        counts = one.resolved or one.decision.id in charged
        control[one.decision.episode.id] += counts and bool(one.control.fault)
        change[one.decision.episode.id] += counts and (bool(one.change.fault) or not one.change.resolved)
    return {conversation: (control[conversation], change[conversation]) for conversation in control}


def good_calls_by_tool(compared: Iterable[Compared]) -> dict[str, list[tuple[Compared, ToolCall]]]:
    found = defaultdict(list)
    for one in compared:
        for call in one.good_calls:
            found[call.name].append((one, call))
    return found


def dropped(compared: Iterable[Compared]) -> int:
    """How many fewer good actions the change repeats than the control. One tool does not offset another."""
    return sum(
        max(0, sum(_sign(one.control.repeats(call) - one.change.repeats(call)) for one, call in calls))
        for calls in good_calls_by_tool(compared).values()
    )


def _sign(value: float) -> int:
    return (value > 0) - (value < 0)


def _numbers(text: str) -> set[str]:
    return set(re.findall(r"\d+", text))


def _alike(one: Any, other: Any) -> bool:
    """Equal, apart from the wording of sentences."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_alike(one.get(name), other.get(name)) for name in one.keys() | other.keys())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_alike, one, other))
    if isinstance(one, str) and isinstance(other, str):
        are_sentences = min(len(one.split()), len(other.split())) > _LONGEST_VALUE
        return one == other or (are_sentences and _numbers(one) == _numbers(other))
    return bool(one == other)

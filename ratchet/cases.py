"""`Case`: one task, and what counts as doing it right."""

import re
from functools import cached_property
from typing import Any

import msgspec

from ratchet.llm.wire.images import content_of
from ratchet.records import ExpectedCall, Record, Split, Step, ToolSchema
from ratchet.spec import Limits
from ratchet.text import digest, normalize

# The id of a case that is from traffic unless it says otherwise.
MADE_FROM_EPISODE = re.compile(r"traffic-[0-9a-f]{8}-[0-9a-f]{4}|regression-[0-9a-f]{12}")
_SETTING = ("vars", "tools", "tool_results", "state")
_TASK = ("input", "turns", "user", *_SETTING)
_EXPECTATIONS = (
    "expected",
    "expected_calls",
    "expected_state",
    "scorers",
    "scorer_code",
    "choices",
    "contexts",
    "recorded_path",
)


class ToolResult(Record, frozen=True):
    """A recorded answer that stands in for running a tool."""

    name: str
    result: str = ""
    arguments: dict[str, Any] | None = None  # compared like an expected call's; None fits any
    error: bool = False


class RecordedReply(Record, frozen=True):
    """What the logged agent did before one of the user's later turns."""

    writes: tuple[str, ...] = ()  # the tools that it called, but for those that only read
    asks: bool = False  # whether it ended with a message that holds a question


class RecordedPath(Record, frozen=True):
    """What each of a case's `turns` was an answer to."""

    replies: tuple[RecordedReply, ...]
    reads: tuple[str, ...] = ()  # the tools that an agent may call without leaving the path


class Case(Record, frozen=True, dict=True):
    id: str
    input: str | tuple[Step, ...]  # the request, or a conversation so far (steps marked `given`)
    expected: Any = None
    expected_calls: tuple[ExpectedCall, ...] | None = None  # () means that no call is expected
    tags: tuple[str, ...] = ()
    split: Split = "train"
    group: str | None = None
    vars: dict[str, str] = {}
    must_pass: bool = False
    turns: tuple[str, ...] = ()  # what the user says after each answer
    recorded_path: RecordedPath | None = None
    user: str | None = None  # instructions for a simulated user
    tools: tuple[ToolSchema, ...] | None = None  # offered instead of the agent's
    tool_results: tuple[ToolResult, ...] = ()
    state: dict[str, Any] = {}  # each episode starts from its own copy
    expected_state: dict[str, Any] | None = None
    choices: tuple[str, ...] = ()  # the options of a multiple-choice question, from A on
    contexts: tuple[str, ...] = ()  # retrieved text, for judges
    scorers: tuple[Any, ...] = ()  # in addition to the suite's, written the same way
    max_steps: int | None = None  # raises the agent's limit, for a long conversation; not part of any hash
    from_traffic: bool = False  # it holds an end user's words; not part of any hash
    place: str = ""  # file and row, for messages
    idle_vars: tuple[str, ...] = ()  # those that never reach the agent
    scorer_code: tuple[str, ...] = ()  # set by the suite: hashes of the code and models of its own scorers
    shared_unit: str | None = None  # set by the suite, if the case has near-duplicates

    @property
    def text(self) -> str:
        """The user's words."""
        if isinstance(self.input, str):
            return self.input
        said = [step for step in self.input if step.kind == "user"] or self.input
        return "\n".join(step.content for step in said)

    @cached_property
    def request(self) -> str:
        """A hash of everything said to the agent, with case and spacing normalized."""
        said = [self.input] if isinstance(self.input, str) else [step.content for step in self.input]
        return digest(normalize(" ".join([*said, *self.turns, self.user or ""])), 16)

    @property
    def unit(self) -> str:
        """Cases with the same unit count as one in a comparison."""
        return self.shared_unit or self.own_unit

    @cached_property
    def own_unit(self) -> str:
        """The unit as far as the case alone tells: its group, or else its request."""
        if self.group:
            return self.group
        given = {name: value for name, value in self.vars.items() if name not in self.idle_vars}
        seen = msgspec.structs.replace(self, vars=given)
        return seen.likeness if any(getattr(seen, name) for name in _SETTING) else self.request

    @cached_property
    def task(self) -> str:
        """A hash of what the agent is given."""
        return self._digest(_TASK)

    @cached_property
    def likeness(self) -> str:
        """Like `task`, but with the case and spacing of what is said normalized."""
        return digest([self.request, self._digest(_SETTING)])

    @cached_property
    def hash(self) -> str:
        """A hash of the task and its expectations; id, tags, split, group and must_pass are left out."""
        return self._digest(_TASK + _EXPECTATIONS)

    def limits(self, agents: Limits) -> Limits:
        """The agent's limits, as they hold for this case."""
        if self.max_steps and self.max_steps > agents.max_steps:
            return agents.model_copy(update={"max_steps": self.max_steps})
        return agents

    def to_dict(self) -> dict[str, Any]:
        """As a line of a case file."""
        fields: dict[str, Any] = msgspec.to_builtins(self, str_keys=True)
        for derived in ("place", "idle_vars", "scorer_code", "shared_unit"):
            fields.pop(derived, None)
        if not isinstance(self.input, str):
            fields["input"] = [_message(step) for step in self.input]
        if MADE_FROM_EPISODE.fullmatch(self.id):
            fields["from_traffic"] = self.from_traffic
        return fields | {"split": self.split}

    def _digest(self, names: tuple[str, ...]) -> str:
        fields = msgspec.to_builtins(self, str_keys=True)
        return digest({name: fields[name] for name in names if name in fields})


def _message(step: Step) -> dict[str, Any]:
    calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in step.calls]
    more = {"tool_calls": calls, "name": step.name, "tool_call_id": step.call_id}
    return {"role": step.kind, "content": content_of(step, step.content)} | {
        key: value for key, value in more.items() if value
    }

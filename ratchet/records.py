"""The shared, immutable vocabulary: what an agent did and how it was judged.

Unknown numbers are None, never zero. Times are Unix seconds; durations are milliseconds.
"""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

if TYPE_CHECKING:
    from ratchet.metadata import EpisodeMeta, RunMeta, StepData
else:  # msgspec would drop the keys that a TypedDict does not name
    EpisodeMeta = RunMeta = StepData = dict[str, Any]

Outcome = Literal["passed", "failed", "errored", "unscored"]
Split = Literal["train", "validation", "holdout"]
StepKind = Literal["system", "user", "assistant", "tool", "event"]
ErrorKind = Literal[
    "unknown_tool",
    "invalid_arguments",
    "unparseable",  # the model's output could not be read as a call or as the required JSON
    "truncated",  # the model's output was cut off
    "tool_error",
    "timeout",
    "denied",  # by a permission, an allow list or a person
    "circuit_open",
    "provider",  # a model request failed
]
StopReason = Literal[
    "answered",
    "first_call",
    "held_back",  # at a call that was not allowed to run, and had no recorded result
    "clarification",
    "awaiting_approval",
    "max_steps",
    "max_tokens",
    "max_seconds",
    "max_cost",
    "context_overflow",
    "loop",
    "no_progress",
    "invalid_output",
    "plan_failed",
    "crashed",
    "provider_error",
    "harness_error",
]

AGENT_FAULTS: tuple[StopReason, ...] = (
    "max_steps",
    "max_tokens",
    "max_seconds",
    "max_cost",
    "context_overflow",
    "loop",
    "no_progress",
    "invalid_output",
    "plan_failed",
    "crashed",
)
OUTSIDE_FAULTS: tuple[StopReason, ...] = ("provider_error", "harness_error")
# The finish reasons of a reply that the provider stopped for what it said: OpenAI's, Anthropic's, Gemini's.
FILTERED = (
    *("content_filter", "refusal", "SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "MODEL_ARMOR", "JAILBREAK"),
)

_Number = TypeVar("_Number", int, float)


def new_id() -> str:
    return secrets.token_hex(8)


class Record(Struct, frozen=True, omit_defaults=True):
    """Change one with `msgspec.structs.replace`."""


class ToolSchema(Record, frozen=True):
    """A tool as it was offered to the model."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = {}
    mutates: bool | None = None  # whether it changes state; None if not declared


class ToolCall(Record, frozen=True):
    name: str
    arguments: dict[str, Any] | None = None  # None if `raw` was not a JSON object
    id: str = ""
    raw: str | None = None


class ExpectedCall(Record, frozen=True):
    """A reference call; `ratchet.matching` says how it is compared."""

    name: str
    arguments: dict[str, Any] | None = None  # None accepts any
    loose: bool = False  # compare strings with case, spacing and punctuation normalized


class Step(Record, frozen=True):
    """One message, or an event between messages (a retry, a plan, a span)."""

    kind: StepKind
    content: str = ""
    calls: tuple[ToolCall, ...] = ()  # assistant steps only
    name: str | None = None  # of the tool or the event
    call_id: str | None = None  # the call that a tool step answers
    error: ErrorKind | None = None  # `content` holds the message
    parent: int | None = None  # index of the earlier step that this one is nested in
    given: bool = False  # part of the input, not something the agent did
    started_at: float | None = None
    latency_ms: float | None = None
    first_token_ms: float | None = None
    retries: int = 0
    model: str | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None  # includes the cached ones
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None
    source_index: int | None = None  # position in an imported conversation, where that differs from ours
    data: StepData = {}

    @property
    def is_model_call(self) -> bool:
        """Whether a model answered here: an assistant turn, or an event such as a summary."""
        return not self.given and (
            self.kind == "assistant" or (self.kind == "event" and self.model is not None and not self.error)
        )

    @property
    def is_embedding(self) -> bool:
        """An event that holds what a request for embeddings cost. It counts as no model call."""
        return self.kind == "event" and "embedded" in self.data


HAND_PICKED = "picked"  # the name of a label on an episode that a reviewer chose, outside a random sample


class Score(Record, frozen=True):
    """One judgement of an episode.

    Of `scorer` rows, those with the latest `at` count, so rescoring replaces them as a set. The latest
    `label` (from a person or the user's code) overrides them, unless it has no `passed`, which means "can't
    tell". `feedback` never changes the outcome.
    """

    name: str
    passed: bool | None = None
    value: float | None = None  # 0 to 1
    reason: str = ""
    error: bool = False  # the scorer itself broke
    source: Literal["scorer", "label", "feedback"] = "scorer"
    at: float = 0.0
    author: str = ""  # the reviewer who gave a label or feedback


class CallResult(NamedTuple):
    """A call, the index of the step that made it, and the index of its result if one came."""

    call: ToolCall
    step: int
    result: int | None


class Episode(Record, frozen=True):
    """One attempt of an agent at one task."""

    id: str = field(default_factory=new_id)
    run_id: str = ""
    steps: tuple[Step, ...] = ()
    stop: StopReason | None = None  # None if an imported trace does not say
    error: str | None = None  # what went wrong, for a stop that is a fault
    output: str | None = None
    scores: tuple[Score, ...] = ()
    tools: tuple[ToolSchema, ...] = ()
    agent_hash: str | None = None
    model: str | None = None
    case_id: str | None = None
    case_hash: str | None = None
    group: str | None = None
    repeat: int = 0
    split: Split | None = None
    tags: tuple[str, ...] = ()
    expected: Any = None
    expected_calls: tuple[ExpectedCall, ...] | None = None  # () means that no call is expected
    started_at: float | None = None
    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None
    supersedes: str | None = None  # an earlier attempt, which is kept but no longer counted
    revision: int = 0  # a higher one replaces the stored episode of the same id
    meta: EpisodeMeta = {}

    @property
    def input(self) -> str:
        """The first user message."""
        return next((step.content for step in self.steps if step.kind == "user"), "")

    @property
    def outcome(self) -> Outcome:
        """The `episodes` view applies the same rules."""
        if label := self.label():
            return "passed" if label.passed else "failed"
        if self.stop in OUTSIDE_FAULTS:
            return "errored"
        if self.stop in AGENT_FAULTS:
            return "failed"
        scores = self.current_scores()
        if any(score.error for score in scores):
            return "errored"
        verdicts = [score.passed for score in scores if score.passed is not None]
        if not verdicts:
            return "unscored"
        return "passed" if all(verdicts) else "failed"

    @property
    def score(self) -> float | None:
        """The mean of the scorers' values, from 0 to 1; None if errored or unscored."""
        if self.outcome in ("errored", "unscored"):
            return None
        label = self.label()
        if not label and self.stop in AGENT_FAULTS:
            return 0.0
        scores = [label] if label else self.current_scores()
        values = [v for s in scores if (v := s.passed if s.value is None else s.value) is not None]
        return sum(values) / len(values)

    def current_scores(self) -> list[Score]:
        scores = [score for score in self.scores if score.source == "scorer"]
        latest = max((score.at for score in scores), default=0.0)
        return [score for score in scores if score.at == latest]

    def unlabelled(self) -> "Episode":
        """As its scorers alone judged it."""
        if not self.label():
            return self
        return replace(self, scores=tuple(score for score in self.scores if score.source != "label"))

    def label(self) -> Score | None:
        """The latest label, which overrides the scorers."""
        labels = [s for s in self.scores if s.source == "label" and s.passed is not None]
        return max(labels, key=lambda score: (score.at, score.passed), default=None)

    def calls(self) -> list[CallResult]:
        """The agent's calls in order, nested ones too, each with its result."""
        return [pair for pair in pair_calls(self.steps) if not self.steps[pair.step].given]

    def totalled(self) -> "Episode":
        """This episode with missing token and cost totals summed from its steps, if all are known."""
        asked = [step for step in self.steps if step.is_model_call]
        if not asked:
            return self
        totals: dict[str, Any] = {
            name: known_sum(getattr(step, name) for step in asked)
            for name in ("input_tokens", "output_tokens", "cached_tokens", "cost")
            if getattr(self, name) is None
        }
        if totals.get("cost") is not None:
            totals["cost"] += sum(step.cost or 0 for step in self.steps if step.kind == "tool")
            embedded = (step.cost for step in self.steps if step.is_embedding)
            totals["cost"] = known_sum([totals["cost"], *embedded])
        return replace(self, **totals)


class Run(Record, frozen=True):
    """A set of episodes made or imported together. Writing it again updates it."""

    id: str = field(default_factory=new_id)
    name: str | None = None
    kind: Literal["eval", "optimize", "run", "import", "live"] = "eval"
    suite: str | None = None
    agent_hash: str | None = None
    planned: int | None = None  # episodes
    created_at: float = field(default_factory=time.time)
    finished_at: float | None = None
    meta: RunMeta = {}

    @property
    def title(self) -> str:
        return self.name or self.id


def model_error(said: str, **fields: Any) -> Step:
    """The step for a request to the model that failed."""
    return Step("event", said, name="model_error", error="provider", **fields)


def known_sum(values: Iterable[_Number | None]) -> _Number | None:
    """The sum, or None if any part is unknown."""
    total: _Number = 0
    for value in values:
        if value is None:
            return None
        total += value
    return total


def pair_calls(steps: Sequence[Step]) -> list[CallResult]:
    """Join calls to results. Ids may be empty or reused, so a result answers the latest turn that fits."""
    calls: list[tuple[ToolCall, int]] = []
    results: dict[int, int] = {}  # by position in `calls`
    waiting: list[int] = []
    for index, step in enumerate(steps):
        if step.calls:
            waiting[:0] = range(len(calls), len(calls) + len(step.calls))
            calls += [(call, index) for call in step.calls]
        elif step.kind == "tool":
            fits = [i for i in waiting if not step.call_id or calls[i][0].id == step.call_id]
            named = [i for i in fits if calls[i][0].name == step.name] if len(fits) > 1 else fits
            for found in (named or fits)[:1]:
                waiting.remove(found)
                results[found] = index
    return [CallResult(call, made, results.get(number)) for number, (call, made) in enumerate(calls)]


def message_indexes(steps: Sequence[Step]) -> Iterator[int | None]:
    """Each step's position in the conversation, counted from 0. Events and subagents have none."""
    position = -1
    for step in steps:
        if step.source_index is not None:
            position = step.source_index
        elif step.kind == "event" or step.data.get("subagent"):
            yield None
            continue
        else:
            position += 1
        yield position

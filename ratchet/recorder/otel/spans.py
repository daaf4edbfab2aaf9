"""A span of a trace, in terms that are the same for every producer."""

from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from ratchet.records import Record, Score, Step, ToolCall, ToolSchema

SpanKind = Literal["model", "tool", "agent", "retriever", "other"]


class Span(Record, frozen=True):
    trace: str
    id: str
    parent: str | None = None
    name: str = ""
    kind: SpanKind = "other"
    start: float | None = None
    end: float | None = None
    error: str | None = None
    inputs: tuple[Step, ...] = ()
    outputs: tuple[Step, ...] = ()
    call: ToolCall | None = None  # that a tool span ran
    tools: tuple[ToolSchema, ...] = ()
    measures: dict[str, Any] = {}  # of a model call, named as the fields of `Step`
    scores: tuple[Score, ...] = ()
    case_id: str | None = None
    tags: tuple[str, ...] = ()
    meta: dict[str, Any] = {}
    is_whole: bool = False  # its input and output are the user's request and the answer that they got


class _Packed(Record, frozen=True):
    """Each model span repeats the history and the tools, so they are kept once and referred to by number."""

    steps: list[Step]
    tools: list[tuple[ToolSchema, ...]]
    spans: list[tuple[Span, list[int], int]]


def pack(spans: list[Span]) -> str:
    steps: dict[bytes, tuple[int, Any]] = {}
    tools: dict[bytes, tuple[int, Any]] = {}

    def number(seen: dict[bytes, tuple[int, Any]], value: object) -> int:
        return seen.setdefault(msgspec.json.encode(value), (len(seen), value))[0]

    bare = [
        (replace(s, inputs=(), tools=()), [number(steps, step) for step in s.inputs], number(tools, s.tools))
        for s in spans
    ]
    packed = _Packed([step for _, step in steps.values()], [offered for _, offered in tools.values()], bare)
    return msgspec.json.encode(packed).decode()


def unpack(text: str) -> list[Span]:
    packed = msgspec.json.decode(text, type=_Packed)
    return [
        replace(span, inputs=tuple(packed.steps[i] for i in inputs), tools=packed.tools[tools])
        for span, inputs, tools in packed.spans
    ]

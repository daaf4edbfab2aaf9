"""The spans of one trace, as one episode. The result does not depend on the order in which they came."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ratchet.llm.errors import provider_stop
from ratchet.llm.wire.messages import finished, last_answer, named
from ratchet.metadata import unchecked
from ratchet.recorder.otel.spans import Span
from ratchet.records import Episode, Step, StopReason, ToolCall, model_error
from ratchet.values import elapsed_ms, unwrap

_MAX_NESTING = 50  # of agents inside tools; deeper ones are read as part of the one around them


def assemble(spans: Sequence[Span], run_id: str, revision: int) -> Episode | None:
    """None if no span is an agent's."""
    if all(span.kind == "other" for span in spans):
        return None
    spans = sorted(spans, key=lambda span: (span.start or 0, span.end or 0, span.id))
    known = {span.id for span in spans}
    steps: list[Step] = []
    scopes = _scopes(spans)
    _Conversation(steps, scopes, _refusals(spans)).read(None)
    agents = [span for span in spans if span.kind == "agent"]
    asked = _plain(span.inputs for span in agents if span.is_whole)
    requests = [step.content for step in steps if step.kind == "user" and step.parent is None]
    if not requests:
        steps = _opened(steps, asked or next((span.inputs[0] for span in agents if span.inputs), None))
    elif asked and asked.content not in requests and not any(step.given for step in steps):
        steps = _opened(steps, asked)  # the model was given it inside a template, or not at all
    given = _plain(span.outputs for span in agents if span.is_whole)
    answer = next((span.outputs for span in agents if span.outputs), ())
    if not any(span.kind == "model" for span in spans):
        steps += answer
    roots = [span for span in spans if span.parent not in known and span.kind in ("agent", "other")]
    failure = next((span.error for span in roots if span.error), None)
    stop: StopReason | None = "crashed" if failure else None
    if steps and steps[-1].error == "provider":
        stop, failure = provider_stop(steps[-1].content), steps[-1].content
    outermost = {span.id for span in spans if span.parent not in known}
    meta = {key: value for span in reversed(spans) for key, value in span.meta.items()}
    if "scores" in meta:
        meta["scores"] = {
            name: value for span in spans for name, value in span.meta.get("scores", {}).items()
        }
    start = min((span.start for span in spans if span.start), default=None)
    return Episode(
        spans[0].trace,
        run_id,
        tuple(named(steps)),
        stop=stop,
        error=failure,
        output=given.content if given else last_answer(steps) or (None if failure else last_answer(answer)),
        scores=tuple(score for span in spans if _judges_all(span, outermost) for score in span.scores),
        tools=tuple({tool.name: tool for span in spans for tool in span.tools}.values()),
        model=next((step.model for step in steps if step.model), None),
        case_id=next((span.case_id for span in spans if span.case_id), None),
        tags=tuple(dict.fromkeys(tag for span in spans for tag in span.tags)),
        started_at=start,
        latency_ms=elapsed_ms(start, max((span.end for span in spans if span.end), default=None)),
        revision=revision,
        meta=unchecked(meta),
    )


def _plain(sides: Iterable[Sequence[Step]]) -> Step | None:
    """The first message that is text, and not a dump of the application's state."""
    return next((s for side in sides for s in side if not isinstance(unwrap(s.content), dict | list)), None)


def _opened(steps: list[Step], request: Step | None) -> list[Step]:
    """With the request in front, after any system prompt."""
    if request is None:
        return steps
    at = int(bool(steps) and steps[0].kind == "system")
    rest = [s if s.parent is None else replace(s, parent=s.parent + 1) for s in steps[at:]]
    return [*steps[:at], request, *rest]


def _judges_all(span: Span, outermost: set[str]) -> bool:
    """A score that came on its own, and is about an inner span, is not the episode's."""
    return not span.id.startswith("score ") or span.parent is None or span.parent in outermost


def _scopes(spans: Sequence[Span]) -> dict[str | None, list[Span]]:
    """The model, tool and retriever spans, by the tool span that they ran inside.

    Where two libraries traced the same call, one span inside the other, it is counted once.
    """
    known = {span.id for span in spans}
    children: dict[str | None, list[Span]] = defaultdict(list)
    for span in spans:
        children[span.parent if span.parent in known and span.parent != span.id else None].append(span)
    scope_of: dict[str, str | None] = {}
    inner: dict[str, list[str]] = defaultdict(list)
    kept: dict[str, Span] = {}
    # Spans whose parents form a circle are reached from no root, so every span gets a turn as one.
    for root in (*children[None], *spans):
        stack: list[tuple[Span, str | None, int, Span | None]] = [(root, None, 0, None)]
        while stack:
            span, scope, depth, around = stack.pop()
            if span.id in scope_of:
                continue
            scope_of[span.id] = scope
            if span.kind == "model" and around and around.kind == "model":
                inner[around.id].append(span.id)
            twin = span.call and around and around.call and _same_tool(span.call.name, around.call.name)
            if span.kind in ("model", "tool", "retriever") and not twin:
                kept[span.id] = span
                if span.kind == "tool" and depth < _MAX_NESTING:
                    scope, depth = span.id, depth + 1
            around = span if span.kind in ("model", "tool") else around
            stack += [(child, scope, depth, around) for child in children[span.id]]
    for outer_id, ids in inner.items():  # outermost first
        outer = kept.pop(outer_id)
        if len(ids) == 1:
            kept[ids[0]] = _filled(kept[ids[0]], outer)
    scopes: dict[str | None, list[Span]] = defaultdict(list)
    for span in spans:
        if span.id in kept:
            scopes[scope_of[span.id]].append(kept[span.id])
    return scopes


def _refusals(spans: Sequence[Span]) -> dict[str, str]:
    """By model span, the error of the span around its turn, where some frameworks report a rejected call."""
    known = {span.id for span in spans}
    turns: dict[str | None, list[Span]] = defaultdict(list)
    for span in spans:
        if span.kind == "model":
            turns[span.parent].append(span)
    return {
        turns[span.id][0].id: span.error
        for span in spans
        if span.error
        and span.kind in ("agent", "other")
        and span.parent in known
        and len(turns[span.id]) == 1
    }


def _filled(span: Span, outer: Span) -> Span:
    return replace(
        span,
        inputs=span.inputs or outer.inputs,
        outputs=span.outputs or outer.outputs,
        tools=span.tools or outer.tools,
        measures=outer.measures | span.measures,
    )


class _Conversation:
    """Appends what one agent did to `steps`. A subagent's steps are nested in the step that called it."""

    def __init__(
        self, steps: list[Step], scopes: dict[str | None, list[Span]], refusals: dict[str, str]
    ) -> None:
        self._steps, self._scopes, self._refusals = steps, scopes, refusals
        self._refusal: str | None = None  # of the latest turn
        self._nesting: tuple[int, str] | None = None
        self._said: Counter[tuple[str, str]] = Counter()
        self._waiting: list[tuple[ToolCall, int]] = []
        self._blank: dict[str, int] = {}  # results whose span did not record them, by call id
        self._turn: int | None = None  # the latest assistant step

    def read(self, scope: str | None, nesting: tuple[int, str] | None = None) -> None:
        self._nesting = nesting
        for span in self._scopes.get(scope, ()):
            if span.kind == "model":
                self._model(span)
            elif span.call:
                self._tool(span, span.call)
            else:
                found = "\n".join(step.content for step in span.outputs)
                self._add(_timed(Step("event", span.error or found, name=span.name), span))
        self._refuse()

    def _refuse(self) -> None:
        """Give the latest turn's error to the call that got no result, or to those that it names."""
        error, self._refusal = self._refusal, None
        left = [call for call, turn in self._waiting if turn == self._turn] if error else []
        for call in left:
            if error and (len(left) == 1 or call.name in error):
                self._claim(call)
                self._add(Step("tool", error, name=call.name, call_id=call.id, error="tool_error"))

    def _add(self, step: Step) -> int:
        step = replace(step, source_index=None)
        if self._nesting:
            step = replace(step, parent=self._nesting[0], data=step.data | {"subagent": self._nesting[1]})
        self._steps.append(step)
        return len(self._steps) - 1

    def _model(self, span: Span) -> None:
        for step in self._unseen(span.inputs):
            self._add(step)
        self._refuse()
        if span.error:
            self._add(_timed(model_error(span.error, model=span.measures.get("model")), span))
            return
        answers = [step for step in span.outputs if step.kind == "assistant"] or [Step("assistant")]
        made = [call for step in answers for call in step.calls]
        calls = tuple(replace(call, id=call.id or f"{span.id}-{n}") for n, call in enumerate(made))
        step = replace(answers[-1], content="\n".join(s.content for s in answers if s.content), calls=calls)
        measures = dict(span.measures)
        self._turn = self._add(_timed(finished(step, measures.pop("finish_reason", None), **measures), span))
        self._refusal = self._refusals.get(span.id)
        self._waiting += [(call, self._turn) for call in calls]
        for step in span.outputs:
            if step.kind == "tool":  # run by the provider
                for result in self._answer(step):
                    self._add(result)

    def _unseen(self, inputs: Sequence[Step]) -> Iterator[Step]:
        """What a request adds to the history. The turns before the first request are given."""
        last = max((i for i, step in enumerate(inputs) if step.kind == "assistant"), default=-1)
        opening = self._turn is None and not self._said
        said: Counter[tuple[str, str]] = Counter()
        for index, step in enumerate(inputs):
            key = (step.kind, step.content)
            said[key] += 1
            if opening:
                earlier = index <= last or step.kind == "tool"
                yield replace(step, given=earlier and step.kind != "system")
            elif step.kind == "tool" and index > last:
                yield from self._answer(step)
            elif step.kind in ("system", "user") and said[key] > self._said[key]:
                yield step
        self._said |= said

    def _answer(self, result: Step) -> Iterator[Step]:
        if result.call_id in self._blank:
            index = self._blank.pop(result.call_id or "")
            self._steps[index] = replace(self._steps[index], content=result.content, error=result.error)
        elif found := self._claim(ToolCall(result.name or "", None, result.call_id or "")):
            yield replace(result, name=found[0].name, call_id=found[0].id)

    def _claim(self, ran: ToolCall) -> tuple[ToolCall, int] | None:
        """The waiting call that fits best: by id, else by name and arguments, else by name."""
        fits = [
            (call.id == ran.id, call.name == ran.name, call.arguments == ran.arguments, step, -index)
            for index, (call, step) in enumerate(self._waiting)
            if call.id == ran.id or _same_tool(call.name, ran.name) or not (ran.name or ran.id)
        ]
        if not fits or (ran.id and not ran.name and not max(fits)[0]):
            return None
        return self._waiting.pop(-max(fits)[-1])

    def _tool(self, span: Span, ran: ToolCall) -> None:
        found = self._claim(ran)
        if found is None:  # no model span recorded the call
            if self._turn is None:
                self._turn = self._add(Step("assistant", started_at=span.start))
            found = replace(ran, id=ran.id or span.id), self._turn
            turn = self._steps[self._turn]
            self._steps[self._turn] = replace(turn, calls=(*turn.calls, found[0]))
        call, step = found
        _Conversation(self._steps, self._scopes, self._refusals).read(span.id, (step, call.name))
        result = span.outputs[0] if span.outputs else Step("tool")
        if span.error:
            result = replace(result, content=result.content or span.error, error=result.error or "tool_error")
        index = self._add(_timed(replace(result, name=call.name, call_id=call.id), span))
        if not result.content:
            self._blank[call.id] = index


def _same_tool(one: str, other: str) -> bool:
    """A span may wrap the tool's name in other words, as in `running tool: get_time`."""
    name, longer = sorted((one, other), key=len)
    return one == other or (bool(name) and name in re.split(r"[^\w-]+", longer))


def _timed(step: Step, span: Span) -> Step:
    return replace(step, started_at=span.start, latency_ms=elapsed_ms(span.start, span.end))

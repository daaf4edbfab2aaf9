"""Inspect AI logs, .json or .eval: one episode for each sample and epoch."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ratchet.llm.errors import provider_stop
from ratchet.llm.wire import messages
from ratchet.llm.wire.usage import read_usage
from ratchet.recorder.importers.base import FoundEpisode
from ratchet.records import Episode, ErrorKind, Score, Step, StopReason
from ratchet.values import (
    Json,
    bounded,
    count,
    dig,
    first,
    label,
    mapping,
    moment,
    number,
    objects,
    text,
    verdict,
)

NAME = "inspect"

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ERRORS: dict[str, ErrorKind] = {
    "parsing": "invalid_arguments",
    "timeout": "timeout",
    "approval": "denied",
    "permission": "denied",
}
_LIMITS: dict[str, StopReason] = {
    "message": "max_steps",
    "token": "max_tokens",
    "time": "max_seconds",
    "working": "max_seconds",
    "cost": "max_cost",
    "context": "context_overflow",
}


def accepts(record: Json, header: Json) -> bool:
    return "epoch" in record and "target" in record and ("eval" in header or "events" in record)


def read(record: Json, header: Json) -> Iterator[FoundEpisode]:
    attachments = mapping(record.get("attachments"))
    events = objects(record.get("events") or dig(record, "transcript", "events"))
    asked = [event for event in events if event.get("event") == "model"]
    steps = _steps(_resolved(objects(record.get("messages"), "messages"), attachments), events, asked)
    model = label(dig(header, "eval", "model") or dig(record, "output", "model"))
    own = [event for event in asked if event.get("model") == model] or asked
    offered = {text(tool.get("name")): tool for event in own for tool in objects(event.get("tools"))}
    scores, measured = _scores(mapping(record.get("scores")))
    error = label(dig(record, "error", "message"))
    stop = _LIMITS.get(text(dig(record, "limit", "type")))
    if any(score.passed or score.value == 1 for score in scores):
        stop = None  # Inspect scores a sample that met its limit, and it may pass
    if error:
        stop = provider_stop(error) if asked and asked[-1].get("error") else "harness_error"
    seconds = number(record.get("total_time"))
    task = label(dig(header, "eval", "task"))
    episode = Episode(
        "",
        steps=tuple(steps),
        stop=stop,
        error=error,
        output=messages.last_answer(steps),
        scores=scores,
        tools=messages.tool_schemas(_resolved(list(offered.values()), attachments)),
        model=model,
        case_id=label(record.get("id")),
        repeat=max((count(record["epoch"]) or 1) - 1, 0),
        expected=bounded(record["target"]) or None,
        started_at=moment(record.get("started_at") or (events[0].get("timestamp") if events else None)),
        latency_ms=None if seconds is None else seconds * 1000,
        meta=bounded(mapping(record.get("metadata"))) | ({"scores": measured} if measured else {}),
        **({} if asked else _tokens(dig(record, "model_usage", model or ""))),
    )
    yield FoundEpisode(episode, f"{task} {model}")


def _resolved(value: Any, attachments: Json) -> Any:
    """Long texts are stored once, and referred to as `attachment://<hash>`."""
    if isinstance(value, str) and value.startswith(("attachment://", "tc://")):
        return attachments.get(value.partition("://")[2], value)
    if isinstance(value, dict):
        return {key: _resolved(inner, attachments) for key, inner in value.items()}
    return [_resolved(inner, attachments) for inner in value] if isinstance(value, list) else value


def _steps(listed: list[Json], events: list[Json], asked: list[Json]) -> list[Step]:
    """Messages say what was said; the events that made them say how long it took and what it cost."""
    answers = [
        (objects(dig(e, "output", "choices")) or [{}])[0] | {"event": e} for e in asked if not e.get("error")
    ]
    by_id = {text(dig(answer, "message", "id")): answer for answer in answers}
    in_order = iter(answers)
    ran = {text(event.get("id")): event for event in events if event.get("event") == "tool"}
    steps = []
    for index, message in enumerate(listed):
        for step in messages.conversation([message]):
            step = replace(step, source_index=index)
            if step.kind == "assistant" and message.get("source") == "input":
                step = replace(step, given=True)
            elif step.kind == "assistant":
                answer = by_id.get(text(message["id"]), {}) if message.get("id") else next(in_order, {})
                event = mapping(answer.get("event"))
                tokens = _tokens(dig(event, "output", "usage"))
                model, retries = label(dig(event, "output", "model")), count(event.get("retries"))
                step = _timed(step, event)
                step = messages.finished(
                    step, answer.get("stop_reason"), model=model, retries=retries, **tokens
                )
            elif step.kind == "tool":
                error = mapping(message.get("error"))
                kind = _ERRORS.get(text(error.get("type")), step.error)
                step = _timed(replace(step, error=kind), ran.get(step.call_id or "", {}))
            steps.append(step)
    return messages.named(steps)


def _timed(step: Step, event: Json) -> Step:
    seconds = number(first(event, "working_time") or dig(event, "output", "time"))
    return replace(step, started_at=moment(event.get("timestamp")), latency_ms=seconds and seconds * 1000)


def _tokens(source: Any) -> Json:
    tokens = read_usage(source, cache_in_input=True)  # versions differ on that, but the total settles it
    return tokens | {
        "input_tokens": tokens.get("input_tokens") or None,
        "cost": number(dig(source, "total_cost")),
    }


def _scores(found: Json) -> tuple[tuple[Score, ...], Json]:
    """Those that decide the outcome, and the rest. Beside a grade, F1 and the like only measure."""
    scores: list[tuple[str, Score]] = []
    grading = set()
    for scorer, score in found.items():
        value, reason = dig(score, "value"), text(dig(score, "explanation"))
        for key, grade in (mapping(value) or {"": value}).items():
            name = f"{scorer}.{key}" if key else scorer
            if (amount := _GRADES.get(text(grade), number(grade))) is not None:
                scores.append((scorer, Score(name, value=amount, reason=reason)))
            elif (passed := verdict(grade)) is not None:
                scores.append((scorer, Score(name, passed, reason=reason)))
            else:
                continue
            if number(grade) is None:
                grading.add(scorer)
    deciding = tuple(score for scorer, score in scores if scorer in grading or not grading)
    return deciding, {score.name: score.value for _, score in scores if score not in deciding}

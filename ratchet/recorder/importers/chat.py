"""Conversations in OpenAI's or Anthropic's shape: `{"messages": [...]}`, or a request with its response."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ratchet.llm.errors import ProviderError, classify, provider_stop
from ratchet.llm.wire import messages
from ratchet.llm.wire.blocks import tool_call
from ratchet.llm.wire.parameters import logged_api, parameters, request_data, usual_parameters
from ratchet.llm.wire.replies import is_reply, response_steps
from ratchet.llm.wire.streams import StreamJoiner
from ratchet.llm.wire.usage import read_usage, stated_cost, usage_of
from ratchet.metadata import StepData
from ratchet.recorder.calls import UNREADABLE, Call, Sender
from ratchet.recorder.importers.base import FoundEpisode, Note, Reading, repeat_of
from ratchet.recorder.importers.text_actions import with_text_actions
from ratchet.records import Episode, ExpectedCall, Step, message_indexes, model_error
from ratchet.text import shorten
from ratchet.values import (
    BadRecord,
    Json,
    bounded,
    dig,
    first,
    label,
    mapping,
    moment,
    number,
    objects,
    outcome,
    text,
    texts,
    unwrap,
)

NAME = "chat"

_HISTORY = ("messages", "conversation", "conversations", "trajectory", "history", "input", "contents")
_OWN_CASE = ("case_id", "task_id", "instance_id", "case", "custom_id")
_CASE = (*_OWN_CASE, "id")
# Any other plain value at the top of a record goes to the episode's meta.
_READ = {
    *(*_HISTORY, *_CASE, "system", "instructions", "response", "output", "body", "object", "model"),
    *("tools", "functions", "expected", "passed", "success", "reward", "score", "trial", "repeat"),
    *("latency_ms", "cost", "started_at", "timestamp", "created_at", "created"),
}


def _request(record: Json) -> Json:
    request = mapping(record.get("request")) or record
    request = request if "messages" in request else mapping(request.get("body")) or request
    asked = request.get("input")
    if isinstance(asked, str) and (request is not record or first(record, "response", "output") is not None):
        listed = objects(unwrap(asked))
        said = listed if listed and messages.is_message(listed[0]) else [{"role": "user", "content": asked}]
        return request | {"input": said}
    return request


def accepts(record: Json, header: Json) -> bool:
    request = _request(record)
    listed = objects(first(request, *_HISTORY))
    return "messages" in request or (bool(listed) and messages.is_message(listed[0]))


def read(record: Json, header: Json) -> Iterator[Reading]:
    request = _request(record)
    history = objects(unwrap(first(request, *_HISTORY)), "messages")
    if not history:
        raise BadRecord("it has no messages")
    prompt = messages.system_prompt(request)
    if prompt and messages.role_of(history[0]) != "system":
        history = [{"role": "system", "content": prompt}, *history]
    steps = with_text_actions(messages.conversation(history))
    response, given = _response(record), steps
    error = dig(response, "error") or record.get("error_str")  # one in `output` is part of the answer
    if not response and steps and steps[-1].kind != "assistant":
        output = record.get("output")
        response = text(output) if isinstance(output, int | float) else output
    if error:
        steps = [*steps, model_error(text(dig(error, "message") or error))]
    elif response and (isinstance(response, dict) or steps[-1].kind != "assistant"):
        answer = response_steps(response)
        if [*message_indexes(steps)][-1] != len(history) - 1 or len(answer) > 1:
            answer = [replace(step, source_index=len(history)) for step in answer]
        steps = messages.named(steps + answer)
    if sent := _sent(record, request, response):
        steps = [replace(s, data=s.data | sent) if s.kind == "assistant" else s for s in steps]
    metadata = mapping(record.get("metadata"))
    about = metadata | record
    when = first(about, "started_at", "timestamp", "created_at", "created", "startTime")
    others = {k: v for k, v in record.items() if k not in _READ and isinstance(v, str | int | float)}
    episode = Episode(
        "",
        steps=tuple(steps),
        stop=provider_stop(text(error)) if error else None,
        error=steps[-1].content if error else None,
        output=messages.last_answer(steps),
        scores=outcome(about),
        tools=messages.tool_schemas(request.get("tools") or request.get("functions")),
        model=label(first(request, "model") or dig(response, "model") or about.get("model")),
        case_id=label(first(about, *_CASE)),
        repeat=repeat_of(about),
        tags=texts(about.get("tags")),
        expected=bounded(about.get("expected")),
        expected_calls=reference_calls(about.get("expected_calls")),
        started_at=moment(when) or moment(dig(response, "created")) or steps[0].started_at,
        latency_ms=_latency_ms(about),
        cost=_cost(about, response),
        meta=others | bounded(metadata) | _user(record, request),
        **({} if response is record else read_usage(record.get("usage"))),
    )
    is_case = episode.scores or first(about, *_OWN_CASE, "expected", "expected_calls") is not None
    yield FoundEpisode(episode, call=None if is_case else _call(record, request, response, given, episode))
    yield from _notes(episode, about.get("label"), when)


def _notes(episode: Episode, said: Any, when: Any) -> Iterator[Note]:
    """`said` is the record's label."""
    if when and episode.started_at is None:
        fix = "Write times as 2026-03-14 10:00."
        yield Note("time", f"the time {text(when)[:40]!r} has no one reading, and was left out. {fix}")
    if not episode.input and (
        roles := {text(s.name) for s in episode.steps if s.kind == "event" and not s.error}
    ):
        unknown = shorten(", ".join(sorted(roles)), 80)
        yield Note("roles", f"no message is the user's. Call the roles user and assistant, not {unknown}.")
    if said not in (None, ""):
        if not episode.scores:
            fix = "If it is the right answer, call it `expected`."
            yield Note(
                "label", f"`label` holds {text(said)[:40]!r}, which says neither passed nor failed. {fix}"
            )
        elif episode.scores[0].name == "label" and episode.scores[0].value == 0:
            yield Note("0 or 1", "a `label` of 0 was read as failed. If it is a class, call it `expected`.")


def _user(record: Json, request: Json) -> Json:
    """Whom a gateway's row or its request names. Names at the top of a record are in the meta already."""
    user = label(record.get("end_user")) or (None if request is record else Sender.of(request, {}).user)
    return {"user": user} if user else {}


def _response(record: Json) -> Any:
    """A gateway may log it as it came: as JSON text, or as a stream."""
    logged = dig(record, "response", "body") or record.get("response")
    logged = logged or (record.get("body") if "request" in record else None)
    if isinstance(logged, str) and logged.startswith(("data: {", "event: ")):
        joiner = StreamJoiner()
        joiner.feed(logged.encode(errors="replace"))
        return joiner.close() | {"error": joiner.error}
    parsed = mapping(unwrap(logged))
    if is_reply(parsed) or ("request" in record and parsed.get("error")):
        return parsed
    return logged or (record if "choices" in record else None)


def _call(record: Json, request: Json, response: Any, given: list[Step], row: Episode) -> Call | None:
    """The record as one model call, if it is one: a request with the provider's response, or its error."""
    if not row.error and not is_reply(mapping(response)):
        return None
    sent = _sent(record, request, response)
    api, sender = logged_api(request, response), Sender.of(record | request, {})
    call = Call(given, sent.get("requested_model"), row.tools, sent.get("params"), api, sender)
    timing = {"started_at": row.started_at, "latency_ms": row.latency_ms}
    if row.error:
        call.fail(ProviderError(row.error, classify(row.error)), **timing)
        return call
    counted = {} if usage_of(response) else read_usage(record.get("usage"))
    try:
        call.answer(response, **timing, **counted)
    except UNREADABLE:
        return None
    call.charge(row.cost)
    return call


def _sent(record: Json, request: Json, response: object) -> StepData:
    """What the log says of the request, for each of the conversation's replies."""
    if "request" in record or "body" in record:
        return request_data(logged_api(request, response), request.get("model"), parameters(request))
    nested = mapping(unwrap(first(record, "model_parameters", "modelParameters", "params", "parameters")))
    params = usual_parameters(record | nested) or None
    return request_data(logged_api(request, response), None, params)


def _latency_ms(about: Json) -> float | None:
    if "latency_ms" in about or "duration_ms" in about:
        return number(first(about, "latency_ms", "duration_ms"))
    seconds = number(about.get("response_time")) if "call_type" in about else None  # LiteLLM
    return seconds and seconds * 1000


def _cost(about: Json, response: object) -> float | None:
    """As the log, a gateway (LiteLLM) or the provider (OpenRouter) gives it."""
    logged = first(about, "cost", "response_cost", "total_cost", "cost_usd", "total_cost_usd", "spend")
    if logged is None:
        logged = stated_cost(usage_of(mapping(response)) or usage_of(about))
    return number(dig(response, "_hidden_params", "response_cost") if logged is None else logged)


def reference_calls(listed: object) -> tuple[ExpectedCall, ...] | None:
    if listed is None:
        return None
    calls = []
    for entry in objects(listed, "reference calls"):
        given = first(entry, "arguments", "kwargs", "args", "function")
        if entry.get("compare_args") == []:  # tau2's way to accept any arguments
            given = None
        call = tool_call(entry | {"arguments": given} if "kwargs" in entry else entry)
        calls.append(ExpectedCall(call.name, None if given is None else call.arguments))
    return tuple(calls)

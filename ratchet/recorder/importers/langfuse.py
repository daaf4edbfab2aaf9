"""Langfuse: a downloaded trace, a trace from its API, or rows of traces, of observations and of scores."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.llm.wire.usage import itemized_usage
from ratchet.recorder.importers.base import Note, Reading
from ratchet.recorder.importers.scores import OUTCOMES, with_score
from ratchet.recorder.otel.conventions import named_ids
from ratchet.recorder.otel.span_kinds import as_agent, as_model, as_tool, as_whole
from ratchet.recorder.otel.spans import Span
from ratchet.values import (
    BadRecord,
    Json,
    dig,
    elapsed_ms,
    first,
    label,
    mapping,
    moment,
    number,
    objects,
    text,
    texts,
    unwrap,
)

NAME = "langfuse"


def accepts(record: Json, header: Json) -> bool:
    if "observations" in record:
        return "id" in (mapping(record.get("trace")) or record)
    if "id" in record and "timestamp" in record and "input" in record and "messages" not in record:
        return any(key in record for key in ("projectId", "project_id", "htmlPath", "bookmarked"))
    return _is_observation(record) or _is_score(record)


def _is_score(record: Json) -> bool:
    return ("dataType" in record or "data_type" in record) and "name" in record and "id" in record


def _camel_case(record: Json) -> Json:
    """The SDK and the bulk export write the API's names with underscores."""
    return {re.sub("_(.)", lambda match: match[1].upper(), key): value for key, value in record.items()}


def _is_observation(record: Json) -> bool:
    names = (("traceId", "startTime"), ("trace_id", "start_time"))
    return "id" in record and "type" in record and any(a in record and b in record for a, b in names)


def read(record: Json, header: Json) -> Iterator[Reading]:
    if _is_score(record):
        yield _score(_camel_case(record))
        return
    if _is_observation(record):
        yield _observation(record, None)
        return
    trace = mapping(record.get("trace")) or record
    if not (trace_id := label(trace.get("id"))):
        raise BadRecord("the trace has no id")
    yield _root(trace, trace_id)
    for position, observation in enumerate(
        objects(record.get("observations") or trace.get("observations")), 1
    ):
        try:
            yield _observation(observation, trace_id)
        except BadRecord as error:
            yield BadRecord(f"{error} (observation {position})")


def _scored(span: Span, score: Json, outcomes: tuple[str, ...] = OUTCOMES) -> Span:
    given = score.get("stringValue") or score.get("value")
    if (
        re.search("feedback|thumb", text(score.get("name")).lower())
        and number(score.get("value")) is not None
    ):
        given = score["value"]  # the number behind a category
    return with_score(span, text(score.get("name")), given, text(score.get("comment")), outcomes)


def _score(row: Json) -> Span | Note:
    """A span that holds only the score, so that it joins its trace whenever either is imported."""
    subject = _camel_case(mapping(unwrap(row.get("subject"))))
    about = {text(subject.get("kind")): subject.get("id")}
    trace = label(row.get("traceId") or subject.get("traceId") or about.get("trace"))
    if not trace and not subject and not row.get("sessionId"):
        raise BadRecord("the score names no trace. Export scores with the field group `subject`")
    if not trace:
        return Note("score", "scores of whole sessions or experiments were not read.")
    observation = label(row.get("observationId") or about.get("observation"))
    return _scored(Span(trace, f"score {text(row['id'])}", observation, kind="other"), row)


def _labelled(span: Span, row: Json) -> Span:
    meta = named_ids(session=first(row, "sessionId", "session_id"), user=first(row, "userId", "user_id"))
    return replace(span, tags=texts(unwrap(row.get("tags"))), meta=meta)


def _root(trace: Json, trace_id: str) -> Span:
    span = Span(
        trace_id, f"trace {trace_id}", name=text(trace.get("name")), start=moment(trace.get("timestamp"))
    )
    span = _labelled(span, trace)
    for score in objects(trace.get("scores")):
        span = _scored(span, score, () if score.get("observationId") else OUTCOMES)
    return as_whole(span, trace.get("input"), trace.get("output"))


def _observation(source: Json, trace_id: str | None) -> Span:
    row = _camel_case(source)
    trace_id, span_id = trace_id or label(row.get("traceId")), label(row.get("id"))
    if not trace_id or not span_id:
        raise BadRecord("an observation has no id or no traceId")
    span = Span(
        trace_id,
        span_id,
        label(row.get("parentObservationId")),
        text(row.get("name")),
        start=moment(row.get("startTime")),
        end=moment(row.get("endTime")),
        error=(text(row.get("statusMessage")) or "error") if row.get("level") == "ERROR" else None,
    )
    kind, given, output = text(row.get("type")).upper(), row.get("input"), row.get("output")
    span, is_root = _labelled(span, row), not span.parent or row.get("isRootObservation") is True
    if is_root and kind in ("SPAN", "CHAIN", "AGENT") and (given or output):
        return as_whole(span, given, output)
    if kind == "TOOL":
        return as_tool(span, span.name, "", given, output)
    if kind in ("AGENT", "RETRIEVER"):
        return as_agent(replace(span, kind="agent" if kind == "AGENT" else "retriever"), given, output)
    if kind != "GENERATION":
        return span
    given = unwrap(given)
    tools = messages.tool_schemas(mapping(given).get("tools"))
    if offered := [
        m["content"] for m in objects(given) if _is_definition(m)
    ]:  # as its LangChain handler does
        tools, given = messages.tool_schemas(offered), [m for m in objects(given) if not _is_definition(m)]
    measures = itemized_usage(mapping(unwrap(row.get("usageDetails"))) or mapping(row.get("usage"))) | {
        "model": label(first(row, "model", "providedModelName")),
        "cost": number(first(row, "totalCost", "calculatedTotalCost") or dig(row, "costDetails", "total"))
        or None,
        "first_token_ms": elapsed_ms(span.start, moment(row.get("completionStartTime"))),
    }
    settings = {name: unwrap(value) for name, value in mapping(unwrap(row.get("modelParameters"))).items()}
    return as_model(span, messages.request_steps(given), output, tools, measures, mapping(given) | settings)


def _is_definition(message: Json) -> bool:
    content = mapping(message.get("content"))
    described = "function" in content or "input_schema" in content
    return message.get("role") == "tool" and described and "tool_call_id" not in message

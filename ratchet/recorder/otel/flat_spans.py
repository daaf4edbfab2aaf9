"""OpenTelemetry spans as plain objects, the way SDKs, console exporters and Phoenix write them."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from ratchet.recorder.otel.conventions import interpret
from ratchet.recorder.otel.spans import Span
from ratchet.values import (
    BadRecord,
    Json,
    dig,
    first,
    mapping,
    moment,
    objects,
    text,
    unwrap,
)

NAME = "otel"

_SPAN_ID = ("span_id", "spanId", "context.span_id")
_GROUPS = ("llm", "gen_ai", "openinference", "tool", "input", "output", "session", "user", "enduser")
_WHOLE = ("value", "messages", "arguments", "result", "json_schema", "parameters", "definitions")


def accepts(record: Json, header: Json) -> bool:
    named = any(key in record for key in _SPAN_ID) or "span_id" in mapping(record.get("context"))
    return named and "messages" not in record


def read(record: Json, header: Json) -> Iterator[Span]:
    record = mapping(record.get("context")) | record
    trace = _id(first(record, "trace_id", "traceId", "context.trace_id") or header.get("trace_id"), 16)
    span_id = _id(first(record, *_SPAN_ID), 8)
    if not trace or not span_id:
        raise BadRecord(f"a span has no {'span' if trace else 'trace'} id")
    parent = first(record, "parent_span_id", "parentSpanId", "parent_id") or dig(record, "parent", "span_id")
    attributes = {key[11:]: value for key, value in record.items() if key.startswith("attributes.")}
    attributes |= mapping(unwrap(record.get("attributes")))
    if "span_kind" in record:
        attributes.setdefault("openinference.span.kind", record["span_kind"])
    listed = objects(first(record, "events", "span_events"))
    events = [(text(first(e, "name", "event_name")), mapping(e.get("attributes"))) for e in listed]
    span = Span(
        trace,
        span_id,
        _id(parent, 8),
        text(record.get("name")),
        start=moment(first(record, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")),
        end=moment(first(record, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")),
        error=_error(record, dict(events).get("exception", {})),
    )
    flat: Json = {}
    for key, value in (mapping(dig(record, "resource", "attributes")) | attributes).items():
        flat.update(_flattened(key, value) if key.partition(".")[0] in _GROUPS else [(key, value)])
    yield interpret(span, flat, events)


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Some exporters turn dotted names into nested objects."""
    whole = key.rpartition(".")[2] in _WHOLE or key in ("gen_ai.prompt", "gen_ai.completion", "gen_ai.output")
    if isinstance(value, dict) and not whole:
        for name, inner in value.items():
            yield from _flattened(f"{key}.{name}", inner)
    elif key.startswith("llm.") and objects(value) and not whole:
        for index, inner in enumerate(value):
            yield from _flattened(f"{key}.{index}", inner)
    elif value is not None:
        yield key, value


def _id(value: Any, size: int) -> str | None:
    """Hex, from hex, an integer or the base64 that protobuf's JSON mapping gives."""
    if isinstance(value, int):
        value = f"{value:0{size * 2}x}"
    found = text(value).removeprefix("0x")
    if re.fullmatch(r"[A-Za-z0-9+/]{22}==|[A-Za-z0-9+/]{11}=", found):
        found = base64.b64decode(found).hex()
    if not found.strip("0"):
        return None
    return found.lower() if re.fullmatch("[0-9A-Fa-f]+", found) else found


def _error(record: Json, exception: Json) -> str | None:
    status = mapping(record.get("status"))
    code = text(first(status, "code", "status_code") if status else first(record, "status_code", "status"))
    if code != "2" and not code.upper().endswith("ERROR"):
        return None
    raised = ": ".join(
        text(exception[key]) for key in ("exception.type", "exception.message") if key in exception
    )
    return text(first(status, "message", "description") or record.get("status_message")) or raised or "error"

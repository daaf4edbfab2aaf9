"""What a span's attributes mean, under OpenTelemetry's GenAI conventions (old and new), OpenInference,
OpenLLMetry and the frameworks that add names of their own. For each thing, the first name present wins."""

from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.llm.wire.blocks import content_text
from ratchet.llm.wire.usage import itemized_usage, span_usage
from ratchet.recorder.otel.span_kinds import as_agent, as_model, as_tool, as_whole, content_in
from ratchet.recorder.otel.spans import Span, SpanKind
from ratchet.records import Score, Step, ToolSchema, known_sum
from ratchet.values import (
    Json,
    first,
    label,
    mapping,
    number,
    objects,
    text,
    texts,
    unwrap,
    verdict,
)

_KIND = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
    "langfuse.observation.type",
    "langsmith.span.kind",
    "mlflow.spanType",
)
_KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(("llm", "chat", "call_llm", "text_completion", "completion", "generation"), "model"),
    **dict.fromkeys(("generate_content", "chat_model"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent", "chain", "workflow", "invoke_workflow"), "agent"),
    **dict.fromkeys(("retriever", "retrieval"), "retriever"),
}
_INPUT = ("input.value", "traceloop.entity.input", "langfuse.observation.input", "mlflow.spanInputs")
_OUTPUT = (
    "gen_ai.output",
    "output.value",
    "traceloop.entity.output",
    "langfuse.observation.output",
    "mlflow.spanOutputs",
    "final_result",
)
_HISTORY = ("gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages", "gcp.vertex.agent.llm_request")
_ANSWER = ("gen_ai.output.messages", "gen_ai.completion", "gcp.vertex.agent.llm_response")
_TOOL = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.args",
    "tool_arguments",
    "ai.toolCall.args",
    "gcp.vertex.agent.tool_call_args",
    *_INPUT,
)
_RESULT = ("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result", "gcp.vertex.agent.tool_response")
_MODEL = (
    "gen_ai.response.model",
    "llm.model_name",
    "gen_ai.request.model",
    "ai.model.id",
    "langfuse.observation.model.name",
)
_SETTINGS = ("input.value", "llm.invocation_parameters", "langfuse.observation.model.parameters")
_META = {
    "session": ("gen_ai.conversation.id", "session.id"),
    "user": (
        *("user.id", "enduser.id", "enduser.pseudo.id", "user.hash", "langfuse.user.id", "gen_ai.user"),
        *("langsmith.metadata.user_id", "traceloop.association.properties.user_id", "llm.user"),
        *("ai.telemetry.metadata.userId", "gen_ai.request.user"),
    ),
    "agent": ("gen_ai.agent.name", "agent.name"),
    "service": ("service.name",),
}
_SIDES = ("input", "output")
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def interpret(span: Span, attributes: Json, events: list[tuple[str, Json]]) -> Span:
    """The span, with what its attributes and events say."""
    logged = objects(unwrap(attributes.get("events")))
    events = events + [(text(event.get("event.name")), event) for event in logged]
    for name, details in events:
        if name.startswith(("gen_ai.content.", "gen_ai.client.inference.")):
            attributes = details | attributes
    tags = unwrap(first(attributes, "tag.tags", "langfuse.trace.tags"))
    failed = attributes.get("langfuse.observation.level") == "ERROR"
    reported = (attributes.get("langfuse.observation.status_message") or "error") if failed else None
    span = replace(
        span,
        kind=_kind(span.name, attributes),
        error=span.error or label(attributes.get("error.type") or reported),
        scores=_scores(attributes, events),
        case_id=label(attributes.get("ratchet.case_id")),
        tags=texts(tags),
        meta=named_ids(**{key: first(attributes, *names) for key, names in _META.items()}),
    )
    if span.kind == "model":
        return _model(span, attributes, events)
    if span.kind == "tool":
        said = dict(events)
        arguments = first(attributes, *_ARGUMENTS) or mapping(said.get("gen_ai.tool.message")).get("content")
        result = first(attributes, *_RESULT, *_OUTPUT)
        result = mapping(said.get("gen_ai.choice")).get("message") if result is None else result
        name = label(first(attributes, *_TOOL)) or span.name.removeprefix("execute_tool ")
        return as_tool(span, name, text(first(attributes, *_CALL_ID)), arguments, result)
    if not span.parent or attributes.get("langfuse.internal.is_app_root"):
        asked, answer = (
            first(attributes, f"langfuse.trace.{side}", f"langfuse.observation.{side}") for side in _SIDES
        )
        if asked or answer:
            return as_whole(span, asked, answer)
    if span.kind == "other":
        return span
    return as_agent(span, first(attributes, *_HISTORY, *_INPUT), first(attributes, *_ANSWER, *_OUTPUT))


def named_ids(**ids: Any) -> Json:
    """Those that are known, for a span's meta. The `user` puts one person's episodes in one split."""
    return {key: found for key, given in ids.items() if (found := label(given))}


def _kind(name: str, attributes: Json) -> SpanKind:
    if attributes.get("gen_ai.tool.name") in ("(merged)", "(merged tools)"):  # a summary of parallel calls
        return "other"
    stated = [text(attributes[key]).strip('"').lower() for key in _KIND if key in attributes]
    if kind := next((_KINDS[word] for word in stated if word in _KINDS), None):
        return kind
    if "embed" in " ".join([*stated, name.lower()]):
        return "other"
    if first(attributes, *_TOOL[:3]):
        return "tool"
    if "ai.operationId" in attributes:
        return "model" if ".do" in text(attributes["ai.operationId"]) else "agent"
    if not stated and first(attributes, *_MODEL, "gen_ai.prompt.0.role", "gen_ai.prompt.0.content"):
        return "model"
    return "agent" if "agent_name" in attributes and "final_result" in attributes else "other"


def _scores(attributes: Json, events: list[tuple[str, Json]]) -> tuple[Score, ...]:
    judged = [
        (
            e.get("gen_ai.evaluation.name"),
            e.get("gen_ai.evaluation.score.label"),
            e.get("gen_ai.evaluation.explanation"),
        )
        for name, e in events
        if name == "gen_ai.evaluation.result"
    ]
    return tuple(
        Score(label(name) or "evaluation", passed, reason=text(reason))
        for name, said, reason in [*judged, ("passed", attributes.get("ratchet.passed"), "")]
        if (passed := verdict(said)) is not None
    )


def _numbered(attributes: Json, prefix: str, inner: str = "") -> list[Json]:
    """The objects of a list that was flattened to `prefix.0.inner.key`."""
    entries: dict[int, Json] = defaultdict(dict)
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal() and len(index) < 9:
                entries[int(index)][rest.removeprefix(inner)] = value
    return [entries[index] for index in sorted(entries)]


def _flat_messages(attributes: Json, *prefixes: str) -> list[Json]:
    found = next(filter(None, (_numbered(attributes, prefix, "message.") for prefix in prefixes)), [])
    for message in found:
        calls = _numbered(message, "tool_calls.", "tool_call.")
        if legacy := first(message, "function_call_name", "function_call.name"):
            arguments = first(message, "function_call_arguments_json", "function_call.arguments")
            calls.append({"name": legacy, "arguments": arguments})
        message["tool_calls"] = [{k.removeprefix("function."): v for k, v in call.items()} for call in calls]
        message.setdefault("role", "user" if "input" in prefixes[0] else "assistant")
        message["content"] = content_in(message.get("content")) or _numbered(
            message, "contents.", "message_content."
        )
    return found


def _model(span: Span, attributes: Json, events: list[tuple[str, Json]]) -> Span:
    logged = [
        {"role": _MESSAGE_EVENTS[name]}
        | event
        | {
            "content": content_in(event.get("content")),
            "tool_calls": objects(unwrap(event.get("tool_calls"))),
        }
        for name, event in events
        if name in _MESSAGE_EVENTS
    ]
    history = _flat_messages(attributes, "llm.input_messages.", "gen_ai.prompt.") or logged
    inputs = messages.request_steps(first(attributes, *_HISTORY) or history or first(attributes, *_INPUT))
    if prompt := attributes.get("gen_ai.system_instructions"):
        inputs = [Step("system", content_text(content_in(prompt))), *inputs]
    choice = dict(events).get("gen_ai.choice", {})
    answer = first(attributes, *_ANSWER)
    answer = answer or _flat_messages(attributes, "llm.output_messages.", "gen_ai.completion.")
    answer = answer or choice.get("message") or first(attributes, *_OUTPUT)
    if "ai.response.text" in attributes or "ai.response.toolCalls" in attributes:
        calls = unwrap(attributes.get("ai.response.toolCalls"))
        answer = {"content": attributes.get("ai.response.text"), "tool_calls": calls}
    reason = unwrap(first(attributes, "gen_ai.response.finish_reasons", "llm.finish_reason"))
    parts = [number(attributes.get(f"gen_ai.usage.{side}_cost")) for side in ("input", "output")]
    cost = number(first(attributes, "gen_ai.usage.cost", "llm.cost.total", "operation.cost"))
    waited = number(
        first(attributes, "gen_ai.response.time_to_first_chunk", "gen_ai.server.time_to_first_token")
    )
    if cost is None and (costs := mapping(unwrap(attributes.get("langfuse.observation.cost_details")))):
        cost = number(costs["total"]) if "total" in costs else known_sum(map(number, costs.values()))
    itemized = itemized_usage(mapping(unwrap(attributes.get("langfuse.observation.usage_details"))))
    measures = (itemized or span_usage(attributes)) | {
        "model": label(first(attributes, *_MODEL)),
        "finish_reason": label(reason[0] if isinstance(reason, list) and reason else reason or None)
        or label(choice.get("finish_reason")),
        "cost": sum(filter(None, parts)) if cost is None and None not in parts else cost,
        "first_token_ms": waited and waited * 1000,
    }
    return as_model(span, inputs, answer, _tools(attributes), measures, _settings(attributes))


def _settings(attributes: Json) -> Json:
    """The request's model and parameters, among other things."""
    settings = {
        name.removeprefix("gen_ai.request."): unwrap(value)
        for name, value in attributes.items()
        if name.startswith("gen_ai.request.")
    }
    if "stop_sequences" in settings:  # the conventions' name, whatever the API's is
        settings["stop"] = settings.pop("stop_sequences")
    for name in _SETTINGS:
        settings |= mapping(unwrap(attributes.get(name)))
    return settings


def _tools(attributes: Json) -> tuple[ToolSchema, ...]:
    listed = [unwrap(entry.get("json_schema")) for entry in _numbered(attributes, "llm.tools.", "tool.")]
    offered = unwrap(first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools"))
    listed += map(unwrap, offered) if isinstance(offered, list) else ()
    return messages.tool_schemas(listed or _numbered(attributes, "llm.request.functions."))

"""Makes a span a model call, a tool call or an agent, from what any kind of trace says of it."""

from typing import Any

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.llm.wire.blocks import is_blocks, result_step
from ratchet.llm.wire.parameters import logged_api, request_data, usual_parameters
from ratchet.llm.wire.replies import response_steps
from ratchet.recorder.otel.spans import Span
from ratchet.records import Step, ToolCall, ToolSchema
from ratchet.values import (
    Json,
    bounded,
    first,
    mapping,
    objects,
    text,
    unwrap,
)

_REQUEST_NAMES = ("question", "query", "user_input", "user_message", "message", "input", "prompt", "request")
_ANSWER_NAMES = ("answer", "final_answer", "final_output", "response", "reply", "output", "result")


def as_model(
    span: Span, inputs: list[Step], answer: Any, tools: tuple[ToolSchema, ...], measures: Json, settings: Json
) -> Span:
    """`settings` holds whatever the trace has of the request's model and parameters."""
    body = unwrap(answer)
    if objects(body) and all("tool.name" in call for call in objects(body)):
        body = {"tool_calls": body}
    outputs = response_steps(body) if answer else []
    if isinstance(answer, str) and [step.content for step in outputs] == [text(body)]:
        outputs = [Step("assistant", answer)]  # JSON that the model wrote, kept as it was written
    sent = request_data(logged_api(settings, body), settings.get("model"), usual_parameters(settings) or None)
    outputs = [replace(s, data=s.data | sent) if s.kind == "assistant" else s for s in outputs]
    if (prompt := mapping(body).get("instructions")) and not any(step.kind == "system" for step in inputs):
        inputs = [Step("system", text(prompt)), *inputs]
    return replace(
        span,
        kind="model",
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        tools=tools or messages.tool_schemas(mapping(body).get("tools")),
        measures={name: value for name, value in measures.items() if value is not None},
    )


def as_tool(span: Span, name: str, call_id: str, arguments: Any, result: Any) -> Span:
    given = unwrap(arguments)
    if isinstance(given, dict) and given.keys() in ({"args", "kwargs"}, {"input"}):  # a decorator's wrapping
        inner = unwrap(first(given, "kwargs", "input"))
        given = inner if isinstance(inner, dict) else given
    if not isinstance(given, dict):
        given = None if arguments is None else {"input": given}
    body = unwrap(result)
    wrapped = mapping(body)
    if wrapped.get("type") == "tool" or is_blocks(wrapped.get("content")):  # LangChain or MCP
        step = result_step(mapping(wrapped.get("data")) or wrapped)
    else:
        step = result_step({"content": body if isinstance(body, str) else content_in(result)})
    name = name.removeprefix("running tool: ").removeprefix("execute_tool ")
    call = ToolCall(name, bounded(given), call_id or text(wrapped.get("tool_call_id")))
    return replace(span, kind="tool", call=call, outputs=(step,))


def as_agent(span: Span, asked: Any, answer: Any) -> Span:
    """Only the request and the final answer matter: the spans inside tell the rest."""
    inputs = [step for step in messages.request_steps(asked) if step.kind == "user"][-1:]
    said = [step for step in messages.request_steps(answer) if step.content][-1:]
    return replace(span, inputs=tuple(inputs), outputs=tuple(Step("assistant", s.content) for s in said))


def as_whole(span: Span, asked: Any, answer: Any) -> Span:
    """A trace's root, which holds the arguments and the result of the application's own function."""
    span = replace(span, kind="agent", is_whole=True)
    return as_agent(span, _main_value(asked, _REQUEST_NAMES), _main_value(answer, _ANSWER_NAMES))


def _main_value(value: Any, names: tuple[str, ...]) -> Any:
    """The only value, or else the text under one of these names."""
    fields = mapping(unwrap(value))
    if fields.keys() == {"args", "kwargs"}:
        by_position = fields["args"] if isinstance(fields["args"], list) else []
        fields = {names[0]: by_position[0]} if by_position else mapping(fields["kwargs"])
    if "messages" in fields or messages.is_message(fields):
        return fields
    named = (fields[name] for name in names if isinstance(fields.get(name), str))
    return next(iter(fields.values()) if len(fields) == 1 else named, value)


def content_in(value: Any) -> Any:
    """Attributes hold only text, so a list of blocks arrives as JSON."""
    inner = unwrap(value)
    marks = {"type", "text", "toolUse", "toolResult"}
    blocks = isinstance(inner, list) and inner and all(not marks.isdisjoint(mapping(b)) for b in inner)
    return inner if blocks else value

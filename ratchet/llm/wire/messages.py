"""Messages to steps.

Traces quote messages in the shape of whichever provider or framework made them, so one reader takes them
all: OpenAI chat and Responses, Anthropic, Gemini, Bedrock, LangChain and OpenTelemetry's GenAI parts.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from ratchet.llm.wire.blocks import (
    block_steps,
    content_text,
    is_item,
    is_reply_block,
    is_result,
    result_step,
    tool_call,
)
from ratchet.llm.wire.results import result_error
from ratchet.llm.wire.usage import read_usage
from ratchet.llm.wire.written import with_written_calls
from ratchet.records import Step, StepKind, ToolSchema, pair_calls
from ratchet.values import BadRecord, Json, bounded, dig, first, label, mapping, moment, objects, text, unwrap

_ROLES: dict[str, StepKind] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "agent", "bot", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "function_response"), "tool"),
}
_CHAT_KEYS = {"role", "content", "name", "tool_calls", "tool_call_id", "function_call"}
_CUT_OFF = ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded")
SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema", "params"),
    *("parameters_json_schema", "parametersJsonSchema"),
)


def tool_schemas(source: Any) -> tuple[ToolSchema, ...]:
    found = []
    for tool in offered_tools(unwrap(source)):
        shape = bounded(mapping(unwrap(first(tool, *SCHEMA_KEYS))))
        if text(shape.get("type")).isupper():
            shape = _json_schema(shape)
        found.append(ToolSchema(text(tool["name"]), text(first(tool, "description", "doc")), shape))
    return tuple(found)


def offered_tools(tools: Any) -> Iterator[Json]:
    """The part of each tool that holds its name and description. Gemini and namespaces group them."""
    for entry in [tools] if isinstance(tools, dict) else objects(tools):
        if group := first(entry, "functionDeclarations", "function_declarations", "tools"):
            yield from offered_tools(group)
        elif (tool := mapping(first(entry, "function", "custom")) or entry).get("name"):
            yield tool


def _json_schema(schema: Json) -> Json:
    """Gemini's own kind of schema has its types in capitals, and its SDK writes keywords with underscores."""
    plain: Json = {}
    for key, value in schema.items():
        name = re.sub("_(.)", lambda match: match[1].upper(), key)
        if name == "properties":
            value = {argument: _json_schema(mapping(part)) for argument, part in mapping(value).items()}
        elif name == "anyOf":
            value = list(map(_json_schema, objects(value)))
        elif name == "items":
            value = _json_schema(mapping(value))
        plain[name] = value
    nullable = plain.pop("nullable", False)
    if kind := text(plain.get("type")).lower():
        plain["type"] = [kind, "null"] if nullable else kind
    return plain


def finished(step: Step, reason: Any, **fields: Any) -> Step:
    """An assistant step with what the provider said about it."""
    finish = label(reason) or step.finish_reason
    cut = finish is not None and finish.lower() in _CUT_OFF
    known = {name: value for name, value in fields.items() if value is not None}
    return replace(step, finish_reason=finish, error="truncated" if cut else step.error, **known)


def role_of(message: Json) -> StepKind | None:
    role = first(message, "role", "from", "type")
    if role is None and "parts" in message:  # Gemini lets a user's go unsaid
        return "user"
    return _ROLES.get(role.strip().lower()) if isinstance(role, str) else None


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return role_of(value) is not None or is_item(value) or value.get("type") == "constructor"


def message_steps(message: Json) -> list[Step]:
    role, content = message.get("role"), message.get("content")
    is_text = content is None or isinstance(content, str)
    if message.keys() <= _CHAT_KEYS and is_text and not message.get("function_call"):
        # Most messages are OpenAI's plain ones, and an import reads millions.
        said, calls = content or "", message.get("tool_calls")
        if role == "assistant" and calls:
            return [Step(role, said, tuple(map(tool_call, objects(calls, "tool_calls"))))]
        if role in ("user", "assistant", "system"):
            return [Step(role, said)]
        if role == "tool":
            name, call_id = label(message.get("name")), label(message.get("tool_call_id"))
            return [Step(role, said, name=name, call_id=call_id, error=result_error(said))]
    if "role" not in message and isinstance(inner := first(message, "kwargs", "data"), dict):  # LangChain
        path = message.get("id")
        sort = (
            text(path[-1]).removesuffix("Message") if isinstance(path, list) and path else message.get("type")
        )
        message = {"type": sort} | inner
    kind = role_of(message)
    if kind is None:
        if first(message, "role", "from") in ("function_call", "tool_call"):  # as LLaMA-Factory writes calls
            made = unwrap(first(message, "content", "value"))
            return [Step("assistant", calls=tuple(map(tool_call, objects(made) or [mapping(made)])))]
        if role and isinstance(role, str):
            return [Step("event", content_text(content), name=role)]
        if "type" not in message:
            raise BadRecord("a message has no role")
        return list(block_steps("assistant", [message]))  # an item of the Responses API
    content = first(message, "content", "parts", "value", "text")
    content = content or message.get("refusal") or dig(message, "audio", "transcript") or content
    if kind == "tool" and not (isinstance(content, list) and any(map(is_result, objects(content)))):
        return [result_step(message if "content" in message else message | {"content": content})]
    steps = list(block_steps(kind, content)) if isinstance(content, list) else [Step(kind, text(content))]
    if kind != "assistant":
        return steps
    steps = steps or [Step(kind)]
    extra = mapping(message.get("additional_kwargs"))
    listed = objects(message.get("tool_calls") or extra.get("tool_calls"), "tool_calls")
    legacy = mapping(message.get("function_call") or extra.get("function_call"))
    if any(legacy.values()):  # Snowflake sends a blank one with every reply
        listed = listed or [legacy]
    if listed and not any(step.calls for step in steps):
        steps[-1] = replace(steps[-1], kind="assistant", calls=tuple(map(tool_call, listed)))
    if thought := first(message, "reasoning_content", "reasoning"):
        steps[0] = replace(steps[0], data={"reasoning": text(thought)})
    if not message.keys().isdisjoint(("usage", "finish_reason", "stop_reason", "model")):
        reason, model = first(message, "finish_reason", "stop_reason"), label(message.get("model"))
        steps[-1] = finished(steps[-1], reason, model=model, **read_usage(message.get("usage")))
    return steps


def conversation(messages: Sequence[Json]) -> list[Step]:
    """The steps of a list of messages, each knowing its position in that list."""
    steps: list[Step] = []
    joinable = False
    for index, message in enumerate(messages):
        try:
            found = message_steps(message)
        except BadRecord as error:
            raise BadRecord(f"{error} (message {index})") from None
        if "timestamp" in message:
            found = [replace(step, started_at=moment(message["timestamp"])) for step in found]
        item = "role" not in message and role_of(message) is None
        for step in found:
            if step.kind == "assistant" and joinable and (item or not (steps[-1].content or steps[-1].calls)):
                step = joined(steps.pop(), step)  # the Responses API splits one turn into several items
            steps.append(step if len(steps) == index else replace(step, source_index=index))
            joinable = step.kind == "assistant" and "type" in message
    return named(with_written_calls(steps))


def joined(earlier: Step, later: Step) -> Step:
    """Two pieces of an assistant's turn as one."""
    data = earlier.data | later.data
    if "reasoning" in earlier.data and "reasoning" in later.data:
        data["reasoning"] = f"{earlier.data['reasoning']}\n{later.data['reasoning']}"
    if "items" in earlier.data and "items" in later.data:
        data["items"] = earlier.data["items"] + later.data["items"]
    return replace(
        later, content=earlier.content + later.content, calls=earlier.calls + later.calls, data=data
    )


def named(steps: list[Step]) -> list[Step]:
    """The steps, with each result carrying the name of the tool that it answers."""
    if any(step.kind == "tool" and not step.name for step in steps):
        for call, _, result in pair_calls(steps):
            if result is not None and not steps[result].name:
                steps[result] = replace(steps[result], name=call.name)
    return steps


def request_steps(request: Any) -> list[Step]:
    """What a model or an agent was given, from a request body, messages or plain text."""
    body = unwrap(request)
    prompt = None
    if isinstance(body, dict) and not is_message(body):
        prompt = system_prompt(body)
        body = first(body, "messages", "contents", "input", "prompt")
    if isinstance(body, list) and len(body) == 1 and isinstance(body[0], list):  # a batch of one
        body = body[0]
    listed = [body] if isinstance(body, dict) else objects(body)
    if listed and any(map(is_message, listed)):
        steps = conversation([message for message in listed if is_message(message)])
    elif isinstance(body, str) or body == []:
        steps = [Step("user", text(body))] if body else []
    else:
        steps = [Step("user", text(request))] if unwrap(request) else []
    return [Step("system", prompt), *steps] if prompt else steps


def system_prompt(request: Json) -> str:
    """The one that a request holds apart from its messages."""
    prompt = first(request, "system", "instructions", "systemInstruction", "system_instruction")
    prompt = prompt or dig(request, "config", "system_instruction")
    return content_text(dig(prompt, "parts") or prompt or "")


def reply_steps(content: Any) -> list[Step]:
    """The steps of a reply that is a list of messages, a list of blocks or plain text."""
    if isinstance(content, list) and content and all(map(is_message, content)):
        return [replace(step, source_index=None) for step in conversation(content)]
    blocks = any(map(is_reply_block, objects(content)))
    return list(block_steps("assistant", content)) if blocks else [Step("assistant", text(content))]


def last_answer(steps: Sequence[Step]) -> str | None:
    answers = (s for s in reversed(steps) if s.kind == "assistant" and not s.data.get("subagent"))
    return next((step.content for step in answers if step.content), None)

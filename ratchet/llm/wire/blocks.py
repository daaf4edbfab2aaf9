"""The parts of a message: text, thinking, tool calls and their results, in any provider's shape."""

from collections.abc import Iterator
from typing import Any

from ratchet.llm import jsontext
from ratchet.llm.wire.results import result_error
from ratchet.metadata import StepData
from ratchet.records import Step, StepKind, ToolCall
from ratchet.text import shorten
from ratchet.values import BadRecord, Json, bounded, dig, first, label, mapping, objects, text

_CALLS = (
    *("tool_use", "tool_call", "tool-call", "function_call", "custom_tool_call"),
    *("server_tool_use", "mcp_tool_use"),
)
_RESULTS = ("tool_result", "tool-result", "tool_call_response", "_call_output", "tool_search_output")
_TYPED_RESULTS = ("text", "json", "content", "error-text", "error-json")  # Vercel's {type, value}
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_TEXTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
_MEDIA = ("image", "image_url", "input_image", "document")
# Gemini's and Bedrock's parts have no type. Their one key says what they are.
_UNTYPED = {
    **dict.fromkeys(("functionCall", "toolUse", "toolCall", "executableCode"), "tool_use"),
    **dict.fromkeys(("functionResponse", "toolResult", "toolResponse", "codeExecutionResult"), "tool_result"),
}
# Google's SDKs and servers take either spelling.
_CAMEL_CASE = {
    "function_call": "functionCall",
    "function_response": "functionResponse",
    "tool_call": "toolCall",
    "tool_response": "toolResponse",
    "executable_code": "executableCode",
    "code_execution_result": "codeExecutionResult",
    "inline_data": "inlineData",
    "thought_signature": "thoughtSignature",
}
_LONGEST_KEPT = 2000  # characters of a string in an unknown item, which may be encrypted state or a file


def read_call(name: str, arguments: Any, call_id: str = "") -> ToolCall:
    """Arguments may be an object, sloppy JSON, JSON encoded twice, or nothing. What is cut off stays raw."""
    value = arguments
    try:
        while isinstance(value, str) and value.strip():
            value = jsontext.parse_whole(value)
    except ValueError:
        return ToolCall(name, None, call_id, arguments)
    if isinstance(value, dict):
        return ToolCall(name, value if isinstance(arguments, str) else bounded(value), call_id)
    if value is None or isinstance(value, str):
        return ToolCall(name, {}, call_id)
    return ToolCall(name, None, call_id, text(arguments))


def tool_call(source: Json) -> ToolCall:
    inner = source["function"] if isinstance(source.get("function"), dict) else source.get("custom", source)
    inner = mapping(inner)
    name = first(inner, "name", "function", "toolName", "tool_name", "tool.name")
    if name is None and "arguments" in inner and "id" in source:
        name = ""  # the model's mistake, which counts as a call to an unknown tool
    if not isinstance(name, str):
        raise BadRecord("a tool call has no name")
    given = first(inner, "arguments", "input", "args", "parameters", "tool.args")
    call = read_call(
        name, given, text(first(source, "call_id", "id", "toolUseId", "toolCallId", "tool_call_id"))
    )
    if call.arguments is None and source.get("type") in ("custom", "custom_tool_call"):  # free text by design
        return ToolCall(name, {"input": text(given)}, call.id)
    return call


def content_text(content: Any) -> str:
    """The text of a result or a prompt, which may be a list of typed blocks."""
    return "\n".join(map(_block_text, content)) if is_blocks(content) else text(content)


def split_content(content: Any) -> tuple[str, str]:
    """The answer and the thinking in a chat reply's content, which Mistral sends as a list of typed parts."""
    if not isinstance(content, list):
        return text(content), ""
    said = "".join(part if isinstance(part, str) else text(dig(part, "text")) for part in content)
    return said, "".join(split_content(part.get("thinking"))[0] for part in objects(content))


def is_blocks(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and all(map(_is_block, content))


def _is_block(block: Any) -> bool:
    return isinstance(block, dict) and (block.get("type") in (*_TEXTS, *_MEDIA) or block.keys() == {"text"})


def is_reply_block(block: Json) -> bool:
    return _is_block(block) or _typed(block).get("type") in (*_CALLS, *_THOUGHTS)


def is_result(block: Json) -> bool:
    return text(_typed(block).get("type")).endswith(_RESULTS)


def is_item(value: Json) -> bool:
    """Whether it stands among messages by itself, as the Responses API's items do."""
    sort = text(value.get("type"))
    return sort in (*_CALLS, *_THOUGHTS, "item_reference") or sort.endswith((*_RESULTS, "_call"))


def _has_text(block: Json) -> bool:
    sort = text(block.get("type"))
    return "text" in block or sort == "refusal" or sort.endswith("text")


def _block_text(block: Json) -> str:
    if _has_text(block):
        return text(first(block, "text", "content", "refusal"))
    return f"[{block.get('type') or next(iter(block), 'empty')}]"  # images, audio and files are not kept


def result_step(source: Json) -> Step:
    body = first(source, "content", "output", "response", "result")
    flag = first(source, "is_error", "isError", "error")
    if isinstance(body, dict) and body.keys() == {"type", "value"} and body["type"] in _TYPED_RESULTS:
        body, flag = body["value"], body["type"].startswith("error") or flag
    content = content_text(body)
    if source.get("status") == "error" or text(dig(body, "type")).endswith("_tool_result_error"):
        flag = True
    if flag and not isinstance(flag, bool):
        content = content or text(dig(flag, "message") or flag)
    return Step(
        "tool",
        content,
        name=label(first(source, "name", "function", "toolName", "tool_name")),
        call_id=label(
            first(source, "tool_call_id", "tool_use_id", "call_id", "toolUseId", "toolCallId", "id")
        ),
        error=result_error(content, flag),
    )


def _typed(block: Json) -> Json:
    """The block in the form that most providers give it."""
    if block.get("thought") is True:
        return {"type": "thinking", "thinking": block.get("text")}
    if block.get("type") == "tool_search_output":  # its `id` is its own, and not its call's
        found = [tool.get("name") for tool in objects(block.get("tools"))]
        return {
            "type": "tool_result",
            "name": "tool_search",
            "call_id": block.get("call_id"),
            "output": found,
        }
    if (sort := block.get("type")) in ("server_tool_call", "server_tool_call_response"):  # OpenTelemetry's
        details = {key: value for key, value in mapping(block.get(sort)).items() if key != "type"}
        named = {"id": block.get("id"), "name": block.get("name") or dig(block, sort, "type")}
        if sort == "server_tool_call":
            return named | {"type": "server_tool_use", "input": details}
        return named | {"type": "tool_result", "output": details}
    if not _CAMEL_CASE.keys().isdisjoint(block):  # the SDK's dumps also have every other field, as null
        block = {_CAMEL_CASE.get(key, key): value for key, value in block.items() if value is not None}
    key = next((key for key in block if key in _UNTYPED and isinstance(block[key], dict)), None)
    if key is None:
        return block
    inner: Json = block[key] | {"type": _UNTYPED[key]}
    if key == "executableCode":
        return inner | {"name": "code_execution", "args": {"code": inner.get("code")}}
    if key == "codeExecutionResult":
        return inner | {"name": "code_execution", "is_error": inner.get("outcome") != "OUTCOME_OK"}
    tool = first(inner, "toolType", "tool_type")
    return {"name": text(tool).lower()} | inner if tool else inner


def _own_tool(item: Json) -> tuple[ToolCall, Step | None]:
    """A call to one of the Responses API's own tools. Most that the provider ran hold their result too."""
    given = first(item, "arguments", "action", "operation")
    given = given or {key: item[key] for key in ("queries", "code", "actions") if key in item}
    call = tool_call({"name": item["type"].removesuffix("_call")} | item | {"arguments": given})
    if item.get("call_id") or "execution" in item:
        return call, None
    failed = item.get("error") or item.get("status") == "failed"
    output = first(item, "output", "results", "outputs")
    return call, result_step({"id": item.get("id"), "error": failed, "output": output})


def _abridged(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _abridged(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_abridged, value))
    return shorten(value, _LONGEST_KEPT) if isinstance(value, str) and len(value) > _LONGEST_KEPT else value


def block_steps(kind: StepKind, blocks: list[Any]) -> Iterator[Step]:
    """Results become steps of their own, and what is between them one step."""
    words: list[str] = []
    calls: list[ToolCall] = []
    thoughts: list[str] = []
    unknown: list[Json] = []

    def gathered() -> Step:
        data: StepData = {"reasoning": "\n".join(thoughts)} if any(thoughts) else {}
        if unknown:
            data["items"] = _abridged(bounded(unknown))
        # A reply is cut into blocks in mid-sentence, wherever a citation begins or ends.
        said = ("" if kind == "assistant" else "\n").join(filter(None, words))
        step = Step(kind, said, tuple(calls), data=data)
        for part in (words, calls, thoughts, unknown):
            part.clear()
        return step

    for given, following in zip(blocks, [*blocks[1:], None], strict=False):
        block = _typed(given) if isinstance(given, dict) else {"text": given}
        sort, result = text(block.get("type")), None
        if sort in _CALLS:
            calls.append(tool_call(block))
            if (
                block.get("name") == "code_execution"
                and "code" in block
                and not is_result(mapping(following))
            ):
                result = Step("tool", name=calls[-1].name)  # Gemini ran it all the same
        elif sort.endswith(_RESULTS):
            result = result_step(block)
        elif sort.endswith("_call"):
            call, result = _own_tool(block)
            calls.append(call)
        elif sort in _THOUGHTS:
            held = (block.get(key) for key in ("thinking", "reasoning", "content", "text", "summary"))
            thoughts.append(content_text(next(filter(None, held), "")))
        elif kind != "assistant" or _has_text(block) or sort in _MEDIA or "inlineData" in block:
            words.append(_block_text(block))
        elif block.keys() - {"thoughtSignature"}:
            unknown.append(block)
        if result:
            if words or calls or unknown:
                yield gathered()
            yield result
    if words or calls or thoughts or unknown or not blocks:
        yield gathered()

"""Tool calls as JSON in text, for models and servers with no native ones."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from ratchet.llm import jsontext, schemas
from ratchet.llm.wire.blocks import read_call
from ratchet.llm.wire.replies import call_error
from ratchet.records import Step, ToolCall, ToolSchema

OPEN, CLOSE = "<tool_call>", "</tool_call>"
FORMAT = f'{OPEN}[{{"name": "...", "arguments": {{"...": ...}}}}]{CLOSE}'
_INSTRUCTIONS = """You are given a request and a set of tools. \
Make the tool calls that carry out the request. If none of the tools fits, answer in plain text.

Tools:
<tools>
{tools}
</tools>

A reply that calls tools MUST start with <tool_call> and strictly follow this format, with NO other text:
{format}"""
_NEXT_VALUE = re.compile(r"(?:\s|,|```(?:json)?)*(?=[{\[])")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")


def instructions(tools: Sequence[ToolSchema]) -> str:
    return _INSTRUCTIONS.format(tools="\n".join(map(_listing, tools)), format=FORMAT)


def _listing(tool: ToolSchema) -> str:
    """A line for each argument. Shown a JSON Schema, small models copy it instead of filling it in."""
    schema = _compact(tool.parameters)
    schema.pop("type", None)
    required = schema.pop("required", ())
    lines = [f"{tool.name}: {tool.description}"]
    for name, part in schema.pop("properties", {}).items():
        rest = dict(part) if isinstance(part, dict) else {}
        description, kind = rest.pop("description", ""), rest.pop("type", "any")
        notes = [kind if isinstance(kind, str) else " or ".join(kind), *["optional"] * (name not in required)]
        notes += [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in rest.items()]
        lines.append(f"  {name} ({', '.join(notes)}): {description}".removesuffix(": "))
    if schema:
        lines.append(f"  The arguments' schema also has {json.dumps(schema, ensure_ascii=False)}")
    return "\n".join(lines)


def _compact(parameters: dict[str, Any]) -> dict[str, Any]:
    """Less what costs tokens and tells the model nothing. Calls are still checked against the whole."""
    noise = (("additionalProperties", False), ("default", None))
    short: dict[str, Any] = schemas.without(parameters, lambda key, value: (key, value) in noise)
    for name, schema in short.get("properties", {}).items():
        options = schema.get("anyOf", []) if isinstance(schema, dict) else []
        if len(options) == 2 and options[1] == {"type": "null"} and name not in short.get("required", ()):
            schema.update(schema.pop("anyOf")[0])
    return short


def write(content: str, calls: Sequence[ToolCall]) -> str:
    if not calls:
        return content
    listed = [{"name": call.name, "arguments": call.arguments or {}} for call in calls]
    return f"{content}\n{OPEN}{json.dumps(listed, ensure_ascii=False)}{CLOSE}".lstrip()


def read(reply: Step, names: Collection[str]) -> Step:
    """The reply with the calls in its text made into calls. What cannot be read is marked, never guessed."""
    if reply.calls:
        return reply
    answer = jsontext.without_thinking(reply.content)  # a call that the model only considered is not run
    prose = reply.content.removesuffix(answer) + answer.partition(OPEN)[0]
    try:
        if OPEN in answer:
            items = _tagged(reply.content, len(prose))
        elif items := _untagged(answer, names):
            prose = ""
        else:
            return reply
        calls = tuple(map(_call, items))
    except ValueError as error:
        cut = reply.finish_reason == "length" and isinstance(error, jsontext.CutOff)
        problem = f"Your tool call {'was cut off' if cut else 'could not be read'}, so nothing was run."
        data = {**reply.data, "problem": f"{problem} Write it like this: {FORMAT}"}
        return replace(reply, error="truncated" if cut else "unparseable", data=data)
    if not calls:  # an empty list says that no tool is needed
        prose += reply.content.partition(CLOSE)[2]
    same = write(prose.strip(), calls).removesuffix(CLOSE) == reply.content.strip().removesuffix(CLOSE)
    return replace(
        reply,
        content=prose.strip(),
        calls=calls,
        error=next(filter(None, map(call_error, calls)), None),
        data=reply.data if same else {**reply.data, "raw": reply.content},
    )


def _tagged(text: str, position: int) -> list[Any]:
    items: list[Any] = []
    while position >= 0:
        position += len(OPEN)
        if not _NEXT_VALUE.match(text, position):
            raise ValueError if text[position:].strip() else jsontext.CutOff
        while gap := _NEXT_VALUE.match(text, position):
            value, position = jsontext.read_value(text, gap.end())
            items += value if isinstance(value, list) else [value]
        position = text.find(OPEN, position)
    return items


def _untagged(text: str, names: Collection[str]) -> list[Any]:
    """Without the tags, JSON is a call only if it is the whole reply and names offered tools."""
    try:
        value = jsontext.parse_whole(text.strip().removesuffix(CLOSE))
    except ValueError:
        return []
    items = value if isinstance(value, list) else [value]
    is_call = (
        isinstance(item, dict) and str(item.get("name")) in names and any(k in item for k in _ARGUMENT_KEYS)
        for item in items
    )
    return items if all(is_call) else []


def _call(item: Any) -> ToolCall:
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    if not (isinstance(item, dict) and isinstance(item.get("name"), str)):
        raise ValueError("a call needs a name")
    beside = {key: value for key, value in item.items() if key != "name"}
    return read_call(item["name"], next((item[k] for k in _ARGUMENT_KEYS if k in item), beside))

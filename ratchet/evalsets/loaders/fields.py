"""Reads each field of a case from what a file holds: JSON-like data, or the text of a cell."""

import json
import re
from collections.abc import Callable, Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from ratchet.cases import RecordedPath, ToolResult
from ratchet.evalsets.loaders.images import is_image, read_image
from ratchet.evalsets.loaders.rows import BadValue
from ratchet.llm.wire.images import marker
from ratchet.llm.wire.results import python_literal
from ratchet.records import ExpectedCall, Step, ToolCall, ToolSchema
from ratchet.text import normalize, shorten
from ratchet.values import unwrap

_SPLITS = {"train": "train", "validation": "validation", "holdout": "holdout"}
_SPLITS |= {"training": "train", "val": "validation", "dev": "validation", "test": "holdout"}
_FLAGS = dict.fromkeys(("true", "yes", "y", "1", "x"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_ROLES: dict[str, Any] = {role: role for role in ("system", "user", "assistant", "tool")}
_ROLES["developer"] = "system"
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+\'""")


def show(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False, default=str), 60)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _wrong(shape: str, value: Any) -> BadValue:
    return BadValue(f"should be {shape}, not {show(value)}")


def _decoded(value: Any) -> Any:
    """Lists and objects are written as JSON in a cell."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value)
    except json.JSONDecodeError as error:
        raise BadValue(f"is not valid JSON ({error.msg}, character {error.pos + 1}): {show(value)}") from None


def _items(value: Any) -> list[Any]:
    value = _decoded(value)
    return value if isinstance(value, list) else [value]


def _object(value: Any) -> dict[str, Any]:
    value = _decoded(value)
    if not isinstance(value, dict):
        raise _wrong('an object, such as {"key": "value"}', value)
    return value


def _named(value: Any, keys: Collection[str], example: str) -> dict[str, Any]:
    """An object with a name. OpenAI's `{"type": "function", "function": ...}` wrapper is taken off."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not (isinstance(value, dict) and isinstance(value.get("name"), str) and value["name"]):
        raise _wrong(f"a list such as [{example}]", value)
    if unknown := [key for key in value if key != "name" and key not in keys]:
        raise BadValue(f"has the unknown key {unknown[0]!r}. Write each like {example}")
    return value


def _arguments(call: dict[str, Any]) -> dict[str, Any] | None:
    arguments = _decoded(call.get("arguments"))
    if not isinstance(arguments, dict | None):
        raise BadValue(f"has arguments for {call['name']} that are not an object: {show(arguments)}")
    return arguments


def _choices_checked(value: Any) -> Any:
    """A malformed `$any` would be taken for data that the agent must reproduce."""
    if isinstance(value, dict) and value.keys() & {"$any", "$optional"}:
        options = value.get("$any")
        if not (isinstance(options, list) and options and value.keys() <= {"$any", "$optional"}):
            raise BadValue(f'has {show(value)}. Write {{"$any": [a, b]}}, with "$optional": true if needed')
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _choices_checked(part)
    return value


def _expected(value: Any) -> Any:
    is_choice = isinstance(value, str) and re.match(r'\{\s*"\$any"', value)
    return _choices_checked(_decoded(value) if is_choice else value)


def _label(value: Any) -> str:
    if isinstance(value, dict | list):
        raise _wrong("text", value)
    return as_text(value).strip()


def _message(message: Any, folders: tuple[Path, ...]) -> Step:
    if not (isinstance(message, dict) and str(message.get("role")) in _ROLES):
        raise _wrong('text, or a list of messages such as {"role": "user", "content": "Hi"}', message)
    content = message.get("content")
    images, lines = {}, []
    for part in content if isinstance(content, list) else ():
        if is_image(part) and message["role"] == "user":
            image = read_image(part, folders)
            images[marker(image)] = image
            lines.append(marker(image))
        elif isinstance(part, dict) and isinstance(part.get("text"), str):
            lines.append(part["text"])
        else:
            raise BadValue(
                "has a message part that is not text. Only text and the user's images are supported"
            )
    content = "\n".join(lines) if isinstance(content, list) else content
    calls = []
    for item in _items(message.get("tool_calls") or []):
        call = _named(item, ("arguments", "id"), '{"id": "1", "name": "search", "arguments": {}}')
        calls.append(ToolCall(call["name"], _arguments(call) or {}, str(item.get("id") or "")))
    return Step(
        _ROLES[message["role"]],
        "" if content is None else as_text(content),
        tuple(calls),
        name=_label(message.get("name") or "") or None,
        call_id=_label(message.get("tool_call_id") or "") or None,
        given=True,
        data={"images": images} if images else {},
    )


def read_input(value: Any, folders: tuple[Path, ...] = ()) -> str | tuple[Step, ...]:
    """`folders` are where image files may be."""
    if isinstance(value, str) and re.match(r'\s*\[\s*\{\s*"(role|content)"', value):
        value = _decoded(value)
    if isinstance(value, dict) and value.keys() == {"role", "content"}:
        value = [value]
    if not isinstance(value, list):
        return as_text(value)
    if any(map(is_image, value)):  # the parts of one message
        value = [{"role": "user", "content": value}]
    steps = tuple(_message(message, folders) for message in value)
    if steps and steps[-1].kind == "assistant":
        raise BadValue(
            "ends with the assistant's message, which leaves nothing to answer. Move it to `expected`"
        )
    is_plain = len(steps) == 1 and steps[0].kind == "user" and not steps[0].data
    return steps[0].content if is_plain else steps


def _expected_calls(value: Any) -> tuple[ExpectedCall, ...]:
    calls = []
    for item in _items(value):
        if isinstance(item, str) and re.fullmatch(r"[\w.-]+", item.strip()):
            item = {"name": item.strip()}
        call = _named(item, ("arguments", "loose", "id"), '{"name": "search", "arguments": {"city": "Oslo"}}')
        arguments = _choices_checked(_arguments(call))
        calls.append(ExpectedCall(call["name"], arguments, _flag(call.get("loose", False))))
    return tuple(calls)


def texts(value: Any) -> tuple[str, ...]:
    """A list of texts. In a cell it may be JSON, or what pandas writes for a list or an array."""
    value = unwrap(value) if isinstance(value, str) and value.startswith("[") else value
    if isinstance(value, str) and value.startswith("[") and not _QUOTED.sub("", value).strip("[], \n"):
        value = [python_literal(quoted) for quoted in _QUOTED.findall(value)]
    return tuple(as_text(item).strip() for item in (value if isinstance(value, list) else [value]))


def _tags(value: Any) -> tuple[str, ...]:
    value = _decoded(value)
    tags = re.split(r"[,;|\n]", value) if isinstance(value, str) else _items(value)
    return tuple(dict.fromkeys(filter(None, map(_label, tags))))


def _split(value: Any) -> str:
    if split := _SPLITS.get(normalize(str(value))):
        return split
    raise _wrong("train, validation or holdout", value)


def _flag(value: Any) -> bool:
    if (flag := _FLAGS.get(normalize(str(value)))) is None:
        raise _wrong("true or false", value)
    return flag


def _steps(value: Any) -> int:
    if not (str(value).isdecimal() and 1 <= int(value) <= 500):
        raise _wrong("a whole number from 1 to 500", value)
    return int(value)


def _turns(value: Any) -> tuple[str, ...]:
    turns = list(texts(value)) if isinstance(value, str) and value.startswith("['") else _items(value)
    if not all(isinstance(turn, str) and turn.strip() for turn in turns):
        raise _wrong('a list of what the user says next, such as ["Yes, please"]', value)
    return tuple(turns)


@lru_cache(maxsize=256)
def _schema_problem(schema: str) -> str | None:
    from jsonschema import Draft7Validator  # later drafts take several times as long to check

    error = next(Draft7Validator(Draft7Validator.META_SCHEMA).iter_errors(json.loads(schema)), None)
    return f"at {error.json_path}, {shorten(error.message, 120)}" if error else None


def _tool(value: Any) -> ToolSchema:
    example = '{"name": "search", "description": "...", "parameters": {...}}'
    tool = _named(value, ("description", "parameters", "mutates", "strict", "type"), example)
    parameters = _object(tool.get("parameters") or {"type": "object", "properties": {}})
    if problem := _schema_problem(json.dumps(parameters)):
        raise BadValue(f"has parameters for {tool['name']} that are not a JSON Schema: {problem}")
    return ToolSchema(
        tool["name"],
        _label(tool.get("description") or ""),
        parameters,
        None if tool.get("mutates") is None else _flag(tool["mutates"]),
    )


def _tool_result(value: Any) -> ToolResult:
    item = _named(value, ("arguments", "result", "error"), '{"name": "search", "result": "..."}')
    result = as_text(item.get("result", ""))
    return ToolResult(item["name"], result, _arguments(item), _flag(item.get("error", False)))


def _recorded_path(value: Any) -> RecordedPath:
    try:
        return msgspec.convert(_object(value), RecordedPath)
    except msgspec.ValidationError:
        raise _wrong('an object such as {"replies": [{"writes": ["refund"], "asks": true}]}', value) from None


READERS: dict[str, Callable[[Any], Any]] = {
    "id": _label,
    "input": read_input,
    "expected": _expected,
    "expected_calls": _expected_calls,
    "tags": _tags,
    "split": _split,
    "group": _label,
    "vars": lambda value: {name: as_text(item) for name, item in _object(value).items()},
    "must_pass": _flag,
    "from_traffic": _flag,
    "turns": _turns,
    "recorded_path": _recorded_path,
    "user": _label,
    "tools": lambda value: tuple(map(_tool, _items(value))),
    "tool_results": lambda value: tuple(map(_tool_result, _items(value))),
    "state": _object,
    "expected_state": lambda value: _choices_checked(_object(value)),
    "scorers": lambda value: tuple(_items(value)),
    "max_steps": _steps,
    "choices": texts,
    "contexts": texts,
}

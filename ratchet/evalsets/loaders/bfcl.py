"""Berkeley Function Calling Leaderboard files, with their answers in possible_answer/ beside them."""

from pathlib import Path
from typing import Any

from ratchet.evalsets.loaders.rows import BadValue, Row

_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_TYPES |= {name: name for name in ("object", "number", "array", "string", "integer", "boolean")}


def is_bfcl(row: Row) -> bool:
    return isinstance(row.fields.get("question"), list) and not row.fields.keys().isdisjoint(
        ("function", "initial_config")
    )


def answers_file(name: str) -> str:
    return str(Path(name).parent / "possible_answer" / Path(name).name)


def convert(fields: dict[str, Any], answers: dict[Any, Any] | None) -> dict[str, Any]:
    """`answers` is None for the categories in which the right thing is to make no call."""
    if not isinstance(fields.get("question"), list):
        raise BadValue("the file starts as BFCL's, but this row has no `question` list. Add it")
    if len(fields["question"]) != 1 or "function" not in fields:
        raise BadValue("BFCL's multi-turn categories are not supported. Use a single-turn file")
    if answers is not None and str(fields.get("id")) not in answers:
        raise BadValue(f"possible_answer has no row with the id {fields.get('id')!r}. Add it")
    try:
        tools = [{**tool, "parameters": _schema(tool["parameters"])} for tool in fields["function"]]
        required = {tool["name"]: tool["parameters"].get("required", ()) for tool in tools}
        calls = [
            {"name": name, "arguments": _allowed(arguments, required.get(name, ())), "loose": True}
            for call in ([] if answers is None else answers[str(fields["id"])])
            for name, arguments in call.items()
        ]
    except (AttributeError, KeyError, TypeError):
        raise BadValue(
            "`function` or its `ground_truth` is not in BFCL's form. Compare another row"
        ) from None
    tools = [{key: tool.get(key) for key in ("name", "description", "parameters")} for tool in tools]
    own = {key: fields.get(key) for key in ("id", "tags", "split", "group")}
    return {**own, "input": fields["question"][0], "tools": tools, "expected_calls": calls}


def _schema(schema: dict[str, Any]) -> dict[str, Any]:
    """BFCL names types as Python does."""
    converted = {key: value for key, value in schema.items() if key not in ("type", "optional")}
    if kind := _TYPES.get(str(schema.get("type")).lower()):
        converted = {"type": kind, **converted}
    if "properties" in schema:
        converted["properties"] = {name: _schema(part) for name, part in schema["properties"].items()}
    if isinstance(schema.get("items"), dict):
        converted["items"] = _schema(schema["items"])
    return converted


def _allowed(arguments: dict[str, Any], required: Any = ()) -> dict[str, Any]:
    """Each argument lists its allowed values; "" among them lets it be left out, unless it is required."""
    allowed = {}
    for name, options in arguments.items():
        options = options if isinstance(options, list) else [options]
        values = [_nested(option) for option in options if option != ""] or [""]
        if "" in options and name not in required:
            allowed[name] = {"$any": values, "$optional": True}
        else:
            allowed[name] = values[0] if len(values) == 1 else {"$any": values}
    return allowed


def _nested(value: Any) -> Any:
    if isinstance(value, dict):
        return _allowed(value)
    return [_nested(item) for item in value] if isinstance(value, list) else value

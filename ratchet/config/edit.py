"""Changes values in YAML text and leaves every other byte, comment and line ending as it is."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

Path = Sequence[str | int]
_GONE = object()


def updated(text: str, path: Path, old: dict[str, Any], new: dict[str, Any]) -> str:
    """`text` with the differences between `old` and `new` made in the mapping at `path`."""
    for place, value in _changes(tuple(path), old, new):
        text = _Document(text).with_value(place, value)
    return text


def _changes(path: tuple[str | int, ...], old: Any, new: Any) -> Iterator[tuple[Path, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in new.items():
            yield from _changes((*path, key), old.get(key, _GONE), value)
        yield from (((*path, key), _GONE) for key in old if key not in new)
    elif isinstance(old, list) and isinstance(new, list) and old and new:
        kept = 0
        dropped = []
        for index, item in enumerate(old):
            if new[kept : kept + 1] == [item]:
                kept += 1
            else:
                dropped.append(index)
        yield from (((*path, len(old) + i), item) for i, item in enumerate(new[kept:]))
        yield from (((*path, index), _GONE) for index in reversed(dropped))
    elif old != new:
        yield path, new


def _quoted(value: Any) -> Any:
    """Strings with line breaks or control characters are escaped, so that each stays on one line."""
    if isinstance(value, dict):
        return {_quoted(key): _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    return DoubleQuotedScalarString(value) if isinstance(value, str) and not value.isprintable() else value


def _block(value: Any, indent: int, newline: str) -> str:
    yaml = YAML()
    yaml.width = 100_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    out = io.StringIO()
    yaml.dump(_quoted(value), out)
    lines = out.getvalue().rstrip("\n").split("\n")
    margin = len(lines[0]) - len(lines[0].lstrip(" "))
    return "".join(newline + " " * indent + line[margin:] for line in lines)


def _flow(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda m: f"\\u{ord(m[0]):04x}", text)


class _Document:
    def __init__(self, text: str) -> None:
        self.text = text
        self.newline = "\r\n" if "\r\n" in text else "\n"

    def with_value(self, path: Path, value: Any) -> str:
        node, owner = YAML(typ="safe", pure=True).compose(self.text), None
        for depth, key in enumerate(path):
            entries = _entries(node)
            if key not in entries:
                for outer in reversed(path[depth + 1 :]):
                    value = {outer: value}
                return self._add(node, key, value)
            if value is _GONE and depth == len(path) - 1:
                return self._remove(node, key, owner)
            owner, node = entries[key]
        return self._replace(node, owner, value)

    def _end(self, node: Node) -> int:
        """Where the node's own text ends, before any comments that follow it."""
        while isinstance(node, CollectionNode) and not node.flow_style:
            node = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
        return len(self.text[: node.end_mark.index].rstrip())

    def _line_end(self, index: int) -> int:
        return index + len(re.split("[\r\n]", self.text[index:], maxsplit=1)[0])

    def _splice(self, start: int, end: int, text: str = "") -> str:
        return self.text[:start] + text + self.text[end:]

    def _replace(self, node: Node, key: Node | None, value: Any) -> str:
        if key and (node.value == "" or (isinstance(node, CollectionNode) and not node.flow_style)):
            colon = self.text.index(":", key.end_mark.index) + 1
            return self._splice(colon, max(colon, self._end(node)), f" {_flow(value)}")
        return self._splice(node.start_mark.index, self._end(node), _flow(value))

    def _add(self, node: Node, key: str | int, value: Any) -> str:
        entries = list(_entries(node).values())
        keyed = isinstance(node, MappingNode)
        if node.flow_style:  # type: ignore[attr-defined]
            item = f"{_flow(key)}: {_flow(value)}" if keyed else _flow(value)
            at = self._end(entries[-1][1]) if entries else node.start_mark.index + 1
            return self._splice(at, at, f", {item}" if entries else item)
        at = self._line_end(self._end(node))
        return self._splice(
            at, at, _block({key: value} if keyed else [value], node.start_mark.column, self.newline)
        )

    def _remove(self, node: Node, key: str | int, owner: Node | None) -> str:
        entries = _entries(node)
        if len(entries) == 1:
            return self._replace(node, owner, {} if isinstance(node, MappingNode) else [])
        name, value = entries[key]
        start = (name or value).start_mark.index
        if not node.flow_style:  # type: ignore[attr-defined]
            start = start if name else self.text.rindex("-", 0, start)
            return self._splice(self.text.rindex(self.newline, 0, start), self._line_end(self._end(value)))
        order = list(entries.values())
        position = list(entries).index(key)
        if position:
            return self._splice(self._end(order[position - 1][1]), self._end(value))
        return self._splice(start, (order[1][0] or order[1][1]).start_mark.index)


def _entries(node: Node) -> dict[str | int, tuple[Node | None, Node]]:
    if isinstance(node, MappingNode):
        return {key.value: (key, value) for key, value in node.value}
    return {index: (None, item) for index, item in enumerate(node.value)}

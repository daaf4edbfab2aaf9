"""JSON, JSON Lines and YAML: one case after another, or a list of cases, alone or under a key."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from ratchet.errors import RatchetError
from ratchet.evalsets.loaders.columns import Columns
from ratchet.evalsets.loaders.fields import show
from ratchet.evalsets.loaders.rows import BadValue, Row, Source
from ratchet.values import objects

_GAP = re.compile(r"(?:[\s,]+|(?://|#)[^\n]*)*+")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_TIGHT_COMMENT = re.compile(r":? *#\w")
_PROMPTFOO = ("tests", "vars", "assert", "prompts", "scenarios")  # its files have a reader of their own
_SPARE_VALUES = 100_000


def read_json(text: str, source: Source) -> Iterator[Row]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique)
    line, counted, end = 1, 0, 0
    while (start := _GAP.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        place = f"{source.name}, line {line}"
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # In JSON Lines, a row that is cut short is only noticed on the next line.
            if (
                error.lineno > line
                and text.startswith('{"', start)
                and text[error.pos : error.pos + 1] in "{"
            ):
                raise RatchetError(f"{place} is not valid JSON: it ends too early. Close it.") from None
            raise RatchetError(
                f"{source.name}, line {error.lineno} is not valid JSON: {error.msg.removesuffix(' at')} at "
                f"column {error.colno}. Check its quotes, commas and brackets."
            ) from None
        except ValueError as error:
            raise RatchetError(f"{place}: {error}.") from None
        listed = _listed(document, source)
        if listed is None:
            yield as_row(place, document)
        else:
            yield from (as_row(f"{source.name}, case {n}", item) for n, item in enumerate(listed, 1))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise BadValue(f"the key {key!r} appears twice. Remove one")
    return found


def _listed(document: Any, source: Source) -> list[Any] | None:
    """The cases of a document that holds several."""
    if isinstance(document, dict) and (wrapper := _wrapper(document, source)):
        source.shared |= {key: value for key, value in document.items() if key != wrapper}
        document = document[wrapper]
    return document if isinstance(document, list) else None


def _wrapper(document: dict[str, Any], source: Source) -> str | None:
    """The key that the cases are under: `cases`, or in a document that is no case, its list of cases."""
    if isinstance(document.get("cases"), list):
        return "cases"
    columns = Columns(source)
    if columns.header_fit(document) or not document.keys().isdisjoint(_PROMPTFOO):
        return None
    found = [key for key, value in document.items() if any(map(columns.header_fit, objects(value)[:1]))]
    if len(found) > 1:
        raise RatchetError(
            f"{source.name} has cases under both {found[0]!r} and {found[1]!r}. "
            "Put them in one list, and give each case its `split` or `tags`."
        )
    return found[0] if found else None


def as_row(place: str, item: Any) -> Row:
    if not isinstance(item, dict):
        raise RatchetError(f'{place}: a case is an object, such as {{"input": "Hi"}}, not {show(item)}.')
    try:
        json.dumps(item, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        raise RatchetError(f"{place} has half of a \\u escape pair. Repair or remove it.") from None
    except ValueError:
        raise RatchetError(f"{place} holds NaN or Infinity. Write null, a number or quoted text.") from None
    return Row(place, item)


def read_yaml(text: str, source: Source) -> Iterator[Row]:
    reader = _YamlReader(text, source)
    try:
        roots = list(YAML(typ="safe", pure=True).compose_all(text))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = "Check the indentation and quotes"
        if ":\xa0" in text or "-\xa0" in text or "\n\xa0" in text:
            fix = "Replace the file's no-break spaces with ordinary ones"
        raise RatchetError(f"{source.name}, line {line}: {error.problem}. {fix}.") from None
    except (YAMLError, AssertionError, OverflowError, ValueError) as error:
        position = getattr(error, "position", None)
        place = (
            source.name if position is None else f"{source.name}, line {text.count(chr(10), 0, position) + 1}"
        )
        raise RatchetError(f"{place} is not valid YAML: {str(error).partition(chr(10))[0]}.") from None
    for root in roots:
        yield from reader.rows(root)


class _YamlReader:
    """Only what JSON would call a number becomes one: 007, 12:30, no and 2024-01-02 stay text."""

    def __init__(self, text: str, source: Source) -> None:
        self._text = text
        self._source = source
        self._budget = _SPARE_VALUES + 10 * len(text)

    def rows(self, root: Node) -> Iterator[Row]:
        if isinstance(root, MappingNode):
            entries = self._entries(root)
            if wrapper := "cases" if "cases" in entries else _wrapper(self._value(root), self._source):
                root = entries.pop(wrapper)
                self._source.shared |= {key: self._value(node) for key, node in entries.items()}
        for node in root.value if isinstance(root, SequenceNode) else [root]:
            if isinstance(node, MappingNode):
                fields = {key: self._field(value) for key, value in self._entries(node).items()}
                yield as_row(self._place(node), fields)
            elif (value := self._value(node)) is not None:
                yield as_row(self._place(node), value)

    def _place(self, node: Node) -> str:
        return f"{self._source.name}, line {node.start_mark.line + 1}"

    def _field(self, node: Node) -> Any:
        """An id or an answer keeps its spelling: 1.10 is not 1.1."""
        value = self._value(node)
        return node.value if type(value) in (int, float) and str(value) != node.value else value

    def _entries(self, node: Node) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in node.value:
            self._spend(key)
            if not isinstance(key, ScalarNode):
                raise RatchetError(f"{self._place(key)}: put quotes around text that starts with {{ or [.")
            if key.value == "<<":
                for parent in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(parent, MappingNode):
                        raise RatchetError(f"{self._place(key)}: `<<` needs a block of keys to merge.")
                    merged = self._entries(parent) | merged
            elif key.value in own:
                raise RatchetError(
                    f"{self._place(key)}: the key {key.value!r} appears twice. "
                    "Remove one, or start the next case with `- `."
                )
            else:
                self._warn_of_comment(key)
                own[key.value] = value
        return merged | own

    def _spend(self, node: Node) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise RatchetError(f"{self._place(node)}: aliases expand to too many values. Use fewer.")

    def _warn_of_comment(self, node: Node) -> None:
        """`order #12` and `#fff` were seldom meant as comments."""
        if not getattr(node, "style", None) and _TIGHT_COMMENT.match(self._text, node.end_mark.index):
            place = f"{self._source.name}, line {node.end_mark.line + 1}"
            self._source.warn(place, f"{place}: YAML drops the text from # on. To keep it, quote the value.")

    def _value(self, node: Node) -> Any:
        self._spend(node)
        tag = str(node.tag)
        if not tag.startswith("tag:yaml.org,2002:") or "/" in tag or tag.endswith("binary"):
            raise RatchetError(f"{self._place(node)}: the tag {tag} is not supported. Quote it or remove it.")
        if isinstance(node, MappingNode):
            return {key: self._value(value) for key, value in self._entries(node).items()}
        if isinstance(node, SequenceNode):
            return [self._value(item) for item in node.value]
        self._warn_of_comment(node)
        if tag.endswith(":str"):
            return node.value
        if node.value.lower() in _WORDS:
            return _WORDS[node.value.lower()]
        return json.loads(node.value) if _NUMBER.fullmatch(node.value) else node.value

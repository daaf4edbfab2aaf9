"""The strings of a YAML, JSON or TOML file, by path, and how to change one and nothing else."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.error import YAMLError

SUFFIXES = (".yaml", ".yml", ".json", ".toml")

# A string of JSON or TOML, or a comment, which may hold quotes.
_QUOTED = re.compile(r"""\#[^\n]*|(\"\"\"|")(?:\\.|[^\\])*?\1"{0,2}|('''|').*?\2'{0,2}""", re.DOTALL)
_ESCAPE = r"\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\U\w{8}|\\x\w\w|\\.|"
_SPACE = re.compile(r"\\?[ \t\r\n]|\\[nrt]")
_TOKEN = re.compile(r"[ \t\r\n]+|[^ \t\r\n]+")
_NARROWEST_FOLD = 80  # columns


class _Written(NamedTuple):
    """Where a string is written. `style` is its opening quotes, YAML's | or >, or nothing."""

    start: int
    end: int
    style: str


def values(file: str, source: str) -> dict[str, Any]:
    """Every plain value by its path, as in `desk.backstory` or `messages[0].content`. Raises ValueError."""
    text = source.removeprefix("\ufeff")
    if file.endswith(".json"):
        return dict(_leaves(json.loads(text)))
    if file.endswith(".toml"):
        return dict(_leaves(tomllib.loads(text)))
    return {
        path: node.value if str(node.tag).endswith(":str") else [node.value] for path, node in _scalars(text)
    }


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _leaves(item, f"{path}[{number}]")
    else:
        yield path, value


def _scalars(source: str) -> Iterator[tuple[str, ScalarNode]]:
    """No tag is acted on. What an alias repeats has the path of its anchor alone."""
    seen = set()

    def plain(node: Any) -> Any:
        if id(node) in seen:
            return []
        seen.add(id(node))
        if isinstance(node, MappingNode):
            return {str(key.value): plain(item) for key, item in node.value}
        return [plain(item) for item in node.value] if isinstance(node, SequenceNode) else node

    try:
        documents = list(YAML(typ="safe", pure=True).compose_all(source))
    except YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    return _leaves(plain(documents[0]) if len(documents) == 1 else list(map(plain, documents)))


def rewritten(file: str, source: str, path: str, text: str) -> str:
    """The source with that string saying `text`, space around it aside. Raises ValueError if it cannot."""
    before = values(file, source)
    old = before.pop(path)
    head, _, tail = old.partition(old.strip())
    for attempt in _attempts(file, source, path, old, head + text + tail):
        with suppress(ValueError):
            after = values(file, attempt)
            if after.pop(path, None) == head + text + tail and repr(after) == repr(before):
                return attempt
    raise ValueError("the way it is quoted cannot hold the new text")


def _attempts(file: str, source: str, path: str, old: str, new: str) -> Iterator[str]:
    """With only the changed words written anew; failing that, with the whole string in another style."""
    is_yaml, newline = file.endswith((".yaml", ".yml")), "\r\n" if "\r\n" in source else "\n"
    for written in _places(source, path) if is_yaml else _quoted(source):
        head, raw, tail = source[: written.start], source[written.start : written.end], source[written.end :]
        if not is_yaml and len(_word_spans(raw, written.style)) != len(_words(old)):
            continue
        line = head.rpartition("\n")[2]
        second = re.search(r"\n( +)\S", raw)
        margin = second[1] if second else " " * (len(line) - len(line.lstrip(" -")) + 2)
        style = _Style(written.style, is_yaml, newline, margin)
        with suppress(ValueError):
            if written.style or "\n" not in new:  # with no quotes, several lines are hard to read
                yield head + _reworded(raw, old, new, style, len(line)) + tail
        end = raw[len(raw.rstrip()) :]
        if is_yaml and "\n" in new.strip():
            comment, rest = re.split(r"(?=[\r\n]|\Z)", tail, maxsplit=1) if not end else ("", end + tail)
            block = style._replace(quote="|").write("\n" + new.rstrip("\n"))
            yield head + ("|" if new.endswith("\n") else "|-") + comment + block + rest
        yield head + json.dumps(new, ensure_ascii=False) + end + tail


def _places(source: str, path: str) -> Iterator[_Written]:
    skipped = source.startswith("\ufeff")
    node = dict(_scalars(source[skipped:]))[path]
    start, end = skipped + node.start_mark.index, skipped + node.end_mark.index
    anchor_or_tag = re.compile(r"(?:[&!]\S*\s+)*").match(source, start)
    yield _Written(anchor_or_tag.end() if anchor_or_tag else start, end, node.style or "")


def _quoted(source: str) -> Iterator[_Written]:
    """Of JSON and TOML, whose parsers give no positions. The right one is found by trying it."""
    for found in _QUOTED.finditer(source):
        if quote := found[1] or found[2]:
            yield _Written(*found.span(), quote)


class _Style(NamedTuple):
    """How the text of one string is spelt."""

    quote: str
    is_yaml: bool
    newline: str
    margin: str  # of its lines after the first

    @property
    def folds(self) -> bool:
        """Whether a single line break in it reads as a space."""
        return self.is_yaml and self.quote != "|"

    def write(self, text: str) -> str:
        if self.quote == '"':
            return json.dumps(text, ensure_ascii=False)[1:-1]
        if self.quote == '"""':
            text = text.replace("\\", "\\\\").replace('"""', '""\\"')
        if self.is_yaml:
            text = text.replace("'", "''") if self.quote == "'" else text
            text = re.sub("\n+", "\\g<0>\n" if self.folds else "\\g<0>", text)
            text = re.sub("\n(?!\n)", f"\n{self.margin}", text)
        return text.replace("\n", self.newline)


def _words(text: str) -> list[str]:
    return re.findall(r"[^ \t\r\n]+", text)


def _word_spans(raw: str, quote: str) -> list[tuple[int, int]]:
    """Where each word of a string is, in the string as it is written."""
    is_block, escapes = quote in ("|", ">"), quote.startswith('"')
    start, end = (raw.find("\n"), len(raw)) if is_block else (len(quote), len(raw) - len(quote))
    spans: list[tuple[int, int]] = []
    for found in re.compile(f"{_ESCAPE * escapes}.", re.DOTALL).finditer(raw, start, end):
        if not _SPACE.fullmatch(found[0]):
            first = spans.pop()[0] if spans and spans[-1][1] == found.start() else found.start()
            spans.append((first, found.end()))
    return spans


def _reworded(raw: str, old: str, new: str, style: _Style, column: int) -> str:
    """Words that stay keep their spelling and their line breaks. New ones are folded like the others."""
    spans = _word_spans(raw, style.quote)
    if not spans or len(spans) != len(_words(old)):
        raise ValueError("its words cannot be told apart")
    edges = [edge for span in spans for edge in span]  # so that token n is between edges n and n + 1
    before, after = (_TOKEN.findall(text.strip(" \t\r\n")) for text in (old, new))
    folded = style.folds and "\n" in raw
    width = max(_NARROWEST_FOLD, *map(len, raw.split("\n")))
    result = raw[: edges[0]]
    for kind, i, j, k, m in difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if kind == "equal":
            result += raw[edges[i] : edges[j]]
            continue
        for token, following in zip(after[k:m], [*after[k + 1 : m + 1], ""], strict=False):
            used = len(result.rpartition("\n")[2]) + (0 if "\n" in result else column)
            is_full = folded and token == " " and used + len(following) >= width
            result += style.newline + style.margin if is_full else style.write(token)
    return result + raw[edges[-1] :]

"""Named prompts where they live: a file of their own, or a string in code or in a data file."""

import difflib
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from ratchet.errors import RatchetError
from ratchet.source import data, javascript, python
from ratchet.source.folding import folded
from ratchet.source.literals import Constant, Literal
from ratchet.text import listed

SOURCE_SUFFIXES = (".py", *javascript.SUFFIXES)
NAMING_SUFFIXES = (*SOURCE_SUFFIXES, *data.SUFFIXES)  # files whose strings have names
_BOM = "\ufeff"


class Place(NamedTuple):
    """Where a prompt is: `prompts/billing.md`, `app/graph.py:ROUTER_PROMPT` or `agents.yaml:desk.goal`."""

    file: str
    name: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Place":
        file, _, name = text.partition(":")
        return cls(file.removeprefix("./"), name) if name and file.endswith(NAMING_SUFFIXES) else cls(text)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}" if self.name else self.file


def literals(file: str, source: str) -> list[Literal]:
    """Every string that can be named in a source file."""
    try:
        return python.literals(source) if file.endswith(".py") else javascript.literals(source)
    except (SyntaxError, ValueError) as error:
        raise RatchetError(
            f"Cannot read the strings in {file}: {error}. Correct it or, if it is written for a newer "
            "Python, install Ratchet under that version."
        ) from None


def strings(file: str, source: str) -> dict[str, str]:
    """The text of every string that can be named in a source file or a data file."""
    if file.endswith(SOURCE_SUFFIXES):
        return {literal.name: literal.text for literal in literals(file, source)}
    return {path: value for path, value in _values(file, source).items() if isinstance(value, str)}


def _values(file: str, source: str) -> dict[str, object]:
    try:
        return data.values(file, source)
    except (ValueError, RecursionError) as error:
        raise RatchetError(f"Cannot read the strings in {file}: {error}. Correct it.") from None


def constants(file: str, source: str) -> Iterator[Constant]:
    return python.constants(source) if file.endswith(".py") else javascript.constants(source)


def without(file: str, source: str, names: Collection[str]) -> str:
    """The code of a file, apart from these strings."""
    if file.endswith(data.SUFFIXES):
        return repr({path: value for path, value in _values(file, source).items() if path not in names})
    literals(file, source)  # for its error, if the file cannot be read
    return python.without(source, names) if file.endswith(".py") else javascript.without(source, names)


def _string_at(place: Place, source: str) -> str:
    found = strings(place.file, source)
    if place.name in found:
        return found[place.name]
    name = place.name or ""
    close = [
        other for other in found if other.startswith((f"{name}[", f"{name}.")) or other.endswith(f".{name}")
    ]
    close = close or difflib.get_close_matches(name, found, n=3)
    fix = f"Did you mean {listed(close)}?" if close else "Name a variable or a key that is set to a string."
    raise RatchetError(f"ratchet.yaml: agent.prompts: {place.file} has no single string called {name}. {fix}")


def read(place: Place, source: str) -> str:
    return (_string_at(place, source) if place.name else source).strip()


def rewrite(place: Place, source: str, text: str) -> str:
    """The source with that string saying `text`, space around it aside. Raises ValueError if it cannot."""
    if not place.name:
        return rewrite_file(source, text)
    old = _string_at(place, source)
    if place.file.endswith(data.SUFFIXES):
        return data.rewritten(place.file, source, place.name, text)
    literal = next(literal for literal in literals(place.file, source) if literal.name == place.name)
    before, _, after = old.partition(old.strip())
    wanted, names = before + text + after, [literal.name]
    for result in _layouts(place.file, source, literal, wanted):
        with suppress(RatchetError):
            says_it = _string_at(place, result) == wanted
            if says_it and without(place.file, source, names) == without(place.file, result, names):
                return result
    raise ValueError("the way it is quoted cannot hold the new text")


def _layouts(file: str, source: str, literal: Literal, text: str) -> Iterator[str]:
    """Ways to write it, the neatest first. A string that now spans lines may need brackets."""
    plain = literal.rewritten(source, text)
    if file.endswith(".py"):
        yield folded(source, plain, literal.start, literal.end)
    yield plain
    yield literal.rewritten(source, text, parenthesized=True)


def lines_of(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def rewrite_file(before: str, prompt: str) -> str:
    """Lines that stay keep their bytes; new ones get the file's usual ending."""
    body = before.removeprefix(_BOM).strip()
    head, _, tail = (
        before.partition(body) if body else (before[: before.startswith(_BOM)], "", before.lstrip(_BOM))
    )
    newline = "\r\n" if before.count("\r\n") * 2 > before.count("\n") else "\n"
    old = lines_of(body + ("\r\n" if tail.startswith("\r\n") else newline))
    new = [line + newline for line in prompt.split("\n")]
    plain = [[line.rstrip("\r\n") for line in lines] for lines in (old, new)]
    for i, j, count in difflib.SequenceMatcher(
        None, plain[0], plain[1], autojunk=False
    ).get_matching_blocks():
        new[j : j + count] = old[i : i + count]
    return head + "".join(new).rstrip("\r\n") + tail

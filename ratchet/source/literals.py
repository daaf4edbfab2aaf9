"""A string in a source file: its text, and how to change that text and nothing else."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ratchet.source.templates import PLACEHOLDER


class Quoting(NamedTuple):
    """How one quoted piece of a string is written."""

    prefix: str  # such as f or r
    quote: str

    @property
    def multiline(self) -> bool:
        return len(self.quote) == 3 or self.quote == "`"

    def escape(self, text: str) -> str:
        """Text without line breaks, as it must be written between these quotes."""
        if "f" in self.prefix.lower():
            text = text.replace("{", "{{").replace("}", "}}")
        if "r" in self.prefix.lower():
            return text
        text = text.replace("\\", "\\\\")
        return text.replace(self.quote, "".join(f"\\{mark}" for mark in self.quote))


class Atom(NamedTuple):
    """A character, an escape or a placeholder: what it stands for, and where it is written."""

    text: str
    start: int
    end: int
    quoting: Quoting | None  # None for an expression that is added to the string with +


@dataclass(frozen=True)
class Literal:
    """A string expression. A value that is filled in at run time appears in `text` as `{expression}`."""

    name: str  # such as ROUTER_PROMPT, or support.instructions
    start: int
    end: int
    atoms: Sequence[Atom]
    margin: str = ""  # the indentation that `textwrap.dedent` or the like takes off each line
    joiner: str = ""  # what goes between two quoted pieces, besides a line break

    @property
    def text(self) -> str:
        return "".join(atom.text for atom in self.atoms)

    def rewritten(self, source: str, text: str, *, parenthesized: bool = False) -> str:
        """The source, with this string saying `text`. Whatever stays the same keeps its spelling."""
        parts, position = [], self.start
        for first, last, added in _differences(self.atoms, text):
            near = self.atoms[first if first < last else max(first - 1, 0)]
            start = near.end if first == last and first else near.start
            written = self._written(source, added, near)
            following = source[self.atoms[last - 1].end if first < last else start :][:1]
            if near.quoting and len(near.quoting.quote) == 3 and following == near.quoting.quote[0]:
                written = re.sub(
                    rf"(?<!\\){following}\Z", r"\\\g<0>", written
                )  # or it would close the string
            parts += [source[position:start], written]
            position = start
            for atom in self.atoms[first:last]:  # quotes and comments between them stay
                parts.append(source[position : atom.start])
                position = atom.end
        expression = "".join(parts) + source[position : self.end]
        if parenthesized:
            expression = f"({expression})"
        return source[: self.start] + expression + source[self.end :]

    def _written(self, source: str, text: str, near: Atom) -> str:
        quoting = near.quoting or Quoting("", '"')
        newline = "\r\n" if "\r\n" in source else "\n"
        lines = [quoting.escape(line) for line in text.split("\n")]
        if quoting.multiline:
            indented = re.sub(r"\n(?!\n)", f"\n{self.margin}", "\n".join(lines))
            return indented.replace("\n", newline)
        if self.joiner and source[self.end :].lstrip().startswith("."):
            return "\\n".join(lines)  # a method such as `.replace` would apply to the last piece alone
        line = source[source.rfind("\n", 0, self.start) + 1 : self.start]
        indent = line if line.isspace() else line[: len(line) - len(line.lstrip())] + "    "
        new_piece = f"{quoting.quote}{self.joiner}{newline}{indent}{quoting.prefix}{quoting.quote}"
        # In one-line quotes, each new line of the text gets a quoted piece on a line of its own.
        return lines[0] + "".join(f"\\n{new_piece}{line}" if line else "\\n" for line in lines[1:])


def _differences(atoms: Sequence[Atom], text: str) -> Iterator[tuple[int, int, str]]:
    """Each run of atoms to replace, and the text that takes its place."""
    atom_at, offset = {}, 0
    for index, atom in enumerate(atoms):
        atom_at[offset] = index
        offset += len(atom.text)
    atom_at[offset] = len(atoms)
    for start, end, added in _around_placeholders("".join(atom.text for atom in atoms), text):
        if start not in atom_at or end not in atom_at:
            raise ValueError("the change is inside a placeholder")
        yield atom_at[start], atom_at[end], added


def _around_placeholders(old: str, new: str) -> Iterator[tuple[int, int, str]]:
    """Placeholders stay where they are written and the text moves: written anew, one would be plain text."""
    if PLACEHOLDER.findall(old) != PLACEHOLDER.findall(new):
        raise ValueError("it changes the placeholders")
    starts = [0, *(placeholder.end() for placeholder in PLACEHOLDER.finditer(old))]
    for start, before, after in zip(starts, PLACEHOLDER.split(old), PLACEHOLDER.split(new), strict=True):
        was, now = _words(before), _words(after)
        while was and now and was[-1] == now[-1]:  # so that added lines go before the last line break
            del was[-1], now[-1]
        for kind, i, j, k, m in difflib.SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
            if kind != "equal":
                yield start + len("".join(was[:i])), start + len("".join(was[:j])), "".join(now[k:m])


def _words(text: str) -> list[str]:
    return re.findall(r"\w+ ?|.", text, re.DOTALL)


class Constant(NamedTuple):
    """A number or a string that is given by name, as in `temperature=0.7`."""

    name: str
    value: object
    start: int
    end: int

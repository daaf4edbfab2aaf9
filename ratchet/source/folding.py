"""Lays out new text in a prompt as its author would have: in lines no wider than the others."""

import re
import textwrap
from collections.abc import Iterator

_NARROWEST = 79  # columns
_WIDEST_WRAP = 120
_WRAPPED = re.compile(r".{50}[\w,]\n *[a-z]")  # a line that ends in the middle of a sentence
_MARGIN = re.compile(r" *(?:[-*] |\d+[.)] )?")
_OWN_LINE = re.compile(r"""([ \t]+)([fF]?)(["'])((?:\\.|(?!\3)[^\\])*)\3(,?)(\r?\n)""")
_WORD = re.compile(r"(?:\{[^{}]*\}|[^ ])+ *| +")  # a placeholder is never cut


def wrapped(passage: re.Match[str], text: str) -> str:
    """The text that is to replace a passage of a prompt, with line breaks if that prompt is wrapped."""
    prompt = passage.string
    width = max(map(len, prompt.split("\n")))
    if width > _WIDEST_WRAP or not _WRAPPED.search(prompt):
        return text
    head = prompt[: passage.start()].rpartition("\n")[2]
    lines = []
    for line in (head + text).split("\n"):
        margin = _MARGIN.match(line)
        indent = " " * (margin.end() if margin else 0)
        wrapper = textwrap.TextWrapper(width, "", indent, break_long_words=False, break_on_hyphens=False)
        lines.append(
            line if len(line) <= width or "{" in line else wrapper.fill(line) + " " * line.endswith(" ")
        )
    return "\n".join(lines)[len(head) :]


def folded(before: str, after: str, start: int, end: int) -> str:
    """The Python source `after`, with new lines cut into quoted pieces. `start` and `end` are in `before`."""
    width = max(_NARROWEST, *map(len, before[before.rfind("\n", 0, start) + 1 : end].splitlines()))
    known = set(before.splitlines(keepends=True))
    return "".join(
        line if line in known else _folded(line, width) for line in after.splitlines(keepends=True)
    )


def _folded(line: str, width: int) -> str:
    if not (found := _OWN_LINE.fullmatch(line)):
        return line
    indent, prefix, quote, body, comma, newline = found.groups()
    room = width - len(indent + prefix + 2 * quote + comma)
    return (
        newline.join(indent + _quoted(piece, prefix, quote) for piece in _pieces(body, room))
        + comma
        + newline
    )


def _pieces(body: str, room: int) -> Iterator[str]:
    piece = ""
    for word in _WORD.findall(body):
        if piece and len(piece + word) > room:
            yield piece
            piece = ""
        piece += word
    yield piece


def _quoted(piece: str, prefix: str, quote: str) -> str:
    """In the other quotes, if that saves escapes."""
    other = "'" if quote == '"' else '"'
    if prefix and re.search("[{}]", piece):
        return f"{prefix}{quote}{piece}{quote}"
    if quote in piece and other not in piece:
        return (
            other + re.sub(r"\\(.)", lambda escape: quote if escape[1] == quote else escape[0], piece) + other
        )
    return f"{quote}{piece}{quote}"

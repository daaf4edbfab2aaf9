"""Small text helpers that every layer needs."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&@#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.", re.I)
_LIST_MARKER = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")


def digest(value: object, length: int = 12) -> str:
    """A stable hash of JSON-like data; key order does not matter."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(canonical.encode()).hexdigest()[:length]


def normalize(text: str) -> str:
    """The text with case and spacing normalized."""
    return " ".join(text.casefold().split())


def printable(text: str) -> str:
    """The text with control characters (all but tab and newline) written as escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(text: str, width: int) -> str:
    """One printable line of at most `width` characters."""
    line = printable(" ".join(text[: width * 20].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def markdown_text(text: str) -> str:
    """One line that Markdown shows literally: no markup, link, image or HTML takes effect."""
    return _LIST_MARKER.sub(r"\1\\", _MARKDOWN.sub(r"\\\g<0>", printable(" ".join(text.split()))))


def spreadsheet_cell(value: object) -> object:
    """For a CSV file. An apostrophe goes before text that would be read as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in the text can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    body = printable(text.replace("\r\n", "\n")).rstrip("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def money(amount: float, digits: int = 4) -> str:
    """To this many significant digits, and never with an exponent."""
    return f"{Decimal(f'{amount:.{digits}g}'):,f}"


def shorten_middle(text: str, width: int) -> str:
    """Like `shorten`, but keeps the end, where requests that share a template differ."""
    line = printable(" ".join(text.split()))
    head = width // 2
    return line if len(line) <= width else f"{line[:head]}…{line[head + 1 - width :]}"


def distinct_parts(texts: Mapping[str, str], longest: int = 60) -> dict[str, str]:
    """The texts without a long start that some of them share, so that shortened ones can be told apart."""
    ordered = sorted(set(texts.values()))
    shared = dict.fromkeys(ordered, 0)
    for pair in pairwise(ordered):
        length = len(os.path.commonprefix(pair))  # noqa: RUF071 - they are not paths
        shared |= {text: max(shared[text], length) for text in pair}
    return {
        key: text if shared[text] <= longest else f"…{text[shared[text] - longest // 3 :]}"
        for key, text in texts.items()
    }


def quoted_request(case_id: str, request: str, width: int = 60) -> str:
    """A case by what it asks, and then its id. One that has no id is called `input:` and its request."""
    if not request:
        return shorten(case_id, width)
    quoted = f'"{shorten_middle(request, width)}"'
    return quoted if case_id.startswith("input:") else f"{quoted} ({shorten(case_id, 40)})"


def listed(
    names: Sequence[str], most: int = 8, show: Callable[[str], str] = lambda name: shorten(name, 60)
) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(show, names[:most])) + more

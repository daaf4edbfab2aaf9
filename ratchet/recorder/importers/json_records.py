"""The records of JSON text, in bounded memory. ijson parses; this finds records and skips broken ones."""

import itertools
import json
import operator
import pickle
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import ijson
import msgspec

from ratchet.files import UNDECODED
from ratchet.text import shorten
from ratchet.values import MAX_DEPTH, TOO_DEEP, BadRecord, Json

MAX_RECORD = 64 << 20
TOO_LARGE = f"it is larger than {MAX_RECORD >> 20} MB"
NOT_TEXT = "it is not UTF-8 text. Save the file as UTF-8"
SMALL = 4 << 20  # a document of this size is given whole
# The members under which files keep their records.
LISTS = (
    *("simulations", "samples", "resourceSpans", "batches", "spans", "data", "traces", "results"),
    *("resource_spans", "episodes", "conversations", "records", "items", "runs"),
)

_RECORD_LINE = re.compile(r"\n(?=[^\s\]}]|[ \t]*\{)")  # on which a record may begin
_LAST_OBJECT = re.compile(r'.+(?=\{"\w)', re.DOTALL)  # that mark cannot stand inside a string
_OPENING = re.compile(r"[ \t]*[{\[]")
_HUGE = r"(?<![\d.])(?:\d{1000}[\d.eE+-]*|[\d.]++[eE][+-]?\d{12,})"  # which crash ijson's C parser
_DIGITS = bytes.maketrans(b"123456789+-E", b"00000000000e")
_STRING_OR_SLIP = re.compile(rf'("(?:[^"\\]++|\\.)*+"?)|(NaN|-?(?:Infinity|{_HUGE}))|,(?=\s*+[\]}}])')
_TRAILING_COMMA = re.compile(r",\s*+[\]}]")
_SURROGATES = re.compile(r"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..))")

_Event = tuple[str, Any]


class Item(NamedTuple):
    value: Any  # a BadRecord if it could not be read, or bytes that are yet to be `parsed`
    place: str
    header: Json  # the other members of the object that holds the records

    def parsed(self) -> "Item":
        """Left until now so that another process can do it."""
        if not isinstance(self.value, bytes):
            return self
        try:
            return Item(msgspec.json.decode(self.value), self.place, self.header)
        except (ValueError, RecursionError):  # it is valid JSON, but holds half a character or a huge number
            return self._replace(value=loaded(self.value))


def loaded(data: bytes) -> Any:
    """One document, or the BadRecord that says what is wrong with it."""
    try:
        return json.loads(data)
    except RecursionError:
        return BadRecord(TOO_DEEP)
    except ValueError as error:
        return BadRecord(f"it is not valid JSON ({shorten(str(error), 60)})")


class _Piece(NamedTuple):
    text: str
    line: int
    opening: str  # its indentation and bracket, if it starts a line with one


def json_items(blocks: Iterator[str]) -> Iterator[Item]:
    """Of JSON Lines, a list, an object that holds a list, or several of these one after another."""
    start = list(itertools.islice(blocks, 2))
    if len(start) == 1 and (document := _whole_object(start[0])):
        yield Item(document, "line 1", {})
        return
    reader = _Reader(itertools.chain(start, blocks))
    while piece := reader.take():
        reader.hold_latest()
        if line := _whole_object(piece.text):
            yield Item(line, f"line {piece.line}", {})
        elif piece.text.strip() and not piece.text.startswith(("//", "#")):
            reader.go_back()
            yield from reader.documents()


def _whole_object(text: str) -> bytes | None:
    try:
        data = text.encode()
        return data if data.startswith(b"{") and msgspec.json.decode(data, type=msgspec.Raw) else None
    except (ValueError, RecursionError):
        return None


def _pieces(blocks: Iterable[str]) -> Iterator[_Piece]:
    """The text, cut wherever reading could start afresh. A very long line is cut before an object."""
    line, starts_line = 1, True
    for text in _cut(blocks):
        text = text.lstrip("\ufeff")  # of files that were joined
        opening = _OPENING.match(text) if starts_line else None
        yield _Piece(text, line, opening[0] if opening else "")
        line, starts_line = line + text.count("\n"), text.endswith("\n")


def _cut(blocks: Iterable[str]) -> Iterator[str]:
    rest = ""
    for block in blocks:
        text, start = rest + block, 0
        for found in _RECORD_LINE.finditer(text, max(0, len(rest) - 200)):
            yield text[start : found.end()]
            start = found.end()
        rest = text[start:]
        if len(rest) > SMALL and (cut := _LAST_OBJECT.match(rest, len(rest) - min(len(rest), len(block)))):
            yield rest[: cut.end()]
            rest = rest[cut.end() :]
        elif len(rest) > MAX_RECORD:
            yield rest
            rest = ""
    yield rest


def _standard(text: str) -> str:
    """Without what Python, JavaScript and people write but JSON lacks: NaN, half characters, a last comma."""
    digits = text.encode().translate(_DIGITS)
    may_be_huge = b"0" * 1000 in digits or b"0e" + b"0" * 12 in digits
    if may_be_huge or "NaN" in text or "Infinity" in text or _TRAILING_COMMA.search(text):
        text = _STRING_OR_SLIP.sub(lambda found: found[1] or ("null" if found[2] else ""), text)
    if "\\ud" in text or "\\uD" in text:
        text = _SURROGATES.sub(lambda found: "\ufffd" if found[1] else found[0], text)
    return text


def _built(event: _Event, following: Callable[[], _Event], depth: int = 0) -> Any:
    """The value that begins with this event."""
    kind, value = event
    if kind == "number":
        return value if isinstance(value, int) else float(value)
    if kind not in ("start_map", "start_array"):
        return value
    if depth > MAX_DEPTH:
        raise BadRecord(TOO_DEEP)
    if kind == "start_array":
        return [_built(inner, following, depth + 1) for inner in iter(following, ("end_array", None))]
    return {key: _built(following(), following, depth + 1) for _, key in iter(following, ("end_map", None))}


class _Reader:
    """Holds the pieces of the record that it is in, so that it can go back if the record is broken."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self._source = _pieces(blocks)
        self._again: deque[_Piece] = deque()
        self._held: list[_Piece] = []
        self._size = 0  # of those after the first
        self._unread: Iterator[_Event] = iter(())  # of the latest piece
        self._broken = False  # after those
        self._next: Callable[[], _Event] = self._events().__next__

    def take(self) -> _Piece | None:
        if piece := self._again.popleft() if self._again else next(self._source, None):
            self._held.append(piece)
            self._size += len(piece.text)
        return piece

    def hold_latest(self) -> None:
        self._held, self._size = self._held[-1:], 0

    def go_back(self) -> None:
        self._again.extendleft(reversed(self._held))
        self._held, self._size = [], 0

    def _skip_to(self, *openings: str) -> str:
        """Leave the broken record for the next line that opens like one of these. Empty if there is none."""
        del self._held[:1]
        self.go_back()
        while piece := self.take():
            self.hold_latest()
            if piece.opening in openings:
                self.go_back()
                return piece.opening
        return ""

    def _events(self, before: str = "") -> Iterator[_Event]:
        """`before` puts the parser back inside the list that it had to leave."""
        found = ijson.sendable_list()
        parser = ijson.basic_parse_coro(found, multiple_values=True)
        parser.send(f"{before} ".encode())
        while piece := self.take():
            found.clear()
            if self._size > MAX_RECORD:
                raise BadRecord(TOO_LARGE)
            text, undecoded, _ = piece.text.partition(UNDECODED)
            problem = NOT_TEXT if undecoded else ""
            try:
                parser.send(f"{_standard(text)} ".encode())
            except ijson.JSONError as error:
                cause = re.split(r"[.\n\\]", str(error).partition(": ")[2])[0]
                problem = f"it is not valid JSON ({cause}, near line {piece.line})"
            except UnicodeDecodeError:  # an escape that names no character
                problem = f"it is not valid JSON (near line {piece.line})"
            self._unread, self._broken = iter(found), bool(problem)
            yield from self._unread
            if problem:
                raise BadRecord(problem)
        raise BadRecord("it is not valid JSON (the file ends inside it)")

    def documents(self) -> Iterator[Item]:
        """Those that begin on the next piece, or on the same piece as the end of another."""
        self._next = self._events().__next__
        try:
            while True:
                event = self._next()
                self.hold_latest()
                place = f"line {self._held[0].line}"
                if event[0] == "start_array":
                    yield from _as_conversation(self._list("["), place)
                elif event[0] == "start_map":
                    yield from self._object(place)
                else:
                    yield Item(_built(event, self._next), place, {})
                if not (operator.length_hint(self._unread) or self._broken):
                    return
        except BadRecord as error:
            yield Item(error, f"line {self._held[0].line}" if self._held else "", {})
            self._skip_to("{", "[")

    def _list(self, before: str) -> Iterator[Item]:
        self.hold_latest()
        opened = self._held[0]
        for position in itertools.count(1):
            try:
                if (event := self._next()) == ("end_array", None):
                    return
                self.hold_latest()
                start, value = self._held[0], _built(event, self._next)
            except BadRecord as error:
                start, value = self._held[0], error
                on_its_line = start is not opened and start.opening.endswith("{")
                if not on_its_line or self._skip_to(start.opening, "{", "[") != start.opening:
                    self._held = self._held or [start]
                    raise BadRecord(f"{error}, so its list was not read from record {position} on") from None
                self._next = self._events(before).__next__
            yield Item(value, f"record {position} (line {start.line})", {})

    def _object(self, place: str) -> Iterator[Item]:
        """Its records wait in a scratch file, since the members that explain them may come later."""
        header: Json = {}
        keys: list[str] = []  # of each record's list
        damaged, broken = False, None
        with tempfile.SpooledTemporaryFile(SMALL) as waiting:
            try:
                for _, key in iter(self._next, ("end_map", None)):
                    event = self._next()
                    holds_records = key in LISTS and event[0] == "start_array" and "messages" not in header
                    header[key] = [] if holds_records else _built(event, self._next)
                    for item in self._list('{"": [') if holds_records else ():
                        pickle.dump(item, waiting)
                        keys.append(key)
                        damaged |= isinstance(item.value, BadRecord)
            except BadRecord as error:
                broken = error
            whole = not (broken or damaged or waiting.tell() > SMALL)
            waiting.seek(0)
            for key in keys:
                item = pickle.load(waiting)
                if whole:
                    header[key].append(item.value)
                else:
                    yield item._replace(header=header)
        if broken:
            raise broken
        if whole:
            yield Item(header, place, {})


def _as_conversation(items: Iterator[Item], place: str) -> Iterator[Item]:
    """A bare list of messages is one record."""
    for first in items:
        if isinstance(first.value, dict) and "role" in first.value:
            rest = list(items)
            broken = [item for item in rest if isinstance(item.value, BadRecord)]
            yield from broken or [Item([item.value for item in (first, *rest)], place, {})]
        else:
            yield first
            yield from items

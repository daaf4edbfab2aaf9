"""Streams the records of a file: JSON, JSON Lines or CSV, gzipped or not, Parquet, xlsx or a zip of JSON."""

import gzip
import io
import itertools
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ratchet.files import NotText, Warn, decode_blocks, unfenced
from ratchet.recorder.importers import tabular
from ratchet.recorder.importers.json_records import MAX_RECORD, NOT_TEXT, TOO_LARGE, Item, json_items, loaded
from ratchet.text import shorten
from ratchet.values import BadRecord

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

BLOCK = 1 << 20
_BLOCKS_AT_ONCE = 6  # a file that is shorter comes as one block, and may be parsed in one go
_JSON = re.compile(r'\A\s*[{\[]|\A(?:(?://|#).*\n\s*)+[{\[]\s*["{]|^\{"[^"]', re.MULTILINE)
DAMAGE = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile)


class _Unzipped(io.RawIOBase):
    """Ends where the gzip is damaged, so that what comes before is kept."""

    def __init__(self, binary: IO[bytes]) -> None:
        self._file = gzip.GzipFile(fileobj=binary)
        self.damage: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self.damage else self._file.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self.damage = error
            return 0


def _archive(path: Path) -> Iterator[Item]:
    """An Inspect .eval log: a header, and one member for each sample."""

    def load(name: str) -> Any:
        if archive.getinfo(name).file_size > MAX_RECORD:
            return BadRecord(TOO_LARGE)
        try:
            return loaded(archive.read(name))
        except (*DAMAGE, RuntimeError, ZstdError) as error:
            return BadRecord(f"it is damaged ({shorten(str(error), 200)})")

    with zipfile.ZipFile(path) as archive:
        names = dict.fromkeys(archive.namelist())
        headers = [load(name) for name in ("header.json", "_journal/start.json") if name in names]
        header = next((found for found in headers if isinstance(found, dict)), None)
        if header is None:
            raise BadRecord("it is a zip archive but no Inspect log. Unpack it, or save the sheet as CSV")
        for name in names:
            if name.startswith("samples/") and name.endswith(".json"):
                yield Item(load(name), name, header)


def _blocks(binary: IO[bytes]) -> Iterator[bytes]:
    """Each ends with a whole character, in whichever encoding, so that it can be decoded alone."""
    rest = b""
    while block := binary.read(BLOCK):
        block = rest + block
        ends = range(len(block) // 4 * 4 - 4, 0, -4) if len(block) >= BLOCK else ()
        end = next((at for at in ends if block[at] in b'\0\n ",'), len(block))
        yield block[:end]
        rest = block[end:]
    yield rest


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    rest = ""
    for block in blocks:
        *lines, rest = (rest + block).split("\n")
        yield from (f"{line}\n" for line in lines)
        if len(rest) > MAX_RECORD:
            raise BadRecord(TOO_LARGE)
    yield rest


@contextmanager
def text_blocks(binary: io.BufferedReader, warn: Warn = lambda _: None) -> Iterator[Iterator[str]]:
    """The file's text, unzipped if need be. Damage to a gzip is raised last, so what precedes it is kept."""
    unzipped = _Unzipped(binary) if binary.peek(2).startswith(b"\x1f\x8b") else None
    yield decode_blocks(_blocks(io.BufferedReader(unzipped) if unzipped else binary), "its text", warn=warn)
    if unzipped and unzipped.damage:
        raise unzipped.damage


def _text_items(decoded: Iterator[str], is_header: tabular.IsHeader) -> Iterator[Item]:
    start = "".join(itertools.islice(decoded, _BLOCKS_AT_ONCE))
    if start.lstrip().startswith("```"):
        start = unfenced(start + "".join(itertools.islice(decoded, MAX_RECORD // BLOCK)))
    blocks = itertools.chain([start], decoded)
    if _JSON.search(start, 0, 1 << 16):
        yield from json_items(blocks)
    elif start.strip():
        yield from _items(tabular.csv_rows(lines_of(blocks), is_header, MAX_RECORD))


def _items(rows: Iterator[tuple[Any, str]]) -> Iterator[Item]:
    return (Item(row, place, {}) for row, place in rows)


def read_items(path: Path, is_header: tabular.IsHeader, warn: Warn = lambda _: None) -> Iterator[Item]:
    """`is_header` finds a table's header. `warn` is told when the encoding had to be guessed."""
    try:
        with path.open("rb") as binary:
            mark = binary.peek(4)
            if mark.startswith(b"PK\x03\x04") and path.suffix.lower() in (".xlsx", ".xlsm"):
                yield from _items(tabular.workbook_rows(binary, is_header))
            elif mark.startswith(b"PK\x03\x04"):
                yield from _archive(path)
            elif mark.startswith(b"PAR1"):
                yield from _items(tabular.parquet_rows(binary))
            else:
                with text_blocks(binary, warn) as blocks:
                    yield from _text_items(blocks, is_header)
    except BadRecord as error:
        yield Item(error, "", {})
    except NotText:
        yield Item(BadRecord(NOT_TEXT), "", {})
    except (*DAMAGE, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or error
        yield Item(BadRecord(f"it cannot be read to its end ({cause})"), "", {})

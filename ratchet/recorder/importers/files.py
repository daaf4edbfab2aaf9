"""Streams the records of a file: JSON, JSON Lines or CSV, gzipped or not, Parquet, xlsx or a zip of JSON."""

import gzip
import io
import itertools
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from ratchet.files import unfenced
from ratchet.recorder.importers import tabular
from ratchet.recorder.importers.scanner import CHUNK, MAX_RECORD, TOO_LARGE, Item, Scanner, redecoded
from ratchet.values import TOO_DEEP, BadRecord

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile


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
        try:
            member = archive.getinfo(name)
            if member.file_size > MAX_RECORD:
                return BadRecord(TOO_LARGE)
            return json.loads(archive.read(name))
        except RecursionError:
            return BadRecord(TOO_DEEP)
        except (
            OSError,
            EOFError,
            ValueError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
            ZstdError,
        ) as error:
            return BadRecord(f"it is damaged ({error})")

    with zipfile.ZipFile(path) as archive:
        names = dict.fromkeys(archive.namelist())
        headers = [load(name) for name in ("header.json", "_journal/start.json") if name in names]
        header = next((found for found in headers if isinstance(found, dict)), None)
        if header is None:
            raise BadRecord("it is a zip archive but no Inspect log. Unpack it, or save the sheet as CSV")
        for name in names:
            if name.startswith("samples/") and name.endswith(".json"):
                yield Item(load(name), name, header)


def _items(rows: Iterator[tuple[Any, str]]) -> Iterator[Item]:
    return (Item(row, place, {}) for row, place in rows)


def read_items(
    path: Path, is_header: tabular.IsHeader, warn: Callable[[str], None] = lambda _: None
) -> Iterator[Item]:
    """`is_header` finds a table's header. `warn` is told when the encoding had to be guessed."""
    try:
        with ExitStack() as stack:
            binary = stack.enter_context(path.open("rb"))
            if binary.peek(4).startswith(b"PK\x03\x04"):
                is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
                yield from _items(tabular.workbook_rows(binary, is_header)) if is_workbook else _archive(path)
                return
            if binary.peek(4).startswith(b"PAR1"):
                yield from _items(tabular.parquet_rows(binary))
                return
            unzipped = _Unzipped(binary) if binary.peek(2).startswith(b"\x1f\x8b") else None
            binary = io.BufferedReader(unzipped) if unzipped else binary
            encoding = json.detect_encoding(binary.peek(4)[:4])
            errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"  # see `redecoded`
            stream = stack.enter_context(io.TextIOWrapper(binary, encoding, errors))
            start = stream.read(CHUNK >> 4)
            if start.lstrip().startswith("```"):
                start = unfenced(start + stream.read(MAX_RECORD))
            if re.search(r'\A\s*[{\[]|^\{"[^"]', start, re.MULTILINE):
                yield from Scanner(stream, start, warn).items()
            elif start.strip():
                opening = io.StringIO(start + stream.readline(CHUNK))
                lines = itertools.chain(opening, iter(lambda: stream.readline(CHUNK), ""))
                decoded = (redecoded(line, warn) for line in lines)
                yield from _items(tabular.csv_rows(decoded, is_header, MAX_RECORD))
            if unzipped and unzipped.damage:
                raise unzipped.damage
    except BadRecord as error:
        yield Item(error, "", {})
    except (OSError, EOFError, ValueError, NotImplementedError, zlib.error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        yield Item(BadRecord(f"it cannot be read to its end ({cause})"), "", {})

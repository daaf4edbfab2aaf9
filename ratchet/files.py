"""Files: reading users' text, replacing a file in one step, and what Ratchet keeps under .ratchet."""

import logging
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

from ratchet.errors import RatchetError
from ratchet.text import shorten

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# By preference. The last four have no byte-order mark.
_ENCODINGS = {"utf_8": 0, "utf_32": 1, "utf_16": 2, "cp1252": 3}
_ENCODINGS |= {"utf_32_le": 4, "utf_32_be": 4, "utf_16_le": 5, "utf_16_be": 5}
_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)
_MOST_MESS = 0.2  # the library's own limit on odd characters

StateName = Literal[
    "traces.duckdb",  # the store, beside its spool
    "memory.sqlite",  # the runtime's conversations and memories
    "checkpoints",  # episodes that can be resumed
    "optimize",  # searches that can be resumed
    "optimize.lock",
    "gate",  # the results of `ratchet gate`
    "backtests",  # their results, and the replies of unfinished ones
    "applying.json",  # how to undo a proposal that is half applied
    "cases.lock",
    "embeddings.sqlite",  # a cache for `ratchet topics`
    "audit",  # its findings and patterns
    "watch.json",  # the alerts of `ratchet watch`
]


def state_path(root: Path, name: StateName, *, create: bool = False) -> Path:
    """Where the project in `root` keeps `name`. With `create`, the folder above it exists afterwards."""
    folder = root / ".ratchet"
    if create:
        folder.mkdir(exist_ok=True)
    return folder / name


class NotText(RatchetError):
    """Bytes in an encoding that cannot be told from the bytes alone."""

    def __init__(self, name: str, data: bytes, encoding: str = "UTF-8") -> None:
        line = data.decode(encoding, "replace").partition("\ufffd")[0].count("\n") + 1
        super().__init__(f"{name}, line {line} is not {encoding} text. Save the file as UTF-8.")


def encoding_of(data: bytes, name: str, declared: str | None = None) -> str:
    """UTF-8, UTF-16, UTF-32, or else `declared` or Windows-1252. `name` is the file's, for the error."""
    from charset_normalizer import from_bytes

    readings = from_bytes(data, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    # Its own first choice may be Windows-1252 for valid UTF-8. Text that is full of NULs was misread.
    texts = [reading for reading in readings if 10 * str(reading).count("\0") <= len(str(reading))]
    found = min(texts, key=lambda text: _ENCODINGS[text.encoding], default=None)
    if declared and not (found and found.encoding.startswith(("utf_16", "utf_32")) and b"\0" in data):
        return declared
    if found is None or not _is_likely(found, data):
        raise NotText(name, data)
    return found.encoding


def _is_likely(reading: "CharsetMatch", data: bytes) -> bool:
    """Nearly any bytes can be read as Windows-1252, or as UTF-16 if it needs no mark."""
    if reading.encoding == "cp1252":
        return reading.chaos <= _MOST_MESS
    return reading.encoding not in ("utf_16_le", "utf_16_be") or b"\0" in data


@cache
def _log_once(message: str) -> None:
    logging.getLogger("ratchet").warning(message)


def decode(
    data: bytes, name: str, declared: str | None = None, warn: Callable[[str], None] = _log_once
) -> str:
    """The text, with plain newlines and no byte-order mark. Windows-1252 is a guess, so it gets a warning."""
    encoding = encoding_of(data, name, declared)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:  # it is not in the declared encoding
        raise NotText(name, data, encoding) from None
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if encoding == "cp1252" and not declared:
        at = next(index for index, character in enumerate(text) if not character.isascii())
        sample = shorten(text[max(0, at - 20) : at + 40], 60)
        warn(f"{name} was read as Windows-1252: {sample!r}. If that looks wrong, save it as UTF-8.")
    return text


def unfenced(text: str) -> str:
    """Without the Markdown code fence that a chat puts around a file. Line numbers stay as they are."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def read_text(root: Path, name: str, setting: str | None = None) -> str:
    """A text file of the project. `setting` is the one that names it."""
    try:
        return decode((root / name).read_bytes(), name)
    except OSError as error:
        fix = f" Create it, or correct {setting} in ratchet.yaml." if setting else ""
        raise RatchetError(f"Cannot read {name}: {error.strerror}.{fix}") from None


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. Permissions and links to it are kept."""
    path = path.resolve() if path.is_symlink() else path
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
    if sync:
        sync_folder(path.parent)


def write(path: Path, data: bytes) -> None:
    """Replace the file in one step, and make its folder if need be. It is on disk when this returns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(data)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

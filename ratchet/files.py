"""Files: reading users' text, replacing a file in one step, and what Ratchet keeps under .ratchet."""

import codecs
import io
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Literal, TypeVar

import msgspec

from ratchet.errors import RatchetError
from ratchet.text import shorten

Warn = Callable[[str], None]
_State = TypeVar("_State")

UNDECODED = "\udcff"  # no decoded text holds half of a surrogate pair
codecs.register_error("ratchet", lambda error: (UNDECODED, error.end))

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
# How other alphabets and UTF-8 look in Windows-1252, which can decode nearly anything.
_GARBLED = re.compile("[À-ÿ][¡-ÿ]{2}[À-ÿ]|[‚ƒ].[‚ƒ]|[ÂÃ][¡-¿]|â€")
_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)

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


def read_state(path: Path, kind: type[_State]) -> _State | None:
    """A JSON file that Ratchet wrote. None if there is none yet."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise RatchetError(f"{path} is damaged: {error}. Restore it, or delete it to start afresh.") from None


class NotText(RatchetError):
    """Bytes in an encoding that cannot be told from the bytes alone."""

    def __init__(self, name: str, before: str, encoding: str = "UTF-8") -> None:
        line = before.count("\n") + 1
        super().__init__(f"{name}, line {line} is not {encoding} text. Save the file as UTF-8.")


def encoding_of(data: bytes) -> str:
    """What its byte-order mark says, else UTF-8 if it is valid, else Windows-1252 if that gives words."""
    from charset_normalizer import from_bytes

    # With no sample to score, the library takes the first that fits. Its scores misjudge some valid UTF-8.
    found = from_bytes(data, 1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    is_garbled = found and found.encoding == "cp1252" and _GARBLED.search(str(found))
    return found.encoding if found and not is_garbled else "utf_8"


@cache
def _log_once(message: str) -> None:
    logging.getLogger("ratchet").warning(message)


def decode(data: bytes, name: str, declared: str | None = None, warn: Warn = _log_once) -> str:
    """The text, with plain newlines and no byte-order mark. Windows-1252 is a guess, so it gets a warning."""
    text = "".join(decode_blocks([data], name, declared, warn))
    if UNDECODED in text:
        raise NotText(name, text.partition(UNDECODED)[0], declared or "UTF-8")
    return text


def decode_blocks(
    blocks: Iterable[bytes], name: str, declared: str | None = None, warn: Warn = _log_once
) -> Iterator[str]:
    """`decode` for a stream. The first block that is not ASCII decides, and must end with a whole character.

    Bytes that do not fit become UNDECODED, and the caller refuses the record that they are in.
    """
    decoder, undecided = _decoder("ascii"), True
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for number, block in enumerate(blocks):
        encoding = (declared or encoding_of(block)) if undecided else None
        if encoding:
            decoder, undecided = _decoder(encoding), encoding == "ascii"
        text = newlines.decode(decoder.decode(block)).removeprefix("" if number else "\ufeff")
        if not number and "\0" in text[:2]:  # UTF-16 without its mark, or no text at all
            raise NotText(name, "")
        if encoding == "cp1252" and not declared:
            _show_guess(text, name, warn)
        yield text
    yield newlines.decode(decoder.decode(b"", final=True), final=True)


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    "".encode(encoding)  # raises LookupError for a codec such as base64 too
    return codecs.getincrementaldecoder(encoding)("ratchet")


def _show_guess(text: str, name: str, warn: Warn) -> None:
    at = next(index for index, character in enumerate(text) if not character.isascii())
    sample = shorten(text[max(0, at - 20) : at + 40], 60)
    warn(f"{name} was read as Windows-1252: {sample!r}. If that looks wrong, save it as UTF-8.")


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

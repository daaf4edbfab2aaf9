"""The spool: one small file per write. A write is acknowledged once its file has been renamed into place."""

import json
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from ratchet.errors import CannotJudge
from ratchet.records import Episode, Record, Run, Score


class Start(Record, frozen=True):
    """An episode began. If it never arrives, it died."""

    id: str
    run_id: str
    case_id: str | None
    started_at: float
    pid: int


class Batch(Record, frozen=True):
    runs: list[Run] = []
    starts: list[Start] = []
    episodes: list[Episode] = []
    scores: list[tuple[str, Score]] = []  # by episode id
    texts: dict[str, str] = {}  # by hash


_encoder = msgspec.json.Encoder(enc_hook=str)
_sorting = msgspec.json.Encoder(enc_hook=str, order="deterministic")
_decoder = msgspec.json.Decoder(Batch)


def encode(value: Any, *, canonical: bool = False) -> bytes:
    """JSON with NaN as null and lone surrogates replaced, both of which break DuckDB's JSON functions."""
    try:
        return (_sorting if canonical else _encoder).encode(value)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(value, enc_hook=str), ensure_ascii=False)
        return _encoder.encode(json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")))


class Spool:
    def __init__(self, folder: Path, redact: Callable[[bytes], bytes] = bytes) -> None:
        self.folder = folder
        self._redact = redact

    def append(self, batch: Batch, *, sync: bool = True) -> None:
        path = self.folder / f"{time.time_ns():020d}-{secrets.token_hex(4)}.json"
        partial = path.with_suffix(".partial")
        data = self._redact(encode(batch))
        try:
            with partial.open("wb") as file:
                file.write(data)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            partial.rename(path)
            if sync and os.name == "posix":
                folder = os.open(self.folder, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise CannotJudge(
                f"Cannot write to {self.folder}: {error.strerror}. Earlier episodes are safe. "
                "Free some space or fix the permissions, then run again."
            ) from None

    def pending(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"))

    @staticmethod
    def read(path: Path) -> Batch:
        return _decoder.decode(path.read_bytes())

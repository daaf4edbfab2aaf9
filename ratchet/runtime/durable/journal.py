"""An episode's checkpoints: an append-only file of checksummed lines, locked while it is run."""

import asyncio
import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from ratchet.errors import CannotJudge, RatchetError
from ratchet.files import state_path, sync_folder
from ratchet.llm.jsontext import decode, encode

Answer = bool | str  # yes, no, or the result that a person found a call to have had


def folder(root: Path) -> Path:
    return state_path(root, "checkpoints")


def resumable(root: Path) -> list[str]:
    return sorted(path.stem for path in folder(root).glob("*.log"))


class EpisodeJournal:
    def __init__(self, root: Path, episode_id: str, *, new: bool) -> None:
        self.path = folder(root) / f"{episode_id}.log"
        if not new and not (re.fullmatch(r"\w+", episode_id) and self.path.is_file()):
            waiting = ", ".join(resumable(root)) or "none"
            raise RatchetError(f"There is no episode {episode_id!r} to resume. Those that can be: {waiting}.")
        self.snapshot: dict[str, Any] = {}  # the latest value written for each of its keys
        self.state_lock = asyncio.Lock()
        self._values: dict[str, Any] = {}
        self._asked: dict[str, str] = {}
        self._checksum = b""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = os.fdopen(os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+b")
        try:
            self._lock(episode_id)
            self._read()
        except RatchetError:
            self.close()
            raise

    def _lock(self, episode_id: str) -> None:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RatchetError(f"Episode {episode_id} is still running. Wait for it to end.") from None
            if not self.path.exists():
                raise RatchetError(f"Episode {episode_id} has just ended.")
            sync_folder(self.path.parent)

    def _read(self) -> None:
        self._file.seek(0)
        *lines, torn = self._file.read().split(b"\n")
        for number, line in enumerate(lines, 1):
            checksum, _, text = line.partition(b" ")
            if checksum != self._next_checksum(text):
                raise RatchetError(
                    f"{self.path}, line {number}: the checksum is wrong, so what was done is not known. "
                    "Restore the file, or delete it and start the task again."
                )
            self._take(text)
        # A line with no end was being written when the process died. Nothing was done on the strength of it.
        self._file.truncate(self._file.tell() - len(torn))

    def _next_checksum(self, text: bytes) -> bytes:
        """Each covers the one before, so a missing or moved line shows too."""
        self._checksum = hashlib.sha256(self._checksum + text).hexdigest()[:16].encode()
        return self._checksum

    def _take(self, text: bytes) -> None:
        key, self._values[key], snapshot = decode(text)
        self.snapshot |= snapshot or {}

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def write(self, key: str, value: object, snapshot: dict[str, Any] | None = None) -> None:
        """On the disk when it returns."""
        text = encode([key, value, snapshot])
        try:
            self._file.write(b"%s %s\n" % (self._next_checksum(text), text))
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError as error:
            raise CannotJudge(f"Cannot write {self.path}: {error.strerror}. Fix that, then resume.") from None
        self._take(text)

    def answer(self, key: str, question: str) -> Answer | None:
        """What a person said to this question, if they have been asked."""
        answer: Answer | None = self.get(key)
        if answer is None:  # subagents may ask in the same words
            self._asked[question] = key
        return answer

    def wait_for(self, question: str) -> None:
        """Only the question that was shown can be answered."""
        self.write("waiting", self._asked[question])

    def reply(self, answer: Answer) -> None:
        key = self.get("waiting")
        if not key or key in self:
            raise RatchetError("The episode has no open question. Resume it without an answer.")
        if isinstance(answer, str) and key.endswith(":approval"):
            raise RatchetError("That call has not run, so it has no result. Approve or deny it.")
        self.write(key, answer)

    def close(self, *, delete: bool = False) -> None:
        if delete and sys.platform == "win32":
            self._file.close()
        if delete:
            self.path.unlink(missing_ok=True)
        self._file.close()

"""Where an import's records wait between being read and being stored."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ratchet.errors import CannotJudge

if sys.platform != "win32":
    import fcntl

_turn = threading.Lock()


class Extent(NamedTuple):
    start: int
    size: int


class Scratch(NamedTuple):
    """A file with no name, so that no secret outlives the import in it. Helpers inherit its descriptor."""

    descriptor: int

    def put(self, data: bytes) -> Extent:
        try:
            with self._alone():
                start, written = os.lseek(self.descriptor, 0, os.SEEK_END), 0
                while written < len(data):
                    written += os.write(self.descriptor, data[written:])
        except OSError as error:
            fix = "Free some space, or set TMPDIR to another folder."
            raise CannotJudge(f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. {fix}") from None
        return Extent(start, len(data))

    def get(self, extent: Extent) -> bytes:
        if sys.platform != "win32":
            return os.pread(self.descriptor, extent.size, extent.start)
        os.lseek(self.descriptor, extent.start, os.SEEK_SET)
        return os.read(self.descriptor, extent.size)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if sys.platform == "win32":  # which has no helpers
            yield
            return
        with _turn:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN)

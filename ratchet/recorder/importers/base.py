"""What an importer is. Each format is one module: an `Importer` of records, or a `Log` of whole files."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from ratchet.recorder.calls import Call
from ratchet.recorder.otel.spans import Span
from ratchet.records import Episode
from ratchet.values import BadRecord, Json, count, first

UNNUMBERED = -1  # a `repeat` that the import fills in, by counting the attempts at the case


class FoundEpisode(NamedTuple):
    """An episode. Its id and run are set by the import."""

    episode: Episode
    system: str = ""  # what was being tested, if the file says; each system gets a run of its own
    name: str | None = None  # for that run, in place of the file's name
    growing: bool = False  # its log may get longer, and importing it again then replaces the episode
    call: Call | None = None  # if the record is one model call, which a later record may continue


class Note(NamedTuple):
    """Something that the user should know about a file. An import shows the first of each kind."""

    kind: str
    message: str


Reading = FoundEpisode | Span | Note | BadRecord


class Importer(Protocol):
    """A format in which each record is an episode or a span."""

    NAME: str

    def accepts(self, record: Json, header: Json) -> bool:
        """Whether the record looks like this format. `header` is the object around the records, if any."""

    def read(self, record: Json, header: Json) -> Iterable[Reading]:
        """Raises `BadRecord` if it cannot read the record, and yields one for a part that it cannot read."""


class Files(Protocol):
    """The files of an import. A log may draw on these, and on no others."""

    def inside(self, folder: Path) -> list[Path]: ...

    def join(self, path: Path) -> list[Json]:
        """The records of a file, which then gives no episode of its own. Empty if it is not one of them."""


class Log(Protocol):
    """A format in which an episode is many rows, or several files."""

    NAME: str

    def opens(self, row: Json) -> bool:
        """Whether the row shows that the rest of its file is in this format."""

    def read_log(self, rows: Iterator[Json], path: Path, files: Files) -> Iterable[Reading]: ...


def each_row(rows: Iterable[Json], read: Callable[[Json], Iterable[Reading]]) -> Iterator[Reading]:
    """What a log's rows give. One that is bad does not stop the rest."""
    for row in rows:
        try:
            yield from read(row)
        except BadRecord as error:
            yield error


def repeat_of(record: Json) -> int:
    found = count(first(record, "trial", "repeat"))
    return UNNUMBERED if found is None else found

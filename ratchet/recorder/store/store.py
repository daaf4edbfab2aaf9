"""The store: one DuckDB file behind a spool.

DuckDB allows one writing process or many reading ones. So writers only append to the spool, whoever gets
the file flushes the spool in, and every connection is short.
"""

import difflib
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.files import state_path
from ratchet.recorder.redaction import Redactor
from ratchet.recorder.store.database import StoreBusy, connect, drafting, turn, wal
from ratchet.recorder.store.spool import Batch, Spool, Start, checked, encode
from ratchet.records import Episode, Run, Score
from ratchet.results import RunReference
from ratchet.spec import AgentSpec
from ratchet.text import plural

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

__all__ = ["Store", "StoreBusy", "StoreConnection"]

StoreConnection: TypeAlias = "DuckDBPyConnection"  # DuckDB is imported only when one is opened
FILE_NAME: Final = "traces.duckdb"
_INCIDENTAL = ("optimize", "run")  # kinds of run that people seldom mean
_AT_ONCE = 500  # episodes in memory
WAIT_SECONDS = 5.0  # for another program's connection
FLUSH_WAIT_SECONDS = 1.5  # before a reader gives up flushing and reads a copy
TURN_SECONDS = 600.0  # for another Ratchet, which may be flushing a large import


class _Reading(threading.local):
    def __init__(self) -> None:
        self.connections: dict[Path, DuckDBPyConnection] = {}


_reading = _Reading()
_warned: set[Path] = set()


class Store:
    def __init__(self, project: Project, path: Path | None = None) -> None:
        self.path = path or state_path(project.root, FILE_NAME)
        self.folder = self.path.parent
        self.project = project
        self._spool = Spool(
            self.folder / ("spool" if self.path.name == FILE_NAME else f"{self.path.name}.spool")
        )
        self.redactor = Redactor(project.config)

    def write(
        self,
        *,
        episodes: Iterable[Episode] = (),
        runs: Iterable[Run] = (),
        scores: Iterable[tuple[str, Score]] = (),
        specs: Iterable[AgentSpec] = (),
    ) -> None:
        """Durable when it returns, and never waits for the DuckDB file. A score comes with an episode id."""
        self.append(Batch(list(runs), [], list(episodes), list(scores), {s.hash: s.to_dict() for s in specs}))

    def append(self, batch: Batch, *, is_plain: bool = False) -> None:
        """A batch that `is_plain` was made from JSON, so it needs no check that it can be read back."""
        batch, data = (batch, encode(batch)) if is_plain else checked(batch)
        try:
            cleaned = self.redactor.batch(batch, data)
        except RecursionError:
            raise RatchetError("Cannot store this record: it is nested too deeply.") from None
        self._spool.append(data if cleaned is batch else encode(cleaned))

    def redact(self, text: str) -> str:
        """The text as it would be stored."""
        return self.redactor.text(text)

    def note_start(self, episode_id: str, run_id: str, case_id: str | None = None) -> None:
        """List an episode in the `unfinished` view until it is written."""
        self._spool.note(Start(episode_id, run_id, case_id, time.time(), os.getpid()))

    def exists(self) -> bool:
        return self.path.exists() or bool(self._spool.pending())

    def flush(self, wait: float = 0.0) -> bool:
        """Move the spool into the file. False if the file is busy or the disk full, which loses nothing."""
        if not self._spool.pending():
            return True
        try:
            with self.change(wait):
                return True
        except CannotJudge:
            return False

    @contextmanager
    def change(self, wait: float, *, files: bool = False) -> Iterator[StoreConnection]:
        """The only connection to the file, with the spool flushed in."""
        from ratchet.recorder.store import flushing

        if self.path in _reading.connections:
            raise StoreBusy(f"{self.path} is being read by this thread.")
        if not os.access(self.folder, os.W_OK) or (self.path.exists() and not os.access(self.path, os.W_OK)):
            raise CannotJudge(f"Cannot write to {self.path}. Check the permissions.")
        try:
            with turn(self.folder, wait, alone=True):
                self._spool.sweep()
                if not self.path.exists():
                    with drafting(self.path):
                        pass
                with connect(self.path, wait, read_only=False, files=files) as connection:
                    flushing.flush(connection, self._spool)
                    yield connection
        except flushing.OUTAGES as error:
            raise CannotJudge(
                f"Cannot update {self.path}: {error}. Free some space; nothing is lost."
            ) from None

    @contextmanager
    def read(self) -> Iterator[StoreConnection]:
        """A read-only connection that sees every acknowledged write. Hold it for queries only.

        One opened inside another, on the same thread, sees what the outer one does.
        """
        import duckdb

        if outer := _reading.connections.get(self.path):
            with outer.cursor() as connection:
                yield connection
            return
        with ExitStack() as stack:
            _reading.connections[self.path] = connection = self._open(stack)
            stack.callback(_reading.connections.pop, self.path)
            self._warn_of_rejects()
            try:
                yield connection
            except (duckdb.IOException, duckdb.SerializationException) as error:
                raise RatchetError(
                    f"Cannot read {self.path}: {error}\nIf it is damaged, restore it."
                ) from None

    def _open(self, stack: ExitStack) -> StoreConnection:
        from ratchet.recorder.store import flushing

        written = set(self._spool.pending())
        flushing_first = bool(written)
        while True:
            if flushing_first:
                with suppress(CannotJudge), self.change(FLUSH_WAIT_SECONDS):
                    pass
            with ExitStack() as held:
                held.enter_context(turn(self.folder, TURN_SECONDS, alone=False))
                if not self.path.exists():
                    return self._copy(stack)
                connection = held.enter_context(connect(self.path, WAIT_SECONDS, read_only=True))
                if flushing.is_current(connection) and written.isdisjoint(self._spool.pending()):
                    stack.enter_context(held.pop_all())
                    return connection
                if flushing_first:
                    return self._copy(stack)
            flushing_first = True  # the file is of an older version

    def _copy(self, stack: ExitStack) -> StoreConnection:
        """A private, up-to-date copy, for when the file is missing or can be read but not changed."""
        from ratchet.recorder.store import flushing

        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ratchet-"))) / FILE_NAME
        try:
            if self.path.exists():
                shutil.copyfile(self.path, path)
                with suppress(FileNotFoundError):
                    shutil.copyfile(wal(self.path), wal(path))
            with connect(path, read_only=False) as connection:
                flushing.flush(connection, self._spool, keep=True)
        except flushing.OUTAGES as error:
            raise CannotJudge(
                f"Cannot read {self.path}: {error}. Free some space; nothing is lost."
            ) from None
        return stack.enter_context(connect(path, read_only=True))

    def _warn_of_rejects(self) -> None:
        folder = self._spool.rejected
        if folder not in _warned and folder.is_dir() and (count := len(list(folder.iterdir()))):
            _warned.add(folder)
            logging.getLogger("ratchet").warning(
                "%s could not be stored, and results leave them out. Look in %s, then delete it.",
                plural(count, "write"),
                folder,
            )

    def query(self, sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[dict[str, Any]]:
        with self.read() as connection:
            found: list[dict[str, Any]] = (
                connection.sql(sql, params=parameters or None).to_arrow_table().to_pylist()
            )
        return found

    def runs(self) -> list[Run]:
        """Newest first."""
        from ratchet.recorder.store import reading

        with self.read() as connection:
            return reading.read_runs(connection)

    def run(self, reference: RunReference | None = None) -> Run:
        """A run by id, name (the newest of that name) or start of an id.

        With none: the latest, passing over empty runs, the optimizer's and single tasks if there is another.
        """
        runs = self.runs()
        if not runs:
            raise RatchetError("There are no runs here yet. Run `ratchet eval` or `ratchet import FILE`.")
        if reference is None:
            with self.read() as connection:
                used = set(connection.execute("SELECT DISTINCT run_id FROM data.episodes").fetchall())
            return min(runs, key=lambda run: ((run.id,) not in used, run.kind in _INCIDENTAL))
        reference = reference if isinstance(reference, str) else reference.run_id
        exact = [run for run in runs if run.id == reference] or [run for run in runs if run.name == reference]
        exact = exact or [
            run for run in runs if run.kind == "import" and reference in run.meta.get("names", ())
        ]
        begun = [run for run in runs if reference and run.id.startswith(reference)]
        if exact or len(begun) == 1:
            return (exact or begun)[0]
        names = [run.title for run in sorted(runs, key=lambda run: run.kind in _INCIDENTAL)]
        close = difflib.get_close_matches(reference, names, 1, 0.7)
        hint = f"Did you mean {close[0]}?" if close else f"The latest are: {', '.join(names[:8])}."
        raise RatchetError(f"No single run is called {reference!r}. {hint}")

    def episodes(self, ids: Sequence[str]) -> list[Episode]:
        from ratchet.recorder.store import reading

        with self.read() as connection:
            return reading.read_episodes(connection, ids)

    def episode(self, episode_id: str) -> Episode:
        for episode in self.episodes([episode_id]):
            return episode
        raise RatchetError(
            f'There is no episode {episode_id!r}. List them: ratchet sql "SELECT id FROM episodes"'
        )

    def episodes_in_turn(self, ids: Sequence[str]) -> Iterator[Episode]:
        """`episodes` for more than should be in memory at once."""
        for start in range(0, len(ids), _AT_ONCE):
            yield from self.episodes(ids[start : start + _AT_ONCE])

    def episode_ids(self, run_id: str) -> list[str]:
        """Of a run's counted episodes, in the order that reads fastest."""
        with self.read() as connection:
            select = "SELECT episode_id FROM data.counted WHERE run_id = ? ORDER BY ep"
            return [row[0] for row in connection.execute(select, [run_id]).fetchall()]

    def run_episodes(self, run_id: str) -> Iterator[Episode]:
        return self.episodes_in_turn(self.episode_ids(run_id))

    def spec(self, agent_hash: str) -> AgentSpec | None:
        with self.read() as connection:
            found = connection.execute("SELECT text FROM data.texts WHERE hash = ?", [agent_hash]).fetchall()
        return AgentSpec.model_validate_json(found[0][0]) if found else None

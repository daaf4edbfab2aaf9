"""The store: one DuckDB file behind a spool.

DuckDB allows one writing process or many reading ones. So writers only append to the spool, whoever gets
the file folds the spool in, and every connection is short.
"""

import os
import random
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.recorder.spool import Batch, Spool, Start, encode
from ratchet.records import Episode, Run, Score
from ratchet.spec import AgentSpec

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

WAIT_SECONDS = 10.0
_FOLD_BYTES = 32 << 20
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "enable_external_access": False,
    "storage_compatibility_version": "latest",
}


class StoreBusy(CannotJudge):
    """Another program holds the DuckDB file."""


class Store:
    def __init__(self, project: Project) -> None:
        self.folder = project.root / ".ratchet"
        self.path = self.folder / "traces.duckdb"
        self._spool = Spool(self.folder / "spool")

    def write(
        self,
        *,
        episodes: Iterable[Episode] = (),
        runs: Iterable[Run] = (),
        scores: Iterable[tuple[str, Score]] = (),
        specs: Iterable[AgentSpec] = (),
    ) -> None:
        """Durable when it returns, and never waits for the DuckDB file. A score comes with an episode id."""
        texts = {spec.hash: encode(spec.to_dict()).decode() for spec in specs}
        self._append(Batch(list(runs), [], [e.totalled() for e in episodes], list(scores), texts), sync=True)

    def note_start(self, episode_id: str, run_id: str, case_id: str | None = None) -> None:
        """List an episode in the `unfinished` view until it is written."""
        self._append(Batch(starts=[Start(episode_id, run_id, case_id, time.time(), os.getpid())]), sync=False)

    def _append(self, batch: Batch, *, sync: bool) -> None:
        if not self._spool.folder.exists():
            self._spool.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / ".gitignore").write_text("*\n")
        self._spool.append(batch, sync=sync)

    def fold(self, wait: float = 0.0) -> bool:
        """Move the spool into the file. False if the file is busy, which loses nothing."""
        try:
            self._fold(wait)
        except StoreBusy:
            return False
        return True

    def _fold(self, wait: float) -> None:
        from ratchet.recorder import rows, schema

        self.folder.mkdir(exist_ok=True)
        with self._connect(wait, read_only=False) as connection:
            schema.migrate(connection)
            pending = self._spool.pending()
            while pending:
                paths, size = [], 0
                while pending and size < _FOLD_BYTES:
                    paths.append(pending.pop(0))
                    size += paths[-1].stat().st_size
                connection.begin()
                rows.insert(connection, [self._spool.read(path) for path in paths])
                connection.commit()
                for path in paths:
                    path.unlink()

    def _connect(self, wait: float, *, read_only: bool) -> "DuckDBPyConnection":
        import duckdb

        deadline = time.monotonic() + wait
        while True:
            try:
                return duckdb.connect(self.path, read_only=read_only, config=_SETTINGS)
            except (duckdb.IOException, duckdb.ConnectionException, duckdb.BinderException) as error:
                if not re.search("lock|different configuration|already attached", str(error)):
                    raise RatchetError(f"Cannot open {self.path}: {error}") from None
                if time.monotonic() >= deadline:
                    holder = re.search(r"held in (.+?\(PID \d+\))", str(error))
                    raise StoreBusy(
                        f"{self.path} is held by {holder[1] if holder else 'another connection'}. "
                        "Close that connection and try again. New episodes wait safely in the spool."
                    ) from None
                time.sleep(random.uniform(0.005, 0.05))

    @contextmanager
    def read(self) -> Iterator["DuckDBPyConnection"]:
        """A read-only connection that sees every acknowledged write. Hold it for queries only."""
        if self._spool.pending() or not self.path.exists():
            self._fold(WAIT_SECONDS)
        with self._connect(WAIT_SECONDS, read_only=True) as connection:
            yield connection

    def query(self, sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[dict[str, Any]]:
        with self.read() as connection:
            found: list[dict[str, Any]] = (
                connection.sql(sql, params=parameters or None).to_arrow_table().to_pylist()
            )
        return found

    def runs(self) -> list[Run]:
        """Newest first."""
        from ratchet.recorder import rows

        with self.read() as connection:
            return rows.read_runs(connection)

    def run(self, reference: str | None = None) -> Run:
        """A run by id, name (the newest of that name) or start of an id.

        With none: the latest, passing over the optimizer's own runs and single tasks if there is another.
        """
        runs = self.runs()
        if not runs:
            raise RatchetError("There are no runs here yet. Run `ratchet eval` or `ratchet import FILE`.")
        if reference is None:
            return next((run for run in runs if run.kind not in ("optimize", "run")), runs[0])
        exact = [run for run in runs if run.id == reference] or [run for run in runs if run.name == reference]
        begun = [run for run in runs if run.id.startswith(reference)]
        if exact or len(begun) == 1:
            return (exact or begun)[0]
        names = ", ".join(run.name or run.id for run in runs[:8])
        raise RatchetError(f"No single run is called {reference!r}. The latest are: {names}.")

    def episodes(self, ids: Sequence[str]) -> list[Episode]:
        from ratchet.recorder import rows

        with self.read() as connection:
            return rows.read_episodes(connection, ids)

    def episode(self, episode_id: str) -> Episode:
        for episode in self.episodes([episode_id]):
            return episode
        raise RatchetError(
            f'There is no episode {episode_id!r}. List them: ratchet sql "SELECT id FROM episodes"'
        )

    def run_episodes(self, run_id: str) -> Iterator[Episode]:
        """A run's counted episodes, read a few hundred at a time."""
        found = self.query("SELECT episode_id FROM data.counted WHERE run_id = ? ORDER BY ep", [run_id])
        for start in range(0, len(found), 500):
            yield from self.episodes([row["episode_id"] for row in found[start : start + 500]])

    def spec(self, agent_hash: str) -> AgentSpec | None:
        found = self.query("SELECT text FROM data.texts WHERE hash = ?", [agent_hash])
        return AgentSpec.model_validate_json(found[0]["text"]) if found else None

"""Episodes and views as files.

A line of a whole-episode export is the episode's own fields, with `ratchet` (the version of this layout),
its `outcome`, its `run` and, the first time that it is used, the agent's `spec`.
"""

import gzip
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, Literal

import msgspec

from ratchet.errors import RatchetError
from ratchet.files import NotText, replacing
from ratchet.recorder.importers.files import DAMAGE, lines_of, text_blocks
from ratchet.recorder.store.spool import encode
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Record, Run
from ratchet.values import BadRecord

_MARK = re.compile(r'\s*\{"ratchet":')


class ExportLine(Record, frozen=True):
    ratchet: Literal[1]
    run: Run
    outcome: str | None = None  # None on the one line of a run that has no episodes
    spec: dict[str, Any] | None = None


def export(store: Store, path: Path, run: Run | None = None, view: str | None = None) -> int:
    """Write one run, or all of them. Returns the number of episodes or rows."""
    parquet = path.suffix == ".parquet"
    if not parquet and not path.name.endswith((".jsonl", ".jsonl.gz")):
        raise RatchetError(f"{path}: the name should end in .jsonl, .jsonl.gz or .parquet.")
    if not path.parent.is_dir():
        raise RatchetError(f"There is no folder {path.parent}. Create it.")
    store.run()  # refuses an empty store
    with _replacing(path) as file:
        if parquet or view:
            return _view(store, file, run, view or "episodes", parquet)
        count = 0
        for line, episode in lines(store, [run] if run else store.runs()[::-1]):
            head = encode(line)
            file.write(head[:-1] + b"," + encode(episode)[1:] + b"\n" if episode else head + b"\n")
            count += episode is not None
        return count


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    try:
        with (
            replacing(path) as file,
            gzip.open(file, "wb", 4) if path.suffix == ".gz" else nullcontext(file) as out,
        ):
            yield out  # type: ignore[misc]
    except OSError as error:
        raise RatchetError(f"Cannot write {path}: {error.strerror or error}.") from None


def _view(store: Store, file: IO[bytes], run: Run | None, view: str, parquet: bool) -> int:
    import pyarrow.parquet as pq

    from ratchet.recorder.store.query import view_query

    count = 0
    with store.read() as connection:
        sql, parameters = view_query(view, run)
        reader = connection.sql(sql, params=parameters).to_arrow_reader(20_000)
        if not parquet:
            for row in (row for batch in reader for row in batch.to_pylist()):
                file.write(encode(row) + b"\n")
                count += 1
            return count
        with pq.ParquetWriter(file, reader.schema, compression="zstd") as writer:
            for batch in reader:
                writer.write_batch(batch)
                count += batch.num_rows
    return count


def lines(store: Store, runs: Sequence[Run]) -> Iterator[tuple[ExportLine, Episode | None]]:
    """The counted episodes of the runs, as an export holds them."""
    described: set[str | None] = {None}
    for run in runs:
        episode = None
        for episode in store.run_episodes(run.id):
            spec = None if episode.agent_hash in described else store.spec(episode.agent_hash or "")
            described.add(episode.agent_hash)
            yield ExportLine(1, run, episode.outcome, spec.to_dict() if spec else None), episode
        if episode is None:
            yield ExportLine(1, run), None


def is_export(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    start = ""
    with suppress(*DAMAGE, NotText), path.open("rb") as file, text_blocks(file) as blocks:
        start = next(blocks)
    return bool(_MARK.match(start))


def read_export(path: Path) -> Iterator[tuple[ExportLine, Episode | None]]:
    number = 1
    try:
        with path.open("rb") as file, text_blocks(file) as blocks:
            for number, written in enumerate(lines_of(blocks), 1):  # noqa: B007
                if data := written.removeprefix("\ufeff").strip():
                    line = msgspec.json.decode(data, type=ExportLine)
                    yield line, msgspec.json.decode(data, type=Episode) if line.outcome else None
    except (*DAMAGE, BadRecord, RecursionError) as error:
        raise RatchetError(
            f"{path}, line {number}: this is no line of an export ({error}). Export it again."
        ) from None

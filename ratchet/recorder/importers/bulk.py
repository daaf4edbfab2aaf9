"""Stores very many new episodes at once. Helpers make their rows, which go past the spool into the file."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import pyarrow as pa
from duckdb import DuckDBPyConnection

from ratchet.recorder.importers.helpers import Helpers
from ratchet.recorder.importers.preparing import StagedEpisode
from ratchet.recorder.redaction import RedactMany
from ratchet.recorder.store import rows
from ratchet.recorder.store.flushing import raise_if_interrupted
from ratchet.recorder.store.store import Store
from ratchet.recorder.store.tables import add_arrow, arrow_schema, as_arrow, rows_with

_INSERT_BYTES = 16 << 20


def add_new(store: Store, helpers: Helpers, ids: Sequence[str], episodes: Iterable[StagedEpisode]) -> bool:
    """All or nothing. After False, write them to the spool, which can wait and can set a bad one aside."""
    try:
        with store.change(wait=1) as connection:
            if rows_with(connection, "SELECT id FROM data.episodes", "id", ids):
                return False
            # Compress the rows as they come, while the helpers work, and do not hold them in memory.
            connection.execute("SET write_buffer_row_group_count = 1").fetchall()
            connection.begin()
            _insert(connection, helpers, episodes, store.redactor.for_many())
            connection.commit()
    except Exception as error:
        raise_if_interrupted(error)
        return False
    return True


def _insert(
    connection: DuckDBPyConnection,
    helpers: Helpers,
    episodes: Iterable[StagedEpisode],
    redact: RedactMany,
) -> None:
    schemas = {table: arrow_schema(connection, table) for table in rows.STATEMENTS}
    waiting: dict[str, list[pa.Table]] = defaultdict(list)

    def add_waiting() -> None:
        while waiting:
            table, parts = waiting.popitem()
            add_arrow(connection, table, pa.concat_tables(parts), rows.STATEMENTS[table])

    numbered = enumerate(episodes, rows.next_number(connection))
    for _, tables in helpers.map(partial(_tables, schemas, redact), numbered, lambda pair: pair[1].size):
        for table, part in tables.items():
            waiting[table].append(part)
        if sum(part.nbytes for parts in waiting.values() for part in parts) > _INSERT_BYTES:
            add_waiting()
    add_waiting()


def _tables(
    schemas: dict[str, pa.Schema],
    redact: RedactMany,
    numbered: list[tuple[int, StagedEpisode]],
) -> dict[str, pa.Table]:
    encoded = [staged.data() for _, staged in numbered]
    episodes = [staged.episode(data) for (_, staged), data in zip(numbered, encoded, strict=True)]
    made = rows.episode_rows(redact(episodes, encoded), first=numbered[0][0])
    return {table: as_arrow(found, schemas[table]) for table, found in made.items() if found}

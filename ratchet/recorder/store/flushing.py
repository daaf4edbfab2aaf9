"""Moves the spool into the DuckDB file. One bad record never keeps the others out."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import duckdb
from duckdb import DuckDBPyConnection

from ratchet.facts import FACTS_VERSION
from ratchet.recorder.store import rows, schema
from ratchet.recorder.store.spool import Batch, Spool

_BYTES = 32 << 20  # of spool in one transaction

# Trouble with the machine, not with a record.
OUTAGES = (
    OSError,
    MemoryError,
    duckdb.IOException,
    duckdb.OutOfMemoryException,
    duckdb.FatalException,
    duckdb.TransactionException,
    duckdb.InterruptException,
)


def raise_if_interrupted(error: Exception) -> None:
    if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
        raise KeyboardInterrupt from None


def is_current(connection: DuckDBPyConnection) -> bool:
    found = schema.versions(connection)
    return (found.get("version"), found.get("facts")) == (schema.VERSION, FACTS_VERSION)


def flush(connection: DuckDBPyConnection, spool: Spool, *, keep: bool = False) -> None:
    """With `keep`, the spool is left as it is, for flushing into a copy."""
    if not is_current(connection):
        schema.migrate(connection)
        connection.begin()
        rows.recompute_facts(connection)
        schema.set_version(connection, "facts", FACTS_VERSION)
        connection.commit()
    pending = deque(spool.pending())
    while pending:
        batches: dict[str, Batch] = {}
        size = 0
        while pending and size < _BYTES:
            name = pending.popleft()
            try:
                batches[name], length = spool.read(name)
                size += length
            except ValueError as error:
                if not keep:
                    spool.reject(name, f"it is damaged ({error})")
        for name, batch, cause in _insert(connection, list(batches.items())):
            if not keep:
                spool.reject(name, cause, batch)
        for name in () if keep else batches:
            (spool.folder / name).unlink()


def _insert(
    connection: DuckDBPyConnection, batches: Sequence[tuple[str, Batch]], split: bool = False
) -> list[tuple[str, Batch, Exception]]:
    """Store what can be stored, and narrow a failure down to the records that cause it."""
    connection.begin()
    try:
        rows.insert(connection, [batch for _, batch in batches])
    except (*OUTAGES, ImportError):
        raise
    except Exception as error:
        raise_if_interrupted(error)
        with suppress(duckdb.TransactionException):
            connection.rollback()
        if not split:
            pieces = [
                (name, piece) for name, batch in batches for piece in batch.pieces() if piece != Batch()
            ]
            if not pieces:
                raise
            return _insert(connection, pieces, True)
        if len(batches) == 1:
            return [(*batches[0], error)]
        half = len(batches) // 2
        return _insert(connection, batches[:half], True) + _insert(connection, batches[half:], True)
    connection.commit()
    return []

"""Many values into one SQL statement.

They travel as JSON text, which DuckDB reads far faster than Python lists. Arrow is faster still, but
loading it costs about a second, so it is used only for large batches.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from duckdb import DuckDBPyConnection

from ratchet.recorder.store.spool import encode

if TYPE_CHECKING:
    import pyarrow as pa

Rows = list[tuple[Any, ...]]

INSERT = "INSERT INTO {table} FROM {rows}"
_ARROW_ROWS = 20_000


def add_rows(connection: DuckDBPyConnection, table: str, rows: Rows, statement: str = INSERT) -> None:
    """A number too large for its column is stored as unknown."""
    if not rows:
        return
    if len(rows) >= _ARROW_ROWS:
        with suppress(OverflowError, ValueError):
            add_arrow(connection, table, as_arrow(rows, arrow_schema(connection, table)), statement)
            return
    empty = connection.sql(f"FROM data.{table} LIMIT 0")
    select = ", ".join(
        f"""unnest(from_json(?, '["{kind}"]')) AS "{name}\""""
        for name, kind in zip(empty.columns, empty.types, strict=True)
    )
    parameters = [encode(values).decode() for values in zip(*rows, strict=True)]
    connection.execute(statement.format(table=f"data.{table}", rows=f"(SELECT {select})"), parameters)


def arrow_schema(connection: DuckDBPyConnection, table: str) -> "pa.Schema":
    return connection.sql(f"FROM data.{table} LIMIT 0").to_arrow_table().schema


def as_arrow(rows: Rows, schema: "pa.Schema") -> "pa.Table":
    import pyarrow as pa

    columns = zip(zip(*rows, strict=True), schema, strict=True)
    return pa.Table.from_arrays([pa.array(values, field.type) for values, field in columns], schema=schema)


def add_arrow(connection: DuckDBPyConnection, table: str, rows: "pa.Table", statement: str) -> None:
    """DuckDB holds what is registered until the transaction ends. A stream that was read holds nothing."""
    import pyarrow as pa

    connection.register("batch", pa.RecordBatchReader.from_batches(rows.schema, iter(rows.to_batches())))
    connection.execute(statement.format(table=f"data.{table}", rows="batch"))
    connection.unregister("batch")


def among(column: str, values: Sequence[str] | Sequence[int]) -> tuple[str, list[Any]]:
    """A condition and its parameters. The range lets DuckDB skip most of a sorted table."""
    kind = "VARCHAR" if isinstance(values[0], str) else "BIGINT"
    listed = f"""SELECT unnest(from_json(?, '["{kind}"]'))"""
    condition = f"{column} BETWEEN ? AND ? AND {column} IN ({listed})"
    return condition, [min(values), max(values), encode(values).decode()]


def rows_with(
    connection: DuckDBPyConnection,
    select: str,
    column: str,
    values: Sequence[str] | Sequence[int],
    order: str = "",
) -> Rows:
    """The rows whose `column` is among `values`."""
    if not values:
        return []
    where, parameters = (f"{column} = ?", list(values)) if len(values) == 1 else among(column, values)
    return connection.execute(f"{select} WHERE {where} {order}", parameters).fetchall()

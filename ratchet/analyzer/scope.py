"""Which episodes an analysis covers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ratchet.facts.fact import as_json
from ratchet.recorder.store.reviews import rate_basis
from ratchet.recorder.store.store import Store, StoreConnection


@dataclass(frozen=True)
class Scope:
    """Every filter that is set must hold. Times are Unix seconds or datetimes (UTC if naive)."""

    runs: Sequence[str] = ()  # ids
    suite: str | None = None
    tag: str | None = None
    tool: str | None = None  # episodes that called it
    since: float | datetime | None = None
    until: float | datetime | None = None
    episodes: Sequence[str] | None = None  # ids

    def where(self) -> tuple[str, list[Any]]:
        """A condition on the view `episodes e`, and its parameters."""
        time = "epoch(coalesce(e.started_at, e.stored_at))"
        filters = {
            "e.run_id IN (SELECT unnest(?::VARCHAR[]))": list(self.runs) or None,
            "e.run_id IN (SELECT id FROM data.runs WHERE suite = ?)": self.suite,
            "list_contains(e.tags, ?)": self.tag,
            "e.ep IN (SELECT ep FROM data.tool_calls WHERE NOT given AND name = ?)": self.tool,
            f"{time} >= ?": _seconds(self.since),
            f"{time} < ?": _seconds(self.until),
            "e.id IN (SELECT unnest(?::VARCHAR[]))": None if self.episodes is None else list(self.episodes),
        }
        used = {condition: value for condition, value in filters.items() if value is not None}
        return " AND ".join(used) or "true", list(used.values())


def _seconds(time: float | datetime | None) -> float | None:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if isinstance(time, datetime) else time


_SELECT = """
SELECT e.ep, e.id, e.run_id, e.case_id, e.outcome, e.stop, e.expected_calls IS NOT NULL AS referenced,
    hash(e.run_id, coalesce(e.case_id, e.id)) AS task,
    hash(r.suite, coalesce(e."group", e.case_id, e.id)) AS unit,
    CASE WHEN e.id IN (SELECT unnest(?::VARCHAR[])) THEN 'unscored'
        WHEN e.id IN (SELECT unnest(?::VARCHAR[])) THEN 'undecided' ELSE e.outcome END AS rated,
    e.run_id IN (SELECT unnest(?::VARCHAR[])) AS sampled
FROM episodes e LEFT JOIN data.runs r ON r.id = e.run_id"""


class Selection:
    """The episodes that a scope held at one moment, so the parts of a report agree while a run grows.

    `open` gives a connection with them in the table `scope`. The attempts at a case in one run share a
    `task`. Episodes that are not independent, those of a case or its group in any run, share a `unit`.
    `rated` is the outcome as a pass rate takes it, for which see `rate_basis`.
    """

    def __init__(self, store: Store, scope: Scope, within: "Selection | None" = None) -> None:
        self._store, self._narrowed = store, within is not None
        where, parameters = scope.where()
        with within.open() if within else store.read() as connection:
            if within:
                select = (
                    f"FROM scope SEMI JOIN (SELECT ep FROM episodes e WHERE {where}) USING (ep) ORDER BY ep"
                )
            else:
                select, parameters = (
                    f"{_SELECT} WHERE {where} ORDER BY e.ep",
                    [*rate_basis(store), *parameters],
                )
            self._table = connection.sql(select, params=parameters or None).to_arrow_table()

    @contextmanager
    def open(self) -> Iterator[StoreConnection]:
        with self._store.read() as connection:
            if self._narrowed:  # its few queries do not repay a copy
                connection.register("scope", self._table)
            else:
                connection.register("selected", self._table)
                connection.execute("CREATE TEMP TABLE scope AS FROM selected")
            yield connection


def rows(connection: StoreConnection, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
    return connection.execute(sql, parameters).fetchall()


def create_table(connection: StoreConnection, name: str, columns: str, values: Sequence[Any]) -> None:
    """A temporary table of these rows. `columns` reads like `tool VARCHAR, calls BIGINT`."""
    select = ", ".join(
        f"""unnest(from_json(?, '["{kind}"]')) AS {column}"""
        for column, kind in map(str.split, columns.split(","))
    )
    parameters = [as_json([row[n] for row in values]) for n in range(len(columns.split(",")))]
    connection.execute(f"CREATE TEMP TABLE {name} AS SELECT {select}", parameters)

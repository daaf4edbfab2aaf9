"""Lists of runs and episodes for a person to look through."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ratchet.analyzer.audit.notebook import notebook_version
from ratchet.analyzer.scope import Scope, rows
from ratchet.analyzer.tools import FAILED_CALLS
from ratchet.recorder.store.liveness import is_running
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Outcome, Run, Split


@dataclass(frozen=True)
class RunState:
    run: Run
    store: Store
    episodes: int
    cases: int | None  # a hash of its case ids
    version: int  # changes whenever its episodes, their scorers' scores or a model's labels do
    labels: int  # changes whenever a label or a rating is added or removed
    comments: int  # changes with those, and with comments, which change no figure

    @property
    def unfinished(self) -> bool:
        return self.run.finished_at is None and self.run.kind in ("eval", "optimize")

    @property
    def running(self) -> bool:
        return self.unfinished and is_running(self.store, self.run.id)

    @property
    def whole(self) -> bool:
        """Whether it measures an agent. The optimizer's arms and single tasks cover a few chosen cases."""
        return self.run.kind not in ("optimize", "run")

    def repeats(self, other: "RunState") -> bool:
        """Whether both are whole runs of one suite or, having none, of the same case ids."""
        alike = self.run.suite is not None or (self.cases is not None and self.cases == other.cases)
        return alike and self.run.suite == other.run.suite and self.whole and other.whole


class Row(NamedTuple):
    id: str
    run_id: str
    case_id: str | None
    repeat: int
    outcome: Outcome
    split: Split | None
    input: str
    steps: int
    latency_ms: float | None
    cost: float | None


class ToolError(NamedTuple):
    tool: str
    template: str  # as in `ToolStats.error_templates`


class Listing(NamedTuple):
    total: int
    rows: list[Row]


class Facets(NamedTuple):
    tags: list[str]
    tools: list[str]


_RUNS = """
WITH stored AS (
    SELECT run_id, max(stored_at) AS stored_at, sum(ep) AS eps,
        sum(DISTINCT hash(case_id)) FILTER (case_id IS NOT NULL) AS cases
    FROM data.episodes GROUP BY ALL
), counted AS (
    SELECT run_id, count(*) AS episodes FROM data.counted GROUP BY ALL
), judged AS (
    SELECT run_id, count(*) FILTER (source = 'scorer') AS rescored,
        sum(hash(episode_id, passed, s.value, "at"))
            FILTER (source = 'label' OR source <> 'scorer' AND coalesce(s.value, passed::DOUBLE) IS NOT NULL)
            AS labels,
        sum(hash(episode_id, "at")) FILTER (source <> 'scorer') AS comments
    FROM data.scores s JOIN data.episodes ON id = episode_id WHERE late OR source = 'label' GROUP BY run_id
), begun AS (
    SELECT run_id, count(*) AS starts FROM data.starts GROUP BY ALL
)
SELECT run_id, coalesce(episodes, 0), cases,
    hash(stored_at, eps, episodes, coalesce(rescored, 0), starts, ?), coalesce(labels, 0),
    coalesce(comments, 0)
FROM stored FULL JOIN begun USING (run_id) LEFT JOIN counted USING (run_id) LEFT JOIN judged USING (run_id)
"""


def run_states(store: Store) -> list[RunState]:
    """Newest first."""
    with store.read() as connection:
        stored = {
            run_id: rest for run_id, *rest in rows(connection, _RUNS, [notebook_version(store.project.root)])
        }
        return [RunState(run, store, *stored.get(run.id, (0, None, 0, 0, 0))) for run in store.runs()]


def facets(store: Store, runs: Sequence[str]) -> Facets:
    """What the episodes of these runs can be filtered by, up to the 1,000 commonest of each."""
    chosen = "FROM data.episodes WHERE run_id IN (SELECT unnest(?::VARCHAR[]))"
    with store.read() as connection:

        def commonest(source: str) -> list[str]:
            select = (
                f"SELECT name FROM ({source}) WHERE name <> '' GROUP BY name ORDER BY count(*) DESC, name"
            )
            return sorted(row[0] for row in rows(connection, f"{select} LIMIT 1000", [list(runs)]))

        return Facets(
            commonest(f"SELECT unnest(tags) AS name {chosen}"),
            commonest(f"SELECT name FROM data.tool_calls WHERE NOT given AND ep IN (SELECT ep {chosen})"),
        )


_COLUMNS = "id, run_id, case_id, repeat, outcome, split, input, steps, latency_ms, cost"
_MOST_WORDS = 20
_EPISODES, _CALLS, _STEPS = (
    f"data.{table} SEMI JOIN listed USING (ep)" for table in ("episodes", "tool_calls", "steps")
)
_ALWAYS_SEARCHED = f"""
SELECT ep, concat_ws(chr(10), id, case_id, input, output, error) AS text FROM {_EPISODES}
UNION ALL SELECT ep, reason FROM data.scores JOIN listed ON id = episode_id WHERE source <> 'scorer'"""
# `tool_calls` has the first 500 characters of an error. The steps, which are slow to read, have the rest.
_TOOL_ERRORS = f"""
SELECT ep, error_message FROM {_CALLS} WHERE NOT ok
UNION ALL SELECT ep, content FROM data.steps WHERE error IS NOT NULL
    AND ep IN (SELECT ep FROM {_CALLS} WHERE NOT ok AND length(error_message) >= 500)"""
_MESSAGES = f"""
SELECT ep, content FROM {_STEPS} UNION ALL SELECT ep, concat_ws(' ', name, arguments, raw) FROM {_CALLS}"""


def list_episodes(
    store: Store,
    scope: Scope,
    *,
    outcome: str | None = None,
    case: str | None = None,
    error: ToolError | None = None,
    text: str = "",
    everywhere: bool = False,
    offset: int = 0,
    limit: int = 25,
    among_first: int | None = None,
) -> Listing:
    """In the order they were stored.

    Every word of `text` must be found, in any order and any case, in the ids, the request, the answer, the
    errors or the comments; with `everywhere`, in any message or call too. "Quoted words" are one phrase.
    `among_first` searches only that many episodes, for an early answer.
    """
    where, parameters = scope.where()
    for column, value in (("outcome", outcome), ("case_id", case)):
        if value is not None:
            where += f" AND e.{column} = ?"
            parameters.append(value)
    if error:
        where += f" AND e.ep IN (SELECT ep FROM ({FAILED_CALLS}) WHERE tool = ? AND template = ?)"
        parameters += error
    words = [phrase or word for phrase, word in re.findall(r'"([^"]+)"|(\S+)', text)]
    words = sorted(words, key=len, reverse=True)[:_MOST_WORDS]
    texts = f"{_ALWAYS_SEARCHED} UNION ALL {_MESSAGES if everywhere else _TOOL_ERRORS}"
    first = f"ORDER BY ep LIMIT {among_first}" if among_first else ""
    with store.read() as connection:
        connection.execute(
            f"CREATE TEMP TABLE listed AS SELECT ep, id FROM episodes e WHERE {where} {first}", parameters
        )
        # The longest word is likely the rarest, so it leaves few episodes in which to look for the others.
        for some in filter(None, (words[:1], words[1:])):
            found = " AND ".join("bool_or(regexp_matches(text, regexp_escape(?), 'i'))" for _ in some)
            matching = f"SELECT ep FROM ({texts}) GROUP BY ep HAVING {found}"
            connection.execute(
                f"CREATE OR REPLACE TEMP TABLE listed AS FROM listed WHERE ep IN ({matching})", some
            )
        select = "SELECT count(*), list(id ORDER BY ep)[?:?] FROM listed"
        total, ids = rows(connection, select, [offset + 1, offset + limit])[0]
        return Listing(total, episode_rows(store, ids or []))


def error_steps(store: Store, episode_id: str, error: ToolError) -> list[int]:
    """The steps whose calls met this error."""
    select = f"""SELECT DISTINCT step FROM ({FAILED_CALLS}) WHERE tool = ? AND template = ?
        AND ep = (SELECT ep FROM data.episodes WHERE id = ?) ORDER BY step"""
    with store.read() as connection:
        return [row[0] for row in rows(connection, select, [*error, episode_id])]


def episode_rows(store: Store, ids: Sequence[str]) -> list[Row]:
    """In the order of `ids`."""
    if not ids:
        return []
    with store.read() as connection:
        select = f"SELECT {_COLUMNS} FROM episodes WHERE id IN ({', '.join('?' * len(ids))})"
        found = {row[0]: Row._make(row) for row in rows(connection, select, ids)}
    return [found[one] for one in ids if one in found]


def passing_attempt(store: Store, episode: Episode) -> str | None:
    """The id of another episode that passed the same case: from its own run if possible, else the latest.

    Case ids are reused between data sets, so in another run the case's content or request must match too.
    """
    if episode.case_id is None:
        return None
    with store.read() as connection:
        found = rows(
            connection,
            """SELECT e.id, e.run_id = own.run_id OR e.case_hash = own.case_hash
            FROM episodes e, data.episodes own
            WHERE own.id = ? AND e.case_id = ? AND e.outcome = 'passed' AND e.id <> own.id AND e.steps > 0
                AND (e.run_id = own.run_id OR coalesce(e.case_hash = own.case_hash, e.input = own.input))
            ORDER BY e.run_id = own.run_id DESC, e.ep DESC LIMIT 20""",
            [episode.id, episode.case_id],
        )
        # The column `input` has only the start of a request.
        return next((one for one, sure in found if sure or store.episode(one).input == episode.input), None)


def case_attempts(store: Store, run_id: str, case: str) -> list[Row]:
    """A run's episodes of one case, which is named as a `Comparison` names it."""
    with store.read() as connection:
        found = rows(
            connection,
            """SELECT id FROM data.episodes e WHERE run_id = ? AND (case_id = ? OR (case_id IS NULL AND ? = (
                SELECT 'input:' || arg_min(content, step) FROM data.steps s
                WHERE s.ep = e.ep AND kind = 'user'))) ORDER BY ep LIMIT 100""",
            [run_id, case, case],
        )
        return episode_rows(store, [row[0] for row in found])


def case_rows(store: Store, run_id: str, cases: Sequence[str]) -> dict[str | None, Row]:
    """A run's latest episode of each case, by case id."""
    with store.read() as connection:
        select = """SELECT arg_max(id, ep) FROM data.episodes
            WHERE run_id = ? AND case_id IN (SELECT unnest(?::VARCHAR[])) GROUP BY case_id"""
        ids = [row[0] for row in rows(connection, select, [run_id, list(cases)])]
        return {row.case_id: row for row in episode_rows(store, ids)}

"""Lists of runs and episodes for a person to look through."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ratchet.analyzer.audit.notebook import notebook_version
from ratchet.analyzer.scope import Scope, rows
from ratchet.analyzer.tools import FAILED_CALLS
from ratchet.recorder.store.liveness import is_running
from ratchet.recorder.store.reviews import samples_version
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Outcome, Run, Split


@dataclass(frozen=True)
class RunState:
    run: Run
    store: Store
    episodes: int
    cases: int | None  # a hash of its case ids
    version: int  # changes whenever its episodes, their scorers' scores or a model's labels do
    labels: int  # changes whenever a label or a rating is added or removed, or a sample is drawn
    comments: int  # changes with those, and with comments, which change no figure
    labelled: bool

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


class EpisodeRow(NamedTuple):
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
    tokens: int | None
    when: float  # it ended, or else was stored
    output: str | None
    error: str | None


class ToolError(NamedTuple):
    tool: str
    template: str  # as in `ToolStats.error_templates`
    calls: int
    episodes: int
    example: str | None


class Reach(NamedTuple):
    """The episodes that called a tool, and those in which a call of it failed."""

    called: int
    failed: int


class Totals(NamedTuple):
    """Of a run. Tokens and cost are sums over the episodes for which they are known."""

    episodes: int
    errors: int
    tokens: int | None
    with_tokens: int
    cost: float | None
    with_cost: int
    stored_at: float | None  # of the latest


class Facets(NamedTuple):
    tags: list[str]
    tools: list[str]
    expected: bool  # whether any episode's expected answer could be a label


WHEN = "coalesce(epoch(started_at) + coalesce(latency_ms, 0) / 1000, epoch(stored_at))"  # an episode ended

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
        sum(hash(episode_id, "at")) FILTER (source <> 'scorer') AS comments,
        bool_or(source = 'label') AS labelled
    FROM data.scores s JOIN data.episodes ON id = episode_id WHERE late OR source = 'label' GROUP BY run_id
), begun AS (
    SELECT run_id, count(*) AS starts FROM data.starts GROUP BY ALL
)
SELECT run_id, coalesce(episodes, 0), cases,
    hash(stored_at, eps, episodes, coalesce(rescored, 0), starts, ?), hash(labels, ?),
    coalesce(comments, 0), coalesce(labelled, false)
FROM stored FULL JOIN begun USING (run_id) LEFT JOIN counted USING (run_id) LEFT JOIN judged USING (run_id)
"""


def run_states(store: Store) -> list[RunState]:
    """Newest first."""
    with store.read() as connection:
        versions = [notebook_version(store.project.root), samples_version(store)]
        stored = {run_id: rest for run_id, *rest in rows(connection, _RUNS, versions)}
        return [RunState(run, store, *stored.get(run.id, (0, None, 0, 0, 0, False))) for run in store.runs()]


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
            rows(
                connection, f"SELECT count(*) > 0 {chosen} AND expected[1] NOT IN ('[', '{{')", [list(runs)]
            )[0][0],
        )


def tool_reach(store: Store, scope: Scope) -> dict[str, Reach]:
    """By tool."""
    where, parameters = scope.where()
    select = f"""SELECT name, count(DISTINCT ep), count(DISTINCT ep) FILTER (NOT ok) FROM data.tool_calls
        WHERE NOT given AND ep IN (SELECT ep FROM episodes e WHERE {where}) GROUP BY name"""
    with store.read() as connection:
        return {name: Reach(*counts) for name, *counts in rows(connection, select, parameters)}


def tool_errors(store: Store, scope: Scope) -> list[ToolError]:
    """All of them, the commonest first."""
    where, parameters = scope.where()
    select = f"""SELECT tool, template, count(*) AS calls, count(DISTINCT ep), arg_min(detail, (ep, step))
        FROM ({FAILED_CALLS}) WHERE ep IN (SELECT ep FROM episodes e WHERE {where})
        GROUP BY tool, template ORDER BY calls DESC, template"""
    with store.read() as connection:
        return list(map(ToolError._make, rows(connection, select, parameters)))


def flaky_attempts(store: Store, scope: Scope) -> set[str]:
    """The ids of the attempts at the cases that both passed and failed in one run."""
    where, parameters = scope.where()
    select = f"""SELECT id FROM episodes e WHERE {where} AND outcome IN ('passed', 'failed')
        QUALIFY count(DISTINCT outcome) OVER (PARTITION BY run_id, coalesce(case_id, id)) > 1"""
    with store.read() as connection:
        return {row[0] for row in rows(connection, select, parameters)}


def totals(store: Store, run_id: str) -> Totals:
    tokens = "input_tokens::HUGEINT + output_tokens"
    select = f"""SELECT count(*), count(error), sum({tokens}), count({tokens}), sum(cost), count(cost),
        max(stored_at) FROM data.episodes WHERE ep IN (SELECT ep FROM data.counted WHERE run_id = ?)"""
    with store.read() as connection:
        return Totals._make(rows(connection, select, [run_id])[0])


def episode_rows(store: Store, ids: Sequence[str]) -> list[EpisodeRow]:
    """In the order of `ids`."""
    if not ids:
        return []
    with store.read() as connection:
        select = f"""SELECT id, run_id, case_id, repeat, outcome, split, input, steps, latency_ms, cost,
            input_tokens::HUGEINT + output_tokens, {WHEN}, output, error
            FROM episodes WHERE id IN ({", ".join("?" * len(ids))})"""
        found = {row[0]: EpisodeRow._make(row) for row in rows(connection, select, ids)}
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


def case_attempts(store: Store, run_id: str, case: str) -> list[EpisodeRow]:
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

"""How outcomes and patterns move across days, agent versions and runs."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from ratchet.analyzer.episode_costs import create_spending
from ratchet.analyzer.scope import rows
from ratchet.config.prices import Prices
from ratchet.recorder.store.store import StoreConnection
from ratchet.records import AGENT_FAULTS
from ratchet.stats.summary import CaseCounts, Summary, summarise

By = Literal["day", "agent", "run"]

# An episode with no start time falls on the day it was stored. An imported agent's version is its model.
_KEYS: dict[By, str] = {
    "day": "coalesce(try_cast(data.utc(coalesce(started_at, stored_at)) AS DATE)::VARCHAR, 'unknown')",
    "agent": "coalesce(agent_hash, model, 'unknown')",
    "run": "e.run_id",
}


@dataclass(frozen=True)
class Point:
    key: str  # a UTC date, an agent's hash or a run's id
    started_at: float
    summary: Summary
    p95_ms: float | None  # of an episode
    cost: float | None  # of an episode, on average
    tool_success: float | None


def _create_keyed(connection: StoreConnection, by: By) -> None:
    connection.execute(
        f"""CREATE TEMP TABLE keyed AS SELECT scope.*, {_KEYS[by]} AS key
        FROM scope JOIN data.episodes e USING (ep)"""
    )


def summaries(connection: StoreConnection, table: str, key: str) -> dict[str, Summary]:
    """The summary of each group of a table like `scope`."""
    found = _summaries(connection, table, key, "outcome")
    select = f"""SELECT {key}, count(*) FILTER (rated = 'undecided') FROM {table}
        GROUP BY 1 HAVING bool_or(rated <> outcome OR sampled)"""
    if reviewed := rows(connection, select):
        rated = _summaries(connection, table, key, "rated")
        found |= {group: found[group].with_rate_of(rated[group], undecided) for group, undecided in reviewed}
    return found


def _summaries(connection: StoreConnection, table: str, key: str, outcome: str) -> dict[str, Summary]:
    cases, verdicts = defaultdict(list), Counter[str]()
    for group, *counts, scored in rows(
        connection,
        f"""SELECT {key}, any_value(unit), count(*) FILTER ({outcome} = 'passed'),
            count(*) FILTER ({outcome} = 'failed'), count(*) FILTER ({outcome} = 'errored'),
            count(*) FILTER ({outcome} IN ('unscored', 'undecided')),
            count(*) FILTER ({outcome} = 'passed'
                OR {outcome} = 'failed' AND coalesce(stop, '') NOT IN {AGENT_FAULTS})
        FROM {table} GROUP BY 1, task ORDER BY min(ep)""",
    ):
        cases[group].append(CaseCounts._make(counts))
        verdicts[group] += scored
    return {group: summarise(counts).given(verdicts[group]) for group, counts in cases.items()}


def trend(connection: StoreConnection, by: By, prices: Prices) -> list[Point]:
    """Oldest first."""
    _create_keyed(connection, by)
    create_spending(connection, prices)
    outcomes = summaries(connection, "keyed", "key")
    return [
        Point(key, started_at, outcomes[key], *rest)
        for key, started_at, *rest in rows(
            connection,
            """WITH calls AS (
                SELECT key, avg(ok::INT) AS success FROM data.tool_calls JOIN keyed USING (ep)
                WHERE NOT given GROUP BY key
            )
            SELECT key, min(time), quantile_cont(latency_ms, 0.95), avg(cost), any_value(success)
            FROM keyed JOIN spending USING (ep) LEFT JOIN calls USING (key) GROUP BY key ORDER BY 2, 1""",
        )
    ]


def sizes(connection: StoreConnection, by: By) -> dict[str, int]:
    select = f"""SELECT {_KEYS[by]} AS key, count(*) FROM data.episodes e SEMI JOIN scope USING (ep)
        GROUP BY key ORDER BY min(coalesce(started_at, stored_at)), key"""
    return dict(rows(connection, select))


def pattern_trend(connection: StoreConnection, by: By, marks: Any) -> dict[str, dict[str, int]]:
    _create_keyed(connection, by)
    connection.register("marks", marks)
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for pattern, key, episodes in rows(
        connection,
        """SELECT pattern, key, count(*) FROM marks m JOIN keyed USING (ep) WHERE m.outcome <> 'passed'
        GROUP BY ALL ORDER BY ALL""",
    ):
        found[pattern][key] = episodes
    return dict(found)

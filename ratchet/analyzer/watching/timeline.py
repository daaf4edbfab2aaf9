"""The conversations of runs in the order of time, and what can be measured on them with no model."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ratchet.analyzer.episode_costs import create_spending
from ratchet.analyzer.prevalence import observe
from ratchet.analyzer.report import Pattern, Report, Scope
from ratchet.analyzer.scope import Selection
from ratchet.analyzer.watching.alerts import DAY, AlertKind, Sides
from ratchet.config.suites import Shares
from ratchet.recorder.store.store import Store
from ratchet.records import OUTSIDE_FAULTS
from ratchet.splits import CONVERSATION_UNIT, split_of
from ratchet.stats.rises import OBSERVATION, Observations

_FEWEST_USERS = 10  # fewer are accounts of the application's own, and no sample of people

_CONVERSATIONS = f"""
WITH shared AS (
    SELECT ep, id, split, {CONVERSATION_UNIT} AS key, coalesce(started_at, stored_at) AS time,
        outcome <> 'errored' AND steps > 0 AS readable
    FROM data.episodes JOIN (SELECT ep, outcome FROM episodes) USING (ep)
    WHERE list_contains($runs, run_id) AND time <= $latest
), few AS (SELECT count(DISTINCT key) < {_FEWEST_USERS} AS few FROM shared)
SELECT *, hash(if(few AND starts_with(key, 'user '), id, key)) AS unit FROM shared, few ORDER BY time, ep
"""

_TOOLS = """SELECT name, ep, count(*) FILTER (NOT ok), count(ok)
    FROM data.tool_calls SEMI JOIN scope USING (ep) WHERE NOT given GROUP BY name, ep"""
_ALL_TOOLS = """SELECT 'all', ep, count(*) FILTER (NOT ok), count(ok)
    FROM data.tool_calls SEMI JOIN scope USING (ep) WHERE NOT given GROUP BY ep"""
_MEASURES = f"""
SELECT 'outage', ep, coalesce(stop IN {OUTSIDE_FAULTS}, false)::DOUBLE, 1 FROM scope
UNION ALL SELECT 'cost', ep, cost, 1 FROM spending SEMI JOIN answered USING (ep)
UNION ALL SELECT 'tokens', ep, input_tokens + output_tokens, 1 FROM spending SEMI JOIN answered USING (ep)
UNION ALL SELECT 'duration', ep, latency_ms, 1 FROM spending SEMI JOIN answered USING (ep)
UNION ALL SELECT 'latency', ep, sum(latency_ms), count(latency_ms) FROM data.steps
    SEMI JOIN answered USING (ep) WHERE model_call AND error IS DISTINCT FROM 'provider' GROUP BY ep"""
_TITLES: dict[str, tuple[AlertKind, str]] = {
    "outage": ("outage", "Conversations ended by an outage"),
    "cost": ("cost", "Cost of a conversation"),
    "tokens": ("tokens", "Tokens of a conversation"),
    "latency": ("latency", "Latency of a model call"),
    "duration": ("latency", "Duration of a conversation"),
}
# A tool's errors are measured as a whole. A scorer's reasons are grouped afresh each time.
_NOT_WATCHED = ("tool_error", "recovered_error", "check_reason")


@dataclass(frozen=True)
class Timeline:
    """Conversations, oldest first. A row's `ep` holds only while the store is kept open for reading."""

    rows: Observations
    table: Any  # in Arrow, with the `id`, `split`, unit's `key` and whether `readable`, of each row

    @classmethod
    def load(cls, store: Store, run_ids: Sequence[str], now: float) -> Self:
        with store.read() as connection:
            parameters = {"runs": list(run_ids), "latest": now + DAY}  # a later time is a wrong one
            table = connection.sql(_CONVERSATIONS, params=parameters).to_arrow_table()
        rows = np.zeros(len(table), OBSERVATION)
        for column in ("ep", "unit", "time"):
            rows[column] = table[column].to_numpy()
        return cls(rows, table)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def ids(self) -> list[str]:
        return list(self.table["id"].to_pylist())

    def where(self, wanted: Any) -> "Timeline":
        mask = np.asarray(wanted, bool)
        return Timeline(self.rows[mask], self.table.filter(mask))

    def among(self, ids: Collection[str]) -> "Timeline":
        return self.where([episode in ids for episode in self.ids])

    def until(self, time: float) -> "Timeline":
        return self.where(self.rows["time"] < time)

    def last(self, window: float) -> "Timeline":
        """The window that ends with the last conversation, so that a quiet weekend leaves none empty."""
        return self.where(self.rows["time"] > self.rows["time"].max(initial=0) - window)

    def held_out(self) -> "Timeline":
        columns = zip(self.table["split"].to_pylist(), self.table["key"].to_pylist(), strict=True)
        return self.where([(split or split_of(key, Shares())) == "holdout" for split, key in columns])

    def own(self, seen: Observations) -> Observations:
        """Those that are of these conversations, in their order, with their units and times."""
        _, mine, theirs = np.intersect1d(self.rows["ep"], seen["ep"], assume_unique=True, return_indices=True)
        order = np.argsort(mine)
        found = self.rows[mine[order]]
        found[["part", "total"]] = seen[theirs[order]][["part", "total"]]
        return found

    def showing(self, answers: Mapping[str, bool]) -> Observations:
        """From a yes or no for some of the conversations, by id."""
        answered = self.among(answers)
        answered.rows["part"], answered.rows["total"] = [answers[episode] for episode in answered.ids], 1
        return answered.rows

    def example(self, seen: Observations) -> str:
        """The id of the conversation with the most, and of those the latest."""
        worst = seen[np.lexsort((seen["time"], seen["part"] / seen["total"]))[-1]]
        return self.where(self.rows["ep"] == worst["ep"]).ids[0]


def measure(store: Store, now: Timeline, before: Timeline) -> Iterator[Sides]:
    with Selection(store, Scope(episodes=now.ids + before.ids)).open() as connection:
        create_spending(connection, store.project.config.prices)
        connection.execute("CREATE TEMP VIEW answered AS FROM scope WHERE outcome <> 'errored'")
        tools, others = observe(connection, _TOOLS), observe(connection, _MEASURES)
        all_tools = observe(connection, _ALL_TOOLS)
    for name, seen in tools.items():
        title, earlier = f"Errors of `{name}`", before.own(seen)
        if not len(earlier):
            title, earlier = f"Errors of the new `{name}`, against all tools", before.own(all_tools["all"])
        yield Sides("tool", name, title, now.own(seen), earlier)
    for name, stand_in in (("cost", "tokens"), ("latency", "duration")):
        if name in others and len(now.own(others[name])) and len(before.own(others[name])):
            others.pop(stand_in, None)
    for name, seen in others.items():
        kind, title = _TITLES[name]
        yield Sides(kind, name, title, now.own(seen), before.own(seen))
    for pattern, seen in rule_patterns(store, now, before):
        if pattern.kind not in _NOT_WATCHED:
            title = re.sub(r': ".*"$', "", pattern.title)  # an error's message may quote a user
            yield Sides("pattern", pattern.id, title, now.own(seen), before.own(seen))


def rule_patterns(store: Store, now: Timeline, before: Timeline) -> list[tuple[Pattern, Observations]]:
    """Found on both sides at once, since some detectors go by what is usual."""
    report = Report(store, Scope(episodes=now.ids + before.ids), store.project.config)
    patterns = [pattern for pattern in report.patterns if pattern.basis != "model"]
    seen = report.prevalence(patterns)
    return [(pattern, seen[pattern.id]) for pattern in patterns]

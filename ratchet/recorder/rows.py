"""Records to table rows and back."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa
from duckdb import DuckDBPyConnection

from ratchet.recorder.facts import facts
from ratchet.recorder.spool import Batch, encode
from ratchet.records import (
    Episode,
    ExpectedCall,
    Run,
    Score,
    Step,
    ToolCall,
    ToolSchema,
    message_indexes,
    pair_calls,
)
from ratchet.text import digest

Rows = list[tuple[Any, ...]]


def _json(value: Any) -> str | None:
    return None if value is None else encode(value).decode()


def _insert(
    connection: DuckDBPyConnection, table: str, rows: Rows, statement: str = "INSERT INTO {} FROM batch"
) -> None:
    if not rows:
        return
    schema = connection.sql(f"FROM data.{table} LIMIT 0").to_arrow_table().schema
    columns = [
        pa.array(column, field.type) for column, field in zip(zip(*rows, strict=True), schema, strict=True)
    ]
    connection.register("batch", pa.Table.from_arrays(columns, schema=schema))
    connection.execute(statement.format(f"data.{table}"))
    connection.unregister("batch")


def insert(connection: DuckDBPyConnection, batches: Sequence[Batch]) -> None:
    """Add the batches. Adding one again changes nothing."""
    episodes = _unseen(connection, [episode for batch in batches for episode in batch.episodes])
    first = connection.execute("SELECT coalesce(max(ep), 0) + 1 FROM data.episodes").fetchall()[0][0]
    tables: dict[str, Rows] = defaultdict(list)
    hashes = {text: key for batch in batches for key, text in batch.texts.items()}
    for ep, episode in enumerate(episodes, first):
        _add_episode(tables, hashes, ep, episode)
    for table, rows in tables.items():
        _insert(connection, table, rows)
    _insert(
        connection,
        "texts",
        [(key, text) for text, key in hashes.items()],
        "INSERT OR IGNORE INTO {} FROM batch",
    )
    runs = {run.id: run for batch in batches for run in batch.runs}
    run_rows = [(*msgspec.structs.astuple(run)[:-1], _json(run.meta)) for run in runs.values()]
    _insert(connection, "runs", run_rows, "INSERT OR REPLACE INTO {} FROM batch")
    scores = [(episode.id, score) for episode in episodes for score in episode.scores]
    scores += [pair for batch in batches for pair in batch.scores]
    score_rows = [(episode_id, *msgspec.structs.astuple(score)) for episode_id, score in scores]
    new_scores = (
        "INSERT INTO {0} FROM batch EXCEPT FROM {0} WHERE episode_id IN (SELECT episode_id FROM batch)"
    )
    _insert(connection, "scores", score_rows, new_scores)
    starts = {start.id: msgspec.structs.astuple(start) for batch in batches for start in batch.starts}
    _insert(
        connection, "starts", list(starts.values()), "INSERT INTO {0} FROM batch ANTI JOIN {0} USING (id)"
    )
    connection.execute("DELETE FROM data.starts WHERE id IN (SELECT id FROM data.episodes)")


def _unseen(connection: DuckDBPyConnection, episodes: list[Episode]) -> list[Episode]:
    """The episodes that are new or newer. The rows of those that they replace are deleted."""
    newest: dict[str, Episode] = {}
    for episode in episodes:
        if episode.id not in newest or episode.revision > newest[episode.id].revision:
            newest[episode.id] = episode
    replaced = []
    for episode_id, ep, revision in _having(
        connection, "SELECT id, ep, revision FROM data.episodes", "id", list(newest)
    ):
        if newest[episode_id].revision > revision:
            replaced.append(ep)
        else:
            del newest[episode_id]
    for table in ("episodes", "steps", "tool_calls", "facts") if replaced else ():
        connection.execute(f"DELETE FROM data.{table} WHERE ep IN (SELECT unnest(?))", [replaced])
    return list(newest.values())


def _add_episode(tables: dict[str, Rows], hashes: dict[str, str], ep: int, e: Episode) -> None:
    def once(text: str) -> str:
        return hashes.get(text) or hashes.setdefault(text, digest(text, 24))

    pairs = pair_calls(e.steps)
    own = [pair for pair in pairs if not e.steps[pair.step].given]
    positions = list(message_indexes(e.steps))
    # fmt: off
    tables["episodes"].append((
        ep, e.id, e.run_id, e.stop, e.error, e.input[:500], e.output,
        once(encode(e.tools).decode()) if e.tools else None, e.agent_hash, e.model, e.case_id, e.case_hash,
        e.group, e.repeat, e.split, e.tags, _json(e.expected), _json(e.expected_calls), e.started_at,
        e.latency_ms, e.input_tokens, e.output_tokens, e.cached_tokens, e.cost, e.supersedes, e.revision,
        _json(e.meta or None), len(e.steps), len(own), time.time(),
    ))
    tables["steps"] += [(
        ep, index, positions[index], s.kind, None if s.kind == "system" else s.content,
        once(s.content) if s.kind == "system" else None, s.name, s.call_id, s.error, s.parent, s.given,
        s.is_model_call, s.started_at, s.latency_ms, s.first_token_ms, s.retries, s.model, s.finish_reason,
        s.input_tokens, s.output_tokens, s.cached_tokens, s.cost, s.source_index, _json(s.data or None),
    ) for index, s in enumerate(e.steps)]
    for number, (call, step, result) in enumerate(pairs):
        r = None if result is None else e.steps[result]
        outcome = (None,) * 5 if r is None else (
            not r.error, r.error, r.content[:500] if r.error else None, r.latency_ms, r.retries)
        tables["tool_calls"].append((
            ep, number, step, result, call.name, call.id, _json(call.arguments), call.raw,
            e.steps[step].given, *outcome,
        ))
    # fmt: on
    tables["facts"] += [
        (ep, fact.step, None if fact.step is None else positions[fact.step], *fact[1:])
        for fact in facts(e, own)
    ]


def _having(
    connection: DuckDBPyConnection, select: str, column: str, values: Sequence[Any], order: str = ""
) -> Rows:
    """The rows whose `column` is among `values`. The range lets DuckDB skip most of a sorted table."""
    if not values:
        return []
    connection.register("wanted", pa.table({"value": values}))
    where = f"WHERE {column} BETWEEN ? AND ? AND {column} IN (FROM wanted)"
    found = connection.execute(f"{select} {where} {order}", [min(values), max(values)]).fetchall()
    connection.unregister("wanted")
    return found


def _parse(text: str | None, default: Any = None, kind: Any = Any) -> Any:
    return default if text is None else msgspec.json.decode(text, type=kind)


def read_runs(connection: DuckDBPyConnection) -> list[Run]:
    found = connection.execute("FROM data.runs ORDER BY created_at DESC, id").fetchall()
    return [
        Run(**dict(zip(Run.__struct_fields__, (*row[:-1], _parse(row[-1])), strict=True))) for row in found
    ]


def read_episodes(connection: DuckDBPyConnection, ids: Sequence[str]) -> list[Episode]:
    """Whole episodes, in the order of `ids`. Unknown ids are left out."""
    names = [name for name in Episode.__struct_fields__ if name not in ("steps", "scores", "tools")]
    columns = ", ".join(f'"{name}"' for name in names)
    heads = _having(connection, f"SELECT ep, tools_hash, {columns} FROM data.episodes", "id", ids)
    eps = [head[0] for head in heads]
    calls: dict[tuple[int, int], list[ToolCall]] = defaultdict(list)
    select = "SELECT ep, step, name, arguments, call_id, raw FROM data.tool_calls"
    for ep, step, name, arguments, call_id, raw in _having(
        connection, select, "ep", eps, "ORDER BY ep, call"
    ):
        calls[ep, step].append(ToolCall(name, _parse(arguments), call_id, raw))
    plain = Step.__struct_fields__[3:-1]
    select = f"SELECT ep, step, kind, content, content_hash, data, {', '.join(plain)} FROM data.steps"
    step_rows = _having(connection, select, "ep", eps, "ORDER BY ep, step")
    keys = {row[4] for row in step_rows} | {head[1] for head in heads}
    texts: dict[str, str] = dict(_having(connection, "FROM data.texts", "hash", list(keys - {None})))
    steps: dict[int, list[Step]] = defaultdict(list)
    for ep, index, kind, content, key, data, *rest in step_rows:
        made = tuple(calls.get((ep, index), ()))
        fields = dict(zip(plain, rest, strict=True))
        steps[ep].append(Step(kind, texts[key] if key else content, made, data=_parse(data, {}), **fields))
    scores: dict[str, list[Score]] = defaultdict(list)
    for episode_id, *rest in _having(
        connection, "FROM data.scores", "episode_id", ids, 'ORDER BY "at", name'
    ):
        scores[episode_id].append(Score(*rest))
    episodes = {}
    for ep, tools_hash, *rest in heads:
        fields = dict(zip(names, rest, strict=True))
        fields |= {
            "tags": tuple(fields["tags"]),
            "expected": _parse(fields["expected"]),
            "expected_calls": _parse(fields["expected_calls"], None, tuple[ExpectedCall, ...]),
            "meta": _parse(fields["meta"], {}),
            "tools": _parse(texts.get(tools_hash), (), tuple[ToolSchema, ...]),
        }
        episodes[fields["id"]] = Episode(**fields, steps=tuple(steps[ep]), scores=tuple(scores[fields["id"]]))
    return [episodes[episode_id] for episode_id in ids if episode_id in episodes]

"""Records to table rows."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from duckdb import DuckDBPyConnection
from msgspec.structs import astuple

from ratchet.facts import facts
from ratchet.recorder.otel.spans import Span, pack, unpack
from ratchet.recorder.store.reading import read_episodes
from ratchet.recorder.store.spool import Batch, encode
from ratchet.recorder.store.tables import INSERT, Rows, add_rows, among, rows_with
from ratchet.records import CallResult, Episode, Score, message_indexes, pair_calls
from ratchet.text import digest

EPISODE_TABLES = ("steps", "tool_calls", "facts", "episodes")  # all keyed by `ep`
STATEMENTS = dict.fromkeys((*EPISODE_TABLES, "scores"), INSERT) | {
    "texts": "INSERT OR IGNORE INTO {table} SELECT DISTINCT ON (hash) * FROM {rows}"
}


def _json(value: Any) -> str | None:
    return None if value is None else encode(value).decode()


def insert(connection: DuckDBPyConnection, batches: Sequence[Batch]) -> None:
    """Add the batches. Adding one again changes nothing."""
    arrived = [episode for batch in batches for episode in batch.episodes] + _traces(connection, batches)
    tables = episode_rows(_unseen(connection, arrived), next_number(connection))
    tables["texts"] += [
        (key, encode(spec).decode()) for batch in batches for key, spec in batch.specs.items()
    ]
    for table, rows in tables.items():
        add_rows(connection, table, rows, STATEMENTS[table])
    _add_runs(connection, batches)
    _add_late_scores(connection, batches)
    done = {episode.id for episode in arrived}
    starts = {s.id: astuple(s) for batch in batches for s in batch.starts if s.id not in done}
    new_starts = "INSERT INTO {table} FROM {rows} ANTI JOIN {table} USING (id)"
    add_rows(connection, "starts", list(starts.values()), new_starts)
    connection.execute("DELETE FROM data.starts WHERE id IN (SELECT id FROM data.episodes)")


def next_number(connection: DuckDBPyConnection) -> int:
    return int(connection.execute("SELECT coalesce(max(ep), 0) + 1 FROM data.episodes").fetchall()[0][0])


def episode_rows(episodes: Sequence[Episode], first: int) -> dict[str, Rows]:
    """By table. `first` is the first one's `ep`."""
    tables: dict[str, Rows] = defaultdict(list)
    hashes: dict[str, str] = {}
    for ep, episode in enumerate(episodes, first):
        _add_episode(tables, hashes, ep, episode.totalled())
    tables["texts"] = [(key, text) for text, key in hashes.items()]
    return tables


def _add_runs(connection: DuckDBPyConnection, batches: Sequence[Batch]) -> None:
    """A run that is written again keeps the earliest of its start times."""
    written = [run for batch in batches for run in batch.runs]
    ids = list({run.id for run in written})
    began: dict[str, float] = dict(rows_with(connection, "SELECT id, created_at FROM data.runs", "id", ids))
    rows = {}
    for run in written:
        began[run.id] = min(run.created_at, began.get(run.id, run.created_at))
        rows[run.id] = (*astuple(run)[:-3], began[run.id], run.finished_at, _json(run.meta))
    add_rows(connection, "runs", list(rows.values()), "INSERT OR REPLACE INTO {table} FROM {rows}")
    for old, new in (move for batch in batches for move in batch.moves.items()):
        connection.execute("UPDATE data.episodes SET run_id = ? WHERE run_id = ?", [new, old])
        connection.execute("UPDATE data.starts SET run_id = ? WHERE run_id = ?", [new, old])
        connection.execute("DELETE FROM data.runs WHERE id = ?", [old])


def _add_late_scores(connection: DuckDBPyConnection, batches: Sequence[Batch]) -> None:
    """A score that an earlier write brought is not added again; two alike in one write both count."""
    ids = list({episode_id for batch in batches for episode_id, _ in batch.scores})
    stored = rows_with(connection, "FROM data.scores", "episode_id", ids)
    seen = {(row[0], Score(*row[1:-2])) for row in stored}
    rows: Rows = []
    for batch in batches:
        new = (pair for pair in batch.scores if pair not in seen)
        rows += [(episode_id, *astuple(score), True, n) for n, (episode_id, score) in enumerate(new)]
        seen.update(batch.scores)
    add_rows(connection, "scores", rows)


def _traces(connection: DuckDBPyConnection, batches: Sequence[Batch]) -> list[Episode]:
    """Add spans to their traces, and give the episode of each trace that changed."""
    arrived: dict[str, dict[str, Span]] = defaultdict(dict)
    runs: dict[str, str] = {}
    for run_id, spans in (pair for batch in batches for pair in batch.spans.items()):
        for span in spans:
            arrived[span.trace][span.id] = span
            runs.setdefault(span.trace, run_id)
    if not arrived:
        return []
    from ratchet.recorder.otel.assembly import assemble

    known = [row[0] for row in rows_with(connection, "SELECT id FROM data.traces", "id", list(arrived))]
    revisions: dict[str, int] = {}
    for trace, run_id, revision, _, packed in rows_with(connection, "FROM data.traces", "id", known):
        stored = {span.id: span for span in unpack(packed)}
        arrived[trace] = stored | arrived[trace]
        runs[trace], revisions[trace] = run_id, revision + 1
        if arrived[trace] == stored:
            del arrived[trace], revisions[trace]
    if revisions:
        where, parameters = among("id", list(revisions))
        connection.execute(f"DELETE FROM data.traces WHERE {where}", parameters)
    traces = [
        (trace, runs[trace], revisions.get(trace, 0), list(by_id.values()))
        for trace, by_id in arrived.items()
    ]
    add_rows(connection, "traces", [(*head, time.time(), pack(spans)) for *head, spans in traces])
    return [
        episode for _, run_id, revision, spans in traces if (episode := assemble(spans, run_id, revision))
    ]


def _unseen(connection: DuckDBPyConnection, episodes: list[Episode]) -> list[Episode]:
    """The episodes that are new or newer. The rows of those that they replace are deleted."""
    newest: dict[str, Episode] = {}
    for episode in episodes:
        if episode.id not in newest or episode.revision > newest[episode.id].revision:
            newest[episode.id] = episode
    replaced = {}
    select = "SELECT id, ep, coalesce(revision, 9223372036854775807) FROM data.episodes"
    for episode_id, ep, revision in rows_with(connection, select, "id", list(newest)):
        if newest[episode_id].revision > revision:
            replaced[episode_id] = ep
        else:
            del newest[episode_id]
    if replaced:
        where, parameters = among("ep", list(replaced.values()))
        for table in EPISODE_TABLES:
            connection.execute(f"DELETE FROM data.{table} WHERE {where}", parameters)
        where, parameters = among("episode_id", list(replaced))
        connection.execute(f"DELETE FROM data.scores WHERE NOT late AND {where}", parameters)
    return list(newest.values())


def _add_episode(tables: dict[str, Rows], hashes: dict[str, str], ep: int, e: Episode) -> None:
    def once(text: str) -> str:
        return hashes.get(text) or hashes.setdefault(text, digest(text, 24))

    pairs = pair_calls(e.steps)
    own = [pair for pair in pairs if not e.steps[pair.step].given]
    positions = _positions(e)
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
        s.input_tokens, s.output_tokens, s.cached_tokens, s.cost, s.source_index,
        _json(s.data) if s.data else None,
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
    tables["scores"] += [(e.id, *astuple(score), False, position) for position, score in enumerate(e.scores)]
    tables["facts"] += _fact_rows(ep, e, own, positions)


def _positions(episode: Episode) -> list[int | None]:
    return [None if index is None or index < 0 else index for index in message_indexes(episode.steps)]


def _fact_rows(ep: int, episode: Episode, calls: list[CallResult], positions: list[int | None]) -> Rows:
    return [
        (ep, fact.step, None if fact.step is None else positions[fact.step], *fact[1:])
        for fact in facts(episode, calls)
    ]


def recompute_facts(connection: DuckDBPyConnection) -> None:
    connection.execute("DELETE FROM data.facts")
    stored = connection.execute("SELECT id, ep FROM data.episodes ORDER BY ep").fetchall()
    if len(stored) > 5000:
        logging.getLogger("ratchet").warning(
            "Updating %s stored episodes for this version of Ratchet. This happens once.", f"{len(stored):,}"
        )
    for start in range(0, len(stored), 2000):
        eps = dict(stored[start : start + 2000])
        rows: Rows = []
        for episode in read_episodes(connection, list(eps)):
            try:
                rows += _fact_rows(eps[episode.id], episode, episode.calls(), _positions(episode))
            except Exception as error:  # one episode must not close the whole store
                logging.getLogger("ratchet").warning("Episode %s cannot be analysed: %r", episode.id, error)
        add_rows(connection, "facts", rows)

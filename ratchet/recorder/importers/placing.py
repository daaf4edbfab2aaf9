"""Which of an import's records are stored already, and which run the others go to.

An episode's id is `<source>-<key>`, where the key stands for the record and the source for the file. A file
that holds all of an earlier source, or only part of one, is that source again (renamed, compressed, grown).
Any other is new, even if some records are the same, because two systems often answer a case alike.
A trace is known by its own id.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ratchet.recorder.importers.staging import Part
from ratchet.recorder.store.store import Store, StoreBusy
from ratchet.recorder.store.tables import among, rows_with
from ratchet.records import Run
from ratchet.text import digest


@dataclass
class Stored:
    """What the store already holds of the files."""

    runs: dict[str, Run] = field(default_factory=dict)
    records: list[tuple[str, str, str]] = field(default_factory=list)  # source, key and run
    traces: dict[str, str] = field(default_factory=dict)  # to their runs
    episodes: set[str] = field(default_factory=set)  # of those traces


def read_stored(store: Store, parts: Sequence[Part], notes: list[str]) -> Stored:
    stored = Stored()
    keys = [key for part in parts for key in part.episodes]
    traces = [trace for part in parts for trace in part.traces]
    try:
        if not store.exists():
            return stored
        with store.read() as connection:
            stored.runs = {run.id: run for run in store.runs()}
            stored.traces = dict(rows_with(connection, "SELECT id, run_id FROM data.traces", "id", traces))
            stored.episodes = {
                r[0] for r in rows_with(connection, "SELECT id FROM data.episodes", "id", traces)
            }
            if keys:
                where, parameters = among("key", keys)
                stored.records = connection.execute(
                    f"""WITH records AS (SELECT id[:10] AS source, id[12:] AS key, run_id FROM data.episodes)
                    FROM records WHERE source IN (SELECT source FROM records WHERE {where})""",
                    parameters,
                ).fetchall()
    except StoreBusy as busy:
        notes.append(f"{busy} Episodes that it already has may be counted here as new.")
    return stored


def recognise(parts: Sequence[Part], stored: Stored, name: str | None) -> int:
    """Give each part its source, and drop the records that are stored already. Returns how many.

    An excerpt of a stored file is new only under a new name, which would otherwise stand for the whole.
    """
    keys: dict[str, set[str]] = defaultdict(set)
    sources: dict[str, set[str]] = defaultdict(set)
    runs: dict[str, str] = {}
    for source, key, run_id in stored.records:
        keys[source].add(key)
        sources[key].add(source)
        runs[source] = run_id
    otherwise_named = {
        r.id for r in stored.runs.values() if name not in (None, r.name, *r.meta.get("names", ()))
    }
    known = 0
    for part in parts:
        shared = Counter(source for key in part.episodes for source in sorted(sources[key]))
        same = [s for s, n in shared.most_common() if n == len(keys[s])]
        same += [
            s for s, n in shared.items() if n == len(part.episodes) and runs.get(s) not in otherwise_named
        ]
        part.source = same[0] if same else digest(sorted([*part.episodes, *part.traces]), 10)
        if not same and part.source in shared:  # an excerpt that the stored file grew from
            part.source = digest([part.source, name], 10)
        earlier = (stored.traces[trace] for trace in part.traces if trace in stored.traces)
        part.run_id = runs.get(part.source) or next(earlier, "")
        new = {key: at for key, at in part.episodes.items() if sources[key].isdisjoint(same)}
        known += len(part.episodes) - len(new)
        part.updates = {key: part.episodes[key] for key in part.growing - new.keys()}
        part.episodes = new
        keys[part.source].update(new)
        for key in new:
            sources[key].add(part.source)
    return known


def join_namesake(store: Store, parts: Sequence[Part], stored: Stored, name: str, notes: list[str]) -> None:
    """More records under a name in use join that run, unless they look like another go at the same cases."""
    run = next((run for run in stored.runs.values() if run.name == name), None)  # the newest
    if not run or any(part.run_id for part in parts):
        return
    again = run.kind != "import" or any(run_id == run.id for *_, run_id in stored.records)
    if not again:
        tried = store.query("SELECT DISTINCT case_id, repeat FROM data.episodes WHERE run_id = ?", [run.id])
        attempts = {tuple(row.values()) for row in tried}
        again = any(not attempts.isdisjoint(part.attempts) for part in parts)
    if again:
        notes.append(f"The name {name} now means the new run. The earlier one is {run.id}.")
        return
    notes.append(f"These join the run {name}. To keep them apart, import under another --name.")
    for part in parts:
        part.run_id = run.id


def group(parts: Sequence[Part], name: str | None) -> list[list[Part]]:
    """Files share a run if they hold the same system and no attempt twice. A name joins them regardless."""
    groups: dict[str, list[Part]] = {}
    attempts: dict[str, set[tuple[str, int]]] = defaultdict(set)
    runs: dict[str, str] = {}

    def fits(part: Part, run_id: str) -> bool:
        other = groups[run_id][0]
        if name:
            return part.name == other.name
        alike = (part.format, part.system) == (other.format, other.system)
        return alike and part.attempts.isdisjoint(attempts[run_id])

    for part in sorted(parts, key=lambda part: not part.run_id):
        joined = part.run_id or runs.get(part.source) or next((r for r in groups if fits(part, r)), None)
        part.run_id = runs[part.source] = joined or digest(part.source, 16)
        groups.setdefault(part.run_id, []).append(part)
        attempts[part.run_id] |= part.attempts
    return [groups[run_id] for run_id in dict.fromkeys(part.run_id for part in parts)]

"""`ratchet merge`: other stores and exports into this one. The shards of one experiment become one run."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ratchet.config import Config, Project
from ratchet.errors import RatchetError
from ratchet.files import state_path
from ratchet.recorder.store.exporting import ExportLine, is_export, lines, read_export
from ratchet.recorder.store.spool import Batch
from ratchet.recorder.store.store import FILE_NAME, Store
from ratchet.records import Episode, Run
from ratchet.text import digest

Source = Callable[[], Iterator[tuple[ExportLine, Episode | None]]]

_MAX_SHARDS = 100_000


@dataclass
class Merged:
    runs: list[tuple[Run, int]] = field(default_factory=list)  # with the number of new episodes
    known: int = 0
    notes: list[str] = field(default_factory=list)


def merge(store: Store, paths: Sequence[Path], name: str | None = None) -> Merged:
    """Shards that are in the store already are joined too. All is checked before anything is written."""
    sources: list[Source] = []
    arriving: dict[str, Run] = {}
    for path in paths:
        if is_export(path):
            sources.append(partial(read_export, path))
            arriving |= {line.run.id: line.run for line, _ in read_export(path)}
        elif (other := _other_store(path)).path.resolve() != store.path.resolve():
            runs = other.runs()[::-1]
            sources.append(partial(lines, other, runs))
            arriving |= {run.id: run for run in runs}
    stored = {run.id: run for run in store.runs()}
    wanted = {_experiment(run) for run in arriving.values()}
    at_home = {
        i: run for i, run in stored.items() if _shard(run) and (not wanted or _experiment(run) in wanted)
    }
    if not arriving and not at_home:
        raise RatchetError("There is nothing to merge. Name the stores or exports of other runs.")
    result = Merged()
    targets = _targets([*(at_home | arriving).values()], stored, name, result)
    added = _copy(store, sources, targets, result)
    moves = {run_id: targets[run_id].id for run_id in at_home}
    with store.read() as connection:
        counts = dict(connection.execute("SELECT run_id, count(*) FROM data.counted GROUP BY ALL").fetchall())
    for old, new in moves.items():
        added[new] += counts.get(old, 0)
    store.append(Batch(moves=moves))
    store.flush(wait=1)
    result.runs = [(run, added[run.id]) for run in {run.id: run for run in targets.values()}.values()]
    return result


def _other_store(path: Path) -> Store:
    for found in (state_path(path, FILE_NAME), path / FILE_NAME, path):
        if found.is_file() or (found != path and found.with_name("spool").is_dir()):
            if found == path and path.suffix != ".duckdb":
                break
            return Store(Project(found.parent, Config()), found)
    what = "is neither a store (a project folder or its .ratchet) nor a .jsonl file from `ratchet export`"
    raise RatchetError(f"{path} {what if path.exists() else 'does not exist'}.")


def _shard(run: Run) -> tuple[int, int] | None:
    match run.meta.get("shard"):
        case [int(number), int(total)] if 1 <= number <= total <= _MAX_SHARDS:
            return number, total
    return None


def _experiment(run: Run) -> tuple[str, Any]:
    return str(run.meta.get("experiment")), (_shard(run) or (0, None))[1]


def _targets(runs: Sequence[Run], stored: dict[str, Run], name: str | None, result: Merged) -> dict[str, Run]:
    """The run that each run's episodes go to."""
    targets = {run.id: run for run in runs if not _shard(run)}
    if name and len(runs) == len(targets) == 1:
        targets = {run.id: replace(run, name=name) for run in runs}
    experiments: dict[tuple[str, Any], list[Run]] = defaultdict(list)
    for run in filter(_shard, runs):
        experiments[_experiment(run)].append(run)
    for shards in experiments.values():
        repeated = len({_shard(run) for run in shards}) < len(shards)
        names = dict.fromkeys(run.name for run in shards)
        for members in [[run for run in shards if run.name == n] for n in names] if repeated else [shards]:
            joined = _joined(members, stored, name, result)
            targets |= {run.id: joined for run in members}
    return targets


def _joined(shards: Sequence[Run], stored: dict[str, Run], name: str | None, result: Merged) -> Run:
    """One run for the shards. Its meta lists them as [run id, planned episodes], or null while missing."""
    first = shards[0]
    total = first.meta["shard"][1]
    slots: list[Any] = [None] * total
    for run in shards:
        number = run.meta["shard"][0]
        if slots[number - 1]:
            raise RatchetError(
                f"Shard {number}/{total} was run twice, as {slots[number - 1][0]} and as {run.id}. "
                "Merge only one of them: `ratchet export FILE.jsonl --run RUN` writes a single run."
            )
        slots[number - 1] = [run.id, run.planned]

    def continues(run: Run) -> bool:
        had = run.meta.get("shards", ())
        same = run.meta.get("experiment") == first.meta.get("experiment") and len(had) == total
        return same and all(not a or not b or a[0] == b[0] for a, b in zip(had, slots, strict=True))

    meta = {key: value for key, value in first.meta.items() if key != "shard"}
    begun = replace(first, id=digest(["merged", first.id], 16), meta=meta | {"shards": slots})
    earlier = next(filter(continues, stored.values()), begun)
    slots = [new or old for new, old in zip(slots, earlier.meta["shards"], strict=True)]
    joined = replace(
        earlier,
        name=name or earlier.name,
        planned=sum(slot[1] or 0 for slot in slots if slot),
        created_at=time.time(),
        finished_at=time.time() if all(slots) and all(run.finished_at for run in shards) else None,
        meta=earlier.meta | {"shards": slots},
    )
    missing = [str(number) for number, slot in enumerate(slots, 1) if not slot]
    cut = [str(run.meta["shard"][0]) for run in shards if not run.finished_at]
    for numbers, state in ((missing, "missing"), (cut, "unfinished")):
        if numbers:
            result.notes.append(
                f"{joined.title} is incomplete. Of its {total} shards, {state}: "
                f"{', '.join(numbers[:20])}. Merge the rest, or run `ratchet eval --resume {joined.id}`."
            )
    return joined


def _copy(store: Store, sources: Sequence[Source], targets: dict[str, Run], result: Merged) -> Counter[str]:
    with store.read() as connection:
        seen = {row[0] for row in connection.execute("SELECT id FROM data.episodes").fetchall()}
    store.write(runs={run.id: run for run in targets.values()}.values())
    added: Counter[str] = Counter()
    found = (pair for source in sources for pair in source())
    while chunk := list(islice(found, 500)):
        episodes = [replace(e, run_id=targets[line.run.id].id) for line, e in chunk if e]
        specs = {e.agent_hash: line.spec for line, e in chunk if e and e.agent_hash and line.spec}
        later = []  # an episode that is here already may have been scored again since
        for episode in episodes:
            if episode.id in seen:
                later += [(episode.id, score) for score in episode.scores]
                result.known += 1
            else:
                added[episode.run_id] += 1
                seen.add(episode.id)
        store.append(Batch(episodes=episodes, scores=later, specs=specs))
    return added

"""`ratchet import`: files to runs, each record once."""

import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from ratchet.collector import without_collector
from ratchet.errors import RatchetError
from ratchet.metadata import RunMeta
from ratchet.recorder.importers.helpers import Helpers
from ratchet.recorder.importers.outcomes import Outcomes
from ratchet.recorder.importers.placing import Stored, group, join_namesake, read_stored, recognise
from ratchet.recorder.importers.scratch import Scratch
from ratchet.recorder.importers.staging import Converter, Part, Stage
from ratchet.recorder.store.exporting import is_export
from ratchet.recorder.store.merging import merge
from ratchet.recorder.store.spool import Batch
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.text import plural

_SUFFIX = re.compile(r"(\.(jsonl?|ndjson|csv|tsv|eval|traj|parquet|xlsx))?(\.gz)?$", re.IGNORECASE)
_PACKED = (".gz", ".parquet", ".eval", ".xlsx")
_SHARED_BYTES = 24 << 20  # less would not repay starting other processes
_BATCH_BYTES = 16 << 20

_T = TypeVar("_T")


@dataclass
class Imported:
    runs: list[tuple[Run, int]] = field(default_factory=list)  # with the number of new episodes; latest last
    known: int = 0  # episodes that were already stored
    skipped: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@without_collector()
def import_files(
    store: Store,
    paths: Sequence[Path],
    name: str | None = None,
    *,
    outcomes: Path | None = None,
    convert: Converter | None = None,
) -> Imported:
    """`outcomes` is a table to join to the episodes, and `convert` the user's own importer."""
    tables = [Outcomes(outcomes)] if outcomes else []
    files = [
        path for path in _files(paths, any_name=bool(convert)) if not (outcomes and path.samefile(outcomes))
    ]
    exports = [path for path in files if not convert and is_export(path)]
    files = [path for path in files if path not in exports]
    size = sum(path.stat().st_size * (5 if path.suffix in _PACKED else 1) for path in files)
    with (
        tempfile.TemporaryFile() as scratch,
        closing(Helpers(size > _SHARED_BYTES, [scratch.fileno()])) as helpers,
    ):
        stage = Stage(Scratch(scratch.fileno()), files, store.project.config.prices, helpers, convert)
        parts = stage.parts
        result = Imported(skipped=stage.skipped, problems=stage.problems, notes=stage.notes)
        for part in _outcome_tables(parts) if not (outcomes or convert) else ():
            tables.append(Outcomes(part.path))
            parts.remove(part)
            result.notes.append(f"The outcomes were taken from {part.path}.")
        stored = read_stored(store, parts, result.notes) if parts else Stored()
        parts = _with_agents(parts, stored, result)
        if not parts and not exports:
            causes = result.problems[:10] + result.notes[:10]
            nothing = (
                f"There is no .json, .jsonl, .csv, .tsv, .eval, .traj, .parquet or .xlsx file in {paths[0]}."
            )
            raise RatchetError("\n".join(["Nothing was imported.", *(causes or [nothing])]))
        result.known = recognise(parts, stored, name)
        alone = len({part.name for part in parts}) == 1
        if name and alone:
            join_namesake(store, parts, stored, name, result.notes)
        for members in group(parts, name):
            run = _run(members, stored.runs, name if alone else members[0].name or name)
            store.write(runs=[run])
            result.runs.append((run, _count_new(members, stored, result)))
            _write(store, members, stage, helpers)
    if exports:
        merged = merge(store, exports, name)
        result.runs += merged.runs
        result.known += merged.known
        result.notes += merged.notes
    for joined in tables:
        result.notes += joined.join(store, [run for run, _ in result.runs])
    store.flush(wait=1)
    return result


def _outcome_tables(parts: Sequence[Part]) -> list[Part]:
    """A table that names no system, beside episodes of its cases that have no outcome, is about those."""
    unscored = {case for part in parts if part.format != "table" and not part.scored for case in part.cases}
    return [p for p in parts if p.format == "table" and not p.system and not unscored.isdisjoint(p.cases)]


def _files(paths: Sequence[Path], *, any_name: bool) -> list[Path]:
    found = []
    for path in paths:
        if not path.exists():
            raise RatchetError(f"There is no file or folder {path}.")
        if not path.is_dir():
            found.append(path)
        for folder, inner, names in os.walk(path):
            inner[:] = sorted(name for name in inner if not name.startswith((".", "__")))
            wanted = (
                n for n in names if not n.startswith((".", "~$")) and (any_name or _SUFFIX.sub("", n) != n)
            )
            found += [Path(folder, name) for name in sorted(wanted) if Path(folder, name).is_file()]
    return found


def _with_agents(parts: Sequence[Part], stored: Stored, result: Imported) -> list[Part]:
    useful = stored.episodes | {trace for part in parts for trace, agent in part.traces.items() if agent}
    kept = []
    for part in parts:
        if part.episodes or not useful.isdisjoint(part.traces):
            kept.append(part)
        elif part.format == "langfuse":
            result.notes.append(
                f"{part.path}: none of its traces has a model or tool call. Import their observations too."
            )
        else:
            result.notes.append(
                f"{part.path}: it holds {plural(len(part.spans), 'valid span')}, but no agent: no model, "
                "tool or agent span. Trace the agent with GenAI or OpenInference instrumentation."
            )
    return kept


def _run(parts: Sequence[Part], stored: dict[str, Run], name: str | None) -> Run:
    now = time.time()
    if run := stored.get(parts[0].run_id):
        names = {other for other in (*run.meta.get("names", ()), name) if other and other != run.name}
        return replace(run, finished_at=now, meta=run.meta | ({"names": sorted(names)} if names else {}))
    paths = list(dict.fromkeys(part.path.absolute() for part in parts if part.episodes or part.spans))
    paths = paths or [parts[0].path]
    plain = _SUFFIX.sub("", paths[0].name) if len(paths) == 1 else Path(os.path.commonpath(paths)).name
    if len(paths) == 1 and parts[0].format == "openhands" and paths[0].parent.name == "events":
        plain = paths[0].parent.parent.name  # the conversation's folder, not its first event
    meta: RunMeta = {"format": parts[0].format, "files": [path.name for path in paths[:20]]}
    if warnings := [warning for part in parts for warning in part.warnings]:
        meta["warnings"] = warnings[:3]
    name = name or parts[0].name or plain
    return Run(parts[0].run_id, name, "import", created_at=now, finished_at=now, meta=meta)


def _write(store: Store, parts: Sequence[Part], stage: Stage, helpers: Helpers) -> None:
    ids = [part.episode_id(key) for part in parts for key in part.episodes]
    added = False
    if helpers and ids:
        from ratchet.recorder.importers import bulk

        new = (staged for part in parts for staged in stage.episodes(part, part.episodes))
        added = bulk.add_new(store, helpers, ids, new)
    left = (stage.episodes(part, part.updates if added else part.episodes | part.updates) for part in parts)
    for episodes in _batches((one.episode(), one.size) for staged in left for one in staged):
        store.append(Batch(episodes=episodes), is_plain=True)
    for spans in _batches(pair for part in parts for pair in stage.spans(part)):
        store.append(Batch(spans={parts[0].run_id: spans}), is_plain=True)


def _count_new(parts: Sequence[Part], stored: Stored, result: Imported) -> int:
    traces = {trace for part in parts for trace, agent in part.traces.items() if agent}
    new = traces - stored.episodes
    result.known += len(traces) - len(new)
    stored.episodes |= new
    return len(new) + sum(len(part.episodes) for part in parts)


def _batches(sized: Iterable[tuple[_T, int]]) -> Iterator[list[_T]]:
    batch: list[_T] = []
    total = 0
    for record, size in sized:
        batch.append(record)
        total += size
        if total > _BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch

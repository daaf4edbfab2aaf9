"""`ratchet import`: files to runs, each record once.

An episode's id is `<source>-<key>`. The key hashes the record and how often the same record came before it
in the file, so identical repeats are all kept. The source stands for the file: one that holds everything
of an earlier source is that source again (renamed, compressed or grown), and any other is new, even if some
records are the same, because two systems often give the same answer to a case.
"""

import hashlib
import os
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from ratchet.errors import RatchetError
from ratchet.recorder.importers.base import UNNUMBERED, Found
from ratchet.recorder.importers.detect import detect
from ratchet.recorder.importers.files import read_items
from ratchet.recorder.importers.values import TOO_DEEP, BadRecord
from ratchet.recorder.spool import encode
from ratchet.recorder.store import Store, StoreBusy
from ratchet.records import Episode, Run
from ratchet.text import digest

_SUFFIX = re.compile(r"(\.(jsonl?|ndjson|csv|tsv|eval))?(\.gz)?$", re.IGNORECASE)
_BATCH_BYTES = 32 << 20
_SHOWN_PROBLEMS = 100
_HOPELESS = 1000  # bad records at the start of a file


@dataclass
class Imported:
    runs: list[tuple[Run, int]] = field(default_factory=list)  # with the number of new episodes; latest last
    known: int = 0  # episodes that were already stored
    skipped: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class _Part:
    """The records of one system in one file. The episodes wait in the scratch file."""

    path: Path
    format: str
    system: str
    name: str | None
    extents: dict[str, tuple[int, int]] = field(default_factory=dict)  # by key
    attempts: set[tuple[str, int]] = field(default_factory=set)
    off_scale: set[str] = field(default_factory=set)  # scores that do not run from 0 to 1
    source: str = ""
    run_id: str = ""


def import_files(store: Store, paths: Sequence[Path], name: str | None = None) -> Imported:
    result = Imported()
    with tempfile.TemporaryFile() as scratch:
        parts = [part for path in _files(paths) for part in _read(path, scratch, result)]
        if not parts:
            causes = result.problems[:10] or [f"{', '.join(map(str, paths))}: there are no records in it."]
            raise RatchetError("\n".join(["Nothing was imported.", *causes]))
        try:
            stored, runs = _stored(store, parts), {run.id: run for run in store.runs()}
        except StoreBusy as busy:
            stored, runs = [], {}
            result.notes.append(f"{busy} Episodes that it already has may be counted here as new.")
        _recognise(parts, stored)
        for members in _group(parts, name):
            run = _run(members, runs, name, alone=len({part.name for part in parts}) == 1)
            store.write(runs=[run])
            result.runs.append((run, _write(store, members, scratch, result)))
    store.fold()
    return result


def _files(paths: Sequence[Path]) -> list[Path]:
    found = []
    for path in paths:
        if not path.exists():
            raise RatchetError(f"There is no file or folder {path}.")
        if not path.is_dir():
            found.append(path)
        for folder, inner, names in os.walk(path):
            inner[:] = sorted(name for name in inner if not name.startswith((".", "__")))
            wanted = (n for n in names if not n.startswith(".") and _SUFFIX.sub("", n) != n)
            found += [Path(folder, name) for name in sorted(wanted) if Path(folder, name).is_file()]
    return found


def _read(path: Path, scratch: IO[bytes], result: Imported) -> list[_Part]:
    parts: dict[tuple[str, str], _Part] = {}
    seen: Counter[bytes] = Counter()
    bad = 0
    for importer, (record, place, header) in (pair for item in read_items(path) for pair in detect(item)):
        try:
            if importer is None:
                raise record
            content = hashlib.sha256(encode(record, canonical=True)).digest()
            for found in list(importer.read(record, header)):
                part = parts.get((importer.NAME, found.system))
                part = part or _Part(path, importer.NAME, found.system, found.name)
                key = hashlib.sha256(b"%b %d %a" % (content, seen[content], found.system)).hexdigest()[:16]
                _hold(part, key, found, scratch)
                parts[importer.NAME, found.system] = part
                seen[content] += 1
        except (BadRecord, RecursionError) as error:
            bad += 1
            if len(result.problems) < _SHOWN_PROBLEMS:
                cause = error if isinstance(error, BadRecord) else TOO_DEEP
                result.problems.append(f"{path}{', ' if place else ''}{place}: {cause}.")
            if bad == _HOPELESS and not parts:
                result.notes.append(f"{path}: its first {bad:,} records are bad, so the rest was not read.")
                break
    result.skipped += bad
    for score in sorted({score for part in parts.values() for score in part.off_scale}):
        result.notes.append(
            f"{path}: `{score}` does not run from 0 to 1, so it cannot say which episodes passed. "
            "It is kept in their meta. Add a `passed` field."
        )
    return list(parts.values())


def _hold(part: _Part, key: str, found: Found, scratch: IO[bytes]) -> None:
    episode = found.episode
    data = encode(episode)
    part.extents[key] = (scratch.tell(), len(data))
    scratch.write(data)
    if episode.case_id is not None:
        part.attempts.add((episode.case_id, episode.repeat))
    part.off_scale.update(s.name for s in episode.scores if s.value is not None and not 0 <= s.value <= 1)


def _stored(store: Store, parts: Sequence[_Part]) -> list[tuple[str, str, str]]:
    """Source, key and run of the episodes of every stored source that shares a record with these parts."""
    import pyarrow as pa

    with store.read() as connection:
        connection.register("wanted", pa.table({"key": [key for part in parts for key in part.extents]}))
        return connection.execute(
            """WITH imported AS (SELECT id[:10] AS source, id[12:] AS key, run_id FROM data.episodes)
            FROM imported WHERE source IN (SELECT source FROM imported SEMI JOIN wanted USING (key))"""
        ).fetchall()


def _recognise(parts: Sequence[_Part], stored: Sequence[tuple[str, str, str]]) -> None:
    """Give each part its source, and leave in it only the records that are not stored yet."""
    keys: dict[str, set[str]] = defaultdict(set)
    sources: dict[str, list[str]] = defaultdict(list)
    runs: dict[str, str] = {}
    for source, key, run_id in stored:
        keys[source].add(key)
        sources[key].append(source)
        runs[source] = run_id
    for part in parts:
        shared = Counter(source for key in part.extents for source in sources[key])
        same = [s for s, n in shared.most_common() if n in (len(keys[s]), len(part.extents))]
        part.source = same[0] if same else digest(sorted(part.extents), 10)
        part.run_id = runs.get(part.source, "")
        for key in [key for key in part.extents if not set(sources[key]).isdisjoint(same)]:
            part.extents[key] = (0, 0)
        for key in part.extents.keys() - keys[part.source]:
            keys[part.source].add(key)
            sources[key].append(part.source)


def _group(parts: Sequence[_Part], name: str | None) -> list[list[_Part]]:
    """Files share a run if they hold the same system and no attempt twice. A name joins them regardless."""
    groups: dict[str, list[_Part]] = {}
    attempts: dict[str, set[tuple[str, int]]] = defaultdict(set)
    runs: dict[str, str] = {}

    def fits(part: _Part, run_id: str) -> bool:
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


def _run(parts: Sequence[_Part], stored: dict[str, Run], name: str | None, *, alone: bool) -> Run:
    name = name if alone else parts[0].name or name
    if run := stored.get(parts[0].run_id):
        names = {*run.meta.get("names", ()), name} - {None, run.name}
        return replace(
            run, finished_at=time.time(), meta=run.meta | ({"names": sorted(names)} if names else {})
        )
    paths = list(dict.fromkeys(part.path.absolute() for part in parts))
    plain = _SUFFIX.sub("", paths[0].name) if len(paths) == 1 else Path(os.path.commonpath(paths)).name
    meta = {"format": parts[0].format, "files": [path.name for path in paths[:20]]}
    now = time.time()
    return Run(parts[0].run_id, name or parts[0].name or plain, "import", None, None, None, now, now, meta)


def _write(store: Store, parts: Sequence[_Part], scratch: IO[bytes], result: Imported) -> int:
    batch: list[Episode] = []
    size = added = 0
    for episode, length in _episodes(parts, scratch, result):
        batch.append(episode)
        size, added = size + length, added + 1
        if size > _BATCH_BYTES:
            store.write(episodes=batch)
            batch, size = [], 0
    if batch:
        store.write(episodes=batch)
    return added


def _episodes(parts: Sequence[_Part], scratch: IO[bytes], result: Imported) -> Iterator[tuple[Episode, int]]:
    decoder = msgspec.json.Decoder(Episode)
    attempts: Counter[str | None] = Counter()
    for part in parts:
        for key, (offset, length) in part.extents.items():
            if not length:
                result.known += 1
                continue
            scratch.seek(offset)
            episode = _judged(decoder.decode(scratch.read(length)), part.off_scale)
            repeat = attempts[episode.case_id] if episode.repeat == UNNUMBERED else episode.repeat
            attempts[episode.case_id] += episode.case_id is not None
            yield replace(episode, id=f"{part.source}-{key}", run_id=part.run_id, repeat=repeat), length


def _judged(episode: Episode, off_scale: set[str]) -> Episode:
    """Only full marks pass. A number on an unknown scale is no verdict."""
    scores, meta = [], episode.meta
    for score in episode.scores:
        if score.passed is not None or score.value is None:
            scores.append(score)
        elif score.name in off_scale:
            meta = meta | {score.name: score.value}
        else:
            scores.append(replace(score, passed=score.value > 1 - 1e-6))
    return replace(episode, scores=tuple(scores), meta=meta)

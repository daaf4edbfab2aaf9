"""The first pass of an import: every file is read into a scratch file before anything is stored."""

import hashlib
import itertools
import json
import os
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from ratchet.config.prices import Prices
from ratchet.metadata import unchecked
from ratchet.recorder.importers.base import UNNUMBERED, Found, Log, Note, Reading
from ratchet.recorder.importers.detect import detect, is_header
from ratchet.recorder.importers.doubts import Doubts
from ratchet.recorder.importers.files import read_items
from ratchet.recorder.importers.json_records import Item
from ratchet.recorder.importers.request_log import RequestLog, described
from ratchet.recorder.otel.spans import Span
from ratchet.recorder.store.spool import encode
from ratchet.records import Episode
from ratchet.text import plural, shorten
from ratchet.values import TOO_DEEP, BadRecord, Json

Converter = Callable[[Path], Iterable[Any]]  # the user's own importer: from a file to records that we read
Extent = tuple[int, int]

_KEPT_PROBLEMS = 100
_FLAGGED = ("claude-code", "mini-swe-agent")  # formats that mark every error themselves
_OPEN_CONVERSATIONS = 1000  # of a request log, before they are put in the scratch file
_HOPELESS = 1000  # bad records at the start of a file


@dataclass
class Part:
    """The records of one system in one file.

    An episode's key hashes its record and how often the same record came before it in the file, so identical
    repeats are all kept.
    """

    path: Path
    format: str
    system: str = ""
    name: str | None = None
    episodes: dict[str, Extent] = field(default_factory=dict)  # by key
    growing: set[str] = field(default_factory=set)  # the keys of logs that may get longer
    updates: dict[str, Extent] = field(default_factory=dict)  # those of them that are stored already
    attempts: set[tuple[str, int]] = field(default_factory=set)  # case and repeat
    cases: Counter[str] = field(default_factory=Counter)
    off_scale: set[str] = field(default_factory=set)  # scores that do not run from 0 to 1
    scored: bool = False
    warnings: list[str] = field(default_factory=list)  # that its figures may be wrong
    spans: list[Extent] = field(default_factory=list)
    traces: dict[str, bool] = field(default_factory=dict)  # whether each has an agent in it
    source: str = ""
    run_id: str = ""

    @property
    def size(self) -> int:
        return sum(length for _, length in (*self.episodes.values(), *self.spans))


@dataclass
class _File:
    """What has been read of one file."""

    path: Path
    requests: RequestLog
    parts: dict[tuple[str, str], Part] = field(default_factory=dict)  # by format and system
    seen: Counter[bytes] = field(default_factory=Counter)
    doubts: Doubts = field(default_factory=Doubts)
    place: str = ""  # of the record that is being read
    skipped: int = 0
    problems: list[str] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # the first of each kind

    def skip(self, cause: object) -> None:
        self.skipped += 1
        if len(self.problems) < _KEPT_PROBLEMS:
            cause = TOO_DEEP if isinstance(cause, RecursionError) else cause
            self.problems.append(f"{self.path}{', ' if self.place else ''}{self.place}: {cause}.")

    def note(self, kind: str, message: str) -> None:
        self.notes.setdefault(kind, f"{self.path}: {message}")

    def items(self) -> Iterator[Item]:
        return read_items(self.path, is_header, lambda guess: self.note("encoding", guess))

    def rows(self, items: Iterable[Item]) -> Iterator[Json]:
        for item in map(Item.parsed, items):
            self.place = item.place
            if isinstance(item.value, dict):
                yield item.value
            else:
                self.skip(item.value if isinstance(item.value, BadRecord) else "it is not an object")


class Stage:
    """Reads files into the scratch file, and remembers what was wrong with them."""

    def __init__(
        self, scratch: IO[bytes], paths: Sequence[Path], prices: Prices, convert: Converter | None = None
    ) -> None:
        self._scratch, self._prices, self._convert = scratch, prices, convert
        self._files: dict[Path, _File] = {}
        self._folders: dict[Path, list[Path]] = defaultdict(list)
        self._unjoined = {path.with_name(path.name.removesuffix(".gz")): path for path in paths}
        self._joined: set[Path] = set()
        for path in paths:
            self._folders[path.parent].append(path)
        for path in dict.fromkeys(paths):
            if path not in self._joined:
                self._reading = self._files[path] = _File(path, RequestLog(prices))
                self._read(self._reading)

    @property
    def parts(self) -> list[Part]:
        return [part for file in self._files.values() for part in file.parts.values()]

    @property
    def skipped(self) -> int:
        return sum(file.skipped for file in self._files.values())

    @property
    def problems(self) -> list[str]:
        return [problem for file in self._files.values() for problem in file.problems][:_KEPT_PROBLEMS]

    @property
    def notes(self) -> list[str]:
        kinds: dict[str, list[str]] = defaultdict(list)
        for kind, note in (pair for file in self._files.values() for pair in file.notes.items()):
            kinds[kind].append(note)
        return [
            f"{note} The same goes for {plural(len(more), 'more file')}." if more else note
            for note, *more in kinds.values()
        ]

    def beside(self, path: Path) -> list[Path]:
        return self._folders[path.parent]

    def join(self, path: Path) -> list[Json]:
        found = self._unjoined.pop(path.parent / path.name.removesuffix(".gz"), None)
        if found is None or found == self._reading.path:
            return []
        self._joined.add(found)
        file = self._files[found] = _File(
            found, RequestLog(self._prices)
        )  # forgets what it gave, if it was read on its own
        return list(file.rows(file.items()))

    def _read(self, file: _File) -> None:
        items = _converted(self._convert, file.path) if self._convert else file.items()
        for item, importer, log in (found for outer in items for found in detect(outer)):
            file.place = item.place
            try:
                if importer:
                    for reading in importer.read(item.value, item.header):
                        self._keep(file, importer.NAME, reading, item.value)
                elif log:
                    self._read_log(file, log, itertools.chain([item], items))
                else:
                    raise item.value
            except (BadRecord, RecursionError) as error:
                file.skip(error)
            if not file.parts and file.skipped >= _HOPELESS:
                file.note("hopeless", f"its first {_HOPELESS:,} records are bad, so the rest was not read.")
                break
        self._finish(file)

    def _read_log(self, file: _File, log: Log, items: Iterator[Item]) -> None:
        for reading in log.read_log(file.rows(items), file.path, self):
            self._keep(file, log.NAME, reading, _identity(reading) if isinstance(reading, Found) else None)

    def _finish(self, file: _File) -> None:
        self._keep_conversations(file)
        file.requests = RequestLog(self._prices)  # frees its open conversations
        if not file.parts and not file.skipped and not file.notes:
            file.note("empty", "there are no records in it.")
        for score in sorted({score for part in file.parts.values() for score in part.off_scale}):
            file.note(
                f"scale of {score}",
                f"`{score}` does not run from 0 to 1, so it cannot say which episodes passed. "
                "It is kept in their meta. Add a `passed` field.",
            )
        for note in file.doubts.notes():
            file.note(*note)
            for part in file.parts.values():
                part.warnings.append(f"{file.path.name}: {note.message}")

    def _keep(self, file: _File, format: str, found: Reading, record: object) -> None:
        """`record` is what tells an episode from others when it is imported again."""
        if isinstance(found, BadRecord):
            return file.skip(found)
        if isinstance(found, Note):
            return file.note(*found)
        system, name = (found.system, found.name) if isinstance(found, Found) else ("", None)
        part = file.parts.get((format, system)) or Part(file.path, format, system, name)
        if isinstance(found, Span):
            part.spans.append(self._put(found))
            part.traces[found.trace] = part.traces.get(found.trace) or found.kind != "other"
            failed = [replace(step, error="tool_error") for step in found.outputs if found.error]
            file.doubts.see(failed or found.outputs, called=found.call is not None)
        else:
            content = hashlib.sha256(encode(record, canonical=True)).digest()
            key = hashlib.sha256(b"%b %d %a" % (content, file.seen[content], system)).hexdigest()[:16]
            episode = found.episode
            if found.growing:
                episode = replace(episode, revision=len(encode(episode)))
                part.growing.add(key)
            if kept := file.requests.add(key, episode, found.call) if found.call else episode:
                self._episode(part, key, kept)
            elif len(file.requests.continued) > _OPEN_CONVERSATIONS:
                self._keep_conversations(file)
            file.seen[content] += 1
            if format not in _FLAGGED:
                file.doubts.see(episode.steps)
        file.parts[format, system] = part
        return None

    def _keep_conversations(self, file: _File) -> None:
        """Each takes the place of its first row. It may be longer when the file is imported again."""
        for key, whole in file.requests.take():
            part = next(part for part in file.parts.values() if key in part.episodes)
            part.episodes[key] = self._put(described(whole, self._get(part.episodes[key], Episode)))
            part.growing.add(key)

    def _episode(self, part: Part, key: str, episode: Episode) -> None:
        if episode.repeat == UNNUMBERED:
            episode = replace(episode, repeat=part.cases[episode.case_id or ""])
        part.episodes[key] = self._put(episode)
        if episode.case_id:
            part.cases[episode.case_id] += 1
            part.attempts.add((episode.case_id, episode.repeat))
        part.scored = part.scored or bool(episode.scores)
        part.off_scale.update(s.name for s in episode.scores if s.value is not None and not 0 <= s.value <= 1)

    def _put(self, record: Episode | Span) -> Extent:
        data = encode(record)
        return self._scratch.seek(0, os.SEEK_END), self._scratch.write(data)

    def _get(self, extent: Extent, kind: Any) -> Any:
        self._scratch.seek(extent[0])
        return msgspec.json.decode(self._scratch.read(extent[1]), type=kind)

    def episodes(self, part: Part) -> Iterator[tuple[Episode, int]]:
        """Each with its size."""
        for key, extent in (part.episodes | part.updates).items():
            episode = _judged(self._get(extent, Episode), part.off_scale)
            yield replace(episode, id=f"{part.source}-{key}", run_id=part.run_id), extent[1]

    def spans(self, part: Part) -> Iterator[tuple[Span, int]]:
        return ((self._get(extent, Span), extent[1]) for extent in part.spans)


def _identity(found: Found) -> object:
    """A log that grows is known by its session and by how it starts."""
    episode = found.episode
    return [episode.case_id, episode.started_at, episode.input] if found.growing else episode


def _converted(convert: Converter, path: Path) -> Iterator[Item]:
    """What the user's importer makes of a file. If it raises, the records before are kept."""
    try:
        made = convert(path)
        for number, record in enumerate([made] if isinstance(made, dict) else made or (), 1):
            yield Item(json.loads(encode(record)), f"record {number}", {})
    except (Exception, SystemExit) as error:
        own = traceback.extract_tb(error.__traceback__)[1:2]
        line = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in own)
        cause = shorten(f"{type(error).__name__}: {error}", 200)
        yield Item(BadRecord(f"the importer raised {cause}{line}"), "", {})


def _judged(episode: Episode, off_scale: set[str]) -> Episode:
    """Only full marks pass. A number on an unknown scale is no verdict."""
    scores, meta = [], episode.meta
    for score in episode.scores:
        if score.passed is not None or score.value is None:
            scores.append(score)
        elif score.name in off_scale:
            meta = meta | unchecked({score.name: score.value})
        else:
            scores.append(replace(score, passed=score.value > 1 - 1e-6))
    return replace(episode, scores=tuple(scores), meta=meta)

"""The first pass of an import: every file is read into a scratch file before anything is stored."""

import hashlib
import itertools
import json
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from ratchet.config.prices import Prices
from ratchet.recorder.importers.base import UNNUMBERED, Note
from ratchet.recorder.importers.detect import LOGS, is_header
from ratchet.recorder.importers.doubts import Doubts
from ratchet.recorder.importers.files import read_items
from ratchet.recorder.importers.helpers import Helpers
from ratchet.recorder.importers.json_records import Item
from ratchet.recorder.importers.preparing import (
    LogStart,
    Prepared,
    PreparedEpisode,
    PreparedSpan,
    StagedEpisode,
    encoded,
    prepare,
    prepare_all,
    prepared,
)
from ratchet.recorder.importers.request_log import RequestLog, described
from ratchet.recorder.importers.scratch import Extent, Scratch
from ratchet.recorder.otel.spans import Span
from ratchet.recorder.store.spool import encode
from ratchet.records import Episode
from ratchet.text import plural, shorten
from ratchet.values import TOO_DEEP, BadRecord, Json

Converter = Callable[[Path], Iterable[Any]]  # the user's own importer: from a file to records that we read

_T = TypeVar("_T")

_KEPT_PROBLEMS = 100
_FLAGGED = ("claude-code", "mini-swe-agent")  # formats that mark every error themselves
_OPEN_CONVERSATIONS = 1000  # of a request log, before they are put in the scratch file
_READ_ALONE = 200  # records at the start of a file
_HOPELESS = 1000  # bad records at the start of a file


class Waiting(NamedTuple):
    """An episode in the scratch file."""

    extent: Extent
    repeat: int  # which may come from counting those before it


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
    episodes: dict[str, Waiting] = field(default_factory=dict)  # by key
    growing: set[str] = field(default_factory=set)  # the keys of logs that may get longer
    updates: dict[str, Waiting] = field(default_factory=dict)  # those of them that are stored already
    attempts: set[tuple[str, int]] = field(default_factory=set)  # case and repeat
    cases: Counter[str] = field(default_factory=Counter)
    off_scale: set[str] = field(default_factory=set)  # scores that do not run from 0 to 1
    scored: bool = False
    warnings: list[str] = field(default_factory=list)  # that its figures may be wrong
    spans: list[Extent] = field(default_factory=list)
    traces: dict[str, bool] = field(default_factory=dict)  # whether each has an agent in it
    source: str = ""
    run_id: str = ""

    def episode_id(self, key: str) -> str:
        return f"{self.source}-{key}"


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

    def part(self, format: str, system: str = "", name: str | None = None) -> Part:
        if (format, system) not in self.parts:
            self.parts[format, system] = Part(self.path, format, system, name)
        return self.parts[format, system]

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
        self,
        scratch: Scratch,
        paths: Sequence[Path],
        prices: Prices,
        helpers: Helpers,
        convert: Converter | None = None,
    ) -> None:
        self._scratch, self._prices, self._helpers, self._convert = scratch, prices, helpers, convert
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

    def inside(self, folder: Path) -> list[Path]:
        return self._folders[folder]

    def join(self, path: Path) -> list[Json]:
        found = self._unjoined.pop(path.parent / path.name.removesuffix(".gz"), None)
        if found is None or found == self._reading.path:
            return []
        self._joined.add(found)
        # This forgets what it gave, if it was read on its own.
        file = self._files[found] = _File(found, RequestLog(self._prices))
        return list(file.rows(file.items()))

    def _read(self, file: _File) -> None:
        """A log must be read in order by one process, and the first records show whether the file is one."""
        items = _converted(self._convert, file.path) if self._convert else file.items()
        for item in itertools.islice(items, _READ_ALONE):
            self._take(file, prepare(self._scratch, item), items)
        batches = self._helpers.map(partial(prepare_all, self._scratch), items)
        shared = (pair for batch in batches for pair in zip(*batch, strict=True))
        for _, found in shared:
            self._take(file, found, (item for item, _ in shared))
            if not file.parts and file.skipped >= _HOPELESS:
                file.note("hopeless", f"its first {_HOPELESS:,} records are bad, so the rest was not read.")
                break
        self._finish(file)

    def _take(self, file: _File, found: Iterable[tuple[str, Prepared]], rest: Iterator[Item]) -> None:
        for file.place, one in found:
            if not isinstance(one, LogStart):
                self._keep(file, one)
                continue
            log = next(log for log in LOGS if one.format == log.NAME)
            try:
                for reading in log.read_log(file.rows(itertools.chain([one.item], rest)), file.path, self):
                    self._keep(file, prepared(self._scratch, log.NAME, reading))
            except (BadRecord, RecursionError) as error:
                file.skip(error)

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

    def _keep(self, file: _File, found: Prepared) -> None:
        if isinstance(found, PreparedEpisode):
            self._keep_episode(file, file.part(found.format, found.system, found.name), found)
        elif isinstance(found, PreparedSpan):
            part = file.part(found.format)
            part.spans.append(found.extent)
            part.traces[found.trace] = part.traces.get(found.trace) or found.is_agent
            file.doubts.see(found.recognised, partial(self._load, found.extent, Span))
        elif isinstance(found, Note):
            file.note(*found)
        else:
            file.skip(found)

    def _keep_episode(self, file: _File, part: Part, found: PreparedEpisode) -> None:
        episode, earlier = found.encoded, file.seen[found.content]
        key = hashlib.sha256(b"%b %d %a" % (found.content, earlier, part.system)).hexdigest()[:16]
        file.seen[found.content] += 1
        if part.format not in _FLAGGED:
            file.doubts.see(episode.recognised, partial(self._load, episode.extent, Episode))
        if found.call:
            opening = file.requests.add(key, self._load(episode.extent, Episode), found.call)
            if len(file.requests.continued) > _OPEN_CONVERSATIONS:
                self._keep_conversations(file)
            if not opening:
                return
            episode = encoded(self._scratch, opening)
        repeat = part.cases[episode.case_id or ""] if episode.repeat == UNNUMBERED else episode.repeat
        part.episodes[key] = Waiting(episode.extent, repeat)
        if found.growing:
            part.growing.add(key)
        if episode.case_id:
            part.cases[episode.case_id] += 1
            part.attempts.add((episode.case_id, repeat))
        part.scored |= episode.scored
        part.off_scale.update(episode.off_scale)

    def _keep_conversations(self, file: _File) -> None:
        """Each takes the place of its first row. It may be longer when the file is imported again."""
        for key, whole in file.requests.take():
            part = next(part for part in file.parts.values() if key in part.episodes)
            first_row, repeat = part.episodes[key]
            data = encode(described(whole, self._load(first_row, Episode)))
            part.episodes[key] = Waiting(self._scratch.put(data), repeat)
            part.growing.add(key)

    def _load(self, extent: Extent, kind: type[_T]) -> _T:
        return msgspec.json.decode(self._scratch.get(extent), type=kind)

    def episodes(self, part: Part, waiting: dict[str, Waiting]) -> Iterator[StagedEpisode]:
        for key, (extent, repeat) in waiting.items():
            yield StagedEpisode(
                self._scratch, extent, part.episode_id(key), part.run_id, repeat, part.off_scale
            )

    def spans(self, part: Part) -> Iterator[tuple[Span, int]]:
        """Each with its size."""
        return ((self._load(extent, Span), extent.size) for extent in part.spans)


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

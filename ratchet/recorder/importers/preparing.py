"""The work on a record that depends on no other record, and so can be done in another process."""

import hashlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ratchet.metadata import unchecked
from ratchet.recorder.calls import Call
from ratchet.recorder.importers.base import FoundEpisode, Note, Reading
from ratchet.recorder.importers.detect import detect
from ratchet.recorder.importers.doubts import Recognised, recognised
from ratchet.recorder.importers.json_records import Item
from ratchet.recorder.importers.scratch import Extent, Scratch
from ratchet.recorder.otel.spans import Span
from ratchet.recorder.store.spool import encode
from ratchet.records import Episode
from ratchet.values import TOO_DEEP, BadRecord


class EncodedEpisode(NamedTuple):
    """With all that the import must know of it before it is stored."""

    extent: Extent
    case_id: str | None
    repeat: int
    scored: bool
    off_scale: list[str]  # its scores that are not from 0 to 1
    recognised: Recognised


class PreparedEpisode(NamedTuple):
    format: str
    system: str
    name: str | None
    growing: bool
    call: Call | None
    content: bytes  # a hash, which tells it from others when it is imported again
    encoded: EncodedEpisode


class PreparedSpan(NamedTuple):
    format: str
    trace: str
    is_agent: bool
    extent: Extent
    recognised: Recognised


class LogStart(NamedTuple):
    """The row from which a file is a log of this format."""

    format: str
    item: Item


Prepared = PreparedEpisode | PreparedSpan | LogStart | Note | BadRecord


def prepare_all(scratch: Scratch, items: list[Item]) -> list[list[tuple[str, Prepared]]]:
    return [list(prepare(scratch, item)) for item in items]


def prepare(scratch: Scratch, outer: Item) -> Iterator[tuple[str, Prepared]]:
    """What the item holds, each with its place."""
    for item, importer, log in detect(outer):
        try:
            if importer:
                for reading in importer.read(item.value, item.header):
                    yield item.place, prepared(scratch, importer.NAME, reading, item.value)
            else:
                yield item.place, LogStart(log.NAME, item) if log else item.value
        except BadRecord as error:
            yield item.place, error
        except RecursionError:
            yield item.place, BadRecord(TOO_DEEP)


def prepared(scratch: Scratch, format: str, found: Reading, record: object = None) -> Prepared:
    """`record` tells an episode from others when it is imported again. A log's episode has none."""
    if isinstance(found, Span):
        extent = scratch.put(encode(found))
        return PreparedSpan(format, found.trace, found.kind != "other", extent, recognised(found))
    if not isinstance(found, FoundEpisode):
        return found
    episode = found.episode
    if record is None:
        record = _opening(episode) if found.growing else episode
    content = hashlib.sha256(encode(record, canonical=True)).digest()
    if found.growing:
        episode = replace(episode, revision=len(encode(episode)))
    return PreparedEpisode(
        format, found.system, found.name, found.growing, found.call, content, encoded(scratch, episode)
    )


def _opening(episode: Episode) -> list[object]:
    """A log that grows is known by its session and its start. A resumed stream has only its first reply."""
    replies = [(step.content, [call.id for call in step.calls]) for step in episode.steps[:1]]
    opening = episode.input if episode.started_at or episode.input else replies
    return [episode.case_id, episode.started_at, opening]


def encoded(scratch: Scratch, episode: Episode) -> EncodedEpisode:
    off_scale = [s.name for s in episode.scores if s.value is not None and not 0 <= s.value <= 1]
    extent = scratch.put(encode(episode))
    return EncodedEpisode(
        extent, episode.case_id, episode.repeat, bool(episode.scores), off_scale, recognised(episode)
    )


class StagedEpisode(NamedTuple):
    """An encoded episode, and what could be known of it only when all the files had been read."""

    scratch: Scratch
    extent: Extent
    id: str
    run_id: str
    repeat: int
    off_scale: Collection[str]  # of its whole file

    @property
    def size(self) -> int:
        return self.extent.size

    def data(self) -> bytes:
        return self.scratch.get(self.extent)

    def episode(self, data: bytes | None = None) -> Episode:
        """Only full marks pass. A number on an unknown scale is no verdict."""
        episode = msgspec.json.decode(data or self.data(), type=Episode)
        scores, meta = [], episode.meta
        for score in episode.scores:
            if score.passed is not None or score.value is None:
                scores.append(score)
            elif score.name in self.off_scale:
                meta = meta | unchecked({score.name: score.value})
            else:
                scores.append(replace(score, passed=score.value > 1 - 1e-6))
        return replace(
            episode, id=self.id, run_id=self.run_id, repeat=self.repeat, scores=tuple(scores), meta=meta
        )

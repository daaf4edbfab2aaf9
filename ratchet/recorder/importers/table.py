"""Outcome tables: `case_id,system,passed[,trial]`, as CSV or as JSON records."""

from collections.abc import Iterator

from ratchet.recorder.importers.base import FoundEpisode, repeat_of
from ratchet.records import Episode
from ratchet.values import BadRecord, Json, first, label, objects, outcome, text

NAME = "table"

_CASE = ("case_id", "task_id", "case", "instance_id")
_OUTCOME = ("passed", "success", "reward", "score", "resolved")


def accepts(record: Json, header: Json) -> bool:
    """A record that also holds a list of objects is some other format, whose steps would be lost."""
    row = any(key in record for key in _CASE) and any(key in record for key in _OUTCOME)
    return row and not any(map(objects, record.values()))


def read(record: Json, header: Json) -> Iterator[FoundEpisode]:
    case, system = label(first(record, *_CASE)), label(record.get("system"))
    if case is None or (system is None and "system" in record):
        raise BadRecord(f"`{'system' if case else 'case_id'}` is empty")
    episode = Episode("", case_id=case, repeat=repeat_of(record), scores=outcome(record))
    yield FoundEpisode(episode, text(system), name=system)

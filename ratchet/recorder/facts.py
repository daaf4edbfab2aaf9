"""Facts that detectors need, computed once when an episode is stored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ratchet.records import CallResult, Episode

# Facts are derived data. Raise this when they change, and stores compute them again.
FACTS_VERSION = 1


class Fact(NamedTuple):
    step: int | None
    kind: str
    tool: str | None = None
    argument: str | None = None
    key: str | None = None
    detail: str | None = None


def facts(episode: Episode, calls: Sequence[CallResult]) -> Iterator[Fact]:
    for call, step, result in calls:
        if result is not None and (error := episode.steps[result].error):
            yield Fact(step, error, call.name)

"""Something that a page can change. A button holds its action, which names exactly what was shown."""

from typing import NamedTuple

from ratchet.dashboard.visit import Visit
from ratchet.records import Record
from ratchet.reporting.markup import Tone


class Typed(Record, frozen=True):
    """What the page's boxes held."""

    author: str = ""
    comment: str = ""
    answer: str = ""
    suite: str = ""
    cap: str = ""  # on an audit's cost
    title: str = ""  # of a pattern
    into: str = ""  # a pattern's id


class Done(NamedTuple):
    said: str
    saved: tuple[str, ...] = ()  # the boxes to empty
    tone: Tone = "good"


class PageAction(Record, frozen=True, tag=True):
    def run(self, visit: Visit, typed: Typed) -> Done:
        raise NotImplementedError

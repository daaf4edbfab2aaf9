"""Facts that detectors need, computed once when an episode is stored.

A fact says what happened, never whether it matters: outcomes can arrive later, and which tools change state
is decided at analysis. This runs for every stored episode, so each part is linear in the episode's length.
"""

from collections.abc import Iterator, Sequence

from ratchet.facts.answer import answer_facts
from ratchet.facts.coding import coding_facts
from ratchet.facts.errors import error_facts
from ratchet.facts.fact import Fact
from ratchet.facts.grounding import grounding_facts
from ratchet.facts.quality import quality_facts
from ratchet.facts.reference import reference_facts
from ratchet.facts.repeats import repeat_facts
from ratchet.facts.signals import signal_facts
from ratchet.records import CallResult, Episode

__all__ = ["FACTS_VERSION", "Fact", "facts"]

# Facts are derived data. Raise this when they change, and stores compute them again.
FACTS_VERSION = 11

_FINDERS = (
    answer_facts,
    error_facts,
    reference_facts,
    repeat_facts,
    grounding_facts,
    signal_facts,
    coding_facts,
    quality_facts,
)


def facts(episode: Episode, calls: Sequence[CallResult]) -> Iterator[Fact]:
    """`calls` are the agent's own, as `Episode.calls` gives them."""
    for find in _FINDERS:
        yield from find(episode, calls)

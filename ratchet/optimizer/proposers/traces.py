"""Which episodes a proposer reads, and how they are written."""

import json
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

from ratchet.analyzer.patterns import Failure, Pattern
from ratchet.llm.similarity import Index
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.records import Episode
from ratchet.text import shorten
from ratchet.transcript import indented, transcript


def complaints(episode: Episode) -> list[str]:
    feedback = (score for score in episode.scores if score.source != "scorer")
    return [
        s.reason or "thumbs down"
        for s in feedback
        if s.passed is False or (s.passed is None and (s.value or 0) < 0.5)
    ]


def failures_to_read(evidence: Evidence, patterns: Sequence[Pattern]) -> list[Failure]:
    """Each pattern's in turn, so that all are shown even if few fit. Users' complaints count as a pattern."""
    known = {f.episode: f for f in (*(f for p in patterns for f in p.examples), *evidence.failures)}
    groups: dict[str | None, list[Failure]] = {"complaints": [], **{p.id: [] for p in patterns}, None: []}
    for episode in evidence.random.sample(evidence.episodes, len(evidence.episodes)):
        failure = known.get(episode.id)
        if complaints(episode):
            groups["complaints"].append(failure or Failure(episode.id, None, None, None, None, None))
        elif failure:
            groups.get(failure.pattern, groups[None]).append(failure)
    return list(filter(None, chain.from_iterable(zip_longest(*groups.values()))))


class Passes:
    """The episodes in which nothing went wrong, to set beside a failure."""

    def __init__(self, evidence: Evidence, failures: Sequence[Failure]) -> None:
        at_fault = {failure.episode for failure in (*failures, *evidence.failures)}
        self._episodes = [e for e in evidence.episodes if e.outcome == "passed" and e.id not in at_fault]
        self._index = Index([episode.input for episode in self._episodes])

    def most_like(self, failed: Episode) -> Episode | None:
        same_request = (episode for episode in self._episodes if episode.input == failed.input)
        similar = (self._episodes[row] for row in self._index.nearest(failed.input, 1))
        return next(chain(same_request, similar), None)


def trace_lines(episode: Episode, room: int | None = None) -> list[str]:
    """The conversation, then what was expected of it and what was said of it, in about `room` characters."""
    lines = []
    if episode.outcome != "passed":
        lines += [f"expected call: {c.name}({_json(c.arguments)})" for c in episode.expected_calls or ()]
        lines += [f"expected: {_json(episode.expected)}"] if episode.expected is not None else []
    reasons = [score.reason for score in episode.current_scores() if not score.passed]
    lines += [f"scorer: {reason}" for reason in (*reasons, episode.error) if reason]
    lines += [f"feedback: {complaint}" for complaint in complaints(episode)]
    lines = [indented(line) for line in lines]
    if room is not None:
        lines = [shorten(line, max(20, room // 2 // len(lines))) for line in lines]
        room -= sum(len(line) + 1 for line in lines)
    return [transcript(episode, prompt=False, room=room), *lines]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)

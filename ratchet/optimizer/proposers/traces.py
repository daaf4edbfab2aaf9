"""An episode as a proposer reads it."""

import json
from typing import Any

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

"""An episode as a proposer reads it."""

import json
from typing import Any

from ratchet.records import Episode
from ratchet.transcript import messages, write


def complaints(episode: Episode) -> list[str]:
    feedback = (score for score in episode.scores if score.source != "scorer")
    return [
        s.reason or "thumbs down"
        for s in feedback
        if s.passed is False or (s.passed is None and (s.value or 0) < 0.5)
    ]


def trace_lines(episode: Episode) -> list[str]:
    lines = [write([message]) for message in messages(episode, prompt=False)]
    if episode.outcome != "passed":
        lines += [
            f"expected call: {call.name}({_json(call.arguments)})" for call in episode.expected_calls or ()
        ]
        lines += [f"expected: {_json(episode.expected)}"] if episode.expected is not None else []
    reasons = [score.reason for score in episode.current_scores() if not score.passed]
    lines += [f"scorer: {reason}" for reason in (*reasons, episode.error) if reason]
    return lines + [f"feedback: {complaint}" for complaint in complaints(episode)]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)

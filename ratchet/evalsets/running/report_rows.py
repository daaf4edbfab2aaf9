"""An episode as one row of a report."""

from collections.abc import Callable
from typing import NamedTuple

from ratchet.evalsets.running.runner import why_errored
from ratchet.records import AGENT_FAULTS, Episode, Outcome
from ratchet.text import shorten


class ReportRow(NamedTuple):
    """What reports show of an episode."""

    case: str
    repeat: int
    outcome: Outcome
    score: float | None
    reason: str
    stop: str | None
    latency_ms: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    input: str
    output: str
    episode: str

    @classmethod
    def of(cls, e: Episode, redact: Callable[[str], str]) -> "ReportRow":
        return cls(
            case=e.case_id or "",
            repeat=e.repeat,
            outcome=e.outcome,
            score=e.score,
            reason=shorten(redact(reason(e)), 1000),
            stop=e.stop,
            latency_ms=e.latency_ms,
            input_tokens=e.input_tokens,
            output_tokens=e.output_tokens,
            cost=e.cost,
            input=redact(e.input)[:1000],
            output=redact(e.output or "")[:1000],
            episode=e.id,
        )


def reason(episode: Episode) -> str:
    """Why an episode failed or errored."""
    if episode.outcome == "errored":
        return why_errored(episode)
    if episode.outcome != "failed":
        return ""
    if episode.stop in AGENT_FAULTS:
        return f"{episode.stop}: {episode.error}" if episode.error else episode.stop
    return " ".join(f"{s.name}: {s.reason}" for s in episode.current_scores() if s.passed is False)

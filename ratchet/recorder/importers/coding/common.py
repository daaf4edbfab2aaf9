"""What the logs of coding agents have in common."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ratchet.llm.errors import classify_class_names, provider_stop
from ratchet.llm.wire.messages import last_answer, named
from ratchet.metadata import unchecked
from ratchet.recorder.importers.base import UNNUMBERED
from ratchet.records import Episode, Step, StopReason
from ratchet.values import elapsed_ms

MAX_NESTING = 10  # of subagents

_STOPS: dict[StopReason, str] = {
    "answered": r"^(submitted|finished|success)$",
    "context_overflow": r"context",
    "max_cost": r"cost|budget",
    "max_steps": r"limitsexceeded|max(imum)?.?(iteration|turn|step)",
    "max_seconds": r"timeexceeded|execution_time|command_timeout",
    "loop": r"stuck",
    "invalid_output": r"formaterror|exit_format|structured_output",
    "provider_error": r"exit_api|retryerror|llm",
    "harness_error": r"environment|docker|calledprocesserror|runtime ?(dis|unavail|notready)",
}


def episode_of(steps: list[Step], status: str = "", patch: str | None = None, **fields: Any) -> Episode:
    """`status` is how the agent's harness says that it ended, and `patch` the diff that it handed in."""
    times = [step.started_at for step in steps if step.started_at]
    stop, error = _stop(status), status
    if stop is None and steps and steps[-1].error == "provider":
        stop, error = provider_stop(steps[-1].content), steps[-1].content
    if patch and patch.strip() and stop != "answered":
        stop = None  # it was stopped, but its patch may still pass
    meta = fields.pop("meta", {}) | {"exit_status": status or None, "patch": patch}
    episode = Episode(
        "",
        steps=tuple(named(steps)),
        stop=stop,
        error=None if stop in (None, "answered") else error,
        output=last_answer(steps),
        model=next((step.model for step in steps if step.model), None),
        repeat=UNNUMBERED,
        started_at=min(times, default=None),
        latency_ms=elapsed_ms(min(times), max(times)) if len(times) > 1 else None,
        meta=unchecked({key: value for key, value in meta.items() if value is not None}),
    )
    return replace(episode, **{name: value for name, value in fields.items() if value is not None})


def _stop(status: str) -> StopReason | None:
    for stop, pattern in _STOPS.items():
        if re.search(pattern, status[:200], re.IGNORECASE):
            return stop
    if classify_class_names(status):
        return "provider_error"
    return "crashed" if re.search("error|exception", status, re.IGNORECASE) else None


def joined(turn: Step, more: Step) -> Step:
    """One reply that was logged in two pieces. The later one knows best how it ended and what it used."""
    measures = ("model", "finish_reason", "error", "input_tokens", "output_tokens", "cached_tokens", "cost")
    return replace(
        turn,
        content="\n".join(filter(None, (turn.content, more.content))),
        calls=turn.calls + more.calls,
        data=more.data | turn.data,
        **{name: getattr(more, name) for name in measures if getattr(more, name) is not None},
    )


def nest(steps: list[Step], inner: Sequence[Step], parent: int, name: str) -> None:
    """Append a subagent's steps, nested in the step that started it."""
    offset = len(steps)
    for step in inner:
        above = parent if step.parent is None else step.parent + offset
        steps.append(replace(step, parent=above, source_index=None, data={"subagent": name, **step.data}))

"""A sampled case's later turns were answers to the logged agent. They fit only an agent that does the same.

An agent has left the recorded path if, before one of those turns, it changed state in another way than the
logged one did, or asked nothing where that one asked a question. Other differences of wording are not seen.
"""

from collections.abc import Collection, Sequence
from itertools import dropwhile

from ratchet.cases import Case, RecordedPath, RecordedReply
from ratchet.llm.jsontext import without_thinking
from ratchet.matching import value_matches
from ratchet.records import Episode, Step, ToolCall
from ratchet.text import listed

LEFT = "recorded_path"  # the name of the score that such an episode gets in place of any other
_QUESTION_MARKS = frozenset("?\uff1f\u061f")  # Latin, full-width and Arabic


def path_of(episode: Episode, reads: Collection[str]) -> RecordedPath | None:
    """None if the user never spoke again."""
    replies = tuple(_summary(turn, reads) for turn in _turns(episode.steps)[:-1])
    return RecordedPath(replies, tuple(sorted(reads))) if replies else None


def departure(case: Case, steps: Sequence[Step]) -> str | None:
    """How these steps leave the case's recorded path, if they do."""
    if not (path := case.recorded_path):
        return None
    for number, (then, turn) in enumerate(zip(path.replies, _turns(steps), strict=False), 1):
        now = _summary(turn, path.reads)
        if set(now.writes) != set(then.writes):
            made, logged = (listed(reply.writes) or "nothing" for reply in (now, then))
            return f"In turn {number} it wrote with {made}, where the log wrote with {logged}."
        for call in (call for step in turn for call in step.calls):
            if call.name in now.writes and not _is_logged(call, case):
                return f"In turn {number} it called {call.name} with other arguments than the log did."
        if then.asks and not now.asks:
            return f"In turn {number} it asked nothing, but the user's next words answer a question."
    return None


def why_left(case: Case, episode: Episode) -> str | None:
    """A crash or a limit is the agent's own failure, wherever it comes."""
    if not (path := case.recorded_path):
        return None
    if episode.stop == "held_back" and len(_turns(episode.steps)) <= len(path.replies):
        return "Before the user's last turn, a call that the log does not have was held back."
    return departure(case, episode.steps) if episode.stop in ("answered", "clarification") else None


def has_left(episode: Episode) -> bool:
    return episode.outcome == "unscored" and any(score.name == LEFT for score in episode.current_scores())


def _turns(steps: Sequence[Step]) -> list[list[Step]]:
    """The agent's replies to the request, and then to each later message of the user."""
    turns: list[list[Step]] = []
    own = (step for step in steps if not step.data.get("subagent"))
    for step in dropwhile(lambda step: not _is_said(step), own):
        if _is_said(step) and turns:
            turns.append([])
        elif step.kind == "assistant" and not step.given:
            turns = turns or [[]]
            turns[-1].append(step)
    return turns


def _summary(turn: Sequence[Step], reads: Collection[str]) -> RecordedReply:
    last = without_thinking(turn[-1].content) if turn else ""
    tools = {call.name for step in turn for call in step.calls if call.name not in reads}
    return RecordedReply(tuple(sorted(tools)), asks=not _QUESTION_MARKS.isdisjoint(last))


def _is_logged(call: ToolCall, case: Case) -> bool:
    logged = (result.arguments for result in case.tool_results if result.name == call.name)
    return any(arguments is None or value_matches(call.arguments, arguments) for arguments in logged)


def _is_said(step: Step) -> bool:
    return step.kind == "user" and bool(step.content.strip())

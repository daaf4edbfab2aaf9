"""A coding agent's long episode as one line for each turn."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from ratchet.facts.coding import command_of, failure_line, is_edit, program, runs_tests, tests_failed
from ratchet.records import Episode, Step, ToolCall
from ratchet.reporting.steps import ROLES, arguments_text
from ratchet.text import shorten

_FROM = 20  # steps

Activity = Literal["edit", "test", "error"]


class Turn(NamedTuple):
    """A message with the tool results that follow it."""

    steps: range
    title: str
    activities: set[Activity]
    problem: str | None


def needs_outline(episode: Episode) -> bool:
    return len(episode.steps) >= _FROM and any(command_of(c) for s in episode.steps for c in s.calls)


def turns_in(steps: Sequence[Step], window: range) -> list[Turn]:
    starts = [index for index in window if index == window.start or steps[index].kind != "tool"]
    return [_turn(steps, range(*ends)) for ends in pairwise([*starts, window.stop])]


def _turn(steps: Sequence[Step], span: range) -> Turn:
    first, calls = steps[span[0]], steps[span[0]].calls
    tests = any(map(runs_tests, calls))
    errors = [step for step in steps[span.start : span.stop] if step.error]
    problem = errors[0].error.replace("_", " ") if errors and errors[0].error else None
    if tests and any(tests_failed(steps[index].content) for index in span[1:]):
        problem = "tests failed"
    elif errors and errors[0].kind == "tool":
        command = command_of(calls[0]) if calls else None
        problem = (
            failure_line(errors[0].content, program(command)) if command else errors[0].content or problem
        )
    applies: dict[Activity, object] = {"edit": any(map(is_edit, calls)), "test": tests, "error": problem}
    title = "; ".join(map(_call_title, calls[:5])) or f"{first.name or ROLES[first.kind]}: {first.content}"
    return Turn(span, shorten(title, 160), {activity for activity, on in applies.items() if on}, problem)


def _call_title(call: ToolCall) -> str:
    if command := command_of(call):
        return command
    values = [value for value in (call.arguments or {}).values() if isinstance(value, str)]
    return f"{call.name} {' '.join(values) or arguments_text(call)}"

"""Notices a file whose text plainly holds calls or errors, when none was recognised."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ratchet.recorder.importers.base import Note
from ratchet.recorder.otel.spans import Span
from ratchet.records import Episode, Step
from ratchet.text import shorten

_LOOKED_AT = 5000  # steps of a file, so that a large one is no slower
_CALL = re.compile(
    r"<(?:tool_call|tool_use|function_calls?|invoke|use_mcp_tool|execute_\w+)[ >]|<function=|\[TOOL_CALLS\]"
    r"|<\|python_tag\|>|```tool_c|^Action(?: \d+| Input)?: "
    r"""|\{\s*["'](?:name|tool|tool_name|action)["']:[^\n]{1,80}\s*"""
    r"""["'](?:arguments|parameters|args|action_input)["']:""",
    re.MULTILINE,
)
_OUTPUT = re.compile(
    r"\W{0,3}(?:observation|(?:tool|command|execution|function)[ _](?:output|result|response)|exit.?code"
    r"|stdout|returncode)\W{0,2}[:>=\]]",
    re.IGNORECASE,
)
_ERROR = re.compile(
    r"""Traceback \(most recent|\b\w*(?:Error|ERROR|Exception): \S|is_?[eE]rror\W{1,4}[Tt]rue"""
    r"""|(?i:status\w*\W{1,5}(?:error|fail|[45]\d\d\b)|HTTP[/\d. ]* [45]\d\d\b"""
    r"""|exit(?:ed with)? (?:code|status):? [1-9])"""
)
_FIX = "If so, its figures are wrong: convert it with --importer."


class Recognised(NamedTuple):
    call: bool
    error: bool  # of a tool


def recognised(record: Episode | Span) -> Recognised:
    if isinstance(record, Span):
        steps, called, failed = record.outputs, record.call is not None, bool(record.error)
    else:
        steps, called, failed = record.steps, False, False
    results = (step for step in steps if step.kind == "tool")
    return Recognised(called or any(s.calls for s in steps), any(failed or step.error for step in results))


class Doubts:
    """What the steps of one file suggest."""

    def __init__(self) -> None:
        self._has_call = self._has_error = False
        self._call = self._error = ""  # text that looks like one
        self._left = _LOOKED_AT

    def see(self, found: Recognised, load: Callable[[], Episode | Span]) -> None:
        self._has_call |= found.call
        self._has_error |= found.error
        if self._left > 0 and not (self._has_call and self._has_error):
            record = load()
            steps = record.outputs if isinstance(record, Span) else record.steps
            self._left -= len(steps) or 1
            for step in steps:
                self._look(step)

    def _look(self, step: Step) -> None:
        if step.kind == "tool":
            self._call = self._call or step.content or "a tool's result"
            if not self._error and (found := _ERROR.search(step.content, 0, 300)):
                self._error = step.content[max(0, found.start() - 20) :]
        elif not self._call and step.kind in ("assistant", "user", "event"):
            found = _CALL.search(step.content) if step.kind == "assistant" else _OUTPUT.match(step.content)
            self._call = step.content[found.start() :] if found else ""

    def notes(self) -> Iterator[Note]:
        if self._call and not self._has_call:
            said = f"no tool call was recognised, but it seems to have some: {shorten(self._call, 80)!r}."
            yield Note("no calls", f"{said} {_FIX}")
        elif self._error and not self._has_error:
            said = f"no tool error was recognised, but it seems to have some: {shorten(self._error, 80)!r}."
            yield Note("no errors", f"{said} {_FIX}")

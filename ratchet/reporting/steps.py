"""One step of an episode as HTML, for the dashboard and the reports."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ratchet.facts.coding import command_of
from ratchet.records import Step, ToolCall
from ratchet.reporting import amounts
from ratchet.reporting.markup import Content, Html, badge, details, joined, link, marked, muted, tag, ticked
from ratchet.text import plural, shorten

_SHOWN = 3000  # characters at the start of a long text, and half as many at its end
_FOLDED_FROM = 300  # characters of a tool result or a system prompt
_LINE = 66  # characters that fit in half a page
_LONGEST_INDENTED = 50_000  # characters of JSON
_MOST_CALLS = 50
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_REPLACEMENT = {"old_string": ".bad", "old_str": ".bad", "new_string": ".good", "new_str": ".good"}
ROLES = {"system": "System", "user": "User", "assistant": "Agent", "tool": "Result", "event": "Event"}


def as_text(value: Any, *, sort: bool = False, margin: str = "") -> str:
    """Indented JSON, in which whatever fits on a line stays on one."""
    line = json.dumps(value, ensure_ascii=False, default=str, sort_keys=sort)
    if len(margin + line) <= _LINE or len(margin) > _LINE / 3 or not isinstance(value, dict | list | tuple):
        return line
    if len(line) > _LONGEST_INDENTED:
        return line
    items = [("", item) for item in value]
    if isinstance(value, dict):
        items = [(f"{as_text(name)}: ", value[name]) for name in (sorted(value) if sort else value)]
    inner = margin + "  "
    lines = ",\n".join(inner + name + as_text(item, sort=sort, margin=inner) for name, item in items)
    return f"{line[0]}\n{lines}\n{margin}{line[-1]}"


def arguments_text(call: ToolCall) -> str:
    if call.arguments is None:
        return "(arguments not recorded)" if call.raw is None else call.raw
    return as_text(call.arguments)


def error_badge(step: Step) -> Html | None:
    return badge(step.error.replace("_", " "), "warn") if step.error else None


def _indented(content: str) -> str:
    if content[:1] in ("{", "[") and len(content) <= _SHOWN:
        with suppress(ValueError, RecursionError):
            return as_text(json.loads(content))
    return content


def _without_commands(step: Step) -> str:
    """An agent with no tool calling ends its reply with the command, which is then shown as its call."""
    words, fence, block = step.content.rstrip().removesuffix("```").rpartition("```")
    commands = [command.strip() for call in step.calls if (command := command_of(call))]
    return words.rstrip() if fence and block.partition("\n")[2].strip() in commands else step.content


@dataclass(frozen=True)
class DrawnStep:
    step: Step
    label: str = ""  # its place in the episode
    whole: str | None = None  # the address of all of its text
    remarks: Sequence[str] = ()  # on what is wrong with it
    highlight: re.Pattern[str] | None = None
    unfolded: bool = False

    def html(self, *after: Content, focus: bool = False, **attributes: str) -> Html:
        step = self.step
        thought = step.data.get("reasoning")
        marks = {"broken": step.error, "fault": self.remarks, "focus": focus}
        return tag(
            ".".join([".step", step.kind, *(name for name, on in marks.items() if on)]),
            self._who(),
            (tag(".remark", ticked(remark)) for remark in self.remarks),
            after,
            thought
            and isinstance(thought, str)
            and details("Reasoning", tag(".prose.muted", self._clipped(thought))),
            self._body(),
            map(self._call, step.calls[:_MOST_CALLS]),
            len(step.calls) > _MOST_CALLS and self._rest(f"{len(step.calls):,} calls"),
            **attributes,
        )

    def _who(self) -> Html:
        step = self.step
        figures = [
            step.retries > 0 and f"retried {plural(step.retries, 'time')}",
            None not in (step.input_tokens, step.output_tokens)
            and f"{step.input_tokens:,} tokens in, {step.output_tokens:,} out",
            step.latency_ms is not None and amounts.duration(step.latency_ms),
            link(self.whole, self.label) if self.whole else self.label,
        ]
        subagent = step.data.get("subagent")
        return tag(
            ".who",
            tag("b", ROLES[step.kind]),
            step.name and tag("code", shorten(step.name, 80)),
            bool(subagent) and badge(f"subagent {shorten(str(subagent), 40)}"),
            step.given and badge("part of the input", title="The agent was given this, and did not do it."),
            error_badge(step),
            muted(joined(figures)),
        )

    def _call(self, call: ToolCall) -> Content:
        """Commands and code are shown as they were typed, not as JSON strings."""
        name, arguments = tag("b", marked(shorten(call.name, 200), self.highlight)), call.arguments or {}
        blocks = {
            k: v for k, v in arguments.items() if isinstance(v, str) and ("\n" in v or k in _REPLACEMENT)
        }
        if command := command_of(call):
            blocks = {"command" if arguments.get("command") else "cmd": command}
        if not blocks:
            return tag("pre.call", name, " ", self._clipped(arguments_text(call)))
        rest = {key: value for key, value in arguments.items() if key not in blocks}
        return tag("pre.call", name, " ", bool(rest) and self._clipped(as_text(rest))), [
            (
                not command and tag(".muted.small", shorten(key, 60)),
                tag("pre.code" + _REPLACEMENT.get(key, ""), self._clipped(text)),
            )
            for key, text in list(blocks.items())[:_MOST_CALLS]
        ]

    def _body(self) -> Content:
        step = self.step
        if not step.content:
            return None if step.calls or step.kind == "event" else muted("(empty)")
        if step.kind in ("user", "assistant"):
            return tag(".prose", self._clipped(_without_commands(step)))
        content = _COLOUR.sub("", step.content)
        if len(content) <= _FOLDED_FROM:
            return tag("pre", self._clipped(content))
        summary = plural(len(step.content), "character"), tag("span.preview", ": ", shorten(content, 160))
        hit = step.kind != "system" and self.highlight and self.highlight.search(content)
        opened = bool(self.unfolded or step.error or self.remarks or hit)
        return details(summary, tag("pre", self._clipped(_indented(content))), opened=opened)

    def _clipped(self, text: str) -> Content:
        """It keeps the end, which is where a failed command says why, and the first hit between."""
        if len(text) <= 2 * _SHOWN:
            return marked(text, self.highlight)
        hit = self.highlight and self.highlight.search(text, _SHOWN, len(text) - _SHOWN // 2)
        middle = f"\n…{text[hit.start() - 200 : hit.end() + 200]}…" if hit else ""
        return (
            marked(f"{text[:_SHOWN]}…\n", self.highlight),
            self._rest(f"{len(text):,} characters"),
            marked(f"{middle}\n…{text[-_SHOWN // 2 :]}", self.highlight),
        )

    def _rest(self, size: str) -> Html:
        return link(self.whole, f"Read all {size}") if self.whole else muted(f"(cut from {size})")

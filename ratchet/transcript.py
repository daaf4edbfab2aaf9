"""An episode as numbered messages, for a model or a person to read.

Only this module writes at the left margin. Every further line of a message is indented, so that nothing said
in a conversation can pass for another message, or for the reader's instructions.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ratchet.llm.jsontext import without_thinking
from ratchet.records import Episode, StepKind, ToolCall, message_indexes
from ratchet.text import plural, printable

_NARROWEST = 160  # characters that a shortened text keeps
_MOST_VALUES = 40  # kept in one shortened result
_IDENTIFIER = re.compile(r"[\w-]*[\d_/.@][\w/.@-]*\w")


class Message(NamedTuple):
    step: int  # index into the episode's steps
    number: int | None  # counted from 0, as in the log; a subagent's messages have none
    role: StepKind
    text: str
    calls: tuple[ToolCall, ...] = ()
    note: str = ""  # the tool that answered, the subagent, the kind of error


def messages(episode: Episode, *, prompt: bool = True) -> list[Message]:
    """What was said, without thinking. `prompt=False` leaves out the agent's own system prompt."""
    found = []
    for index, (step, number) in enumerate(zip(episode.steps, message_indexes(episode.steps), strict=True)):
        if step.kind == "event" or (step.kind == "system" and not (prompt or step.given)):
            continue
        subagent = step.data.get("subagent")
        notes = (step.kind == "tool" and step.name, subagent and f"of subagent {subagent}", step.error)
        text = without_thinking(step.content) if step.kind == "assistant" else step.content
        note = ", ".join(note for note in notes if note)
        found.append(Message(index, None if subagent else number, step.kind, text, step.calls, note))
    return found


def transcript(episode: Episode, *, prompt: bool = True, room: int | None = None) -> str:
    """The conversation in at most `room` characters. It gives neither the outcome nor the references away."""
    said = messages(episode, prompt=prompt)
    answer = without_thinking(episode.output or "")
    if answer and not any(message.role == "assistant" and message.text == answer for message in said):
        said.append(Message(len(episode.steps), None, "assistant", answer, note="final answer"))
    return write(said, room)


def write(said: Sequence[Message], room: int | None = None) -> str:
    """To fit `room`, tool results are shortened first, then all messages, and at last the middle goes."""
    whole = "\n".join(map(_lines, said))
    if room is None or len(whole) <= room:
        return whole
    used = _values_used_later(said)

    def cut_results(width: int) -> str:
        return "\n".join(
            _lines(m._replace(text=_cut(m.text, width, used[m.step])) if m.role == "tool" else m)
            for m in said
        )

    def cut_all(width: int) -> str:
        widths = (_NARROWEST if m.role == "tool" else width for m in said)
        return "\n".join(
            _lines(m._replace(text=_cut(m.text, most, used[m.step])), width)
            for m, most in zip(said, widths, strict=True)
        )

    for cut in (cut_results, cut_all):
        if len(cut(_NARROWEST)) <= room:
            return _widest(cut, room)
    return _without_middle(cut_all(_NARROWEST), room)


def step_of(episode: Episode, number: int) -> int | None:
    """The index of the step that a transcript shows under this number."""
    return next((message.step for message in messages(episode) if message.number == number), None)


def call_text(call: ToolCall) -> str:
    return f"{call.name}({call.raw or json.dumps(call.arguments, ensure_ascii=False, default=str)})"


def indented(text: str) -> str:
    """The text with every line but the first moved off the margin."""
    return "\n    ".join(printable(text.replace("\r\n", "\n")).splitlines())


def _lines(message: Message, call_width: int | None = None) -> str:
    who = f"[{'-' if message.number is None else message.number}] {message.role}"
    who += f" ({message.note})" if message.note else ""
    lines = [f"{who}: {message.text}"] if message.text or not message.calls else []
    for call in map(call_text, message.calls):
        lines.append(f"{who} calls {_cut(call, call_width) if call_width else call}")
    return "\n".join(map(indented, lines))


def _widest(cut: Callable[[int], str], room: int) -> str:
    widths = range(_NARROWEST, max(room, _NARROWEST) + 1, 20)
    first_too_wide = bisect_left(widths, True, key=lambda width: len(cut(width)) > room)
    return cut(widths[first_too_wide - 1])


def _without_middle(text: str, room: int) -> str:
    gap = "\n(messages left out)\n"
    half = max(0, room - len(gap)) // 2
    start, end = text[:half], text[len(text) - half :]
    _, found, whole_messages = end.partition("\n[")
    return start + gap + (f"[{whole_messages}" if found else "")


def _values_used_later(said: Sequence[Message]) -> dict[int, list[tuple[int, int]]]:
    """For each tool result, where it holds a value that a later call passes on."""
    later: dict[str, None] = {}
    spans = {}
    for message in reversed(said):
        values = reversed(later) if message.role == "tool" else ()  # those of the next call come first
        found = ((at, at + len(value)) for value in values if (at := message.text.find(value)) >= 0)
        spans[message.step] = list(found)[:_MOST_VALUES]
        for value in (value for call in message.calls for value in _values(call.arguments)):
            later.pop(value, None)
            later[value] = None
    return spans


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _values(part)
    elif isinstance(value, str) and len(value) > 80:  # a command or a text, of which the names matter
        yield from filter(_IDENTIFIER.fullmatch, (word.strip("\"'(),;:") for word in value.split()[:200]))
    elif isinstance(value, str | int | float) and not isinstance(value, bool) and len(str(value)) > 1:
        yield str(value)


def _cut(text: str, width: int, keep: Sequence[tuple[int, int]] = ()) -> str:
    """The start and the end of the text, and what is around each span in `keep`."""
    if len(text) <= width:
        return text
    around = width // (4 * len(keep)) if keep else 0
    ends = width // 4 if keep else width // 2
    spans = [(0, ends), *((start - around, end + around) for start, end in keep)]
    parts, position = [], 0
    for start, end in sorted([*spans, (len(text) - ends, len(text))]):
        if start - position > 30:  # a shorter gap is no longer than its mark
            parts.append(f"…({plural(start - position, 'character')} cut)…")
            position = start
        parts.append(text[position : max(position, end)])
        position = max(position, end)
    return "".join(parts)

"""Adds rules and examples to the text of a prompt, and takes passages out of it."""

import re
from collections.abc import Callable
from typing import Any

from ratchet.runtime.examples import example_text
from ratchet.source.templates import PLACEHOLDER, open_blocks

_FENCE_OR_HEADING = re.compile(
    r"^ *(?P<fence>```|~~~)(?s:.*?)^ *(?P=fence)|^(?P<marks>#{1,6}) +(?P<title>.+?)[ #]*$", re.M
)
_RULES_HEADING = "Further rules"
_OPEN_END = re.compile(rf"(?:{PLACEHOLDER.pattern}|:)\Z")


def headings(prompt: str) -> list[re.Match[str]]:
    """Markdown headings outside code fences, each with its `marks` and `title`."""
    return [match for match in _FENCE_OR_HEADING.finditer(prompt) if match["marks"]]


def with_rule(prompt: str, rule: str) -> str:
    line = f"- {' '.join(rule.split())}"
    if line in prompt.split("\n"):
        return prompt
    return _appended(prompt, line, "\n" if prompt.rpartition("\n")[2].startswith("- ") else "\n\n")


def with_example(prompt: str, example: dict[str, Any]) -> str:
    text = example_text(example)
    return prompt if text in prompt else _appended(prompt, text, "\n\n")


def _appended(prompt: str, text: str, gap: str) -> str:
    # In a prompt with sections, additions get their own, so that they never land in one that is frozen.
    found = headings(prompt)
    if found and found[-1]["title"] != _RULES_HEADING:
        return f"{prompt}\n\n{min(heading['marks'] for heading in found)} {_RULES_HEADING}\n{text}"
    return prompt + gap + text


def replaced(prompt: str, old: str, new: str) -> str:
    if not new:
        prompt = re.sub(rf"^(- )?{re.escape(old)}(\n|\Z)", "", prompt, flags=re.MULTILINE)
    return re.sub(rf"\n+#+ {_RULES_HEADING}\s*\Z", "", prompt.replace(old, new)).strip()


def before_the_input(template: str, add: Callable[[str], str]) -> str:
    """A template that ends with its input, as in `Ticket: {text}`, goes on doing so."""
    if not _OPEN_END.search(template):
        return add(template)
    lines = template.split("\n")
    starts = [i for i in range(len(lines)) if not open_blocks("\n".join(lines[:i]))]
    start = max((i for i in starts if i > 1 and not lines[i - 1]), default=0)
    if not start:  # one paragraph, whose input starts at the last line that has a placeholder
        start = max((i for i in starts if PLACEHOLDER.search(lines[i])), default=len(lines) - 1)
        if start and lines[start - 1].endswith(":"):
            start -= 1
    head, tail = "\n".join(lines[:start]).rstrip(), "\n".join(lines[start:])
    if tail.startswith("{%"):  # the space before a tag belongs to it, and must stay as it is
        return add(head).strip() + template[len(head) :]
    return f"{add(head).strip()}\n\n{tail}"

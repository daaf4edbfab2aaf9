"""Finds a prompt in the text that an agent sent, once the agent has filled in its placeholders."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

# Jinja's tags and comments, with the space that it may strip beside them.
_JINJA = r"\s*\{(?:%(?s:.*?)%|#(?s:.*?)#)\}\s*|(?:\s*\{\{-|\{\{)[^{}\n]*-\}\}\s*|\s*\{\{-[^{}\n]*\}\}"
_BLOCK_TAG = re.compile(r"\{%[-+]?\s*(end)?(?:if|for|macro|call|filter)\b")
# {name}, {{ name }}, ${name}, $name, %(name)s and %s. Whatever is in braces may be a placeholder.
PLACEHOLDER = re.compile(_JINJA + r"|\$?\{\{[^{}\n]*\}\}|\$?\{[^{}\n]*\}|%\(\w+\)[sdr]|%s\b|\$[A-Za-z_]\w*")
SHORTEST = 12  # characters of fixed text, below which a match could be chance


class Match(NamedTuple):
    """Where each run of fixed text is. A run that could be in two places has None."""

    spans: Sequence[tuple[int, int] | None]
    filled: bool  # False if the prompt was sent with its placeholders as written, and so is one run
    formatted: bool = False  # whether doubled braces arrived as single ones
    crlf: bool = False
    unsent: frozenset[int] = frozenset()  # runs in a branch of the template that was not taken

    def runs(self, prompt: str) -> list[str]:
        """The fixed text of this prompt, or of an edited one, as the agent would send it."""
        runs = PLACEHOLDER.split(prompt) if self.filled else [prompt]
        runs = ["" if number in self.unsent else run for number, run in enumerate(runs)]
        if self.formatted:
            runs = [run.replace("{{", "{").replace("}}", "}") for run in runs]
        return [run.replace("\n", "\r\n") for run in runs] if self.crlf else runs


@lru_cache(maxsize=256)
def _forms(prompt: str) -> list[tuple[Match, list[str]]]:
    forms: dict[tuple[str, ...], Match] = {}
    for crlf in (False, True):
        for filled, formatted in ((False, False), (True, False), (True, True)):
            form = Match((), filled, formatted, crlf)
            forms.setdefault(tuple(form.runs(prompt)), form)
    return [(form, list(runs)) for runs, form in forms.items()]


def find(prompt: str, text: str) -> Match | None:
    for form, runs in _forms(prompt):
        optional = _in_blocks(prompt) if form.filled else frozenset()
        if spans := _place(["" if number in optional else run for number, run in enumerate(runs)], text):
            match = _with_optional(form._replace(spans=spans), runs, optional, text)
            sent = "".join(run for number, run in enumerate(runs) if number not in match.unsent).strip()
            if len(sent) >= SHORTEST or runs == [text.strip()]:
                return match
    return None


def open_blocks(text: str) -> int:
    """How many of Jinja's conditions and loops the end of this text is inside."""
    return sum(-1 if end else 1 for end in _BLOCK_TAG.findall(text))


@lru_cache(maxsize=256)
def _in_blocks(prompt: str) -> frozenset[int]:
    """The runs that the template may leave out or repeat."""
    depths = accumulate(map(open_blocks, PLACEHOLDER.findall(prompt)))
    return frozenset(number for number, depth in enumerate(depths, 1) if depth > 0)


def _with_optional(match: Match, runs: list[str], optional: frozenset[int], text: str) -> Match:
    """Looks for each of these runs in what the others leave of the text, the longest first."""
    spans, unsent = [None if number in optional else span for number, span in enumerate(match.spans)], set()
    for number in sorted(optional, key=lambda number: -len(runs[number])):
        rest, run = blanked(text, spans), runs[number]
        if run not in rest:
            unsent.add(number)
        elif rest.count(run) == 1:
            spans[number] = rest.find(run), rest.find(run) + len(run)
    return match._replace(spans=spans, unsent=frozenset(unsent))


def blanked(text: str, spans: Sequence[tuple[int, int] | None]) -> str:
    """The text with nothing left to match in these spans, and the rest in its place."""
    for start, end in filter(None, spans):
        text = text[:start] + "\0" * (end - start) + text[end:]
    return text


def _place(runs: list[str], text: str) -> list[tuple[int, int] | None] | None:
    """Each run is put as early and as late as it can be. Where the two agree, its place is certain."""
    earliest, position = [], 0
    for run in runs:
        if (start := text.find(run, position)) < 0:
            return None
        earliest.append(start)
        position = start + len(run)
    latest: list[int] = []
    position = len(text)
    for run in reversed(runs):
        position = text.rfind(run, 0, position)
        latest.insert(0, position)
    if text.lstrip().startswith(runs[0]):  # a prompt that starts or ends the text is taken to do so
        latest[0] = earliest[0]
    if len(runs) > 1 and text.rstrip().endswith(runs[-1]):
        earliest[-1] = latest[-1]
    return [(a, a + len(run)) if a == b else None for run, a, b in zip(runs, earliest, latest, strict=True)]


def unsafe_change(old: str, new: str) -> str | None:
    """Why editing a template in this way might not do in the source what it does in flight; None if safe."""
    if PLACEHOLDER.findall(old) != PLACEHOLDER.findall(new):
        return "it changes the placeholders, or text in braces"
    before, after = PLACEHOLDER.split(old), PLACEHOLDER.split(new)
    marks = {placeholder.lstrip()[0] for placeholder in PLACEHOLDER.findall(old)}
    special = f"[{{}}{''.join(marks)}]"  # braces, and % or $ where the prompt's placeholders use them
    for was, now in zip(before, after, strict=True):
        if re.findall(special, was) != re.findall(special, now):
            return "it adds or removes a character that templates treat specially"
        if now and not was and old:
            return "it adds text beside a value whose end cannot be told"
    return None

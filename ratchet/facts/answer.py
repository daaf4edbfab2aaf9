"""How an episode ended: `end` (one for every episode, with the last tool called) and `answer`,
or `filtered` if the provider withheld the last reply.

An answer that is not the expected one also gives `field` facts, if an object was expected, or a `label`
fact, if a few words were.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ratchet.facts.errors import template
from ratchet.facts.fact import Fact, as_json, clip, last_turn
from ratchet.facts.fields import expected_object, field_facts
from ratchet.llm.jsontext import without_thinking
from ratchet.matching import is_choice
from ratchet.numerals import final_number, only_number
from ratchet.records import FILTERED, CallResult, Episode
from ratchet.text import normalize

LONGEST_LABEL = 60

_REFUSAL = re.compile(
    r"\b(?:i (?:can['’]?t|cannot|won['’]t|do not know|don['’]t know|(?:do not|don['’]t) have)"
    r"|i(?:['’]m| am) (?:not able|unable|not sure)|as an ai)\b",
    re.IGNORECASE,
)
_MARKED = re.compile(
    r"<(?:final_)?answer>([^<]{1,500})<|\\boxed\{([^{}]{1,500})\}"
    r"|(?:\banswer(?: is\b|[*\"]*:)|^####)[\s:*]*([^\n]{1,500})",
    re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_END = re.compile(r"(?<=[\w)*\"'][\w)*\"'][.!?])\s+|\n+")
_DENIED = r"(?:\b(?:not|never|neither|nor|or|than|unlike|instead of)|n['’]t)\W+(?:\w+\W+)?$"


def answer_facts(episode: Episode, calls: Sequence[CallResult]) -> Iterator[Fact]:
    last = last_turn(episode)
    final_call = bool(calls) and calls[-1].step == last
    yield Fact(
        last,
        "end",
        calls[-1].call.name if calls else None,
        key=template(episode.error) if episode.error else None,
    )
    if last is not None and episode.steps[last].finish_reason in FILTERED:
        yield Fact(last, "filtered")
        return
    if unsaid := episode.meta.get("missing_outputs"):
        yield Fact(last, "answer", key="unsaid", detail=f"never said {clip(as_json(unsaid))}")
        return
    if final_call or (last is None and episode.output is None):
        return
    output = episode.output or ("" if last is None else episode.steps[last].content)
    if not output.strip():
        if any(step.content for step in episode.steps):  # else the trace was recorded without content
            yield Fact(last, "answer", key="empty")
    elif (wanted := expected_object(episode.expected)) is not None:
        yield from field_facts(last, output, wanted, refused=bool(_REFUSAL.search(output, 0, 200)))
    elif episode.expected is not None:
        yield from _text_facts(last, output, episode)


def label_text(value: Any) -> str:
    """A label or a short answer, without its case, quotes, emphasis or full stop."""
    return normalize(value if isinstance(value, str) else as_json(value)).strip("\"'`*.! ")


def _text_facts(step: int | None, output: str, episode: Episode) -> Iterator[Fact]:
    expected = episode.expected["$any"] if is_choice(episode.expected) else episode.expected
    options = expected if isinstance(expected, list) else [expected]
    wanted = [normalize(option if isinstance(option, str) else as_json(option)) for option in options]
    if normalize(output) in wanted:
        return
    stated, request = _stated(output), normalize(episode.input[:5000])
    shape = "refused" if _REFUSAL.search(output, 0, 200) else "wrong"
    if any(_gives(stated, text, request) for text in wanted if text):
        shape = "contained"
    shown = output[:200] if len(output) <= 110 else stated[:200]
    detail = f"expected {clip(as_json(episode.expected), 70)}, got {clip(as_json(shown), 110)}"
    yield Fact(step, "answer", key=shape, detail=detail)
    if shape == "wrong" and len(wanted) == 1 and len(wanted[0]) <= LONGEST_LABEL:
        yield Fact(step, "label", argument=label_text(wanted[0]), key=label_text(stated[:300]), detail=detail)


def _stated(output: str) -> str:
    """The part of a reply that is its answer: what it marks as such, a bare opening, or its last sentence."""
    text = without_thinking(output).strip()
    if marked := _MARKED.findall(text[-5000:]):
        text = "".join(marked[-1]).strip()
        return normalize(_SENTENCE_END.split(text)[0])
    first = _SENTENCE_END.split(text[:500])[0]
    bare = len(first.split()) <= 3 and not re.match(
        r"(?i)\W*(sure|ok|certainly|let|here|well)\b|.*[:!]$", first
    )
    return normalize(first if bare else _SENTENCE_END.split(text[-2000:])[-1])


def _gives(stated: str, wanted: str, request: str) -> bool:
    """Whether `stated` gives `wanted` as its answer, and does not merely mention it."""
    if number := only_number(wanted, alone=True):
        given = final_number(stated)
        if not given or given.distance(number):
            return False
        found = find_words(stated, given.written)  # None if it was in LaTeX, say
        return not (found and _is_doubted(stated, found))
    found = find_words(stated, wanted)
    if not found or _is_doubted(stated, found):
        return False
    if wanted in ("yes", "no"):
        return not stated[: found.start()].strip("\"'`* ")
    # The question itself offers it, so a sentence may name it and still choose something else.
    return not find_words(request, wanted) or len(stated.split()) <= len(wanted.split()) + 3


def _is_doubted(stated: str, found: re.Match[str]) -> bool:
    before, after = stated[: found.start()][-40:], stated[found.end() :]
    return bool(re.search(_DENIED, before) or re.match(r"\W+(?:or|nor|is not|isn['’]t)\b", after))


def find_words(text: str, part: str) -> re.Match[str] | None:
    """Where `part` stands in `text` as whole words: 4 is not in 42, 4.5 or -4."""
    if part not in text:
        return None
    return re.search(rf"(?<![\w-])(?<!\d[.,]){re.escape(part)}(?!\w|[.,]\d)", text)

"""Choices among a few labels: which tool to call, an argument such as a queue, or the answer itself.

The training cases show what each label is for, and the failures show which pairs get confused.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ratchet.grouping.words import FILLERS
from ratchet.matching import example_value
from ratchet.optimizer.edits import Edit
from ratchet.optimizer.proposers.descriptions import described
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.records import ExpectedCall, ToolCall
from ratchet.spec import Example, ExampleCall
from ratchet.text import normalize, shorten

_MOST_LABELS = 40  # in one slot
_LONGEST_LABEL = 60
_KEYWORDS = 6  # for a label
_MOST_PAIRS = 5
_WORD = re.compile(r"[\u2e80-\u9fff]{2}|[^\W\d_\u2e80-\u9fff]{2,}")


class Slot(NamedTuple):
    """Where a label is chosen. Of the answer, both fields are empty."""

    tool: str = ""
    argument: str = ""


ANSWER, WHICH_TOOL = Slot(), Slot("*")


class Labels:
    """The slots whose expected values recur in the training cases, with the requests of each value."""

    def __init__(self, evidence: Evidence) -> None:
        found: dict[Slot, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for case in evidence.cases:
            answer = None if case.hash in evidence.no_answer else example_value(case.expected)
            for slot, label in _choices(answer, case.expected_calls or ()).items():
                found[slot][label].append(case.text)
        self.requests = {slot: dict(sorted(by.items())) for slot, by in found.items() if _are_labels(by)}

    def shown_by(self, example: Example) -> dict[Slot, str]:
        choices = _choices(example.output, example.calls)
        return {slot: label for slot, label in choices.items() if slot in self.requests}

    def is_only_labels(self, example: Example) -> bool:
        """Whether its response is a choice among labels, with no value taken from the request."""
        slots = [Slot(call.name, name) for call in example.calls for name in call.arguments]
        if example.output is not None:
            slots.append(ANSWER)
        return all(slot in self.requests for slot in slots)

    def keywords(self, slot: Slot, label: str) -> list[str]:
        """The words that recur in this label's requests, and are rare in those of the others."""
        own = _word_counts(self.requests[slot][label])
        everywhere = _word_counts([text for texts in self.requests[slot].values() for text in texts])
        telling = [word for word, count in own.items() if count > 1 and count >= 0.7 * everywhere[word]]
        return sorted(telling, key=lambda word: (-(own[word] ** 2) / everywhere[word], word))[:_KEYWORDS]


def _word_counts(texts: Sequence[str]) -> Counter[str]:
    return Counter(word for text in texts for word in set(_WORD.findall(text.casefold())) - FILLERS)


def _are_labels(requests: dict[str, list[str]]) -> bool:
    """Single letters are left out: option B of one question has nothing in common with the next one's."""
    recurring = sum(len(texts) for texts in requests.values() if len(texts) > 1)
    few = 2 <= len(requests) <= _MOST_LABELS and all(1 < len(label) <= _LONGEST_LABEL for label in requests)
    return few and recurring >= 0.85 * sum(map(len, requests.values()))


def _choices(answer: Any, calls: Sequence[ExpectedCall | ToolCall | ExampleCall]) -> dict[Slot, str]:
    choices = {ANSWER: answer.strip()} if isinstance(answer, str) else {}
    if calls:
        choices[WHICH_TOOL] = calls[-1].name  # earlier calls are mostly look-ups
    for call in calls:
        arguments = example_value(call.arguments or {})
        choices |= {Slot(call.name, name): v for name, v in arguments.items() if isinstance(v, str)}
    return choices


def _mistakes(evidence: Evidence, labels: Labels) -> Iterator[tuple[Slot, str, str | None, str | None]]:
    """For each wrong choice: its slot, the right label, the label chosen if it is one, and the pattern."""
    for episode in (episode for episode in evidence.episodes if episode.id in evidence.pattern_of):
        made = _choices(episode.output, [pair.call for pair in episode.calls()])
        for slot, right in _choices(example_value(episode.expected), episode.expected_calls or ()).items():
            known = {normalize(label): label for label in labels.requests.get(slot, ())}
            chosen = known.get(normalize(made.get(slot, "")))
            if right in known.values() and chosen != right:
                yield slot, right, chosen, evidence.pattern_of[episode.id]


async def propose_meanings(evidence: Evidence) -> list[list[Edit]]:
    """In each slot that the agent gets wrong, every label with the words that go with it."""
    labels, patch = Labels(evidence), list[Edit]()
    for slot in dict.fromkeys(slot for slot, *_ in _mistakes(evidence, labels)):
        words = {label: ", ".join(labels.keywords(slot, label)) for label in labels.requests[slot]}
        listing = "; ".join(f'"{label}" ({cue})' if cue else f'"{label}"' for label, cue in words.items())
        if slot == WHICH_TOOL:
            for tool in filter(words.get, words):
                patch += described(evidence, tool, None, f"For requests that mention: {words[tool]}.")
        elif slot != ANSWER:
            patch += described(evidence, slot.tool, slot.argument, f"One of: {listing}.")
        elif listing not in evidence.spec.prompt:
            rule = f"Answer with exactly one of these labels: {listing}."
            patch.append(Edit("add_rule", rule, proposer="descriptions", pattern=evidence.pattern_for()))
    return _offered(patch)


async def propose_pairs(evidence: Evidence) -> list[list[Edit]]:
    """A rule for each of the pairs that are confused most, saying what tells the two apart."""
    labels = Labels(evidence)
    mistakes = [mistake for mistake in _mistakes(evidence, labels) if mistake[2]]
    patterns = {mistake[:3]: mistake[3] for mistake in mistakes}
    patch = []
    for pair, _ in Counter(mistake[:3] for mistake in mistakes).most_common(_MOST_PAIRS):
        slot, right, wrong = pair
        assert wrong
        verb = {ANSWER: "Answer", WHICH_TOOL: "Call"}.get(slot, f"Set {slot.argument} to")
        rule = (
            f'{verb} "{right}", not "{wrong}", for {_typical(labels, slot, right)}. '
            f'"{wrong}" is for {_typical(labels, slot, wrong)}.'
        )
        if rule not in evidence.spec.prompt:
            patch.append(Edit("add_rule", rule, proposer="rules", pattern=patterns[pair]))
    return _offered(patch)


def _offered(patch: Sequence[Edit]) -> list[list[Edit]]:
    return [[replace(edit, specific=True) for edit in patch]] if patch else []


def _typical(labels: Labels, slot: Slot, label: str) -> str:
    if words := labels.keywords(slot, label):
        return f"requests that mention {' or '.join(words)}"
    shortest = re.sub("[{}]", "", min(labels.requests[slot][label], key=len))  # braces read as placeholders
    return f'requests like "{shorten(shortest, 80)}"'

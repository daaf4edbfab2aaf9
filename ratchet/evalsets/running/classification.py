"""Accuracy, macro F1 and the confused pairs, for a suite whose answers are a few labels."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from ratchet.cases import Case
from ratchet.evalsets.scorers.labels import predicted_label
from ratchet.evalsets.suite import Suite
from ratchet.records import Episode
from ratchet.text import normalize

_LONGEST_LABEL = 80  # characters
_MOST_NUMBERS = 10  # with more, numbers are quantities and not labels


@dataclass(frozen=True)
class LabelScore:
    label: str
    episodes: int  # that expect it
    precision: float | None  # None if it was never given
    recall: float
    f1: float


@dataclass(frozen=True)
class Confusion:
    expected: str
    predicted: str | None  # None if the answer gave no label, or several
    episodes: int


@dataclass(frozen=True)
class Classification:
    """By the label that each answer gives, whatever else it says. An errored episode gives none."""

    accuracy: float
    macro_f1: float  # over the labels that were expected
    labels: list[LabelScore]
    confused: list[Confusion]  # the commonest first


class ConfusionMatrix:
    """Counts each pair of an expected and a predicted label. In other kinds of suite it stays empty."""

    def __init__(self, suite: Suite) -> None:
        cases = [case for case in suite.cases if case.expected is not None]
        self._labels = {normalize(str(case.expected)): _label(case) for case in reversed(cases)}
        self._cases = {case.id: case for case in cases} if _are_labels(suite, cases) else {}
        self._pairs: Counter[tuple[str, str | None]] = Counter()
        self._errored: Counter[str] = Counter()

    def add(self, episode: Episode) -> None:
        if not (case := self._cases.get(episode.case_id or "")):
            return
        expected = _label(case) if case.choices else self._labels[normalize(str(case.expected))]
        if episode.outcome == "errored":
            self._errored[expected] += 1
            return
        output = episode.output or ""
        predicted = None if case.choices else self._labels.get(normalize(output))
        predicted = predicted or predicted_label(output, self._labels.values(), case.choices)
        self._pairs[expected, predicted or (expected if episode.outcome == "passed" else None)] += 1

    def result(self) -> Classification | None:
        wanted, given = Counter(self._errored), Counter[str | None]()
        for (expected, predicted), count in self._pairs.items():
            wanted[expected] += count
            given[predicted] += count
        if not wanted:
            return None
        right = {label: self._pairs[label, label] for label in sorted(wanted)}
        labels = [
            LabelScore(
                label,
                wanted[label],
                precision=hits / given[label] if given[label] else None,
                recall=hits / wanted[label],
                f1=2 * hits / (wanted[label] + given[label]),
            )
            for label, hits in right.items()
        ]
        confused = [Confusion(*pair, count) for pair, count in self._pairs.items() if pair[0] != pair[1]]
        confused.sort(key=lambda one: (-one.episodes, one.expected, one.predicted or ""))
        accuracy = sum(right.values()) / wanted.total()
        return Classification(accuracy, fmean(label.f1 for label in labels), labels, confused)


def _label(case: Case) -> str:
    """Of a multiple-choice question, the right option's letter."""
    written = str(case.expected).strip()
    return (case.choices and predicted_label(written, (), case.choices)) or written


def _are_labels(suite: Suite, cases: list[Case]) -> bool:
    """Whether the expected answers are short, and recur."""
    if not all(isinstance(case.expected, str | int) and suite.expects_an_answer(case) for case in cases):
        return False
    labels = {normalize(_label(case)) for case in cases}
    if len(labels) > _MOST_NUMBERS and not any(map(str.isalpha, "".join(labels))):
        return False
    return 2 <= len(labels) <= len(cases) / 2 and max(map(len, labels)) <= _LONGEST_LABEL

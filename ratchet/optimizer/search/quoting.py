"""Finds end users' words in an edit. One customer's words must not be shown to another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ratchet.cases import Case
from ratchet.optimizer.edits import strings
from ratchet.personal import Disguise
from ratchet.records import Episode, Step

_SHORTEST, _QUOTED, _COPIED = 3, 6, 8  # words: of a whole message, of part of one, of a reply or a result
# What more conversations than this share is the product's wording, and no one's own.
_FEW, _FEW_SHARE = 3, 0.05
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
_NAME_OR_NUMBER = re.compile(r"(?<=[\w,] )[A-ZÀ-ÞА-Я][^\W\d_]{2,}|\b(?=[A-Za-z_]*\d)\w{4,}\b")

Words = tuple[str, ...]


def words_of(text: str) -> Words:
    """Scripts that are written without spaces count each character as a word."""
    return tuple(re.findall(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+", text.casefold()))


def runs_of(words: Sequence[str], length: int) -> Iterator[Words]:
    return (tuple(words[i : i + length]) for i in range(len(words) - length + 1))


class _Index:
    """Texts, which can be searched for a run of words."""

    def __init__(self, texts: Iterable[Iterable[str]]) -> None:
        self._texts = list({" | ".join(["", *(" ".join(words_of(t)) for t in text), ""]) for text in texts})
        self._having: dict[str, set[int]] = defaultdict(set)
        for number, text in enumerate(self._texts):
            for word in set(text.split()):
                self._having[word].add(number)

    def count(self, run: Words) -> int:
        rarest, phrase = min((self._having[word] for word in run), key=len), f" {' '.join(run)} "
        return sum(phrase in self._texts[number] for number in rarest)


class TrafficText:
    """What only traffic holds. `own` is the project's text: the agent's settings and the written cases."""

    def __init__(self, cases: Sequence[Case], episodes: Sequence[Episode], own: Sequence[str]) -> None:
        said = [[case.text, *case.turns] for case in cases]
        said += [[step.content for step in episode.steps if step.kind == "user"] for episode in episodes]
        whole = [list(strings(case.to_dict())) for case in cases]
        whole += [[text for step in episode.steps for text in _texts(step)] for episode in episodes]
        self._own, self._said, self._whole = _Index([text] for text in own), _Index(said), _Index(whole)
        self._few = max(_FEW, _FEW_SHARE * len(whole))
        self._messages = {words_of(text) for texts in said for text in texts} - set(map(words_of, own))
        everything = "\n".join({text for texts in (*said, *whole) for text in texts})
        self._names = {name.casefold() for name in _NAME_OR_NUMBER.findall(everything)}
        self._names -= set(re.findall(r"(?<= )[^\W\d_]+(?= )", everything))  # also met in lower case
        self.disguise = Disguise([said, whole], keep=own)

    def is_message(self, text: str) -> bool:
        return words_of(text) in self._messages

    def found_in(self, text: str) -> bool:
        return self.disguise(text) != text or any(not self._own.count(run) for run in self._runs(text))

    def _runs(self, text: str) -> Iterator[Words]:
        words = words_of(text)
        for length in range(_SHORTEST, _QUOTED):
            yield from self._messages.intersection(runs_of(words, length))
        yield from filter(self._said.count, runs_of(words, _QUOTED))
        for run in (*runs_of(words, _COPIED), *((word,) for word in self._names.intersection(words))):
            if 0 < self._whole.count(run) <= self._few:
                yield run


def _texts(step: Step) -> Iterator[str]:
    if step.kind != "system":
        yield from strings([step.content, [call.arguments for call in step.calls]])

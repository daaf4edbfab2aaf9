"""The scorer of answers that may be worded differently from the reference."""

import re
import unicodedata
from collections import Counter
from itertools import pairwise
from typing import Any

from pydantic import Field

from ratchet.cases import Case
from ratchet.evalsets.loaders.fields import as_text, show
from ratchet.evalsets.scorers.base import Attempt, Scorer, Verdict
from ratchet.matching import alternatives
from ratchet.plain import fold, without_emphasis

_HAN = re.compile("[\u3400-\u9fff]")  # a character is close to a word
# Thai, Lao, Tibetan, Burmese, Khmer and kana: letters, with no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc]+")
# Punctuation parts words, except inside a number or a contraction.
_PUNCTUATION = re.compile(r"[!-&(-+\-/:-@\[-`{-~…・។៕]|(?<!\d)[.,]|[.,](?!\d)|(?<!\w)'|'(?!\w)")
_ARTICLES = {"a", "an", "the"}


class Similarity(Scorer):
    """Passes if the answer is close enough to the reference, in its words or in its meaning."""

    threshold: float | None = Field(None, gt=0, le=1)
    """The lowest score that passes: by default 0.5 for token F1 and 0.8 for embeddings."""
    model: str | None = Field(None, pattern="^local:")
    """An embeddings model, such as local:Xenova/all-MiniLM-L6-v2. Without one, the score is token F1."""
    value: Any = None
    """The reference, instead of the case's `expected`."""

    def covers(self) -> tuple[str, ...]:
        return ("expected",) if self.value is None else ()

    def prepare(self, case: Case) -> None:
        for reference in self._references(case):
            if not _tokens(reference):
                raise ValueError(f"{show(reference)} has no words to compare. Write a reference answer")

    async def check(self, attempt: Attempt) -> Verdict:
        references = self._references(attempt.case)
        if self.model:
            measure, scores = "Cosine similarity", await _cosines(attempt, self.model, references)
        else:
            measure, scores = "Token F1", [token_f1(attempt.output, reference) for reference in references]
        score, closest = max(zip(scores, references, strict=True))
        threshold = self.threshold or (0.8 if self.model else 0.5)
        reason = f"{measure} with {show(closest)} is {score:.2f}; {threshold:g} passes."
        return Verdict(score >= threshold, reason, score)

    def _references(self, case: Case) -> list[str]:
        return [as_text(one) for one in alternatives(case.expected if self.value is None else self.value)]


def token_f1(answer: str, reference: str) -> float:
    """The harmonic mean of precision and recall over words. Case, punctuation and articles do not count."""
    said, wanted = _tokens(answer), _tokens(reference)
    return 2 * (said & wanted).total() / (said.total() + wanted.total() or 1)


def _tokens(text: str) -> Counter[str]:
    text = _UNSPACED.sub(_letter_pairs, _HAN.sub(r" \g<0> ", fold(text).casefold()))
    words = _PUNCTUATION.sub(" ", text).split()
    return Counter([word for word in words if word not in _ARTICLES] or words)


def _letter_pairs(run: re.Match[str]) -> str:
    """Any two sentences share most of their letters, but few pairs. A vowel sign is part of its letter."""
    letters: list[str] = []
    for character in run[0]:
        if letters and unicodedata.category(character).startswith("M"):
            letters[-1] += character
        else:
            letters.append(character)
    return " {} ".format(" ".join(map("".join, pairwise(letters))) or run[0])


async def _cosines(attempt: Attempt, model: str, references: list[str]) -> list[float]:
    import numpy as np

    from ratchet.llm.embeddings import open_embedder

    if not attempt.output.strip():
        return [0.0] * len(references)
    async with open_embedder(attempt.project, model) as embed:
        vectors = await embed([without_emphasis(attempt.output), *references])
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return [round(float(np.clip(cosine, 0, 1)), 5) for cosine in vectors[1:] @ vectors[0]]

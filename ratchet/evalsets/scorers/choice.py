"""The scorer of multiple-choice answers."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from ratchet.cases import Case
from ratchet.evalsets.loaders.fields import as_text, show
from ratchet.evalsets.scorers.base import Attempt, Scorer, Verdict
from ratchet.evalsets.scorers.labels import chosen_letters
from ratchet.matching import alternatives
from ratchet.plain import fold, same

_OPTION_LINE = re.compile(r"^[ \t]*\(?([A-Z])[.):][ \t]+(\S.*)$", re.MULTILINE)
_LETTERS = re.compile(r"\(?[A-Z][.)]?(?:(?:, ?| and )[A-Z])*", re.IGNORECASE)


class Choice(Scorer):
    """Passes if the answer settles on the expected option, by its letter or by its text."""

    reads = ("expected",)
    choices: tuple[str, ...] = ()
    """For cases that have none of their own, in `choices` or as lines of the input."""

    def prepare(self, case: Case) -> None:
        if len(self._choices(case)) > len(ascii_uppercase):
            raise ValueError("choice takes up to 26 options. Use exact for more")
        self._wanted(case)

    async def check(self, attempt: Attempt) -> Verdict:
        wanted = self._wanted(attempt.case)
        chosen = chosen_letters(attempt.output, self._choices(attempt.case))
        if chosen in wanted:
            return Verdict(True, f"Chose {self._name(chosen, attempt.case)}.")
        right = " or ".join(self._name(letters, attempt.case) for letters in wanted)
        if not chosen:
            return Verdict(False, f"Chose no single option in {show(attempt.output)}; {right} is right.")
        return Verdict(False, f"Chose {self._name(chosen, attempt.case)}, not {right}.")

    def _choices(self, case: Case) -> Sequence[str]:
        if case.choices or self.choices:
            return case.choices or self.choices
        listed: list[str] = []
        for letter, text in _OPTION_LINE.findall(case.text):
            if letter == "A":  # a question may follow worked examples
                listed = []
            if ascii_uppercase.index(letter) == len(listed):
                listed.append(text.strip())
        return listed if len(listed) > 1 else ()

    def _wanted(self, case: Case) -> list[str]:
        """Each right answer as its letters."""
        return [_letters(answer, self._choices(case)) for answer in alternatives(case.expected)]

    def _name(self, letters: str, case: Case) -> str:
        """The scorer's own choices are labels, which the agent never saw lettered."""
        if self.choices and not case.choices:
            return " and ".join(self.choices[ascii_uppercase.index(letter)] for letter in letters)
        return " and ".join(letters)


def _letters(expected: Any, choices: Sequence[str]) -> str:
    if isinstance(expected, list) and expected:
        return "".join(sorted({letter for item in expected for letter in _letters(item, choices)}))
    text = fold(as_text(expected)).strip()
    if _LETTERS.fullmatch(text):
        letters = sorted(set(re.findall(r"\b[A-Z]\b", text.upper())))
        if set(letters) <= set(ascii_uppercase[: len(choices) or None]):
            return "".join(letters)
    for letter, choice in zip(ascii_uppercase, choices, strict=False):
        if same(text, choice) or (
            same(text.lstrip("(")[2:], choice) and text.lstrip("(")[0].upper() == letter
        ):
            return letter
    raise ValueError(f"{show(expected)} is not one of the options. Write an option's letter or its text")

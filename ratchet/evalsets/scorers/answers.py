"""Scorers of the agent's final answer."""

import json
import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any, ClassVar, Literal

from pydantic import Field

from ratchet import plain
from ratchet.cases import Case
from ratchet.evalsets.loaders.fields import as_text, show
from ratchet.evalsets.scorers.base import Attempt, Scorer, Verdict, without_thoughts
from ratchet.matching import alternatives, value_matches
from ratchet.numerals import Reading, final_number, only_number

_FENCE = re.compile(r"```[\w-]*[ \t]*\r?\n(.*)```", re.DOTALL)
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d+)?")
NOT_JSON = object()


def whole_json(text: str) -> Any:
    """The answer as JSON, which may stand in a code fence."""
    fenced = _FENCE.fullmatch(text.strip())
    try:
        return json.loads(fenced[1] if fenced else text, parse_constant=int)  # int refuses NaN
    except (ValueError, RecursionError):
        return NOT_JSON


class _Comparison(Scorer):
    """Compares the answer with `value`, or else with the case's `expected`. `$any` gives alternatives."""

    relations: ClassVar[tuple[str, str]]
    value: Any = None
    negate: bool = False

    def covers(self) -> tuple[str, ...]:
        return ("expected",) if self.value is None else ()

    def wants_expected(self) -> bool:
        return self.value is not None or not self.negate

    def wanted(self, case: Case) -> Any:
        return case.expected if self.value is None else self.value

    def answer(self, attempt: Attempt) -> str:
        return attempt.output

    def holds(self, output: str, wanted: Any) -> bool:
        raise NotImplementedError

    async def check(self, attempt: Attempt) -> Verdict:
        wanted = self.wanted(attempt.case)
        answer = self.answer(attempt)
        holds = any(self.holds(answer, option) for option in alternatives(wanted))
        relation = self.relations[not holds]
        return Verdict(holds != self.negate, f"The answer {show(answer)} {relation} {show(wanted)}.")


class Exact(_Comparison):
    relations = ("is", "is not")
    strict: bool = False
    """Case, spacing, emphasis and punctuation count."""

    def holds(self, output: str, wanted: Any) -> bool:
        if isinstance(wanted, dict | list):
            return value_matches(whole_json(output), wanted)
        if self.strict:
            return output == as_text(wanted)
        answer = plain.bare(plain.without_emphasis(output))
        if type(wanted) in (int, float) and _PLAIN_NUMBER.fullmatch(answer):
            return Decimal(answer) == Decimal(str(wanted))
        if plain.same(output, as_text(wanted)):
            return True
        # A cell can hold an object only as text.
        parsed = whole_json(wanted) if str(wanted).startswith(("{", "[")) else None
        return isinstance(parsed, dict | list) and any(
            self.holds(output, one) for one in alternatives(parsed)
        )


class Contains(_Comparison):
    """A list asks for all of its items."""

    relations = ("contains", "does not contain")
    strict: bool = False
    """Case, spacing, emphasis and the form of punctuation count."""
    any_turn: bool = False
    """Look in all that the agent said in a conversation, not only in its last reply."""

    def answer(self, attempt: Attempt) -> str:
        if not self.any_turn:
            return attempt.output
        steps = without_thoughts(attempt.episode).steps
        own = [s for s in steps if s.kind == "assistant" and not (s.given or s.data.get("subagent"))]
        return "\n".join(dict.fromkeys(filter(None, [*(s.content for s in own), attempt.output])))

    def sees(self, attempt: Attempt) -> Any:
        return self.answer(attempt)

    def prepare(self, case: Case) -> None:
        if any(
            not part.strip() for one in alternatives(self.wanted(case)) for part in self._parts(one) or [""]
        ):
            raise ValueError("every answer contains empty text. Say what to look for")

    def holds(self, output: str, wanted: Any) -> bool:
        if self.strict:
            return all(part in output for part in self._parts(wanted))
        return all(plain.contains(output, part) for part in self._parts(wanted))

    @staticmethod
    def _parts(wanted: Any) -> list[str]:
        return [as_text(part) for part in (wanted if isinstance(wanted, list) else [wanted])]


class Regex(_Comparison):
    relations = ("matches", "does not match")

    def wants_expected(self) -> bool:
        return self.value is not None

    def prepare(self, case: Case) -> None:
        for pattern in alternatives(self.wanted(case)):
            try:
                re.compile(as_text(pattern))
            except re.error as error:
                raise ValueError(f"{show(pattern)} is not a regular expression: {error}") from None

    def holds(self, output: str, wanted: Any) -> bool:
        return re.search(as_text(wanted), output) is not None


class Numeric(_Comparison):
    """Takes the number that the answer marks as its result, or else its last."""

    tolerance: float = Field(0, ge=0)
    relative: float = Field(0, ge=0)
    """A share of the expected number. Meeting either tolerance is enough."""
    decimal: Literal[".", ","] = "."
    """The decimal mark in a number that could have either, such as 1.234."""

    def prepare(self, case: Case) -> None:
        self._targets(case)

    async def check(self, attempt: Attempt) -> Verdict:
        found, targets = final_number(attempt.output, self.decimal), self._targets(attempt.case)
        answer, wanted = f"The answer {show(attempt.output)}", " or ".join(map(str, targets))
        if found is None:
            return Verdict(self.negate, f"{answer} gives no number to compare with {wanted}.")
        holds = any(self._is_close(found, target) for target in targets)
        relation = "is close enough to" if holds else "is not close enough to"
        return Verdict(holds != self.negate, f"{answer} gives {found}, which {relation} {wanted}.")

    def _targets(self, case: Case) -> list[Reading]:
        targets = []
        for wanted in alternatives(self.wanted(case)):
            if type(wanted) is int or (type(wanted) is float and math.isfinite(wanted)):
                targets.append(Reading(str(wanted), Fraction(str(wanted))))
            elif isinstance(wanted, str) and (number := only_number(wanted, self.decimal)):
                targets.append(number)
            else:
                raise ValueError(f"{show(wanted)} is not a number. Write it like 1234.5")
        return targets

    def _is_close(self, found: Reading, target: Reading) -> bool:
        allowed = max(Fraction(str(self.tolerance)), Fraction(str(self.relative)) * abs(target.value))
        return found.distance(target) <= allowed

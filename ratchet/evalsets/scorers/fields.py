"""The scorer of extraction: the answer is a JSON object, and each expected field gets a score."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ratchet.cases import Case
from ratchet.evalsets.loaders.fields import as_text, show
from ratchet.evalsets.scorers.base import Attempt, Scorer, Verdict
from ratchet.llm import jsontext
from ratchet.matching import alternatives, is_choice, is_optional, value_matches
from ratchet.numerals import only_number
from ratchet.plain import same
from ratchet.text import plural

Path = tuple[str, ...]
_ABSENT = object()


class Fields(Scorer):
    """Passes if every field of `expected` is right. Other fields of the answer are not checked."""

    reads = ("expected",)
    ignore: tuple[str, ...] = ()
    """Fields that do not count, such as `notes` or `address.zip`."""
    strict: bool = False
    """Case, spacing and types count: "7" is not 7."""
    any_order: bool = False
    """The items of a list may come in any order."""

    def prepare(self, case: Case) -> None:
        if not self._expected(case):
            raise ValueError(
                f'fields needs an object to compare, such as {{"city": "Oslo"}}, not {show(case.expected)}'
            )

    async def check(self, attempt: Attempt) -> Verdict:
        answer = _last_object(attempt.output)
        expected = self._expected(attempt.case)
        parts = {".".join(path): self._field(answer, path, wanted) for path, wanted in expected}
        wrong = [part.reason for part in parts.values() if not part.passed]
        reason = " ".join([f"{len(parts) - len(wrong)} of {plural(len(parts), 'field')} right.", *wrong[:3]])
        if answer is None:
            reason = f"The answer {show(attempt.output)} holds no JSON object."
        return Verdict(not wrong, reason, 1 - len(wrong) / len(parts), parts)

    def _expected(self, case: Case) -> list[tuple[Path, Any]]:
        # A cell can hold an object only as text.
        expected: Any = _last_object(case.expected) if isinstance(case.expected, str) else case.expected
        return list(self._leaves(expected, ())) if _has_fields(expected) else []

    def _leaves(self, expected: dict[str, Any], above: Path) -> Iterator[tuple[Path, Any]]:
        for key, wanted in expected.items():
            path = (*above, str(key))
            if ".".join(path) not in self.ignore:
                yield from self._leaves(wanted, path) if _has_fields(wanted) else [(path, wanted)]

    def _field(self, answer: dict[str, Any] | None, path: Path, wanted: Any) -> Verdict:
        name = f"`{'.'.join(path)}`"
        actual: Any = answer
        for key in path:
            actual = actual.get(key, _ABSENT) if isinstance(actual, dict) else _ABSENT
        if answer is not None and self._matches(actual, wanted):
            return Verdict(True, f"{name} is right.")
        if actual is _ABSENT:
            return Verdict(False, f"{name} is missing.")
        return Verdict(
            False, f"{name} is {show(actual)}, not {' or '.join(map(show, alternatives(wanted)))}."
        )

    def _matches(self, actual: Any, wanted: Any) -> bool:
        if actual is _ABSENT:
            return is_optional(wanted) or None in alternatives(wanted)
        if is_choice(wanted):
            return any(self._matches(actual, option) for option in alternatives(wanted))
        if _has_fields(wanted) and isinstance(actual, dict):
            return all(self._matches(actual.get(key, _ABSENT), value) for key, value in wanted.items())
        if isinstance(wanted, list) and isinstance(actual, list):
            return len(actual) == len(wanted) and self._items_match(actual, wanted)
        return value_matches(actual, wanted) or (not self.strict and _alike(actual, wanted))

    def _items_match(self, actual: list[Any], wanted: list[Any]) -> bool:
        if not (self.any_order and wanted):
            return all(map(self._matches, actual, wanted))
        from scipy.optimize import linear_sum_assignment

        fits = [[int(self._matches(item, one)) for one in wanted] for item in actual]
        return all(fits[i][j] for i, j in zip(*linear_sum_assignment(fits, maximize=True), strict=True))


def _has_fields(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and not is_choice(value)


def _alike(actual: Any, wanted: Any) -> bool:
    if type(wanted) in (int, float) and isinstance(actual, str):
        number = only_number(actual, alone=True)
        return number is not None and number.value == Decimal(str(wanted))
    plain = isinstance(actual, str | int | float) and isinstance(wanted, str | bool)
    return plain and same(as_text(actual), as_text(wanted))


def _last_object(text: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        return next((value for value in reversed(jsontext.values(text)) if isinstance(value, dict)), None)
    return None

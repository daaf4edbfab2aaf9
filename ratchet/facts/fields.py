"""`field`: how one field of a structured answer differs from the expected one.

The keys are `missing`, `extra`, `type`, `format`, `order`, `items` and `value`.
"""

import calendar
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from ratchet.facts.fact import Fact, as_json, clip
from ratchet.llm.jsontext import decode, first_object
from ratchet.matching import example_value, is_choice, is_optional, value_matches
from ratchet.numerals import only_number

_MOST_FIELDS = 50
_MONTHS = {name.lower(): n for n in range(1, 13) for name in (calendar.month_name[n], calendar.month_abbr[n])}
_LONGEST_UNIT = 12  # characters around an amount, such as a currency


def expected_object(expected: Any) -> dict[str, Any] | None:
    """The expected answer if it is an object, which a table's cell can hold only as text."""
    if isinstance(expected, str) and expected.startswith("{"):
        with suppress(ValueError):
            expected = decode(expected)
    return expected if isinstance(expected, dict) and expected and not is_choice(expected) else None


def field_facts(step: int | None, output: str, wanted: dict[str, Any], *, refused: bool) -> Iterator[Fact]:
    detail = f"got {clip(as_json(output[:200]), 150)}"
    answer = first_object(output)
    if not answer and output.strip() != "{}":
        yield Fact(step, "answer", key="refused" if refused else "not_json", detail=detail)
    elif found := list(islice(_differences(answer, wanted, ""), _MOST_FIELDS)):
        yield Fact(step, "answer", key="wrong", detail=found[0][2])
        yield from (Fact(step, "field", argument=path, key=key, detail=text) for path, key, text in found)
    elif not output.lstrip().startswith(("{", "```")) or not output.rstrip().endswith(("}", "```")):
        yield Fact(step, "answer", key="contained", detail=detail)


def _differences(actual: Any, wanted: Any, path: str) -> Iterator[tuple[str, str, str]]:
    """Each field's path, such as `items[].price`, how it differs, and that in words."""
    if value_matches(actual, wanted):
        return
    if isinstance(actual, dict) and isinstance(wanted, dict) and not is_choice(wanted):
        for name in wanted | actual:
            inner = f"{path}.{name}" if path else str(name)
            if name not in wanted:
                yield inner, "extra", f"{inner}: not expected, got {_shown(actual[name])}"
            elif name in actual:
                yield from _differences(actual[name], wanted[name], inner)
            elif not is_optional(wanted[name]):
                yield inner, "missing", f"{inner}: left out, expected {_shown(example_value(wanted[name]))}"
        return
    example = example_value(wanted)
    key = _kind(actual, example)
    if key == "value" and isinstance(actual, list) and isinstance(wanted, list):
        for pair in zip(actual, wanted, strict=True):
            yield from _differences(*pair, f"{path}[]")
    else:
        yield path, key, f"{path}: expected {_shown(example)}, got {_shown(actual)}"


def _shown(value: Any) -> str:
    return clip(as_json(value), 80)


def _kind(actual: Any, wanted: Any) -> str:
    if actual in (None, ""):
        return "missing"
    if wanted in (None, ""):
        return "extra"
    if isinstance(actual, list) and isinstance(wanted, list):
        if len(actual) != len(wanted):
            return "items"
        return "order" if sorted(map(as_json, actual)) == sorted(map(as_json, wanted)) else "value"
    if _json_type(actual) != _json_type(wanted):
        return "type"
    return "format" if isinstance(actual, str) and _same_but_for_form(actual, wanted) else "value"


def _json_type(value: Any) -> type:
    return float if type(value) is int else type(value)


def _same_but_for_form(actual: str, wanted: str) -> bool:
    """As "5 March 2024" is to "2024-03-05", "$1,200" to "1200.00" and "(555) 010-2030" to "5550102030"."""
    if value_matches(actual, wanted, loose=True):
        return True
    if _shape(actual) == _shape(wanted):
        return False
    given, right = only_number(actual), only_number(wanted)
    if given and right:
        units = sorted([len(actual) - len(given.written), len(wanted) - len(right.written)])
        # One must be a bare number, or $5 would be the same as €5.
        return units[0] <= 0 and units[1] <= _LONGEST_UNIT and not given.distance(right)
    if re.sub(r"[\W_]", "", actual).casefold() == re.sub(r"[\W_]", "", wanted).casefold():
        return True
    parts = _date_parts(actual)
    return len(parts) >= 3 and parts == _date_parts(wanted)


def _shape(text: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d", "0", text))


def _date_parts(text: str) -> list[int]:
    """Day, month and year in any order and spelling. Empty if the text has other words."""
    words = re.findall(r"\d{1,4}|[^\W\d]+", re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|\bof\b", "", text.lower()))
    if not all(word.isdecimal() or word in _MONTHS for word in words):
        return []
    return sorted(_MONTHS.get(word) or int(word) % 100 for word in words)

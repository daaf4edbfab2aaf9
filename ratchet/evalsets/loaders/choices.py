"""Multiple-choice rows, as in MMLU and ARC. The options join the input, and the answer becomes a letter."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from ratchet.errors import RatchetError
from ratchet.evalsets.loaders.fields import as_text, texts
from ratchet.evalsets.loaders.rows import Row, Source
from ratchet.plain import unpadded

_LETTERED = re.compile(r"\s*[(\[（]?([A-Za-z])(?:\s?[)\]）]|[.:](?![A-Za-z]\.)|[．、：]| [-–] )\s*(?=\S)")
_NEXT_OPTION = re.compile(r"\s*[,;]?\s+(?=\(?[A-Za-z] ?\))|\s*[,;]\s+(?=[A-Za-z]\. )")
_NUMBERED_OPTION = re.compile(r"\s*\(?([0-9]{1,2})(?:\)|[.:]\s)")
_NUMBERED_COLUMN = re.compile(r"\D*([0-9]{1,2})$")


def with_options(rows: Sequence[Row], source: Source) -> list[Row]:
    """`rows` hold fields. Whether a number is an option's position, and from where, is read off them all."""
    rows = [
        Row(place, _listed(fields, place, source)) if "choices" in fields else Row(place, fields)
        for place, fields in rows
    ]
    start = _first_position(
        [row for row in rows if "choices" in row.fields and "expected" in row.fields], source
    )
    return [_lettered(row, start) if "choices" in row.fields else row for row in rows]


def _listed(fields: dict[str, Any], place: str, source: Source) -> dict[str, Any]:
    """With `choices` as a list of texts. Options that have labels of their own are answered by those."""
    given = fields["choices"]
    labels: Sequence[str] = ()
    if isinstance(given, dict) and "text" in given:
        given, labels = given["text"], texts(given.get("label") or [])
    elif isinstance(given, dict) and all(len(label) == 1 for label in given):
        given, labels = list(given.values()), list(given)
    elif isinstance(given, list) and all(isinstance(option, dict) and "text" in option for option in given):
        given, labels = [option["text"] for option in given], [as_text(o.get("label")) for o in given]
    elif isinstance(given, str) and not given.lstrip().startswith("["):
        given = _split(given.strip())
    options = list(texts(given))
    if not 2 <= len(options) <= len(ascii_uppercase):
        source.warn("choices", f"{place}: the options are not a list of 2 to 26, and were not read.")
        return {name: value for name, value in fields.items() if name != "choices"}
    options = _unlettered(options) or options
    if (answer := as_text(fields.get("expected"))) in labels[: len(options)]:
        fields = fields | {"expected": ascii_uppercase[labels.index(answer)]}
    return fields | {"choices": options}


def _split(cell: str) -> list[str]:
    """Options are on lines of their own, between bars, or follow their letters."""
    parts = re.split(r"\s*\n\s*" if "\n" in cell else r"\s*\|\s*", cell)
    return parts if len(parts) > 1 or not _unlettered(run := _NEXT_OPTION.split(cell)) else run


def _unlettered(options: Sequence[str]) -> list[str] | None:
    """Without their letters, if they carry them in order: A)21, (b) Oslo, C. Iron."""
    marks = [mark for option in options if (mark := _LETTERED.match(option))]
    if "".join(mark[1].upper() for mark in marks) != ascii_uppercase[: len(options)]:
        return None
    return [mark.string[mark.end() :] for mark in marks]


def _first_position(rows: Sequence[Row], source: Source) -> int | None:
    """0 or 1 if the answers are positions. None if they are letters or the options' own text."""
    answers = [_whole(row.fields["expected"]) for row in rows]
    if not rows or not all(re.fullmatch(r"[0-9]{1,2}", answer) for answer in answers):
        return None
    sizes = [len(row.fields["choices"]) for row in rows]
    are_options = all(_whole(row.fields["expected"]) in map(_whole, row.fields["choices"]) for row in rows)
    numbers = list(map(int, answers))
    fitting = [s for s in (0, 1) if all(s <= n < size + s for n, size in zip(numbers, sizes, strict=True))]
    fix = "Write the answers as letters."
    if are_options and fitting:
        raise RatchetError(
            f"{rows[0].place}: the answer {answers[0]} may be an option or its position. {fix}"
        )
    if len(fitting) == 2:
        if (start := _numbered_from(rows, source)) is not None:
            return start
        source.warn("positions", f"{source.name}: the answers were counted from 0, so 1 is B. {fix}")
    if not fitting and not are_options:
        raise RatchetError(f"{source.name}: the answers count the options neither from 0 nor from 1. {fix}")
    return next(iter(fitting), None)


def _numbered_from(rows: Sequence[Row], source: Source) -> int | None:
    """0 or 1 if the file numbers its options so: by columns such as `option1`, or as in `1) Oslo`."""
    columns = source.config.columns.get("choices")
    names = [name for name in columns if isinstance(name, str)] if isinstance(columns, tuple) else []
    for start in (0, 1):
        if _are_numbered(names, _NUMBERED_COLUMN, start) or all(
            _are_numbered(row.fields["choices"], _NUMBERED_OPTION, start) for row in rows
        ):
            return start
    return None


def _are_numbered(names: Sequence[str], form: re.Pattern[str], start: int) -> bool:
    numbers = [mark and int(mark[1]) for mark in map(form.match, names)]
    return bool(names) and numbers == list(range(start, start + len(names)))


def _whole(answer: Any) -> str:
    return unpadded(as_text(answer).strip())


def _lettered(row: Row, start: int | None) -> Row:
    fields = dict(row.fields)
    if start is not None and "expected" in fields:
        fields["expected"] = ascii_uppercase[int(_whole(fields["expected"])) - start]
    lines = [
        f"{letter}. {option}" for letter, option in zip(ascii_uppercase, fields["choices"], strict=False)
    ]
    asked = fields.get("input")
    if isinstance(asked, str) and not _lists(asked, fields["choices"]):
        fields["input"] = "\n".join([asked.rstrip() + "\n", *lines])
    return Row(row.place, fields)


def _lists(question: str, options: Sequence[str]) -> bool:
    """Whether the question already shows each option under its letter."""
    return all(
        re.search(rf"\b(?i:{letter})\s?[.):\]）．、：-]\s*{re.escape(option)}", question)
        for letter, option in zip(ascii_uppercase, options, strict=False)
    )

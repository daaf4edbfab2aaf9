"""A table's numbers and times, from the way that spreadsheets show them to the way that programs do."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime, timedelta

from ratchet.values import BadRecord, Json, moment, number

Rows = Iterator[tuple[Json | BadRecord, str]]  # each with its place

_AMOUNTS = ("passed", "success", "reward", "score", "label", "cost", "total_cost", "cost_usd", "spend")
_DURATIONS = ("latency_ms", "duration_ms")
_TIMES = ("started_at", "timestamp", "created_at", "created")
_UNIT = re.compile(r"^(?:US)?\$\s*|\s*(?:\$|USD|ms)$")
_GROUPED = re.compile(r"[1-9]\d{0,2}([., '])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2\d\d")
_ROWS_AHEAD = 100_000  # in which a date may show whether days come first


def plain_cells(rows: Rows, separator: str = "") -> Rows:
    """A cell that cannot be read with certainty is left as it is."""
    rows, ahead = itertools.tee(rows)
    day_first = _day_first(ahead)
    del ahead  # or every row would be kept for it
    for record, place in rows:
        if isinstance(record, dict):
            numbers = {name: _bare(record[name]) for name in (*_AMOUNTS, *_DURATIONS) if name in record}
            has_point = any("." in cell and not _GROUPED.fullmatch(cell) for cell in numbers.values())
            decimal = "," if separator == ";" and not has_point else "."
            for name, cell in numbers.items():
                plain = (_ungrouped(cell, decimal) if name in _DURATIONS else cell).replace(",", ".")
                record[name] = record[name] if number(plain) is None else plain
            record |= {name: _time(record[name], day_first) for name in _TIMES if name in record}
        yield record, place


def _bare(cell: str) -> str:
    return _UNIT.sub("", unicodedata.normalize("NFKC", cell))


def _ungrouped(cell: str, decimal: str) -> str:
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped[1], "") if grouped and grouped[1] != decimal else cell


def _day_first(rows: Rows) -> bool | None:
    """None if the table has no such dates, or none that shows it."""
    for record, _ in itertools.islice(rows, _ROWS_AHEAD):
        times = [record[name] for name in _TIMES if name in record] if isinstance(record, dict) else [""]
        if date := next(filter(None, map(_YEAR_LAST.match, times)), None):
            if int(date[1]) > 12 or date[2] == ".":
                return True
            if int(date[3]) > 12:
                return False
        elif all(times):
            break
    return None


def _time(cell: str, day_first: bool | None) -> str:
    if (days := number(cell)) and 30_000 < days < 80_000:  # as a spreadsheet counts them
        return (datetime(1899, 12, 30) + timedelta(seconds=round(days * 86_400))).isoformat()
    year_last = _YEAR_LAST.match(cell)
    if moment(cell) or (day_first is None if year_last else not re.search(r"\b\d{4}\b", cell)):
        return cell
    from dateutil import parser

    try:
        return str(parser.parse(cell, dayfirst=bool(year_last and day_first)))
    except (ValueError, OverflowError):
        return cell

"""Spreadsheets that a person fills in: written as CSV, and read back in any form that case files take."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ratchet.config.suites import SuiteConfig
from ratchet.evalsets.loaders import read_rows
from ratchet.evalsets.loaders.columns import Columns, squash
from ratchet.evalsets.loaders.rows import Source
from ratchet.records import Episode
from ratchet.text import spreadsheet_cell
from ratchet.transcript import transcript

_CELL_LENGTH = 30_000  # Excel's limit is 32,767


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> bool:
    """False if the file exists: it may hold a person's work, and is left alone."""
    if path.exists():
        return False
    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(spreadsheet_cell, row) for row in rows)])
    path.write_bytes(text.getvalue().encode("utf-8-sig"))  # the mark tells Excel that it is UTF-8
    return True


def filled_rows(path: Path, column: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The place and the cells, by squashed name, of each row in which `column` is filled in."""
    source = Source(SuiteConfig(cases=str(path), columns={"input": column}))
    for place, fields in read_rows(Path(), source, Columns(source)):
        cells = {squash(key): str(value).strip() for key, value in fields.items() if value is not None}
        if cells.get(column):
            yield place, {key: cell for key, cell in cells.items() if cell}


def as_judged(episode: Episode, room: int = _CELL_LENGTH) -> str:
    """The conversation as a judge sees it: without the agent's prompt."""
    return transcript(episode, prompt=False, room=room)

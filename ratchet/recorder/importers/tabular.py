"""Streams the rows of a table: CSV with any common separator, a workbook, or Parquet."""

import csv
import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import msgspec

from ratchet.files import UNDECODED
from ratchet.recorder.importers.cells import Rows, plain_cells
from ratchet.recorder.importers.json_records import NOT_TEXT
from ratchet.values import BadRecord, Json

IsHeader = Callable[[list[str]], bool]

_TITLE_ROWS = 20
_NEEDED = ("passed", "success", "reward", "score", "label", "case_id", "task_id", "system")


class NoHeader(BadRecord):
    def __init__(self) -> None:
        super().__init__(
            "it is neither JSON nor a table of request and response, or of case_id, system and passed"
        )


def _names(cells: list[str]) -> list[str]:
    names = [re.sub(r"[\s_-]+", "_", cell.strip().casefold()) for cell in cells]
    return ["case_id" if name == "caseid" else name for name in names]


def _header(cells: list[str], is_header: IsHeader) -> list[str] | None:
    """As people type names, or else as a program wrote them."""
    return next((names for names in (_names(cells), cells) if is_header(names)), None)


def csv_rows(lines: Iterator[str], is_header: IsHeader, most: int) -> Rows:
    """The rows under the header, which may follow a title. A cell may hold `most` characters."""
    csv.field_size_limit(max(csv.field_size_limit(), most))
    try:
        for offset, line in enumerate(itertools.islice(lines, _TITLE_ROWS), 1):
            for separator in ",;\t|":
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if names := _header(cells, is_header):
                    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
                    body = ((row, f"line {offset + reader.line_num}") for row in reader)
                    yield from plain_cells(_records(body, names), separator)
                    return
    except csv.Error as error:
        raise BadRecord(f"it is not valid CSV ({error})") from None
    raise NoHeader


def workbook_rows(file: IO[bytes], is_header: IsHeader) -> Rows:
    """The rows of each visible sheet that has such a header."""
    import openpyxl

    found = False
    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            rows = (
                (["" if cell is None else str(cell) for cell in cells], f"sheet {sheet.title}, row {number}")
                for number, cells in enumerate(sheet.iter_rows(values_only=True), 1)
            )
            for cells, _ in itertools.islice(rows, _TITLE_ROWS):
                if names := _header(cells, is_header):
                    found = True
                    padded = ((cells + [""] * len(names), place) for cells, place in rows)
                    yield from plain_cells(_records(padded, names))
                    break
    except BadRecord:
        raise
    except Exception as error:  # a damaged workbook raises whatever its zip and XML readers do
        raise BadRecord(f"it is not a readable workbook ({type(error).__name__})") from None
    if not found:
        raise NoHeader


def _records(rows: Iterable[tuple[list[str], str]], names: list[str]) -> Rows:
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise BadRecord(f"it has two columns called {twice}. Remove one")
    # Only cells after the last of these may be left out.
    known = [i for i, name in enumerate(names) if name in _NEEDED]
    needed = max(known, default=1) + 1
    for row, place in rows:
        cells = [cell.strip() for cell in row]
        if not any(cells) or (len(cells[0]) < 100 and names in (cells, _names(cells))):
            continue
        if len(cells) < needed or any(cells[len(names) :]):
            yield BadRecord(f"it has {len(cells)} cells, and the header has {len(names)}"), place
            continue
        if any(UNDECODED in cell for cell in cells):
            yield BadRecord(NOT_TEXT), place
            continue
        yield {name: cell for name, cell in zip(names, cells, strict=False) if name}, place


def parquet_rows(file: IO[bytes], most: float = math.inf) -> Iterator[tuple[Json, str]]:
    """As JSON values. Parquet gives every object all the keys that any has, so nulls are left out.

    `most` is how many bytes it may hold, unpacked.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(file)
        if sum(table.metadata.row_group(n).total_byte_size for n in range(table.num_row_groups)) > most:
            raise BadRecord(f"it unpacks to over {int(most) >> 20} MB. Divide it")
        rows = (row for batch in table.iter_batches(256) for row in batch.to_pylist(maps_as_pydicts="lossy"))
        for number, row in enumerate(rows, 1):
            yield _without_nulls(msgspec.to_builtins(row, str_keys=True, enc_hook=str)), f"row {number}"
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise BadRecord(f"it is not a readable Parquet file ({str(error)[:200].rstrip('.')})") from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None and item == item}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value

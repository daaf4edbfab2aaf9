"""What a report for a terminal is made of. `cli._output.print_blocks` prints them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Paragraph(NamedTuple):
    """A paragraph, wrapped to the terminal's width unless it is to be copied."""

    text: str = ""
    indent: int = 0
    wrap: bool = True


class Heading(NamedTuple):
    text: str


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[object]]) -> "Grid":
        return cls(list(columns), list(zip(*columns.values(), strict=True)))


Block = Paragraph | Heading | Grid

"""What every file format is read into."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Row(NamedTuple):
    place: str  # such as "evals/a.csv, row 3"
    fields: dict[str, Any]


@dataclass
class Source:
    """The rows of one file, and what the user should know about how it was read."""

    name: str
    rows: list[Row] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class BadValue(ValueError):
    """The cause and the fix. Whoever knows the place adds it."""

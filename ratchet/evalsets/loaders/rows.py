"""What every file format is read into."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ratchet.config.suites import SuiteConfig


class Row(NamedTuple):
    place: str  # such as "evals/a.csv, row 3"
    fields: dict[str, Any]


@dataclass
class Source:
    """A case file being read."""

    config: SuiteConfig
    shared: dict[str, Any] = field(default_factory=dict)  # what a document holds beside `cases`
    warnings: dict[str, str] = field(default_factory=dict)  # the first of each kind

    @property
    def name(self) -> str:
        return self.config.cases

    def warn(self, kind: str, message: str) -> None:
        self.warnings.setdefault(kind, message)


class BadValue(ValueError):
    """The cause and the fix. Whoever knows the place adds it."""

"""The `suites` block of ratchet.yaml."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from ratchet.spec import Section


class Shares(Section):
    """How cases without a `split` are shared out."""

    train: float = Field(0.3, ge=0, le=1)
    validation: float = Field(0.2, ge=0, le=1)
    holdout: float = Field(0.5, ge=0, le=1)

    @model_validator(mode="after")
    def _add_up(self) -> Self:
        if abs(self.train + self.validation + self.holdout - 1) > 1e-6:
            raise ValueError("train, validation and holdout should add up to 1")
        return self


class SuiteConfig(Section):
    cases: str
    """The case file."""
    columns: dict[str, str | PositiveInt | tuple[str | PositiveInt, ...] | None] = {}
    """The file's name for a field, such as `input: question`. With null, the field is not read.

    For a table with no header, give positions, from 1. `choices` may be a list of columns.
    """
    sheet: str | None = None
    """The sheet of a workbook that holds the cases."""
    encoding: str | None = None
    """Of a text file that is neither UTF-8 nor UTF-16, such as cp1251."""
    scorers: tuple[Any, ...] = ()
    """Each is a name, `name: value` or `name: {options}`."""
    loose: bool = False
    """Compare strings in expected calls with case, spacing and punctuation normalized."""
    splits: Shares = Shares()
    repeats: int = Field(1, ge=1, le=1000)
    concurrency: int | None = Field(None, ge=1, le=1024)
    """Episodes at a time."""
    tools: tuple[str, ...] | None = None
    """Python files that replace `agent.tools` for this suite."""
    live_tools: bool = False
    """Let cases made from traffic reach tools that may change state."""
    user_model: str | None = None
    """The model that plays the simulated user. Defaults to the agent's."""
    judge_model: str | None = None
    """For `judge` scorers that name none. Defaults to the agent's."""

    @model_validator(mode="after")
    def _columns_fit(self) -> Self:
        if any(isinstance(column, tuple) for field, column in self.columns.items() if field != "choices"):
            raise ValueError("in `columns`, only `choices` may be a list")
        if self.last_position and any(isinstance(column, str) for column in self._each_column()):
            raise ValueError("give every column in `columns` by its name, or every one by its position")
        return self

    def _each_column(self) -> list[str | int | None]:
        return [one for c in self.columns.values() for one in (c if isinstance(c, tuple) else [c])]

    @property
    def last_position(self) -> int:
        """The highest position in `columns`. 0 if they are names, so that the table has a header."""
        return max((column for column in self._each_column() if isinstance(column, int)), default=0)

    @property
    def regressions(self) -> str:
        """The file of cases made from failures, which is read along with `cases`."""
        return self._beside("regressions")

    @property
    def sampled(self) -> str:
        """The file of cases drawn from traffic, which is read along with `cases`."""
        return self._beside("sampled")

    @property
    def drafts(self) -> str:
        """The file of model-written cases that wait for review."""
        return self._beside("drafts")

    def _beside(self, kind: str) -> str:
        path = Path(self.cases)
        return str(path.parent / f"{path.stem}.{kind}.jsonl")


class GivenSuite(SuiteConfig):
    """A suite whose cases were given in Python. `cases` only names them in messages."""

    text: str
    """The cases, as JSON."""

"""What a scorer is: its options, and one check that gives a verdict with a reason."""

from typing import Any, ClassVar, NamedTuple

from ratchet.config import Project
from ratchet.config.suites import SuiteConfig
from ratchet.evalsets.cases import Case
from ratchet.records import Episode
from ratchet.spec import Section


class Attempt(NamedTuple):
    """What there is to judge."""

    project: Project
    case: Case
    episode: Episode
    state: dict[str, Any] | None  # at the end; None if it was not recorded

    @property
    def output(self) -> str:
        return self.episode.output or ""


class Verdict(NamedTuple):
    passed: bool
    reason: str
    value: float | None = None


class CannotScore(Exception):
    """The scorer has no verdict, through no fault of the agent's."""


class Scorer(Section):
    """Its fields are its options. The first can be given in short: `contains: refund`."""

    reads: ClassVar[tuple[str, ...]] = ()

    def covers(self) -> tuple[str, ...]:
        """The expectations of a case that this checks, so that no default scorer has to."""
        return self.reads

    def applies(self, case: Case) -> bool:
        return all(getattr(case, name) is not None for name in self.covers())

    def wants_expected(self) -> bool:
        """False if saying a case's `expected` would not satisfy it."""
        return True

    def sees(self, attempt: Attempt) -> Any:
        """The part of the episode that the verdict rests on."""
        return attempt.output

    def load(self, project: Project, suite: SuiteConfig) -> Any:
        """Called once. Returns what decides the verdict apart from the options, such as source code."""
        return None

    def prepare(self, case: Case) -> None:
        """Raise ValueError now for what would fail at every episode of the case."""

    async def check(self, attempt: Attempt) -> Verdict:
        raise NotImplementedError

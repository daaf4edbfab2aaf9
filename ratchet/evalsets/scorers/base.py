"""What a scorer is: its options, and one check that gives a verdict with a reason."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.suites import SuiteConfig
from ratchet.evalsets.loaders.fields import as_text
from ratchet.llm.jsontext import without_thinking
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
        """The final answer. Thinking is never part of it."""
        return without_thinking(self.episode.output or "")

    @property
    def transcript(self) -> str:
        """All that was said in the episode, but for the agent's instructions."""
        said = (step.content for step in self.episode.steps if step.kind != "system")
        return "\n".join([*said, self.output, *self.contexts])

    @property
    def contexts(self) -> list[str]:
        """The retrieved text that the agent reported, or else the case's."""
        reported: Any = self.episode.meta.get("contexts", self.case.contexts)
        return list(map(as_text, reported if isinstance(reported, list | tuple) else [reported]))


def without_thoughts(episode: Episode) -> Episode:
    """The episode with thinking taken out of its answer and of the agent's messages."""
    steps = [
        replace(step, content=without_thinking(step.content)) if step.kind == "assistant" else step
        for step in episode.steps
    ]
    return replace(episode, steps=tuple(steps), output=episode.output and without_thinking(episode.output))


class Verdict(NamedTuple):
    passed: bool
    reason: str
    value: float | None = None
    parts: Mapping[str, "Verdict"] = {}  # each becomes a score of its own, called `<scorer>.<part>`


class CannotScore(Exception):
    """The scorer has no verdict, through no fault of the agent's."""


class Scorer(Section):
    """One check of an episode. Its fields are its options."""

    short_option: ClassVar[str] = ""
    """The option that can be given in short, as in `contains: refund`. By default, the first."""
    reads: ClassVar[tuple[str, ...]] = ()

    def covers(self) -> tuple[str, ...]:
        """The expectations of a case that this checks, so that no default scorer has to."""
        return self.reads

    def applies(self, case: Case) -> bool:
        return all(getattr(case, name) is not None for name in self.covers())

    def options(self) -> dict[str, Any]:
        """The options that decide the verdict. Defaults are left out, so a new option changes no hash."""
        return self.model_dump(exclude_defaults=True)

    def wants_expected(self) -> bool:
        """False if saying a case's `expected` would not satisfy it."""
        return True

    def sees(self, attempt: Attempt) -> Any:
        """The part of the episode that the verdict rests on."""
        return attempt.output

    def needs_ending(self, attempt: Attempt) -> bool:
        """Whether its verdict on an episode that ended at a held-back call depends on what would follow."""
        return True

    def load(self, project: Project, suite: SuiteConfig) -> Any:
        """Called once. Returns what decides the verdict apart from the options, such as source code."""
        return None

    def source(self) -> str | None:
        """The project's file that holds the scorer's code."""
        return None

    def prepare(self, case: Case) -> None:
        """Raise ValueError now for what would fail at every episode of the case."""

    async def check(self, attempt: Attempt) -> Verdict:
        raise NotImplementedError

"""Everything that a proposer may see. No validation or holdout text, trace or case's score gets in here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import Literal

from ratchet.analyzer.patterns import Failure, Pattern
from ratchet.analyzer.tools import ToolStats
from ratchet.cases import Case
from ratchet.config.optimize import OptimizeConfig
from ratchet.optimizer.edits import Edit
from ratchet.records import Episode, Record, ToolSchema
from ratchet.spec import AgentSpec


class Tried(Record, frozen=True):
    """Edits that were tried together, and how they did against the agent that they were made to."""

    edits: tuple[Edit, ...]
    outcome: Literal["helped", "no change", "hurt", "rejected by a person"]


@dataclass(kw_only=True)
class Evidence:
    """What training showed of an agent. It is plain data, with no path, store or callback to follow."""

    config: OptimizeConfig
    spec: AgentSpec  # the agent to improve
    cases: Sequence[Case]  # training cases
    episodes: Sequence[Episode] = ()  # on training cases, or imported
    patterns: Sequence[Pattern] = ()  # those that explain a failure, largest first
    failures: Sequence[Failure] = ()
    tool_stats: Sequence[ToolStats] = ()
    earlier: Sequence[Edit] = ()  # edits that `spec` already holds
    patch: Sequence[Edit] = ()  # those of them that are not in the files yet
    tried: Sequence[Tried] = ()  # the latest last
    random: Random = field(default_factory=lambda: Random(0))
    no_answer: Collection[str] = ()  # hashes of cases whose `expected` is no answer, such as a regex
    prompt_name: str | None = None  # of the named prompt that `spec.prompt` stands for

    @cached_property
    def tools(self) -> dict[str, ToolSchema]:
        """As they were offered to the agent."""
        return {tool.name: tool for episode in reversed(self.episodes) for tool in episode.tools}

    @cached_property
    def pattern_of(self) -> dict[str, str | None]:
        """The primary pattern of each failed episode, by episode id."""
        return {failure.episode: failure.pattern for failure in self.failures}

    def pattern_for(self, tool: str | None = None, kinds: Sequence[str] = ()) -> str | None:
        """The id of the largest pattern about this tool and of one of these kinds."""
        fits = (p.id for p in self.patterns if tool in (None, p.tool) and (not kinds or p.kind in kinds))
        return next(fits, None)

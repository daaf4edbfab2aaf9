"""The analysis of a set of episodes."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from ratchet.analyzer import trends
from ratchet.analyzer.diagnosis import Diagnosis, diagnose
from ratchet.analyzer.findings import detect, detected, restore
from ratchet.analyzer.health import Health, health
from ratchet.analyzer.patterns import Failure, Pattern
from ratchet.analyzer.prevalence import Changes, only_in, prevalence, risen
from ratchet.analyzer.quality import Issue, notes, quality
from ratchet.analyzer.review import Suspect, suspects
from ratchet.analyzer.roles import Role, tool_roles
from ratchet.analyzer.scope import Scope, Selection, rows
from ratchet.analyzer.tools import Lead, ToolStats, leads, tool_stats
from ratchet.config import Config
from ratchet.recorder.store.store import Store
from ratchet.records import Outcome
from ratchet.stats.rises import Observations
from ratchet.stats.summary import Summary, summarise

__all__ = ["Failure", "Finding", "Pattern", "Report", "Scope", "analyze"]

MOST_TO_REVIEW = 100  # in JSON

_Part = TypeVar("_Part")


@dataclass(frozen=True)
class Finding:
    """A pattern in one episode."""

    pattern: Pattern
    step: int | None
    message_index: int | None
    detail: str | None
    primary: bool


def _as_failures(table: Any) -> list[Failure]:
    return list(map(Failure, *(table[name].to_pylist() for name in Failure.__annotations__)))


class Report:
    """Why a fixed set of episodes failed. A part is computed when first read; no connection is kept."""

    def __init__(
        self,
        store: Store,
        scope: Scope,
        config: Config,
        within: "Report | None" = None,
        *,
        for_proposer: bool = False,
    ) -> None:
        """`for_proposer`, the audit's findings are those of training conversations, grouped on their own."""
        self._for_proposer = for_proposer
        self._store = store
        self._config = config
        self._selection: Selection = Selection(store, scope, within._selection if within else None)
        self._within = within
        self._detected: dict[str, Any] = {}
        self._trends: dict[trends.By, list[trends.Point]] = {}
        self._sizes: dict[trends.By, dict[str, int]] = {}
        self._pattern_trends: dict[trends.By, dict[str, dict[str, int]]] = {}

    def narrowed(self, scope: Scope) -> "Report":
        """On those of its episodes that are in `scope`. They keep the findings that they have here."""
        return Report(self._store, scope, self._config, within=self)

    def _compute(self, part: Callable[..., _Part], *arguments: Any) -> _Part:
        with self._selection.open() as connection:
            return part(connection, *arguments)

    @cached_property
    def summary(self) -> Summary:
        return self._compute(trends.summaries, "scope", "'all'").get("all") or summarise(())

    @cached_property
    def roles(self) -> dict[str, Role]:
        """Whether each tool that was called or expected changes state, and how that is known."""
        if self._within:
            return self._within.roles
        return self._compute(tool_roles, self._config.analysis.mutates)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        roles, by_frequency = self.roles, self.summary.mostly_unscored
        with self._selection.open() as connection:
            if self._within:
                _ = self._within.diagnosis
                restore(connection, self._within._detected)
            else:
                root, custom = self._store.project.root, self._config.analysis.detectors
                detect(connection, roles, root, custom, self._for_proposer)
                self._detected = detected(connection)
            return diagnose(connection, by_frequency)

    @property
    def patterns(self) -> list[Pattern]:
        return self.diagnosis.patterns

    @cached_property
    def failures(self) -> list[Failure]:
        return _as_failures(self.diagnosis.failures)

    @property
    def headline(self) -> Pattern | None:
        """What to fix first: the largest cause of failures or, without outcomes, sign of a fault."""
        for first in self.patterns[:1]:
            if first.primary if self.summary.has_failures_to_explain else first.is_sign_of_fault:
                return first
        return None

    @cached_property
    def flagged(self) -> list[Failure]:
        """The episodes with no outcome in which the audit found a fault."""
        audited = (pattern.id for pattern in self.patterns if pattern.basis == "model")
        return [found for name in audited for found in self.episodes_with(name, "unscored")]

    @cached_property
    def unexplained(self) -> list[Failure]:
        failures = self.diagnosis.failures
        return _as_failures(failures.filter(failures["pattern"].is_null()))

    @property
    def without_cause(self) -> list[Failure]:
        """The failures with at best a weak clue, a user's reaction or a model's label."""
        unsure = {p.id for p in self.patterns if p.weak or p.kind in ("user_reaction", "model_labelled")}
        return [failure for failure in self.failures if failure.pattern is None or failure.pattern in unsure]

    @cached_property
    def to_review(self) -> list[Suspect]:
        """The episodes with no outcome that show a sign of trouble, the likeliest failures first."""
        return suspects(self.diagnosis.marks, self.patterns) if self.summary.unscored else []

    def traced(self) -> list[tuple[str, Outcome, int]]:
        """The id and outcome of each episode that has steps, and a number that those of one case share."""
        select = "SELECT s.id, outcome, unit FROM scope s JOIN data.episodes USING (ep) WHERE steps > 0"
        return self._compute(rows, select)

    @cached_property
    def leads(self) -> list[Lead]:
        """Where to start reading the unexplained failures."""
        return self._compute(leads, [failure.episode for failure in self.unexplained], self.summary.passed)

    @cached_property
    def tools(self) -> list[ToolStats]:
        return self._compute(tool_stats, self.roles)

    @cached_property
    def health(self) -> Health:
        return self._compute(health, self.summary, self._config)

    @cached_property
    def quality(self) -> list[Issue]:
        return self._compute(quality)

    @cached_property
    def notes(self) -> list[str]:
        """What these episodes cannot show."""
        return self._compute(notes, self.summary, self._config.max_errored)

    def trend(self, by: trends.By = "day") -> list[trends.Point]:
        if by not in self._trends:
            self._trends[by] = self._compute(trends.trend, by, self._config.prices)
        return self._trends[by]

    def sizes(self, by: trends.By) -> dict[str, int]:
        """The number of episodes under each key of `trend`, in its order, for much less work."""
        if by not in self._sizes:
            self._sizes[by] = self._compute(trends.sizes, by)
        return self._sizes[by]

    def pattern_trend(self, by: trends.By = "day") -> dict[str, dict[str, int]]:
        """By pattern id, then by the keys of `trend`: the failed or unscored episodes that show it."""
        if by not in self._pattern_trends:
            self._pattern_trends[by] = self._compute(trends.pattern_trend, by, self.diagnosis.marks)
        return self._pattern_trends[by]

    def changes(self, base: "Report") -> Changes:
        return Changes(self._new_since(base), base._new_since(self))

    def _new_since(self, other: "Report") -> list[Pattern]:
        own = only_in(self.patterns, other.patterns)
        return risen(own, self.prevalence(own), other.prevalence(own, at_most=True))

    def prevalence(self, patterns: list[Pattern], *, at_most: bool = False) -> dict[str, Observations]:
        """By pattern id: whether each episode that could show it does."""
        marks, detected = self.diagnosis.marks, (self._within or self)._detected
        tables = {"marks": marks, "attempts": detected["attempts"], "asked": detected["asked"]}
        return self._compute(prevalence, tables, patterns, at_most) if patterns else {}

    def findings(self, episode_id: str) -> list[Finding]:
        """The patterns in one episode: the primary one, then the others in the order of their steps."""
        patterns = {pattern.id: pattern for pattern in self.patterns}
        marks = self._marks([("primary", "descending"), ("step", "ascending")], episode=episode_id)
        columns = (marks[name].to_pylist() for name in Finding.__annotations__)
        return [
            Finding(patterns[row[0]], *row[1:]) for row in zip(*columns, strict=True) if row[0] in patterns
        ]

    def episodes_with(self, pattern_id: str, outcome: Outcome | None = None) -> list[Failure]:
        """The episodes that show a pattern, each with its place; those that it explains come first."""
        order = [("primary", "descending"), ("outcome", "ascending"), ("ep", "ascending")]
        return _as_failures(self._marks(order, pattern=pattern_id, outcome=outcome))

    def faulty(self, pattern_id: str) -> list[str]:
        """The ids of the episodes that show a pattern and failed, or that the audit flagged for it."""
        flagged = [found for found in self.flagged if found.pattern == pattern_id]
        return [found.episode for found in (*self.episodes_with(pattern_id, "failed"), *flagged)]

    def pattern(self, reference: str) -> Pattern | None:
        """By its rank, its id, or the part of its id after the dash."""
        for rank, pattern in enumerate(self.patterns, 1):
            if reference in (str(rank), pattern.id, pattern.id.rpartition("-")[2]):
                return pattern
        return None

    def _marks(self, order: list[tuple[str, str]], **wanted: Hashable) -> Any:
        import pyarrow.compute

        marks = self.diagnosis.marks
        for column, value in wanted.items():
            if value is not None:
                marks = marks.filter(pyarrow.compute.equal(marks[column], value))
        return marks.sort_by(order)

    def to_dict(self) -> dict[str, Any]:
        names = ("tools", "patterns", "failures", "leads", "health", "quality", "notes")
        with self._store.read():  # the parts then share one opening of the file
            parts = {name: getattr(self, name) for name in names}
            parts["trends"] = {"day": self.trend("day"), "agent": self.trend("agent")}
            parts["to_review"] = self.to_review[:MOST_TO_REVIEW]
        return self.summary.to_dict() | dict(msgspec.to_builtins(parts))


def analyze(store: Store, scope: Scope, config: Config) -> Report:
    return Report(store, scope, config)

"""Races candidates on validation cases. Each step runs the best so far and its likeliest challenger.

Nobody is dropped for a rank: a candidate sits out only while the scores say that it is very unlikely to be
the best. The winner's score is biased upward by having won, so it is never reported as a gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

import numpy as np

from ratchet.gating.trials import Evaluator, OutOfBudget, Trial, Unit, cases_of, spend, trials_in, usage
from ratchet.optimizer.edits import Edit, size
from ratchet.optimizer.search.posterior import qualities
from ratchet.spec import AgentSpec
from ratchet.stats.bounded import Floats

FEWEST_CASES = 8  # in a step
_MOST_STEPS = 16  # for one candidate to run every case
_RULED_OUT = 0.05  # the chance of beating the best, below which a candidate sits out
_ENTRY = 32  # episodes that must be left for a newcomer to start while others are in doubt
_TELLING_CASES = 20  # about what each candidate of a small field gets
_LATER_NEWCOMER = 0.85  # discounts the hope in one that has not started, for each that was offered before it
# What a candidate has to gain to make up for its form. 0.01 is one point.
_PER_CHARACTER = 0.01 / 1000
_FOR_QUOTING, _FOR_STOCK_WORDING = 0.03, 0.01

Ending = Literal["clear", "cases", "budget"]
ENDINGS: dict[Ending, str] = {
    "clear": "no other candidate is likely to be the best",
    "cases": "the candidates still in doubt have run every validation case",
    "budget": "its share of the budget is spent",
}


@dataclass(frozen=True)
class Candidate:
    """An agent that may replace the current one."""

    spec: AgentSpec
    edits: tuple[Edit, ...] = ()  # from the current agent


@dataclass(eq=False)
class Entrant:
    """A candidate's results on the race's leading units."""

    candidate: Candidate
    handicap: float = 0
    scores: list[float] = field(default_factory=list)
    trials: list[list[Trial]] = field(default_factory=list)

    def gain_on(self, other: "Entrant") -> float:
        """On the units that both have run."""
        return round(fmean([a - b for a, b in zip(self.scores, other.scores, strict=False)] or [0]), 9)

    def fixes(self, other: "Entrant") -> bool:
        """Whether it did better on any unit."""
        return any(a > b for a, b in zip(self.scores, other.scores, strict=False))


class Race:
    """Finds the best of a field, which may grow between runs. With a `margin`, the best is the cheapest."""

    def __init__(
        self, evaluator: Evaluator, current: AgentSpec, units: Sequence[Unit], margin: float | None = None
    ) -> None:
        self._evaluator, self._units, self._margin = evaluator, units, margin
        self._step = max(FEWEST_CASES, len(cases_of(units)) // _MOST_STEPS)
        self.current = Entrant(Candidate(current))
        self.field = [self.current]
        self.episodes = 0
        self._worth = self._weigh()

    def enter(self, candidates: Sequence[Candidate]) -> None:
        """The likeliest first. They go ahead of the earlier ones that have not started."""
        known = {entrant.candidate.spec.hash for entrant in self.field}
        new = [Entrant(one, self._handicap(one)) for one in candidates if one.spec.hash not in known]
        self.field = [self.current, *self.started, *new, *self.waiting]
        self._worth = self._weigh()

    @property
    def started(self) -> list[Entrant]:
        return [entrant for entrant in self.field[1:] if entrant.scores]

    @property
    def waiting(self) -> list[Entrant]:
        return [entrant for entrant in self.field[1:] if not entrant.scores]

    def ahead(self) -> list[Entrant]:
        """Those that have done better than the current agent, the best first."""
        worth = dict(zip(self.field, self._worth.mean(axis=0), strict=True))
        if self._margin is None:
            ahead = [entrant for entrant in self.started if entrant.gain_on(self.current) > 0]
        else:
            ahead = [entrant for entrant in self.started if self._is_cheaper_and_no_worse(entrant)]
        return sorted(ahead, key=lambda entrant: -round(worth[entrant], 9))

    @property
    def best(self) -> Entrant:
        """Of those that did as well as the likeliest, on as many cases, the shortest and most general."""
        if not (ahead := self.ahead()):
            return self.current
        if self._margin is not None:
            return ahead[0]
        as_good = (e for e in ahead if len(e.scores) >= len(ahead[0].scores) and e.gain_on(ahead[0]) >= 0)
        return min(as_good, key=lambda entrant: entrant.handicap)

    async def run(self, episodes: int, keep: int = 0) -> Ending:
        """Spends at most `episodes`, and leaves `keep` of the whole budget."""
        limit = self.episodes + episodes
        while True:
            best, rivals = self.best, self._rivals(limit - self.episodes)
            if not rivals:
                return "budget" if self.waiting else "clear"
            rival = next((one for one in rivals if len(one.scores) < len(self._units)), rivals[0])
            pair = [best, rival]
            done = min(len(entrant.scores) for entrant in pair)
            if done == len(self._units):
                return "budget" if self.waiting else "cases"
            behind = [entrant for entrant in pair if len(entrant.scores) == done]
            block = self._block(done, (limit - self.episodes) // (len(behind) * self._evaluator.repeats))
            if not block:
                return "budget"
            try:
                await self._measure(behind, block, keep)
            except OutOfBudget:
                return "budget"

    def _rivals(self, episodes: int) -> list[Entrant]:
        """Those that may yet beat the best, by how much they can be expected to."""
        if not self.started:
            return self.waiting[:1]
        of_the_best = self._worth[:, self.field.index(self.best)]
        leads = dict(zip(self.field, self._worth.T - of_the_best, strict=True))
        hopes = {
            entrant: float(np.maximum(0, lead).mean())
            for entrant, lead in leads.items()
            if entrant.scores and (lead > 0).mean() >= _RULED_OUT
        }
        idle = all(len(entrant.scores) == len(self._units) for entrant in hopes)
        needed = min(len(cases_of(self._units)), FEWEST_CASES if idle else _ENTRY)
        if episodes >= needed * self._evaluator.repeats:
            for place, newcomer in enumerate(self.waiting):
                hope = float(np.maximum(0, leads[newcomer]).mean())
                hopes[newcomer] = hope * _LATER_NEWCOMER**place
        return sorted(hopes, key=lambda entrant: -hopes[entrant])

    def _block(self, start: int, most: int) -> list[Unit]:
        """The units of one step, with at most this many cases."""
        block: list[Unit] = []
        cases = 0
        for unit in self._units[start:]:
            if cases >= self._step or (cases := cases + len(unit)) > most:
                break
            block.append(unit)
        return block

    async def _measure(self, entrants: Sequence[Entrant], block: Sequence[Unit], keep: int) -> None:
        specs, cases = [entrant.candidate.spec for entrant in entrants], cases_of(block)
        arms = await self._evaluator.measure("validation", specs, cases, keep=keep)
        self.episodes += len(specs) * len(cases) * self._evaluator.repeats
        for entrant, arm in zip(entrants, arms, strict=True):
            if_errored = float(entrant is self.current)  # so an error never counts for a candidate
            for trials in (trials_in(arm, unit) for unit in block):
                entrant.trials.append(trials)
                entrant.scores.append(fmean(if_errored if t.score is None else t.score for t in trials))
        self._worth = self._weigh()

    def _weigh(self) -> Floats:
        """Draws of what each entrant is worth beside the current agent, one column each."""
        if not self.started:
            return np.zeros((1, len(self.field)))
        families = [{edit.proposer for edit in one.candidate.edits} or {"current"} for one in self.field]
        quality = qualities([entrant.scores for entrant in self.field], families)
        gains = quality - quality[:, [0]]
        if self._margin is None:
            return np.asarray(gains - [entrant.handicap for entrant in self.field])
        savings = [self._saving(entrant) if entrant.scores else 1 for entrant in self.field]
        return np.where(gains >= -self._margin / 2, savings, gains - 1)

    def _handicap(self, candidate: Candidate) -> float:
        """When candidates are close, the shorter and more general wins."""
        growth = size(candidate.spec) - size(self.current.candidate.spec)
        quotes = any(edit.quotes_cases for edit in candidate.edits)
        is_stock = any(edit.is_stock for edit in candidate.edits)
        return growth * _PER_CHARACTER + max(_FOR_QUOTING * quotes, _FOR_STOCK_WORDING * is_stock)

    def _saving(self, entrant: Entrant) -> float:
        """As a share of what the current agent spends on the same units."""
        shared = min(len(entrant.trials), len(self.current.trials))
        arms = (usage(t for unit in one.trials[:shared] for t in unit) for one in (self.current, entrant))
        before, after = spend(*arms) or (0, 0)
        return max(-1, 1 - after / before) if before else 0

    def _is_cheaper_and_no_worse(self, entrant: Entrant) -> bool:
        return self._saving(entrant) > 0 and entrant.gain_on(self.current) >= -(self._margin or 0) / 2


def episodes_to_race(candidates: int, units: Sequence[Unit]) -> int:
    """About what a race needs to tell this many candidates apart, for one repeat."""
    return (candidates + 1) * min(len(cases_of(units)), max(_TELLING_CASES, len(units[0])))

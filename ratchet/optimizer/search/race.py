"""Races candidates on validation cases and drops the losers early (successive halving).

The winner's score is biased upward by having won, so it is never reported as a gain.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.config.optimize import OptimizeConfig
from ratchet.gating.trials import (
    Evaluator,
    OutOfBudget,
    Trials,
    Unit,
    cases_of,
    pair,
    spend,
    trials_in,
    usage,
    within,
)
from ratchet.optimizer.edits import Edit, size
from ratchet.spec import AgentSpec
from ratchet.stats.paired import differences

FEWEST_CASES = 8  # for a candidate's first rung
_ENOUGH_CASES = 16  # to tell candidates apart. Only a field of one or two starts with fewer.


@dataclass(frozen=True)
class Candidate:
    """An agent that may replace the current one."""

    spec: AgentSpec
    edits: tuple[Edit, ...] = ()  # from the current agent


@dataclass(frozen=True)
class Standing:
    """A candidate against the leader, on the units that both have run."""

    candidate: Candidate
    rank: tuple[float, ...]  # higher is better; the leader's is all zeros
    fixed: frozenset[int]  # positions of the units on which it did better

    @property
    def ahead(self) -> bool:
        return self.rank > (0,) * len(self.rank)


def _survivors(candidates: int) -> list[int]:
    """How many candidates run in each rung of the halving."""
    return [candidates, *(_survivors(math.ceil(candidates / 2)) if candidates > 2 else ())]


def _cost(candidates: int, first: int, most: int) -> int:
    """Cases run, the leader's included, if each rung doubles the cases of the one before."""
    sizes = [0, *(min(most, first << rung) for rung in range(len(_survivors(candidates))))]
    return sum(
        (count + 1) * (sizes[rung + 1] - sizes[rung]) for rung, count in enumerate(_survivors(candidates))
    )


def episodes_to_race(candidates: int, units: Sequence[Unit]) -> int:
    """What a race of this many candidates needs if its first rung is to tell them apart, for one repeat."""
    most = len(cases_of(units))
    return _cost(candidates, min(most, max(_ENOUGH_CASES, len(units[0]))), most)


async def race(
    evaluator: Evaluator,
    leader: Candidate,
    candidates: Sequence[Candidate],
    *,
    units: Sequence[Unit],
    episodes: int,
    config: OptimizeConfig,
    keep: int = 0,
) -> list[Standing]:
    """Standings, best first, for at most `episodes`. If these are too few, the last candidates sit out."""
    most, budget = len(cases_of(units)), episodes // evaluator.repeats
    fewest = min(most, max(FEWEST_CASES, len(units[0])))
    entrants = 0
    for count in range(1, len(candidates) + 1):
        if (_cost(count, fewest, most) if count <= 2 else episodes_to_race(count, units)) <= budget:
            entrants = count
    if not entrants:
        return []
    first = max(n for n in range(fewest, most + 1) if _cost(entrants, n, most) <= budget)
    running = list(candidates[:entrants])
    standings: list[Standing] = []
    for rung, count in enumerate(_survivors(entrants)):
        running, seen = running[:count], within(units, first << rung)
        specs = [candidate.spec for candidate in (leader, *running)]
        try:
            base, *arms = await evaluator.measure("validation", specs, cases_of(seen), keep=keep)
        except OutOfBudget:
            break
        results = [
            _standing(c, leader, (base, arm), seen, config) for c, arm in zip(running, arms, strict=True)
        ]
        standings[: len(running)] = sorted(results, key=lambda standing: standing.rank, reverse=True)
        running = [standing.candidate for standing in standings]
    return standings


def _standing(
    candidate: Candidate,
    leader: Candidate,
    arms: tuple[Trials, Trials],
    units: Sequence[Unit],
    config: OptimizeConfig,
) -> Standing:
    gains = differences([pair(*arms, unit) for unit in units]).low
    gain = round(float(gains.mean()), 9)
    fixed = frozenset(i for i, value in enumerate(gains) if value > 0)
    shorter = size(leader.spec) - size(candidate.spec)
    if config.margin is None:
        return Standing(candidate, (gain, shorter), fixed)
    before, after = spend(*(usage(trials_in(arm, cases_of(units))) for arm in arms)) or (0, 0)
    return Standing(candidate, (min(0, gain + config.margin / 2), before - after, gain), fixed)

"""Divides the cases and the budget among the three stages, before anything is spent."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite
from ratchet.gating import guardrails
from ratchet.gating.ledger import WORN_AFTER, Ledger, case_key
from ratchet.gating.sequential import HoldoutPlan
from ratchet.gating.trials import Unit, cases_of, units_of, within
from ratchet.optimizer.search.race import FEWEST_CASES
from ratchet.records import Split
from ratchet.spec import AgentSpec
from ratchet.splits import SPLITS, describe_leaks, leaks
from ratchet.stats.power import MOST_CASES, cases_to_settle, detectable_gain, fewest_for_margin
from ratchet.stats.sequential import schedule
from ratchet.text import plural

MOST_TRAIN = 60  # cases in a round
FEWEST_HOLDOUT = 5  # with fewer, even winning every case could be chance
_HOLDOUT_SHARE = 0.64  # of the budget, at most
_FEW_UNITS = 100  # in a whole suite, below which repeats are worth their cost
_FEW_REPEATS = 3
_RETRY_SHARE = 0.04  # of the holdout's episodes


@dataclass(frozen=True)
class Splits:
    """The cases that can be scored. Each split is in a random order."""

    train: list[Case]
    validation: list[Unit]
    holdout: list[Unit]  # without the worn ones, least looked at first
    must_pass: list[Case]
    repeats: int
    worn: int  # holdout units, whether or not they are used

    def default_budget(self, rounds: int) -> int:
        holdout = 2 * self.repeats * len(cases_of(self.holdout))
        if not self.validation:
            return self.reserve(self.holdout) + 2 * self.repeats
        validation = self.repeats * min(len(cases_of(self.validation)), 40)
        a_round = min(len(self.train), MOST_TRAIN) + 4 * validation
        search = max(rounds * a_round, int(holdout * (1 / _HOLDOUT_SHARE - 1)) + 2)
        return holdout + search + guardrails.reserve(self.must_pass)

    def holdout_for(self, episodes: int) -> list[Unit]:
        """As many holdout units as a budget covers, with enough left for a search."""
        usable = episodes - guardrails.reserve(self.must_pass)
        validation = self.repeats * min(len(cases_of(self.validation)), FEWEST_CASES)
        search = min(len(self.train), FEWEST_CASES) + 2 * validation
        most = _HOLDOUT_SHARE if self.validation else 1  # without validation cases there is no search
        share = min(usable * most, (usable - search) / (1 + _RETRY_SHARE))
        units = within(self.holdout, int(share / 2 / self.repeats))
        if len(units) < FEWEST_HOLDOUT:
            smallest = 2 * self.repeats * len(cases_of(self.holdout[:FEWEST_HOLDOUT]))
            least = max(smallest / most, smallest * (1 + _RETRY_SHARE) + search) + episodes - usable
            raise RatchetError(
                f"A budget of {plural(episodes, 'episode')} could not show any gain. Allow at least "
                f"{int(least) + 1}; the whole holdout takes about {self.default_budget(1):,}."
            )
        return units

    def reserve(self, holdout: Sequence[Unit]) -> int:
        """The episodes that the search must leave."""
        episodes = 2 * self.repeats * len(cases_of(holdout))
        return int(episodes * (1 + _RETRY_SHARE)) + guardrails.reserve(self.must_pass)


def all_held_out(suite: Suite, spec: AgentSpec, budget: int | None) -> Suite:
    """The suite for a change that was learnt elsewhere. Few cases are repeated, unless nothing is sampled."""
    cases = [replace(case, split="holdout") for case in suite.cases]
    repeats = suite.repeats
    chosen = "repeats" in suite.config.model_fields_set
    if not chosen and len(units_of(cases)) < _FEW_UNITS and spec.params.get("temperature") != 0:
        affordable = budget / (2 * len(cases) * (1 + _RETRY_SHARE)) if budget else _FEW_REPEATS
        repeats = max(1, min(_FEW_REPEATS, int(affordable)))
    config = suite.config.model_copy(update={"repeats": repeats})
    return Suite(suite.project, suite.name, config, cases, suite.warnings)


def scored_units(suite: Suite, split: Split) -> list[Unit]:
    """The split's units that can be scored, without the near-duplicates of an earlier split's."""
    leaked = {case.id for case, _ in leaks(suite.cases)}
    return units_of(c for c in suite.cases if c.split == split and c.id not in leaked and suite.scorers(c))


def split(suite: Suite, ledger: Ledger, *, look_id: str, seed: int, use_worn: bool) -> Splits:
    order = random.Random(seed)
    by_split = (scored_units(suite, name) for name in SPLITS)
    train, validation, holdout = (order.sample(units, len(units)) for units in by_split)
    if not train or not validation or len(holdout) < FEWEST_HOLDOUT:
        raise RatchetError(
            f"Suite {suite.name} has {len(train)} train, {len(validation)} validation and {len(holdout)} "
            f"holdout {noun([*train, *validation, *holdout])}s that can be scored. Optimizing needs at least "
            f"1, 1 and {FEWEST_HOLDOUT}, and works best with 100 or more in all. Add different cases with an "
            f"expected answer to {suite.config.cases}. {describe_leaks(suite.cases) or ''}".strip()
        )
    usable, worn = _unworn(suite, holdout, ledger.counts(besides=look_id), use_worn=use_worn)
    return Splits(cases_of(train), validation, usable, _must_pass(suite), repeats=suite.repeats, worn=worn)


def without_search(suite: Suite, units: Sequence[Unit], counts: Counter[str], *, use_worn: bool) -> Splits:
    """For a change that is made already, so that the whole budget goes to its test."""
    if len(units) < FEWEST_HOLDOUT:
        raise RatchetError(
            f"Only {plural(len(units), f'held-out {noun(units)}')} can be tested, and a verdict takes "
            f"{FEWEST_HOLDOUT}. Add different cases to {suite.config.cases}."
        )
    usable, worn = _unworn(suite, units, counts, use_worn=use_worn)
    return Splits([], [], usable, _must_pass(suite), repeats=suite.repeats, worn=worn)


def look_at(
    splits: Splits, units: Sequence[Unit], suite: Suite, *, look_id: str, use_worn: bool
) -> HoldoutPlan:
    return HoldoutPlan(
        look_id=look_id,
        suite=suite.name,
        units=units,
        config=suite.project.config.optimize,
        must_pass=splits.must_pass,
        spare=cases_of([*scored_units(suite, "train"), *scored_units(suite, "validation")]),
        max_errored=suite.project.config.max_errored,
        override=use_worn and splits.worn > 0,
    )


def _must_pass(suite: Suite) -> list[Case]:
    return [case for case in suite.cases if case.must_pass and suite.scorers(case)]


def noun(units: Sequence[Unit]) -> str:
    """What a test of these units counts."""
    return "group" if any(len(unit) > 1 for unit in units) else "case"


def _unworn(
    suite: Suite, holdout: Sequence[Unit], counts: Counter[str], *, use_worn: bool
) -> tuple[list[Unit], int]:
    """The units that may be tested, least looked at first, and how many are worn."""
    for tag in suite.project.config.optimize.guardrails.tags:
        if not any(tag in case.tags for case in cases_of(holdout)):
            raise RatchetError(
                f"ratchet.yaml: optimize.guardrails.tags names {tag!r}, which no holdout case has."
            )

    def looks(unit: Unit) -> int:
        return max(counts[case_key(case)] for case in unit)

    fresh = [unit for unit in holdout if looks(unit) < WORN_AFTER]
    worn = len(holdout) - len(fresh)
    if worn and not use_worn and len(fresh) < min(20, max(worn, FEWEST_HOLDOUT)):
        raise RatchetError(
            f"The holdout is worn out: {worn} of its {len(holdout)} cases have had {WORN_AFTER} looks, and "
            f"each look adds to the risk of accepting noise. Add fresh cases to {suite.config.cases}, "
            "or pass --use-worn-holdout."
        )
    return sorted(holdout if use_worn else fresh, key=looks), worn


def power_advice(holdout: Sequence[Unit], margin: float | None) -> str:
    """What the test can show. Refuses a margin that it cannot."""
    units = len(holdout)
    cases, level = plural(units, f"held-out {noun(holdout)}"), schedule(units)[units]
    if margin is not None:
        if units < (fewest := fewest_for_margin(margin, level)):
            raise RatchetError(
                f"With {cases}, not even identical answers could show a loss under {_points(margin)}; "
                f"that takes {fewest}. Add cases, raise the budget or widen optimize.margin."
            )
        noisy = cases_to_settle(np.repeat([-1.0, 0.0, 1.0], [1, 18, 1]), margin, level) or MOST_CASES
        return (
            f"With {cases}: showing a loss under {_points(margin)} takes {fewest} if the agents always "
            f"agree, and about {noisy:,} if they differ on 10% of cases."
        )
    if (gain := detectable_gain(units, alpha=level)) is None:
        return f"With {cases}, only a patch that fixes nearly all of them can pass."
    return (
        f"With {cases}, the test finds a true gain of {gain * 100:.0f} points about 4 times in 5, if the "
        f"agents differ on {max(0.2, gain):.0%} of cases. Smaller gains will often be inconclusive."
    )


def _points(share: float) -> str:
    return "1 point" if share == 0.01 else f"{share * 100:g} points"

"""Divides the cases and the budget among the three stages, before anything is spent."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.cases import Case
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite
from ratchet.gating import guardrails
from ratchet.gating.design import (
    FEWEST_HOLDOUT,
    RETRY_SHARE,
    BudgetTooSmall,
    affordable,
    episodes_for,
    must_pass_cases,
    noun,
    scored_units,
    unworn,
)
from ratchet.gating.ledger import Ledger
from ratchet.gating.trials import Unit, cases_of, within
from ratchet.optimizer.search.race import FEWEST_CASES
from ratchet.splits import SPLITS, describe_leaks

MOST_TRAIN = 60  # cases in a round
_HOLDOUT_SHARE = 0.64  # of the budget, at most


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
        if not self.validation:
            return affordable(self.holdout, episodes, self.repeats, self.must_pass)
        usable = episodes - guardrails.reserve(self.must_pass)
        validation = self.repeats * min(len(cases_of(self.validation)), FEWEST_CASES)
        search = min(len(self.train), FEWEST_CASES) + 2 * validation
        share = min(usable * _HOLDOUT_SHARE, (usable - search) / (1 + RETRY_SHARE))
        units = within(self.holdout, int(share / 2 / self.repeats))
        if len(units) < FEWEST_HOLDOUT:
            smallest = 2 * self.repeats * len(cases_of(self.holdout[:FEWEST_HOLDOUT]))
            least = max(smallest / _HOLDOUT_SHARE, smallest * (1 + RETRY_SHARE) + search) + episodes - usable
            raise BudgetTooSmall(episodes, int(least) + 1, self.default_budget(1))
        return units

    def reserve(self, holdout: Sequence[Unit]) -> int:
        """The episodes that the search must leave."""
        return episodes_for(holdout, self.repeats, self.must_pass)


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
    usable, worn = unworn(suite, holdout, ledger.counts(besides=look_id), use_worn=use_worn)
    return Splits(
        cases_of(train), validation, usable, must_pass_cases(suite), repeats=suite.repeats, worn=worn
    )


def without_search(suite: Suite, units: Sequence[Unit], counts: Counter[str], *, use_worn: bool) -> Splits:
    """For a change that is not raced, so that the whole budget goes to its test."""
    usable, worn = unworn(suite, units, counts, use_worn=use_worn)
    return Splits([], [], usable, must_pass_cases(suite), repeats=suite.repeats, worn=worn)

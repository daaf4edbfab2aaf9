"""The design of a look at a suite's holdout: which cases, how many episodes, and what it can show."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite
from ratchet.gating import guardrails
from ratchet.gating.holdout import HoldoutPlan
from ratchet.gating.ledger import WORN_AFTER, case_key
from ratchet.gating.trials import Unit, cases_of, units_of, within
from ratchet.records import Split
from ratchet.spec import AgentSpec
from ratchet.splits import leaks
from ratchet.stats.power import MOST_CASES, cases_to_settle, detectable_gain, fewest_for_margin
from ratchet.stats.sequential import schedule
from ratchet.text import money, plural

FEWEST_HOLDOUT = 5  # with fewer, even winning every case could be chance
RETRY_SHARE = 0.04  # of the holdout's episodes
_FEW_UNITS = 100  # in a whole suite, below which repeats are worth their cost
_FEW_REPEATS = 3
_ROUNDING = 1.05  # so that an amount is still enough when it is shown with two digits


class BudgetTooSmall(RatchetError):
    """The counts are of episodes."""

    def __init__(self, given: int, least: int, whole: int) -> None:
        super().__init__(
            f"A budget of {plural(given, 'episode')} could not show any gain. Allow at least {least}; "
            f"the whole holdout takes about {whole:,}."
        )
        self.least, self.whole = least, whole

    def in_money(self, each: float, besides: float = 0.0) -> RatchetError:
        """For a budget that came from a cost limit. `each` is the cost of an episode."""
        least, whole = (money(_ROUNDING * (n * each + besides), 2) for n in (self.least, self.whole))
        return RatchetError(
            f"The cost limit is too low to show any gain. Allow about --max-cost {least}; "
            f"the whole holdout takes about {whole}."
        )


def all_held_out(suite: Suite, spec: AgentSpec, budget: int | None) -> Suite:
    """The suite for a change that was learnt elsewhere. Few cases are repeated, unless nothing is sampled."""
    cases = [replace(case, split="holdout") for case in suite.cases]
    repeats = suite.repeats
    chosen = "repeats" in suite.config.model_fields_set
    if not chosen and len(units_of(cases)) < _FEW_UNITS and spec.params.get("temperature") != 0:
        affordable = budget / (2 * len(cases) * (1 + RETRY_SHARE)) if budget else _FEW_REPEATS
        repeats = max(1, min(_FEW_REPEATS, int(affordable)))
    config = suite.config.model_copy(update={"repeats": repeats})
    return Suite(suite.project, suite.name, config, cases, suite.warnings)


def scored_units(suite: Suite, split: Split) -> list[Unit]:
    """The split's units that can be scored, without the near-duplicates of an earlier split's."""
    leaked = {case.id for case, _ in leaks(suite.cases)}
    return units_of(c for c in suite.cases if c.split == split and c.id not in leaked and suite.scorers(c))


def look_at(suite: Suite, units: Sequence[Unit], *, look_id: str, override: bool) -> HoldoutPlan:
    return HoldoutPlan(
        look_id=look_id,
        suite=suite.name,
        units=units,
        config=suite.project.config.optimize,
        holdout=[case for case in suite.cases if case.split == "holdout"],
        must_pass=must_pass_cases(suite),
        spare=cases_of([*scored_units(suite, "train"), *scored_units(suite, "validation")]),
        max_errored=suite.project.config.max_errored,
        override=override,
    )


def episodes_for(units: Sequence[Unit], repeats: int, must_pass: Sequence[Case]) -> int:
    """What a look at these units takes, with its retries and its guardrails."""
    return int(2 * repeats * len(cases_of(units)) * (1 + RETRY_SHARE)) + guardrails.reserve(must_pass)


def affordable(
    units: Sequence[Unit], episodes: int, repeats: int, must_pass: Sequence[Case], extra: int = 0
) -> list[Unit]:
    """The leading units that a budget covers with `extra` episodes to spare, if they are enough."""
    usable = (episodes - extra - guardrails.reserve(must_pass)) / (1 + RETRY_SHARE)
    if len(taken := within(units, int(usable / 2 / repeats))) < FEWEST_HOLDOUT:
        least, whole = (
            episodes_for(part, repeats, must_pass) + extra + 1 for part in (units[:FEWEST_HOLDOUT], units)
        )
        raise BudgetTooSmall(episodes, least, whole)
    return taken


def must_pass_cases(suite: Suite) -> list[Case]:
    return [case for case in suite.cases if case.must_pass and suite.scorers(case)]


def noun(units: Sequence[Unit], unit: str = "case") -> str:
    """What a test of these units counts."""
    return "group" if any(len(cases) > 1 for cases in units) else unit


def unworn(
    suite: Suite, holdout: Sequence[Unit], counts: Counter[str], *, use_worn: bool
) -> tuple[list[Unit], int]:
    """`least_worn`, for a suite whose guardrails these units can check."""
    found = least_worn(holdout, counts, use_worn=use_worn, source=suite.config.cases)
    for tag in suite.project.config.optimize.guardrails.tags:
        if not any(tag in case.tags for case in cases_of(holdout)):
            raise RatchetError(
                f"ratchet.yaml: optimize.guardrails.tags names {tag!r}, which no holdout case has."
            )
    return found


def least_worn(
    holdout: Sequence[Unit], counts: Counter[str], *, use_worn: bool, source: str, unit: str = "case"
) -> tuple[list[Unit], int]:
    """The units that may be tested, least looked at first, and how many are worn."""
    if len(holdout) < FEWEST_HOLDOUT:
        raise RatchetError(
            f"Only {plural(len(holdout), f'held-out {noun(holdout, unit)}')} can be tested, and a verdict "
            f"takes {FEWEST_HOLDOUT}. Add different {unit}s to {source}."
        )

    def looks(cases: Unit) -> int:
        return max(counts[case_key(case)] for case in cases)

    fresh = [cases for cases in holdout if looks(cases) < WORN_AFTER]
    worn = len(holdout) - len(fresh)
    if worn and not use_worn and len(fresh) < min(20, max(worn, FEWEST_HOLDOUT)):
        raise RatchetError(
            f"The holdout is worn out: {worn} of its {len(holdout)} {unit}s have had {WORN_AFTER} looks, and "
            f"each look adds to the risk of accepting noise. Add fresh {unit}s to {source}, "
            "or pass --use-worn-holdout."
        )
    return sorted(holdout if use_worn else fresh, key=looks), worn


def worn_note(worn: int, use_worn: bool, noun: str = "holdout case") -> str:
    return f"{plural(worn, f'worn {noun}')} {'used by override' if use_worn else 'left out'}."


def power_advice(holdout: Sequence[Unit], margin: float | None, unit: str = "case") -> str:
    """What the test can show. Refuses a margin that it cannot."""
    units = len(holdout)
    cases, level = plural(units, f"held-out {noun(holdout, unit)}"), schedule(units)[units]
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

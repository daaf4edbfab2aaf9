"""How each tag, expected label and expected tool fared in a holdout test."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ratchet.gating.holdout import HoldoutTest
from ratchet.gating.trials import Evaluator, OutOfBudget, Stage, Unit, cases_of, pair, units_of
from ratchet.slices import slices_of
from ratchet.stats.paired import Pair, differences, rates
from ratchet.stats.slice_drops import Slice, compare_slices, could_be_worse

_ENOUGH = 20  # units of a slice that, with no net loss among them, need no more
_RARE = 15  # a slice that has collapsed is filled up to this many units


class _Units(NamedTuple):
    """Of one slice."""

    planned: list[Unit]
    spare: list[Unit]


def compare(test: HoldoutTest) -> list[Slice]:
    """On every case that was run."""
    pairs = {name: _pairs(test, [*units.planned, *units.spare]) for name, units in _slices(test).items()}
    return compare_slices({name: run for name, run in pairs.items() if run}, test.plan.config.margin or 0)


async def complete(evaluator: Evaluator, test: HoldoutTest) -> None:
    """Run more of each slice that is in doubt, so that neither an early stop nor its rarity hides a class.

    First come its other holdout cases. If it is small and has collapsed, so do its cases in the other splits,
    as far as the budget allows. Those can only block a change, so it does not matter who has seen them.
    """
    slices = [units for units in _slices(test).values() if could_be_worse(sum(map(len, units)))]
    in_doubt = [units.planned for units in slices if not _is_settled(_pairs(test, units.planned))]
    await _run(evaluator, test, "holdout", in_doubt)
    collapsed = [units for units in slices if _has_collapsed(_pairs(test, units.planned))]
    with suppress(OutOfBudget):
        for units in collapsed:
            for unit in units.spare[: max(0, _RARE - len(units.planned))]:
                await _run(evaluator, test, "guard", [[unit]])


def _is_settled(run: Sequence[Pair]) -> bool:
    gain = differences(run).low.sum()
    return bool(gain > 0 or (gain == 0 and len(run) >= _ENOUGH))


def _has_collapsed(run: Sequence[Pair]) -> bool:
    """It lost over half of its passes, in more than one unit."""
    before, after = rates(run)
    return (after or 0) < (before or 0) / 2 and differences(run).losses > 1


async def _run(evaluator: Evaluator, test: HoldoutTest, stage: Stage, slices: Iterable[list[Unit]]) -> None:
    cases = {case.id: case for units in slices for case in cases_of(units) if case.id not in test.base}
    base, new = await evaluator.measure(stage, [test.base_spec, test.new_spec], list(cases.values()))
    test.base |= base
    test.new |= new


def _slices(test: HoldoutTest) -> dict[str, _Units]:
    spare = {case.id for case in test.plan.spare}
    return {
        name: _Units(
            units_of(case for case in cases if case.id not in spare),
            units_of(case for case in cases if case.id in spare),
        )
        for name, cases in slices_of([*cases_of(test.plan.units), *test.plan.spare]).items()
    }


def _pairs(test: HoldoutTest, units: list[Unit]) -> list[Pair]:
    run = ([case for case in unit if case.id in test.base] for unit in units)
    return [pair(test.base, test.new, unit) for unit in run if unit]

"""Whether a tag, label, tool or group has broken since the baseline, whatever the mean did."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from ratchet.evalsets.running.run_checks import Check
from ratchet.gating.ci.build import Counts, Fresh
from ratchet.gating.ci.drops import Drop
from ratchet.stats.slice_drops import Slice
from ratchet.text import listed, plural, shorten

ALPHA = 0.001  # shared among the slices. It is strict because every later build meets the same baseline.
_FEWEST_ROUNDS = 9
_FEWEST_LOST = 4  # cases, of a slice that has collapsed


class _Fall(NamedTuple):
    """Pass rates."""

    before: float
    after: float
    cases: int

    @classmethod
    def of(cls, drop: Drop, cases: Iterable[str]) -> "_Fall":
        rates = [drop.rates[case] for case in cases if case in drop.rates]
        if not rates:
            return cls(0, 0, 0)
        return cls(fmean(old for old, _ in rates), fmean(new for _, new in rates), len(rates))

    @property
    def size(self) -> float:
        return self.before - self.after

    @property
    def is_collapse(self) -> bool:
        return self.after <= self.before / 2 and round(self.size * self.cases, 9) >= _FEWEST_LOST

    @property
    def is_wiped_out(self) -> bool:
        return self.is_collapse and self.after <= self.before / 4


async def check_slices(
    slices: Mapping[str, Sequence[str]], tested: Sequence[Slice], before: Counts, counts: Counts, fresh: Fresh
) -> Check | None:
    """A slice that is `worse` in `tested`, or lost half of its passes, runs again. None if there is none.

    It is broken once all its episodes differ from the baseline's beyond chance, case by case. It is cleared
    if the fresh ones make up half of its drop. One that stays wiped out, but unproven, is not judged.
    """
    first, worse = Drop(before, counts), {one.name for one in tested if one.worse}
    falls = {name: _Fall.of(first, cases) for name, cases in slices.items()}
    falls = {name: fall for name, fall in falls.items() if fall.cases >= _FEWEST_LOST}
    suspects = doubted = [name for name, fall in falls.items() if name in worse or fall.is_collapse]
    if not suspects:
        return None
    members = {name: [case for case in slices[name] if case in first.rates] for name in suspects}
    again = {
        c: counts[c]._replace(passed=0, failed=0, errored=0) for cases in members.values() for c in cases
    }

    level = ALPHA / len(falls)
    # A case that passed once, and has failed n times since, leaves a chance of 1 in n + 1.
    rounds = max(_FEWEST_ROUNDS, math.ceil(level ** (-1 / _FEWEST_LOST)) - 1)

    def is_broken(name: str) -> bool:
        every = {case: counts[case].plus(again[case]) for case in members[name]}
        return Drop({case: before[case] for case in every}, every).p_unchanged <= level

    for _ in range(rounds):
        wanted = list(dict.fromkeys(case for name in doubted for case in members[name]))
        again |= {case: again[case].plus(more) for case, more in (await fresh(wanted)).items()}
        strict, scored = Drop(before, again, strict=True), Drop(before, again)
        doubted = [name for name in doubted if _Fall.of(strict, members[name]).size > falls[name].size / 2]
        shown = [name for name in doubted if _Fall.of(scored, members[name]).size > falls[name].size / 2]
        if broken := list(filter(is_broken, shown)):
            return Check("slices", "failed", f"Broken, and again on fresh episodes: {_told(broken, falls)}.")
        if not doubted:
            break
    if erroring := [name for name in doubted if name not in shown]:
        return Check("slices", "unjudged", f"Errored when tried again: {_told(erroring, falls)}.")
    if fallen := [name for name in doubted if _Fall.of(scored, members[name]).is_wiped_out]:
        why = "but the baseline may have been lucky. Save one with more --repeats, before the change"
        return Check("slices", "unjudged", f"Down again on fresh episodes, {why}: {_told(fallen, falls)}.")
    return Check("slices", "passed", f"Fresh episodes did not confirm the drop in {_told(suspects, falls)}.")


def _told(names: Sequence[str], falls: Mapping[str, _Fall]) -> str:
    def told(name: str) -> str:
        before, after, cases = falls[name]
        return f"{shorten(name, 60)} ({before:.0%} to {after:.0%} on {plural(cases, 'case')})"

    return listed(names, 5, told)

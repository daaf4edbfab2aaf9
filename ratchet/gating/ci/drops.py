"""Whether a run is worse than its baseline. A drop counts only if it comes back on fresh episodes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal

from ratchet.errors import CannotJudge
from ratchet.evalsets.running.run_checks import Check
from ratchet.gating.ci.build import Counts, Fresh, Names
from ratchet.stats.bounded import p_greater
from ratchet.stats.paired import Pair, differences, mean
from ratchet.stats.pairing import by_unit
from ratchet.stats.regression import LARGE_DROP, detectable_drop, p_unchanged
from ratchet.stats.slice_drops import Slice, compare_slices
from ratchet.stats.summary import CaseCounts
from ratchet.text import listed, plural

# The first test asks whether the drop is wider than a few cases. The second asks whether the baseline was
# just lucky, and is strict because every later build meets that same draw.
ALPHA = 0.05
CONFIRM_ALPHA = 0.005
BOTH_ALPHA = 0.02  # a single test at this level is about as hard to pass as the two together
CONFIRM_ROUNDS = 5
GIVE_UP_ABOVE = 0.3
FEWEST_UNITS = 5  # with fewer, no result reaches ALPHA
HUGE_DROP = 0.25  # never green if fresh episodes show it again, significant or not
ERROR_RETRIES = 2
_RETRIED_AT_ONCE = 16  # fewer than the errors in a row that stop a run


class Drop:
    """The change from one set of counts to another. Errored episodes are left out, or with `strict` fail."""

    def __init__(self, before: Counts, after: Counts, *, strict: bool = False) -> None:
        def scores(counts: CaseCounts) -> list[float]:
            return [1.0] * counts.passed + [0.0] * (counts.failed + (counts.errored if strict else 0))

        both = {case: (scores(before[case]), scores(after[case])) for case in before if case in after}
        self._scores = {case: arms for case, arms in both.items() if all(arms)}
        self.rates = {case: (fmean(old), fmean(new)) for case, (old, new) in self._scores.items()}
        self._after = after

    def units(self, cases: Iterable[str]) -> list[Pair]:
        """Those that these cases form."""
        return by_unit((self._after[c].unit, Pair(*self._scores[c])) for c in cases if c in self._scores)

    def slices(self, members: Mapping[str, Iterable[str]]) -> list[Slice]:
        """`members` has the cases of each."""
        return compare_slices(
            {name: units for name, cases in members.items() if (units := self.units(cases))}
        )

    @cached_property
    def _all_units(self) -> list[Pair]:
        return self.units(self._scores)

    @cached_property
    def differences(self) -> list[float]:
        """By unit."""
        return list(differences(self._all_units).seen.tolist())

    @property
    def delta(self) -> float:
        return fmean(self.differences)

    @property
    def size(self) -> float:
        """By unit or by case, whichever is larger: one large group is a single unit."""
        if not self.rates:
            return 0.0
        return round(max(-self.delta, fmean(old - new for old, new in self.rates.values())), 9)

    @cached_property
    def p_value(self) -> float:
        """One-sided, with the unit as the sample."""
        return p_greater([-difference for difference in self.differences])

    @property
    def p_unchanged(self) -> float:
        """One-sided, within cases."""
        return p_unchanged(
            (old.count(1), len(old), new.count(1), len(new)) for old, new in self._scores.values()
        )

    @property
    def suspect(self) -> bool:
        return self.p_value <= ALPHA or self.size > LARGE_DROP

    @property
    def blind(self) -> bool:
        """Whether the test would have missed the loss of every pass that the baseline had."""
        baseline = [mean(unit.base) or 0 for unit in self._all_units]
        if len(baseline) < FEWEST_UNITS:
            return True
        return fmean(baseline) > LARGE_DROP and p_greater(baseline) > ALPHA

    @property
    def worse(self) -> list[str]:
        """Case ids, the largest drop first."""
        changes = {case: new - old for case, (old, new) in self.rates.items() if new < old}
        return sorted(changes, key=changes.__getitem__)


@dataclass
class Regression:
    """A run against its baseline.

    `blind`: even a collapse would not have shown. `narrow`: a large drop came back, but in too few units to
    be significant. `errors`: there is a drop only if errored episodes count as failures.
    """

    drop: Drop
    finding: Literal["none", "confirmed", "blind", "narrow", "errors"] = "none"
    fresh_episodes: int = 0
    erroring: list[str] = field(default_factory=list)  # case ids

    @property
    def detectable_drop(self) -> float | None:
        return detectable_drop(self.drop.differences, BOTH_ALPHA)


async def retry_errors(
    before: Counts, counts: Counts, fresh: Fresh, unscorable: Collection[str] = ()
) -> tuple[Counts, list[str]]:
    """Run again the cases whose errors are new. Gives the counts, and the cases that errored every time.

    A retry takes the place of an outage. It does not in `unscorable` cases, where the answer broke a scorer:
    that would give the agent a second chance.
    """
    mended = dict(counts)
    erroring = [case for case in before if counts[case].errored and not before[case].errored]
    for _ in range(ERROR_RETRIES):
        retries: dict[str, CaseCounts] = {}
        for start in range(0, len(erroring), _RETRIED_AT_ONCE):
            retries |= await fresh(erroring[start : start + _RETRIED_AT_ONCE])
        erroring = [case for case in erroring if retries[case].errored]
        for case, retry in retries.items():
            if not retry.errored and case not in unscorable:
                mended[case] = counts[case].plus(retry)._replace(errored=0)
    return mended, erroring


def check_new_errors(erroring: list[str], before: Counts, counts: Counts, names: Names = listed) -> Check:
    """They stop the build if as many new failures would."""
    lost = Drop(
        before, {case: counts[case] if case in erroring else before[case] for case in before}, strict=True
    )
    message = (
        f"{plural(len(erroring), 'case')} had no error in the baseline, but errored now and on each of "
        f"{ERROR_RETRIES} retries: {names(erroring)}."
    )
    if lost.suspect:
        return Check("new-errors", "unjudged", f"{message} As failures, they would be a regression.")
    return Check("new-errors", "passed", f"{message} As failures, they would be too few for a regression.")


async def find_regression(before: Counts, counts: Counts, fresh: Fresh, max_errored: float) -> Regression:
    """A run is red only for its scored episodes, and green only if it also is with errors as failures."""
    drop, strict = Drop(before, counts), Drop(before, counts, strict=True)
    if not drop.rates:
        raise CannotJudge("No case was scored both in this run and in the baseline.")
    found = Regression(drop, "blind" if drop.blind else "none")
    if drop.blind or not (drop.suspect or strict.suspect):
        return found
    # Every case runs again, not just those that fell: they were picked for a lucky pass in the baseline.
    after = {case: CaseCounts(counts[case].unit, 0, 0, 0, 0) for case in strict.rates}
    unconfirmed = f"The pass rate fell by {max(drop.size, strict.size) * 100:.1f} points, but that"
    for _ in range(CONFIRM_ROUNDS):
        try:
            after |= {case: after[case].plus(more) for case, more in (await fresh(list(after))).items()}
        except CannotJudge as stop:
            raise CannotJudge(f"{unconfirmed} could not be confirmed. {stop}") from None
        found.fresh_episodes += len(after)
        lost = found.fresh_episodes - sum(case.passed + case.failed for case in after.values())
        if lost > max_errored * found.fresh_episodes:
            episodes = plural(found.fresh_episodes, "fresh episode")
            raise CannotJudge(f"{unconfirmed} could not be confirmed: {lost:,} of {episodes} errored.")
        again, strict_again = Drop(before, after), Drop(before, after, strict=True)
        p_value, p_strict = again.p_unchanged, strict_again.p_unchanged
        deciding = p_value if drop.p_value <= ALPHA else min(p_value, p_strict)
        if deciding <= CONFIRM_ALPHA or min(p_value, p_strict) > GIVE_UP_ABOVE:
            break
    found.erroring = [case for case in after if after[case].errored]
    if drop.p_value <= ALPHA and p_value <= CONFIRM_ALPHA:
        found.finding = "confirmed"
    elif drop.size > LARGE_DROP and (p_value <= CONFIRM_ALPHA or again.size >= HUGE_DROP):
        found.finding = "narrow"
    elif found.erroring and p_strict <= CONFIRM_ALPHA:
        found.finding = "errors"
    return found


def check_regression(found: Regression, names: Names = listed, remedy: str = "Add cases.") -> Check:
    """`remedy` says how to get more units."""
    drop = found.drop
    units = plural(len(drop.differences), "case" if len(drop.differences) == len(drop.rates) else "group")
    change = f"{drop.delta * 100:+.1f} points on {units} (one-sided p = {drop.p_value:.2g})"
    episodes = plural(found.fresh_episodes, "fresh episode")
    worse = f" Worse: {names(drop.worse)}." if drop.worse else ""
    if found.finding == "confirmed":
        return Check("baseline", "failed", f"Regression: {change}, confirmed on {episodes}.{worse}")
    if found.finding == "none":
        doubt = f", which {episodes} did not confirm" if found.fresh_episodes else ""
        return Check("baseline", "passed", f"No regression found: {change}{doubt}.")
    why = {
        "blind": f"With so few, even the loss of every pass would not be significant. {remedy}{worse}",
        "narrow": f"The drop came back on {episodes}, but too few fell for it to be significant. "
        f"{remedy}{worse}",
        "errors": f"With errored episodes as failures it is a regression, and the errors came back on "
        f"{episodes}: {names(found.erroring)}. Fix their cause.",
    }
    return Check("baseline", "unjudged", f"{change}. {why[found.finding]}")

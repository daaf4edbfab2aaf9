"""Two agents on the same cases, tested once."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from ratchet.stats.bounded import Floats, lower_bound, p_greater, upper_bound
from ratchet.stats.rates import Interval

Verdict = Literal["better", "worse", "inconclusive", "invalid", "equivalent"]


class Pair(NamedTuple):
    """One unit's scores, 0 to 1, for each of its episodes in each arm. None is an errored episode."""

    base: Sequence[float | None]
    new: Sequence[float | None]


class Differences(NamedTuple):
    """New minus base, per unit. `low` and `high` score errored episodes against and for the new agent."""

    seen: Floats  # errored episodes left out, and units with nothing else
    low: Floats
    high: Floats
    errored: float  # the share of episodes, in the arm with more

    @property
    def delta(self) -> float | None:
        return float(self.seen.mean()) if len(self.seen) else None

    @property
    def wins(self) -> int:
        return int((self.seen > 0).sum())

    @property
    def losses(self) -> int:
        return int((self.seen < 0).sum())

    def interval(self, alpha: float) -> Interval:
        """Each end is wrong with a chance of at most `alpha`."""
        return lower_bound(self.low, alpha), upper_bound(self.high, alpha)


def mean(scores: Sequence[float | None]) -> float | None:
    """Errored episodes aside; None if there are no others."""
    known = [score for score in scores if score is not None]
    return sum(known) / len(known) if known else None


def difference(pair: Pair) -> float | None:
    """New minus base, errored episodes aside; None if an arm has no others."""
    base, new = mean(pair.base), mean(pair.new)
    return None if base is None or new is None else round(new - base, 12)


class _Arm:
    """One arm's scores, summed for each unit."""

    def __init__(self, units: Sequence[Sequence[float | None]]) -> None:
        scores = np.array([score for unit in units for score in unit], dtype=float)  # None becomes NaN
        self.episodes = np.array([len(unit) for unit in units], dtype=int)
        unit_of = np.repeat(np.arange(len(units)), self.episodes)
        self.total = np.bincount(unit_of, np.nan_to_num(scores), len(units))
        self.errored = np.bincount(unit_of, np.isnan(scores), len(units))

    def mean(self, errored: float) -> Floats:
        """With errored episodes given this score."""
        return np.asarray((self.total + errored * self.errored) / self.episodes)


def _arms(pairs: Sequence[Pair]) -> tuple[_Arm, _Arm]:
    return _Arm([pair.base for pair in pairs]), _Arm([pair.new for pair in pairs])


def _seen(base: _Arm, new: _Arm) -> list[Floats]:
    """Each arm's means without its errored episodes, for the units in which both have others."""
    whole = (base.errored < base.episodes) & (new.errored < new.episodes)
    return [arm.total[whole] / (arm.episodes - arm.errored)[whole] for arm in (base, new)]


def rates(pairs: Sequence[Pair]) -> tuple[float | None, float | None]:
    """Each arm's mean over the units that `delta` covers, so that they differ by exactly `delta`."""
    base, new = _seen(*_arms(pairs))
    return (fmean(base), fmean(new)) if len(base) else (None, None)


def differences(pairs: Sequence[Pair]) -> Differences:
    base, new = _arms(pairs)
    before, after = _seen(base, new)
    return Differences(
        np.round(after - before, 12),
        new.mean(errored=0) - base.mean(errored=1),
        new.mean(errored=1) - base.mean(errored=0),
        max(float(arm.errored.sum() / max(1, arm.episodes.sum())) for arm in (base, new)),
    )


def _verdict(interval: Interval, margin: float | None = None) -> Verdict:
    """The verdict is read off the interval, so the two cannot disagree."""
    if interval[0] > 0:
        return "better"
    if margin is not None and interval[0] > -margin:
        return "equivalent"
    return "worse" if interval[1] < 0 else "inconclusive"


@dataclass(frozen=True)
class Paired:
    verdict: Verdict
    cases: int
    wins: int
    losses: int
    delta: float | None
    interval: Interval | None  # 95%, unless `alpha` was changed
    p_value: float | None  # two-sided
    method: str


def compare_pairs(
    pairs: Sequence[Pair], max_errored: float = 0.05, margin: float | None = None, alpha: float = 0.025
) -> Paired:
    """The interval, the p-value and so the verdict hold however the errored episodes would have gone."""
    found = differences(pairs)
    single = all(len(arm) == 1 and arm[0] in (0, 1, None) for pair in pairs for arm in pair)
    method = "exact McNemar" if single else "Gaffke's bounded mean"
    counts = len(pairs), found.wins, found.losses
    if found.delta is None:
        return Paired("invalid", *counts, None, None, None, method)
    interval = found.interval(alpha)
    p_value = min(1.0, 2 * p_greater(found.low), 2 * p_greater(-found.high))
    verdict = "invalid" if found.errored > max_errored else _verdict(interval, margin)
    return Paired(verdict, *counts, found.delta, interval, p_value, method)

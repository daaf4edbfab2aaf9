"""Whether something is more common in failures than in passes, and false-discovery control."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ratchet.stats.rates import wilson

FALSE_DISCOVERY_RATE = 0.05


class Share(NamedTuple):
    """`count` of `total`. Both may be fractions: an episode weighs 1/n when its case has n episodes."""

    count: float
    total: float

    @property
    def rate(self) -> float:
        return self.count / self.total if self.total else 0.0


def p_more_common(failed: Share, passed: Share) -> float:
    """Fisher's exact test, one-sided, continued to fractional counts.

    With each case weighing 1 it is exact for identical repeats, and cautious for repeats that differ.
    """
    if not passed.total or failed.rate <= passed.rate:
        return 1.0
    a, b = failed.count, passed.count
    c, d = max(0.0, failed.total - a), max(0.0, passed.total - b)
    term = math.exp(_log_choose(a, c) + _log_choose(b, d) - _log_choose(a + b, c + d))
    tail = term
    while b > 0 and c > 0 and term > tail * 1e-12:
        term *= b * c / ((a + 1) * (d + 1))
        tail += term
        a, b, c, d = a + 1, b - 1, c - 1, d + 1
    return min(1.0, tail)


def _log_choose(chosen: float, rest: float) -> float:
    return math.lgamma(chosen + rest + 1) - math.lgamma(chosen + 1) - math.lgamma(rest + 1)


def ratio_interval(top: Share, bottom: Share) -> tuple[float, float | None]:
    """A 95% interval for the ratio of two rates, built from their Wilson intervals (MOVER).

    It has no upper end when the bottom count is 0.
    """
    inverse = _lowest_ratio(bottom, top)
    return _lowest_ratio(top, bottom), 1 / inverse if inverse > 0 else None


def _lowest_ratio(top: Share, bottom: Share) -> float:
    above, below = wilson(*top), wilson(*bottom)
    if not top.count or above is None or below is None:
        return 0.0
    product = top.rate * bottom.rate
    low = above[0] * (2 * top.rate - above[0])
    high = below[1] * (2 * bottom.rate - below[1])
    return low / (product + math.sqrt(max(0.0, product**2 - low * high)))


def q_values(p_values: Sequence[float]) -> list[float]:
    """Benjamini-Hochberg: the lowest false-discovery rate at which each test counts as a discovery."""
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    adjusted, lowest = [1.0] * len(order), 1.0
    for rank in range(len(order), 0, -1):
        index = order[rank - 1]
        adjusted[index] = lowest = min(lowest, p_values[index] * len(order) / rank)
    return adjusted

"""Whether something is more common in failures than in passes, when repeats of a case are not independent."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ratchet.stats.rates import wilson

FALSE_DISCOVERY_RATE = 0.05


class Share(NamedTuple):
    """`part` of `total`; both may be fractions."""

    part: float
    total: float

    @property
    def rate(self) -> float:
        return self.part / self.total if self.total else 0.0


class CaseAttempts(NamedTuple):
    """The attempts at one case, and how many of them show the thing in question."""

    failed: int
    passed: int
    failed_with: int = 0
    passed_with: int = 0


class Association(NamedTuple):
    lift: float | None  # share of failures over share of passes; None if no pass shows it
    interval: tuple[float, float | None]
    p_value: float  # one-sided
    lowest_p: float  # had all who show it failed


class Population:
    """All the cases, as {CaseAttempts: how many are like it}. It needs a failure and a pass."""

    def __init__(self, cases: Mapping[CaseAttempts, int]) -> None:
        self.size = sum(cases.values())
        self.failures = sum(times * case.failed for case, times in cases.items())
        self.passes = sum(times * case.passed for case, times in cases.items())
        rates = [(case.failed / (case.failed + case.passed), times) for case, times in cases.items()]
        self.rate = sum(rate * times for rate, times in rates) / self.size
        self.spread = sum((rate - self.rate) ** 2 * times for rate, times in rates)

    def associate(self, showing: Mapping[CaseAttempts, int]) -> Association:
        """Fisher's exact test at the effective sample size. `showing` holds the cases that show the thing.

        Each case weighs 1 in the 2x2 table, which is right for identical repeats. The table then grows by
        as much as the repeats turn out to differ: the variance of the covariance between the thing and
        failure if repeats were identical, over the one that is seen between cases.
        """
        y = self.rate
        failed = passed = 0
        a = b = own = shared = 0.0
        for case, times in showing.items():
            n = case.failed + case.passed
            term = (case.failed_with * (1 - y) - case.passed_with * y) / n
            failed, passed = failed + times * case.failed_with, passed + times * case.passed_with
            a, b = a + times * case.failed_with / n, b + times * case.passed_with / n
            own, shared = own + times * term**2, shared + times * term * (case.failed / n - y)
        x, failing, passing = (a + b) / self.size, y * self.size, (1 - y) * self.size
        if_identical = (1 - 2 * x) * (a * (1 - y) ** 2 + b * y**2) + x**2 * self.size * y * (1 - y)
        seen = own - 2 * x * shared + x**2 * self.spread
        repeats = (self.failures + self.passes) / self.size
        scale = min(repeats, max(1.0, if_identical / seen)) if seen > 1e-12 else 1.0
        a, b, failing, passing = a * scale, b * scale, failing * scale, passing * scale
        in_failed, in_passed = failed / self.failures, passed / self.passes
        failing_at_most, passing_at_most = min(failing, self.failures), min(passing, self.passes)
        most = min(a + b, failing)
        return Association(
            in_failed / in_passed if passed else None,
            ratio_interval(
                Share(in_failed * failing_at_most, failing_at_most),
                Share(in_passed * passing_at_most, passing_at_most),
            ),
            p_more_common(Share(a, failing), Share(b, passing)),
            p_more_common(Share(most, failing), Share(a + b - most, passing)),
        )


def p_more_common(failed: Share, passed: Share) -> float:
    """Fisher's exact test, one-sided, continued to fractional counts. It is 1 unless `failed` leads."""
    if not passed.total or failed.rate <= passed.rate + 1e-12:
        return 1.0
    a, b = failed.part, passed.part
    c, d = max(0.0, failed.total - a), max(0.0, passed.total - b)
    tail = term = math.exp(_log_choose(a, c) + _log_choose(b, d) - _log_choose(a + b, c + d))
    while b > 0 and c > 0 and term > tail * 1e-12:
        term *= b * c / ((a + 1) * (d + 1))
        tail += term
        a, b, c, d = a + 1, b - 1, c - 1, d + 1
    return min(1.0, tail)


def _log_choose(chosen: float, rest: float) -> float:
    return math.lgamma(chosen + rest + 1) - math.lgamma(chosen + 1) - math.lgamma(rest + 1)


def ratio_interval(top: Share, bottom: Share) -> tuple[float, float | None]:
    """A 95% interval for the ratio of two rates, built from their Wilson intervals (MOVER).

    It has no upper end when the bottom part is 0.
    """
    inverse = _lowest_ratio(bottom, top)
    return _lowest_ratio(top, bottom), 1 / inverse if inverse > 0 else None


def _lowest_ratio(top: Share, bottom: Share) -> float:
    above, below = wilson(*top), wilson(*bottom)
    if not top.part or above is None or below is None:
        return 0.0
    product = top.rate * bottom.rate
    low = above[0] * (2 * top.rate - above[0])
    high = below[1] * (2 * bottom.rate - below[1])
    return low / (product + math.sqrt(max(0.0, product**2 - low * high)))


def q_values(tests: Sequence[Association]) -> list[float]:
    """Benjamini-Hochberg: the lowest false-discovery rate at which each test counts as a discovery.

    Something too rare to reach significance whatever its outcomes is no test: it gets 1 and costs nothing.
    """
    possible = [index for index, test in enumerate(tests) if test.lowest_p <= FALSE_DISCOVERY_RATE]
    order = sorted(possible, key=lambda index: tests[index].p_value)
    adjusted, lowest = [1.0] * len(tests), 1.0
    for rank in range(len(order), 0, -1):
        index = order[rank - 1]
        adjusted[index] = lowest = min(lowest, tests[index].p_value * len(order) / rank)
    return adjusted

"""Rates and their 95% intervals."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist

Interval = tuple[float, float]

Z95 = NormalDist().inv_cdf(0.975)


def wilson(successes: float, total: float) -> Interval | None:
    """The Wilson score interval for independent trials; None without trials."""
    if total <= 0:
        return None
    rate, spread = successes / total, Z95**2 / total
    half = math.sqrt(max(0.0, spread * rate * (1 - rate)) + spread**2 / 4)
    low, high = (rate + spread / 2 - half) / (1 + spread), (rate + spread / 2 + half) / (1 + spread)
    return (0.0 if successes <= 0 else low, 1.0 if successes >= total else high)


def clustered_wilson(clusters: Sequence[tuple[int, int]]) -> Interval | None:
    """The interval of a pooled rate from (successes, trials) per case, since repeats are not independent."""
    return wilson(*effective_counts(clusters)) if any(n for _, n in clusters) else None


def effective_counts(clusters: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Successes and trials at the effective sample size, from those of each cluster.

    That lies between the size that identical repeats would give and the number of trials. One imagined
    cluster of identical trials is mixed in, so a few that happen to agree do not pass for independent trials.
    """
    total = sum(n for _, n in clusters)
    rate = sum(k for k, _ in clusters) / total
    fewest = total**2 / sum(n * n for _, n in clusters)
    size = fewest
    if 0 < rate < 1 and len(clusters) > 1:
        observed = sum((k - rate * n) ** 2 for k, n in clusters) / total**2 / (rate * (1 - rate))
        size = min(total, max(fewest, 1 / (observed + 1 / (fewest * len(clusters)))))
    return rate * size, size


def pass_hat_k(cases: Iterable[tuple[int, int]], most: int = 16) -> dict[int, float]:
    """The chance that k attempts at a case all pass, from (passes, attempts) per case.

    k runs up to the fewest attempts that any case has, so every figure covers the same cases.
    """
    counts = [(passes, attempts) for passes, attempts in cases if attempts]
    largest = min(most, min((attempts for _, attempts in counts), default=0))
    return {
        k: sum(math.comb(passes, k) / math.comb(attempts, k) for passes, attempts in counts) / len(counts)
        for k in range(1, largest + 1)
    }


def spanning(*intervals: Interval | None) -> Interval:
    """The smallest interval that holds all of these."""
    lows, highs = zip(*filter(None, intervals), strict=True)
    return min(lows), max(highs)

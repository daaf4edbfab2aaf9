"""What a paired pass/fail test can see. `discordant` is the share of cases on which the agents differ."""

import math

import numpy as np

MOST_CASES = 100_000


def power_of(cases: int, gain: float, discordant: float = 0.2, alpha: float = 0.05) -> float:
    """The chance that the one-sided exact McNemar test finds a true gain."""
    from scipy.stats import binom

    discordant = min(1.0, max(discordant, gain, 1e-9))
    spread = 8 * math.sqrt(cases * discordant) + 8
    differing = np.arange(
        max(0, int(cases * discordant - spread)), min(cases, int(cases * discordant + spread)) + 1
    )
    too_few_wins = binom.isf(alpha, differing, 0.5)
    found = binom.sf(too_few_wins, differing, min(1.0, 0.5 + gain / discordant / 2))
    return float(binom.pmf(differing, cases, discordant) @ found)


def detectable_gain(
    cases: int, discordant: float = 0.2, power: float = 0.8, alpha: float = 0.05
) -> float | None:
    """The smallest gain, in whole points, that is found with this power. None if no gain would be."""
    gains = (points / 100 for points in range(1, 101))
    return next((gain for gain in gains if power_of(cases, gain, discordant, alpha) >= power), None)


def cases_needed(gain: float, discordant: float = 0.2, power: float = 0.8, alpha: float = 0.05) -> int | None:
    """About how many cases find this gain with this power. None if over MOST_CASES."""
    low, high = 0, MOST_CASES
    if gain <= 0 or power_of(high, gain, discordant, alpha) < power:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if power_of(middle, gain, discordant, alpha) >= power else (middle, high)
    return high

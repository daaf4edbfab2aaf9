"""What a paired pass/fail test can see. `discordant` is the share of cases on which the agents differ."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from ratchet.stats.bounded import Floats

MOST_CASES = 100_000
_POWER = 0.8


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


@cache
def detectable_gain(cases: int, alpha: float = 0.05) -> float | None:
    """The smallest gain, in whole points, that is found 4 times in 5. None if no gain would be."""
    gains = (points / 100 for points in range(1, 101))
    return next((gain for gain in gains if power_of(cases, gain, alpha=alpha) >= _POWER), None)


def cases_needed(gain: float, discordant: float = 0.2, alpha: float = 0.05) -> int | None:
    """About how many cases find this gain 4 times in 5. None if over MOST_CASES."""
    low, high = 0, MOST_CASES
    if gain <= 0 or power_of(high, gain, discordant, alpha) < _POWER:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if power_of(middle, gain, discordant, alpha) >= _POWER else (middle, high)
    return high


def cases_to_settle(differences: Floats, margin: float = 0.0, alpha: float = 0.05) -> int | None:
    """About how many cases like these would put the lower bound above `-margin`, 4 times in 5."""
    if not len(differences) or (gain := float(differences.mean()) + margin) <= 0:
        return None
    if not margin and np.isin(differences, (-1, 0, 1)).all():
        needed = cases_needed(gain, float(np.abs(differences).mean()), alpha=alpha)
    else:  # by the normal approximation, with the test's imagined worst case counted in
        n, spread, z = np.arange(1, MOST_CASES + 1), float(differences.var()), NormalDist().inv_cdf
        enough = n * gain - 1 >= z(1 - alpha) * np.sqrt(n * spread + 1) + z(_POWER) * np.sqrt(n * spread)
        needed = max(int(n[enough.argmax()]), fewest_for_margin(gain, alpha)) if enough.any() else None
    return needed and max(needed, len(differences) + 1)


def fewest_for_margin(margin: float, alpha: float = 0.05) -> int:
    """The cases that it takes to show "no worse" even when every outcome is the same."""
    return math.floor(math.log(alpha) / math.log1p(-min(margin, 0.999))) + 1

"""Whether a measure is higher in one set of conversations than in another, when users come back."""

import math
from collections import Counter
from typing import Any, TypeAlias

import numpy as np

from ratchet.stats.association import Association, Case, Population, Share

# One row for a conversation: `part` of `total`, such as 1 failed call of 3, or 900 ms over 2 calls.
OBSERVATION = np.dtype([("ep", "i8"), ("unit", "u8"), ("time", "f8"), ("part", "f8"), ("total", "f8")])
Observations: TypeAlias = "np.ndarray[Any, np.dtype[np.void]]"

_CLIPPED = 0.99  # the quantile at which amounts are cut, so that one runaway neither shows nor hides a rise


def share_of(seen: Observations) -> Share:
    return Share(float(seen["part"].sum()), float(seen["total"].sum()))


def share_rise(now: Observations, before: Observations) -> Association:
    """Fisher's test at the effective sample size. A unit weighs the same however often it comes back."""
    _, units = np.unique(np.concatenate([now["unit"], before["unit"]]), return_inverse=True)
    sides = [(units[: len(now)], now), (units[len(now) :], before)]
    sums = [
        np.bincount(unit, seen[column], minlength=units.max() + 1).tolist()
        for column in ("total", "part")
        for unit, seen in sides
    ]
    cases = {Case(*case): times for case, times in Counter(zip(*sums, strict=True)).items()}
    showing = {case: times for case, times in cases.items() if case.failed_with or case.passed_with}
    return Population(cases).associate(showing)


def amount_rise(now: Observations, before: Observations) -> Association:
    """A t-test of the ratio of two means. Both sides get the larger of their spreads between units."""
    from scipy.special import stdtr

    each = np.concatenate([seen["part"] / seen["total"] for seen in (now, before)])
    ceiling = np.quantile(each, _CLIPPED)
    means, spreads, sizes = [], [], []
    for seen in (now, before):
        _, units = np.unique(seen["unit"], return_inverse=True)
        parts = np.bincount(units, np.minimum(seen["part"], ceiling * seen["total"]))
        totals = np.bincount(units, seen["total"])
        mean = parts.sum() / totals.sum()
        if not mean or len(parts) < 2:
            return Association(None, (0.0, None), 1.0, 1.0)
        means.append(mean)
        sizes.append(len(parts))
        spreads.append((parts - mean * totals).var(ddof=1) / parts.mean() ** 2)
    ratio, error = means[0] / means[1], math.sqrt(max(*spreads, 1e-12) * (1 / sizes[0] + 1 / sizes[1]))
    p_value = float(stdtr(min(sizes) - 1, -math.log(ratio) / error))
    return Association(ratio, (ratio / math.exp(2 * error), ratio * math.exp(2 * error)), p_value, 0.0)

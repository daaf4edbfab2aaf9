"""Whether a measure is higher in one set of conversations than in another, when users come back."""

import math
from typing import Any, TypeAlias

import numpy as np

from ratchet.stats.association import Association, Share, p_more_common, ratio_interval
from ratchet.stats.rates import effective_counts

# One row for a conversation: `part` of `total`, such as 1 failed call of 3, or 900 ms over 2 calls.
OBSERVATION = np.dtype([("ep", "i8"), ("unit", "u8"), ("time", "f8"), ("part", "f8"), ("total", "f8")])
Observations: TypeAlias = "np.ndarray[Any, np.dtype[np.void]]"

_MOST_WEIGHT = 5  # conversations
_CLIPPED = 0.99  # the quantile at which amounts are cut, so that one runaway neither shows nor hides a rise


def share_of(seen: Observations) -> Share:
    return Share(float(seen["part"].sum()), float(seen["total"].sum()))


def share_rise(now: Observations, before: Observations) -> Association:
    """Fisher's test at each side's effective sample size."""
    more, fewer = _effective(now), _effective(before)
    most = min(more.total, more.part + fewer.part)
    return Association(
        more.rate / fewer.rate if fewer.part else None,
        ratio_interval(more, fewer),
        p_more_common(more, fewer),
        p_more_common(Share(most, more.total), Share(0, fewer.total)),
    )


def _effective(seen: Observations) -> Share:
    parts, totals = _by_unit(seen["unit"], seen["part"], seen["total"])
    return Share(*effective_counts(list(zip(parts.tolist(), totals.tolist(), strict=True))))


def _by_unit(units: Any, *columns: Any) -> list[Any]:
    """Each column's sum for each unit. One that comes back often weighs as a few conversations."""
    _, numbers, sizes = np.unique(units, return_inverse=True, return_counts=True)
    return [np.bincount(numbers, column) * np.minimum(1, _MOST_WEIGHT / sizes) for column in columns]


def amount_rise(now: Observations, before: Observations) -> Association:
    """A t-test of the ratio of two means. Both sides get the larger of their spreads between units."""
    from scipy.special import stdtr

    each = np.concatenate([seen["part"] / seen["total"] for seen in (now, before)])
    ceiling = np.quantile(each, _CLIPPED)
    means, spreads, sizes = [], [], []
    for seen in (now, before):
        clipped = np.minimum(seen["part"], ceiling * seen["total"])
        parts, totals = _by_unit(seen["unit"], clipped, seen["total"])
        mean = parts.sum() / totals.sum()
        if not mean or len(parts) < 2:
            return Association(None, (0.0, None), 1.0, 1.0)
        means.append(mean)
        sizes.append(len(parts))
        spreads.append((parts - mean * totals).var(ddof=1) / parts.mean() ** 2)
    ratio, error = means[0] / means[1], math.sqrt(max(*spreads, 1e-12) * (1 / sizes[0] + 1 / sizes[1]))
    p_value = float(stdtr(min(sizes) - 1, -math.log(ratio) / error))
    return Association(ratio, (ratio / math.exp(2 * error), ratio * math.exp(2 * error)), p_value, 0.0)

"""Gaffke's test that a mean of differences, each between -1 and 1, exceeds a margin.

Give the observed differences, and one imagined worst case of -1, independent exponential weights. The
p-value is the chance that their weighted mean is at most the margin. The imagined case is what keeps the
test valid for skewed differences, where sign and sign-flip tests fail. On pass/fail pairs with no margin it
equals the exact McNemar test, so one method serves single trials, repeats, groups and scores.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_STEP = 0.125
_NODES = (np.arange(192).reshape(-1, 32) + 0.5) * _STEP  # midpoints, in blocks: most integrals end after one
_DECIMALS = 12


def p_greater(differences: Sequence[float] | Floats, margin: float = 0.0) -> float:
    """The one-sided p-value against "the true mean is at most `margin`"."""
    values, counts = _tally(differences)
    return _chance_not_positive(values - margin, counts)


def lower_bound(differences: Sequence[float] | Floats, alpha: float) -> float:
    """The true mean is at least this, but for a chance of `alpha`. It agrees with `p_greater`."""
    values, counts = _tally(differences)
    return _root(lambda margin: _chance_not_positive(values - margin, counts) - alpha, -1.0, values[-1])


def upper_bound(differences: Sequence[float] | Floats, alpha: float) -> float:
    return -lower_bound(-np.asarray(differences, dtype=float), alpha)


def _tally(differences: Sequence[float] | Floats) -> tuple[Floats, Floats]:
    values = np.round(np.append(np.asarray(differences, dtype=float), -1.0), _DECIMALS)
    if not np.all(np.abs(values) <= 1):
        raise ValueError("differences must lie between -1 and 1")
    distinct, counts = np.unique(values, return_counts=True)
    return distinct, counts.astype(float)


def _root(rising: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    return low if high <= low else float(brentq(rising, low, high, xtol=1e-9))


def _chance_not_positive(values: Floats, counts: Floats) -> float:
    """P(sum of values x Gamma(counts) <= 0), by inverting the moment generating function.

    The contour passes through the saddle point, where the integrand is smooth and does not cancel, so tiny
    p-values keep their relative accuracy.
    """
    if values.max() <= 0:
        return 1.0
    if values.min() >= 0:
        return 0.0
    if counts @ values < 0:
        return 1 - _chance_not_positive(-values, counts) if counts @ -values > 0 else 0.5
    values = values / -values.min()
    saddle = _root(lambda s: float(counts @ (values / (1 - s * values)) - 1 / s), -1 + 1e-13, -1e-30)
    saddle = min(saddle, -1e-9)
    tilted = values / (1 - saddle * values)
    width = float(counts @ tilted**2 + saddle**-2) ** -0.5
    integral = 0.0
    for nodes in _NODES:
        heights = 1j * width * np.sinh(nodes)
        terms = np.exp(-np.log(1 - np.outer(heights, tilted)) @ counts) / -(saddle + heights) * np.cosh(nodes)
        integral += _STEP * terms.real.sum()
        if abs(terms[-1]) < 1e-15 * integral:
            break
    return float(min(1.0, np.exp(-counts @ np.log1p(-saddle * values)) * integral * width / np.pi))

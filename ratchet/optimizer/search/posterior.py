"""What a race's scores say of each agent, when some have run more cases than others.

A score is taken to be the agent's quality, plus the ease of the case, plus noise, all normal. So an agent
gets no credit for having met the easy cases, and one with few scores is drawn towards its family: the
candidates that the same proposers made.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ratchet.stats.bounded import Floats

_BETWEEN_FAMILIES, _WITHIN_A_FAMILY = 0.11, 0.06  # standard deviations of quality, before any case is run
_NOISE, _NOISE_WEIGHT = 0.12, 8  # the variance of noise until scores show it, and how many that is worth
_DRAWS = 1000


def qualities(scores: Sequence[Sequence[float]], families: Sequence[set[str]]) -> Floats:
    """Draws of the agents' qualities, one column each. An agent's scores are for the leading cases."""
    table = np.full((len(scores), max(map(len, scores))), np.nan)
    for row, own in zip(table, scores, strict=True):
        row[: len(own)] = own
    seen, known = (~np.isnan(table)).astype(float), np.nan_to_num(table - 0.5)
    noise, ease = _variances(table)
    shared = ease / (noise + ease * seen.sum(axis=0))  # for each case: how much of its total is its ease
    precision = (np.diag(seen.sum(axis=1)) - (seen * shared) @ seen.T) / noise
    related = np.array([[len(a & b) / (len(a) * len(b)) ** 0.5 for b in families] for a in families])
    # The 1 is the variance of the field's mean, of which nothing is assumed.
    prior = 1 + related * _BETWEEN_FAMILIES**2 + np.eye(len(scores)) * _WITHIN_A_FAMILY**2
    covariance = np.linalg.inv(precision + np.linalg.inv(prior))
    mean = covariance @ (known - seen * shared * known.sum(axis=0)).sum(axis=1) / noise
    return np.asarray(mean + _standard_draws(len(scores)) @ np.linalg.cholesky(covariance).T)


def _variances(table: Floats) -> tuple[float, float]:
    """Of the noise, and of the cases' ease."""
    table = table[~np.isnan(table[:, 0])]
    residuals = table - np.nanmean(table, axis=1, keepdims=True)
    within_cases = residuals - np.nanmean(residuals, axis=0)
    freedom = np.count_nonzero(~np.isnan(table)) - sum(table.shape) + 1
    noise = float(np.nansum(within_cases**2) + _NOISE * _NOISE_WEIGHT) / float(freedom + _NOISE_WEIGHT)
    return noise, max(0.0, float(np.nanmean(residuals**2)) - noise)


@cache
def _standard_draws(agents: int) -> Floats:
    """Always the same, so that a resumed race repeats itself. They are mirrored, so their mean is exact."""
    half = np.random.default_rng(0).standard_normal((_DRAWS // 2, agents))
    return np.concatenate([half, -half])

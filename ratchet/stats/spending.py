"""What episodes cost and how long they took."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np


class Spent(NamedTuple):
    """By one episode."""

    cost: float | None
    input_tokens: int | None
    output_tokens: int | None
    latency_ms: float | None


@dataclass(frozen=True)
class Usage:
    """Of an episode, over those for which it is known. Cost and tokens are means, `latency_ms` the median."""

    cost: float | None
    tokens: float | None
    latency_ms: float | None
    latency_p95_ms: float | None


def usage_of(episodes: Sequence[Spent]) -> Usage:
    costs = [e.cost for e in episodes if e.cost is not None]
    tokens = [e.input_tokens + (e.output_tokens or 0) for e in episodes if e.input_tokens is not None]
    times = [e.latency_ms for e in episodes if e.latency_ms is not None]
    median, slow = np.percentile(times, [50, 95]).tolist() if times else (None, None)
    return Usage(fmean(costs) if costs else None, fmean(tokens) if tokens else None, median, slow)

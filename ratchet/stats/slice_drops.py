"""Which slices of a paired comparison clearly got worse, with the number of slices accounted for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ratchet.stats.bounded import p_greater
from ratchet.stats.paired import Pair, differences, rates

ALPHA = 0.05  # the chance of calling any slice worse, if none is


@dataclass(frozen=True)
class Slice:
    """Two agents on a part of the cases. `cases` counts a group once."""

    name: str
    cases: int
    before: float | None
    after: float | None
    p_value: float  # one-sided, for a drop, and not adjusted
    worse: bool

    def __str__(self) -> str:
        cases = f"{self.cases:,} case{'' if self.cases == 1 else 's'}"
        if self.before is None or self.after is None:
            return f"errors on all of {cases}"
        return f"{self.before:.0%} to {self.after:.0%} on {cases}"


def compare_slices(slices: Mapping[str, Sequence[Pair]], margin: float = 0.0) -> list[Slice]:
    """The likeliest drop first. Errored episodes count against the new agent.

    A slice is worse if it fell by more than `margin`, by Holm's method. As Tarone proposed, slices in which
    too few cases differ to ever be significant are left out of the correction, so they cost no power.
    """
    p_values, smallest = {}, {}
    for name, pairs in slices.items():
        drops = -differences(pairs).low
        p_values[name] = p_greater(drops, margin)
        smallest[name] = p_greater(abs(drops), margin)
    left = sorted(slices, key=lambda name: (p_values[name], name))
    order = list(left)
    while left and p_values[left[0]] <= _level([smallest[name] for name in left]):
        left.pop(0)
    worse = set(order) - set(left)
    return [
        Slice(name, len(slices[name]), *rates(slices[name]), p_value=p_values[name], worse=name in worse)
        for name in order
    ]


def could_be_worse(units: int) -> bool:
    """Whether a slice of this size would be significant if every unit in it fell."""
    return bool(0.5**units <= ALPHA)


def _level(smallest: Sequence[float]) -> float:
    """ALPHA / k, for the least k such that at most k tests could reach that level."""
    ranked = [*sorted(smallest), 1.0]
    return next(ALPHA / k for k in range(1, len(ranked)) if ranked[k] > ALPHA / k)

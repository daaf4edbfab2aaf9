"""A pass rate from a judge's verdicts on every episode and true labels on a random sample of them.

This is prediction-powered inference with the weight on the judge tuned. For yes/no verdicts that comes to
post-stratification: the labelled pass rate under each verdict, weighted by how often the judge gave it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ratchet.stats.rates import Interval, spanning, wilson


class RateEstimate(NamedTuple):
    rate: float
    interval: Interval


def corrected_rate(
    verdicts: Mapping[bool | None, int],
    sample: Sequence[tuple[bool | None, bool | None]],
    units: int | None = None,
) -> RateEstimate:
    """The rate at which labels would pass, with a 95% interval.

    Args:
        verdicts: How many episodes got each verdict, the labelled ones included.
        sample: The (verdict, label) of a simple random sample of those episodes. A label of None is "can't
            tell": the rate leaves it out, and the interval holds whether it is a pass or a failure.
        units: How many independent cases the episodes are, if fewer than the episodes.
    """
    decided = [(verdict, label) for verdict, label in sample if label is not None]
    ways = [[(v, way if label is None else label) for v, label in sample] for way in (False, True)]
    middle, *ends = (_corrected(verdicts, labels, units) for labels in (decided, *ways))
    return RateEstimate(middle.rate, spanning(middle.interval, *(end.interval for end in ends)))


def _corrected(
    verdicts: Mapping[bool | None, int], sample: Sequence[tuple[bool | None, bool]], units: int | None
) -> RateEstimate:
    total = sum(verdicts.values())
    labelled = Counter(verdict for verdict, _ in sample)
    passed = Counter(verdict for verdict, label in sample if label)
    overall = passed.total() / len(sample)
    rate = smoothed = unexplained = 0.0
    for verdict, count in verdicts.items():
        share = count / total
        rate += share * (passed[verdict] / labelled[verdict] if labelled[verdict] else overall)
        # One imagined pass and one imagined failure, so that a lucky sample does not make a judge perfect.
        chance = (passed[verdict] + 1) / (labelled[verdict] + 2)
        smoothed += share * chance
        unexplained += share * chance * (1 - chance)
    variance_left = unexplained / (smoothed * (1 - smoothed))
    return _estimate(rate, 1 / (units or total) + variance_left * (1 / len(sample) - 1 / total))


def labelled_rate(labels: Sequence[bool | None], total: int, units: int | None = None) -> RateEstimate:
    """The same from the sample's labels alone."""
    return corrected_rate({None: total}, [(None, label) for label in labels], units)


def _estimate(rate: float, inverse_size: float) -> RateEstimate:
    """Wilson's interval at the effective sample size."""
    rate = min(rate, 1.0)  # shares may add up to a hair over 1
    interval = wilson(rate / inverse_size, 1 / inverse_size)
    assert interval
    return RateEstimate(rate, interval)

"""The counts that `eval` and `analyze` both report, computed one way."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from ratchet.stats.rates import Interval, clustered_wilson, pass_hat_k, spanning, wilson

_FEW_VERDICTS = 20


class CaseCounts(NamedTuple):
    """The episodes of one case. An episode without a case is a case of its own."""

    unit: str  # the case's group, or else its id
    passed: int
    failed: int
    errored: int
    unscored: int

    def with_one(self, outcome: str) -> "CaseCounts":
        return self._replace(**{outcome: getattr(self, outcome) + 1})

    def plus(self, other: "CaseCounts") -> "CaseCounts":
        return CaseCounts(self.unit, *(a + b for a, b in zip(self[1:], other[1:], strict=True)))


@dataclass(frozen=True)
class Summary:
    episodes: int
    passed: int
    failed: int
    errored: int
    unscored: int
    pass_rate: float | None
    interval: Interval | None
    pass_hat_k: dict[str, float]
    # As in production, where a rate would be that of the crashes and outages.
    mostly_unscored: bool = field(default=False, repr=False)
    # People have labelled some episodes, so any rate is that of the random sample among them.
    sampled: bool = field(default=False, repr=False)

    @property
    def has_failures_to_explain(self) -> bool:
        """If not, patterns are shown by how often they occur."""
        return self.failed > 0 and not self.mostly_unscored

    def given(self, verdicts: int) -> "Summary":
        """Without a rate if too few outcomes, `verdicts` of them, came from a scorer or a label."""
        judged = self.episodes - self.unscored
        if self.unscored <= max(judged, 9 * verdicts) or verdicts >= max(_FEW_VERDICTS, judged - verdicts):
            return self
        return replace(self, pass_rate=None, interval=None, pass_hat_k={}, mostly_unscored=True)

    def with_rate_of(self, sample: "Summary", undecided: int) -> "Summary":
        """These counts, with the rate of a random sample. Its `undecided` episodes could go either way."""
        interval = sample.interval
        if interval and undecided:
            size = sample.episodes - sample.unscored + undecided
            interval = spanning(interval, *(wilson(sample.passed + more, size) for more in (0, undecided)))
        return replace(
            self,
            pass_rate=sample.pass_rate,
            interval=interval,
            pass_hat_k=sample.pass_hat_k,
            mostly_unscored=sample.mostly_unscored,
            sampled=True,
        )

    def can_be_judged(self, max_errored: float) -> bool:
        return self.passed + self.failed > 0 and self.errored <= max_errored * (self.episodes - self.unscored)

    def to_dict(self) -> dict[str, Any]:
        internal = ("mostly_unscored", "sampled")
        return {key: value for key, value in asdict(self).items() if key not in internal}


def summarise(cases: Iterable[CaseCounts]) -> Summary:
    """Errored episodes count against the pass rate: dropping them would flatter it."""
    rows = list(cases)
    passed, failed, errored, unscored = (sum(int(row[i]) for row in rows) for i in range(1, 5))
    tries = [(row.passed, row.passed + row.failed + row.errored) for row in rows]
    units: dict[str, tuple[int, int]] = defaultdict(lambda: (0, 0))
    for row, (passes, attempts) in zip(rows, tries, strict=True):
        if attempts:
            units[row.unit] = (units[row.unit][0] + passes, units[row.unit][1] + attempts)
    judged = passed + failed + errored
    if unscored and not passed + failed:
        return Summary(judged + unscored, 0, 0, errored, unscored, None, None, {})
    return Summary(
        judged + unscored,
        passed,
        failed,
        errored,
        unscored,
        passed / judged if judged else None,
        clustered_wilson(list(units.values())),
        {str(k): value for k, value in pass_hat_k(tries).items()},
    )

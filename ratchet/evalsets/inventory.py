"""What can be said of a suite without running it."""

from collections import Counter
from dataclasses import dataclass

from ratchet.evalsets.duplicates import sets_in
from ratchet.evalsets.references import misfits
from ratchet.evalsets.suite import Suite
from ratchet.splits import SPLITS, describe_leaks


@dataclass(frozen=True)
class Inventory:
    """The result of `ratchet cases check`."""

    cases: int
    splits: dict[str, int]
    scorers: dict[str, int]  # how many cases each scores
    unscored: int
    warnings: list[str]
    near_duplicates: list[list[str]]  # case ids


def inventory(suite: Suite) -> Inventory:
    return Inventory(
        cases=len(suite.cases),
        splits={split: len(suite.select(split=split)) for split in SPLITS},
        scorers=dict(Counter(name for case in suite.cases for name in suite.scorers(case))),
        unscored=sum(not suite.scorers(case) for case in suite.cases),
        warnings=[*suite.warnings, *misfits(suite), *filter(None, [describe_leaks(suite.cases)])],
        near_duplicates=[[case.id for case in same] for same in sets_in(suite.cases)],
    )

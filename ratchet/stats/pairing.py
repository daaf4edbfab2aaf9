"""The one rule for pairing two runs: which cases are the same, and how cases make up the units of a test."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ratchet.stats.paired import Pair


def match_cases(base: Mapping[str, Collection[str]], new: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Each new case's id in the base run. Both give the hashes of a case's content, if known, by its id.

    A case is the same if it has the same id and was not edited, or else the same content under another id.
    """
    matched = {
        case: case
        for case, hashes in new.items()
        if case in base and (not hashes or not base[case] or set(hashes) == set(base[case]))
    }
    renamed = {frozenset(hashes): case for case, hashes in base.items() if hashes and case not in matched}
    for case, hashes in new.items():
        if case not in matched and frozenset(hashes) in renamed:
            matched[case] = renamed.pop(frozenset(hashes))
    return matched


def by_unit(cases: Iterable[tuple[object, Pair]]) -> list[Pair]:
    """One pair for each unit, from each case's unit and pair."""
    members = defaultdict(list)
    for unit, pair in cases:
        members[unit].append(pair)
    return list(map(pooled, members.values()))


def pooled(cases: Sequence[Pair]) -> Pair:
    """A unit's episodes, with each case weighing the same in both runs however often it was repeated."""
    if len(cases) == 1:
        return cases[0]
    each = math.lcm(*(len(arm) for pair in cases for arm in pair))
    base, new = ([s for pair in cases for s in list(pair[arm]) * (each // len(pair[arm]))] for arm in (0, 1))
    return Pair(base, new)


def without_errors(pair: Pair) -> Pair:
    if None in pair.base or None in pair.new:
        return Pair(*([score for score in arm if score is not None] for arm in pair))
    return pair

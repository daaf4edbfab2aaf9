"""The one rule for must-pass cases: one that fails is broken if it also fails four of five fresh tries."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

TRIES = 5
FAILURES = 4

Results = Mapping[str, bool | None]  # by case id, whether it passed; None if it errored or was not scored


class MustPass(NamedTuple):
    """Case ids."""

    broken: list[str]
    unknown: list[str]  # too many tries errored to tell
    flaky: list[str]  # failed at times


async def confirm(first: Results, again: Callable[[Sequence[str]], Awaitable[Results]]) -> MustPass:
    """`again` runs one fresh episode of each of these cases. It is asked until each case is decided."""
    tries: dict[str, list[bool | None]] = {case: [] for case, passed in first.items() if not passed}

    def is_broken(case: str) -> bool:
        return tries[case].count(False) >= FAILURES

    def holds(case: str) -> bool:
        return tries[case].count(True) > TRIES - FAILURES

    for _ in range(TRIES):
        if undecided := [case for case in tries if not (is_broken(case) or holds(case))]:
            for case, passed in (await again(undecided)).items():
                tries[case].append(passed)
    return MustPass(
        broken=list(filter(is_broken, tries)),
        unknown=[case for case in tries if not (is_broken(case) or holds(case))],
        flaky=[case for case in filter(holds, tries) if False in (first[case], *tries[case])],
    )

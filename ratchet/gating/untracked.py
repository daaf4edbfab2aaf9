"""Whether a gain is only that the new arm has untracked files, which the old agent needs just as much."""

from ratchet.gating.arms.versions import Versions
from ratchet.gating.holdout import HoldoutTest
from ratchet.gating.trials import Evaluator, OutOfBudget, cases_of, pair
from ratchet.stats.bounded import p_greater
from ratchet.stats.paired import difference, differences
from ratchet.stats.sequential import ALPHA
from ratchet.text import listed

_CASES = 12
EPISODES = 2 * _CASES


async def check(evaluator: Evaluator, test: HoldoutTest, versions: Versions) -> None:
    """Runs some fixed cases at the commit, with those files and without. Voids the test if they help."""
    files = f"files that git does not track ({listed(versions.untracked, 4)})"
    fix = "`git add` those that are part of your change, and have git ignore the others."
    fixed = [case for case in cases_of(test.seen) if (difference(pair(test.base, test.new, [case])) or 0) > 0]
    crashed = {case.id for case in fixed if any(trial.crash for trial in test.base[case.id])}
    cases = sorted(fixed, key=lambda case: case.id not in crashed)[:_CASES]
    try:
        without, having = await evaluator.measure(
            "guard", [versions.base, versions.control], cases, repeats=1
        )
    except OutOfBudget:
        test.void(f"the budget ran out before it was known whether the gain comes from {files}. {fix}")
        return
    gains = differences([pair(without, having, [case]) for case in cases]).seen
    cured = [case for case in crashed & set(without) if without[case][0].crash and not having[case][0].crash]
    if cured or p_greater(gains) <= ALPHA:
        test.void(f"the agent at {versions.ref} gains too if it is given {files}. {fix}")

"""Decides whether a run turns the build red. Whatever looks broken is tried again on fresh episodes."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from ratchet.evalsets.running.run_checks import Check
from ratchet.gating import must_pass
from ratchet.stats.summary import CaseCounts, Summary
from ratchet.text import listed, plural

Counts = Mapping[str, CaseCounts]  # by case id
Fresh = Callable[[Sequence[str]], Awaitable[Counts]]  # one new episode for each of these cases
Names = Callable[[Sequence[str]], str]  # these cases, for a message


def check_rate(summary: Summary, floor: float) -> Check:
    if summary.pass_rate is None:
        return Check("fail-under", "unjudged", "Nothing was scored. Give the cases `expected` or scorers.")
    rate = f"The pass rate, {summary.pass_rate:.1%}, is"
    if summary.pass_rate >= floor:
        return Check("fail-under", "passed", f"{rate} at least {floor:.1%}.")
    if (summary.passed + summary.errored) / (summary.episodes - summary.unscored) >= floor:
        return Check("fail-under", "unjudged", f"{rate} under {floor:.1%} only because of errored episodes.")
    return Check("fail-under", "failed", f"{rate} under {floor:.1%}.")


async def check_must_pass(
    ids: Sequence[str], counts: Counts, fresh: Fresh, names: Names = listed
) -> tuple[Check, list[str]]:
    """The check, and the broken cases."""

    def results(counts: Counts) -> must_pass.Results:
        return {case: False if one.failed else True if one.passed else None for case, one in counts.items()}

    async def again(ids: Sequence[str]) -> must_pass.Results:
        return results(await fresh(ids))

    found = await must_pass.confirm(results({case: counts[case] for case in ids}), again)
    if found.broken:
        message = f"Failed again on {must_pass.FAILURES} fresh episodes: {names(found.broken)}."
        return Check("must-pass", "failed", message), found.broken
    if found.unknown:
        message = f"Errored or unscored when tried again: {names(found.unknown)}."
        return Check("must-pass", "unjudged", message), []
    message = f"None of {plural(len(ids), 'must-pass case')} is broken."
    if found.flaky:
        message += f" Failed at times: {names(found.flaky)}."
    return Check("must-pass", "passed", message), []

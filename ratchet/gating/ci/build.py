"""Decides whether a run turns the build red. Whatever looks broken is tried again on fresh episodes."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from ratchet.stats.summary import CaseCounts, Summary
from ratchet.text import listed, plural

STATUS = {0: "passed", 1: "failed", 3: "could not be judged"}  # by exit status
MUST_PASS_TRIES = 5
MUST_PASS_FAILURES = 4

Counts = Mapping[str, CaseCounts]  # by case id
Fresh = Callable[[Sequence[str]], Awaitable[Counts]]  # one new episode for each of these cases
Names = Callable[[Sequence[str]], str]  # these cases, for a message


class Check(NamedTuple):
    name: str
    status: Literal["passed", "failed", "unjudged"]
    message: str


def check_errors(summary: Summary, max_errored: float) -> Check:
    share = f"{summary.errored:,} of {plural(summary.episodes - summary.unscored, 'episode')} errored"
    share += f" ({summary.unscored:,} unscored are not counted)" if summary.unscored else ""
    if summary.errored and not summary.can_be_judged(max_errored):
        return Check("errors", "unjudged", f"{share}, and max_errored is {max_errored:.0%}.")
    return Check("errors", "passed", f"{share}.")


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
    """The check, and the broken cases: those that failed and then failed nearly every fresh try."""
    suspects = [case for case in ids if counts[case].failed or not counts[case].passed]
    passes, failures = dict.fromkeys(suspects, 0), dict.fromkeys(suspects, 0)
    spare = MUST_PASS_TRIES - MUST_PASS_FAILURES
    for _ in range(MUST_PASS_TRIES):
        if undecided := [c for c in suspects if passes[c] <= spare and failures[c] < MUST_PASS_FAILURES]:
            for case, again in (await fresh(undecided)).items():
                passes[case] += again.passed
                failures[case] += again.failed
    if broken := [case for case in suspects if failures[case] >= MUST_PASS_FAILURES]:
        message = f"Failed again on {MUST_PASS_FAILURES} fresh episodes: {names(broken)}."
        return Check("must-pass", "failed", message), broken
    if unknown := [case for case in suspects if passes[case] <= spare]:
        return Check("must-pass", "unjudged", f"Errored or unscored when tried again: {names(unknown)}."), []
    message = f"None of {plural(len(ids), 'must-pass case')} is broken."
    if flaky := [case for case in suspects if counts[case].failed or failures[case]]:
        message += f" Failed at times: {names(flaky)}."
    return Check("must-pass", "passed", message), []


def exit_status(checks: Sequence[Check]) -> int:
    """A confirmed failure stands even if another check could not be made."""
    statuses = {check.status for check in checks}
    return 1 if "failed" in statuses else 3 if "unjudged" in statuses else 0

"""A run's counts in one sentence."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ratchet.stats.summary import Summary


def summary_line(summary: "Summary") -> str:
    counts = f"{summary.passed:,} passed, {summary.failed:,} failed, {summary.errored:,} errored"
    counts += f", {summary.unscored:,} unscored" if summary.unscored else ""
    if summary.sampled and summary.pass_rate is None:
        return f"{counts}. A pass rate comes from the random sample: label it in the dashboard."
    if summary.mostly_unscored and summary.passed + summary.failed:
        return f"{counts}. Too few have an outcome to give a pass rate."
    if summary.pass_rate is None or summary.interval is None:
        return f"{counts}. Nothing was scored, so there is no pass rate."
    if not summary.passed + summary.failed:
        return f"{counts}. The errors say nothing of the agent."
    low, high = summary.interval
    return f"{counts}. Pass rate {summary.pass_rate:.1%} (95% interval {low:.1%} to {high:.1%})."

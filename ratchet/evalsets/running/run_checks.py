"""What an evaluation is checked for, and the exit status that follows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ratchet.stats.summary import Summary
from ratchet.text import plural

STATUS = {0: "passed", 1: "failed", 3: "could not be judged"}  # by exit status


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


def check_path(left: int, episodes: int, max_errored: float) -> Check:
    """Those that stayed on the recorded path are no fair sample of the rest, so few may leave it."""
    share = f"{left:,} of {plural(episodes, 'conversation')} left the recorded path"
    if left <= max_errored * episodes:
        return Check("recorded path", "passed", f"{share}{', and went unscored' if left else ''}.")
    why = "the user's later turns answered the logged agent. `ratchet backtest` can test such a change"
    return Check("recorded path", "unjudged", f"{share}, and went unscored: {why}.")


def exit_status(checks: Sequence[Check]) -> int:
    """A confirmed failure stands even if another check could not be made."""
    statuses = {check.status for check in checks}
    return 1 if "failed" in statuses else 3 if "unjudged" in statuses else 0

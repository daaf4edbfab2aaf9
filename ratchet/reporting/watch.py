"""Alerts and follow-ups in words, for the terminal, a chat and the dashboard. They hold no user's text."""

import re
from collections.abc import Sequence

from ratchet.analyzer.watching.alerts import Alert
from ratchet.analyzer.watching.follow_ups import FollowUp
from ratchet.gating.ledger import FOLDER
from ratchet.keys import hide_keys
from ratchet.optimizer.proposals.proposals import Proposal
from ratchet.personal import disguise
from ratchet.reporting.amounts import cost, duration, moment, percent
from ratchet.stats.association import Share
from ratchet.text import plural, shorten

_IN_A_MESSAGE = 10  # alerts
_LIVE_IN_CHAT = re.compile(r"[<>@\[\]]|(?<=:)/(?=/)")  # mentions and links
_AMOUNTS = {"cost": cost, "latency": duration, "tokens": "{:,.0f}".format}
_FINDINGS = {"fell": "fell", "rose": "rose", "unclear": "has not clearly changed"}

NEEDS_READING = "Set `analyst` in ratchet.yaml, or run `ratchet audit RUN` on both sides with one model."
NO_CONTROLLED_TEST = "This is no controlled test: anything else that changed at the time counts too."


def _counts(share: Share, noun: str = "conversation") -> str:
    return f"{share.part:,.0f} of {plural(round(share.total), noun)} ({percent(share.rate)})"


def alert_sentence(alert: Alert) -> str:
    """With its counts as they were when it began."""
    title = shorten(disguise(alert.title), 160)
    if alert.kind == "stopped":
        usual = f"{alert.before.part:,.0f} users usually came"
        text = f"{title}: none since {moment(alert.began)}, in hours when {usual}."
    elif show := _AMOUNTS.get(alert.kind):
        among = plural(round(alert.now.total), "call" if alert.name == "latency" else "conversation")
        text = f"{title}: {show(alert.now.rate)} on average over {among}, up from {show(alert.before.rate)}."
    else:
        noun = "call" if alert.kind == "tool" else "conversation"
        name = f" ({alert.name})" if alert.kind == "pattern" else ""
        text = f"{title}{name}: {_counts(alert.now, noun)}, up from {_counts(alert.before, noun)}."
    example = alert.example and f"Example: {shorten(alert.example, 100)}."
    ended = f"It ended {moment(alert.ended)}." if alert.ended else ""
    return " ".join(filter(None, [text, example, ended, alert.proposed]))


def proposal_sentence(proposal: Proposal | None) -> str:
    """Without its details, or the reason that there is none: those can quote a conversation."""
    if proposal is None:
        return "No patch was proposed: that look's output says why."
    verdict = "blocked by a guardrail" if proposal.blocked else proposal.verdict
    passed = "passed" if proposal.passed else "did not pass"
    return f"A proposed patch {passed} its backtest ({verdict}): {FOLDER}/{proposal.id}/README.md"


def follow_up_sentence(follow_up: FollowUp) -> str:
    if not follow_up.pattern:
        return f"Proposal {follow_up.proposal} aimed at no one pattern, so there is none to follow."
    aimed = f"Proposal {follow_up.proposal} aimed at: {shorten(follow_up.title, 160).rstrip('.')}."
    if follow_up.needs_reading:
        return f"{aimed} To measure it, a model has to read the traffic before and since. {NEEDS_READING}"
    if follow_up.finding == "unmeasured":
        return f"{aimed} It cannot be measured in this traffic so far."
    return (
        f"{aimed} It {_FINDINGS[follow_up.finding]}: {_counts(follow_up.before)} that were held out before, "
        f"and {_counts(follow_up.since)} since. {NO_CONTROLLED_TEST}"
    )


def message(run: str, alerts: Sequence[Alert]) -> str:
    """For a chat, in which a tool's name must not become a link or a mention."""
    lines = [f"Ratchet: {plural(len(alerts), 'new alert')} in {shorten(run, 60)}."]
    lines += [f"- {alert_sentence(alert)}" for alert in alerts[:_IN_A_MESSAGE]]
    if len(alerts) > _IN_A_MESSAGE:
        lines.append(f"`ratchet watch` lists the other {len(alerts) - _IN_A_MESSAGE:,}.")
    return _LIVE_IN_CHAT.sub(" ", hide_keys("\n".join(lines)))

"""What `ratchet watch` found at its last look: alerts, and whether accepted patches held."""

from ratchet.api.watch import Alert, FollowUp, WatchRecord, stored_watches
from ratchet.dashboard import url
from ratchet.dashboard.filters import run_argument
from ratchet.dashboard.visit import Visit
from ratchet.errors import RatchetError
from ratchet.reporting.amounts import moment
from ratchet.reporting.markup import (
    Content,
    Html,
    Tone,
    details,
    empty,
    heading,
    joined,
    link,
    muted,
    notice,
    tag,
    ticked,
)
from ratchet.reporting.watch import alert_sentence, follow_up_sentence
from ratchet.text import plural, shorten

_ON_THE_OVERVIEW = 3  # alerts
_HELD: dict[str, tuple[str, Tone]] = {
    "fell": ("It held.", "good"),
    "rose": ("It got worse.", "bad"),
    "unclear": ("No clear change.", "warn"),
    "unmeasured": ("Not measured yet.", "plain"),
}


def view(visit: Visit) -> Content:
    if watches := stored_watches(visit.project):
        return [_watched(visit, record) for record in watches]
    return empty(
        "Nothing is being watched",
        "Run this on a schedule. It raises an alert when a tool, a pattern, cost or speed gets worse, and "
        "says whether each accepted patch held. What it found at its last look is shown here.",
        f"ratchet watch {run_argument(visit)}",
    )


def _watched(visit: Visit, record: WatchRecord) -> Content:
    lasting = [alert for alert in reversed(record.alerts) if alert.ended is None]
    ended = [_alert(visit, record, alert) for alert in reversed(record.alerts) if alert.ended is not None]
    against = f" against {shorten(record.baseline, 40)}" if record.baseline else ""
    title = (
        f"{plural(len(lasting), 'alert') if lasting else 'No alert'} in {shorten(record.run, 40)}{against}"
    )
    return (
        heading(title, muted(f"Last looked at {moment(record.looked_at)}"), level=1),
        [_alert(visit, record, alert) for alert in lasting],
        bool(ended) and details(f"{plural(len(ended), 'alert')} that ended", ended),
        bool(record.follow_ups)
        and (heading("Did the accepted patches hold?"), map(_held, record.follow_ups)),
    )


def _alert(visit: Visit, record: WatchRecord, alert: Alert) -> Html:
    run, stored = record.run_id, record.run_id in visit.runs
    lists = {
        "tool": url.to("episodes", run=run, error_tool=alert.name, sort="when", descending=1),
        "pattern": url.to("failures", run=run, pattern=alert.name),
        "outage": url.to("episodes", run=run, outcome="errored", sort="when", descending=1),
    }
    onward = [
        muted(f"{shorten(record.run, 40)}, since {moment(alert.began)}"),
        stored and alert.example and link(url.to("episodes", run=run, id=alert.example), "Open the example"),
        stored and alert.kind in lists and link(lists[alert.kind], "All such episodes in the run"),
        alert.proposal and link(url.to("proposals", id=alert.proposal), "See the patch"),
    ]
    tone: Tone = "bad" if alert.ended is None else "plain"
    return notice(tone, ticked(alert_sentence(alert)), tag(".small", joined(onward)))


def _held(follow_up: FollowUp) -> Html:
    answer, tone = _HELD[follow_up.finding]
    elsewhere = url.get("id") != follow_up.proposal
    patch = elsewhere and link(url.to("proposals", id=follow_up.proposal), "See the patch")
    return notice(tone, tag("b", answer), " ", ticked(follow_up_sentence(follow_up)), " ", patch)


def alerts(visit: Visit) -> Content:
    """Those that last, of every watched run."""
    try:
        watches = stored_watches(visit.project)
    except RatchetError as error:
        return notice("warn", str(error))
    lasting = [
        _alert(visit, r, alert) for r in watches for alert in reversed(r.alerts) if alert.ended is None
    ]
    more = len(lasting) > _ON_THE_OVERVIEW and link(url.filtered("watch"), f"All {len(lasting):,} alerts")
    return lasting[:_ON_THE_OVERVIEW], more


def follow_ups(visit: Visit, proposal_id: str) -> Content:
    """Of one accepted patch."""
    try:
        watches = stored_watches(visit.project)
    except RatchetError as error:
        return notice("warn", str(error))
    found = [_held(one) for record in watches for one in record.follow_ups if one.proposal == proposal_id]
    return found or tag("p.muted", ticked("`ratchet watch` says whether it holds in the traffic to come."))
